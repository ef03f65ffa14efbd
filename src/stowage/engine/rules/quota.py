import numpy as np

from stowage.engine.cluster import Cluster
from stowage.engine.layout import Integers, Refusals
from stowage.engine.rules.rule import refuse
from stowage.engine.tenancy import grant_of
from stowage.model.node import Device, Node
from stowage.model.pod import Pod
from stowage.model.reason import Reason


class CardQuota:
    """Refuse to take a namespace past its quota of card memory or cores: cards times the amount each."""

    reasons = (Reason.RESOURCE_QUOTA_NOT_FIT,)

    def refusals(self, pod: Pod, cluster: Cluster) -> Refusals | None:
        if pod.namespace not in cluster.surroundings.quotas or not pod.shape.demand.devices:
            return None
        cards = cluster.attributes.column(_largest_shared_card, _largest_shared_card)
        over = cards.map(lambda card: card is not None and bool(_excess(pod, card, cluster)), np.bool_)
        return refuse(over, Reason.RESOURCE_QUOTA_NOT_FIT)

    def describe(self, reason: Reason, pod: Pod, rows: Integers, cluster: Cluster) -> str:
        card = _largest_shared_card(cluster.ledger[rows[0]])
        assert card is not None
        return _excess(pod, card, cluster)


def _largest_shared_card(node: Node) -> Device | None:
    """A percentage is charged at the node's largest card, so that no choice of card breaks the quota."""
    sizes = [device.memory_mib for device in node.devices if device.shared]
    return Device("", "", memory_mib=max(sizes)) if sizes else None


def _excess(pod: Pod, card: Device, cluster: Cluster) -> str:
    quota, census = cluster.surroundings.quotas[pod.namespace], cluster.census
    for limit, used, field, unit in (
        (quota.memory_mib, census.card_memory[pod.namespace], "memory_mib", " MiB of card memory"),
        (quota.cores, census.card_cores[pod.namespace], "cores", "% of card cores"),
    ):
        running = peak = 0
        for request in pod.shape.demand.devices:
            amount = request.count * getattr(grant_of(request, card), field)
            peak = max(peak, running + amount)
            running += 0 if request.transient else amount
        if limit is not None and peak and used + peak > limit:
            return f"needs {peak}{unit}; namespace {pod.namespace} has used {used} of its quota of {limit}"
    return ""
