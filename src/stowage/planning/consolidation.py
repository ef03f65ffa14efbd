"""The running account of one plan's removals. Room and budgets that one uses stay used for the next."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from stowage.engine import layout
from stowage.engine.cluster import Cluster
from stowage.model.group import NodeGroup
from stowage.model.node import NodeState
from stowage.model.plan import ScaleDown
from stowage.model.snapshot import Fleet
from stowage.planning.moves import mask_of, removal, residents, vacate, why_anchored


class Consolidation:
    """Only the `serving` nodes that are in a group can go, or take the pods of those that do."""

    def __init__(self, cluster: Cluster, fleet: Fleet, serving: Iterable[str], candidates: Iterable[str]) -> None:
        self.cluster, self.fleet = cluster, fleet
        self._groups = {group.name: group for group in fleet.groups}
        members = [node for name in serving if (node := cluster.nodes[name]).group in self._groups]
        leaving = Counter(node.group for node in members if node.state is NodeState.LEAVING)
        # How many nodes each group can lose before it is at its min.
        self.spare = Counter({group.name: group.size - leaving[group.name] - group.min for group in fleet.groups})
        self.staying = {node.name: node for node in members if node.state is not NodeState.LEAVING}
        self.before = self.staying.copy()
        self.homes = {name: residents(cluster, name) for name in candidates if name in self.staying}
        self.kept = {name: why for name in self.homes if (why := self._why_anchored(name))}
        self._movable = self.homes.keys() - self.kept.keys()
        self.removals: dict[str, ScaleDown] = {}
        # The UIDs of the pods that have moved. Moving one again only changes its destination.
        self.moved: set[str] = set()

    def group_of(self, node: str) -> NodeGroup:
        return self._groups[self.before[node].group or ""]

    def candidates(self) -> list[str]:
        """Empty nodes first, then the dearest, then the least used."""
        used, rows = utilisation(self.cluster), self.cluster.ledger.rows
        occupants = self.cluster.ledger.nodes["occupants"]

        def order(node: str) -> tuple[bool, float, float, int, str]:
            pods = int(occupants[rows[node]])
            return pods > 0, -(self.group_of(node).price_per_hour or 0), used[rows[node]], pods, node

        return sorted(self._movable & self.staying.keys(), key=order)

    def remove_unneeded(self) -> None:
        """Go round until nothing more can go, since a removal can lift another's spread or anti-affinity."""
        gone: list[str] = []
        while emptied := self._empty_nodes((), explain=True):
            gone += emptied
        self.removals = {node: removal(self.cluster, node, self.homes[node]) for node in gone}

    def await_arrivals(self, arriving: Iterable[str], bought: Mapping[str, int]) -> None:
        """Set aside the nodes that a later plan will remove, so that nothing is bought to replace them."""
        self.spare.update(bought)
        for node in self._empty_nodes(arriving, explain=False):
            self.kept[node] = "it can go once the new nodes have started"

    def retire(self, node: str) -> None:
        """It stays in the cluster, with no labels, only so that its name is not given to another."""
        self.cluster.set_node(replace(self.staying.pop(node), labels={}, state=NodeState.LEAVING))
        self.moved.update(each.pod.uid for each in self.homes[node])
        self.kept.pop(node, None)

    def _empty_nodes(self, arriving: Iterable[str], *, explain: bool) -> list[str]:
        destinations, emptied = mask_of(self.cluster, (*self.staying, *arriving)), []
        for node in self.candidates():
            group = self.group_of(node)
            if self.spare[group.name] <= 0:
                self.kept[node] = f"its group is at its min of {group.min}"
                continue
            outcome = vacate(self.cluster, [node], destinations, paid_for=self.moved, explain=explain)
            if not isinstance(outcome, str):
                destinations[self.cluster.ledger.rows[node]] = False
                self.moved.update(each.pod.uid for each in outcome)
                self.spare[group.name] -= 1
                emptied.append(node)
            elif explain:
                self.kept[node] = outcome
        # Together, because each change to a node outdates the engine's label caches.
        for node in emptied:
            self.retire(node)
        return emptied

    def _why_anchored(self, node: str) -> str:
        if why := self.group_of(node).no_shrinking_because or why_anchored(self.cluster, node):
            return why
        workloads = {(each.pod.namespace, each.pod.owner) for each in self.homes[node]}
        regretted = min(workloads & self.fleet.immovable, default=None)
        return f"the last move of {regretted[1]} ended with a node being added" if regretted else ""


def utilisation(cluster: Cluster) -> list[float]:
    """For each row, the share that is used of its cards or, if it has none, of its CPU or memory."""
    ledger, both = cluster.ledger, [layout.CPU, layout.MEMORY]
    cards, parts = ledger.cards, ("memory", "cores")
    by_card = [cards[f"used_{part}"].sum(axis=1) / np.maximum(cards[part].sum(axis=1), 1) for part in parts]
    by_host = 1 - ledger.free[:, both] / np.maximum(ledger.allocatable[:, both], 1)
    used: list[float] = np.where(ledger.nodes["cards"] > 0, np.max(by_card, axis=0), by_host.max(axis=1)).tolist()
    return used
