"""Give pending pods room on the nodes that are there: what is held for them, what is free, or another's."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.model.plan import Preemption
from stowage.model.pod import Hold, Placement, Pod, Purpose, Unit
from stowage.planning.preempt import preempt, renominate


@dataclass
class Outcome:
    # Each of these is held in the cluster, ready to be bound.
    placed: list[Placement] = field(default_factory=list)
    preemptions: list[Preemption] = field(default_factory=list)
    unplaced: list[Pod] = field(default_factory=list)


def admit(pods: Iterable[Pod]) -> list[Unit]:
    """Form the units to place, most important first."""
    return [Unit((pod,)) for pod in sorted(pods, key=lambda pod: pod.queue_order)]


def schedule(cluster: Cluster, units: Sequence[Unit], now: float) -> Outcome:
    fit.expect(cluster)
    for nominee in (pod for unit in units for pod in unit.pods if pod.nominated):
        renominate(cluster, nominee, now)
    outcome = Outcome()
    # Until something changes, what failed for one pod will fail for its twins.
    hopeless: set[Hashable] = set()
    for unit in units:
        first = unit.pods[0]
        if first.gated or (likeness(first) in hopeless and not cluster.holds_for(first)):
            outcome.unplaced += unit.pods
        elif placed := place_unit(cluster, unit):
            outcome.placed += placed
            outcome.unplaced += [pod for pod in unit.pods if all(each.pod is not pod for each in placed)]
            hopeless.clear()
        elif len(unit.pods) == 1 and (preemption := preempt(cluster, first, now)):
            outcome.preemptions.append(preemption)
            hopeless.clear()
        else:
            outcome.unplaced += unit.pods
            if len(unit.pods) == 1:
                hopeless.add(likeness(first))
    return outcome


def likeness(pod: Pod) -> Hashable:
    """Pods with the same likeness get the same answer from the engine."""
    labels = tuple(pod.labels.items())
    return pod.shape, pod.namespace, labels, pod.claims, pod.priority, pod.may_preempt, pod.unsupported, pod.gated


def place_unit(cluster: Cluster, unit: Unit) -> list[Placement]:
    """Hold room for at least the unit's minimum of pods, or for none."""
    with cluster.trial() as trial:
        placed = [placement for pod in unit.pods if (placement := _place(cluster, pod))]
        if len(placed) >= unit.minimum:
            trial.commit()
            return placed
    return []


def _place(cluster: Cluster, pod: Pod) -> Placement | None:
    placement = _claim(cluster, pod) or fit.choose(cluster, pod) or _displace_holds(cluster, pod)
    if placement:
        for hold in cluster.holds_for(pod):
            if hold.claimant == pod.uid:
                cluster.remove(hold.id)
        cluster.hold(Hold(placement, Purpose.BIND))
    return placement


def _claim(cluster: Cluster, pod: Pod) -> Placement | None:
    """Take up room that is held for the pod. If that is not ready, any other will do, even its own."""
    for hold in cluster.holds_for(pod):
        with cluster.trial() as trial:
            cluster.remove(hold.id)
            held = replace(hold.placement, pod=pod)
            if placement := held if fit.confirm(cluster, held) else fit.choose(cluster, pod):
                trial.commit()
                return placement
    return None


def _displace_holds(cluster: Cluster, pod: Pod) -> Placement | None:
    """Take room that is only held for less important pods. Those holds that no longer fit lapse."""
    if min(cluster.census.priorities, default=pod.priority) >= pod.priority:
        return None
    lesser = [
        hold
        for hold in cluster.holds.values()
        if hold.purpose is not Purpose.BIND and hold.placement.pod.priority < pod.priority
    ]
    with cluster.trial():
        for hold in lesser:
            cluster.remove(hold.id)
        placement = fit.choose(cluster, pod) if lesser else None
    if placement:
        rivals = [hold for hold in lesser if hold.placement.node == placement.node]
        for hold in sorted(rivals, key=lambda hold: hold.placement.pod.queue_order, reverse=True):
            if not fit.confirm(cluster, placement):
                cluster.remove(hold.id)
    return placement if placement and fit.confirm(cluster, placement) else None
