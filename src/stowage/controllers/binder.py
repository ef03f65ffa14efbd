"""Bind pods: all nodes at once, but one shared-card pod at a time on each.

The kubelet does not tell a device plugin which pod it is starting. The plugin learns that from the node's
lock, so a second pod bound early would be given the first one's cards.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from stowage.controllers import metrics
from stowage.controllers.announcer import Announcer
from stowage.controllers.locks import LockSweeper, fence
from stowage.controllers.mirror import Mirror
from stowage.controllers.signal import Signal
from stowage.controllers.volumes import bind_volumes
from stowage.engine import fit
from stowage.formats import writes
from stowage.formats.hami import Handover
from stowage.formats.nvidia.pods import handover
from stowage.formats.objects.pods import PodRecord
from stowage.kube import paths
from stowage.kube.api import Api, ApiError
from stowage.kube.watch import version_of
from stowage.model.errors import ClusterError
from stowage.model.node import NodeState
from stowage.model.pod import Hold, Placement, Pod, Purpose

log = structlog.get_logger()

_RECHECK_SECONDS = 1.0
# A node whose lock has not moved for this long has a stuck plugin or kubelet, and its pods go elsewhere.
_JAMMED_SECONDS = 60.0


class _WithdrawnError(Exception):
    """The pod has gone, or its room has."""


@dataclass
class _Door:
    """The queue at one node's lock."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    touched: asyncio.Event = field(default_factory=asyncio.Event)
    # The last version of the node that we swapped against. Until the watch shows a later one, it is stale.
    spent_version: str = ""
    holding: bool = False
    jammed_by: str | None = None


class Binder:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        announcer: Announcer,
        requests: asyncio.Semaphore,
        is_ours: Callable[[PodRecord], bool],
    ) -> None:
        self._api, self._mirror, self._announcer, self._requests = api, mirror, announcer, requests
        self._is_ours = is_ours
        self._doors: dict[str, _Door] = {}
        self._queue: asyncio.Queue[Placement] = asyncio.Queue()
        self._sweeper = LockSweeper(
            api, mirror, is_ours, lambda node: node in self._doors and self._doors[node].holding
        )
        # A pod's room has been released, and it needs a node again.
        self.failed: Signal[Pod] = Signal()
        mirror.node_touched.connect(self._node_touched)

    def submit(self, placement: Placement) -> None:
        """The cluster must hold the room already. It is kept until the pod is seen bound, or is sure not to be."""
        self._queue.put_nowait(placement)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweeper.run())
            while True:
                tasks.create_task(self._attempt(Hold(await self._queue.get(), Purpose.BIND)))

    async def _attempt(self, hold: Hold) -> None:
        pod, node, started = hold.placement.pod, hold.placement.node, time.monotonic()
        try:
            await self._bind(hold)
        except (ClusterError, _WithdrawnError) as error:
            if not await self._turns_out_bound(hold):
                self._give_up(hold, error)
                return
        metrics.BINDS.labels("bound").inc()
        metrics.BIND_SECONDS.observe(time.monotonic() - started)
        log.info("bound", pod=pod.key, node=node, cards=[grant.device for grant in hold.placement.grants])
        self._announcer.pod_event(pod, "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}")

    async def _bind(self, hold: Hold) -> None:
        placement = hold.placement
        if placement.pod.claims:
            await bind_volumes(self._api, self._mirror, placement, lambda: hold.id in self._mirror.cluster.holds)
        node = self._mirror.cluster.nodes.get(placement.node)
        if placement.grants and node and any(card.shared for card in node.devices):
            door = self._doors.get(placement.node) or self._doors.setdefault(placement.node, _Door())
            async with door.turn:
                await self._bind_through_lock(hold, door)
        else:
            async with self._requests:
                await self._send_binding(placement, self._checked(hold).version, None)

    async def _bind_through_lock(self, hold: Hold, door: _Door) -> None:
        placement = hold.placement
        async with self._requests:
            record = self._checked(hold)
            labels = writes.labels(placement.pod, handover(placement, record.containers, time.time()).labels)
            version = version_of(await self._api.patch(paths.pod(placement.pod.key), labels))
        while True:
            await self._until_unlocked(hold, door)
            async with self._requests:
                self._checked(hold)
                lock, steps = self._mirror.locks[placement.node], handover(placement, record.containers, time.time())
                if lock.value is not None:
                    continue
                door.holding = True
                try:
                    if await self._swap_lock(placement.node, lock.version, steps, door):
                        await self._send_binding(placement, version, steps)
                        return
                finally:
                    door.holding = False

    async def _until_unlocked(self, hold: Hold, door: _Door) -> None:
        node, since = hold.placement.node, time.monotonic()
        while (lock := self._mirror.locks.get(node)) and (lock.value is not None or lock.version == door.spent_version):
            door.touched.clear()
            try:
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await door.touched.wait()
            except TimeoutError:
                if lock.value is not None and time.monotonic() - since > _JAMMED_SECONDS:
                    log.warning("node is avoided until its lock is released", node=node, lock=lock.value)
                    door.jammed_by = lock.value
                    self._mirror.override(node, NodeState.NOT_READY)
                self._checked(hold)

    async def _swap_lock(self, node: str, version: str, steps: Handover, door: _Door) -> bool:
        try:
            await self._api.patch(paths.node(node), writes.annotation_swap(version, steps.lock_key, steps.lock_value))
        except ApiError as error:
            if not error.conflict:
                raise
            door.spent_version = version
            return False
        door.spent_version = version
        return True

    async def _send_binding(self, placement: Placement, version: str, steps: Handover | None) -> None:
        body = writes.binding(placement, version, steps.annotations if steps else {})
        await self._api.create(f"{paths.pod(placement.pod.key)}/binding", body)

    def _checked(self, hold: Hold) -> PodRecord:
        """A pod can wait long enough for its node to be cordoned, or its card to fail."""
        record = self._mirror.pending.get(hold.placement.pod.uid)
        if record is None or not self._is_ours(record) or not fit.still_fits(self._mirror.cluster, hold):
            raise _WithdrawnError
        return record

    async def _turns_out_bound(self, hold: Hold) -> bool:
        """A failed request may have taken effect, or may yet. Find out for certain, however long that takes."""
        pod = hold.placement.pod
        while pod.uid in self._mirror.pending:
            with suppress(ClusterError):
                async with self._requests:
                    record = await fence(self._api, pod.key, pod.uid)
                return record is not None and record.node == hold.placement.node
            await asyncio.sleep(_RECHECK_SECONDS)
        return pod.uid in self._mirror.pods and self._mirror.pods[pod.uid].node == hold.placement.node

    def _give_up(self, hold: Hold, error: Exception) -> None:
        pod, node = hold.placement.pod, hold.placement.node
        metrics.BINDS.labels("failed").inc()
        if isinstance(error, ClusterError):
            log.warning("bind failed", pod=pod.key, node=node, error=error.problem)
            if not (isinstance(error, ApiError) and (error.conflict or error.gone)):
                self._announcer.pod_event(pod, "FailedScheduling", "Binding", error.problem, warning=True)
        self._mirror.release(hold.id)
        self._sweeper.suspect(node)
        self.failed(pod)

    def _node_touched(self, node: str) -> None:
        if door := self._doors.get(node):
            door.touched.set()
            lock = self._mirror.locks.get(node)
            if lock is None:
                del self._doors[node]
            elif door.jammed_by not in (None, lock.value):
                door.jammed_by = None
                self._mirror.override(node, None)
