"""What a pod asks of cards, what it has been given, and how to tell the plugin."""

from collections.abc import Mapping, Sequence

from stowage.formats import hami
from stowage.formats.config import HamiConfig
from stowage.formats.nvidia import VENDOR
from stowage.formats.objects import wire
from stowage.formats.quantity import parse_quantity
from stowage.model.pod import Grant, Placement
from stowage.model.shape import CardWishes, DeviceRequest

ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"

_MODELS, _NOT_MODELS = "nvidia.com/use-gputype", "nvidia.com/nouse-gputype"
_IDS, _NOT_IDS = "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid"
_SAME_NUMA, _MODE = "nvidia.com/numa-bind", "nvidia.com/vgpu-mode"
# The annotations that are a part of a pod's shape.
WISH_KEYS = (
    *(_MODELS, _NOT_MODELS, _IDS, _NOT_IDS, _SAME_NUMA, _MODE),
    *(hami.NODE_POLICY, hami.CARD_POLICY, hami.CARD_WEIGHTS),
)

# No card has a million MiB, so an amount this large was meant as bytes.
_MEANT_AS_BYTES = 1 << 20


def share_resources(names: HamiConfig) -> tuple[str, ...]:
    """Resources that describe a share of a card. No node advertises them."""
    return (
        names.resource_memory_name,
        names.resource_memory_percentage_name,
        names.resource_core_name,
        names.resource_priority_name,
    )


def request_of(container: wire.Container, names: HamiConfig, *, transient: bool = False) -> DeviceRequest | None:
    """A container's request with HAMi's defaults. Raises ValueError, with the fix, if it can never work."""
    given = container.resources.requests | container.resources.limits
    count, memory, percent, cores = (
        _whole_number(resource, given[resource]) if resource in given else None
        for resource in (names.resource_count_name, *share_resources(names)[:3])
    )
    if count is None and (memory, percent, cores) != (None, None, None):
        count = names.default_gpu_num
    if not count:
        return None
    if memory and memory * names.memory_factor >= _MEANT_AS_BYTES:
        unit = "MiB" if names.memory_factor == 1 else f"units of {names.memory_factor} MiB"
        resource, meant = names.resource_memory_name, max((memory >> 20) // names.memory_factor, 1)
        raise ValueError(f"it asks for {resource} {given[resource]}, but that resource counts {unit}; write {meant}")
    if percent and percent > 100:
        raise ValueError(f"it asks for {names.resource_memory_percentage_name} {percent}; write 100 at most")
    if cores is None:
        wants_it_all = percent == 100 or (memory is None and percent is None)
        cores = 100 if wants_it_all else names.default_cores
    memory_mib = memory * names.memory_factor if memory else 0 if percent else names.default_memory
    percent = 0 if memory_mib else percent or 100
    amounts = min(count, hami.MOST), memory_mib, percent, min(cores, 100)
    return DeviceRequest(container.name, VENDOR, *amounts, transient, names.resource_count_name)


def _whole_number(resource: str, quantity: str) -> int:
    try:
        number = parse_quantity(quantity)
    except ValueError as error:
        raise ValueError(f"{resource}: {error}") from None
    if number < 0 or number.denominator != 1:
        raise ValueError(f"it asks for {resource} {quantity}; write a whole number")
    return int(number)


def wishes_of(annotations: Mapping[str, str]) -> CardWishes:
    """Raises ValueError."""
    return CardWishes(
        models=hami.listed(annotations.get(_MODELS, "").upper()),
        not_models=hami.listed(annotations.get(_NOT_MODELS, "").upper()),
        ids=hami.listed(annotations.get(_IDS, "")),
        not_ids=hami.listed(annotations.get(_NOT_IDS, "")),
        modes=annotations.get(_MODE),
        same_numa=hami.is_true(annotations.get(_SAME_NUMA, "")),
        alone=hami.wants_idle_card(annotations),
        order=hami.card_order(annotations),
        load_weights=hami.load_weights(annotations),
        by_numa=hami.orders_by_numa(annotations),
    )


def grants_of(device_list: str, requests: Sequence[DeviceRequest]) -> tuple[Grant, ...]:
    """Raises ValueError.

    A row's position cannot be trusted: some versions of HAMi leave out init containers, and some leave out
    containers without cards. So rows that have cards are matched, in order, to containers that ask for some.
    """
    rows = [cards for row in hami.parse_shares(device_list) if (cards := [share for share in row if share.id])]
    if len(rows) < len(requests):
        requests = [request for request in requests if not request.transient]
    if len(rows) < len(requests):
        raise ValueError(f"it lists cards for {len(rows)} of {len(requests)} containers")
    owners = [(each.container, each.transient) for each in requests] if len(rows) == len(requests) else None
    return tuple(
        Grant(container, share.id.partition("[")[0], share.memory_mib, share.cores, transient)
        for row, (container, transient) in zip(rows, owners or [("", False)] * len(rows), strict=True)
        for share in row
    )


def handover(placement: Placement, containers: Sequence[str], now: float) -> hami.Handover:
    """The plugin takes rows by position, so every container has one, init containers first."""
    device_list = hami.format_shares(
        [
            [
                hami.Share(each.device, VENDOR, each.memory_mib, each.cores)
                for each in placement.grants
                if each.container == name
            ]
            for name in containers
        ]
    )
    pod = placement.pod
    return hami.handover(
        pod.namespace, pod.name, placement.node, {ALLOCATED: device_list, TO_ALLOCATE: device_list}, now
    )
