"""Whom a pod may evict: the less important of its own team, and other teams for what they have borrowed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from stowage.engine.cluster import Cluster
from stowage.engine.evictables import Household, is_costly, is_evictable
from stowage.engine.tenancy import Tenancy
from stowage.model.batch import ElasticQuota
from stowage.model.pod import Pod, Purpose

# Priorities beyond any pod's.
NOBODY, ANYBODY = -(1 << 62), 1 << 62


class Entitlement:
    """A `patient` pod evicts nobody. It asks whom it might have to wait for, which is anyone."""

    def __init__(self, cluster: Cluster, pod: Pod, *, patient: bool = False) -> None:
        self._cluster, self._accounts, self.pod, self._patient = cluster, cluster.accounts, pod, patient
        self._lineage = self._accounts.lineage(self._accounts.name_of(pod))
        gang = cluster.gang_of(pod)
        self._comrades = gang.group if gang else ()
        self._debtors: dict[str, list[tuple[str, Sequence[str]]] | None] = {}

    @property
    def is_empty(self) -> bool:
        lowest = min(self._cluster.census.priorities, default=ANYBODY)
        return lowest >= self.pod.priority and not self._patient and not self._lineage

    def ceiling(self, household: Household, *, costly: bool) -> int:
        """It may evict those of such pods whose priority is below this. `allows` has the last word."""
        if self._patient:
            return NOBODY if household.gang in self._comrades else ANYBODY
        if costly and (not household.preemptible or household.gang in self._comrades):
            return NOBODY
        theirs = self._accounts.name_for(household.namespace, household.quota)
        if not self._is_other_team(theirs):
            return self.pod.priority
        return ANYBODY if not costly or self._debts(theirs) else NOBODY

    def covers(self, tenancy: Tenancy) -> bool:
        pod = tenancy.placement.pod
        leaving = pod.terminating and tenancy.hold is None
        if tenancy.hold and tenancy.hold.purpose is Purpose.NOMINATION and self.reclaims(pod) and not self._patient:
            return False  # Others are being evicted for it, which would then have been for nothing.
        return is_evictable(tenancy) and pod.priority < self.ceiling(Household.of(pod), costly=not leaving)

    def reclaims(self, pod: Pod) -> bool:
        return self._is_other_team(self._accounts.name_of(pod))

    def allows(self, victims: Sequence[Tenancy]) -> bool:
        """A team that has given back what it borrowed keeps the rest."""
        if self._patient or not self._lineage:
            return True
        taken: defaultdict[tuple[str, Sequence[str]], list[Counter[str]]] = defaultdict(list)
        for victim in victims:
            for debt in self._debts(self._accounts.name_of(victim.placement.pod)) or ():
                taken[debt].append(self._accounts.cost_of(victim))
        return all(
            any(
                self._borrowed(name, each) > sum(amounts) - max(amounts)
                for each in resources
                for amounts in [[cost[each] for cost in costs]]
            )
            for (name, resources), costs in taken.items()
        )

    def spare_members(self, gang: str) -> int:
        """How many may go without breaking a gang. One that is broken already has nothing to lose."""
        members = self._staying(gang)
        settings = self._cluster.gang_of(members[0].placement.pod) if members else None
        if not settings or len(members) < settings.minimum or (settings.minimum == 1 and len(settings.group) == 1):
            return ANYBODY
        return len(members) - settings.minimum

    def left_useless(self, victims: Collection[Tenancy]) -> tuple[int, list[Tenancy]] | None:
        """How many gangs the victims break, and those gangs' other members. None if one of those must stay."""
        members = {pod.terms.gang: pod for each in victims if (pod := each.placement.pod).terms.gang}
        if self._patient or not members:
            return 0, []
        lost = Counter(each.placement.pod.terms.gang for each in victims)
        gangs = filter(None, map(self._cluster.gang_of, members.values()))
        broken = {gang.group for gang in gangs if lost[gang.name] > self.spare_members(gang.name)}
        ids = {each.id for each in victims}
        rest = [
            each for group in sorted(broken) for gang in group for each in self._staying(gang) if each.id not in ids
        ]
        return (len(broken), rest) if all(map(self.covers, rest)) else None

    def _staying(self, gang: str) -> list[Tenancy]:
        return list(filter(is_costly, self._cluster.census.members(gang)))

    def _is_other_team(self, name: str) -> bool:
        theirs = self._accounts.quotas.by_name.get(name)
        if not self._lineage or theirs is None or theirs is self._lineage[0]:
            return False
        return not (theirs.common or self._lineage[0].common)

    def _debts(self, name: str) -> list[tuple[str, Sequence[str]]] | None:
        """Below the two teams' common ancestor: each of its quotas, and what the pod could claim back from it."""
        if name not in self._debtors:
            self._debtors[name] = self._find_debts(name) if self._is_other_team(name) else None
        return self._debtors[name]

    def _find_debts(self, name: str) -> list[tuple[str, Sequence[str]]] | None:
        lineage = self._accounts.lineage(name)
        if lineage[-1] is not self._lineage[-1] and (lineage[-1].pool or self._lineage[-1].pool):
            return None
        ours = list(takewhile(lambda quota: quota not in lineage, self._lineage))
        theirs = list(takewhile(lambda quota: quota not in self._lineage, lineage))
        cost = self._accounts.estimate(self.pod.shape.demand)
        owed = tuple(sorted(each for each in cost if self._lineage[0].min.get(each)))
        if not all(self._is_within_min(quota, each, cost[each]) for quota in ours for each in owed):
            return None
        in_debt = owed and all(any(self._borrowed(quota.name, each) > 0 for each in owed) for quota in theirs)
        return [(quota.name, owed) for quota in theirs] if in_debt else None

    def _is_within_min(self, quota: ElasticQuota, resource: str, amount: int) -> bool:
        return self._borrowed(quota.name, resource) + amount <= 0

    def _borrowed(self, name: str, resource: str) -> int:
        accounts = self._accounts
        staying = accounts.used[name][resource] - accounts.leaving[name][resource]
        return staying - accounts.shares()[name].guarantee[resource]
