"""Clear the way for a whole gang. Nobody is evicted unless all that it needs then fit."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Self

import numpy as np

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.entitlement import NOBODY, Entitlement
from stowage.engine.layout import Mask
from stowage.engine.openings import Harm, openings
from stowage.model.plan import Preemption
from stowage.model.pod import Hold, Placement, Pod, Purpose, Unit
from stowage.planning.displace import release
from stowage.planning.gangs import seat_members
from stowage.planning.gather import Gathering
from stowage.planning.preempt import carry_out, may_preempt, renominate
from stowage.planning.reservations import draw
from stowage.planning.seating import holds_of
from stowage.planning.units import likeness, packing_order
from stowage.planning.victims import clear_costless, least_harmful

# Domains are compared until this many members have been cleared a place in them all.
_ENOUGH_MEMBERS = 256


def preempt_for(cluster: Cluster, unit: Unit, now: float) -> list[Preemption]:
    """Nominate the members that the gang needs, all of them or none."""
    if cluster.settings.predicting:
        return []
    standing = [kept for pod in unit.pods if (kept := renominate(cluster, pod, now))]
    if standing and unit.is_served_by(each.nominee.pod for each in standing):
        return standing
    release(cluster, holds_of(cluster, unit, Purpose.NOMINATION))
    if not any(may_preempt(Entitlement(cluster, pod)) for pod in _samples(unit)):
        return []
    if way := _best_way(cluster, unit, patient=False):
        release(cluster, holds_of(cluster, unit))
        carry_out(cluster, way, now)
    return way


def starves_until(cluster: Cluster, unit: Unit, now: float) -> tuple[bool, float]:
    """Whether a gang may hold freed room now, and when that changes. All gangs let go in the same turns."""
    settings = cluster.settings
    began = sorted(pod.created for pod in unit.pods)[len(unit.needed) - 1] + settings.starved_after
    if not settings.hold_for or not unit.pods[0].created:
        return False, float("inf")
    turn = now // settings.hold_for
    return (False, began) if now < began else (turn % 2 == 1, (turn + 1) * settings.hold_for)


def hold_freed_room(cluster: Cluster, unit: Unit, now: float) -> None:
    """Keep for the oldest starved gang the room that it is nearest to getting, as if its tenants had gone."""
    release(cluster, holds_of(cluster, unit, Purpose.STARVATION))
    starved, until = starves_until(cluster, unit, now)
    if not starved or cluster.settings.predicting or holds_of(cluster, unit, Purpose.PROMISE):
        return
    rivals = [hold for hold in cluster.holds.values() if hold.purpose is Purpose.STARVATION]
    if rivals and min(_age(each.placement.pod) for each in rivals) < min(map(_age, unit.pods)):
        return
    with cluster.trial() as trial:
        release(cluster, rivals)
        for each in _best_way(cluster, unit, patient=True):
            cluster.hold(Hold(each.nominee, Purpose.STARVATION, until))
            trial.commit()


def _age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.key


def _samples(unit: Unit) -> list[Pod]:
    return list({(pod.priority, pod.may_preempt, pod.terms.quota, pod.namespace): pod for pod in unit.pods}.values())


def _best_way(cluster: Cluster, unit: Unit, *, patient: bool) -> list[Preemption]:
    ways = []
    with cluster.trial(), cluster.accounts.foreseeing():
        release(cluster, holds_of(cluster, unit))
        for domain in _domains(cluster, unit, patient):
            if way := _way(cluster, unit, _Clearing(cluster, domain, unit, patient)):
                ways.append(way)
                # The gangs that it breaks may leave so much room that earlier victims could have stayed.
                if way.harm.gangs_broken and len(way.steps) > 1:
                    ways += filter(None, [_way(cluster, unit, _Clearing(cluster, domain, unit, patient).after(way))])
            if len(ways) * len(unit.pods) >= _ENOUGH_MEMBERS:
                break
    return min(ways, key=lambda way: way.harm).steps if ways else []


def _way(cluster: Cluster, unit: Unit, clearing: "_Clearing") -> "_Clearing | None":
    with cluster.trial():
        clearing.begin()
        order = unit.pods if unit.gathers else sorted(unit.pods, key=packing_order)
        placed, _ = seat_members(cluster, unit, order, clearing.seat)
    return clearing if unit.is_served_by(each.pod for each in placed) else None


def _domains(cluster: Cluster, unit: Unit, patient: bool) -> Iterator[Mask | None]:
    if not unit.gathers:
        yield None
        return
    gathering, opened = Gathering(cluster, unit), np.zeros(len(cluster.ledger), np.bool_)
    entitlement = Entitlement(cluster, gathering.sample, patient=patient)
    opened[[cluster.ledger.rows[node] for _, node in openings(cluster, entitlement)]] = True
    yield from gathering.promising(opened)


class _Clearing:
    """Seats members one by one, in free room while there is any. Extra members evict nobody."""

    def __init__(self, cluster: Cluster, domain: Mask | None, unit: Unit, patient: bool) -> None:
        self._cluster, self._domain, self._patient = cluster, domain, patient
        self._members = len(unit.pods)
        self._short = dict(unit.needs) if any(unit.needs.values()) else {unit.pods[0].terms.gang: 1}
        # Surveying every node is the dear part, and members of one kind get nearly the same answer.
        self._openings: dict[Hashable, list[tuple[Harm, str]]] = {}
        self._breaking: list[tuple[Harm, Preemption]] = []
        self._given: list[tuple[Harm, Preemption]] = []
        self.steps: list[Preemption] = []
        self.harm = Harm(0, 0, NOBODY, 0, 0)

    def after(self, other: Self) -> Self:
        """Begin with those of another's evictions that break gangs."""
        self._given = other._breaking
        return self

    def begin(self) -> None:
        for harm, step in self._given:
            self._evict(harm, step)

    def seat(self, pod: Pod) -> Placement | None:
        if self._short.get(pod.terms.gang, 0) <= 0:
            return None
        free = draw(self._cluster, pod, self._domain) if self._cluster.reservations else None
        free = free or fit.choose(self._cluster, pod, self._domain, tightest=True)
        if not (step := Preemption(free, ()) if free else self._evict_for(pod)):
            return None
        self._cluster.hold(Hold(step.nominee, Purpose.BIND))
        self._short[pod.terms.gang] -= 1
        for _, given in () if self.steps else self._given:
            step = Preemption(step.nominee, (*given.victims, *step.victims), given.reclaimed | step.reclaimed)
        self.steps.append(step)
        return step.nominee

    def _evict_for(self, pod: Pod) -> Preemption | None:
        cluster, entitlement = self._cluster, Entitlement(self._cluster, pod, patient=self._patient)
        if pod.unsupported or not (self._patient or may_preempt(entitlement)):
            return None
        search = partial(least_harmful, cluster, entitlement, pods=self._members)
        known = self._openings.get(likeness(pod))
        found = search(known) if known else None
        if not found:
            known = self._openings[likeness(pod)] = list(openings(cluster, entitlement, self._domain))
            found = search(known)
        if not (found and known):
            return None
        harm, step = found
        clear_costless(cluster, entitlement, step.nominee.node)
        self._evict(harm, step)
        self._forget_if_spent(known, entitlement, step)
        return step

    def _evict(self, harm: Harm, step: Preemption) -> None:
        for victim in step.victims:
            self._cluster.disrupt(victim.pod)
            self._cluster.remove(victim.pod.uid)
        self.harm = self.harm.plus(harm)
        self._breaking += [(harm, step)] * bool(harm.gangs_broken)

    def _forget_if_spent(self, known: list[tuple[Harm, str]], entitlement: Entitlement, step: Preemption) -> None:
        cluster, node = self._cluster, step.nominee.node
        with cluster.trial():
            cluster.hold(Hold(step.nominee, Purpose.BIND))
            for tenancy in clear_costless(cluster, entitlement, node):
                cluster.remove(tenancy.id)
            if not fit.fit_on(cluster, entitlement.pod, node, tightest=True):
                known[:] = [each for each in known if each[1] != node]
