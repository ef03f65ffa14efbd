"""Nominate a node for a pod, and keep the room there while less important pods leave."""

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.model.plan import Preemption
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.planning.displace import in_the_way, lesser_holds, outranks_any, release
from stowage.planning.victims import clear_costless, least_harmful

# Longer than any usual grace period. A pod that is still waiting then is looked at afresh.
NOMINATION_SECONDS = 600.0


def preempt(cluster: Cluster, pod: Pod, now: float) -> Preemption | None:
    """Nominate a node for the pod, hold the room there, and mark the victims as leaving."""
    if cluster.settings.predicting or pod.unsupported:
        return None
    if standing := renominate(cluster, pod, now):
        return standing
    if not (pod.may_preempt and outranks_any(cluster, pod) and (preemption := least_harmful(cluster, pod))):
        return None
    for victim in preemption.victims:
        cluster.disrupt(victim.pod)
        cluster.add(replace(victim, pod=replace(victim.pod, terminating=True)))
    _nominate(cluster, preemption.nominee, now + NOMINATION_SECONDS)
    return preemption


def renominate(cluster: Cluster, pod: Pod, now: float) -> Preemption | None:
    """Hold the pod's room on its nominated node, if it will fit there once the pods that are leaving have gone."""
    held = cluster.holds.get(Purpose.NOMINATION.hold_id(pod.uid))
    if not (node := held.placement.node if held else pod.nominated):
        return None
    release(cluster, [held] if held else [])
    with cluster.trial():
        clear_costless(cluster, pod, node)
        nominee = replace(held.placement, pod=pod) if held else None
        if not (nominee and fit.confirm(cluster, nominee)):
            nominee = fit.fit_on(cluster, pod, node, tightest=True)
    if not nominee:
        return None
    _nominate(cluster, nominee, held.expires if held else now + NOMINATION_SECONDS)
    return Preemption(nominee, ())


def awaiting(node: str) -> str:
    """What a nominated pod is told."""
    return f"Waiting for pods of a lower priority to leave {node}."


def _nominate(cluster: Cluster, nominee: Placement, expires: float) -> None:
    tenants = cluster.tenants(nominee.node)
    with cluster.trial():
        for tenancy in tenants:
            if tenancy.placement.pod.terminating and tenancy.hold is None:
                cluster.remove(tenancy.id)
        displaced = in_the_way(
            cluster, nominee, lesser_holds(nominee.pod, (each.hold for each in tenants if each.hold))
        )
    release(cluster, displaced)
    cluster.hold(Hold(nominee, Purpose.NOMINATION, expires))
