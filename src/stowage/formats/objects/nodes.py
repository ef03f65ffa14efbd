"""Nodes, as they describe themselves. `formats.roster` puts them in their groups."""

import sys

from stowage.formats import autoscaling, hami
from stowage.formats.config import Config
from stowage.formats.nvidia import nodes as nvidia
from stowage.formats.objects import wire
from stowage.formats.objects.requests import amounts
from stowage.model.node import Device, Node, NodeState
from stowage.model.selectors import HOSTNAME, Taint
from stowage.model.value import Value

# A node whose readiness changed later than this after its creation has been up before.
_FIRST_REPORT_SECONDS = 120


class NodeRecord(Value, frozen=True):
    """Everything about a node that placement depends on. Locks and heartbeats leave it equal."""

    node: Node
    provider_id: str
    created: float
    # Its kubelet is reporting, and has never been ready.
    booting: bool
    # The cards, or shares of cards, that the kubelet offers.
    advertised: int
    registered: bool
    warning: str


class NodeLock(Value, frozen=True):
    """A node's lock, and the version of the node against which it can be swapped."""

    value: str | None
    version: str


def read_node(source: wire.Node, config: Config) -> NodeRecord:
    """Raises ValueError for what the API server would have rejected."""
    metadata, spec = source.metadata, source.spec
    allocatable = dict(amounts(source.status.allocatable or source.status.capacity))
    advertised = allocatable.get(config.hami.resource_count_name, 0)
    devices, awaits_cards, warning = _cards(metadata, advertised, as_hami=config.scheduler.policy == "hami")
    taints = tuple(Taint(each.key, each.value, each.effect) for each in spec.taints)
    ready, created = source.status.condition("Ready"), wire.seconds(metadata.creation_timestamp)
    state = NodeState.NOT_READY if ready.status in ("False", "Unknown") else NodeState.READY
    if autoscaling.LEAVING in taints or metadata.deletion_timestamp:
        state = NodeState.LEAVING
    registered = nvidia.REGISTER in metadata.annotations and not awaits_cards
    changed = wire.seconds(ready.last_transition_time)
    was_up = changed - created > _FIRST_REPORT_SECONDS if created else registered
    # Every kubelet sets this label, so a node that is written by hand is taken to have it.
    labels = metadata.labels if metadata.uid else {HOSTNAME: metadata.name, **metadata.labels}
    node = Node(
        name=sys.intern(metadata.name),
        allocatable=allocatable,
        devices=devices,
        labels={sys.intern(key): sys.intern(value) for key, value in labels.items()},
        taints=taints,
        state=state,
        cordoned=spec.unschedulable,
        awaits_cards=awaits_cards,
        keep_because=autoscaling.why_kept(metadata.annotations),
    )
    booting = ready.status == "False" and not was_up
    return NodeRecord(node, spec.provider_id, created, booting, advertised, registered, warning)


def read_lock(source: wire.Node) -> NodeLock:
    return NodeLock(source.metadata.annotations.get(hami.LOCK), source.metadata.resource_version)


def _cards(metadata: wire.Metadata, advertised: int, *, as_hami: bool) -> tuple[tuple[Device, ...], bool, str]:
    if not metadata.annotations.get(nvidia.REGISTER):
        if nvidia.runs_hami(metadata.labels, metadata.annotations, advertised):
            return (), True, ""
        return nvidia.whole_cards(metadata.name, advertised, metadata.labels), False, ""
    try:
        cards = nvidia.registered_cards(metadata.annotations, plugin_alive=advertised > 0, as_hami=as_hami)
    except ValueError as error:
        return (), True, f"node {metadata.name}: {nvidia.REGISTER} cannot be read ({error}), so its cards are not used."
    if any(card.mode == "mig" for card in cards):
        return cards, False, f"node {metadata.name}: cards in MIG mode are not supported, so they are not used."
    return cards, not cards, ""
