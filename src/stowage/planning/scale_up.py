"""Put pods on the nodes that are starting, and buy the cheapest mix of nodes for the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose_on
from stowage.model.group import NodeGroup, Promise
from stowage.model.node import CPU, Node, NodeState
from stowage.model.plan import GroupState, Prospect, ScaleUp
from stowage.model.pod import Placement, Pod
from stowage.model.shape import Shape
from stowage.model.snapshot import Fleet
from stowage.planning.backlog import Backlog, fill, suppose_ready
from stowage.planning.promises import pattern_of, redeem

_MOST_COPIES = 128


@dataclass
class Growth:
    placements: list[Placement] = field(default_factory=list)
    scale_ups: list[ScaleUp] = field(default_factory=list)


class _Offer(NamedTuple):
    group: NodeGroup
    pods: list[Pod]


def use_starting_nodes(
    cluster: Cluster, fleet: Fleet, promises: list[Promise], backlog: Backlog, now: float
) -> list[Placement]:
    """Nodes that were asked for and have not registered are named `GROUP-starting-N`."""
    starting = [node for _, node in sorted(cluster.nodes.items()) if node.state is NodeState.STARTING]
    names = [suppose_ready(cluster, node, node.name, fleet.daemons).name for node in starting]
    for group in fleet.groups:
        if group.template:
            missing = islice(_unused_names(cluster, f"{group.name}-starting"), group.upcoming)
            names += [suppose_ready(cluster, group.template, name, fleet.daemons).name for name in missing]
    expires = now + fleet.startup_seconds
    placed = [each for name in names for each in redeem(cluster, name, promises, backlog, expires)]
    for name in names:
        backlog.remove(more := fill(cluster, name, backlog.queues(), expires))
        placed += more
    return placed


def scale_up(cluster: Cluster, fleet: Fleet, backlog: Backlog, now: float) -> Growth:
    """Groups of a higher priority take all that they can before price counts."""
    growth = Growth()
    groups = [group for group in fleet.groups if _standing(group, 0)[0] is GroupState.AVAILABLE]
    for priority in sorted({group.priority for group in groups}, reverse=True):
        tier = sorted((group for group in groups if group.priority == priority), key=lambda group: group.name)
        if backlog:
            with cluster.trial():
                offers = _Shopping(cluster, fleet, tier, backlog).cheapest_mix()
            _buy(cluster, fleet, offers, backlog, now, growth)
    growth.scale_ups.sort(key=lambda each: each.group)
    return growth


def prospects(cluster: Cluster, fleet: Fleet, pod: Pod, bought: Sequence[ScaleUp] = ()) -> list[Prospect]:
    """For each group, whether one more node of it would be an answer for the pod."""
    added = {each.group: len(each.nodes) for each in bought}
    found = []
    for group in sorted(fleet.groups, key=lambda group: group.name):
        with cluster.trial():
            misfit = diagnose_on(cluster, pod, _add_node(cluster, fleet, group).name) if group.template else ""
        state, why = (GroupState.DOES_NOT_FIT, misfit) if misfit else _standing(group, added.get(group.name, 0))
        found.append(Prospect(group, state, why))
    return found


def _standing(group: NodeGroup, added: int) -> tuple[GroupState, str]:
    if group.no_growth_because:
        return GroupState.BACKED_OFF if group.retry_at else GroupState.PAUSED, group.no_growth_because
    if group.template is None:
        return GroupState.NO_TEMPLATE, "it has no template, and no node to learn one from"
    if group.size + added >= group.max:
        return GroupState.AT_MAX, f"it is at its max of {group.max}"
    return GroupState.AVAILABLE, "a new node would take it"


def _unused_names(cluster: Cluster, prefix: str) -> Iterator[str]:
    return (name for index in count() if (name := f"{prefix}-{index}") not in cluster.nodes)


def _add_node(cluster: Cluster, fleet: Fleet, group: NodeGroup) -> Node:
    assert group.template
    return suppose_ready(cluster, group.template, next(_unused_names(cluster, f"{group.name}-new")), fleet.daemons)


def _buy(cluster: Cluster, fleet: Fleet, offers: list[_Offer], backlog: Backlog, now: float, growth: Growth) -> None:
    bought: dict[str, list[tuple[Node, Promise]]] = {}
    expires = now + fleet.startup_seconds
    for group, pods in offers:
        node = _add_node(cluster, fleet, group)
        backlog.remove(placed := fill(cluster, node.name, [pods], expires))
        growth.placements += placed
        bought.setdefault(group.name, []).append((node, Promise(group.name, pattern_of(placed), expires)))
    for group in fleet.groups:
        if group.name in bought:
            nodes, promises = zip(*bought[group.name], strict=True)
            growth.scale_ups.append(ScaleUp(group.name, group.size + len(nodes), nodes, promises))


class _Shopping:
    """Buys one node at a time: the one whose pods are worth most for its price.

    A pod is worth the least that it would cost on a node filled with its like.
    """

    def __init__(self, cluster: Cluster, fleet: Fleet, groups: list[NodeGroup], backlog: Backlog) -> None:
        self._cluster, self._fleet, self._groups = cluster, fleet, groups
        self._backlog = Backlog(backlog)
        priced = all(group.price_per_hour is not None for group in groups)
        self._prices = {group.name: _price(group, priced) for group in groups}
        self._room = {group.name: group.max - group.size for group in groups}
        self._worth: dict[Shape, float] = {}
        if len(groups) > 1:
            self._appraise()

    def cheapest_mix(self) -> list[_Offer]:
        bought: list[_Offer] = []
        # Good value can still end in several small nodes where one large one would have been cheaper.
        endings: list[list[_Offer]] = []
        while offers := [offer for group in self._groups if (offer := self._offer(group))]:
            endings += [[*bought, offer] for offer in offers if len(offer.pods) == len(self._backlog)]
            bought.append(best := max(offers, key=self._merit))
            node = _add_node(self._cluster, self._fleet, best.group)
            self._backlog.remove(fill(self._cluster, node.name, [best.pods], inf))
            self._room[best.group.name] -= 1
        return min(
            endings or [bought],
            key=lambda mix: (round(sum(self._prices[each.group.name] for each in mix), 9), len(mix)),
        )

    def _offer(self, group: NodeGroup) -> _Offer | None:
        if not self._room[group.name] or not self._backlog:
            return None
        with self._cluster.trial():
            node = _add_node(self._cluster, self._fleet, group)
            placed = fill(self._cluster, node.name, self._backlog.queues(), inf)
        return _Offer(group, [each.pod for each in placed]) if placed else None

    def _merit(self, offer: _Offer) -> tuple[int, float, int]:
        worth = sum(self._worth.get(pod.shape, 0) for pod in offer.pods)
        value = round(worth / self._prices[offer.group.name], 9)
        # Of two equal groups the smaller grows, which keeps zones in balance.
        return max(pod.priority for pod in offer.pods), value, self._room[offer.group.name] - offer.group.max

    def _appraise(self) -> None:
        for group in self._groups:
            with self._cluster.trial():
                node = _add_node(self._cluster, self._fleet, group)
                for queue in self._backlog.queues():
                    with self._cluster.trial():
                        copies = len(fill(self._cluster, node.name, [_copies(queue[0])], inf))
                    if copies:
                        shape = queue[0].shape
                        self._worth[shape] = min(self._worth.get(shape, inf), self._prices[group.name] / copies)


def _copies(pod: Pod) -> Iterator[Pod]:
    return (replace(pod, uid=f"{pod.uid}#{index}") for index in range(_MOST_COPIES))


def _price(group: NodeGroup, priced: bool) -> float:
    """Without prices, the fewest GPUs and then the fewest cores are the cheapest."""
    assert group.template
    size = len(group.template.devices) + group.template.allocatable.get(CPU, 0) / 1e6
    return max((group.price_per_hour or 0) if priced else size, 1e-9)
