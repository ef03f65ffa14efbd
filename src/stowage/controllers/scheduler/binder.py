"""Bind pods: all nodes at once, but one shared-card pod at a time on each.

The kubelet does not tell a device plugin which pod it is starting. The plugin learns that from the node's
lock, so a second pod bound early would be given the first one's cards.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import structlog

from stowage import engine
from stowage.apis.core import writes
from stowage.apis.core.pods import PodRecord
from stowage.apis.koordinator import batch
from stowage.apis.stowage import runtime_hooks
from stowage.apis.vendors.base import BindSteps
from stowage.apis.vendors.registry import vendors_of
from stowage.controllers import metrics
from stowage.controllers.runtime import Manager
from stowage.controllers.scheduler.claim_binding import ClaimBinder
from stowage.controllers.scheduler.fence import fence
from stowage.controllers.scheduler.lock_sweeper import LockSweeper
from stowage.controllers.scheduler.node_lock_queue import NodeLockQueue
from stowage.controllers.scheduler.volume_binding import bind_volumes
from stowage.kube import paths
from stowage.kube.api import STRATEGIC_PATCH, ApiError
from stowage.kube.listing import version_of
from stowage.model.errors import ClusterError
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.model.signal import Signal

log = structlog.get_logger()

_RETRY_SECONDS = 1.0


class _WithdrawnError(Exception):
    """The pod has gone or changed, or its room has."""


@dataclass(slots=True)
class _Attempt:
    """How far a bind has come, which decides what it takes to undo it."""

    hold: Hold
    labelled: bool = False
    # The only version of the pod that the Binding can apply to.
    version: str = ""
    lock_value: str = ""
    binding_in_doubt: bool = False


class Binder:
    def __init__(self, manager: Manager, is_ours: Callable[[PodRecord], bool]) -> None:
        self._manager, self._api, self._cache, self._clock = manager, manager.api, manager.cache, manager.clock
        self._is_ours, self._vendors = is_ours, vendors_of(manager.config.hami)
        self._lock_queues: dict[str, NodeLockQueue] = {}
        self._sweeper = manager.start(LockSweeper(manager, is_ours, self._holds_lock))
        self.claims = ClaimBinder(manager)
        # A pod's room has been released, and it needs a node again.
        self.failed: Signal[Pod] = Signal()
        self._cache.node_updated.connect(self._node_updated)

    def submit(self, placement: Placement) -> None:
        """The cluster must hold the room already. It is kept until the pod is seen bound, or is sure not to be."""
        self._manager.spawn(self._bind_or_give_up(Hold(placement, Purpose.BIND)))

    async def _bind_or_give_up(self, hold: Hold) -> None:
        pod, node, started = hold.placement.pod, hold.placement.node, self._clock.monotonic()
        attempt = _Attempt(hold)
        try:
            await self._bind(attempt)
        except (ClusterError, _WithdrawnError) as error:
            self._give_up(attempt, error)
            return
        metrics.BINDS.labels("bound").inc()
        metrics.BIND_SECONDS.observe(self._clock.monotonic() - started)
        claimed = (each.id[2] for allocation in hold.placement.allocations if allocation for each in allocation.devices)
        log.info("bound", pod=pod.key, node=node, cards=[*(grant.device for grant in hold.placement.grants), *claimed])
        self._manager.events.pod_event(pod, "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    async def _bind(self, attempt: _Attempt) -> None:
        """Returns if the pod is bound, and raises only once it is sure not to be."""
        # A wait that is cut short ends the attempt, even if the node is fit again a moment later.
        placement, check_wanted = attempt.hold.placement, partial(self._checked, attempt.hold)
        if placement.pod.claims:
            await bind_volumes(self._manager, placement, check_wanted)
        if placement.allocations:
            await self.claims.bind(placement, check_wanted)
        steps = self._bind_steps(attempt.hold)
        lock_queue = self._lock_queue_of(placement.node) if steps and steps.lock_key else None
        async with lock_queue.turn() if lock_queue else nullcontext():
            try:
                if steps:
                    await self._mark(attempt, steps)
                await (self._bind_under_lock(lock_queue, attempt) if lock_queue else self._bind_directly(attempt))
            except (ApiError, _WithdrawnError):
                if not await self._turns_out_bound(attempt):
                    raise

    async def _mark(self, attempt: _Attempt, steps: BindSteps) -> None:
        pod, node = attempt.hold.placement.pod, attempt.hold.placement.node
        async with self._manager.write_slots:
            mark = writes.mark(self._still_ours(pod).version, node, steps)
            attempt.version = version_of(await self._api.patch(f"{paths.pod(pod.key)}/status", mark, STRATEGIC_PATCH))
            attempt.labelled = True

    async def _bind_directly(self, attempt: _Attempt) -> None:
        async with self._manager.write_slots:
            record, steps = self._checked(attempt.hold), self._bind_steps(attempt.hold)
            if bool(steps) != attempt.labelled or (steps and steps.lock_key):
                raise _WithdrawnError  # The node has another plugin than it had a moment ago.
            attempt.version = attempt.version or record.version
            await self._send_binding(attempt, steps.annotations if steps else {})

    async def _bind_under_lock(self, lock_queue: NodeLockQueue, attempt: _Attempt) -> None:
        hold = attempt.hold
        while await lock_queue.until_unlocked(lambda: self._is_wanted(hold)):
            async with self._manager.write_slots:
                # The lock is swapped against the version of the node that this check sees.
                self._checked(hold)
                if not ((steps := self._bind_steps(hold)) and steps.lock_key):
                    break
                attempt.lock_value = steps.lock_value
                self._sweeper.taking(hold.placement.node)
                if await lock_queue.try_to_lock(steps):
                    await self._send_binding(attempt, steps.annotations)
                    return
        raise _WithdrawnError

    def _bind_steps(self, hold: Hold) -> BindSteps | None:
        placement = hold.placement
        if not (placement.grants or placement.pinning):
            return None
        node, record = self._cache.cluster.nodes.get(placement.node), self._still_ours(placement.pod)
        if node is None or not {card.id for card in node.devices}.issuperset(it.device for it in placement.grants):
            raise _WithdrawnError
        return self._vendors.bind_steps(placement, node, record.containers, self._clock.now())

    async def _send_binding(self, attempt: _Attempt, annotations: Mapping[str, str]) -> None:
        placement = attempt.hold.placement
        annotations = {**annotations, **batch.bind_annotations(placement.pod, self._clock.now())}
        if node := self._cache.cluster.nodes.get(placement.node):
            annotations |= runtime_hooks.bind_annotations(placement, node)
        body = writes.binding(placement, attempt.version, annotations)
        try:
            await self._api.create(f"{paths.pod(placement.pod.key)}/binding", body)
        except ApiError as error:
            attempt.binding_in_doubt = error.in_doubt
            raise

    def _still_ours(self, pod: Pod) -> PodRecord:
        record = self._cache.pending.get(pod.uid)
        if record is None or record.pod.shape != pod.shape or record.pod.unsupported or not self._is_ours(record):
            raise _WithdrawnError
        if record.pod.device_claims != pod.device_claims:
            raise _WithdrawnError  # A claim was deleted, and has been made anew.
        return record

    def _checked(self, hold: Hold) -> PodRecord:
        """A pod can wait long enough to be edited, or for its node to be cordoned or its card to fail."""
        record = self._still_ours(hold.placement.pod)
        if not engine.still_fits(self._cache.cluster, hold):
            raise _WithdrawnError
        return record

    def _is_wanted(self, hold: Hold) -> bool:
        try:
            self._checked(hold)
        except _WithdrawnError:
            return False
        return True

    async def _turns_out_bound(self, attempt: _Attempt) -> bool:
        """Undo what was written. A Binding that may yet take effect is voided, however long that takes."""
        pod, node = attempt.hold.placement.pod, attempt.hold.placement.node
        if not (attempt.labelled or attempt.binding_in_doubt):
            return False
        while pod.uid in self._cache.pending:
            try:
                async with self._manager.write_slots:
                    record = await fence(self._api, pod, attempt.version, is_marked=attempt.labelled)
                attempt.binding_in_doubt &= record is None
                return record is not None and record.node == node
            except ApiError:
                if not attempt.binding_in_doubt:
                    return False
            await asyncio.sleep(_RETRY_SECONDS)
        return pod.uid in self._cache.pods and self._cache.pods[pod.uid].node == node

    def _give_up(self, attempt: _Attempt, error: Exception) -> None:
        hold = attempt.hold
        pod, node = hold.placement.pod, hold.placement.node
        metrics.BINDS.labels("failed").inc()
        if isinstance(error, ClusterError):
            log.warning("bind failed", pod=pod.key, node=node, error=error.problem)
            if not (isinstance(error, ApiError) and (error.conflict or error.gone)):
                self._manager.events.pod_event(pod, "FailedScheduling", "Binding", error.problem, warning=True)
        self._cache.release(hold.id)
        self._sweeper.bind_failed(node, "" if attempt.binding_in_doubt else attempt.lock_value)
        self.failed(pod)

    def _lock_queue_of(self, node: str) -> NodeLockQueue:
        if node not in self._lock_queues:
            self._lock_queues[node] = NodeLockQueue(self._manager, node)
        return self._lock_queues[node]

    def _holds_lock(self, node: str) -> bool:
        return node in self._lock_queues and self._lock_queues[node].holding

    def _node_updated(self, node: str) -> None:
        if lock_queue := self._lock_queues.get(node):
            lock_queue.node_updated()
            if lock_queue.gone:
                del self._lock_queues[node]
