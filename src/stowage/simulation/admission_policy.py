"""An admission policy, or a webhook that is down, refuses one kind of write for a while."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from stowage.kube.api import ApiError
from stowage.simulation.replica import Replica
from stowage.simulation.story import FAULT
from stowage.simulation.world import World

# Each is a method, and a part of a path.
_WRITES = (
    ("POST", "/binding"),
    ("POST", "/eviction"),
    ("POST", "/events"),
    ("POST", "/podmigrationjobs"),
    ("PATCH", "/podmigrationjobs"),
    ("PATCH", "/pods/"),
    ("DELETE", "/pods/"),
    ("PATCH", "/nodes/"),
    ("", "/configmaps"),
    ("", "/reservations"),
    ("", "claims/"),
)
# Not 403, which a new leader takes for a missing permission, and exits.
_STATUSES = 400, 422, 500


class AdmissionPolicy:
    def __init__(self, world: World, dice: random.Random, _: Callable[..., None]) -> None:
        self._world, self._dice = world, dice
        self._refused: list[tuple[str, str]] = []
        self._status, self._until = 0, 0.0
        world.replica_started.connect(self._apply_to)

    def act(self) -> None:
        dice, seconds = self._dice, self._dice.uniform(30, 200)
        self._refused, self._status = dice.sample(_WRITES, 2), dice.choice(_STATUSES)
        self._until = self._world.loop.time() + seconds
        what = " and ".join(f"{method or 'writes to'} {part}" for method, part in self._refused)
        self._world.story.tell(FAULT, f"{what} get {self._status} for {seconds:.0f} s")

    def _apply_to(self, replica: Replica) -> None:
        replica.network.interceptors.append(self._intercept)

    def _intercept(self, method: str, path: str, _: object) -> Awaitable[bytes] | None:
        if method == "GET" or self._world.loop.time() >= self._until:
            return None
        return self._refuse() if any(verb in ("", method) and part in path for verb, part in self._refused) else None

    async def _refuse(self) -> bytes:
        await asyncio.sleep(0.01)
        raise ApiError(self._status, "an admission policy denied the request")
