"""The one pipeline, which `stowage plan` runs on a snapshot and `stowage run` on a fork of its live state."""

from collections.abc import Hashable, Sequence

from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose
from stowage.model.node import NodeState
from stowage.model.plan import GroupState, Plan, ScaleUp, Unplaced
from stowage.model.pod import Pod
from stowage.model.snapshot import Fleet, Snapshot
from stowage.planning.backlog import Backlog
from stowage.planning.promises import keep_promises
from stowage.planning.scale_down import scale_down
from stowage.planning.scale_up import prospects, scale_up, use_starting_nodes
from stowage.planning.schedule import admit, likeness, schedule

# As for Cluster Autoscaler, pods below this priority use spare room but never bring a node.
_EXPENDABLE_BELOW = -10


def plan(snapshot: Snapshot) -> Plan:
    return decide(Cluster.of(snapshot), snapshot.pending, snapshot.fleet, snapshot.now)


def decide(cluster: Cluster, pending: Sequence[Pod], fleet: Fleet, now: float) -> Plan:
    """Leaves the cluster as it would be once the plan was carried out."""
    serving = [name for name, node in cluster.nodes.items() if node.state is not NodeState.STARTING]
    promises = [promise for promise in fleet.promises if promise.expires > now]

    # 1. Admit, claim holds, place and preempt, on the nodes that are there.
    keep_promises(cluster, promises, pending, now)
    scheduled = schedule(cluster, admit(pending), now)

    # 2. Use the nodes that are on their way, and only then buy more.
    backlog = Backlog(pod for pod in scheduled.unplaced if not _buys_nothing(pod))
    promised = use_starting_nodes(cluster, fleet, promises, backlog, now)
    growth = scale_up(cluster, fleet, backlog, now)

    # 3. Say why the rest must wait.
    left = [*backlog, *filter(_buys_nothing, scheduled.unplaced)]
    unplaced = _explained(cluster, fleet, left, growth.scale_ups)

    # 4. Remove the nodes that all this leaves unneeded.
    shrinkage = scale_down(cluster, fleet, serving, now)

    return Plan(
        placements=(*scheduled.placed, *promised, *growth.placements),
        preemptions=tuple(scheduled.preemptions),
        unplaced=unplaced,
        scale_ups=tuple(growth.scale_ups),
        scale_downs=tuple(shrinkage.scale_downs),
        kept=shrinkage.kept,
    )


def _buys_nothing(pod: Pod) -> bool:
    return pod.gated or bool(pod.unsupported) or pod.daemon or pod.priority < _EXPENDABLE_BELOW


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
