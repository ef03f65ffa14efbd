import numpy as np

from stowage.engine.kernel.arrays import Floats, Mask
from stowage.engine.state.cluster import Cluster
from stowage.model.node import Node
from stowage.model.pod import Pod
from stowage.model.shape import Policy


def delays_removal(pod: Pod, cluster: Cluster) -> Floats | None:
    """Avoid a group's nodes that would go: those that are empty, have a failed card or, for a service, have jobs."""
    (removable,) = cluster.attributes.cached("removable", lambda: _removable(cluster))
    if removable is None:
        return None
    occupants, jobs = cluster.ledger.nodes["occupants"], cluster.pod_index.jobs
    (failing,) = cluster.attributes.cached("failing", lambda: _failing(cluster))
    outlasts_jobs = jobs.total and not pod.lifecycle.runs_to_completion
    avoided = jobs.counts * removable / np.maximum(occupants, 1) if outlasts_jobs else np.zeros(len(occupants))
    if failing is not None:
        avoided = np.maximum(avoided, failing * removable)
    rules, (empty,) = pod.shape.constraints, (removable & (occupants == 0)).nonzero()
    if (pod.shape.demand.policy or cluster.settings.scheduler.policy) is not Policy.SPREAD and len(empty):
        if rules.peers or rules.spreads or rules.preferred_nodes:  # What the pod prefers comes before the price.
            avoided[empty] = avoided.any()
        else:  # A node that costs twice as much as another loses as much again.
            prices = cluster.attributes.cached("prices", lambda: _prices(cluster))[empty]
            avoided[empty] = 1 + np.log2(prices / prices.min())
    if not np.count_nonzero(avoided):
        return None
    score: Floats = 100 * (1 - avoided)
    return score


def _removable(cluster: Cluster) -> tuple[Mask | None]:
    removable = cluster.ledger.nodes["removable"] > 0
    return (removable if removable.any() else None,)


def _prices(cluster: Cluster) -> Floats:
    """A group with no price counts as the dearest."""
    known = dict(cluster.settings.prices)
    unknown = max(known.values(), default=1.0)
    prices: Floats = cluster.attributes.field("group").map(lambda group: known.get(group, unknown), np.float64)
    return prices


def _failing(cluster: Cluster) -> tuple[Floats | None]:
    failing = cluster.attributes.column(_has_failed_card, _has_failed_card).map(bool, np.float64)
    return (failing if failing.any() else None,)


def _has_failed_card(node: Node) -> bool:
    return not all(card.healthy for card in node.devices)
