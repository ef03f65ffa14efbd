"""Cards that Koordinator's node agent hands out. It reads the choice from the pod, so there is no lock.

A node's cards come from its Device object, which `koordinator.hardware` reads. Requests are for the whole pod.
"""

import math
from collections.abc import Mapping, Sequence

from stowage.formats.config import GpusConfig
from stowage.formats.koordinator import allocation
from stowage.formats.koordinator.device import GPU_CORE, GPU_MEMORY, GPU_MEMORY_RATIO
from stowage.formats.koordinator.locality import totals_of
from stowage.formats.nvidia import VENDOR
from stowage.formats.objects import wire
from stowage.formats.text import MIB
from stowage.formats.vendors.base import MOST_CARDS, Handover, Inventory, Started, Vendor, Wants, alike
from stowage.model.node import Device, Resources
from stowage.model.pod import Grant, Placement
from stowage.model.shape import DeviceRequest

NAME = "Koordinator"
GPU, GPU_SHARED = "koordinator.sh/gpu", "koordinator.sh/gpu.shared"
SHARES = 100

_SIZES = (GPU, GPU_CORE, GPU_MEMORY, GPU_MEMORY_RATIO)
_OLD_SIZES = tuple(name.replace("koordinator.sh", "kubernetes.io") for name in _SIZES)


class Koordinator(Vendor):
    name = NAME
    resources = per_card = (*_SIZES, GPU_SHARED, *_OLD_SIZES)
    signs = _SIZES

    def inventory(self, node: wire.Node, allocatable: Resources) -> Inventory | None:
        return Inventory(awaited=True) if is_advertised(allocatable) else None

    def template(self, node: str, gpus: GpusConfig) -> tuple[Device, ...] | None:
        card = Device("", NAME, gpus.model or "", gpus.memory_mib or 0, 100, SHARES, shared=True, whole_as=VENDOR)
        return alike(node, gpus.count or 0, card) if gpus.memory_mib else None

    def wants(self, containers: Started, metadata: wire.Metadata) -> Wants:
        container = next((each.name for each, transient in containers if not transient), "")
        try:
            request = _request(container, totals_of(containers, self.resources))
        except ValueError as error:
            return Wants((self.unreadable(container),), problem=str(error))
        if request is None:
            return Wants()
        isolated = allocation.wants_isolation(metadata.labels) and request.memory_percent < 100
        return Wants((request,), node_labels=allocation.ISOLATED if isolated else {})

    def grants(self, pod: wire.Pod, requests: Sequence[DeviceRequest]) -> tuple[Grant, ...]:
        return allocation.grants_of(pod, requests)

    def handover(
        self, placement: Placement, cards: Mapping[str, Device], containers: Sequence[str], now: float
    ) -> Handover:
        return allocation.handover(placement, cards)


def is_advertised(allocatable: Resources) -> bool:
    return any(allocatable.get(name) for name in _SIZES)


def _request(container: str, totals: Mapping[str, int]) -> DeviceRequest | None:
    """Raises ValueError."""
    both, cores, memory, ratio = (totals.get(name, 0) for name in _SIZES)
    shared = totals.get(GPU_SHARED, 0)
    if both and (cores or memory or ratio or shared):
        raise ValueError(f"{GPU} stands for both {GPU_CORE} and {GPU_MEMORY_RATIO}; ask for it alone")
    cores, ratio = cores or both, ratio or both
    if not (cores or memory or ratio or shared):
        return None
    if bool(memory) == bool(ratio):
        raise ValueError(f"ask for either {GPU_MEMORY} or {GPU_MEMORY_RATIO}")
    count = shared or math.ceil(ratio / 100) or 1
    if not shared and ratio > 100 and ratio % 100:
        raise ValueError(f"it asks for {ratio}% of a card's memory; above 100, write a multiple of 100")
    if cores % count or ratio % count or max(cores, ratio) > 100 * count:
        raise ValueError(f"its cores and memory ratio must divide evenly over {count} card(s), at most 100 each")
    sizes = min(count, MOST_CARDS + 1), math.ceil(memory / count / MIB), ratio // count, cores // count
    return DeviceRequest(container, NAME, *sizes, metered=False)
