"""Track one plan's removals and replacements. Room and budgets that one of them uses stay used for the next."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType

from msgspec.structs import replace

from stowage.engine import Cluster, Mask, pod_count, utilisation
from stowage.model.group import NodeGroup
from stowage.model.node import NodeState
from stowage.model.plan import Replacement, ScaleDown, ScaleUp
from stowage.model.pod import Placement, Purpose
from stowage.model.snapshot import Fleet
from stowage.planning.disruption.moves import (
    depends_on_other_pods,
    movable_pods,
    removal,
    vacate,
    why_node_is_pinned,
    why_node_must_stay,
)
from stowage.planning.disruption.payback import Payback
from stowage.planning.disruption.safeguards import why_backed_off, why_pinned
from stowage.planning.scale_up.new_nodes import add_node, drop_node

# With up to this many candidates, consolidation repeats until nothing changes. With more, that is too slow.
SMALL_CLUSTER = 100


class Consolidation:
    """Only the `candidates` can be removed, and their pods go only to `members` that are in a group.

    A pod may be moved more than once, and a replacement may itself be replaced. `outcome` gives the net result.
    The `unbought` candidates are only planned, so their pods have nothing to lose by going elsewhere.
    """

    def __init__(
        self,
        cluster: Cluster,
        fleet: Fleet,
        members: Iterable[str],
        candidates: Iterable[str],
        bought: Mapping[str, int],
        unbought: Collection[str] = (),
        payback: Payback | None = None,
    ) -> None:
        self.cluster, self.fleet, self._unbought = cluster, fleet, unbought
        self._groups = {group.name: group for group in fleet.groups}
        nodes = [node for name in members if (node := cluster.nodes[name]).group in self._groups]
        leaving = Counter(node.group for node in nodes if node.state is NodeState.LEAVING)
        self._bought = bought
        # Where an ordered machine lands is worked out from the zones' sizes, so those must not change until it has.
        growing = {each.name for each in fleet.groups if each.upcoming}
        self._awaiting_zones = growing & {each.group for each in fleet.promises if each.needs_zone}
        # How many nodes each group gains, and how many it can lose before it is at its min.
        self.added = Counter(bought)
        self.spare = Counter({each.name: each.size - leaving[each.name] - each.min for each in fleet.groups})
        self.spare.update(bought)
        self.staying = {node.name: node for node in nodes if node.state is not NodeState.LEAVING}
        self._before = self.staying.copy()
        self.payback = payback or Payback(cluster, {})
        self._pods_before = {name: movable_pods(cluster, name) for name in candidates if name in self.staying}
        self.kept = {name: why for name in self._pods_before if (why := self._why_must_stay(name))}
        self._movable = self._pods_before.keys() - self.kept.keys()
        self._not_started = {each.pod.uid for name in unbought for each in self._pods_before.get(name, ())}
        self._removed: list[str] = []
        # The number of the replacement that each new node is bought in, and that each removal pays for.
        self._new: dict[str, int] = {}
        self._old: dict[str, int] = {}
        # The UIDs of the pods that have moved. Moving one again only changes its destination.
        self.moved: set[str] = set()

    def group_of(self, node: str) -> NodeGroup:
        return self._groups[self._before[node].group or ""]

    def price_of(self, node: str) -> float:
        return self.group_of(node).price_per_hour or 0

    def destinations(self, *more: str) -> Mask:
        """No pod is moved to a node that it would only have to leave again."""
        return self.cluster.mask((*(self.staying.keys() - self.fleet.faults.keys() - self.payback.transient), *more))

    def vacate(
        self,
        nodes: Sequence[str],
        destinations: Mask,
        moved: Collection[str],
        *,
        planned: Mapping[str, Placement] = MappingProxyType({}),
        explain: bool = False,
    ) -> list[Placement] | str:
        cluster, unstarted = self.cluster, self._not_started
        return vacate(
            cluster, nodes, destinations, already_moved=moved, not_started=unstarted, planned=planned, explain=explain
        )

    def candidates(self) -> list[str]:
        """Empty nodes first, then the most expensive, then the least used."""
        if not (nodes := self._movable & self.staying.keys()):
            return []
        used = utilisation(self.cluster)

        def order(node: str) -> tuple[bool, float, float, int, str]:
            pods = pod_count(self.cluster, node)
            return pods > 0, -self.price_of(node), used[node], pods, node

        return sorted(nodes, key=order)

    @property
    def is_small(self) -> bool:
        return len(self._pods_before) <= SMALL_CLUSTER

    def remove_unneeded(self) -> None:
        """Repeat until no node goes: a removal can relax a spread or anti-affinity, or allow a better packing."""
        candidates = self.candidates()
        while emptied := self._empty_nodes(candidates, (), explain=True):
            self.retire(emptied)
            candidates = [
                node
                for node in self.candidates()
                if self.is_small or any(depends_on_other_pods(each.pod) for each in movable_pods(self.cluster, node))
            ]

    def note_waiting_nodes(self, idle: Iterable[str]) -> None:
        """Note which nodes could go once the `idle` nodes have started. Call it last."""
        with self.cluster.trial():
            self.kept |= dict.fromkeys(
                self._empty_nodes(self.candidates(), idle), "it can go once the new nodes have started"
            )

    def spare_node(self, group: NodeGroup) -> str | None:
        """An empty node of the group that was to be removed. Keeping it is better than buying another."""
        empty = (self._before[name] for name in self._removed if not self._pods_before[name])
        unused = (node for node in empty if self.cluster.nodes[node.name].state is NodeState.LEAVING)
        usable = (node for node in unused if node.state is NodeState.READY and not node.cordoned)
        return next((it.name for it in usable if it.group == group.name and it.name not in self.fleet.faults), None)

    def add_candidate_node(self, group: NodeGroup) -> str:
        """Add a node of the group to the cluster, to try it as a replacement. `replace` accepts it."""
        if name := self.spare_node(group):
            self.cluster.set_node(self._before[name])
            return name
        return add_node(self.cluster, group, self.fleet.daemons).name

    def replace(self, nodes: list[str], new_nodes: list[str]) -> None:
        """Accept new nodes in place of nodes that have been emptied. If one of those was new, the two steps merge."""
        number = 1 + max((*self._new.values(), *self._old.values()), default=0)
        merged = {self._new[node] for node in nodes if node in self._new}
        for numbers in (self._new, self._old):
            numbers |= {node: number for node, own in numbers.items() if own in merged}
        self._old |= {node: number for node in nodes if node not in self._new}
        for node in new_nodes:
            self.staying[node] = self._before[node] = self.cluster.nodes[node]
            self.payback.transient.discard(node)
            self.spare[group := self.group_of(node).name] += 1
            if node in self._removed:
                self._removed.remove(node)
            else:
                self.added[group] += 1
                self._movable.add(node)
                self._new[node] = number
        self.spare.subtract(self.group_of(node).name for node in nodes)
        self.retire(nodes)

    def retire(self, nodes: Iterable[str]) -> None:
        """Record nodes as removed. An existing one stays in the cluster, unlabelled, so that its name is not reused."""
        for name in nodes:
            node = self.staying.pop(name)
            self.kept.pop(name, None)
            if name in self._new:
                del self._new[name]
                self.added[self.group_of(name).name] -= 1
                drop_node(self.cluster, name)
            else:
                self._removed.append(name)
                self.moved.update(each.pod.uid for each in self._pods_before[name])
                self.cluster.set_node(replace(node, labels={}, state=NodeState.LEAVING))

    def outcome(self) -> tuple[tuple[ScaleDown, ...], tuple[Replacement, ...]]:
        """A removal belongs to the replacement that it pays for, or else to the last one that takes its pods."""
        plain: list[ScaleDown] = []
        swapped: dict[int, list[ScaleDown]] = {number: [] for number in sorted(self._new.values())}
        for name in self._removed:
            going = removal(self.cluster, name, self._pods_before[name])
            hosts = (self._new.get(each.destination.node, 0) for each in going.evictions if each.destination)
            number = self._old[name] if self._old.get(name) in swapped else max(hosts, default=0)
            swapped.get(number, plain).append(going)
        added = Counter(self._bought)
        replacements = [Replacement(self._purchases(number, added), tuple(each)) for number, each in swapped.items()]
        return tuple(plain), tuple(replacements)

    def reasons_to_stay(self) -> dict[str, str]:
        return {name: why for name, why in sorted(self.kept.items()) if name not in self._new}

    def _purchases(self, number: int, added: Counter[str]) -> tuple[ScaleUp, ...]:
        """Those of one replacement. They are counted into what has been `added` before it."""
        new, purchases = [self._before[node] for node, own in self._new.items() if own == number], []
        for name, group in sorted(self._groups.items()):
            if nodes := tuple(node for node in new if node.group == name):
                added[name] += len(nodes)
                purchases.append(ScaleUp(name, group.size + added[name], nodes, ()))
        return tuple(purchases)

    def _empty_nodes(
        self, candidates: list[str], more_destinations: Iterable[str], *, explain: bool = False
    ) -> list[str]:
        """Empty each candidate that can go. They are retired together later, as any node change resets label caches."""
        destinations, emptied = self.destinations(*more_destinations), []
        for node in candidates:
            group = self.group_of(node)
            if self.spare[group.name] <= 0:
                self.kept[node] = f"its group is at its min of {group.min}"
                continue
            outcome = self.vacate([node], destinations, self.moved, explain=explain)
            if not isinstance(outcome, str):
                destinations[self.cluster.ledger.rows[node]] = False
                self.moved.update(each.pod.uid for each in outcome)
                self.spare[group.name] -= 1
                emptied.append(node)
            elif explain:
                self.kept[node] = outcome
        return emptied

    def _why_must_stay(self, node: str) -> str:
        cluster, fleet, pods = self.cluster, self.fleet, self._pods_before[node]
        if why := self.group_of(node).no_shrinking_because:
            return why
        if node in self._unbought:
            pinned = (why_pinned(cluster, each.pod) for each in pods)
            return why_node_is_pinned(cluster, node) or next(filter(None, pinned), "")
        if self.group_of(node).name in self._awaiting_zones:
            return "its group is growing into a zone that a pod needs"
        if node in fleet.interrupted:
            return "it has a spot interruption notice"
        why = why_node_must_stay(cluster, node) or why_backed_off(fleet, pods)
        return why or (fleet.no_moves_because or self.payback.postponed.get(node, "") if pods else "")


def assume_bound(cluster: Cluster, nodes: Iterable[str]) -> None:
    """Treat pods that are about to be bound as running, as they will be long before a node may be removed.

    Pods that could not be moved afterwards keep their holds: gang members, reservations' owners and pods with volumes.
    """
    wanted = set(nodes)
    for hold in cluster.holds_with(Purpose.BIND):
        pod = hold.placement.pod
        if hold.placement.node in wanted and not (
            pod.claims or pod.batch.gang or pod.batch.stands_for or pod.batch.reservation
        ):
            cluster.remove(hold.id)
            cluster.add(hold.placement)
