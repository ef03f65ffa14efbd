"""One history: a seed's fleet, workload and faults, played against two replicas and audited."""

import asyncio
import json
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import structlog
from structlog.typing import EventDict

from stowage.logs import warn_once
from stowage.simulation.admission_policy import AdmissionPolicy
from stowage.simulation.auditor import Auditor, Violation
from stowage.simulation.claimants import Claimants, with_a_driver
from stowage.simulation.disruption_faults import DisruptionFaults
from stowage.simulation.final_state import plan_of, snapshot_of, unsettled
from stowage.simulation.first_plan import FirstPlan
from stowage.simulation.loop import VirtualLoop
from stowage.simulation.move_auditor import MoveAuditor
from stowage.simulation.node.plugin import REAL_REQUESTS_PER_SECOND
from stowage.simulation.pools import OddPools, with_odd_pools
from stowage.simulation.preemption_auditor import PreemptionAuditor
from stowage.simulation.request_auditor import RequestAuditor
from stowage.simulation.scenario import Users, crowded, random_config
from stowage.simulation.stateful_users import StatefulUsers
from stowage.simulation.story import Story
from stowage.simulation.tenant import Tenant
from stowage.simulation.world import World

LEAST_FAULTS, LEAST_SECONDS = 10, 1800.0
_PARTS = "fleet", "network", "users", "faults", "pools", "claims", "tenant", "volumes", "crowding", "policy"
_BINDING_SECONDS = 25.0
_MOST_CALLBACKS_AT_ONCE = 3000
# How often users act. Many short histories find more in a CPU minute than a few long ones.
_ACTIONS = 2, 3, 3, 4, 4, 5, 10
# The cluster is at rest when nothing has changed for this long. By default, busy nodes are looked at every three hours.
_QUIET_SECONDS, _LONGEST_SETTLING = 240.0, 8 * 3600.0


class _Actor(Protocol):
    def act(self) -> None: ...


_NewActor = Callable[[World, random.Random, Callable[..., None]], _Actor]


class Outcome(NamedTuple):
    seed: int
    violations: list[Violation]
    faults: int
    seconds: float
    story: Story


def play(seed: int) -> Outcome:
    # Informers and the simulated nodes draw from the process's own generator.
    random.seed(seed)
    warn_once.cache_clear()
    loop = VirtualLoop(_MOST_CALLBACKS_AT_ONCE)
    return loop.run(_History(seed, loop).play())


class _History:
    def __init__(self, seed: int, loop: VirtualLoop) -> None:
        # Each part has dice of its own, so that a change to the controllers leaves the workload as it was.
        self._seed, self._loop = seed, loop
        self._dice = {part: random.Random(f"{seed} {part}") for part in _PARTS}

    async def play(self) -> Outcome:
        dice = self._dice["fleet"]
        config, has_odd_pools = random_config(dice), self._dice["pools"].random() < 0.3
        config = with_odd_pools(config, self._dice["pools"]) if has_odd_pools else config
        has_a_driver = not has_odd_pools and self._dice["claims"].random() < 0.25
        config = with_a_driver(config, self._dice["claims"]) if has_a_driver else config
        is_crowded = self._dice["crowding"].random() < 0.05
        config = crowded(config, self._dice["crowding"]) if is_crowded else config
        world = self._world = World(json.dumps(config), self._dice["network"])
        world.cloud.boot_seconds, world.cloud.register_seconds = dice.uniform(20, 100), dice.uniform(1, 20)
        kubelet = world.kubelet
        kubelet.allocate_seconds, kubelet.ready_seconds, kubelet.termination_seconds = (
            dice.random(),
            dice.uniform(0, 40),
            dice.uniform(0, 30),
        )
        kubelet.plugin_requests_per_second = REAL_REQUESTS_PER_SECOND
        self._auditor, self._faults = Auditor(world), DisruptionFaults(world, self._dice["faults"])
        MoveAuditor(world, self._auditor.report)
        PreemptionAuditor(world, self._auditor)
        RequestAuditor(world, self._auditor.report)
        # Zones come with odd pools, and volumes matter most where there are zones.
        has_volumes = self._dice["volumes"].random() < (0.4 if has_odd_pools else 0.1)
        others: list[tuple[bool, _NewActor, str]] = [
            (has_odd_pools, OddPools, "pools"),
            (self._dice["tenant"].random() < 0.3, Tenant, "tenant"),
            (has_a_driver, Claimants, "claims"),
            (has_volumes, StatefulUsers, "volumes"),
            (self._dice["policy"].random() < 0.05, AdmissionPolicy, "policy"),
        ]
        self._others = [new(world, self._dice[part], self._auditor.report) for is_in, new, part in others if is_in]
        with self._listening_to_logs():
            await world.start()
            users = Users(world, self._dice["users"], is_crowded=is_crowded)
            for _ in range(dice.randint(1, 3) + 2 * is_crowded):
                users.start_something()
            await (self._follow_the_first_plan() if dice.random() < 0.5 else self._start_replicas())
            await self._live_through_faults(users)
            await self._settle()
            return Outcome(self._seed, self._violations(), self._faults.count, self._loop.time(), world.story)

    async def _start_replicas(self) -> None:
        for _ in range(2):
            self._world.start_replica()
        await asyncio.sleep(0.1)

    async def _follow_the_first_plan(self) -> None:
        """No fault strikes until the nodes that it buys have their pods."""
        world = self._world
        await asyncio.sleep(1)
        first = FirstPlan(world, self._auditor, plan_of(await snapshot_of(world)))
        await self._start_replicas()
        await asyncio.sleep(world.cloud.boot_seconds + world.cloud.register_seconds + _BINDING_SECONDS)
        await first.until_binds_end()
        for difference in first.differences():
            self._auditor.report("run does what plan said", difference, "pods", "cloud")

    async def _live_through_faults(self, users: Users) -> None:
        """Faults come around the moments at which users act, when there is something to disturb."""
        dice, timing = self._dice["users"], self._dice["faults"]
        actions = dice.choice(_ACTIONS)
        while (actions > 0 or self._faults.count < LEAST_FAULTS) and not self._violations():
            pause = dice.uniform(30, 200)
            for _ in range(timing.randint(2, 5)):
                delay = timing.choice([0, timing.uniform(0, 3), timing.uniform(0, pause)])
                self._loop.call_later(delay, self._faults.inject)
            await asyncio.sleep(0.1)
            if (actions := actions - 1) >= 0:
                users.act()
                for each in self._others:
                    each.act()
            await asyncio.sleep(pause)
        self._faults.stop()

    async def _settle(self) -> None:
        auditor, loop = self._auditor, self._loop
        deadline = loop.time() + _LONGEST_SETTLING
        remaining = [Violation("the fleet stops changing", "it has not", ("cloud",))]
        while remaining and loop.time() < deadline and not self._violations():
            quiet_for = loop.time() - auditor.last_change
            await asyncio.sleep(max(_QUIET_SECONDS - quiet_for, LEAST_SECONDS - loop.time(), quiet_for / 4, 60))
            if loop.time() >= auditor.last_change + _QUIET_SECONDS:
                remaining = await unsettled(self._world, auditor, is_last=loop.time() >= deadline)
        for each in () if self._violations() else remaining:
            auditor.report(each.invariant, each.detail, *each.about)

    def _violations(self) -> list[Violation]:
        world = self._world
        ended = [each.task.exception() for each in world.replicas if each.task.done()]
        errors = ("".join(traceback.format_exception(each)) for each in (*self._loop.errors, *ended))
        return [
            *self._auditor.violations,
            *(
                Violation("the kubelet admits every pod", each, tuple(each.split()[:1]))
                for each in world.kubelet.violations
                if "unhealthy card" not in each  # One can fail during a bind. The `MoveAuditor` judges that.
            ),
            *(Violation("nothing raises", each, ()) for each in errors),
        ]

    @contextmanager
    def _listening_to_logs(self) -> Iterator[None]:
        def listen(_: object, level: str, event: EventDict) -> EventDict:
            if event.get("exc_info"):
                self._auditor.report("nothing raises", f"{event['event']}\n{traceback.format_exc()}")
            elif event["event"] not in ("bound", "pod is waiting"):
                self._world.story.tell(
                    "log", " ".join([event.pop("event"), *(f"{key}={it}" for key, it in event.items())])
                )
            raise structlog.DropEvent

        before = structlog.get_config()
        structlog.configure(processors=[listen])
        try:
            yield
        finally:
            structlog.configure(**before)
