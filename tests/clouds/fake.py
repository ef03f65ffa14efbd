"""What the fake clouds share: a server on loopback that is slow, and refuses writes on request."""

import asyncio
import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from aiohttp import web

Json = dict[str, Any]
Operation = Callable[[], Awaitable[None]]

PAGE_SIZE = 2

_LATENCY_SECONDS = 0.001


class FakeCloud(ABC):
    """Use it as an async context manager.

    An operation ends `delay` seconds after it is accepted or, with no delay, when `settle` is called.
    `writes` lists each write, granted or not: `(group, "target", count)` or `(group, "remove", names)`.
    """

    def __init__(self, delay: float | None = None) -> None:
        self.delay = delay
        self.writes: list[tuple[str, str, Any]] = []
        self.reads: list[str] = []
        # The answers to the next writes, in place of granting them.
        self.refusals: list[web.HTTPException] = []
        self._waiting: list[Operation] = []
        self._running: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        @web.middleware
        async def slowly(request: web.Request, handler: Any) -> web.StreamResponse:
            await asyncio.sleep(_LATENCY_SECONDS)
            return await handler(request)

        self._stack = AsyncExitStack()
        application = web.Application(middlewares=[slowly])
        application.add_routes(self._routes())
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        tls = self._tls()
        self._site = web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls)
        await self._site.start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._running:
            task.cancel()
        outcomes = await asyncio.gather(*self._running, return_exceptions=True)
        await self.go_offline()
        await self._stack.aclose()
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def settle(self) -> None:
        """Bring every operation to its end."""
        while self._waiting:
            await self._waiting.pop(0)()
        await asyncio.gather(*self._running)

    async def go_offline(self) -> None:
        if self._runner.sites:
            await self._runner.cleanup()

    @abstractmethod
    def _routes(self) -> list[web.RouteDef]: ...

    def _tls(self) -> ssl.SSLContext | None:
        return None

    def _receive(self, group: str, kind: str, value: object) -> None:
        self.writes.append((group, kind, value))
        if self.refusals:
            raise self.refusals.pop(0)

    def _later(self, operation: Operation) -> None:
        async def delayed(seconds: float) -> None:
            await asyncio.sleep(seconds)
            await operation()

        if self.delay is None:
            self._waiting.append(operation)
        else:
            self._running.append(asyncio.create_task(delayed(self.delay)))


def page(items: Sequence[Any], token: str | None) -> tuple[Sequence[Any], str]:
    """One page, and the token for the next if there is one."""
    end = int(token or 0) + PAGE_SIZE
    return items[end - PAGE_SIZE : end], str(end) if end < len(items) else ""
