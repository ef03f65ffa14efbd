"""List a kind of object, then follow its changes for ever."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from http import HTTPStatus

import msgspec
import structlog

from stowage.kube.api import Api, ApiError, Query, Status
from stowage.model.errors import ClusterError

log = structlog.get_logger()

_PAGE_SIZE = "500"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


class _Metadata(msgspec.Struct, rename={"version": "resourceVersion", "next_page": "continue"}, gc=False):
    uid: str = ""
    version: str = ""
    next_page: str = ""


class _Identified(msgspec.Struct, gc=False):
    metadata: _Metadata


class Page(_Identified):
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_page = msgspec.json.Decoder(Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_identify = msgspec.json.Decoder(_Identified).decode


def version_of(json: bytes) -> str:
    return _identify(json).metadata.version


async def pages(api: Api, path: str, query: Query | None = None) -> AsyncIterator[Page]:
    """List a collection a page at a time. All pages show the same moment."""
    token = ""
    while True:
        page = _decode_page(await api.get(path, {**(query or {}), "limit": _PAGE_SIZE, "continue": token}))
        yield page
        if not (token := page.metadata.next_page):
            return


class Watch:
    """Reports each object of a collection as JSON whenever it changes, and by UID when it goes.

    Objects that vanish while the connection is down are reported as gone after the next list.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        changed: Callable[[msgspec.Raw], None],
        gone: Callable[[str], None],
        query: Query | None = None,
    ) -> None:
        self._api, self._path, self._query = api, path, query or {}
        self._changed, self._gone = changed, gone
        self._uids: set[str] = set()
        self._version = ""
        self._interruption: asyncio.Timeout | None = None
        self._caught_up: list[asyncio.Event] = []
        self.synced = asyncio.Event()

    async def catch_up(self) -> None:
        """Return once all that happened before this call has been reported, even if the stream had stalled."""
        self._caught_up.append(done := asyncio.Event())
        if self._interruption and not self._interruption.expired():
            self._interruption.reschedule(0)
        await done.wait()

    async def run(self) -> None:
        """Never returns. Raises if the first list is refused for good, since waiting would hide that."""
        pause = _FIRST_PAUSE
        while True:
            try:
                if not self._version:
                    await self._list()
                    self.synced.set()
                await self._follow_or_catch_up()
                pause = _FIRST_PAUSE
            except ClusterError as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and not self.synced.is_set():
                    raise
                if status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                    self._version = ""  # Too old for the server, or newer than a restored one knows.
                else:
                    log.warning("watch interrupted", path=self._path, error=error.problem)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _list(self) -> None:
        vanished = set(self._uids)
        async for page in pages(self._api, self._path, self._query):
            for item in page.items or ():
                uid = _identify(item).metadata.uid
                vanished.discard(uid)
                self._uids.add(uid)
                self._changed(item)
        self._uids -= vanished
        for uid in vanished:
            self._gone(uid)
        self._version = page.metadata.version

    async def _follow_or_catch_up(self) -> None:
        if waiting := len(self._caught_up):
            # The server sends all that a new stream has missed before it ends it.
            await self._follow(seconds=1)
            for _ in range(waiting):
                self._caught_up.pop(0).set()
            return
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interruption:
                    await self._follow(random.randint(300, 600))
        finally:
            self._interruption = None

    async def _follow(self, seconds: int) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        async with aclosing(self._api.stream(self._path, query, seconds + 30)) as batches:
            async for lines in batches:
                for line in lines:
                    self._apply(_decode_event(line))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        metadata = _identify(event.object).metadata
        self._version = metadata.version
        if event.type == "DELETED":
            self._uids.discard(metadata.uid)
            self._gone(metadata.uid)
        elif event.type != "BOOKMARK":
            self._uids.add(metadata.uid)
            self._changed(event.object)
