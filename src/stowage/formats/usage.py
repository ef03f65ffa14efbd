"""Reports of real usage: Koordinator's NodeMetric, and the metrics API for nodes that have none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from statistics import median_high
from typing import TypeVar

from msgspec.structs import replace

from stowage.formats.koordinator import node_metric
from stowage.formats.objects import wire
from stowage.formats.objects.requests import amounts
from stowage.formats.objects.wire import Named, Strings, Wire
from stowage.formats.quantity import parse_duration
from stowage.model.node import CPU, MEMORY
from stowage.model.snapshot import Snapshot
from stowage.model.usage import NodeUsage, Pair, Statistic

# Each is an API version and a kind.
NODE_METRIC = node_metric.API_VERSION, "NodeMetric"
API_NODES = "metrics.k8s.io/v1beta1", "NodeMetrics"
API_PODS = "metrics.k8s.io/v1beta1", "PodMetrics"
PATHS = {
    NODE_METRIC: node_metric.NODE_METRICS,
    API_NODES: "/apis/metrics.k8s.io/v1beta1/nodes",
    API_PODS: "/apis/metrics.k8s.io/v1beta1/pods",
}

_Read = TypeVar("_Read")


class _ApiNode(Named, frozen=True):
    timestamp: datetime | None = None
    usage: Strings = {}


class _ApiContainer(Wire, frozen=True):
    usage: Strings = {}


class _ApiPod(Named, frozen=True):
    containers: tuple[_ApiContainer, ...] = ()


TYPES: Mapping[tuple[str, str], type[Named]] = {
    NODE_METRIC: node_metric.NodeMetric,
    API_NODES: _ApiNode,
    API_PODS: _ApiPod,
}


def read_node_metric(json: wire.Json) -> NodeUsage:
    """Raises ValueError, as the other two do."""
    source = wire.decode(json, node_metric.NodeMetric)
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
            each.key: _total([each.pod_usage.resources])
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


def with_usage(snapshot: Snapshot) -> Snapshot:
    """Add the fresh reports that are among its custom objects."""
    warnings = set(snapshot.warnings)

    def readable(kind: tuple[str, str], read: Callable[[wire.Json], _Read]) -> Iterator[_Read]:
        for each in snapshot.custom:
            if (each.api_version, each.kind) == kind:
                try:
                    yield read(each.json)
                except ValueError as error:
                    warnings.add(f"{each.where}: a {each.kind} object cannot be read, so it is left out: {error}")

    pods = dict(readable(API_PODS, read_api_pod))
    on_node: defaultdict[str, dict[str, Pair]] = defaultdict(dict)
    for placement in snapshot.running:
        if placement.pod.key in pods:
            on_node[placement.node][placement.pod.key] = pods[placement.pod.key]
    from_api = [replace(each, pods=on_node[each.node]) for each in readable(API_NODES, read_api_node)]
    # The last one for a node wins: its agent's, and the latest.
    sources = from_api, readable(NODE_METRIC, read_node_metric)
    reports = [each for source in sources for each in sorted(source, key=lambda each: each.at)]
    # A file's other times may all be older than these. The latest of these could be from a clock that is wrong.
    now = max(snapshot.now, median_high([each.at for each in reports] or [0]))
    fresh = {each.node: each for each in reports if is_fresh(each, now, snapshot.settings.load.expiry)}
    if not fresh:
        warnings.add(
            "no node has a fresh report of its usage, so load is not considered. "
            "Run `stowage agent` or metrics-server, and save the cluster with `stowage snapshot`."
        )
    return replace(snapshot, usage=tuple(fresh[node] for node in sorted(fresh)), warnings=tuple(sorted(warnings)))


def _read(quantities: Mapping[str, str]) -> dict[str, int]:
    return dict(amounts({name: quantities[name] for name in (CPU, MEMORY) if name in quantities}))


def _total(parts: Iterable[Mapping[str, str]]) -> Pair:
    read = [_read(each) for each in parts]
    return sum(each.get(CPU, 0) for each in read), sum(each.get(MEMORY, 0) for each in read)
