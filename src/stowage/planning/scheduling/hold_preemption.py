"""Let a pod take room that is only held for pods of a lower priority."""

from stowage import engine
from stowage.engine import Cluster, PreemptionPolicy
from stowage.model.pod import Hold, Placement, Pod


def displace_holds(cluster: Cluster, pod: Pod) -> Placement | None:
    """Place a pod in room that is held for lower priorities, and release the holds that are in its way."""
    if min(cluster.yielding, default=pod.priority) >= pod.priority:
        return None
    policy = PreemptionPolicy(cluster, pod)
    yielding = (hold for hold in cluster.holds.values() if hold.purpose.yields and not policy.spares(hold))
    lower = [hold for hold in yielding if _outranks(pod, hold.placement.pod)]
    with cluster.trial():
        cluster.release(lower)
        placement = engine.choose(cluster, pod)
    if placement:
        # Try this node's holds first. Those elsewhere matter only to affinity and spread, and may be thousands.
        here = [hold for hold in lower if hold.placement.node == placement.node]
        cluster.release(in_the_way(cluster, placement, here) or in_the_way(cluster, placement, lower))
    return placement


def in_the_way(cluster: Cluster, placement: Placement, holds: list[Hold]) -> list[Hold]:
    """The holds that must be released for a placement to fit. Empty if releasing them all would not be enough."""
    if not holds:
        return []
    with cluster.trial():
        cluster.release(holds)
        if not engine.confirm(cluster, placement):
            return []
        most_important_first = sorted(holds, key=lambda hold: hold.placement.pod.queue_order)
        return [hold for hold in most_important_first if not _restore(cluster, hold, placement)]


def _outranks(pod: Pod, other: Pod) -> bool:
    return other.priority < (pod.priority if other.borrows else pod.priority_over_owners)


def _restore(cluster: Cluster, hold: Hold, placement: Placement) -> bool:
    with cluster.trial() as trial:
        cluster.hold(hold)
        if engine.confirm(cluster, placement):
            trial.commit()
    return trial.committed
