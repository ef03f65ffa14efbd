"""Reports of real usage: Koordinator's NodeMetric, and the metrics API for nodes that have none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from stowage.formats.objects import wire
from stowage.formats.objects.requests import amounts
from stowage.formats.objects.wire import Named, Strings, Wire
from stowage.formats.quantity import parse_duration
from stowage.model.node import CPU, MEMORY
from stowage.model.pod import Placement
from stowage.model.usage import NodeUsage, Pair, Statistic

NODE_METRIC = "slo.koordinator.sh/v1alpha1", "NodeMetric"
API_NODES = "metrics.k8s.io/v1beta1", "NodeMetrics"
API_PODS = "metrics.k8s.io/v1beta1", "PodMetrics"
PATHS = {
    NODE_METRIC: "/apis/slo.koordinator.sh/v1alpha1/nodemetrics",
    API_NODES: "/apis/metrics.k8s.io/v1beta1/nodes",
    API_PODS: "/apis/metrics.k8s.io/v1beta1/pods",
}

_Read = TypeVar("_Read")


class _Amounts(Wire, frozen=True):
    resources: Strings = {}


class _Aggregate(Wire, frozen=True):
    duration: str = "0"
    usage: dict[str, _Amounts] = {}


class _NodeFigures(Wire, frozen=True):
    node_usage: _Amounts = _Amounts()
    system_usage: _Amounts = _Amounts()
    aggregated_node_usages: tuple[_Aggregate, ...] = ()


class _PodFigures(Wire, frozen=True):
    namespace: str = "default"
    name: str = ""
    pod_usage: _Amounts = _Amounts()


class _Status(Wire, frozen=True):
    update_time: datetime | None = None
    node_metric: _NodeFigures = _NodeFigures()
    pods_metric: tuple[_PodFigures, ...] = ()


class _CollectPolicy(Wire, frozen=True):
    report_interval_seconds: int = 60


class _Spec(Wire, frozen=True):
    metric_collect_policy: _CollectPolicy = _CollectPolicy()


class _NodeMetric(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _ApiNode(Named, frozen=True):
    timestamp: datetime | None = None
    usage: Strings = {}


class _ApiContainer(Wire, frozen=True):
    usage: Strings = {}


class _ApiPod(Named, frozen=True):
    containers: tuple[_ApiContainer, ...] = ()


def read_node_metric(json: wire.Json) -> NodeUsage:
    """Raises ValueError, as the other two do."""
    source = wire.decode(json, _NodeMetric)
    figures = source.status.node_metric
    return NodeUsage(
        node=source.metadata.name,
        at=wire.seconds(source.status.update_time),
        used=_read(figures.node_usage.resources),
        interval=source.spec.metric_collect_policy.report_interval_seconds,
        system=_read(figures.system_usage.resources),
        history={
            Statistic(name, parse_duration(window.duration)): _read(each.resources)
            for window in figures.aggregated_node_usages
            for name, each in window.usage.items()
            if each.resources
        },
        pods={
            f"{each.namespace}/{each.name}": _total([each.pod_usage.resources])
            for each in source.status.pods_metric
            if each.pod_usage.resources
        },
    )


def read_api_node(json: wire.Json) -> NodeUsage:
    source = wire.decode(json, _ApiNode)
    return NodeUsage(source.metadata.name, wire.seconds(source.timestamp), _read(source.usage))


def read_api_pod(json: wire.Json) -> tuple[str, Pair]:
    source = wire.decode(json, _ApiPod)
    return source.metadata.key, _total(each.usage for each in source.containers)


def is_fresh(usage: NodeUsage, now: float, expiry: float) -> bool:
    return bool(usage.used and usage.at) and now - usage.at <= expiry


def reports_among(
    objects: Callable[[str, str], Iterable[wire.Json]], running: Iterable[Placement], now: float, expiry: float
) -> tuple[tuple[NodeUsage, ...], list[str]]:
    """The fresh reports among saved objects, which `objects` gives by API version and kind, and any warnings."""
    warnings = []
    found: dict[str, NodeUsage] = {}

    def readable(kind: tuple[str, str], read: Callable[[wire.Json], _Read]) -> Iterator[_Read]:
        for json in objects(*kind):
            try:
                yield read(json)
            except ValueError as error:
                warnings.append(f"a {kind[1]} object cannot be read, so it is left out: {error}")

    pods = dict(readable(API_PODS, read_api_pod))
    on_node: defaultdict[str, dict[str, Pair]] = defaultdict(dict)
    for placement in running:
        if placement.pod.key in pods:
            on_node[placement.node][placement.pod.key] = pods[placement.pod.key]
    from_api = [replace(each, pods=on_node[each.node]) for each in readable(API_NODES, read_api_node)]
    from_agents = list(readable(NODE_METRIC, read_node_metric))
    for usage in (each for source in (from_api, from_agents) for each in sorted(source, key=lambda each: each.at)):
        if is_fresh(usage, now, expiry):
            found[usage.node] = usage
    if not found:
        warnings.append(
            "no node has a fresh report of its usage, so load is not considered. "
            "Run `stowage agent` or metrics-server, and save nodemetrics.slo.koordinator.sh or nodes.metrics.k8s.io."
        )
    return tuple(usage for _, usage in sorted(found.items())), warnings


def _read(quantities: Mapping[str, str]) -> dict[str, int]:
    return dict(amounts({name: quantities[name] for name in (CPU, MEMORY) if name in quantities}))


def _total(parts: Iterable[Mapping[str, str]]) -> Pair:
    read = [_read(each) for each in parts]
    return sum(each.get(CPU, 0) for each in read), sum(each.get(MEMORY, 0) for each in read)
