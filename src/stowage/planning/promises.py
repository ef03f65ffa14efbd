"""Keep the packing that nodes were bought for. Placing online would undo it, and another node would be bought."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np

from stowage.engine.cluster import Cluster
from stowage.model.group import Promise
from stowage.model.node import NodeState
from stowage.model.pod import Placement, Pod
from stowage.planning.backlog import Backlog, fill

# A node that has arrived is bound to at once, so this only matters if its pods have gone.
_CLAIM_SECONDS = 60.0


def pattern_of(placements: Iterable[Placement]) -> tuple[tuple[str, int], ...]:
    runs = groupby(placement.pod.shape.digest for placement in placements)
    return tuple((digest, len(list(run))) for digest, run in runs)


def redeem(cluster: Cluster, node: str, promises: list[Promise], backlog: Backlog, expires: float) -> list[Placement]:
    """Keep the first of its group's promises that a node can keep, and take it off the list.

    A promise is to shapes, not to pods, so it goes to whichever pods of those shapes are waiting.
    """
    waiting: dict[str, list[Pod]] = {}
    for queue in backlog.queues():
        waiting.setdefault(queue[0].shape.digest, []).extend(queue)
    for promise in dict.fromkeys(each for each in promises if each.group == cluster.nodes[node].group):
        pods: list[Pod] = []
        taken: dict[str, int] = {}
        for digest, count in promise.pattern:
            start = taken.get(digest, 0)
            pods += waiting.get(digest, [])[start : start + count]
            taken[digest] = start + count
        with cluster.trial() as trial:
            placed = fill(cluster, node, [pods], expires)
            if placed and len(placed) == len(pods):
                trial.commit()
                promises.remove(promise)
                backlog.remove(placed)
                return placed
    return []


def keep_promises(cluster: Cluster, promises: list[Promise], pods: Iterable[Pod], now: float) -> list[Pod]:
    """Hold room on each node that has arrived and is still empty, for the pods that were promised one."""
    groups = {promise.group for promise in promises}
    if not groups:
        return []
    empty = (cluster.ledger.node_at[row] for row in np.flatnonzero(cluster.ledger.nodes["occupants"] == 0).tolist())
    arrived = sorted(node.name for node in empty if node and node.group in groups and node.state is NodeState.READY)
    backlog = Backlog(pod for pod in pods if not pod.gated and not cluster.holds_for(pod)) if arrived else Backlog(())
    return [each.pod for node in arrived for each in redeem(cluster, node, promises, backlog, now + _CLAIM_SECONDS)]
