"""Remove the nodes whose pods all fit elsewhere, card by card."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.layout import Mask
from stowage.engine.scores.node_affinity import PreferredNodes
from stowage.model.group import NodeGroup
from stowage.model.node import Node, NodeState
from stowage.model.plan import Eviction, EvictionReason, ScaleDown
from stowage.model.pod import Hold, Placement, Purpose
from stowage.model.snapshot import Fleet
from stowage.planning.backlog import Backlog

# How long room is kept for the replacement of an evicted pod.
MOVE_SECONDS = 900.0


@dataclass
class Shrinkage:
    scale_downs: list[ScaleDown] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)


def scale_down(cluster: Cluster, fleet: Fleet, serving: Collection[str], now: float) -> Shrinkage:
    """Consider the `serving` nodes, emptiest first. Room and budgets that one removal uses stay used."""
    shrinkage = Shrinkage()
    groups = {group.name: group for group in fleet.groups}
    members = [node for name in serving if (node := cluster.nodes[name]).group in groups]
    destinations = np.zeros(len(cluster.ledger), np.bool_)
    destinations[[cluster.ledger.rows[node.name] for node in members]] = True
    leaving = Counter(node.group for node in members if node.state is NodeState.LEAVING)
    for node in sorted(members, key=lambda node: _removal_order(cluster, node, groups[node.group or ""])):
        group = groups[node.group or ""]
        if node.state is NodeState.LEAVING:
            continue
        at_min = f"its group is at its min of {group.min}" if group.size - leaving[group.name] <= group.min else ""
        outcome = (
            node.keep_because
            or group.no_shrinking_because
            or at_min
            or _regretted(cluster, node, fleet)
            or vacate(cluster, node, destinations, now)
        )
        if isinstance(outcome, str):
            shrinkage.kept[node.name] = outcome
        else:
            shrinkage.scale_downs.append(ScaleDown(group.name, node.name, outcome))
            leaving[group.name] += 1
    return shrinkage


def reserve(cluster: Cluster, planned: ScaleDown, now: float) -> tuple[Eviction, ...] | None:
    """Replay a removal that was planned on an older state. If it still works, hold room for the node's pods."""
    destinations = np.zeros(len(cluster.ledger), np.bool_)
    for eviction in planned.evictions:
        if eviction.destination and eviction.destination.node in cluster.nodes:
            destinations[cluster.ledger.rows[eviction.destination.node]] = True
    node = cluster.nodes.get(planned.node)
    if node is None or node.group != planned.group or node.keep_because:
        return None
    with cluster.trial():
        evictions = vacate(cluster, node, destinations, now)
    if isinstance(evictions, str):
        return None
    for eviction in evictions:
        assert eviction.destination
        cluster.hold(Hold(eviction.destination, Purpose.MOVE, now + MOVE_SECONDS))
    return evictions


def residents(cluster: Cluster, node: str) -> list[Placement]:
    """The pods that would have to move for a node to go."""
    bound = (each.placement for each in cluster.tenants(node) if each.hold is None)
    return [each for each in bound if not each.pod.daemon and not each.pod.terminating]


def vacate(cluster: Cluster, node: Node, destinations: Mask, now: float) -> tuple[Eviction, ...] | str:
    """Take a node out of the cluster and hold room for its pods, or change nothing and say why not."""
    if coming := next((each.placement.pod for each in cluster.tenants(node.name) if each.hold), None):
        return f"{coming.key} is on its way to it"
    moving = {each.pod.uid: each for each in residents(cluster, node.name)}
    if moving and node.state is NodeState.NOT_READY:
        return "it is not ready, and its pods may still be running"
    for victim in moving.values():
        if obstacle := victim.pod.pinned_because or victim.pod.unsupported:
            return f"{victim.pod.key} cannot be moved: {obstacle}"
        if victim.pod.needs_budget and not cluster.budgets_over(victim.pod):
            return f"{victim.pod.key} cannot be moved: it is a system pod with no disruption budget"
    row, evictions = cluster.ledger.rows[node.name], []
    pods = list(Backlog(each.pod for each in moving.values()))
    liking = [PreferredNodes().raw(pod, cluster) for pod in pods]
    with cluster.trial() as trial:
        for tenancy in cluster.tenants(node.name):
            cluster.remove(tenancy.id)
        cluster.remove_node(node.name)
        for pod, liked in zip(pods, liking, strict=True):
            if budget := cluster.spent_budget(pod):
                return f"disruption budget {budget.key} does not allow {pod.key} to go"
            # A move must not take away a preference that the pod has been given.
            among = destinations if liked is None else destinations & (liked >= liked[row])
            if not (destination := fit.choose(cluster, pod, among, tightest=True)):
                return f"{pod.key} fits on no other node of a group"
            cluster.disrupt(pod)
            cluster.hold(Hold(destination, Purpose.MOVE, now + MOVE_SECONDS))
            evictions.append(Eviction(moving[pod.uid], EvictionReason.SCALE_DOWN, destination))
        trial.commit()
    return tuple(evictions)


def _regretted(cluster: Cluster, node: Node, fleet: Fleet) -> str:
    for each in residents(cluster, node.name) if fleet.immovable else ():
        if (each.pod.namespace, each.pod.owner) in fleet.immovable:
            return f"the last move of {each.pod.owner} ended with a node being added"
    return ""


def _removal_order(cluster: Cluster, node: Node, group: NodeGroup) -> tuple[bool, float, float, int, str]:
    """Empty nodes first, then the dearest, then the least used."""
    pods = len(residents(cluster, node.name))
    cards = cluster.ledger.cards_of(cluster.ledger.rows[node.name])
    used = int(cards["used_memory"].sum()) / max(int(cards["memory"].sum()), 1)
    return pods > 0, -(group.price_per_hour or 0), used, pods, node.name
