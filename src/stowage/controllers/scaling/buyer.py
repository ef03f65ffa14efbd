"""All dealings with the cloud about one group, one at a time. A group that fails holds up no other."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog
from msgspec.structs import replace

from stowage import clouds
from stowage.clouds.cloud import Cloud
from stowage.controllers import metrics
from stowage.controllers.memory import Memory
from stowage.controllers.mirror import Mirror, warn_once
from stowage.controllers.signal import Signal
from stowage.formats.config import GroupConfig
from stowage.formats.state import BackOff
from stowage.model.errors import CloudBusyError, CloudError, ClusterError, StowageError
from stowage.model.group import Pool
from stowage.model.node import NodeState
from stowage.planning.scale_down import residents

log = structlog.get_logger()

# Clouds throttle reads too, so a growing pool is asked less often the longer it stays as it was.
_IDLE_SECONDS, _SHORTEST_PAUSE = 10.0, 1.0
_FIRST_BACK_OFF, _LONGEST_BACK_OFF, _FORGIVEN_AFTER = 300.0, 1800.0, 3 * 3600.0
# A group that loses this many machines, on separate occasions within this long, is not worth buying from.
_TOO_MANY_LOSSES, _LOSS_WINDOW = 3, 1800.0


class Buyer:
    def __init__(
        self, cloud: Cloud, group: GroupConfig, mirror: Mirror, memory: Memory, may_write: Callable[[], bool]
    ) -> None:
        self._cloud, self._group, self._mirror, self._memory = cloud, group, mirror, memory
        self._may_write = may_write
        self._pool: Pool | None = None
        # When each machine that is not yet in service was first seen, by provider ID in lower case.
        self._awaited: dict[str, float] = {}
        # Machines that were there before us, with no promise outstanding. We never delete them unseen.
        self._inherited: set[str] = set()
        self._short_since = self._changed_at = 0.0
        self._removals: dict[str, asyncio.Future[None]] = {}
        self._losses: deque[float] = deque(maxlen=_TOO_MANY_LOSSES)
        self._woken = asyncio.Event()
        self.asked = asyncio.Event()
        self.pool_changed: Signal[str] = Signal()
        # Machines have gone that we did not remove.
        self.lost: Signal[Collection[str]] = Signal()

    @property
    def pool(self) -> Pool | None:
        """The pool as it will be once the cloud has heard of our purchase."""
        purchase = self._memory.of(self._group.name).purchase
        if self._pool and purchase and purchase.target > self._pool.target:
            return replace(self._pool, target=purchase.target)
        return self._pool

    @property
    def removing(self) -> bool:
        return bool(self._removals)

    @property
    def written_off(self) -> int:
        registered = {record.provider_id.lower() for record in self._mirror.nodes.values()} if self._awaited else ()
        return sum(provider_id not in registered for provider_id in self._overdue())

    def wake(self) -> None:
        self._woken.set()

    async def remove(self, provider_id: str) -> None:
        """Return once the cloud no longer lists the machine. Raises CloudError."""
        done = self._removals[provider_id.lower()] = asyncio.get_running_loop().create_future()
        self.wake()
        await done

    async def run(self) -> None:
        while True:
            self._woken.clear()
            try:
                await self._step()
                unchanged_for = time.monotonic() - self._changed_at if self._expects_machines() else math.inf
                pause = min(max(unchanged_for / 10, _SHORTEST_PAUSE), _IDLE_SECONDS)
            except CloudBusyError as error:
                log.info("the cloud is busy", group=self._group.name, why=error.problem)
                await asyncio.sleep(error.retry_after)
                continue
            except StowageError as error:
                warn_once(f"group {self._group.name}: {error.problem} {error.hint}".rstrip())
                pause = _IDLE_SECONDS
            finally:
                self.asked.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._woken.wait()

    async def _step(self) -> None:
        try:
            pool = await self._look()
        except CloudError as error:
            if self._pool and not isinstance(error, CloudBusyError):
                self._show(replace(self._pool, frozen_because=f"the cloud does not answer: {error.problem}"))
            raise
        if pool.frozen_because or self._group.paused or not self._may_write():
            # Nothing that is late now is the machines' fault.
            self._awaited, self._short_since = dict.fromkeys(self._awaited, time.time()), time.time()
            self._refuse_removals(CloudError(pool.frozen_because or "the group is paused"))
        elif why := self._why_failed(pool):
            await self._give_up(pool, why)
        elif self._memory.of(self._group.name).purchase:
            await self._purchase(pool)
        elif self._removals:
            await self._remove(pool)

    async def _look(self) -> Pool:
        pool = await clouds.contained(self._cloud.describe(self._group.id))
        now, listed = time.time(), _ids(pool)
        before = _ids(self._pool) if self._pool else set()
        if self._pool is None and not any(each.group == self._group.name for each in self._memory.promises):
            self._inherited = listed
        upgrading = pool.frozen_because or (self._pool and self._pool.frozen_because)
        lost = before - listed - self._removals.keys() - self._awaited.keys()
        self._awaited = {
            each: self._awaited.get(each, now) for each in listed if each not in before or each in self._awaited
        }
        if len(listed) >= pool.target or not self._short_since:
            self._short_since = 0.0 if len(listed) >= pool.target else now
        self._show(pool)
        for provider_id in self._in_service():
            self._awaited.pop(provider_id, None)
        for provider_id in self._removals.keys() - listed:
            if not (done := self._removals.pop(provider_id)).done():
                done.set_result(None)
        if lost and not upgrading:
            self._note_loss(lost, now)
        return pool

    def _show(self, pool: Pool) -> None:
        if pool != self._pool:
            self._pool, self._changed_at = pool, time.monotonic()
            self.pool_changed(self._group.name)

    def _in_service(self) -> list[str]:
        cluster = self._mirror.cluster
        return [
            record.provider_id.lower()
            for name, record in (self._mirror.nodes.items() if self._awaited else ())
            if record.provider_id.lower() in self._awaited
            and not (
                (cluster.nodes[name].state is NodeState.STARTING or cluster.nodes[name].awaits_cards or record.booting)
                and not residents(cluster, name)
            )
        ]

    def _expects_machines(self) -> bool:
        return bool(self._short_since) or len(self._awaited) > len(self._overdue())

    def _overdue(self) -> set[str]:
        deadline = time.time() - self._mirror.config.autoscaler.startup_deadline
        return {provider_id for provider_id, since in self._awaited.items() if since < deadline}

    def _why_failed(self, pool: Pool) -> str:
        deadline = self._mirror.config.autoscaler.startup_deadline
        if failure := pool.failure or next((each.failure for each in pool.instances if each.failure), ""):
            return failure
        if late := self._overdue() - self._inherited:
            return f"{len(late)} of its machines did not come into service within {deadline:g} s"
        if self._short_since and time.time() - self._short_since > deadline:
            return f"the cloud did not make its machines within {deadline:g} s"
        return ""

    async def _give_up(self, pool: Pool, why: str) -> None:
        """Cancel the part that was not filled, and let the next plan turn to another group."""
        back_off = self._memory.of(self._group.name).back_off
        if not back_off or back_off.until < time.time():
            await self._back_off(why)
        late = self._overdue() - self._inherited
        if useless := [each.provider_id for each in pool.instances if each.failure or each.provider_id.lower() in late]:
            await clouds.contained(self._cloud.remove(self._group.id, useless))
            pool = await self._look()
        if pool.target > len(pool.instances) or pool.failure:
            await clouds.contained(self._cloud.resize(self._group.id, min(pool.target, len(pool.instances))))
            await self._look()

    async def _purchase(self, pool: Pool) -> None:
        name, purchase = self._group.name, self._memory.of(self._group.name).purchase
        assert purchase
        await self._memory.save()
        recent = time.time() - purchase.at < self._mirror.config.autoscaler.startup_deadline
        if recent and pool.target < purchase.target <= self._group.max:
            try:
                await clouds.contained(self._cloud.resize(self._group.id, purchase.target))
            except CloudBusyError:
                raise
            except CloudError as error:
                await self._back_off(error.problem)
                return
            metrics.NODES_ADDED.labels(name).inc(purchase.target - pool.target)
            await self._look()
        if self._memory.of(name).purchase == purchase:
            self._memory.note(name, purchase=None)
            self.pool_changed(name)
        await self._memory.save()
        self.wake()

    async def _remove(self, pool: Pool) -> None:
        chosen = [each.provider_id for each in pool.instances if each.provider_id.lower() in self._removals]
        await self._memory.save()  # A purchase left on record would be made again after a restart.
        try:
            await clouds.contained(self._cloud.remove(self._group.id, chosen))
        except CloudBusyError:
            raise
        except CloudError as error:
            await self._look()  # It may have been done all the same.
            self._refuse_removals(error)
            return
        metrics.NODES_REMOVED.labels(self._group.name).inc(len(chosen))
        await self._look()

    def _refuse_removals(self, error: CloudError) -> None:
        while self._removals:
            if not (done := self._removals.popitem()[1]).done():
                done.set_exception(error)

    def _note_loss(self, provider_ids: set[str], now: float) -> None:
        log.warning("machines have gone", group=self._group.name, machines=sorted(provider_ids))
        self._losses.append(now)
        if self._group.spot and len(self._losses) == _TOO_MANY_LOSSES and now - self._losses[0] < _LOSS_WINDOW:
            self._note_back_off("its spot machines keep being taken away")
        self.lost(provider_ids)

    async def _back_off(self, why: str) -> None:
        self._note_back_off(why)
        with suppress(ClusterError):  # Cancelling the order matters more. It is saved again later.
            await self._memory.save()

    def _note_back_off(self, why: str) -> None:
        name, now = self._group.name, time.time()
        last = self._memory.of(name).back_off
        failures = last.failures + 1 if last and now - last.until < _FORGIVEN_AFTER else 1
        seconds = min(_FIRST_BACK_OFF * 2 ** min(failures - 1, 10), _LONGEST_BACK_OFF)
        log.warning("backing off", group=name, seconds=seconds, why=why)
        self._memory.note(name, purchase=None, back_off=BackOff(now + seconds, failures, why))
        self.pool_changed(name)


def _ids(pool: Pool) -> set[str]:
    return {instance.provider_id.lower() for instance in pool.instances}
