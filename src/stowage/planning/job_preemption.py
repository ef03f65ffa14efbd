"""Preempt for a whole gang. Nobody is evicted unless all that it needs then fit."""

from stowage.engine.cluster import Cluster
from stowage.engine.entitlement import Entitlement
from stowage.model.plan import Preemption
from stowage.model.pod import Pod, Purpose, Unit
from stowage.planning.clearing import best_way
from stowage.planning.displace import release
from stowage.planning.preempt import carry_out, may_preempt, renominate
from stowage.planning.seating import holds_of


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
    if way := best_way(cluster, unit, patient=False):
        release(cluster, holds_of(cluster, unit))
        carry_out(cluster, way, now)
    return way


def _samples(unit: Unit) -> list[Pod]:
    return list({(pod.priority, pod.may_preempt, pod.terms.quota, pod.namespace): pod for pod in unit.pods}.values())
