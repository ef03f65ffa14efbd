"""Pods."""

import sys
from collections import Counter
from functools import lru_cache

import msgspec

from stowage.formats import autoscaling, hami
from stowage.formats.config import HamiConfig
from stowage.formats.nvidia import VENDOR, faults
from stowage.formats.nvidia import pods as nvidia
from stowage.formats.objects import wire
from stowage.formats.objects.constraints import constraints_of
from stowage.formats.objects.requests import effective_request, resized_containers
from stowage.formats.provisioning import consumed_request
from stowage.formats.unsupported import unsupported_feature, unsupported_resource
from stowage.model.node import PODS
from stowage.model.pod import Grant, Hold, Placement, Pod, Purpose
from stowage.model.selectors import Labels
from stowage.model.shape import CardWishes, Demand, DeviceRequest, Shape
from stowage.model.value import Value

# HAMi's scheduler annotates a pod before it binds it. By this long after, that attempt is over.
_ASSIGNMENT_SECONDS = 300.0
_MOST_SHAPES = 1 << 14
_NO_AFFINITY = wire.Affinity()
# What a pod counts as if the API server accepted it and we cannot read it.
_WHOLE_NODE = Shape(Demand(((PODS, 1 << 20),)))


class PodRecord(Value, frozen=True):
    """A pod, and what the controllers need to know of it besides."""

    pod: Pod
    version: str
    node: str
    grants: tuple[Grant, ...]
    containers: tuple[str, ...]
    finished: bool
    # The kubelet has admitted it, so the device plugin is done with it.
    started: bool
    # The device plugin says that it is done with it.
    served: bool
    # It is not bound, but a scheduler has chosen a node for it, and a Binding may be on its way.
    marked_for: str
    assigned: Hold | None
    # Its PodScheduled message, if that condition is false.
    refusal: str | None
    warning: str

    @property
    def pending(self) -> bool:
        return not (self.node or self.finished or self.pod.terminating)

    @property
    def placement(self) -> Placement:
        return Placement(self.pod, self.node, self.grants)


class _Shaped(Value, frozen=True):
    shape: Shape
    containers: tuple[str, ...]
    problem: str
    # A container asks for a share of a card without saying how many cards.
    lacks_count: bool


class PodReader:
    def __init__(self, names: HamiConfig, *, as_hami: bool = False) -> None:
        self._names, self._as_hami = names, as_hami
        self._shapes: dict[bytes, _Shaped] = {}

    def read(self, source: wire.Pod) -> PodRecord:
        """Raises ValueError for what the API server would have rejected."""
        metadata, spec, status = source.metadata, source.spec, source.status
        annotations = metadata.annotations
        try:
            shaped = self._shaped(source)
        except ValueError as error:
            if not status.qos_class:
                raise
            shaped = _Shaped(_WHOLE_NODE, (), f"it cannot be read: {error}", lacks_count=False)
        pod = self._pod(source, shaped)
        grants, warning = _grants(source, pod, self._as_hami)
        marked_for = "" if spec.node_name else metadata.labels.get(hami.ASSIGNED_NODE, "")
        scheduled = status.condition("PodScheduled") if not spec.node_name else None
        return PodRecord(
            pod=pod,
            version=metadata.resource_version,
            node=sys.intern(spec.node_name),
            grants=grants,
            containers=shaped.containers,
            finished=status.phase in ("Succeeded", "Failed"),
            started=status.phase != "Pending" or bool(status.container_statuses),
            served=annotations.get(hami.BIND_PHASE) in ("success", "failed"),
            marked_for=marked_for,
            assigned=None if spec.node_name else _assignment(pod, annotations, grants),
            refusal=scheduled.message if scheduled and scheduled.status == "False" else None,
            warning=warning,
        )

    def _pod(self, source: wire.Pod, shaped: _Shaped) -> Pod:
        metadata, spec = source.metadata, source.spec
        owners = metadata.owner_references
        owner = next((each for each in owners if each.controller), owners[0] if owners else wire.Owner())
        unsupported = shaped.problem or unsupported_feature(source)
        # The API server sets a QoS class on creation, so the pod has passed any webhook that adds defaults.
        if shaped.lacks_count and source.status.qos_class and not unsupported:
            count = self._names.resource_count_name
            unsupported = f"without a limit for {count} the kubelet never calls the device plugin; add {count}: 1"
        return Pod(
            namespace=sys.intern(metadata.namespace),
            name=metadata.name,
            uid=metadata.uid or metadata.key,
            shape=shaped.shape,
            labels=_shared_labels(_own_labels(metadata)),
            scheduler=sys.intern(spec.scheduler_name),
            priority=spec.priority or 0,
            may_preempt=spec.preemption_policy != "Never",
            created=wire.seconds(metadata.creation_timestamp),
            owner=sys.intern(f"{owner.kind}/{owner.name}") if owner.kind else "",
            claims=_claims(source),
            ephemeral_claims=_ephemeral_claims(source) if spec.volumes else (),
            gated=bool(spec.scheduling_gates),
            terminating=metadata.deletion_timestamp is not None,
            daemon=autoscaling.is_daemon(metadata, owner.kind),
            nominated="" if spec.node_name else source.status.nominated_node_name,
            booking=consumed_request(metadata.annotations),
            unsupported=unsupported,
            pinned_because=sys.intern(autoscaling.why_pinned(source, owner.kind)),
            needs_budget=metadata.namespace == "kube-system" and not autoscaling.is_vouched_for(source),
        )

    def _shaped(self, source: wire.Pod) -> _Shaped:
        """Pods come in few shapes, so the fields that make one are a cheaper key than the shape is to build."""
        metadata, spec = source.metadata, source.spec
        wishes = {key: metadata.annotations[key] for key in nvidia.WISH_KEYS if key in metadata.annotations}
        resized = resized_containers(source)
        needs_labels = spec.topology_spread_constraints or spec.affinity != _NO_AFFINITY
        key = msgspec.json.encode(
            (
                (spec.containers, spec.init_containers, spec.resources, spec.overhead, resized, wishes),
                (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
                (spec.host_network, spec.os, metadata.labels.get("kubernetes.io/os")),
                (metadata.namespace, _own_labels(metadata)) if needs_labels else None,
            )
        )
        if key not in self._shapes:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            self._shapes[key] = self._shape(source, wishes, resized)
        return self._shapes[key]

    def _shape(self, source: wire.Pod, wished: dict[str, str], resized: dict[str, Counter[str]]) -> _Shaped:
        spec, names = source.spec, self._names
        requests, problem, lacks_count = [], "", False
        for container, transient in faults.containers_of(spec, names) if self._as_hami else spec.started_in_order():
            try:
                request = nvidia.request_of(container, names, transient=transient)
            except ValueError as error:
                # If it runs all the same, nobody knows how much of a card it has.
                request, problem = DeviceRequest(container.name, VENDOR, 1, 0, 100, 100, transient), str(error)
            if request:
                requests.append(request)
                lacks_count |= (
                    names.resource_count_name not in container.resources.limits | container.resources.requests
                )
        try:
            wishes = nvidia.wishes_of(wished) if requests else CardWishes()
        except ValueError as error:
            wishes, problem = CardWishes(), problem or str(error)
        totals = effective_request(spec, resized, ignored=nvidia.share_resources(names))
        resources = tuple(sorted(totals.items()))
        demand = Demand(resources, tuple(requests), wishes, hami.node_policy(wished) if requests else None)
        shape = Shape(demand, constraints_of(spec, source.metadata.namespace, source.metadata.labels))
        containers = tuple(container.name for container, _ in spec.started_in_order())
        return _Shaped(_shared_shape(shape), containers, problem or unsupported_resource(resources), lacks_count)


@lru_cache(maxsize=_MOST_SHAPES)
def _shared_shape(shape: Shape) -> Shape:
    return shape


@lru_cache(maxsize=1 << 12)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Labels:
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def _own_labels(metadata: wire.Metadata) -> tuple[tuple[str, str], ...]:
    return tuple(label for label in metadata.labels.items() if label[0] != hami.ASSIGNED_NODE)


def _claims(source: wire.Pod) -> tuple[str, ...]:
    if not source.spec.volumes:
        return ()
    named = (each.persistent_volume_claim.claim_name for each in source.spec.volumes if each.persistent_volume_claim)
    return (*(f"{source.metadata.namespace}/{name}" for name in dict.fromkeys(named)), *_ephemeral_claims(source))


def _ephemeral_claims(source: wire.Pod) -> tuple[str, ...]:
    if not source.metadata.uid:
        return ()  # A pod that does not exist yet has no claim of its own.
    return tuple(f"{source.metadata.key}-{volume.name}" for volume in source.spec.volumes if volume.ephemeral)


def _grants(source: wire.Pod, pod: Pod, as_hami: bool) -> tuple[tuple[Grant, ...], str]:
    device_list = source.metadata.annotations.get(nvidia.ALLOCATED)
    if device_list is None:
        return (), ""
    try:
        if as_hami:
            return faults.grants_of(device_list, source), ""
        grants = nvidia.grants_of(device_list, pod.shape.demand.devices)
    except ValueError as error:
        return (), f"pod {pod.key}: {nvidia.ALLOCATED} cannot be read ({error}), so it is counted on every card."
    if any(grant.transient for grant in grants) and source.status.condition("Initialized").status == "True":
        return tuple(grant for grant in grants if not grant.transient) or grants, ""
    return grants, ""


def _assignment(pod: Pod, annotations: wire.Strings, grants: tuple[Grant, ...]) -> Hold | None:
    node, since = annotations.get(hami.ASSIGNED_NODE), annotations.get(hami.ASSIGNED_TIME, "")
    if not (node and grants):
        return None
    expires = int(since[:12]) + _ASSIGNMENT_SECONDS if since.isdecimal() else float("inf")
    return Hold(Placement(pod, node, grants), Purpose.PROMISE, expires)
