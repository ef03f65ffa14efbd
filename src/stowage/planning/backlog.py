"""Pods that wait for a new node, and how to pack them onto one."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from stowage.engine import fit
from stowage.engine.cluster import Cluster
from stowage.model.node import CPU, MEMORY, Node, NodeState
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.model.selectors import HOSTNAME


class Backlog:
    """Queues of pods of one shape. The most important come first, and among those the largest."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._queues: dict[Hashable, deque[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: (-pod.priority, _size(pod), pod.queue_order)):
            self._queues.setdefault(_kind(pod), deque()).append(pod)

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def __iter__(self) -> Iterator[Pod]:
        return (pod for queue in self._queues.values() for pod in queue)

    def queues(self) -> list[deque[Pod]]:
        return list(self._queues.values())

    def remove(self, placements: Iterable[Placement]) -> None:
        for placement in placements:
            kind = _kind(placement.pod)
            self._queues[kind].remove(placement.pod)
            if not self._queues[kind]:
                del self._queues[kind]


def _kind(pod: Pod) -> Hashable:
    # Claims differ from pod to pod, and one pod's may fit where its twin's do not.
    return pod.shape, pod.priority, pod.namespace, pod.owner, pod.claims


def _size(pod: Pod) -> tuple[int, ...]:
    demand = pod.shape.demand
    totals = [0, 0, 0]
    for request in demand.devices:
        for index, amount in enumerate((request.memory_percent, request.memory_mib, request.cores)):
            totals[index] -= request.count * amount
    return *totals, -demand.amount(CPU), -demand.amount(MEMORY)


def suppose_ready(cluster: Cluster, node: Node, name: str, daemons: Iterable[Pod]) -> Node:
    """Enter a node as it will be once it has started, with the DaemonSets' pods that it lacks."""
    if node.name != name:
        devices = tuple(replace(device, id=f"{name}-gpu-{index}") for index, device in enumerate(node.devices))
        node = replace(node, name=name, labels={**node.labels, HOSTNAME: name}, devices=devices)
    cluster.set_node(node := replace(node, state=NodeState.READY))
    present = {(each.placement.pod.namespace, each.placement.pod.owner) for each in cluster.tenants(name)}
    for daemon in daemons:
        if (daemon.namespace, daemon.owner) not in present:
            pod = replace(daemon, uid=f"{daemon.uid}@{name}")
            if placement := fit.fit_on(cluster, pod, name, tightest=True):
                cluster.add(placement)
    return node


def fill(cluster: Cluster, node: str, queues: Iterable[Iterable[Pod]], expires: float) -> list[Placement]:
    """Promise a node to pods in turn, moving on to the next queue when one does not fit.

    Cards are always packed tightest first, so the same order gives the same packing when the node arrives.
    """
    placed = []
    for queue in queues:
        for pod in queue:
            if not (placement := fit.fit_on(cluster, pod, node, tightest=True)):
                break
            cluster.hold(Hold(placement, Purpose.PROMISE, expires))
            placed.append(placement)
    return placed
