"""Add nodes that do not exist yet to a cluster, as they will be once they have started."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import count

from msgspec.structs import replace

from stowage import engine
from stowage.engine import Cluster
from stowage.model.group import NodeGroup
from stowage.model.node import Node, NodeState
from stowage.model.pod import Pod
from stowage.model.selectors import HOSTNAME

_MOST_NEW_NODES = 1 << 20


def add_node(cluster: Cluster, group: NodeGroup, daemons: Iterable[Pod], kind: str = "new") -> Node:
    """Add a node from the group's template, named `GROUP-KIND-N`."""
    assert group.template
    # A purchase may add thousands, so an unused number is found by bisection.
    number = bisect_left(range(_MOST_NEW_NODES), True, key=lambda it: _name(group, kind, it) not in cluster.nodes)
    return assume_ready(cluster, replace(group.template, is_placeholder=True), _name(group, kind, number), daemons)


def assume_complete(cluster: Cluster, nodes: Iterable[str]) -> None:
    """Give those of the nodes that still expect a resource, a label or a driver all that they expect."""
    for expected in [each for name in nodes if (each := cluster.nodes[name].expected)]:
        # The node may be shown in another state than its object has.
        cluster.set_node(replace(expected, state=cluster.nodes[expected.name].state))


def assume_started(cluster: Cluster, groups: Iterable[NodeGroup]) -> None:
    """Like `assume_complete` for all nodes, but new ones refuse the pods for which their group has stopped buying."""
    stops = {group.name: group.stopped for group in groups if group.stopped}
    nodes = cluster.nodes.values() if stops else ()
    new = [node for node in nodes if node.group in stops and (node.expected or node.state is NodeState.STARTING)]
    assume_complete(cluster, cluster.nodes)
    for node in new:
        cluster.set_node(replace(cluster.nodes[node.name], stopped=stops[node.group or ""]))


def drop_node(cluster: Cluster, name: str) -> None:
    for info in cluster.pods_on(name):
        cluster.remove(info.id)
    cluster.remove_node(name)


def placeholder_names(group: NodeGroup, kind: str = "new") -> Iterator[str]:
    return (_name(group, kind, number) for number in count())


def _name(group: NodeGroup, kind: str, number: int) -> str:
    return f"{group.name}-{kind}-{number}"


def named(node: Node, name: str) -> Node:
    """A copy of a template with its own name, hostname and card IDs."""
    if node.name != name:
        devices = tuple(replace(device, id=f"{name}-gpu-{index}") for index, device in enumerate(node.devices))
        node = replace(node, name=name, devices=devices, pools=node.pools_on(name))
    return replace(node, labels={**node.labels, HOSTNAME: node.labels.get(HOSTNAME, name)})


def assume_ready(cluster: Cluster, node: Node, name: str, daemons: Iterable[Pod]) -> Node:
    """Add the node as ready, with any DaemonSet pods that it lacks, since those are placed before all others."""
    node = replace(named(node, name), state=NodeState.READY)
    cluster.set_node(node)
    cluster.loads.suppose(node)
    present = {(each.placement.pod.namespace, each.placement.pod.owner) for each in cluster.pods_on(name)}
    for daemon in daemons:
        if (daemon.namespace, daemon.owner) not in present:
            pod = replace(daemon, uid=f"{daemon.uid}@{name}")
            if placement := engine.fit_on(cluster, pod, name, tightest=True):
                cluster.add(placement)
    return node
