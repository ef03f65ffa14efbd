"""Show that the simulation can fail: plant one bug at a time, and count the seeds until a history catches it."""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

from benchmarks.measure import table, verdict
from stowage.apis.core import writes
from stowage.controllers.autoscaler.node_group import NodeGroupController
from stowage.controllers.autoscaler.state_store import StateStore
from stowage.kube import paths
from stowage.kube.lease import Lease, LeaseLostError
from stowage.planning.disruption.safeguards import why_unsafe
from stowage.simulation.auditor import Violation
from stowage.simulation.history import play
from stowage.simulation.loop import seldom_collecting

MOST_SEEDS = 500
_PREEMPTION_POLICY = "engine.preemption_policy.PreemptionPolicy"
Bug = Callable[[], AbstractContextManager[object]]


@contextmanager
def _replaced(replacement: object, *names: str) -> Iterator[None]:
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(patch(f"stowage.{name}", replacement))
        yield


def _answering(answer: object, *names: str) -> Bug:
    return lambda: _replaced(lambda *_, **__: answer, *names)


def _skipping(name: str) -> Bug:
    return lambda: _replaced(lambda *_, **__: asyncio.sleep(0), name)


def _no_fencing() -> AbstractContextManager[object]:
    """A Binding that names no version of its pod cannot be voided."""
    binding = writes.binding
    return patch.object(writes, "binding", lambda placement, _, annotations: binding(placement, "", annotations))


def _late_record() -> AbstractContextManager[object]:
    grow = NodeGroupController._grow

    async def grow_first(self: NodeGroupController, *arguments: Any) -> None:
        with patch.object(StateStore, "save", lambda _: asyncio.sleep(0)):
            await grow(self, *arguments)

    return patch.object(NodeGroupController, "_grow", grow_first)


def _relative_target() -> AbstractContextManager[object]:
    """A request whose reply is lost is sent again, for as many machines more."""
    resize = NodeGroupController._resize

    async def add_machines(self: NodeGroupController, target: int) -> None:
        more = target - (await self._describe()).target
        try:
            await resize(self, target)
        except Exception:
            await resize(self, (await self._describe()).target + more)

    return patch.object(NodeGroupController, "_resize", add_machines)


def _deleting_outright() -> AbstractContextManager[object]:
    return _replaced(
        lambda manager, pod, *_: manager.api.delete(paths.pod(pod.key)), "controllers.disruption.move.evict_pod"
    )


@contextmanager
def _locks_expire() -> Iterator[None]:
    sweeper = "controllers.scheduler.lock_sweeper"
    with _replaced(20.0, f"{sweeper}._SWEEP_SECONDS"), _answering(False, f"{sweeper}._needs_lock")():
        yield


def _leading_for_ever() -> AbstractContextManager[object]:
    async def hold(self: Lease) -> None:
        self._valid_until = math.inf
        try:
            while await asyncio.sleep(self._retry, result=True):
                with suppress(LeaseLostError):
                    await self._try_to_renew()
        finally:
            self._valid_until = 0.0

    return patch.object(Lease, "hold", hold)


def _moving_jobs() -> AbstractContextManager[object]:
    return _replaced(
        lambda state, pod: "" if pod.lifecycle.runs_to_completion else why_unsafe(state, pod),
        "planning.disruption.safeguards.why_unsafe",
    )


def _moving_groups() -> AbstractContextManager[object]:
    return _replaced(
        lambda state, pod: "" if pod.lifecycle.group else why_unsafe(state, pod),
        "planning.disruption.safeguards.why_unsafe",
    )


BUGS: dict[str, Bug] = {
    "A Binding in doubt is not fenced": _no_fencing,
    "A purchase is recorded after it is made": _late_record,
    "A group's target is relative": _relative_target,
    "A move deletes its pod, whatever its disruption budget": _deleting_outright,
    "A node's lock is cleared when it is 20 s old": _locks_expire,
    "A leader goes on after it has lost the Lease": _leading_for_ever,
    "Any number of nodes is drained at once": _answering(True, "controllers.disruption.budgets.may_drain"),
    "The limit on all groups together is ignored": _answering([], "planning.scale_up.limits.caps"),
    "A failed drain leaves its taint": _skipping("controllers.disruption.taints.TaintCleaner.reconcile"),
    "A pod that runs to completion is moved": _moving_jobs,
    "A pod of a LeaderWorkerSet is moved": _moving_groups,
    "A pod is bound before its volumes are made": _skipping("controllers.scheduler.volume_binding._until_bound"),
    "A team takes room back beyond its min": _answering(True, f"{_PREEMPTION_POLICY}._is_within_min"),
    "A team never takes room back": _answering([], f"{_PREEMPTION_POLICY}._find_debts"),
    "A failed bind is tried again at once": lambda: _replaced(0.0, "controllers.scheduler.controller._FIRST_BACKOFF"),
    "A purchase that did not help is repeated": _answering(
        None, "controllers.autoscaler.purchase_tracker.PurchaseTracker.record"
    ),
}


def first_catch(name: str) -> tuple[int, Violation] | None:
    """An exception proves nothing about the auditor, and nor does a seed that also fails without the bug."""
    for seed in range(1, MOST_SEEDS + 1):
        with BUGS[name]():
            violations = [each for each in play(seed).violations if each.invariant != "nothing raises"]
        if violations and not play(seed).violations:
            return seed, violations[0]
    return None


def seeds_to_catch() -> None:
    with seldom_collecting(), ProcessPoolExecutor() as workers:
        catches = dict(zip(BUGS, workers.map(first_catch, BUGS), strict=True))
    rows = ([name, *((each[0], each[1].invariant) if each else ("never", ""))] for name, each in catches.items())
    table(["Bug", "Seeds", "Broken invariant"], rows)
    verdict(f"Bugs that {MOST_SEEDS} seeds miss", list(catches.values()).count(None), at_most=0)
