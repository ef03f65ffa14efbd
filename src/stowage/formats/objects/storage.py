"""Persistent volume claims, looked up in their volumes, classes and drivers."""

from collections import defaultdict
from collections.abc import Iterable

from stowage.formats.objects import wire
from stowage.formats.objects.constraints import label_selector, node_terms
from stowage.formats.objects.requests import amounts
from stowage.formats.objects.wire import Named, Strings, Wire
from stowage.model.selectors import NODE_NAME, Requirement, Selector, matches
from stowage.model.surroundings import Claim, Volume

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class _Phase(Wire, frozen=True):
    phase: str = ""


class _ClaimSpec(Wire, frozen=True):
    access_modes: tuple[str, ...] = ()
    resources: wire.Resources = wire.Resources()
    selector: wire.LabelSelector | None = None
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class PersistentVolumeClaim(Named, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()


class _Csi(Wire, frozen=True):
    driver: str = ""


class _VolumeAffinity(Wire, frozen=True):
    required: wire.NodeSelector | None = None


class _VolumeSpec(Wire, frozen=True):
    access_modes: tuple[str, ...] = ()
    capacity: Strings = {}
    claim_ref: wire.Metadata | None = None
    csi: _Csi = _Csi()
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(Named, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()


class _TopologyValues(Wire, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Wire, frozen=True):
    match_label_expressions: tuple[_TopologyValues, ...] = ()


class StorageClass(Named, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


class _DriverSpec(Wire, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Named, frozen=True):
    spec: _DriverSpec = _DriverSpec()


class CsiStorageCapacity(Named, frozen=True):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: str = "0"
    maximum_volume_size: str = ""


class _Count(Wire, frozen=True):
    count: int | None = None


class _NodeDriver(Wire, frozen=True):
    name: str
    allocatable: _Count = _Count()


class _CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Named, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        drivers = self.spec.drivers or ()
        return {each.name: each.allocatable.count for each in drivers if each.allocatable.count is not None}


class Storage:
    def __init__(
        self,
        volumes: Iterable[PersistentVolume],
        classes: Iterable[StorageClass],
        drivers: Iterable[CsiDriver],
        capacities: Iterable[CsiStorageCapacity],
    ) -> None:
        self._volumes = {each.metadata.name: each for each in volumes}
        self._classes = {each.metadata.name: each for each in classes}
        self._reports_capacity = {each.metadata.name for each in drivers if each.spec.storage_capacity}
        self._capacities = sorted(capacities, key=lambda each: each.metadata.key)
        self._unbound: defaultdict[str, list[PersistentVolume]] = defaultdict(list)
        for _, volume in sorted(self._volumes.items()):
            if volume.status.phase in ("", "Available") and not volume.metadata.deletion_timestamp:
                self._unbound[volume.spec.storage_class_name].append(volume)

    def look_up(self, claim: PersistentVolumeClaim) -> Claim:
        single_pod = "ReadWriteOncePod" in claim.spec.access_modes
        if claim.metadata.deletion_timestamp or claim.status.phase == "Lost":
            return Claim("is being deleted" if claim.metadata.deletion_timestamp else "has lost its volume")
        if claim.spec.volume_name:
            volume = self._volumes.get(claim.spec.volume_name)
            if volume is None or claim.status.phase == "Pending":
                return Claim(f"is waiting for volume {claim.spec.volume_name}")
            return Claim(nodes=_reach(volume), driver=volume.spec.csi.driver, single_pod=single_pod)
        class_ = self._classes.get(claim.spec.storage_class_name)
        if class_ is None or class_.volume_binding_mode != "WaitForFirstConsumer":
            return Claim("is not bound yet")
        nodes, candidates = self._provisionable(claim, class_), self._candidates(claim)
        if selected := claim.metadata.annotations.get(SELECTED_NODE):
            nodes, candidates = ((Requirement(NODE_NAME, "In", (selected,)),),), ()
        return Claim("", nodes, True, candidates, class_.provisioner, single_pod)

    def _provisionable(self, claim: PersistentVolumeClaim, class_: StorageClass) -> tuple[Selector, ...]:
        if class_.provisioner == _NO_PROVISIONER:
            return ()
        allowed = [
            tuple(Requirement(each.key, "In", each.values) for each in topology.match_label_expressions)
            for topology in class_.allowed_topologies
        ]
        roomy: list[Selector] = [()]
        if class_.provisioner in self._reports_capacity:
            roomy = [
                label_selector(each.node_topology)
                for each in self._capacities
                if each.storage_class_name == class_.metadata.name
                and _size({"storage": each.maximum_volume_size or each.capacity})
                >= _size(claim.spec.resources.requests)
            ]
        return tuple(topology + room for topology in allowed or [()] for room in roomy)

    def _candidates(self, claim: PersistentVolumeClaim) -> tuple[Volume, ...]:
        spec = claim.spec
        suitable = [
            volume
            for volume in self._unbound.get(spec.storage_class_name, ())
            if _size(volume.spec.capacity) >= _size(spec.resources.requests)
            and volume.spec.volume_mode == spec.volume_mode
            and set(spec.access_modes) <= set(volume.spec.access_modes)
            and (spec.selector is None or matches(label_selector(spec.selector), volume.metadata.labels))
        ]
        reserved = [each for each in suitable if each.spec.claim_ref and each.spec.claim_ref.key == claim.metadata.key]
        free = sorted(
            (each for each in suitable if not each.spec.claim_ref), key=lambda each: _size(each.spec.capacity)
        )
        return tuple(Volume(volume.metadata.name, _reach(volume)) for volume in reserved or free)


def _size(quantities: Strings) -> int:
    return amounts(quantities)["storage"]


def _reach(volume: PersistentVolume) -> tuple[Selector, ...]:
    terms = node_terms(volume.spec.node_affinity.required)
    for label, node_label in _ZONE_LABELS.items():
        if zones := volume.metadata.labels.get(label):
            # A node with no such label is taken to be in a cluster of one zone.
            either = (Requirement(node_label, "In", tuple(zones.split("__"))), Requirement(node_label, "DoesNotExist"))
            terms = tuple((*term, requirement) for term in terms for requirement in either)
    return terms
