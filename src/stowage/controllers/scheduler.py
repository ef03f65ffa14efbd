"""The scheduling loop: reserve in memory, hand over to the binder, and never wait for a write."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

import structlog

from stowage.controllers import metrics
from stowage.controllers.announcer import Announcer
from stowage.controllers.binder import Binder
from stowage.controllers.memory import Memory
from stowage.controllers.mirror import Mirror
from stowage.controllers.queue import Queue
from stowage.engine.diagnosis import diagnose
from stowage.formats import writes
from stowage.formats.objects.pods import PodRecord
from stowage.kube import paths
from stowage.kube.api import STRATEGIC_PATCH, Api, ApiError
from stowage.model.plan import EvictionReason, Preemption, Refusal
from stowage.model.pod import Placement, Pod
from stowage.model.reason import Change
from stowage.planning.preempt import awaiting, renominate
from stowage.planning.promises import keep_promises
from stowage.planning.schedule import admit, schedule

log = structlog.get_logger()

# The longest that deciding may keep watches, binds and the lease waiting.
_SLICE_SECONDS = 0.01
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 10.0
# In case a change that would have let a pod in went unnoticed, and to bring messages up to date.
_RETRY_ALL_SECONDS = 300.0


class Scheduler:
    """With no binder it is a dry run: it reserves and logs, and that is all."""

    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        memory: Memory,
        announcer: Announcer,
        binder: Binder | None,
        is_ours: Callable[[PodRecord], bool],
    ) -> None:
        self._api, self._mirror, self._memory, self._announcer = api, mirror, memory, announcer
        self._binder, self._is_ours = binder, is_ours
        self._cluster = mirror.cluster
        self._queue = Queue()
        self._changes = Change.NODE
        self._woken = asyncio.Event()
        self._failures: Counter[str] = Counter()
        self._tasks = asyncio.TaskGroup()
        mirror.pod_pending.connect(self._consider)
        mirror.pod_bound.connect(self._forget)
        mirror.pod_gone.connect(self._forget)
        mirror.changed.connect(self._changed)
        if binder:
            binder.failed.connect(self._back_off)

    def reconsider_all(self) -> None:
        for record in self._mirror.pending.values():
            self._consider(record)

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._retry_now_and_then())
            self.reconsider_all()
            while await self._woken.wait():
                self._woken.clear()
                self._work_for_a_slice()
                metrics.PENDING_PODS.set(self._queue.resting)
                await asyncio.sleep(0)

    async def _retry_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_ALL_SECONDS)
            self._changed(Change.NODE)

    def _consider(self, record: PodRecord) -> None:
        pod = record.pod
        if pod.nominated:
            renominate(self._cluster, pod, time.time())
        if self._is_ours(record) and not pod.gated:
            self._queue.push(pod)
            self._woken.set()
        else:
            self._queue.discard(pod.uid)

    def _forget(self, record: PodRecord) -> None:
        self._queue.discard(record.pod.uid)
        self._failures.pop(record.pod.uid, None)

    def _changed(self, change: Change) -> None:
        self._changes |= change
        if self._queue.resting:
            self._woken.set()

    def _back_off(self, pod: Pod) -> None:
        def retry() -> None:
            if record := self._mirror.pending.get(pod.uid):
                self._consider(record)

        if pod.uid in self._mirror.pending:
            delay = min(_FIRST_BACKOFF * 2 ** min(self._failures[pod.uid], 10), _LONGEST_BACKOFF)
            self._failures[pod.uid] += 1
            asyncio.get_running_loop().call_later(delay, retry)

    def _work_for_a_slice(self) -> None:
        changes, self._changes = self._changes, Change(0)
        if Change.NODE in changes:
            waiting = (each.pod for each in self._mirror.pending.values() if self._is_ours(each))
            for pod in keep_promises(self._cluster, self._memory.promises, waiting, time.time()):
                self._queue.push(pod)
        if changes:
            self._queue.wake(changes)
        deadline = time.monotonic() + _SLICE_SECONDS
        while next_up := self._queue.pop():
            pod, was_resting = next_up
            try:
                self._try(pod, was_resting)
            except Exception:  # After a restart the same pod would be there to end the process again.
                log.exception("a pod could not be scheduled", pod=pod.key)
                self._queue.admitted(pod)
                self._queue.rest(pod, Change.NODE, alone=True)
            if time.monotonic() > deadline:
                self._woken.set()
                return

    def _try(self, pod: Pod, was_resting: bool) -> None:
        record = self._mirror.pending.get(pod.uid)
        if record is None or not self._is_ours(record) or self._mirror.is_binding(pod.uid):
            self._queue.admitted(pod)
            return
        held = self._cluster.holds_for(pod)
        if not (was_resting or held or pod.nominated or self._changes) and (known := self._queue.standing_refusal(pod)):
            self._refuse(pod, known)
            return
        held_for_others = len(self._cluster.holds) - len(held)
        outcome = schedule(self._cluster, admit([pod]), time.time())
        if len(self._cluster.holds) - len(self._cluster.holds_for(pod)) < held_for_others:
            self._changed(Change.POD_LEFT)  # Those whose room it has taken must look again.
        if any(hold.id not in self._cluster.holds for hold in held):
            self._changed(Change.POD_LEFT)  # The pod may have left what was kept for it to others.
        for placement in outcome.placed:
            self._queue.admitted(pod)
            self._bind(placement)
        for preemption in outcome.preemptions:
            self._queue.admitted(pod)
            self._nominate(preemption)
        if outcome.unplaced:
            self._refuse(pod, diagnose(self._cluster, pod))

    def _refuse(self, pod: Pod, refusal: Refusal) -> None:
        reasons = frozenset(refusal.reasons)
        for each in self._queue.refuse(pod, refusal):
            self._announcer.waiting(each, refusal.message, reasons)

    def _bind(self, placement: Placement) -> None:
        if self._binder:
            self._binder.submit(placement)
        else:
            log.info("would bind", pod=placement.pod.key, node=placement.node)

    def _nominate(self, preemption: Preemption) -> None:
        pod, node = preemption.nominee.pod, preemption.nominee.node
        self._queue.rest(pod, Change.NODE | Change.POD_LEFT, alone=True)
        self._announcer.waiting(pod, awaiting(preemption.nominee), node, nominated=node)
        for victim in preemption.victims:
            log.info("preempting" if self._binder else "would preempt", pod=victim.pod.key, by=pod.key, node=node)
            if self._binder:
                self._tasks.create_task(self._preempt(victim.pod, pod, node))

    async def _preempt(self, victim: Pod, nominee: Pod, node: str) -> None:
        path, why = paths.pod(victim.key), f"Preempted by pod {nominee.uid} on node {node}"
        try:
            await self._api.patch(f"{path}/status", writes.preempted(victim, why, time.time()), STRATEGIC_PATCH)
            await self._api.delete(path, writes.only_this(victim))
        except ApiError as error:
            await asyncio.sleep(1)
            if (record := self._mirror.pods.get(victim.uid)) and not record.pod.terminating:
                log.warning("preemption failed", pod=victim.key, error=error.problem)
                self._cluster.add(record.placement)  # It is not leaving after all.
                self._changed(Change.POD_LEFT)
        else:
            metrics.EVICTIONS.labels(EvictionReason.PREEMPTED).inc()
            self._announcer.pod_event(victim, "Preempted", "Preempting", why)
