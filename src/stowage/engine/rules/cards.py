import numpy as np

from stowage.engine.asks import size_of
from stowage.engine.cluster import Cluster
from stowage.engine.layout import Integers
from stowage.engine.rules.rule import listing
from stowage.model.pod import Pod
from stowage.model.reason import Reason
from stowage.model.shape import DeviceRequest

_PLAIN_WORDS = {
    Reason.CARDS_NOT_REGISTERED: "its device plugin has not registered its cards yet",
    Reason.CARD_NOT_HEALTH: "its cards are unhealthy",
    Reason.CARD_CORDONED: "its cards are cordoned",
    Reason.CARD_UUID_MISMATCH: "the pod's card UUID filter leaves too few cards",
    Reason.CARD_NOT_SHARED: "its device plugin only hands out whole cards, of its own choosing",
    Reason.CARD_IN_USE: "needs {cards}, and too few are free",
    Reason.CARD_TIME_SLICING_EXHAUSTED: "needs a share of {cards}, and too few have one left",
    Reason.EXCLUSIVE_DEVICE_ALLOCATE_CONFLICT: "needs {cards} to itself, and too few are idle",
    Reason.CARD_COMPUTE_UNITS_EXHAUSTED: "other pods have reserved all the cores of its cards",
    Reason.NUMA_NOT_FIT: "needs {cards} on one NUMA node",
}


class Cards:
    """Words for the kernel's and the allocator's finding that a node's cards cannot serve the pod."""

    reasons = tuple(Reason(code) for code in range(Reason.CARDS_NOT_REGISTERED, Reason.NUMA_NOT_FIT + 1))

    def describe(self, reason: Reason, pod: Pod, rows: Integers, cluster: Cluster) -> str:
        ledger, requests = cluster.ledger, pod.shape.demand.devices
        request = max(requests, key=size_of)
        cards = "one card" if request.count == 1 else f"{request.count} cards"
        if reason in _PLAIN_WORDS:
            return _PLAIN_WORDS[reason].format(cards=cards)
        if reason is Reason.NODE_INSUFFICIENT_DEVICE:
            most = int(ledger.nodes["cards"][rows].max())
            return f"needs {cards}; the most on one node is {most}" if most else "no GPUs"
        if reason is Reason.CARD_TYPE_MISMATCH:
            models = {card.model or "an unknown model" for row in rows for card in ledger[row].devices}
            return f"the pod's card type or mode filter excludes {listing(models)}"
        where = "on one card" if request.count == 1 else f"on each of {cards}"
        if reason is Reason.CARD_INSUFFICIENT_CORE:
            most, node = _most_free("cores", request, pod, rows, cluster)
            wanted, free = f"{request.cores}% of the cores", f"{most}%"
        else:
            most, node = _most_free("memory", request, pod, rows, cluster)
            share = "all" if request.memory_percent == 100 else f"{request.memory_percent}% of"
            wanted = f"{request.memory_mib} MiB" if request.memory_mib else f"{share} the memory"
            free = f"{most}" if request.memory_mib else f"{most} MiB"
        others = ", beside what its other containers need" if len(requests) > 1 else ""
        return f"needs {wanted} {where}{others}; the most free is {free}, on {node}"


def _most_free(part: str, request: DeviceRequest, pod: Pod, rows: Integers, cluster: Cluster) -> tuple[int, str]:
    """The most memory or cores that any of the nodes has free on as many usable cards as are asked for."""
    cards = cluster.ledger.cards[rows]
    kinds = cluster.surveys.translator.needs(pod.shape.demand).largest.kinds
    usable = (kinds[cards["kind"]] == 0) & (cards["tenants"] < cards["shares"])
    free = np.sort(np.maximum(cards[part] - cards[f"used_{part}"], 0) * usable)[:, -request.count]
    return int(free.max()), cluster.ledger[rows[free.argmax()]].name
