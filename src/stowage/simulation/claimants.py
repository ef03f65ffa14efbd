"""A group whose cards a DRA driver publishes, the people who claim them, and what must hold of their claims."""

import random
from collections.abc import Callable, Iterator

from stowage.simulation.accelerators import HAMI_DRIVER
from stowage.simulation.api_server import Change, is_active
from stowage.simulation.node import kubelet
from stowage.simulation.node.dra import ROOT, overcommitments
from stowage.simulation.patches import Object
from stowage.simulation.workloads import APPS, BATCH
from stowage.simulation.world import World

GROUP, _NVIDIA_DRIVER = "dra", "gpu.nvidia.com"
# It keeps off the pods that ask HAMi, which a class could otherwise serve.
_TAINT = {"key": "example.com/dra", "effect": "NoSchedule"}


def with_a_driver(config: Object, dice: random.Random) -> Object:
    shared = {"driver": HAMI_DRIVER, "model": "Tesla T4", "memoryMiB": 15360}
    partitioned = {"driver": _NVIDIA_DRIVER, "model": "A100", "memoryMiB": 40960, "mode": "mig"}
    gpus = {"count": dice.choice([1, 2]), **dice.choice([shared, partitioned])}
    template = {"allocatable": {"cpu": 16, "memory": "64Gi", "pods": 110}, "gpus": gpus, "taints": [_TAINT]}
    group = {"name": GROUP, "min": dice.choice([0, 0, 1]), "max": dice.choice([2, 4]), "pricePerHour": 1}
    return config | {
        "nodeGroups": [*config["nodeGroups"], group | {"nodeSelector": {"agentpool": GROUP}, "template": template}]
    }


def has_all_its_slices(world: World, node: str) -> bool:
    specs = [each["spec"] for each in world.server.objects["resourceslices"].values()]
    own = [each for each in specs if each["nodeName"] == node]
    return bool(own) and len(own) == own[0]["pool"]["resourceSliceCount"]


def unsettled_claims(world: World) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Every pod with a claim would fit a new node. A shared claim may tie its pods to a node that has gone."""
    objects, cloud = world.server.objects, world.cloud
    pods = {each["metadata"]["uid"]: each for each in objects["pods"].values()}
    for key, claim in objects["resourceclaims"].items():
        status = claim.get("status", {})
        users = [pods.get(each["uid"]) for each in status.get("reservedFor") or ()]
        if status.get("allocation") and not any(each and each["spec"].get("nodeName") for each in users):
            yield "no device is held for nobody", key, (claim["metadata"]["name"],)
    limit = world.file.config.autoscaler.limits.nodes
    is_at_limit = limit is not None and sum(map(cloud.target, cloud.groups)) >= limit
    if GROUP in cloud.groups and cloud.target(GROUP) < cloud.groups[GROUP].max and not is_at_limit:
        for pod in filter(is_active, pods.values()):
            if "resourceClaims" in pod["spec"] and not pod["spec"].get("nodeName"):
                yield "every pod that fits runs", (name := pod["metadata"]["name"]), (name, "cloud")


class Claimants:
    def __init__(self, world: World, dice: random.Random, report: Callable[..., None]) -> None:
        self._world, self._dice, self._report = world, dice, report
        self._turns = 0
        world.server.changed["resourceclaims"].connect(self._claim_changed)

    def act(self) -> None:
        dice, self._turns = self._dice, self._turns + 1
        name, is_shared = f"claimant{self._turns}", dice.random() < 0.2
        spec: Object = {"devices": {"requests": [{"name": "gpu", "exactly": self._request()}]}}
        if is_shared:
            self._world.create_as_user(ROOT, "resourceclaims", name, spec)
        else:
            self._world.create_as_user(ROOT, "resourceclaimtemplates", name, {"spec": spec})
        pod = {
            "schedulerName": "stowage",
            "tolerations": [_TAINT | {"operator": "Exists"}],
            "resourceClaims": [
                {"name": "gpu", "resourceClaimName" if is_shared else "resourceClaimTemplateName": name}
            ],
            "containers": [{"name": "main", "image": "none", "resources": {"limits": {"cpu": "1"}}}],
            **({"priorityClassName": "high"} if dice.random() < 0.2 else {}),
        }
        labels, pods = {"app": name}, dice.randint(1, 4)
        if dice.random() < 0.4:
            metadata = {"labels": labels, "annotations": {kubelet.RUN_SECONDS: str(dice.randint(60, 400))}}
            template = {"metadata": metadata, "spec": pod | {"restartPolicy": "Never"}}
            self._world.create_as_user(BATCH, "jobs", name, {"parallelism": pods, "template": template})
        else:
            template = {"metadata": {"labels": labels}, "spec": pod}
            spec = {"replicas": pods, "selector": {"matchLabels": labels}, "template": template}
            self._world.create_as_user(APPS, "deployments", name, spec)

    def _request(self) -> Object:
        dice, gpus = self._dice, self._world.cloud.groups[GROUP].gpus
        if gpus and gpus.driver == HAMI_DRIVER:
            amounts = {"memory": dice.choice(["3Gi", "5Gi", "9Gi"]), "cores": dice.choice(["0", "30"])}
            return {"deviceClassName": HAMI_DRIVER, "capacity": {"requests": amounts}}
        if not (profile := dice.choice(["1g.5gb", "2g.10gb", "3g.20gb", ""])):
            return {"deviceClassName": _NVIDIA_DRIVER}
        selector = {"cel": {"expression": f"device.attributes['{_NVIDIA_DRIVER}'].profile == '{profile}'"}}
        return {"deviceClassName": "mig.nvidia.com", "selectors": [selector]}

    def _claim_changed(self, change: Change) -> None:
        objects = self._world.server.objects
        for problem in overcommitments(objects["resourceclaims"].values(), objects["resourceslices"].values()):
            self._report("no device is given out twice", problem, change.latest["metadata"]["name"], "resourceclaims")
