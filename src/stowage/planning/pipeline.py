"""The one pipeline, which `stowage plan` runs on a snapshot and `stowage run` on a fork of its live state."""

from collections.abc import Hashable, Sequence

from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose
from stowage.model.node import NodeState
from stowage.model.plan import GroupState, Plan, ScaleUp, Unplaced
from stowage.model.pod import Pod, Purpose
from stowage.model.snapshot import Fleet, Snapshot
from stowage.planning.promises import keep_promises
from stowage.planning.scale_down import scale_down
from stowage.planning.scale_up import prospects, scale_up
from stowage.planning.schedule import admit, likeness, schedule

# As for Cluster Autoscaler, pods below this priority use spare room but never bring a node.
_EXPENDABLE_BELOW = -10


def plan(snapshot: Snapshot) -> Plan:
    return decide(Cluster.of(snapshot), snapshot.pending, snapshot.fleet, snapshot.now)


def decide(cluster: Cluster, pending: Sequence[Pod], fleet: Fleet, now: float) -> Plan:
    """Plays the plan out on the cluster, which is of no further use."""
    serving = [name for name, node in cluster.nodes.items() if node.state is not NodeState.STARTING]
    promises = [] if cluster.settings.predicting else [each for each in fleet.promises if each.expires > now]

    # 1. Admit, claim holds, place and preempt, on the nodes that are there.
    keep_promises(cluster, promises, pending, now)
    scheduled = schedule(cluster, admit(pending), now)

    # 2. Use the nodes that are on their way, and only then buy more.
    buyers = [pod for pod in scheduled.unplaced if not buys_nothing(pod) and not _has_room_held(cluster, pod)]
    growth = scale_up(cluster, fleet, serving, promises, buyers, now)

    # 3. Say why the rest must wait.
    left = [pod for pod in scheduled.unplaced if not cluster.placement(pod.uid)]
    unplaced = _explained(cluster, fleet, left, growth.scale_ups)

    # 4. Remove or replace the nodes that all this leaves unneeded.
    shrinkage = scale_down(cluster, fleet, serving, growth.arriving, growth.added)

    return Plan(
        placements=(*scheduled.placed, *growth.placements),
        preemptions=tuple(scheduled.preemptions),
        unplaced=unplaced,
        scale_ups=growth.scale_ups,
        scale_downs=shrinkage.scale_downs,
        kept=shrinkage.kept,
        replacements=shrinkage.replacements,
    )


def buys_nothing(pod: Pod) -> bool:
    return pod.gated or bool(pod.unsupported) or pod.daemon or pod.priority < _EXPENDABLE_BELOW


def _has_room_held(cluster: Cluster, pod: Pod) -> bool:
    """An evicted pod may have to wait until the node that it left has gone. Buying one for it would flap."""
    return any(hold.purpose is Purpose.MOVE for hold in cluster.holds_for(pod))


def _explained(cluster: Cluster, fleet: Fleet, pods: list[Pod], bought: Sequence[ScaleUp]) -> tuple[Unplaced, ...]:
    known: dict[Hashable, Unplaced] = {}
    unplaced = []
    for pod in sorted(pods, key=lambda pod: pod.queue_order):
        if (twin := known.get(likeness(pod))) is None:
            twin = known[likeness(pod)] = Unplaced(
                pod, diagnose(cluster, pod), why_not_bought(cluster, fleet, pod, bought)
            )
        unplaced.append(Unplaced(pod, twin.refusal, twin.not_bought_because))
    return tuple(unplaced)


def why_not_bought(cluster: Cluster, fleet: Fleet, pod: Pod, bought: Sequence[ScaleUp] = ()) -> str:
    if not fleet.groups or pod.gated or pod.unsupported or pod.daemon:
        return ""
    if pod.priority < _EXPENDABLE_BELOW:
        return f"No node is added for a priority below {_EXPENDABLE_BELOW}."
    found = prospects(cluster, fleet, pod, bought)
    if any(each.state is GroupState.AVAILABLE for each in found):
        return ""
    return " ".join(["No node is added.", *(f"Group {each.group.name}: {each.message}." for each in found)])
