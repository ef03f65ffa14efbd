"""Swap dear nodes for a cheaper one, one swap at a time. The new node is in service before any pod moves."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import structlog

from stowage.controllers.mirror import Mirror
from stowage.controllers.scaling.shrinker import Shrinker
from stowage.model.node import NodeState
from stowage.model.plan import Replacement
from stowage.planning.scale_down import reserve_onto

log = structlog.get_logger()

# A swap that fell through has cost a node for nothing, so its nodes are left alone for this long.
_AFTER_FAILURE_SECONDS = 3600.0


class _Swap(NamedTuple):
    nodes: tuple[str, ...]
    group: str


class Replacer:
    """`buy` asks for one more node of a group, and says whether it could."""

    def __init__(self, mirror: Mirror, shrinker: Shrinker, buy: Callable[[str], bool]) -> None:
        self._mirror, self._shrinker, self._buy = mirror, shrinker, buy
        self._waits = {group.name: group.scale_down.unneeded_for for group in mirror.config.node_groups}
        self._due: dict[_Swap, float] = {}
        self._not_before: dict[str, float] = {}
        self._under_way: _Swap | None = None
        self._there_before: set[str] = set()
        self._deadline = math.inf
        self.next_due = math.inf

    def consider(self, replacements: tuple[Replacement, ...]) -> None:
        now = time.time()
        self._not_before = {node: until for node, until in self._not_before.items() if until > now}
        due = {}
        for each in replacements:
            swap = _Swap(tuple(removal.node for removal in each.removals), each.scale_up.group)
            earliest = max(
                max(now + self._waits[one.group], self._not_before.get(one.node, 0)) for one in each.removals
            )
            due[swap] = self._due.get(swap, earliest)
        self._due, self.next_due = due, min((when for when in due.values() if when > now), default=math.inf)
        swap_now = next((swap for swap, when in due.items() if when <= now), None)
        if swap_now and not self._under_way and not self._shrinker.busy and self._buy(swap_now.group):
            log.info("replacing", nodes=swap_now.nodes, group=swap_now.group)
            self._under_way, self._there_before = swap_now, self._in_service(swap_now.group)
            self._deadline = now + self._mirror.config.autoscaler.startup_deadline

    def advance(self) -> None:
        """Call before each plan, which would take a new node that is still empty for an unneeded one."""
        if not (swap := self._under_way):
            return
        now, arrived = time.time(), self._in_service(swap.group) - self._there_before
        if not arrived and now < self._deadline:
            return
        self._under_way = None
        if removals := reserve_onto(self._mirror.cluster, swap.nodes, min(arrived), now) if arrived else None:
            for removal in removals:
                self._shrinker.drain(removal)
        else:
            log.warning("replacement given up", nodes=swap.nodes, group=swap.group)
            self._not_before |= dict.fromkeys(swap.nodes, now + _AFTER_FAILURE_SECONDS)
            self._due.clear()

    def _in_service(self, group: str) -> set[str]:
        nodes = self._mirror.cluster.nodes.values()
        return {node.name for node in nodes if node.group == group and node.state is NodeState.READY}
