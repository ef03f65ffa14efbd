"""A simulated cluster with its cloud, and the replicas of Stowage that run against it."""

import asyncio
import random
from contextvars import Context
from itertools import count

from stowage.model.signal import Signal
from stowage.simulation.api_server import ApiServer
from stowage.simulation.cloud import SimulatedCloud
from stowage.simulation.connection import Connection
from stowage.simulation.loop import VirtualClock
from stowage.simulation.machines import machines_of
from stowage.simulation.node.kubelet import Kubelet
from stowage.simulation.patches import Object
from stowage.simulation.replica import NAMESPACE, ConfigText, Replica
from stowage.simulation.resource_claims import ResourceClaims
from stowage.simulation.stateful_sets import StatefulSets
from stowage.simulation.story import Story
from stowage.simulation.workloads import Workloads


class World:
    """Make it on a `VirtualLoop`."""

    def __init__(self, config: str, dice: random.Random) -> None:
        self.loop, self.dice = asyncio.get_running_loop(), dice
        self.clock, self.file = VirtualClock(self.loop), ConfigText(config)
        self.server = ApiServer(self.clock)
        machines, nodes = machines_of(self.file.config), Connection(self.server, "node")
        self.cloud = SimulatedCloud(nodes, machines, boot_seconds=60, register_seconds=10, clock=self.clock)
        self.kubelet = Kubelet(nodes, self.cloud.runs_hami, self.clock)
        self.story = Story(self.server, self.cloud, self.clock)
        self.replicas: list[Replica] = []
        self.replica_started: Signal[Replica] = Signal()
        self._serials = count(1)
        Workloads(self.server)
        StatefulSets(self.server)
        ResourceClaims(self.server)

    async def start(self) -> None:
        """Returns with each group's `min` nodes in service, and no replica running."""
        await self.kubelet.__aenter__()
        await self.cloud.start()

    def start_replica(self, namespace: str = NAMESPACE) -> None:
        name = f"stowage-{next(self._serials)}"
        self.replicas.append(Context().run(Replica, name, self.server, self.cloud, self.file, self.dice, namespace))
        self.replica_started(self.replicas[-1])

    @property
    def leader(self) -> Replica | None:
        return next((each for each in self.replicas if each.lease.valid), None)

    def as_user(self, method: str, path: str, body: Object | None = None) -> Object:
        return self.server.request("user", method, path, body)

    def create_as_user(self, root: str, plural: str, name: str, spec: Object) -> None:
        self.as_user("POST", f"{root}/namespaces/default/{plural}", {"metadata": {"name": name}, "spec": spec})
