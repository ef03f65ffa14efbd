"""Give pending pods room on the nodes that are there: what is held for them, what is free, or another's."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.rules.volumes import untried_nodes
from stowage.model.plan import Preemption
from stowage.model.pod import Hold, Placement, Pod, Purpose, Unit
from stowage.planning.displace import displace_holds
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
    while units:
        placed_before = len(outcome.placed)
        refused = _offer_each(cluster, units, now, outcome)
        # A pod may have been waiting for peers that came after it in the queue.
        again = len(outcome.placed) > placed_before
        units = [unit for unit in refused if again and _awaits_peers(unit)]
        outcome.unplaced += [pod for unit in refused if not (again and _awaits_peers(unit)) for pod in unit.pods]
    return outcome


def _awaits_peers(unit: Unit) -> bool:
    constraints = unit.pods[0].shape.constraints
    return bool(constraints.spreads) or any(not term.repels for term in constraints.peers)


def _offer_each(cluster: Cluster, units: Sequence[Unit], now: float, outcome: Outcome) -> list[Unit]:
    """Returns the units that got nothing."""
    refused = []
    # Until something changes, what failed for one pod will fail for its twins.
    hopeless: set[Hashable] = set()
    for unit in units:
        first = unit.pods[0]
        if first.gated or (hopeless and likeness(first) in hopeless and not cluster.holds_for(first)):
            refused.append(unit)
        elif placed := place_unit(cluster, unit):
            outcome.placed += placed
            outcome.unplaced += [pod for pod in unit.pods if all(each.pod is not pod for each in placed)]
            hopeless.clear()
        elif len(unit.pods) == 1 and (preemption := preempt(cluster, first, now)):
            outcome.preemptions.append(preemption)
            hopeless.clear()
        else:
            refused.append(unit)
            if len(unit.pods) == 1 and not cluster.holds_for(first):
                hopeless.add(likeness(first))
    return refused


def likeness(pod: Pod) -> Hashable:
    """Pods with the same likeness get the same answer from the engine."""
    labels = tuple(pod.labels.items())
    return (
        pod.shape,
        pod.namespace,
        labels,
        pod.claims,
        pod.priority,
        pod.may_preempt,
        pod.unsupported,
        pod.gated,
        pod.appetite,
    )


def place_unit(cluster: Cluster, unit: Unit) -> list[Placement]:
    """Hold room for at least the unit's minimum of pods, or for none."""
    with cluster.trial() as trial:
        placed = [placement for pod in unit.pods if (placement := _place(cluster, pod))]
        if len(placed) >= unit.minimum:
            trial.commit()
            return placed
    return []


def _place(cluster: Cluster, pod: Pod) -> Placement | None:
    placement = _claim(cluster, pod) or _choose(cluster, pod) or displace_holds(cluster, pod)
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


def _choose(cluster: Cluster, pod: Pod) -> Placement | None:
    """The best node is the same every time, so one on which a volume could not be made has to be passed over."""
    untried = untried_nodes(pod, cluster) if pod.claims else None
    return (None if untried is None else fit.choose(cluster, pod, untried)) or fit.choose(cluster, pod)
