"""People whose services have volumes or fail as a group, and what must hold of their pods."""

import random
from collections.abc import Callable

from stowage.simulation.api_server import Change, is_active
from stowage.simulation.machines import ZONE
from stowage.simulation.move_auditor import LEADER_WORKER_SET, SURGED
from stowage.simulation.patches import Object
from stowage.simulation.scenario import random_template
from stowage.simulation.volumes import STORAGE_CLASS, Provisioner, claims_of, volume_zones
from stowage.simulation.workloads import APPS
from stowage.simulation.world import World

_CLAIM = {
    "storageClassName": STORAGE_CLASS,
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "10Gi"}},
}
_MOST_TURNS = 2


class StatefulUsers:
    def __init__(self, world: World, dice: random.Random, report: Callable[..., None]) -> None:
        self._world, self._dice, self._report = world, dice, report
        self._turns = 0
        Provisioner(world, dice, seconds=dice.choice([5, 20, 90]), failure_rate=0.2)
        world.server.changed["pods"].connect(self._pod_changed)

    def act(self) -> None:
        self._turns += 1
        if self._turns <= _MOST_TURNS:
            starts = [self._run_database, self._run_database, self._deploy_with_a_disk, self._run_leader_and_workers]
            self._dice.choice(starts)(name := f"stateful{self._turns}", random_template(self._dice, name))

    def _run_database(self, name: str, template: Object) -> None:
        claims = [{"metadata": {"name": "data"}, "spec": _CLAIM}]
        spec = {"replicas": self._dice.randint(1, 3), "template": template, "volumeClaimTemplates": claims}
        self._world.create_as_user(APPS, "statefulsets", name, spec)

    def _deploy_with_a_disk(self, name: str, template: Object) -> None:
        """Other users may scale it, and then its pods share the claim."""
        self._world.create_as_user("/api/v1", "persistentvolumeclaims", name, _CLAIM)
        template["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
        self._world.create_as_user(APPS, "deployments", name, spec)

    def _run_leader_and_workers(self, name: str, template: Object) -> None:
        """A LeaderWorkerSet makes StatefulSets, and labels their pods."""
        template["metadata"]["labels"][LEADER_WORKER_SET] = name
        self._world.create_as_user(
            APPS, "statefulsets", name, {"replicas": self._dice.randint(2, 3), "template": template}
        )

    def _pod_changed(self, change: Change) -> None:
        pod, objects = change.latest, self._world.server.objects
        if not (claims := claims_of(pod)) or not is_active(pod):
            return
        name = pod["metadata"]["name"]
        if SURGED in pod["metadata"]["labels"]:
            self._report("no surge with a volume that one node mounts", f"{name} is surged", name)
        if change.subresource != "binding":
            return
        if not all(objects["persistentvolumeclaims"][key]["spec"].get("volumeName") for key in claims):
            self._report("a pod is bound after its volumes", name, name, *claims)
        node = objects["nodes"].get(pod["spec"]["nodeName"])
        if node and (zones := volume_zones(self._world, pod) - {node["metadata"]["labels"].get(ZONE)}):
            self._report("a pod can reach its volumes", f"{name} has one in {min(zones)}", name, *claims)
