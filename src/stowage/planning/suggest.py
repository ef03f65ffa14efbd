"""The smallest changes that would let a pod fit. Nothing is suggested that a trial has not confirmed."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.asks import size_of
from stowage.engine.cluster import Cluster
from stowage.engine.rules.resources import quantity
from stowage.engine.rules.taints import barring
from stowage.model.node import Node
from stowage.model.plan import GroupState, Prospect
from stowage.model.pod import Pod
from stowage.model.selectors import Toleration
from stowage.model.shape import CardWishes
from stowage.model.snapshot import Fleet
from stowage.planning.preempt import preempt
from stowage.planning.scale_up import prospects

_MOST = 5
_MOST_NODES_TRIED = 20


def suggestions(cluster: Cluster, fleet: Fleet, pod: Pod, groups: Sequence[Prospect], now: float) -> tuple[str, ...]:
    if pod.gated or pod.unsupported:
        return ()

    def fits_here(changed: Pod) -> str:
        placement = fit.choose(cluster, changed)
        return f"on {placement.node}" if placement else ""

    def fits_new_node(changed: Pod) -> str:
        available = (each for each in prospects(cluster, fleet, changed) if each.state is GroupState.AVAILABLE)
        return next((f"on a new node of group {each.group.name}" for each in available), "")

    found = [
        *_preemption(cluster, pod, now),
        *_edits(pod, list(cluster.nodes.values()), fits_here),
        *_uncordon(cluster, pod),
    ]
    found += [
        f"Raise the max of group {each.group.name} to {each.group.size + 1}: it would fit on a new node."
        for each in groups
        if each.state is GroupState.AT_MAX
    ]
    if not fits_new_node(pod):
        found += _edits(pod, [group.template for group in fleet.groups if group.template], fits_new_node)
    return tuple(found[:_MOST])


def _edits(pod: Pod, nodes: list[Node], where: Callable[[Pod], str]) -> Iterator[str]:
    for current, make, words in _amounts(pod):
        # The least amount that does not fit, among those from 1 to what it asks for now.
        limit = bisect_left(range(1, current), True, key=lambda amount: not where(make(amount)))
        if limit:
            yield f"Ask for {words(limit)}: it would fit {where(make(limit))}."
    for change, changed in _loosenings(pod, nodes):
        if place := where(changed):
            yield f"{change}: it would fit {place}."


def _amounts(pod: Pod) -> Iterator[tuple[int, Callable[[int], Pod], Callable[[int], str]]]:
    """Each thing that the pod could ask less of: how much it asks, the pod with less, and that in words."""
    demand = pod.shape.demand
    if demand.devices:
        largest = max(demand.devices, key=size_of)

        def with_request(field: str, amount: int) -> Pod:
            smaller = replace(largest, **{field: amount})
            return _with_demand(pod, devices=tuple(smaller if each is largest else each for each in demand.devices))

        yield largest.memory_mib, partial(with_request, "memory_mib"), "at most {} MiB of card memory".format
        yield largest.cores, partial(with_request, "cores"), "at most {}% of a card's cores".format
        if not largest.whole:
            yield (
                largest.memory_percent,
                partial(with_request, "memory_percent"),
                "at most {}% of a card's memory".format,
            )

    def with_resource(resource: str, amount: int) -> Pod:
        return _with_demand(pod, resources=tuple({**dict(demand.resources), resource: amount}.items()))

    def in_words(resource: str, amount: int) -> str:
        return f"at most {quantity(resource, amount)} {resource}"

    for resource, amount in demand.resources:
        yield amount, partial(with_resource, resource), partial(in_words, resource)


def _loosenings(pod: Pod, nodes: list[Node]) -> Iterator[tuple[str, Pod]]:
    constraints = pod.shape.constraints
    for taints in sorted({tuple(barring(node.taints, constraints.tolerations)) for node in nodes} - {()}, key=str):
        tolerations = (*constraints.tolerations, *(Toleration(each.key, each.value, each.effect) for each in taints))
        yield f"Tolerate {' and '.join(map(str, taints))}", _with_constraints(pod, tolerations=tolerations)
    for requirement in dict.fromkeys(each for selector in constraints.nodes for each in selector):
        rest = tuple(tuple(each for each in selector if each != requirement) for selector in constraints.nodes)
        yield f"Drop the node requirement {requirement}", _with_constraints(pod, nodes=rest)
    for field, what in (
        ("host_ports", "host ports"),
        ("peers", "pod affinity rules"),
        ("spreads", "spread constraints"),
    ):
        if getattr(constraints, field):
            yield f"Drop its {what}", _with_constraints(pod, **{field: ()})
    if pod.shape.demand.wishes != CardWishes():
        yield "Drop its card filters", _with_demand(pod, wishes=CardWishes())


def _uncordon(cluster: Cluster, pod: Pod) -> Iterator[str]:
    cordoned = sorted(name for name, node in cluster.nodes.items() if node.cordoned)
    for name in cordoned[:_MOST_NODES_TRIED]:
        with cluster.trial():
            cluster.set_node(replace(cluster.nodes[name], cordoned=False))
            fits = fit.fit_on(cluster, pod, name)
        if fits:
            yield f"Uncordon {name}: it would fit there."
            return


def _preemption(cluster: Cluster, pod: Pod, now: float) -> Iterator[str]:
    with cluster.trial():
        preemption = preempt(cluster, pod, now)
    if preemption:
        victims = ", ".join(each.pod.key for each in preemption.victims)
        how = f"preempt {victims}" if victims else "replace pods that are leaving"
        yield f"Wait: it will {how} on {preemption.nominee.node}."


def _with_demand(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, shape=replace(pod.shape, demand=replace(pod.shape.demand, **changes)))


def _with_constraints(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, shape=replace(pod.shape, constraints=replace(pod.shape.constraints, **changes)))
