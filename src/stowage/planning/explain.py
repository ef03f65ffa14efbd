"""Say where a pod fits or why it does not, judged alone against the cluster as it is."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose, rows_by_name
from stowage.model.plan import Explanation
from stowage.model.pod import Pod, Purpose, Unit
from stowage.model.snapshot import Fleet, Snapshot
from stowage.planning.buying.basket import Basket
from stowage.planning.displace import release
from stowage.planning.pipeline import buys_nothing, why_not_bought
from stowage.planning.preempt import awaiting, renominate
from stowage.planning.scale_up import prospects
from stowage.planning.schedule import likeness, place_unit
from stowage.planning.suggest import suggestions

_BEST_FEW = 3


def explain_all(snapshot: Snapshot, pods: Iterable[Pod]) -> Iterator[Explanation]:
    cluster = Cluster.of(snapshot)
    fit.expect(cluster)
    for nominee in sorted((pod for pod in snapshot.pending if pod.nominated), key=lambda pod: pod.queue_order):
        renominate(cluster, nominee, snapshot.now)
    known: dict[Hashable, Explanation] = {}
    for pod in pods:
        key = pod.uid if cluster.placement(pod.uid) or cluster.holds_for(pod) else likeness(pod)
        if key not in known:
            with cluster.trial():
                known[key] = _explain(cluster, snapshot.fleet, pod, snapshot.now)
        yield replace(known[key], pod=pod)


def _explain(cluster: Cluster, fleet: Fleet, pod: Pod, now: float) -> Explanation:
    # The room that it has, or that is kept for it, is no obstacle to it.
    running = cluster.placement(pod.uid)
    cluster.remove(pod.uid)
    if not pod.gated and (placed := place_unit(cluster, Unit((pod,)))):
        cluster.remove(Purpose.BIND.hold_id(pod.uid))
        feasible, scores = _ranked(cluster, pod, placed[0].node)
        outlook = f"is on {running.node}" if running else f"would go to {placed[0].node}"
        message = f"It fits on {len(feasible)} of {len(cluster.nodes)} nodes, and {outlook}."
        return Explanation(pod, feasible, scores, replace(diagnose(cluster, pod), message=message), (), ())
    nomination = cluster.holds.get(Purpose.NOMINATION.hold_id(pod.uid))
    release(cluster, cluster.holds_for(pod)[:1])
    refusal = diagnose(cluster, pod)
    if nomination:
        return Explanation(pod, (), {}, replace(refusal, message=awaiting(nomination.placement)), (), ())
    if running:
        message = f"It is on {running.node}, but could not be placed again. {refusal.message}"
        return Explanation(pod, (), {}, replace(refusal, message=message), (), ())
    if awaited := _starting_node_for(cluster, fleet, pod):
        return Explanation(pod, (), {}, refusal, (), (f"Wait: it will fit on {awaited}, which is starting.",))
    groups = () if buys_nothing(pod) else tuple(prospects(cluster, fleet, pod))
    message = f"{refusal.message} {why_not_bought(cluster, fleet, pod)}".rstrip()
    advice = suggestions(cluster, fleet, pod, groups, now)
    return Explanation(pod, (), {}, replace(refusal, message=message), groups, advice)


def _starting_node_for(cluster: Cluster, fleet: Fleet, pod: Pod) -> str:
    with cluster.trial():
        starting = () if buys_nothing(pod) else Basket(cluster, fleet).nodes
        return next((node for node in starting if fit.fit_on(cluster, pod, node)), "")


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
