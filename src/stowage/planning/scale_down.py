"""Remove the nodes whose pods all fit elsewhere, card by card, and replace those that cost more than they need to."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from stowage.engine.cluster import Cluster
from stowage.model.node import NodeState
from stowage.model.plan import Eviction, Replacement, ScaleDown
from stowage.model.pod import Hold, Placement, Purpose
from stowage.model.snapshot import Fleet
from stowage.planning.consolidation import Consolidation
from stowage.planning.moves import mask_of, removal, residents, vacate, why_anchored
from stowage.planning.replacement import replacements

__all__ = ["MOVE_SECONDS", "Shrinkage", "reserve", "reserve_onto", "residents", "scale_down"]

# How long room is kept for the replacement of an evicted pod.
MOVE_SECONDS = 900.0


class Shrinkage(NamedTuple):
    scale_downs: tuple[ScaleDown, ...]
    replacements: tuple[Replacement, ...]
    kept: Mapping[str, str]


def scale_down(
    cluster: Cluster, fleet: Fleet, serving: Collection[str], arriving: Collection[str], bought: Mapping[str, int]
) -> Shrinkage:
    """`arriving` nodes are starting, or among those `bought` by this plan. No pod is evicted to one of them."""
    consolidation = Consolidation(cluster, fleet, serving, candidates=serving)
    consolidation.remove_unneeded()
    if arriving:
        consolidation.await_arrivals(arriving, bought)
    # A node that is starting for no pod may be a replacement already, and no other scheduler keeps room on one.
    settled = all(residents(cluster, node) for node in arriving) and not cluster.settings.predicting
    replaced = tuple(replacements(consolidation, bought)) if settled else ()
    return Shrinkage(tuple(consolidation.removals.values()), replaced, dict(sorted(consolidation.kept.items())))


def reserve(cluster: Cluster, planned: ScaleDown, now: float) -> tuple[Eviction, ...] | None:
    """Replay a removal that was planned on an older state. If it still works, hold room for the node's pods."""
    if (node := cluster.nodes.get(planned.node)) is None or node.group != planned.group:
        return None
    places = {each.victim.pod.uid: each.destination for each in planned.evictions if each.destination}
    removals = _reserve(cluster, [planned.node], {each.node for each in places.values()}, places, now)
    return None if removals is None else removals[0].evictions


def reserve_onto(cluster: Cluster, nodes: Sequence[str], new_node: str, now: float) -> tuple[ScaleDown, ...] | None:
    """Replay a replacement whose node has arrived. If it still works, hold room for the pods of all the `nodes`."""
    if (arrived := cluster.nodes.get(new_node)) is None or arrived.state is not NodeState.READY:
        return None
    return _reserve(cluster, nodes, cluster.nodes, {}, now)


def _reserve(
    cluster: Cluster, nodes: Sequence[str], destinations: Iterable[str], planned: Mapping[str, Placement], now: float
) -> tuple[ScaleDown, ...] | None:
    def in_group(name: str) -> bool:
        node = cluster.nodes.get(name)
        return node is not None and node.group is not None and node.state is not NodeState.LEAVING

    if not all(in_group(node) and not why_anchored(cluster, node) for node in nodes):
        return None
    homes = {node: residents(cluster, node) for node in nodes}
    with cluster.trial():
        moved = vacate(cluster, nodes, mask_of(cluster, filter(in_group, destinations)), planned=planned)
        if isinstance(moved, str):
            return None
        removals = tuple(removal(cluster, node, victims) for node, victims in homes.items())
    for destination in moved:
        cluster.hold(Hold(destination, Purpose.MOVE, now + MOVE_SECONDS))
    return removals
