"""Sets of pods that get nodes all together or not at all."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.model.plan import Plan
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.model.snapshot import Fleet
from stowage.planning.backlog import packing_order
from stowage.planning.pipeline import decide


class Provision(NamedTuple):
    plan: Plan
    # Why nothing is bought for each set that is left out of the plan.
    refused: Mapping[str, str]


def provision(
    cluster: Cluster, pending: Sequence[Pod], sets: Mapping[str, Sequence[Pod]], fleet: Fleet, now: float
) -> Provision:
    """Plan for the pending pods, and for each set in turn if it and those before it then all have a place."""
    accepted: list[Pod] = []
    plan, refused = None, {}
    for name, pods in sets.items():
        together = {pod.uid for pod in (*accepted, *pods)}
        with cluster.trial():
            attempt = decide(cluster, [*pending, *accepted, *pods], fleet, now)
        if left := [each for each in attempt.unplaced if each.pod.uid in together]:
            why = left[0].not_bought_because.removeprefix("No node is added. ") or left[0].refusal.message
            refused[name] = f"{len(left)} pods would have no node, so none is added. {why}"
        else:
            accepted, plan = [*accepted, *pods], attempt
    return Provision(plan or decide(cluster, pending, fleet, now), refused)


def book(cluster: Cluster, placements: Collection[Placement], expires: float) -> bool:
    """Hold all of a set's places, if its nodes have all arrived and still have the room."""
    with cluster.trial() as trial:
        for placement in placements:
            if not fit.confirm(cluster, placement):
                return False
            cluster.hold(Hold(placement, Purpose.BOOKING, expires))
        trial.commit()
    return True


def rebook(cluster: Cluster, stand_ins: Collection[Pod], come: Collection[Pod], expires: float) -> None:
    """After a restart, hold what room there still is for those of a set's pods that have not `come` yet."""
    owed = sorted(stand_ins, key=packing_order)
    for pod in list(come)[: len(owed)]:
        owed.remove(next((each for each in owed if each.shape.demand.devices == pod.shape.demand.devices), owed[0]))
    for pod in owed:
        if placement := fit.choose(cluster, pod, tightest=True):
            cluster.hold(Hold(placement, Purpose.BOOKING, expires))
