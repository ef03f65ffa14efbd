"""Say where a pod fits or why it does not, judged alone against the cluster as it is."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose, rows_by_name
from stowage.model.plan import Explanation
from stowage.model.pod import Pod
from stowage.model.snapshot import Fleet
from stowage.planning.pipeline import why_not_bought
from stowage.planning.scale_up import prospects
from stowage.planning.schedule import likeness
from stowage.planning.suggest import suggestions

_BEST_FEW = 3


def explain_all(cluster: Cluster, fleet: Fleet, pods: Iterable[Pod], now: float) -> Iterator[Explanation]:
    fit.expect(cluster)
    known: dict[Hashable, Explanation] = {}
    for pod in pods:
        key = pod.uid if cluster.placement(pod.uid) or cluster.holds_for(pod) or pod.nominated else likeness(pod)
        if key not in known:
            known[key] = _explain(cluster, fleet, pod, now)
        yield replace(known[key], pod=pod)


def _explain(cluster: Cluster, fleet: Fleet, pod: Pod, now: float) -> Explanation:
    with cluster.trial():
        # The room that it has, or that is kept for it, is no obstacle to it.
        cluster.remove(pod.uid)
        for hold in cluster.holds_for(pod)[:1]:
            cluster.remove(hold.id)
        refusal = diagnose(cluster, pod)
        if not pod.gated and (chosen := fit.choose(cluster, pod)):
            feasible, scores = _ranked(cluster, pod, chosen.node)
            message = f"It fits on {len(feasible)} of {len(cluster.nodes)} nodes, and would go to {chosen.node}."
            return Explanation(pod, feasible, scores, replace(refusal, message=message), (), ())
        groups = () if pod.gated or pod.unsupported else tuple(prospects(cluster, fleet, pod))
        message = f"{refusal.message} {why_not_bought(cluster, fleet, pod)}".rstrip()
        return Explanation(
            pod, (), {}, replace(refusal, message=message), groups, suggestions(cluster, fleet, pod, groups, now)
        )


def _ranked(cluster: Cluster, pod: Pod, chosen: str) -> tuple[tuple[str, ...], dict[str, dict[str, float]]]:
    feasible = np.equal(fit.judge(cluster, pod), 0)
    scores = fit.scores(cluster, pod, feasible)
    totals, ledger = np.sum(list(scores.values()), axis=0), cluster.ledger
    rows = [row for row in rows_by_name(cluster).tolist() if feasible[row]]
    rows.sort(key=lambda row: (ledger[row].name != chosen, -totals[row]))
    breakdown = {
        ledger[row].name: {name: round(float(score[row]), 2) for name, score in scores.items()}
        for row in rows[:_BEST_FEW]
    }
    return tuple(ledger[row].name for row in rows), breakdown
