"""What a new node of a group will look like: the configuration, over a real node, over the catalogue."""

from collections.abc import Sequence
from typing import TypeVar

from stowage.formats import autoscaling
from stowage.formats.config import GpusConfig, GroupConfig, HamiConfig, TemplateConfig
from stowage.formats.nvidia import nodes as nvidia
from stowage.model.group import Pool
from stowage.model.node import CPU, MEMORY, PODS, Device, Node, NodeState
from stowage.model.selectors import HOSTNAME

Given = TypeVar("Given")

_USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_USUAL_PODS = 110
# The value of a label that differs from node to node, as the zone does in a pool that spans several.
_UNKNOWN = "(unknown)"
_EPHEMERAL = "ephemeral-storage"
# A template that leaves out CPU, memory or disk does not limit them.
_PLENTY = {CPU: 1_000_000, MEMORY: 1 << 46, _EPHEMERAL: 1 << 46}


def learn(members: Sequence[Node], before: TemplateConfig | None, names: HamiConfig) -> TemplateConfig:
    """What a group's nodes, oldest first, say about its next one: the newest's size, and what all have in common."""
    newest = members[-1]
    labels = {key: value for key, value in newest.labels.items() if key != HOSTNAME}
    # Whoever cordons a node often taints it too.
    uncordoned = [node for node in members if not node.cordoned]
    taints = autoscaling.lasting_taints(uncordoned[-1].taints) if uncordoned else before.taints if before else ()
    for other in members[:-1]:
        if not labels.items() <= other.labels.items():
            common = ((key, value) for key, value in labels.items() if key in other.labels)
            labels = {key: value if other.labels[key] == value else _UNKNOWN for key, value in common}
    taints = tuple(taint for taint in taints if all(taint in node.taints for node in uncordoned))
    if before and len(uncordoned) == 1:
        # A taint on the last node may be its own. Believing it would keep the group at zero for good.
        taints = tuple(taint for taint in taints if taint in before.taints)
    allocatable = {name: amount for name, amount in newest.allocatable.items() if name != names.resource_count_name}
    return TemplateConfig(allocatable, _gpus_like(newest.devices), labels, taints)


def template_of(
    group: GroupConfig, learned: TemplateConfig | None, pool: Pool | None, names: HamiConfig
) -> Node | None:
    told = TemplateConfig(labels=dict(pool.labels), taints=pool.taints) if pool else None
    layers = [layer for layer in (group.template, told, learned, group.explicit) if layer]
    if pool and learned:
        layers.append(_shortfall(learned, group.explicit))
    allocatable = {name: amount for layer in layers for name, amount in layer.allocatable.items()}
    devices = _cards(
        group.name, [layer.gpus for layer in layers if layer.gpus], allocatable.get(names.resource_count_name)
    )
    if devices is None or not (devices or allocatable):
        return None
    if devices:
        allocatable[names.resource_count_name] = sum(device.shares for device in devices)
    labels = {key: value for layer in layers for key, value in layer.labels.items()}
    taints = {(taint.key, taint.effect): taint for layer in layers for taint in layer.taints}
    pool_labels = {} if pool or group.node_selector else dict.fromkeys(autoscaling.POOL_LABELS, group.id)
    return Node(
        name=group.name,
        allocatable={PODS: _USUAL_PODS, **_PLENTY, **allocatable},
        devices=devices,
        labels={**_USUAL_LABELS, **pool_labels, **labels, **group.node_selector},
        taints=tuple(taints.values()),
        state=NodeState.STARTING,
        group=group.name,
    )


def _gpus_like(devices: tuple[Device, ...]) -> GpusConfig | None:
    card = min(devices, key=lambda card: card.memory_mib, default=None)
    return GpusConfig(len(devices), card.model, card.memory_mib, card.shares if card.shared else 1) if card else None


def _shortfall(real: TemplateConfig, told: TemplateConfig) -> TemplateConfig:
    """Where real nodes are smaller than the configuration says. Believing it would buy useless nodes for ever."""
    less = {name: amount for name, amount in real.allocatable.items() if amount < told.allocatable.get(name, 0)}
    if not (real.gpus and told.gpus):
        return TemplateConfig(less)

    def smaller(seen: int | None, said: int | None) -> int | None:
        return seen if seen and said and seen < said else None

    count, memory = smaller(real.gpus.count, told.gpus.count), smaller(real.gpus.memory_mib, told.gpus.memory_mib)
    return TemplateConfig(less, GpusConfig(count, None, memory, smaller(real.gpus.shares, told.gpus.shares)))


def _cards(name: str, layers: list[GpusConfig], advertised: int | None) -> tuple[Device, ...] | None:
    """None if the cards are shared and their memory is not known."""
    if not layers:
        return nvidia.cards_like(name, advertised or 0, "", 0, shares=1)
    count = _last([layer.count for layer in layers], 1)
    memory = _last([layer.memory_mib for layer in layers], 0)
    shares = _last([layer.shares for layer in layers], nvidia.DEFAULT_SHARES)
    if count and shares > 1 and not memory:
        return None
    return nvidia.cards_like(name, count, _last([layer.model for layer in layers], ""), memory, shares)


def _last(values: list[Given | None], default: Given) -> Given:
    return next((value for value in reversed(values) if value is not None), default)
