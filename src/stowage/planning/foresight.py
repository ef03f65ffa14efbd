"""Look past a plan, for the replacements that carrying it out would lead to.

A node is not drained while pods are on their way to it, nor onto a node that has yet to start. The controllers
come to those moves in a later cycle. A plan that is read must show them now, or it would hide a purchase.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from stowage.engine.cluster import Cluster
from stowage.model.node import NodeState
from stowage.model.plan import Plan
from stowage.model.snapshot import Fleet, Snapshot
from stowage.planning.new_nodes import suppose_ready
from stowage.planning.scale_down import scale_down

# Each sequel costs as much as a whole scale-down, which a large cluster has no time for.
_MOST_NODES = 200


def with_sequels(snapshot: Snapshot, first: Plan) -> Plan:
    """If a later plan would buy a node, put in place of the removals all that follow once the pods are running."""
    if not _is_foreseeable(snapshot, first):
        return first
    if not any(each.replacements for each in _sequels(snapshot, first, rebuying=True)):
        return first
    # Removals have a waiting period, so those that were chosen around the pods on their way would be chosen again.
    growth = replace(first, scale_downs=(), replacements=())
    *sequels, at_rest = _sequels(snapshot, growth, rebuying=False)
    if not first.removals and not any(each.replacements for each in sequels):
        return first  # The purchase has to wait for room under a max or a limit.
    kept = {node.name: at_rest.kept[node.name] for node in snapshot.nodes if node.name in at_rest.kept}
    return replace(growth, kept=kept, sequels=tuple(sequels))


def _sequels(snapshot: Snapshot, plan: Plan, *, rebuying: bool) -> Iterator[Plan]:
    """Up to the first that does nothing. Unless `rebuying`, removed nodes still count against each max and limit."""
    cluster, fleet = Cluster.of(snapshot), snapshot.fleet
    gone: dict[str, str] = {}
    while True:
        _carry_out(cluster, fleet, plan)
        fleet = _resized(fleet, plan)
        gone.update((each.node, each.group) for each in plan.removals)
        serving = [node for node in cluster.nodes if node not in gone]
        still_counted = Counter(() if rebuying else gone.values())
        removals, replacements, kept = scale_down(cluster.fork(), fleet, serving, arriving=(), bought=still_counted)
        plan = Plan((), (), (), (), removals, kept, replacements)
        yield plan
        if not plan.removals:
            return


def _is_foreseeable(snapshot: Snapshot, plan: Plan) -> bool:
    """Not while nodes start, as one may be a replacement already, nor if victims will return as pending pods."""
    groups = snapshot.fleet.groups
    starting = any(each.upcoming for each in groups) or any(each.state is NodeState.STARTING for each in snapshot.nodes)
    priced = any(each.price_per_hour for each in groups)
    size = len(snapshot.nodes) + sum(len(each.nodes) for each in plan.purchases)
    return priced and not starting and not plan.preemptions and 0 < len(snapshot.nodes) <= size <= _MOST_NODES


def _carry_out(cluster: Cluster, fleet: Fleet, plan: Plan) -> None:
    for node in (node for each in plan.purchases for node in each.nodes):
        suppose_ready(cluster, replace(node, keep_because="this plan buys it"), node.name, fleet.daemons)
    for placement in plan.placements:
        for hold in cluster.holds_for(placement.pod)[:1]:
            cluster.remove(hold.id)
        cluster.add(placement)
    for removal in plan.removals:
        for eviction in removal.evictions:
            assert eviction.destination
            cluster.disrupt(eviction.victim.pod)
            cluster.add(eviction.destination)
        # It stays in the cluster only so that its name is not given to another.
        cluster.set_node(replace(cluster.nodes[removal.node], labels={}, state=NodeState.LEAVING))


def _resized(fleet: Fleet, plan: Plan) -> Fleet:
    growth = Counter(each.group for each in plan.purchases for _ in each.nodes)
    growth.subtract(each.group for each in plan.removals)
    return replace(fleet, groups=tuple(replace(each, size=each.size + growth[each.name]) for each in fleet.groups))
