"""Evict the fewest, least important pods that leave a card on which a pod really fits."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.tenancy import Tenancy
from stowage.model.plan import Preemption
from stowage.model.pod import Hold, Pod, Purpose
from stowage.model.reason import Reason

# Long enough for the longest usual grace period. After it, the pod looks for victims afresh.
NOMINATION_SECONDS = 600.0
# Nodes are tried most promising first, so those after this many that work seldom do better.
_ENOUGH_CANDIDATES = 50
_CURABLE = [reason for reason in Reason if reason.eviction_can_help]

# Budgets broken, the highest priority among the victims, how many they are, and their priorities' sum.
Harm = tuple[int, float, int, int]


def preempt(cluster: Cluster, pod: Pod, now: float) -> Preemption | None:
    """Nominate a node for the pod, hold the room there, and mark the victims as leaving."""
    if cluster.settings.predicting or pod.unsupported:
        return None
    if standing := renominate(cluster, pod, now):
        return standing
    if not pod.may_preempt or min(cluster.census.priorities, default=pod.priority) >= pod.priority:
        return None
    options: list[tuple[Harm, Preemption]] = []
    for node in _candidates(cluster, pod):
        if on_node := list(_ways(cluster, pod, node)):
            options.append(min(on_node, key=lambda option: option[0]))
            if len(options) == _ENOUGH_CANDIDATES:
                break
    if not options:
        return None
    _, preemption = min(options, key=lambda option: option[0])
    for victim in preemption.victims:
        cluster.disrupt(victim.pod)
        cluster.add(replace(victim, pod=replace(victim.pod, terminating=True)))
    cluster.hold(Hold(preemption.nominee, Purpose.NOMINATION, now + NOMINATION_SECONDS))
    return preemption


def renominate(cluster: Cluster, pod: Pod, now: float) -> Preemption | None:
    """Hold the pod's room on its nominated node, if it will fit there once the pods that are leaving have gone."""
    held = next((hold for hold in cluster.holds_for(pod) if hold.purpose is Purpose.NOMINATION), None)
    if not held and not pod.nominated:
        return None
    node = held.placement.node if held else pod.nominated
    if held:
        cluster.remove(held.id)
    with cluster.trial():
        for tenancy in cluster.tenants(node):
            if tenancy.placement.pod.terminating:
                cluster.remove(tenancy.id)
        nominee = replace(held.placement, pod=pod) if held else None
        if not (nominee and fit.confirm(cluster, nominee)):
            nominee = fit.fit_on(cluster, pod, node, tightest=True)
    if not nominee:
        return None
    cluster.hold(Hold(nominee, Purpose.NOMINATION, held.expires if held else now + NOMINATION_SECONDS))
    return Preemption(nominee, ())


def _candidates(cluster: Cluster, pod: Pod) -> list[str]:
    """The nodes that eviction might open: first those where pods are leaving, then those with the least important."""
    rows = np.flatnonzero(fit.could_ever_fit(cluster, pod) & np.isin(fit.judge(cluster, pod), _CURABLE))
    ranked = []
    for row in rows.tolist():
        node = cluster.ledger[row].name
        if lesser := _lesser(cluster, pod, node):
            ranked.append((min(map(_importance, lesser))[:2], len(lesser), node))
    return [node for *_, node in sorted(ranked)]


def _lesser(cluster: Cluster, pod: Pod, node: str) -> list[Tenancy]:
    # A DaemonSet's pod would come straight back, and a bind in flight cannot be taken back.
    return [
        tenancy
        for tenancy in cluster.tenants(node)
        if tenancy.placement.pod.priority < pod.priority
        and not tenancy.placement.pod.daemon
        and (tenancy.hold is None or tenancy.tentative)
    ]


def _costs_nothing(tenancy: Tenancy) -> bool:
    return tenancy.tentative or tenancy.placement.pod.terminating


def _importance(tenancy: Tenancy) -> tuple[bool, int, int, float]:
    """Among equals, sparing the small ones leaves fewer victims, and the older have more to lose."""
    pod = tenancy.placement.pod
    return not _costs_nothing(tenancy), pod.priority, -sum(load.memory for load in tenancy.loads), -pod.created


def _ways(cluster: Cluster, pod: Pod, node: str) -> Iterator[tuple[Harm, Preemption]]:
    """Clear the node, then put back each pod that can stay. Do so once for each card that might be freed."""
    lesser = _lesser(cluster, pod, node)
    protected = _protected(cluster, lesser)
    for target in _targets(pod, lesser):

        def claim_to_stay(tenancy: Tenancy, target: set[int] = target) -> tuple[object, ...]:
            elsewhere = target.isdisjoint(load.position for load in tenancy.loads)
            return not _costs_nothing(tenancy), elsewhere, tenancy.id in protected, _importance(tenancy)

        with cluster.trial():
            for tenancy in lesser:
                cluster.remove(tenancy.id)
            if not fit.fit_on(cluster, pod, node):
                return
            leaving = [
                each for each in sorted(lesser, key=claim_to_stay, reverse=True) if not _spare(cluster, pod, each)
            ]
            nominee = fit.fit_on(cluster, pod, node, tightest=True)
        victims = [each for each in leaving if not _costs_nothing(each)]
        priorities = [each.placement.pod.priority for each in victims]
        harm = (len(_protected(cluster, victims)), max(priorities, default=-np.inf), len(victims), sum(priorities))
        if nominee:
            yield harm, Preemption(nominee, tuple(each.placement for each in victims))


def _targets(pod: Pod, lesser: list[Tenancy]) -> list[set[int]]:
    """Sets of cards to take the victims from, if possible. The empty set leaves that to priority alone."""
    wanted = sum(request.count for request in pod.shape.demand.devices)
    tenants: dict[int, list[int]] = {}
    for tenancy in lesser:
        for load in tenancy.loads:
            tenants.setdefault(load.position, []).append(tenancy.placement.pod.priority)
    cheapest = sorted(tenants, key=lambda card: (max(tenants[card]), len(tenants[card]), card))
    if not wanted or len(cheapest) < 2:
        return [set()]
    return [set(), *(set(cheapest[start : start + wanted]) for start in range(len(cheapest)))]


def _spare(cluster: Cluster, pod: Pod, tenancy: Tenancy) -> bool:
    with cluster.trial() as trial:
        if tenancy.hold:
            cluster.hold(tenancy.hold)
        else:
            cluster.add(tenancy.placement)
        if fit.fit_on(cluster, pod, tenancy.placement.node, tightest=True):
            trial.commit()
    return trial.committed


def _protected(cluster: Cluster, tenants: list[Tenancy]) -> set[str]:
    """Those whose eviction would break a budget, if the least important went first."""
    protected = set()
    with cluster.trial():
        for tenancy in sorted(tenants, key=_importance):
            if not _costs_nothing(tenancy):
                if cluster.spent_budget(tenancy.placement.pod):
                    protected.add(tenancy.id)
                cluster.disrupt(tenancy.placement.pod)
    return protected
