"""Which pods a pod may evict: those of lower priority, and those whose quota has borrowed from its own."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from stowage.engine.state.cluster import Cluster
from stowage.engine.state.pod_info import PodInfo
from stowage.engine.state.victim_index import VictimClass, is_costly, is_evictable
from stowage.model.batch import GPU, GPU_MEMORY, ElasticQuota
from stowage.model.pod import Hold, Pod, Purpose
from stowage.model.shape_key import promise_key

# Below and above the priority of any pod.
MIN_PRIORITY, MAX_PRIORITY = -(1 << 62), 1 << 62


# A quota, and the resources that it may have borrowed.
_Debt = tuple[str, tuple[str, ...]]


class PreemptionPolicy:
    """With `patient`, nothing will be evicted. The question is which pods to wait for, so any pod qualifies."""

    def __init__(self, cluster: Cluster, pod: Pod, *, patient: bool = False) -> None:
        self._cluster, self._accounts, self.pod, self._patient = cluster, cluster.accounts, pod, patient
        self._lineage = self._accounts.lineage(self._accounts.name_of(pod))
        gang = cluster.gang_of(pod)
        self._own_gangs = gang.group if gang else ()
        self._known_debts: dict[tuple[str, bool], list[_Debt]] = {}

    @property
    def is_empty(self) -> bool:
        lowest = min(self._cluster.pod_index.priorities, default=MAX_PRIORITY)
        return lowest >= self.pod.priority and not self._patient and not self._lineage

    def ceiling(self, victim_class: VictimClass, *, costly: bool) -> int:
        """Pods of this class may be evicted if their priority is below this, provided that `allows` agrees."""
        if self._patient:
            return MIN_PRIORITY if victim_class.gang in self._own_gangs else MAX_PRIORITY
        if costly and (not victim_class.preemptible or victim_class.gang in self._own_gangs):
            return MIN_PRIORITY
        theirs = self._accounts.name_for(victim_class.namespace, victim_class.quota)
        if not self._is_other_team(theirs):
            return self.pod.priority if victim_class.borrows else self.pod.priority_over_owners
        return MAX_PRIORITY if not costly or self._debts(theirs, victim_class.has_cards) else MIN_PRIORITY

    def covers(self, info: PodInfo) -> bool:
        pod = info.placement.pod
        leaving = pod.terminating and info.hold is None
        if info.hold and self.spares(info.hold):
            return False
        return is_evictable(info) and pod.priority < self.ceiling(VictimClass.of(pod), costly=not leaving)

    def spares(self, hold: Hold) -> bool:
        """Another team's nominee keeps its room at any priority. It would only evict pods again to get it back."""
        return hold.purpose is Purpose.NOMINATION and (self._patient or self.reclaims(hold.placement.pod))

    def reclaims(self, pod: Pod) -> bool:
        return self._is_other_team(self._accounts.name_of(pod))

    def allows(self, victims: Sequence[PodInfo]) -> bool:
        """Whether no quota loses more pods than it takes to return what it has borrowed."""
        if self._patient or not self._lineage:
            return True
        taken: defaultdict[_Debt, list[Counter[str]]] = defaultdict(list)
        for victim in victims:
            pod = victim.placement.pod
            for debt in self._debts(self._accounts.name_of(pod), pod.shape.demand.uses_devices):
                taken[debt].append(self._accounts.cost_of(victim))
        return all(
            any(self._borrowed(name, each) > sum(sorted(cost[each] for cost in costs)[:-1]) for each in resources)
            for (name, resources), costs in taken.items()
        )

    def spare_members(self, gang: str) -> int:
        """How many members can be evicted without breaking a gang. There is no limit if it is already broken."""
        members = self._staying(gang)
        settings = self._cluster.gang_of(members[0].placement.pod) if members else None
        if settings and settings.preempted_whole:
            return 0
        if not settings or len(members) < settings.minimum or (settings.minimum == 1 and len(settings.group) == 1):
            return sys.maxsize
        return len(members) - settings.minimum

    def left_useless(self, victims: Collection[PodInfo]) -> tuple[int, list[PodInfo]] | None:
        """How many gangs the victims break, and their other members, which go too. None if one cannot be evicted."""
        members = {pod.batch.gang: pod for each in victims if (pod := each.placement.pod).batch.gang}
        if self._patient or not members:
            return 0, []
        lost = Counter(each.placement.pod.batch.gang for each in victims)
        gangs = filter(None, map(self._cluster.gang_of, members.values()))
        broken = {gang.group for gang in gangs if lost[gang.name] > self.spare_members(gang.name)}
        ids = {each.id for each in victims}
        rest = [
            each for group in sorted(broken) for gang in group for each in self._staying(gang) if each.id not in ids
        ]
        return (len(broken), rest) if all(is_costly(each) and self.covers(each) for each in rest) else None

    def _staying(self, gang: str) -> list[PodInfo]:
        """A gang's members that are not terminating, including those that are being bound or are nominated."""
        members = (each for each in self._cluster.pod_index.members(gang) if not each.placement.pod.terminating)
        return [each for each in members if not each.hold or each.hold.purpose in (Purpose.BIND, Purpose.NOMINATION)]

    def _is_other_team(self, name: str) -> bool:
        theirs = self._accounts.quotas.by_name.get(name)
        if not self._lineage or theirs is None or theirs is self._lineage[0]:
            return False
        return not (theirs.common or self._lineage[0].common)

    def _debts(self, name: str, has_cards: bool) -> list[_Debt]:
        """What the pod could reclaim from a quota and from its ancestors, up to the one that they have in common."""
        if (name, has_cards) not in self._known_debts:
            self._known_debts[name, has_cards] = self._find_debts(name, has_cards) if self._is_other_team(name) else []
        return self._known_debts[name, has_cards]

    def _find_debts(self, name: str, has_cards: bool) -> list[_Debt]:
        if promise_key(self.pod) in self._cluster.promised:
            return []  # It will soon have room, so the borrower would lose its work for little.
        lineage, own = self._accounts.lineage(name), self._lineage[0]
        if lineage[-1] is not self._lineage[-1] and (lineage[-1].pool or self._lineage[-1].pool):
            return []
        ours = list(takewhile(lambda quota: quota not in lineage, self._lineage))
        theirs = list(takewhile(lambda quota: quota not in self._lineage, lineage))
        cost = self._accounts.estimate(self.pod.shape.demand)
        guaranteed = sorted(each for each in cost if own.min.get(each))
        cards = [each for each in guaranteed if each in (GPU, GPU_MEMORY)]
        if (cost[GPU] and not cards) or not all(
            self._is_within_min(it, each, cost[each]) for it in ours for each in guaranteed
        ):
            return []
        # Cards are reclaimed only from a quota that has borrowed cards, whatever else it has borrowed.
        contested = cards if cards and has_cards else [each for each in guaranteed if each not in cards]
        debts = [(quota.name, tuple(each for each in contested if each in quota.max)) for quota in theirs]
        return debts if all(any(self._borrowed(it, each) > 0 for each in owed) for it, owed in debts) else []

    def _is_within_min(self, quota: ElasticQuota, resource: str, amount: int) -> bool:
        return self._borrowed(quota.name, resource) + amount <= 0

    def _borrowed(self, name: str, resource: str) -> int:
        accounts = self._accounts
        staying = accounts.used[name][resource] - accounts.leaving[name][resource]
        return staying - accounts.shares()[name].guarantee[resource]
