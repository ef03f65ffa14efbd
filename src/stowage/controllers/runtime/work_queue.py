"""The keys that a controller has to reconcile, now or later."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Timers(Generic[Key]):
    """At most one timer for each key. If another is set, the earlier of the two stays."""

    def __init__(self, fire: Callable[[Key], object]) -> None:
        self._fire = fire
        self._handles: dict[Key, asyncio.TimerHandle] = {}

    def set(self, key: Key, seconds: float) -> None:
        loop, handle = asyncio.get_running_loop(), self._handles.get(key)
        if (when := loop.time() + seconds) < (handle.when() if handle else math.inf):
            self.cancel(key)
            self._handles[key] = loop.call_at(when, self._expire, key)

    def cancel(self, key: Key) -> None:
        if handle := self._handles.pop(key, None):
            handle.cancel()

    def clear(self) -> None:
        for key in list(self._handles):
            self.cancel(key)

    @property
    def earliest(self) -> float:
        """On the event loop's clock."""
        return min((handle.when() for handle in self._handles.values()), default=math.inf)

    def seconds_until(self, key: Key) -> float:
        """0 if the key has no timer."""
        handle = self._handles.get(key)
        return max(handle.when() - asyncio.get_running_loop().time(), 0.0) if handle else 0.0

    def __contains__(self, key: Key) -> bool:
        return key in self._handles

    def _expire(self, key: Key) -> None:
        del self._handles[key]
        self._fire(key)


class WorkQueue(Generic[Key]):
    """A key waits once however often it is added, and is never with two workers at once."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        # Added since a worker last took it.
        self._dirty: set[Key] = set()
        # With a worker, or paused after that.
        self._busy: set[Key] = set()
        self._later = Timers(self.add)
        self._paused = Timers(self.done)

    def shut_down(self) -> None:
        self._later.clear()
        self._paused.clear()

    @property
    def next_due(self) -> float:
        """On the event loop's clock. It is in the past while there is work."""
        is_working = self._dirty or any(key not in self._paused for key in self._busy)
        return -math.inf if is_working else self._later.earliest

    def add(self, key: Key, after: float = 0.0) -> None:
        if key in self._dirty:
            return
        if after > 0:
            self._later.set(key, after)
            return
        self._later.cancel(key)
        self._dirty.add(key)
        if key not in self._busy:
            self._ready.put_nowait(key)

    async def get(self) -> Key:
        key = await self._ready.get()
        self._dirty.remove(key)
        self._busy.add(key)
        return key

    def done(self, key: Key, pause: float = 0.0) -> None:
        """No worker gets the key again for `pause` seconds, even if it is added."""
        if pause > 0:
            self._paused.set(key, pause)
            return
        self._busy.remove(key)
        if key in self._dirty:
            self._ready.put_nowait(key)
