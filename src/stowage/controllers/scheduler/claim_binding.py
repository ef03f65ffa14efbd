"""Get a pod's resource claims allocated and reserved, now that its node and its devices are known."""

import asyncio
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import replace

from stowage import engine
from stowage.apis.core import wire
from stowage.apis.dra import writes
from stowage.apis.dra.claims import allocation_of
from stowage.apis.dra.objects import ResourceClaim
from stowage.controllers import metrics
from stowage.controllers.runtime import Manager
from stowage.controllers.scheduler.claim_writer import ClaimWriter
from stowage.controllers.scheduler.other_allocators import OtherAllocators
from stowage.kube import paths
from stowage.kube.api import ApiError
from stowage.kube.listing import version_of
from stowage.model.dra import Allocation, ClaimReference, DeviceClaim, StandingAllocation
from stowage.model.errors import ClusterError
from stowage.model.pod import Placement, Pod
from stowage.tasks import wait_until

log = structlog.get_logger()

# How long a driver has to meet a device's binding conditions.
_BINDING_SECONDS = 600
# How often to ask whether the pod still wants this node.
_RECHECK_SECONDS = 1.0
_RETRY_SECONDS = 5.0
# More would only queue their writes in front of the Bindings of those that are done.
_CONCURRENT_CLAIMS = 64


class ClaimBinder:
    """An allocation that a failed bind leaves behind ties its pod to that node, until it is refused there."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._cache, self._claims = manager, manager.cache, manager.store.resource_claims
        self._writer, self._others = ClaimWriter(manager), OtherAllocators(manager)
        self._turns = asyncio.Semaphore(_CONCURRENT_CLAIMS)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._releasing: set[str] = set()

    async def bind(self, placement: Placement, check_wanted: Callable[[], object]) -> None:
        """Returns once the devices are ready. Raises ClusterError, or what `check_wanted` does, if they will not be."""
        pod = placement.pod
        claims = list(zip(pod.device_claims, pod.shape.demand.claims, placement.allocations, strict=True))
        for reference, asked, allocation in claims:
            async with self._lock(reference.key), self._turns:
                check_wanted()
                if not reference.name:
                    await self._stand_in(pod, reference, asked, allocation)
                if allocation:
                    await self._reserve(placement, reference, allocation)
        if not (keys := [reference.key for reference, _, allocation in claims if allocation]):
            return
        await self._others.wait_out(placement)
        problems = [await self._why_not_ready(key, check_wanted) for key in keys]
        if (clashing := engine.overcommitted(self._cache.cluster, placement)) and not self._is_in_use(keys):
            metrics.DEVICE_CLASHES.inc()
            problems.append(f"device {clashing[0]} was allocated to another claim at the same time")
        if problem := next(filter(None, problems), ""):
            await self._release(pod, lambda: True)
            raise ClusterError(problem)
        if not all(_is_reserved(self._claims.get(key), pod) for key in keys):
            raise ClusterError(f"a ResourceClaim of {pod.key} was cleared while it was being bound")

    def release_if_stuck(self, pod: Pod) -> None:
        """Call for a pod that fits nowhere. It may elsewhere, without the devices that nobody but it has reserved."""
        if pod.uid not in self._releasing and any(
            _may_release(self._claims.get(it.key), pod) for it in pod.device_claims
        ):
            self._releasing.add(pod.uid)
            self._manager.spawn(self._release_while_pending(pod))

    async def _release_while_pending(self, pod: Pod) -> None:
        def is_waiting() -> bool:
            return pod.uid in self._cache.pending and not self._cache.is_binding(pod.uid)

        while is_waiting():
            try:
                await self._release(pod, is_waiting)
                break
            except ApiError as error:
                log.warning("a claim was not released", pod=pod.key, error=error.problem)
                await asyncio.sleep(_RETRY_SECONDS)
        self._releasing.discard(pod.uid)

    async def _release(self, pod: Pod, is_due: Callable[[], bool]) -> None:
        for key in (each.key for each in pod.device_claims):
            async with self._lock(key):
                if (claim := self._claims.get(key)) and _may_release(claim, pod) and is_due():
                    await self._writer.release(claim, pod)
                    log.info("released", claim=key, pod=pod.key)

    async def _reserve(self, placement: Placement, reference: ClaimReference, allocation: Allocation) -> None:
        pod, key, cluster = placement.pod, reference.key, self._cache.cluster
        if not (claim := self._claims.get(key)):
            raise ClusterError(f"ResourceClaim {key} has been deleted")
        if existing := allocation_of(claim):
            if existing.devices != allocation.devices:
                raise ClusterError(f"ResourceClaim {key} has been allocated other devices meanwhile")
            if not _is_reserved(claim, pod):
                await self._writer.reserve(claim, pod, None)
            return
        if not {each.request for each in allocation.devices} <= claim.spec.devices.request_names:
            if not reference.name:  # It was made for a node whose plugins served other resources.
                await self._writer.delete(claim)
            raise ClusterError(f"ResourceClaim {key} no longer has the requests that were planned for")
        classes, now = self._manager.store.device_classes.objects, self._manager.clock.now()
        result = writes.allocation_result(allocation, claim, classes, cluster.claims.device, now)
        # The pod's hold goes when the pod does, but a write that has been sent may still take these devices.
        cluster.set_standing(in_flight := f"{key} (being written)", StandingAllocation(key, allocation))
        try:
            if taken := engine.overcommitted(cluster, replace(placement, allocations=(allocation,))):
                raise ClusterError(f"device {taken[0]} is still allocated to another claim")
            await self._writer.reserve(claim, pod, result)
        finally:
            self._cache.set_standing(in_flight, None)

    async def _stand_in(
        self, pod: Pod, reference: ClaimReference, asked: DeviceClaim, allocation: Allocation | None
    ) -> None:
        """Make the claim for a pod's extended resources, and say in its status which container gets what."""
        record, name = self._manager.store.pods.get(pod.key), reference.key.partition("/")[2]
        if not (record and (allocation or any(not each.name for each in record.pod.device_claims))):
            return  # Device plugins serve them all, as they did at any earlier attempt.
        if allocation and not self._claims.get(reference.key):
            await self._writer.create(reference.key, writes.extended_claim(pod, name, asked, allocation))
        used = {each.request for each in allocation.devices} if allocation else ()
        status = writes.extended_claim_status(pod, name, (each for each in record.extended if each.request in used))
        async with self._manager.write_slots:
            version = version_of(await self._manager.api.patch(f"{paths.pod(pod.key)}/status", status))

        def is_shown() -> bool:
            latest = self._cache.pending.get(pod.uid)
            return not latest or int(latest.version) >= int(version)

        # The Binding names a version of the pod.
        await wait_until(is_shown, self._manager.store.pods.changed, seconds=_RETRY_SECONDS)

    async def _why_not_ready(self, key: str, check_wanted: Callable[[], object]) -> str:
        """Wait for the binding conditions of a claim's devices."""
        clock, began = self._manager.clock, self._manager.clock.now()
        while (claim := self._claims.get(key)) and claim.status.allocation:
            unmet, failed = claim.status.binding_conditions()
            if failed:
                return f"the driver reports {failed[0]} for a device of ResourceClaim {key}"
            if not unmet:
                break
            check_wanted()
            if clock.now() >= (wire.seconds(claim.status.allocation.allocation_timestamp) or began) + _BINDING_SECONDS:
                return f"the driver did not report {unmet[0]} for ResourceClaim {key} within {_BINDING_SECONDS} s"
            await self._writer.until(key, partial(self._has_changed, claim), _RECHECK_SECONDS)
        return ""

    def _has_changed(self, claim: ResourceClaim) -> bool:
        return self._claims.get(claim.metadata.key) is not claim

    def _is_in_use(self, keys: list[str]) -> bool:
        """Whether bound pods have all these claims, so that giving way would mend nothing."""
        return all(any(each.node for each in self._manager.state.devices.users_of(key)) for key in keys)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def fence_claims(manager: Manager) -> None:
    """Void what the last leader may have sent to the claims of waiting pods, and learn what it did write."""
    claims, names = manager.store.resource_claims, manager.config.scheduler.names
    pods = (each.pod for each in manager.cache.pending.values() if each.pod.scheduler in names)
    keys = sorted({reference.key for pod in pods for reference in pod.device_claims})
    # The finalizer is written before anything else is sent.
    begun = [claim for key in keys if (claim := claims.get(key)) and writes.FINALIZER in claim.metadata.finalizers]
    if begun:
        writer = ClaimWriter(manager)
        await asyncio.gather(*(writer.fence(claim, claim.metadata.resource_version) for claim in begun))
        await manager.informers.catch_up(claims)


def _is_reserved(claim: ResourceClaim | None, pod: Pod) -> bool:
    return claim is not None and any(each.uid == pod.uid for each in claim.status.reserved_for)


def _may_release(claim: ResourceClaim | None, pod: Pod) -> bool:
    return bool(claim and claim.status.allocation and (_is_reserved(claim, pod) or not claim.status.reserved_for))
