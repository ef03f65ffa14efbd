"""Move all the pods off some nodes, or say why that cannot be done."""

from collections.abc import Container, Iterable, Mapping, Sequence
from types import MappingProxyType

import numpy as np
from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import rows_by_name
from stowage.engine.layout import Mask
from stowage.engine.rules import DESCRIBERS
from stowage.engine.scores.node_affinity import PreferredNodes
from stowage.model.node import NodeState
from stowage.model.plan import Eviction, EvictionReason, ScaleDown
from stowage.model.pod import Placement, Pod
from stowage.model.reason import Reason
from stowage.model.selectors import HOSTNAME
from stowage.planning.backlog import packing_order


def residents(cluster: Cluster, node: str) -> list[Placement]:
    """The pods that would have to move for a node to go."""
    bound = (each.placement for each in cluster.tenants(node) if each.hold is None)
    return [each for each in bound if not each.pod.daemon and not each.pod.terminating]


def mask_of(cluster: Cluster, nodes: Iterable[str]) -> Mask:
    mask = np.zeros(len(cluster.ledger), np.bool_)
    mask[[cluster.ledger.rows[node] for node in nodes]] = True
    return mask


def why_anchored(cluster: Cluster, name: str) -> str:
    """Why a node must stay, however much room there is elsewhere."""
    node = cluster.nodes[name]
    if node.keep_because:
        return node.keep_because
    if coming := next((each.placement.pod for each in cluster.tenants(name) if each.hold), None):
        return f"{coming.key} is on its way to it"
    pods = sorted((each.pod for each in residents(cluster, name)), key=lambda pod: pod.key)
    if pods and node.state is NodeState.NOT_READY:
        return f"it is not ready, and {pods[0].key} may still be running"
    return next((f"{pod.key} cannot be moved: {why}" for pod in pods if (why := _why_pinned(cluster, pod))), "")


def vacate(
    cluster: Cluster,
    nodes: Sequence[str],
    destinations: Mask,
    *,
    paid_for: Container[str] = (),
    planned: Mapping[str, Placement] = MappingProxyType({}),
    explain: bool = False,
) -> list[Placement] | str:
    """Move the nodes' pods, largest first, and return where they are now. Or change nothing, and say why not.

    Pods whose UIDs are `paid_for` have moved already, and spend no budget. A `planned` destination is tried first.
    """
    rows = cluster.ledger.rows
    leaving = sorted((each for node in nodes for each in residents(cluster, node)), key=lambda e: packing_order(e.pod))
    destinations = destinations & ~mask_of(cluster, nodes)
    moved = []
    with cluster.trial() as trial:
        if any(each.pod.shape.constraints.spreads for each in leaving):
            _forget_hostnames(cluster, nodes)
        # Those that have yet to move must not attract or repel those that go first.
        for each in leaving:
            cluster.remove(each.pod.uid)
        for pod, origin in ((each.pod, each.node) for each in leaving):
            if pod.uid not in paid_for:
                if budget := cluster.spent_budget(pod):
                    return (
                        f"disruption budget {budget.key} allows {budget.allowed} to go, and {pod.key} is one too many"
                    )
                cluster.disrupt(pod)
            # A move must not take away a preference that the pod has been given.
            liking = PreferredNodes().raw(pod, cluster)
            among = destinations if liking is None else destinations & (liking >= liking[rows[origin]])
            if not (destination := _destination(cluster, pod, among, planned.get(pod.uid))):
                who = f"{pod.key}, which this plan moves to it," if pod.uid in paid_for else pod.key
                return f"{who} {_why_stuck(cluster, pod, destinations) if explain else 'fits nowhere else'}"
            cluster.add(destination)
            moved.append(destination)
        trial.commit()
    return moved


def removal(cluster: Cluster, node: str, victims: Iterable[Placement]) -> ScaleDown:
    """The removal of a node whose pods have been moved."""
    group = cluster.nodes[node].group
    assert group
    in_order = sorted(victims, key=lambda victim: packing_order(victim.pod))
    evictions = (Eviction(each, EvictionReason.SCALE_DOWN, cluster.placement(each.pod.uid)) for each in in_order)
    return ScaleDown(group, node, tuple(evictions))


def _why_pinned(cluster: Cluster, pod: Pod) -> str:
    budgets = cluster.budgets_over(pod)
    if obstacle := pod.pinned_because or pod.unsupported:
        return obstacle
    if len(budgets) > 1:
        return f"{len(budgets)} disruption budgets cover it, and the Eviction API refuses such pods"
    return "it is a system pod with no disruption budget" if pod.needs_budget and not budgets else ""


def _forget_hostnames(cluster: Cluster, nodes: Sequence[str]) -> None:
    """Pods do not spread over a node that is going. Its zone still counts, or consolidation would empty zones."""
    for node in (cluster.nodes[name] for name in nodes):
        cluster.set_node(replace(node, labels={key: value for key, value in node.labels.items() if key != HOSTNAME}))


def _destination(cluster: Cluster, pod: Pod, among: Mask, planned: Placement | None) -> Placement | None:
    row = cluster.ledger.rows.get(planned.node) if planned else None
    if planned and row is not None and among[row] and fit.confirm(cluster, planned := replace(planned, pod=pod)):
        return planned
    # Our scheduler honours the room that is held. Another will follow its own policy.
    return fit.choose(cluster, pod, among, tightest=not cluster.settings.predicting)


def _why_stuck(cluster: Cluster, pod: Pod, destinations: Mask) -> str:
    rows = rows_by_name(cluster)
    rows = rows[destinations[rows]]
    if not len(rows):
        return "has no other node of a group to go to"
    refusals = fit.judge(cluster, pod)[rows]
    if not refusals.all():
        return "prefers it to every node that has room"
    closest = Reason(int(refusals.max()))
    words = DESCRIBERS[closest].describe(closest, pod, rows[refusals == closest], cluster)
    return f"fits on no other node of a group: {words}"
