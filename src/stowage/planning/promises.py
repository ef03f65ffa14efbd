"""Keep the packing that nodes were bought for. Placing online would undo it, and another node would be bought."""

from collections.abc import Iterable
from itertools import groupby, islice

import numpy as np

from stowage.engine.cluster import Cluster
from stowage.model.group import Promise
from stowage.model.node import NodeState
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.planning.backlog import Backlog, fill

# A node that has arrived is bound to at once, so this only matters if its pods have gone.
_CLAIM_SECONDS = 60.0
# A node that can keep this many promises only in part settles for the best of them.
_ENOUGH_PARTS = 16


def pattern_of(placements: Iterable[Placement]) -> tuple[tuple[str, int], ...]:
    runs = groupby(placement.pod.shape.digest for placement in placements)
    return tuple((digest, len(list(run))) for digest, run in runs)


def keep_promises(cluster: Cluster, promises: list[Promise], pods: Iterable[Pod], now: float) -> list[Pod]:
    """Hold room on each node that has arrived and is still empty, for the pods that were promised one."""
    groups = {promise.group for promise in promises}
    if not groups:
        return []
    empty = (cluster.ledger.node_at[row] for row in np.flatnonzero(cluster.ledger.nodes["occupants"] == 0).tolist())
    arrived = sorted(node.name for node in empty if node and node.group in groups and node.state is NodeState.READY)
    if not arrived:
        return []
    backlog = Backlog(pod for pod in pods if not pod.gated and not cluster.holds_for(pod))
    promised = []
    for node in arrived:
        for placement in redeem(cluster, node, promises, backlog):
            cluster.hold(Hold(placement, Purpose.PROMISE, now + _CLAIM_SECONDS))
            promised.append(placement.pod)
    return promised


def redeem(cluster: Cluster, node: str, promises: list[Promise], backlog: Backlog) -> list[Placement]:
    """Where a node would put the pods of one of its group's promises. Both are taken off their lists.

    A promise is to shapes, not to pods, so it goes to whichever pods of those shapes are waiting. If none can
    be kept whole, because pods have gone or must wait for another zone, the node keeps the most that it can.
    """
    group = cluster.nodes[node].group
    options: dict[Promise, list[Placement]] = {}
    for promise in promises:
        if promise.group == group and promise not in options and (placed := _replay(cluster, node, promise, backlog)):
            if len(placed) == sum(count for _, count in promise.pattern):
                options = {promise: placed}
                break
            options[promise] = placed
            if len(options) == _ENOUGH_PARTS:
                break
    if not options:
        return []
    promise, placed = max(options.items(), key=lambda option: len(option[1]))
    promises.remove(promise)
    backlog.remove(placed)
    return placed


def _replay(cluster: Cluster, node: str, promise: Promise, backlog: Backlog) -> list[Placement]:
    with cluster.trial():
        runs = (islice(fill(cluster, node, backlog.of_shape(digest)), count) for digest, count in promise.pattern)
        return [placement for run in runs for placement in run]
