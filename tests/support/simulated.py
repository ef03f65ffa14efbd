"""The real controllers on virtual time, on a cluster whose pods a test has put where it wants them."""

import asyncio
import random
from contextlib import AsyncExitStack
from functools import wraps

from structlog.testing import capture_logs

from stowage.kube.api import STRATEGIC_PATCH
from stowage.logs import warn_once
from stowage.simulation.api_server import is_active, is_ready
from stowage.simulation.loop import VirtualLoop
from stowage.simulation.world import World
from tests.support.builders import a_config, a_deployment, a_group, a_share
from tests.support.services import STAY

APPS = "/apis/apps/v1/namespaces/default"


def on_virtual_time(test):
    @wraps(test, assigned=("__name__", "__module__"))
    def run(**arguments):
        warn_once.cache_clear()
        random.seed(0)
        with capture_logs() as logs:
            (loop := VirtualLoop()).run(test(**arguments))
        assert (loop.errors, [each for each in logs if each.get("exc_info")]) == ([], [])

    return run


class Cluster(World):
    """One group's nodes, on which a test creates bare pods."""

    @classmethod
    async def of(cls, group, *pods):
        """Returns once the pods run."""
        self = cls(a_config(group, cloud={"provider": "sandbox"}), random.Random(0))
        await self.start()
        self.start_replica()
        self.create(*pods)
        await asyncio.sleep(60)
        return self

    def create(self, *pods):
        """A pod's `priority` is given to it through a class, as the API server demands."""
        for pod in pods:
            name = f"level-{(priority := pod['spec'].get('priority', 0))}"
            if name not in self.server.objects["priorityclasses"]:
                level = {"metadata": {"name": name}, "value": priority}
                self.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", level)
            spec = pod["spec"] | {"priorityClassName": name}
            self.as_user("POST", "/api/v1/namespaces/default/pods", pod | {"spec": spec})

    def running(self):
        assert self.kubelet.violations == []
        pods = (each for each in self.server.objects["pods"].values() if is_active(each))
        return {each["metadata"]["name"] for each in pods if each["status"]["phase"] == "Running"}


class Fleet:
    """Its nodes are `t4-1` and `t4-2`. Workloads start on the first, and the second is annotated to stay."""

    def __init__(self, cards=1, group=None, **sections):
        self._group, self._sections = a_group(cards=cards, **(group or {})), sections
        self.world = World(self._config(min=2, paused=True), random.Random(1))
        self.world.kubelet.ready_seconds = 40
        self.objects, self.events, self.evicted, self.ready_counts = self.world.server.objects, [], [], []
        self.world.server.any_changed.connect(self._changed)

    async def start(self, *workloads):
        """Returns once the workloads run and scaling has been turned on."""
        await self.world.start()
        self.patch_node("t4-2", metadata={"annotations": STAY}, spec={"unschedulable": True})
        self.world.start_replica()
        for path, manifest in workloads:
            self.world.as_user("POST", path, manifest)
        await asyncio.sleep(100)
        self.patch_node("t4-2", spec={"unschedulable": False})
        self.ready_counts = [len(self.pods(ready=True))]
        self.world.file.set(self._config())
        return self

    async def restart(self, after=5):
        self.world.replicas.pop().crash()
        await asyncio.sleep(after)
        self.world.start_replica()

    async def until(self, condition, seconds=600):
        async with asyncio.timeout(seconds):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    def pods(self, *, ready=False):
        return [each for each in self.objects["pods"].values() if is_active(each) and (is_ready(each) or not ready)]

    def surged(self):
        return [each for each in self.pods() if "stowage.dev/surged" in each["metadata"]["labels"]]

    def nodes(self):
        return self.world.cloud.nodes("t4")

    def notes(self, reason):
        return [each["note"] for each in self.events if each["reason"] == reason]

    def patch_node(self, name, **patch):
        path = f"/api/v1/nodes/{name}" + "/status" * ("status" in patch)
        self.world.server.request("user", "PATCH", path, patch, content_type=STRATEGIC_PATCH)

    def _config(self, **keys):
        autoscaler = {"scaleDown": {"unneededFor": "30s"}} | self._sections.get("autoscaler", {})
        sections = self._sections | {"autoscaler": autoscaler, "cloud": {"provider": "sandbox"}}
        return a_config(self._group | keys, **sections)

    def _changed(self, change):
        if change.plural == "events":
            self.events.append(change.latest)
        elif change.plural == "pods":
            self.ready_counts.append(len(self.pods(ready=True)))
            if change.subresource == "eviction" and not (change.after and is_active(change.after)):
                self.evicted.append(change.key)


def a_service(replicas, name="web", mib=1000, **spec):
    deployment = a_deployment(a_share(name, mib), replicas)
    return f"{APPS}/deployments", deployment | {"spec": deployment["spec"] | spec}


def a_job(seconds, name="train", mib=1000):
    pod = a_share(name, mib, annotations={"sandbox.stowage.dev/run-seconds": str(seconds)}, restartPolicy="Never")
    template = a_deployment(pod, 1)["spec"]["template"]
    return "/apis/batch/v1/namespaces/default/jobs", {
        "metadata": {"name": name},
        "spec": {"parallelism": 1, "template": template},
    }


async def cordon_for_a_moment(world, node):
    """The leader is too busy to write until the node is back in service."""
    slots = world.leader.view.manager.write_slots
    async with AsyncExitStack() as taken:
        while not slots.locked():
            await taken.enter_async_context(slots)
        for is_cordoned in (True, False):
            world.as_user("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": is_cordoned}})
            await asyncio.sleep(2)
