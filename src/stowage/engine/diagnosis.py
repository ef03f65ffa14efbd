"""Put into words why a pod fits nowhere. Nothing builds this text until somebody asks for it."""

from collections.abc import Iterator

import numpy as np

from stowage.engine.fit import SCHEDULING_GATED, UNSUPPORTED, judge
from stowage.engine.kernel.arrays import Integers, Refusals
from stowage.engine.plugins import filters
from stowage.engine.plugins.filters.base import RefusingNodes, listing
from stowage.engine.state.cluster import Cluster
from stowage.model.plan import Refusal
from stowage.model.pod import Pod
from stowage.model.reason import Reason


def diagnose(cluster: Cluster, pod: Pod, among: Integers | None = None) -> Refusal:
    """Of all nodes, or only of the rows `among`."""
    total = len(cluster.nodes if among is None else among)
    if pod.gated or pod.unsupported:
        reason, words = (SCHEDULING_GATED, "it has a scheduling gate") if pod.gated else (UNSUPPORTED, pod.unsupported)
        return Refusal({reason: total} if total else {}, f"Not scheduled: {words}.")
    if not total:
        return Refusal({}, "The cluster has no nodes.")
    refusals, rows = judge(cluster, pod), rows_by_name(cluster) if among is None else among
    counts, details = {}, []
    for reason, count, words in describe(cluster, pod, refusals, rows):
        counts[reason] = count
        details.append(f"{count} node{'s' * (count > 1)}: {words}.")
    full = rows[filters.eviction_can_help(refusals[rows])].tolist() if cluster.reservations else []
    crowded = {cluster.ledger[row].name for row in full}
    if names := [each.name for each in cluster.reservations.values() if each.node in crowded]:
        details[-1] += f" Some room there is reserved, by {listing(names)}."
    return Refusal(counts, f"{total - sum(counts.values())}/{total} nodes are available.", tuple(details))


def diagnose_on(cluster: Cluster, pod: Pod, new_node: str) -> str:
    """Why a node that is only planned refuses the pod, or "" if it does not."""
    found = describe(cluster, pod, judge(cluster, pod), np.array([cluster.ledger.rows[new_node]]), planned=True)
    return pod.unsupported or next((words for _, _, words in found), "")


def describe(
    cluster: Cluster, pod: Pod, refusals: Refusals, rows: Integers, *, planned: bool = False
) -> Iterator[tuple[Reason, int, str]]:
    """Each reason that the rows give, how many give it, and its words. The closest to fitting is first."""
    known, given = filters.by_code(), refusals[rows]
    for code in filter(None, np.bincount(given).nonzero()[0][::-1].tolist()):
        (reason, rule), nodes = known[code], RefusingNodes(cluster, rows[given == code], planned)
        yield reason, len(nodes.rows), rule.describe(reason, pod, nodes)


def rows_by_name(cluster: Cluster) -> Integers:
    rows = cluster.ledger.rows
    return cluster.attributes.cached("by name", lambda: np.array([rows[name] for name in sorted(rows)], np.int64))
