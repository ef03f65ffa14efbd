"""Replace one or more nodes with a single node that costs less."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from stowage.model.group import NodeGroup
from stowage.model.plan import Replacement, ScaleUp
from stowage.planning.consolidation import Consolidation, utilisation
from stowage.planning.limits import TOLERANCE, may_grow
from stowage.planning.moves import mask_of, removal, residents, vacate
from stowage.planning.new_nodes import add_node

# One plan looks at this many nodes, those that waste the most money. Later plans reach the others.
_MOST_CANDIDATES = 100
# A new node that has refused the pods of this many nodes in a row is taken to be full.
_PATIENCE = 8


class _Deal(NamedTuple):
    saving: float
    nodes: list[str]


def replacements(consolidation: Consolidation, bought: Mapping[str, int]) -> Iterator[Replacement]:
    """The largest savings first. The new node starts before the others go, so it must fit the limits beside them."""
    search = _Search(consolidation, bought)
    while found := list(search.round()):
        yield from found


class _Search:
    def __init__(self, consolidation: Consolidation, bought: Mapping[str, int]) -> None:
        self._account, self._cluster, self._fleet = consolidation, consolidation.cluster, consolidation.fleet
        self._added = Counter(bought)
        used, rows = utilisation(self._cluster), self._cluster.ledger.rows
        priced = (node for node in consolidation.candidates() if self._price(node))
        self._idlest = sorted(priced, key=lambda node: self._price(node) * (used[rows[node]] - 1))[:_MOST_CANDIDATES]
        # Nodes whose pods do not fit even with a whole new node of the group.
        self._hopeless: set[tuple[str, str]] = set()

    def round(self) -> Iterator[Replacement]:
        """A group's saving seldom grows as nodes go, so only the group that last looked best is tried again."""
        groups = {group.name: group for group in sorted(self._fleet.groups, key=lambda group: group.name)}
        hopes = {name: inf for name, group in groups.items() if group.price_per_hour is not None}
        while hopes:
            name = max(hopes, key=lambda name: (hopes[name], -groups[name].size - self._added[name]))
            del hopes[name]
            if deal := self._best_deal(groups[name]):
                if deal.saving < max(hopes.values(), default=0):
                    hopes[name] = deal.saving
                elif replacement := self._strike(groups[name], deal.nodes):
                    hopes[name] = deal.saving
                    yield replacement

    def _best_deal(self, group: NodeGroup) -> _Deal | None:
        if not may_grow(self._fleet, group, self._added):
            return None
        idlest = [node for node in self._idlest if self._may_give_way(node, group)]
        if not self._saving(group, idlest):
            return None
        # A cheap node that is nearly idle can take the room that a dear one needed, so try both orders.
        orders = dict.fromkeys((tuple(idlest), tuple(sorted(idlest, key=self._price, reverse=True))))
        with self._cluster.trial():
            new_node = add_node(self._cluster, group, self._fleet.daemons).name
            options = [self._absorb(group, new_node, order) for order in orders]
        best = max(_Deal(self._saving(group, nodes), nodes) for nodes in options)
        return best if best.saving else None

    def _may_give_way(self, node: str, group: NodeGroup) -> bool:
        account = self._account
        return (
            node in account.staying
            and (group.name, node) not in self._hopeless
            and account.group_of(node).priority <= group.priority
        )

    def _absorb(self, group: NodeGroup, new_node: str, candidates: tuple[str, ...]) -> list[str]:
        """Those of the candidates that could go if the new node were there."""
        account, cluster = self._account, self._cluster
        destinations, spare = mask_of(cluster, (*account.staying, new_node)), account.spare.copy()
        spare[group.name] += 1
        absorbed: list[str] = []
        paid_for, misses = account.moved.copy(), 0
        with cluster.trial():
            for node in candidates:
                if misses == _PATIENCE:
                    break
                if spare[own := account.group_of(node).name] <= 0 or (group.name, node) in self._hopeless:
                    continue
                outcome = vacate(cluster, [node], destinations, paid_for=paid_for)
                if not isinstance(outcome, str):
                    destinations[cluster.ledger.rows[node]] = False
                    paid_for.update(each.pod.uid for each in outcome)
                    spare[own] -= 1
                    absorbed.append(node)
                    misses = 0
                elif absorbed:
                    misses += 1
                else:
                    self._hopeless.add((group.name, node))
        return absorbed

    def _strike(self, group: NodeGroup, nodes: list[str]) -> Replacement | None:
        """Confirm a deal, or as much of it as still pays, in the very way that it will be carried out."""
        for count in range(len(nodes), 0, -1):
            if self._saving(group, nodes[:count]) and (replacement := self._confirm(group, nodes[:count])):
                return replacement
        return None

    def _confirm(self, group: NodeGroup, nodes: list[str]) -> Replacement | None:
        account, cluster = self._account, self._cluster
        # A node whose pods were to move onto these goes with them instead, so that no pod moves twice.
        guests = {each.pod.uid for node in nodes for each in residents(cluster, node)} & account.moved
        senders = [node for node in account.removals if any(each.pod.uid in guests for each in account.homes[node])]
        with cluster.trial() as trial:
            for node in senders:
                cluster.set_node(account.before[node])
                for placement in account.homes[node]:
                    cluster.add(placement)
            new_node = add_node(cluster, group, self._fleet.daemons)
            destinations = mask_of(cluster, (*account.staying, new_node.name))
            if any(each.pod.uid in guests for node in nodes for each in residents(cluster, node)):
                return None  # They came from a node that waits for another purchase.
            outcome = vacate(cluster, [*nodes, *senders], destinations, paid_for=account.moved)
            if isinstance(outcome, str) or not residents(cluster, new_node.name):
                return None
            trial.commit()
        self._added[group.name] += 1
        account.spare.subtract(account.group_of(node).name for node in nodes)
        for node in senders:
            del account.removals[node]
            account.staying[node] = account.before[node]
        removals = tuple(removal(cluster, node, account.homes[node]) for node in (*nodes, *senders))
        for each in removals:
            account.retire(each.node)
        return Replacement(ScaleUp(group.name, group.size + self._added[group.name], (new_node,), ()), removals)

    def _price(self, node: str) -> float:
        return self._account.group_of(node).price_per_hour or 0

    def _saving(self, group: NodeGroup, nodes: list[str]) -> float:
        """What is saved an hour, or 0 if that is not above the margin."""
        saving = round(sum(map(self._price, nodes)) - (group.price_per_hour or 0), 9)
        margin = sum(self._price(node) * self._account.group_of(node).min_saving for node in nodes)
        return saving if saving > margin + TOLERANCE else 0
