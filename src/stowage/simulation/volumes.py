"""Zonal disks, as a CSI provisioner and the volume controller make them for `WaitForFirstConsumer` claims."""

import random
from contextvars import Context

from stowage.simulation.api_server import Change
from stowage.simulation.machines import ZONE
from stowage.simulation.patches import Object
from stowage.simulation.story import FAULT
from stowage.simulation.workloads import path_of
from stowage.simulation.world import World

STORAGE_CLASS, _DRIVER = "disk", "disk.example.com"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


def claims_of(pod: Object) -> list[str]:
    names = (each["persistentVolumeClaim"]["claimName"] for each in pod["spec"].get("volumes", ()))
    return [f"{pod['metadata']['namespace']}/{name}" for name in names]


def volume_zones(world: World, pod: Object) -> set[str]:
    """The zones of the pod's volumes that have been made. A volume that was made for a node in no zone has none."""
    objects = world.server.objects
    names = (objects["persistentvolumeclaims"][key]["spec"].get("volumeName") for key in claims_of(pod))
    affinities = (objects["persistentvolumes"][name]["spec"].get("nodeAffinity") for name in names if name)
    return {each["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0] for each in affinities if each}


class Provisioner:
    """When it fails, or the selected node has gone, it takes the claim's annotation off to ask for another node."""

    def __init__(self, world: World, dice: random.Random, seconds: float, failure_rate: float = 0.0) -> None:
        self._world, self._dice, self._seconds, self._failure_rate = world, dice, seconds, failure_rate
        class_ = {"provisioner": _DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
        world.as_user("POST", "/apis/storage.k8s.io/v1/storageclasses", {"metadata": {"name": STORAGE_CLASS}, **class_})
        world.server.changed["persistentvolumeclaims"].connect(self._claim_changed)

    def _claim_changed(self, change: Change) -> None:
        if (node := _selected_node(change.after)) and not _selected_node(change.before):
            seconds = self._dice.uniform(0.5, 1) * self._seconds
            self._world.loop.call_later(seconds, self._provision, change.latest, node, context=Context())

    def _provision(self, claim: Object, name: str) -> None:
        own, path = claim["metadata"], path_of("/api/v1", "persistentvolumeclaims", claim)
        node = self._world.server.objects["nodes"].get(name)
        if node is None or self._dice.random() < self._failure_rate:
            self._world.story.tell(FAULT, f"no volume can be made for {own['name']} on {name}")
            self._write("PATCH", path, {"metadata": {"annotations": {_SELECTED_NODE: None}}})
            return
        volume, reference = f"pvc-{own['uid']}", {key: own[key] for key in ("namespace", "name", "uid")}
        spec = {"claimRef": reference, "capacity": claim["spec"]["resources"]["requests"], "csi": {"driver": _DRIVER}}
        if zone := node["metadata"]["labels"].get(ZONE):
            term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        self._write("POST", "/api/v1/persistentvolumes", {"metadata": {"name": volume}, "spec": spec})
        self._write("PATCH", path, {"spec": {"volumeName": volume}})
        self._write("PATCH", f"{path}/status", {"status": {"phase": "Bound"}})

    def _write(self, method: str, path: str, body: Object) -> None:
        self._world.server.request("csi-provisioner", method, path, body)


def _selected_node(claim: Object | None) -> str:
    return str(claim["metadata"].get("annotations", {}).get(_SELECTED_NODE, "")) if claim else ""
