"""ProvisioningRequest, by which Kueue asks for nodes before it lets a workload's pods be scheduled."""

from collections.abc import Mapping

from msgspec.structs import replace

from stowage.formats.objects import wire
from stowage.formats.objects.wire import Named, Wire

PATH = "/apis/autoscaling.x-k8s.io/v1"
# A class of our own, so that a Cluster Autoscaler in the same cluster leaves these to us.
CLASS_NAME = "atomic-scale-up.stowage.dev"
ACCEPTED, PROVISIONED, FAILED, BOOKING_EXPIRED = "Accepted", "Provisioned", "Failed", "BookingExpired"

_CONSUMES = tuple(
    f"{prefix}/consume-provisioning-request" for prefix in ("autoscaling.x-k8s.io", "cluster-autoscaler.kubernetes.io")
)
_MOST_PODS = 16_384


class PodSet(Wire, frozen=True):
    pod_template_ref: wire.Reference
    count: int


class _RequestSpec(Wire, frozen=True):
    provisioning_class_name: str = ""
    pod_sets: tuple[PodSet, ...] = ()


class Request(Named, frozen=True):
    spec: _RequestSpec = _RequestSpec()
    status: wire.Conditions = wire.Conditions()

    def has(self, condition: str) -> bool:
        return self.status.condition(condition).status == "True"

    def stand_ins(self, pod_set: PodSet, template: "PodTemplate") -> list[wire.Pod]:
        """The pods that will come. Raises ValueError."""
        if not 0 < pod_set.count <= _MOST_PODS:
            raise ValueError(f"a pod set has {pod_set.count} pods, not from 1 to {_MOST_PODS}")
        own, source = self.metadata, template.template
        shared = replace(
            source.metadata,
            namespace=own.namespace,
            annotations={**source.metadata.annotations, _CONSUMES[0]: own.name},
            creation_timestamp=own.creation_timestamp,
            owner_references=(wire.Owner("ProvisioningRequest", own.name, controller=True),),
        )
        spec = replace(source.spec, scheduling_gates=(), preemption_policy="Never")
        names = (f"{template.metadata.name}-{index}" for index in range(pod_set.count))
        return [wire.Pod(replace(shared, name=name, uid=f"{own.uid}/{name}"), spec) for name in names]

    def with_condition(self, type_: str, status: bool, reason: str, message: str, now: float) -> object | None:
        """A patch of the status, or None if it says so already."""
        before = self.status.condition(type_)
        if (before.status, before.reason, before.message) == (str(status), reason, message):
            return None
        since = wire.seconds(before.last_transition_time) if before.status == str(status) else now
        kept = [each for each in self.status.conditions if each.type != type_]
        conditions = [
            *(_condition(each, wire.seconds(each.last_transition_time)) for each in kept),
            _condition(wire.Condition(type_, str(status), reason, message), since),
        ]
        return {"metadata": {"resourceVersion": self.metadata.resource_version}, "status": {"conditions": conditions}}


class PodTemplate(Named, frozen=True):
    template: wire.Pod = wire.Pod()


def consumed_request(annotations: Mapping[str, str]) -> str:
    return annotations.get(_CONSUMES[0]) or annotations.get(_CONSUMES[1], "")


def _condition(condition: wire.Condition, since: float) -> dict[str, str]:
    fields = {name: getattr(condition, name) for name in ("type", "status", "reason", "message")}
    return fields | {"lastTransitionTime": wire.timestamp(since)}
