"""A client's connection to the simulated API server, with the faults of the network between them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import msgspec

from stowage.kube.api import JSON, MERGE_PATCH, Api, ApiError, Query
from stowage.model.signal import Signal
from stowage.simulation.api_server import ApiServer, Change, address_of, watch_event

# Is given a request's method and path, and what sends it. Returns None to let it pass, or else the reply to wait for.
Interceptor = Callable[[str, str, Callable[[], bytes]], Awaitable[bytes] | None]


@dataclass
class Network:
    """What lies between one client and the server. It may be changed at any time."""

    latency: Callable[[], float] = lambda: 0.0
    interceptors: list[Interceptor] = field(default_factory=list)
    # By plural, until when its watches deliver nothing.
    stalled_until: dict[str, float] = field(default_factory=dict)
    # Ends every watch with an error.
    cut: Signal[None] = field(default_factory=Signal)
    # The client has died, so nothing more of it reaches the server.
    is_down: bool = False


class Connection(Api):
    def __init__(self, server: ApiServer, actor: str, network: Network | None = None) -> None:
        super().__init__()
        self._server, self._actor, self.network = server, actor, network or Network()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def _read(
        self, method: str, path: str, query: Query | None = None, body: object = None, headers: Mapping[str, str] = {}
    ) -> bytes:
        self._check_may_send(method, path)
        network = self.network
        send = partial(
            self._send, method, path, query, msgspec.json.encode(body), headers.get("Content-Type", MERGE_PATCH)
        )
        if network.is_down:
            raise ApiError(0, "the API server did not answer")
        for intercept in network.interceptors:
            if (reply := intercept(method, path, send)) is not None:
                return await reply
        if method == "GET" or not (seconds := network.latency()):
            return send()
        # A write that is on its way lands even if its sender is cancelled, frozen or killed meanwhile.
        return await send_after(seconds, send)

    def _send(self, method: str, path: str, query: Query | None, body: bytes, content_type: str) -> bytes:
        reply = self._server.request(self._actor, method, path, msgspec.json.decode(body), query, content_type)
        self.answered(None)
        return msgspec.json.encode(reply)

    async def stream(
        self, path: str, query: Query, seconds: float, accept: str = JSON
    ) -> AsyncGenerator[list[bytes], None]:
        """Unlike a real server's, a watch that works is not ended now and then."""
        server, network, loop = self._server, self.network, asyncio.get_running_loop()
        if network.is_down or (at := address_of(path)) is None:
            raise ApiError(0 if network.is_down else 404, f"{path} cannot be watched")
        matches, woken = server.matcher(at, query), asyncio.Event()
        unsent: deque[Change | None] = deque(server.changes_since(at.plural, int(query["resourceVersion"])))

        def note(change: Change | None) -> None:
            unsent.append(change)
            woken.set()

        with server.changed[at.plural].connected(note), network.cut.connected(note):
            while unsent or await woken.wait():
                woken.clear()
                delay = max(network.stalled_until.get(at.plural, 0) - loop.time(), network.latency())
                await asyncio.sleep(min(delay, seconds))
                if delay >= seconds or None in unsent:
                    raise ApiError(0, f"the watch of {path} broke")
                lines = [line for change in unsent if change and (line := watch_event(change, matches))]
                unsent.clear()
                yield lines


def send_after(seconds: float, send: Callable[[], bytes]) -> asyncio.Future[bytes]:
    """The reply, for whoever is still waiting by then."""
    loop = asyncio.get_running_loop()
    reply: asyncio.Future[bytes] = loop.create_future()

    def arrive() -> None:
        with suppress(asyncio.InvalidStateError):
            try:
                reply.set_result(send())
            except ApiError as error:
                reply.set_exception(error)

    loop.call_later(seconds, arrive, context=Context())
    return reply
