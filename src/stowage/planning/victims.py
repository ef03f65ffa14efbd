"""The least harmful pods to evict so that another really fits. Effort is counted in questions to the engine."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, islice, product

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.entitlement import NOBODY, Entitlement
from stowage.engine.evictables import is_costly
from stowage.engine.openings import Harm
from stowage.engine.tenancy import Tenancy, grant_of
from stowage.model.plan import Preemption

# Once some way is known, each of the two stages looks for a better one for this many questions.
_MOST_QUESTIONS = 128
_MOST_FOR_ALL = 1000
# The sets of victims that are weighed on one node: all of them, for up to eight pods.
_MOST_SETS = 256
# Nodes that look promising and are not. Only rules about neighbours and joint card searches make those.
_MOST_DEAD_ENDS = 100


def least_harmful(
    cluster: Cluster, entitlement: Entitlement, openings: Iterable[tuple[Harm, str]], pods: int = 1
) -> tuple[Harm, Preemption] | None:
    """Guess well on the most promising nodes, then try every set that would do less harm, smallest first.

    Where many `pods` each need a search, each gets less effort.
    """
    search = _Search(cluster, entitlement, min(_MOST_QUESTIONS, _MOST_FOR_ALL // pods))
    visited: dict[str, Harm] = {}
    dead_ends: set[str] = set()
    for floor, node in openings:
        if search.is_over(floor) or len(dead_ends) == _MOST_DEAD_ENDS:
            break
        if node not in visited and node not in dead_ends:
            if search.guess(node, floor):
                visited[node] = floor
            else:
                dead_ends.add(node)
    search.questions = 0
    for node, floor in visited.items() if search.can_afford_a_second_look else ():
        search.improve(node, floor)
    return search.best


def clear_costless(cluster: Cluster, entitlement: Entitlement, node: str) -> list[Tenancy]:
    """Of those that the pod may evict, remove any that are leaving or only expected, and return the others."""
    lesser = list(filter(entitlement.covers, cluster.tenants(node)))
    for tenancy in lesser:
        if not is_costly(tenancy):
            cluster.remove(tenancy.id)
    return list(filter(is_costly, lesser))


class _Search:
    def __init__(self, cluster: Cluster, entitlement: Entitlement, most_questions: int) -> None:
        self._most_questions = most_questions
        self._cluster, self._entitlement, self._pod = cluster, entitlement, entitlement.pod
        self._least: Harm | None = None
        self.best: tuple[Harm, Preemption] | None = None
        self.questions = 0

    @property
    def can_afford_a_second_look(self) -> bool:
        return self._most_questions > 2 or self.best is None

    def is_over(self, floor: Harm) -> bool:
        return self._least is not None and (self._least <= floor or self.questions >= self._most_questions)

    def guess(self, node: str, floor: Harm) -> bool:
        """Evict in a few likely orders. Returns whether any eviction can help on this node."""
        with self._cluster.trial():
            lesser = clear_costless(self._cluster, self._entitlement, node)
            if not self._fits_without(lesser, node):
                return False
            for order in self._orders(lesser, floor):
                self._offer(self._needed(order, node), node)
                if self.is_over(floor):
                    break
        return True

    def improve(self, node: str, floor: Harm) -> None:
        with self._cluster.trial():
            lesser = clear_costless(self._cluster, self._entitlement, node)
            if self._least and not (self._least.budgets_broken or self._least.gangs_broken):
                lesser = [each for each in lesser if each.placement.pod.priority <= self._least.highest_priority]
            lesser.sort(key=self._expendability)
            sets = chain.from_iterable(combinations(lesser, size) for size in range(1, len(lesser) + 1))
            for victims in islice(sets, _MOST_SETS):
                if self.is_over(floor):
                    return
                self._offer(victims, node, floor)

    def _offer(self, victims: Sequence[Tenancy], node: str, floor: Harm | None = None) -> None:
        """Keep a set of victims if it is the least harmful so far, and works."""
        entitlement = self._entitlement
        if not entitlement.allows(victims) or (collateral := entitlement.left_useless(victims)) is None:
            return
        gangs_broken, victims = collateral[0], [*victims, *collateral[1]]
        harm = self._harm(victims, gangs_broken)
        if (self._least is None or harm < self._least) and (floor is None or harm >= floor):
            self.questions += 1 + len(collateral[1])
            pods = tuple(each.placement for each in victims)
            reclaimed = frozenset(each.pod.uid for each in pods if entitlement.reclaims(each.pod))
            with self._cluster.trial():
                for victim in victims:
                    self._cluster.remove(victim.id)
                if nominee := fit.fit_on(self._cluster, self._pod, node, tightest=True):
                    self._least, self.best = harm, (harm, Preemption(nominee, pods, reclaimed))

    def _harm(self, victims: Sequence[Tenancy], gangs_broken: int) -> Harm:
        priorities = [each.placement.pod.priority for each in victims]
        budgets_broken = len(self._over_budget(victims))
        return Harm(budgets_broken, gangs_broken, max(priorities, default=NOBODY), len(victims), sum(priorities))

    def _over_budget(self, victims: Sequence[Tenancy]) -> set[str]:
        """Those whose eviction would break a budget, if they went in this order."""
        over = set()
        with self._cluster.trial():
            for victim in victims:
                if self._cluster.spent_budget(victim.placement.pod):
                    over.add(victim.id)
                self._cluster.disrupt(victim.placement.pod)
        return over

    def _orders(self, lesser: list[Tenancy], floor: Harm) -> Iterator[list[Tenancy]]:
        """For each likely set of cards, the largest pods on those first. Lastly, by priority alone."""
        lesser = sorted(lesser, key=self._expendability)
        over_budget = self._over_budget(lesser)
        protection = {each.id: (each.id in over_budget, self._holds_gang_together(each)) for each in lesser}
        for cards in self._targets(lesser):

            def turn(tenancy: Tenancy, cards: set[int] = cards) -> tuple[tuple[bool, bool], int, bool, float]:
                priority = max(tenancy.placement.pod.priority, floor.highest_priority)
                elsewhere = cards.isdisjoint(load.position for load in tenancy.loads)
                return protection[tenancy.id], priority, elsewhere, -self._relief(tenancy)

            yield sorted(lesser, key=turn)
        yield sorted(lesser, key=lambda tenancy: protection[tenancy.id])

    def _holds_gang_together(self, tenancy: Tenancy) -> bool:
        gang = tenancy.placement.pod.terms.gang
        return bool(gang) and not self._entitlement.spare_members(gang)

    def _targets(self, lesser: list[Tenancy]) -> list[set[int]]:
        """Sets of as many cards as the pod needs, those that are cheapest to clear first."""
        wanted = sum(request.count for request in self._pod.shape.demand.devices if not request.transient) or 1
        priorities: dict[int, list[int]] = {}
        for tenancy in lesser if self._pod.shape.demand.devices else ():
            for load in tenancy.loads:
                priorities.setdefault(load.position, []).append(tenancy.placement.pod.priority)
        cards = sorted(priorities, key=lambda card: (max(priorities[card]), len(priorities[card]), card))
        sizes = dict.fromkeys((wanted, 1))  # Some of the cards that it needs may be free already.
        return [set(cards[start : start + size]) for size in sizes for start in range(len(cards))] or [set()]

    def _needed(self, order: list[Tenancy], node: str) -> list[Tenancy]:
        """Evict in order until the pod fits, then put back each that can stay, last first."""
        evicted: list[Tenancy] = []
        with self._cluster.trial():
            for tenancy in order:
                if self._fits_without((), node):
                    break
                self._cluster.remove(tenancy.id)
                evicted.append(tenancy)
            return evicted[-1:] + [each for each in evicted[-2::-1] if not self._spare(each)]

    def _spare(self, tenancy: Tenancy) -> bool:
        with self._cluster.trial() as trial:
            self._cluster.add(tenancy.placement)
            if self._fits_without((), tenancy.placement.node):
                trial.commit()
        return trial.committed

    def _fits_without(self, victims: Sequence[Tenancy], node: str) -> bool:
        self.questions += 1
        with self._cluster.trial():
            for victim in victims:
                self._cluster.remove(victim.id)
            return fit.fit_on(self._cluster, self._pod, node, tightest=True) is not None

    def _expendability(self, tenancy: Tenancy) -> tuple[int, float, float]:
        """Lowest first. Among equals, large pods make for fewer victims, and the young have less to lose."""
        return tenancy.placement.pod.priority, -self._relief(tenancy), -tenancy.placement.pod.created

    def _relief(self, tenancy: Tenancy) -> float:
        """How much of what the pod needs a tenant would free, counting each resource as 1 at most."""
        demand, own = self._pod.shape.demand, tenancy.placement.pod.shape.demand
        relief = sum(min(own.amount(resource) / amount, 1) for resource, amount in demand.resources)
        cards = self._cluster.nodes[tenancy.placement.node].devices
        for request, load in product(demand.devices, tenancy.loads):
            asked = grant_of(request, cards[load.position])
            relief += min(load.memory / max(asked.memory_mib, 1), 1) + min(load.cores, asked.cores) / 100
        return relief
