"""Pace scale-down: a node goes once it has been unneeded for long enough, and only a few go at a time."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress

import structlog
from msgspec.structs import replace

from stowage.controllers.announcer import Announcer
from stowage.controllers.mirror import Mirror
from stowage.controllers.scaling.buyer import Buyer
from stowage.controllers.scaling.drain import Drain
from stowage.controllers.taints import set_leaving
from stowage.formats.autoscaling import LEAVING
from stowage.kube.api import Api, ApiError
from stowage.model.plan import ScaleDown
from stowage.model.pod import Pod
from stowage.planning.scale_down import reserve

log = structlog.get_logger()

# The share of the groups' nodes whose pods may be moving at once, and how many nodes may be leaving in all.
_DRAINING_SHARE, _MOST_LEAVING = 0.1, 50
_AFTER_FAILURE_SECONDS = 180.0
# A purchase for a workload this soon after it was moved shows that the move was a mistake.
_REGRET_WITHIN, _REGRET_FOR = 600.0, 24 * 3600.0


class Shrinker:
    def __init__(
        self, api: Api, mirror: Mirror, announcer: Announcer, buyers: Mapping[str, Buyer], *, dry_run: bool
    ) -> None:
        self._api, self._mirror, self._announcer, self._buyers = api, mirror, announcer, buyers
        self._dry_run = dry_run
        self._waits = {group.name: group.scale_down.unneeded_for for group in mirror.config.node_groups}
        self._due: dict[str, float] = {}
        self._not_before: dict[str, float] = {}
        self._leaving: dict[str, ScaleDown] = {}
        self._moved: dict[tuple[str, str], float] = {}
        self._regretted: dict[tuple[str, str], float] = {}
        self._tasks = asyncio.TaskGroup()
        self.next_due = math.inf
        # A node that takes a pod has been needed, however briefly.
        mirror.pod_bound.connect(lambda record: None if record.pod.daemon else self._restart_wait(record.node))

    @property
    def busy(self) -> bool:
        return bool(self._leaving)

    @property
    def immovable(self) -> frozenset[tuple[str, str]]:
        return frozenset(workload for workload, until in self._regretted.items() if until > time.time())

    def bought_for(self, pod: Pod) -> None:
        if self._moved.pop((pod.namespace, pod.owner), -math.inf) > time.time() - _REGRET_WITHIN:
            self._regretted[pod.namespace, pod.owner] = time.time() + _REGRET_FOR

    def consider(self, removals: tuple[ScaleDown, ...]) -> None:
        now = time.time()
        self._not_before = {node: until for node, until in self._not_before.items() if until > now}
        self._due = {
            each.node: self._due.get(each.node)
            or max(now + self._waits[each.group], self._not_before.get(each.node, 0))
            for each in removals
        }
        self._moved = {workload: when for workload, when in self._moved.items() if when > now - _REGRET_WITHIN}
        for removal in removals:
            if self._due[removal.node] <= now and self._has_room_for(removal):
                self._start(removal, now)
        self.next_due = min((due for due in self._due.values() if due > now), default=math.inf)

    def drain(self, removal: ScaleDown) -> None:
        """Start now. Room for the node's pods must be held already."""
        self._leaving[removal.node] = removal
        self._moved |= {(each.victim.pod.namespace, each.victim.pod.owner): time.time() for each in removal.evictions}
        drain = Drain(self._api, self._mirror, self._announcer, self._buyers[removal.group], removal)
        self._tasks.create_task(self._finish(removal.node, drain))

    async def run(self) -> None:
        """Also undoes what a failed drain, or a process that died in one, has left behind."""
        async with self._tasks:
            while True:
                for node in [node for node in self._mirror.cluster.nodes.values() if LEAVING in node.taints]:
                    if node.group and node.name not in self._leaving and not self._dry_run:
                        with suppress(ApiError):
                            await set_leaving(self._api, node.name, leaving=False)
                await asyncio.sleep(1)

    def _restart_wait(self, node: str) -> None:
        self._due.pop(node, None)

    def _has_room_for(self, removal: ScaleDown) -> bool:
        if len(self._leaving) >= _MOST_LEAVING or removal.node in self._leaving:
            return False
        members = sum(len(buyer.pool.instances) for buyer in self._buyers.values() if buyer.pool)
        draining = sum(bool(each.evictions) for each in self._leaving.values())
        return not removal.evictions or draining < math.ceil(members * _DRAINING_SHARE)

    def _start(self, removal: ScaleDown, now: float) -> None:
        if self._dry_run:
            log.info("would remove", node=removal.node, evicting=[each.victim.pod.key for each in removal.evictions])
            self._due[removal.node] = math.inf
        elif (evictions := reserve(self._mirror.cluster, removal, now)) is not None:
            self.drain(replace(removal, evictions=evictions))

    async def _finish(self, node: str, drain: Drain) -> None:
        if not await drain.run():
            self._not_before[node] = time.time() + _AFTER_FAILURE_SECONDS
        del self._leaving[node]
        self.next_due = time.time()
