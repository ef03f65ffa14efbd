"""The scheduling loop: reserve in memory, hand over to the binder, and never wait for a write."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import structlog

from stowage import engine
from stowage.apis.core.pods import PodRecord
from stowage.controllers import metrics
from stowage.controllers.disruption.eviction import delete_pod
from stowage.controllers.pod_conditions import PodConditions
from stowage.controllers.runtime import Manager, SingletonController
from stowage.controllers.scheduler.binder import Binder
from stowage.controllers.scheduler.large_gangs import LargeGangs
from stowage.controllers.scheduler.lock_sweeper import ADMISSION_SECONDS, owners_of_orphaned_locks
from stowage.controllers.scheduler.scheduling_queue import SchedulingQueue
from stowage.engine import within_min
from stowage.kube.api import ApiError
from stowage.model.plan import EvictionReason, Preemption, Refusal
from stowage.model.pod import Hold, Placement, Pod, Purpose, Unit
from stowage.model.reason import Change
from stowage.planning.preemption.nomination import nomination_message, renominate
from stowage.planning.scheduling.place_pod import has_held_room, holds_of
from stowage.planning.scheduling.promises import keep_promises
from stowage.planning.scheduling.quota_lending import lend_unused_quota
from stowage.planning.scheduling.schedule import Outcome, schedule
from stowage.planning.scheduling.starvation import starvation_state
from stowage.planning.scheduling.units import equivalence_key, gang_group_of, is_partly_bound, scheduling_units

log = structlog.get_logger()

# The longest that deciding may keep watches, binds and the lease waiting.
_SLICE_SECONDS = 0.01
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 10.0
# In case a change that would have let a pod in went unnoticed, and to bring messages up to date.
_RETRY_ALL_SECONDS = 300.0
# Trying a large gang is dear. One that is refused waits this many times as long as it took, so others get the CPU.
_GANG_BACKOFF_FACTOR = 4
# The key under which lending quota is paced, as a gang is.
_LENDING = "lending"
# How long the watch gets to show that a deletion which seemed to fail took effect.
_LOST_REPLY_SECONDS = 1.0
_ROOM = Change.NODE | Change.POD_LEFT


class Scheduler(SingletonController):
    """With no binder it is a dry run: it reserves and logs, and that is all."""

    def __init__(
        self, manager: Manager, conditions: PodConditions, binder: Binder | None, is_ours: Callable[[PodRecord], bool]
    ) -> None:
        super().__init__(manager.clock)
        self._manager, self._cache, self._cluster = manager, manager.cache, manager.cache.cluster
        self._conditions, self._binder, self._is_ours = conditions, binder, is_ours
        self._queue = SchedulingQueue(
            is_urgent=lambda pod: is_partly_bound(self._cluster, pod.batch.gang),
            is_within_min=lambda pod: bool(within_min(self._cluster, [pod])),
        )
        # What has happened since unschedulable pods were last considered.
        self._changes = Change(0)
        # Where each member of a gang, and each pod that had room held, is being bound.
        self._kept_places: dict[str, Placement] = {}
        self._large_gangs = LargeGangs(manager, self._is_waiting, self._nominate)
        self._may_lend = False
        self._failed_binds: Counter[str] = Counter()
        self._bind_retries = self.timers(self._reconsider)
        # The keys of pods that went before their device plugin was called. That call may still come, and finds its pod
        # by name, so it would use up the cards of a successor of that name on any node.
        self._unserved = self.timers(self._consider_successor)
        for key in owners_of_orphaned_locks(self._cache):  # They may have gone under the last leader.
            self._unserved.set(key, ADMISSION_SECONDS)
        # Both are keyed as the queue's classes are.
        self._not_before: dict[Hashable, float] = {}
        self._activations = self.timers(self._activate)
        self._retry_all = self.timers(self._changed)
        self._cache.pod_pending.connect(self._consider)
        self._cache.pod_bound.connect(self._bound)
        self._cache.pod_gone.connect(self._gone)
        self._cache.changed.connect(self._changed)
        if binder:
            binder.failed.connect(self._back_off)
        self.reconsider_all(None)

    def reconsider_all(self, _: None) -> None:
        self._changes |= Change.NODE  # Pods that have only now become ours may have been promised a node.
        for record in self._cache.pending.values():
            self._consider(record)

    async def reconcile(self, _: None) -> None:
        self._schedule_for_a_slice()
        metrics.PENDING_PODS.set(self._queue.unschedulable_count)
        if self._queue.unschedulable_count:
            self._retry_all.set(Change.NODE, _RETRY_ALL_SECONDS)

    def _reconsider(self, uid: str) -> None:
        if record := self._cache.pending.get(uid):
            self._consider(record)

    def _consider_successor(self, key: str) -> None:
        if record := self._cache.store.pods.get(key):
            self._reconsider(record.pod.uid)

    def _consider(self, record: PodRecord) -> None:
        pod = record.pod
        is_anothers = pod.scheduler not in self._cache.config.scheduler.names
        if is_anothers and self._conditions.message_for(pod.uid):
            self._conditions.unschedulable(pod, Refusal({}, f"Handed over to the scheduler {pod.scheduler}."))
        if pod.nominated:
            renominate(self._cluster, pod, self.clock.now())
        elif is_anothers:
            self._cache.release(Purpose.NOMINATION.hold_id(pod.uid))
        if self._is_ours(record) and not (pod.gated or pod.awaits_claims):
            self._queue.push(pod)
            self.enqueue(None)
        else:
            self._queue.discard(pod.uid)

    def _forget(self, record: PodRecord) -> None:
        self._queue.discard(record.pod.uid)
        metrics.PENDING_PODS.set(self._queue.unschedulable_count)
        self._failed_binds.pop(record.pod.uid, None)
        self._kept_places.pop(record.pod.uid, None)

    def _gone(self, record: PodRecord) -> None:
        self._forget(record)
        if record.node and record.grants and not (record.served or record.started or record.finished):
            self._unserved.set(record.pod.key, ADMISSION_SECONDS)

    def _bound(self, record: PodRecord) -> None:
        self._forget(record)
        if record.pod.scheduler in self._manager.config.scheduler.names:
            metrics.POD_WAIT_SECONDS.observe(max(self.clock.now() - record.pod.created, 0))

    def _activate(self, key: Hashable) -> None:
        self._queue.activate(key)
        self.enqueue(None)

    def _is_backed_off(self, key: Hashable) -> bool:
        """If so, it is activated when that ends."""
        if (seconds := self._not_before.get(key, 0) - self.clock.monotonic()) > 0:
            self._activations.set(key, seconds)
        return seconds > 0

    def _start_backoff(self, key: Hashable, began: float) -> None:
        now = self.clock.monotonic()
        self._not_before = {other: moment for other, moment in self._not_before.items() if moment > now}
        self._not_before[key] = now + _GANG_BACKOFF_FACTOR * (now - began)

    def _changed(self, change: Change) -> None:
        self._changes |= change
        if self._queue.unschedulable_count:
            self.enqueue(None)

    def _back_off(self, pod: Pod) -> None:
        if pod.uid in self._cache.pending:
            delay = min(_FIRST_BACKOFF * 2 ** min(self._failed_binds[pod.uid], 10), _LONGEST_BACKOFF)
            self._failed_binds[pod.uid] += 1
            self._bind_retries.set(pod.uid, delay)
            # The rest of its gang is being bound, or the room was meant for it, so nobody may slip in meanwhile.
            with self._cluster.accounts.assuming_shares({}):
                if (place := self._kept_places.pop(pod.uid, None)) and engine.confirm(self._cluster, place):
                    self._cluster.hold(Hold(place, Purpose.PROMISE, self.clock.now() + 2 * _LONGEST_BACKOFF))

    def _schedule_for_a_slice(self) -> None:
        self._cache.sync_if_urgent()
        changes, self._changes = self._changes, Change(0)
        if Change.NODE in changes:
            waiting = (each.pod for each in self._cache.pending.values() if self._is_ours(each))
            for pod in keep_promises(self._cluster, self._cache.state.promises, waiting, self.clock.now()):
                self._queue.push(pod)
        if changes:
            self._queue.activate_for(changes)
        deadline = self.clock.monotonic() + _SLICE_SECONDS
        while next_up := self._queue.pop():
            pod, was_refused = next_up
            try:
                with metrics.SCHEDULE_SECONDS.time():
                    self._try(pod, was_refused)
            except Exception:  # After a restart the same pod would be there to end the process again.
                log.exception("a pod could not be scheduled", pod=pod.key)
                self._queue.scheduled(pod)
                self._queue.add_unschedulable(pod, Change.NODE, alone=True)
            if self.clock.monotonic() > deadline:
                self.enqueue(None)
                return
        if self._may_lend:
            try:
                self._lend()
            except Exception:
                log.exception("idle quota could not be lent")

    def _try(self, pod: Pod, was_refused: bool) -> None:
        if not self._may_bind(pod.uid):
            self._queue.scheduled(pod)
            return
        if pod.batch.gang:
            self._try_gang(pod.batch.gang)
            return
        alone = bool(pod.nominated) or has_held_room(self._cluster, pod)
        if not (was_refused or alone or self._changes) and (known := self._queue.known_refusal(pod)):
            self._refuse(pod, known, alone=False)
            return
        outcome = self._decide([pod], [Unit((pod,))])
        for preemption in outcome.preemptions:
            self._queue.scheduled(pod)
            self._queue.add_unschedulable(preemption.nominee.pod, _ROOM, alone=True)
        if outcome.unplaced:
            self._refuse(pod, outcome.refusal(self._cluster, pod), alone=alone)

    def _try_gang(self, gang: str) -> None:
        """Its whole group is tried at once, and waits together."""
        cache, cluster, began = self._cache, self._cluster, self.clock.monotonic()
        samples = (cache.pods[next(iter(uids))].pod for uids in cache.gangs.values())
        names = gang_group_of(gang, list(filter(None, map(cluster.gang_of, samples))))
        members = (uid for name in names for uid in cache.gangs.get(name, ()))
        pods, key = [cache.pods[uid].pod for uid in members if self._is_waiting(uid)], ("gang", *names)
        if retry := max((self._bind_retries.seconds_until(pod.uid) for pod in pods), default=0):
            self._activations.set(key, retry)
        if retry or self._large_gangs.is_deciding(key) or self._is_backed_off(key):
            for pod in pods:
                self._queue.add_unschedulable(pod, Change(0), key=key)
            return
        units = scheduling_units(cluster, pods)
        if not self._large_gangs.takes(key, units):
            self._queue_gang(key, units, began, self._decide(pods, units))
            return
        # Free room cannot wait, or lesser pods would take it. Room that is nominated is safe.
        is_nominated = holds_of(cluster, units[0], Purpose.NOMINATION)
        if not is_nominated and (outcome := self._decide(pods, units, only_free_room=True)).placed:
            self._queue_gang(key, units, began, outcome)
            return
        for pod in pods:
            self._queue.add_unschedulable(pod, _ROOM | Change.CONTEXT, key=key)
        self._large_gangs.decide(key, units[0], partial(self._large_gang_decided, key, units, began))

    def _large_gang_decided(
        self, key: Hashable, units: Sequence[Unit], began: float, outcome: Outcome, again: bool
    ) -> None:
        outcome.preemptions = [each for each in outcome.preemptions if self._is_waiting(each.nominee.pod.uid)]
        outcome.unplaced = [pod for pod in outcome.unplaced if self._is_waiting(pod.uid)]
        self._queue_gang(key, units, began, outcome)
        if again:
            self._activate(key)

    def _queue_gang(self, key: Hashable, units: Sequence[Unit], began: float, outcome: Outcome) -> None:
        """Queue the members that wait."""
        cluster, refusals = self._cluster, {}
        for preemption in outcome.preemptions:
            self._queue.add_unschedulable(preemption.nominee.pod, _ROOM, key=key)
        for pod in outcome.unplaced:
            if (kind := equivalence_key(pod)) not in refusals:
                refusals[kind] = outcome.refusal(cluster, pod)
            # Its PodGroup may change, or a member go.
            self._queue.add_unschedulable(pod, refusals[kind].cured_by | Change.CONTEXT, key=key)
            self._report(pod, refusals[kind])
        self._kept_places |= {each.pod.uid: each for each in outcome.placed if not each.pod.batch.stands_for}
        if outcome.unplaced or outcome.preemptions:
            self._start_backoff(key, began)
        for unit in (each for each in units if each.gangs and not each.obstacle and outcome.unplaced):
            now = self.clock.now()
            self._activations.set(key, min(starvation_state(cluster, unit, now)[1] - now, 3600))

    def _is_waiting(self, uid: str) -> bool:
        record = self._cache.pending.get(uid)
        if record is None or record.pod.gated or record.pod.awaits_claims or record.pod.key in self._unserved:
            return False
        return self._is_ours(record) and not self._cache.is_binding(uid)

    def _may_bind(self, uid: str) -> bool:
        """After a failed bind a pod is queued again when its back-off ends. Nothing else may bring that forward."""
        return self._is_waiting(uid) and uid not in self._bind_retries

    def _decide(self, pods: Sequence[Pod], units: Sequence[Unit], *, only_free_room: bool = False) -> Outcome:
        """Act on what is placed or nominated. The caller queues those that wait."""
        cluster = self._cluster
        held = {hold.id: hold.placement for pod in pods for hold in cluster.holds_for(pod)}
        held_for_others = len(cluster.holds) - len(held)
        outcome = schedule(cluster, units, self.clock.now(), only_free_room=only_free_room)
        now_held = {hold.id: hold.placement for pod in pods for hold in cluster.holds_for(pod)}
        # Those whose room they have taken must look again, and so may others if they have left what was theirs.
        if len(cluster.holds) - len(now_held) < held_for_others or any(now_held.get(it) != held[it] for it in held):
            self._changed(Change.POD_LEFT)
        for placement in outcome.placed:
            self._queue.scheduled(placement.pod)
            if held and not placement.pod.batch.stands_for:
                self._kept_places[placement.pod.uid] = placement
            self._bind(placement)
        for preemption in outcome.preemptions:
            self._nominate(preemption)
        return outcome

    def _refuse(self, pod: Pod, refusal: Refusal, *, alone: bool) -> None:
        for each in self._queue.refuse(pod, refusal, alone=alone):
            self._report(each, refusal)

    def _report(self, pod: Pod, refusal: Refusal) -> None:
        self._conditions.unschedulable(pod, refusal)
        if self._binder and pod.device_claims:
            self._binder.claims.release_if_stuck(pod)
        self._may_lend |= bool(self._cluster.accounts.name_of(pod))

    def _lend(self) -> None:
        """Only once every pod has had its turn is it known which shares are of no use to their teams."""
        if self._is_backed_off(_LENDING):
            return
        began, self._may_lend = self.clock.monotonic(), False
        for placement in lend_unused_quota(self._cluster, lambda pod: self._may_bind(pod.uid)):
            self._queue.scheduled(placement.pod)
            self._kept_places[placement.pod.uid] = placement
            self._bind(placement)
        self._start_backoff(_LENDING, began)

    def _bind(self, placement: Placement) -> None:
        if name := placement.pod.batch.stands_for:
            log.info("reserved" if self._binder else "would reserve", reservation=name, node=placement.node)
            self._cache.reservation_placed(placement.pod.uid)
        elif self._binder:
            self._binder.submit(placement)
        else:
            log.info("would bind", pod=placement.pod.key, node=placement.node)

    def _nominate(self, preemption: Preemption) -> None:
        pod, node = preemption.nominee.pod, preemption.nominee.node
        self._conditions.nominated(pod, node, nomination_message(preemption.nominee))
        for victim in preemption.victims:
            log.info("preempting" if self._binder else "would preempt", pod=victim.pod.key, by=pod.key, node=node)
            if self._binder:
                self._manager.spawn(self._preempt(preemption, victim))

    async def _preempt(self, preemption: Preemption, victim: Placement) -> None:
        cache, pod, nominee, reason = self._cache, victim.pod, preemption.nominee, preemption.reason_for(victim)
        why = f"Preempted by pod {nominee.pod.uid} on node {nominee.node}"
        if reason is EvictionReason.RECLAIMED:
            why += ", whose quota takes back what was borrowed"
        try:
            await delete_pod(self._manager, pod, reason, why)
        except ApiError as error:
            await asyncio.sleep(_LOST_REPLY_SECONDS)
            if (record := cache.pods.get(pod.uid)) and not record.pod.terminating:
                log.warning("preemption failed", pod=pod.key, error=error.problem)
                cache.cluster.add(record.placement)  # It is not leaving after all.
                cache.changed(Change.POD_LEFT)
        else:
            self._manager.events.pod_event(pod, "Preempted", "Preempting", why)
