"""One pod's move: hold its room, wait for its turn, surge or evict it, and see its replacement become ready."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus

import structlog
from msgspec.structs import replace

from stowage.apis.koordinator.migration import ConditionType, FailureReason, MigrationRecord, Phase, PodRef
from stowage.controllers.disruption.eviction import evict_pod
from stowage.controllers.disruption.migration_job import MigrationJob
from stowage.controllers.disruption.move_errors import EndsEarly, MustWait
from stowage.controllers.disruption.replacement_tracker import ReplacementTracker
from stowage.controllers.disruption.safe_move import SafeMove
from stowage.controllers.runtime import Manager
from stowage.kube.api import ApiError
from stowage.model.disruption import Lifecycle
from stowage.model.errors import ClusterError, StowageError
from stowage.model.node import NodeState
from stowage.model.plan import EvictionReason
from stowage.model.pod import Hold, Placement, Pod, Purpose
from stowage.planning.disruption.moves import MOVE_SECONDS, charge_departures
from stowage.planning.disruption.rebalance import reserve_destination
from stowage.planning.disruption.safeguards import is_paced, why_pinned

log = structlog.get_logger()

# How long a disruption budget may refuse an eviction, and how often it is asked.
_REFUSAL_SECONDS, _RETRY_SECONDS = 120.0, 1.0
_REFUSED = "its eviction has been refused, as by a disruption budget"


class PodMove:
    """A move that we planned comes with its room held. A user's, or one from before a restart, finds its own.

    `advance` starts from the top each time, and a step that is done does nothing. So a restart is no special case.
    """

    def __init__(self, manager: Manager, tracker: ReplacementTracker, job: MigrationJob, purpose: str = "") -> None:
        self._manager, self._clock = manager, manager.clock
        self._cache, self._cluster = manager.cache, manager.cache.cluster
        self._backoff, self.job = tracker.backoff, job
        self._purpose = purpose or f"as PodMigrationJob {job.name} asks"
        self.namespace = job.source.spec.pod_ref.namespace
        self.record: MigrationRecord | None = None
        with suppress(ValueError):  # `advance` reports it.
            self.record = job.source.migration_record()
        # The policy does not hold for a move that a user has asked for.
        self.safety = SafeMove(manager, tracker) if job.source.is_ours else None
        # The pod as it was when its turn came.
        self.pod: Pod | None = None
        # Set by the drain that it is part of. It says why the pod's turn has not come, and raises if the drain is off.
        self.why_drain_waits: Callable[[], str] | None = None
        # It counts against the budgets from when its turn comes until its replacement is ready.
        self.is_under_way = job.status.condition(ConditionType.EVICTED).status != ""
        self.is_evicted = self._is_in_doubt = False
        # A job that is deleted changes its key, so two workers may come for its move.
        self._turn = asyncio.Lock()
        # How it ended, once it has.
        self.failure = ""
        self.replacement: Placement | None = None
        self._timed_from, self._is_paused, self._blocked_by = job.created, job.source.spec.paused, ""
        self._first_refusal, self._retry_at, self._replaced_by = math.inf, 0.0, math.inf

    @property
    def victim(self) -> Placement | None:
        """The pod, unless it has gone or is going."""
        found = self._cache.pods.get(self.record.uid) if self.record and not self.is_evicted else None
        return found.placement if found and not found.pod.terminating else None

    @property
    def hold(self) -> Hold | None:
        return self._cluster.holds.get(Purpose.MOVE.hold_id(self.record.uid)) if self.record else None

    @property
    def reason(self) -> EvictionReason:
        if self.safety and self.safety.repair:
            return EvictionReason.REPAIR
        return EvictionReason.SCALE_DOWN if self.record and self.record.drains else EvictionReason.REBALANCE

    @property
    def is_surging(self) -> bool:
        return bool(self.safety and self.safety.surge)

    @cached_property
    def replicas(self) -> int:
        workload = self.namespace, self.record and self.record.owner
        pods = (each.pod for each in self._cache.pods.values())
        return sum((pod.namespace, pod.owner) == workload and not pod.terminating for pod in pods)

    def is_alike(self, pod: Pod) -> bool:
        return self.record is not None and self.record.matches(pod, self.namespace)

    def awaits(self, pod: Pod) -> bool:
        """Whether the pod could be the replacement."""
        if self.replacement or (self.victim and not self.is_surging) or not self.is_under_way or not self.is_alike(pod):
            return False
        return (known := self.job.status.pod_ref) is None or known.uid == pod.uid

    def expect_replacement_by(self, moment: float) -> None:
        """Give up the room, and the move, if no pod has come for it by then."""
        self._replaced_by = moment
        self.hold_until(moment)

    def hold_until(self, moment: float) -> None:
        if hold := self.hold:
            self._cache.hold(replace(hold, expires=moment))

    def keep_place_in_quota(self, *, keep: bool = True) -> None:
        """Otherwise a waiting pod of the team takes it, and the replacement then puts the team over its max."""
        if hold := self.hold:
            self._cache.hold(replace(hold, is_evicted=keep))

    async def advance(self, why_over_budget: Callable[["PodMove"], str]) -> float | None:
        """Do what can be done now. Returns in how many seconds to be called again, or None once it has ended."""
        async with self._turn:
            return None if self.job.status.is_final else await self._advance(why_over_budget)

    async def _advance(self, why_over_budget: Callable[["PodMove"], str]) -> float | None:
        job = self.job
        try:
            await self._proceed(why_over_budget)
        except MustWait as blocked:
            self._blocked_by, self._is_paused = blocked.why, blocked.paused
            now, time_limit = self._clock.now(), math.inf if blocked.paused else self._timed_from + job.source.ttl()
            due = min(time_limit, *(each if each >= now else math.inf for each in (self._retry_at, self._replaced_by)))
            due = min(due, now + blocked.seconds)
            if self.victim or not self.replacement:
                await job.set_status(replace(job.status, message=f"Waiting: {blocked.why}."))
            return due - self._clock.now()
        except EndsEarly as ended:
            if ended.stops and (pod := self.pod if self.victim or not self.replacement else self.replacement.pod):
                self._backoff.stop(pod, ended.message)
            await self._end(Phase.FAILED if ended.failure else Phase.ABORTED, ended.failure or "", ended.message)
        except StowageError as error:
            await self._end(Phase.FAILED, FailureReason.FAILED_EVICT, error.problem)
        except Exception as error:  # It would only fail again, and keep its room meanwhile.
            log.exception("a pod could not be moved", pod=job.source.spec.pod_ref.key)
            await self._end(Phase.FAILED, FailureReason.FAILED_EVICT, repr(error))
        else:
            await self._end(Phase.SUCCEEDED, "", job.status.condition(ConditionType(job.status.status)).message)
        return None

    async def _proceed(self, why_over_budget: Callable[["PodMove"], str]) -> None:
        job = self.job
        self._check_not_over()
        record = self.record = self.record or self._accept()
        if self.victim:
            self._check_still_wanted()
            await job.begin(record)
            await self._evict(record, why_over_budget)
        if not self.is_under_way:
            raise EndsEarly(None, "the pod has gone by itself")
        if not job.status.reached(ConditionType.EVICTED):
            await job.reach(ConditionType.EVICTED, f"Evicted from {record.origin}, {self._purpose}.")
        if job.source.holds_room:
            await self._see_replaced(record)
        elif record.uid in self._cache.pods:
            raise MustWait("the pod has not stopped")

    def _check_not_over(self) -> None:
        if self.job.is_cancelled:
            raise EndsEarly(None, "it was called off")
        try:
            ttl, _ = self.job.source.ttl(), self.job.source.migration_record()
        except ValueError as error:
            raise EndsEarly(FailureReason.INVALID, str(error)) from None
        if self._is_paused:
            self._timed_from, self._is_paused = self._clock.now(), False
        if self._clock.now() >= self._timed_from + ttl:
            why = f"it took more than {ttl:g} s: {self._blocked_by}".rstrip(": ")
            if stops := self._awaits_a_ready_replica():
                why = f"a replacement was not ready within {ttl:g} s: {self._blocked_by}"
            raise EndsEarly(FailureReason.TIMEOUT, why, stops=stops)

    def _awaits_a_ready_replica(self) -> bool:
        found = self._cache.pods.get(self.replacement.pod.uid) if self.replacement else None
        is_awaited = (self.is_evicted or self.is_surging) and not (found and found.ready)
        return bool(is_awaited and self.safety and self.pod and is_paced(self._cluster, self.pod))

    def _accept(self) -> MigrationRecord:
        """Take on a user's job. Nothing is held for one until it could go ahead."""
        source, cluster = self.job.source, self._cluster
        self._check_not_paused()
        found = self._cache.store.pods.get(source.spec.pod_ref.key)
        if not found or source.spec.pod_ref.uid not in ("", found.pod.uid) or found.pod.terminating:
            raise EndsEarly(FailureReason.MISSING_POD, f"there is no running pod {source.spec.pod_ref.key}")
        if why := self._why_forbidden(found.placement):
            raise EndsEarly(FailureReason.FORBIDDEN, f"{found.pod.key} cannot be moved: {why}")
        with cluster.trial():
            charge_departures(cluster)
            budget = cluster.spent_budget(found.pod)
        if budget:
            raise MustWait(f"disruption budget {budget.key} is spent")
        if source.holds_room:
            self._reserve(found.placement)
        return MigrationRecord.of(found.placement)

    def _why_forbidden(self, victim: Placement) -> str:
        pod = victim.pod
        if not victim.node:
            return "it has no node"
        if pod.daemon:
            return "it is a DaemonSet or mirror pod"
        if self.job.source.holds_room and pod.scheduler not in self._manager.config.scheduler.names:
            return f"{pod.scheduler} would ignore the room that is held for it. Set spec.mode to EvictDirectly"
        return why_pinned(self._cluster, pod)

    def _check_not_paused(self) -> None:
        if self.job.source.spec.paused and not self.is_under_way:
            raise MustWait("it is paused", paused=True)

    def _check_still_wanted(self) -> None:
        assert self.record
        if self.job.is_cancelled:
            raise EndsEarly(None, "it was called off")
        if (opener := self.record.opens_for) and Purpose.OPENING.hold_id(opener) not in self._cluster.holds:
            raise EndsEarly(None, "the room that it would free is no longer needed")
        if self.record.drains:
            if not self.why_drain_waits:
                raise EndsEarly(None, "its node is no longer being drained")
            if why := self.why_drain_waits():
                raise MustWait(why, paused=True)

    async def _evict(self, record: MigrationRecord, why_over_budget: Callable[["PodMove"], str]) -> None:
        if hold := self._ensure_room():
            await self.job.reach(
                ConditionType.ROOM_HELD, f"Room is held on {hold.placement.node}.", node_name=hold.placement.node
            )
        if not (victim := self.victim):
            return
        self._take_turn(record, victim, why_over_budget)
        if self._clock.now() < self._retry_at:
            raise MustWait(_REFUSED)
        if safety := self.safety:
            self._check_may_go(victim.pod)
            await safety.surge_if_needed(victim)
            safety.check_may_evict(victim, self.replacement)
        await self.job.reach(ConditionType.EVICTED, f"Evicting it from {record.origin}, {self._purpose}.", done=False)
        if safety:
            await safety.confirm(victim)
        # Those requests took time, so everything is checked again, with no wait between that and the eviction.
        self._check_still_wanted()
        hold = self._ensure_room()
        if victim := self.victim:
            self._check_may_go(victim.pod)
            if safety:
                safety.check_may_evict(victim, self.replacement)
            self.hold_until(self._clock.now() + MOVE_SECONDS)
            await self._request_eviction(victim.pod, hold.placement.node if hold else None)

    def _take_turn(
        self, record: MigrationRecord, victim: Placement, why_over_budget: Callable[["PodMove"], str]
    ) -> None:
        if not self.is_under_way:
            self._check_not_paused()
            if why := why_over_budget(self):
                raise MustWait(why, paused=record.drains)
        if self.safety:
            # A drain is for a repair or to save money, and so is opening room that a node would be bought for.
            saves_money = self.reason is EvictionReason.SCALE_DOWN or bool(record.opens_for)
            self.safety.take_turn(victim, paused=record.drains, saves_money=saves_money)
        self.is_under_way, self.pod = True, self.pod or victim.pod

    def _ensure_room(self) -> Hold | None:
        """A hold may lapse, or yield to a more important pod. Nobody is evicted until there is another."""
        if self.job.source.holds_room and not (self.hold or self.replacement) and (victim := self.victim):
            binding = (each.placement.pod for each in self._cluster.holds.values() if each.purpose is Purpose.BIND)
            if any(map(self.is_alike, binding)):
                raise MustWait("a similar pod has taken the room that was held for it, and must be bound first")
            self._reserve(victim)
        return self.hold

    def _reserve(self, victim: Placement) -> None:
        if not self.safety:  # A user who asks for the move does not need the replacement to fit beside the pod.
            victim = replace(victim, pod=replace(victim.pod, lifecycle=Lifecycle(safe_to_evict=True)))
        if isinstance(
            why := reserve_destination(self._cluster, victim, self._clock.now(), self.job.status.node_name), str
        ):
            raise EndsEarly(FailureReason.UNSCHEDULABLE, why)

    def _check_may_go(self, pod: Pod) -> None:
        if pod.pinned_because:
            raise ClusterError(f"{pod.key} cannot be moved: {pod.pinned_because}")
        # Pods of one workload may take each other's holds, so all of those must be good.
        hosts = {hold.placement.node for hold in self._cluster.holds_for(pod) if hold.purpose is Purpose.MOVE}
        for name in sorted(hosts) if self.job.source.holds_room else ():
            node = self._cluster.nodes.get(name)
            if node is None or node.state is not NodeState.READY or node.cordoned:
                raise ClusterError(f"{name}, where {pod.key} was to go, is out of service")

    async def _request_eviction(self, pod: Pod, destination: str | None) -> None:
        # A pod that may go only as it is now, such as one that is not ready, must not go if it changes first.
        is_conditional = self.safety and (self.is_surging or pod.readiness.is_down)
        version = self._cache.pods[pod.uid].version if is_conditional else ""
        grace_seconds = self.job.source.spec.delete_options.grace_period_seconds
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, True
        self.keep_place_in_quota()
        try:
            await evict_pod(self._manager, pod, self.reason, grace_seconds, version)
        except ApiError as error:
            self._is_in_doubt = was_in_doubt or error.in_doubt
            if not (error.gone or (error.conflict and not version)):
                self.keep_place_in_quota(keep=self._is_in_doubt)
                now = self._clock.now()
                self._first_refusal, self._retry_at = min(self._first_refusal, now), now + _RETRY_SECONDS
                may_pass = error.status in (0, HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.CONFLICT)
                is_early = now < self._first_refusal + _REFUSAL_SECONDS
                raise (MustWait(_REFUSED) if may_pass and is_early else error) from None
        else:
            self._backoff.moved(pod)
            log.info("moving", pod=pod.key, why=self._purpose, to=destination)
            room = f" Room is held on {destination}." if destination else ""
            self._manager.events.pod_event(pod, self.reason, "Evicting", f"Evicted {self._purpose}.{room}")
        self.is_evicted, self._is_in_doubt = True, False

    async def _see_replaced(self, record: MigrationRecord) -> None:
        node = self.job.status.node_name
        if self.replacement:
            pod, node = self.replacement.pod, self.replacement.node
            await self.job.reach(
                ConditionType.REPLACED, f"{pod.key} is bound to {node}.", node_name=node, pod_ref=PodRef.of(pod)
            )
            # One that has finished, or been replaced in its turn, leaves nothing to wait for.
            if (found := self._cache.pods.get(pod.uid)) and not found.ready:
                raise MustWait(f"{pod.key} is not ready")
            if found and self.safety:
                self.safety.wait_until_available(pod)
        # A job that names a replacement saw it bound under an earlier leader, and that pod has gone since.
        elif not self.job.status.pod_ref:
            if self._clock.now() >= self._replaced_by:
                raise EndsEarly(None, "no replacement has taken the room that is held for it")
            raise MustWait("its replacement has not been bound")
        await self.job.reach(ConditionType.READY, f"Moved from {record.origin} to {node}, {self._purpose}.")

    async def _end(self, phase: Phase, failure: str, message: str) -> None:
        """An evicted pod's room outlives a move that ends early, since its replacement still needs it."""
        job, victim = self.job, self.victim
        if self.safety:
            self.safety.end(in_doubt=self._is_in_doubt)
        if victim and (hold := self.hold):
            self._cache.release(hold.id)
        if victim and self.record and self.record.opens_for:
            self._cache.release(Purpose.OPENING.hold_id(self.record.opens_for))
        if phase is Phase.FAILED and self.reason is EvictionReason.REBALANCE:  # A drain reports its own failure.
            log.warning("a move failed", pod=job.source.spec.pod_ref.key, why=message)
            if victim and job.source.is_ours:
                self._backoff.failed_to_move(victim.pod)
                self._manager.events.pod_event(
                    victim.pod, "RebalanceFailed", "Evicting", _sentence(message), warning=True
                )
        self.is_under_way, self.failure = False, message
        await job.set_status(replace(job.status, phase=phase, reason=failure, message=_sentence(message)))


def _sentence(words: str) -> str:
    """It may begin with the name of a pod, whose case must stay."""
    first = words.split(maxsplit=1)[0] if words else ""
    return (words[:1].upper() + words[1:] if first.isalpha() else words).rstrip(".") + "."
