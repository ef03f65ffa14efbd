"""List a kind of object, then follow its changes for ever."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import TypeVar

import msgspec
import structlog

from stowage.kube.api import Api, ApiError, Query, Status

log = structlog.get_logger()

_PAGE_SIZE = "500"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0
# A dead connection looks like a quiet one, and is found out only when the server fails to end the stream.
_STREAM_SECONDS = 30, 45
_OVERRUN_SECONDS = 10
# Up to this many objects are listed sooner than a bookmark comes, which is two seconds before a stream ends.
_QUICK_TO_LIST = 2000
_BOOKMARK_STREAM_SECONDS = 3
_DISCOVERY_SECONDS = 5.0

T = TypeVar("T")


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


def _decoder(type_: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    decoder = msgspec.json.Decoder(type_)

    def decode(json: bytes | msgspec.Raw) -> T:
        try:
            return decoder.decode(json)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"the API server's reply cannot be read: {error}") from None

    return decode


_decode_page, _decode_event, _decode_status = _decoder(Page), _decoder(_Event), _decoder(Status)
_identify = _decoder(_Identified)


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


async def is_absent(api: Api, path: str, error: ApiError) -> bool:
    """Whether a list failed because its resource is not installed. Permissions are checked before that is."""
    if error.status != HTTPStatus.FORBIDDEN:
        return error.gone
    group, plural = "/".join(path.split("/")[:4]), path.rpartition("/")[2]
    try:
        return all(each["name"] != plural for each in msgspec.json.decode(await api.get(group))["resources"])
    except ApiError as discovery:
        return discovery.gone


class Watch:
    """Reports each object of a collection as JSON whenever it changes, and by UID when it goes.

    Objects that vanish while the connection is down are reported as gone after the next list. A callback that
    raises is logged, and the watch goes on.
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
        self._reported: dict[str, str] = {}  # Versions, by UID.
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
            began = time.monotonic()
            try:
                if not self._version or self._caught_up:
                    await self._synchronise()
                    continue
                await self._follow_until_interrupted()
            except ApiError as error:
                await self._recover_from(error)
            else:
                if self._caught_up:
                    continue
            if time.monotonic() - began > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            else:
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _recover_from(self, error: ApiError) -> None:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and not self.synced.is_set():
            raise error
        if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""  # Too old for the server, or newer than a restored one knows.
        else:
            log.warning("watch interrupted", path=self._path, error=error.problem)

    async def _synchronise(self) -> None:
        """A stream may lag by any amount, so only a list can say what the present version is."""
        waiting = len(self._caught_up)
        if not (self._version and len(self._reported) > _QUICK_TO_LIST and await self._follow_to_the_present()):
            await self._list()
        self._report_synced(waiting)

    def _report_synced(self, waiting: int) -> None:
        self.synced.set()
        for _ in range(waiting):
            self._caught_up.pop(0).set()

    async def _list(self) -> None:
        # Should this fail halfway, resuming the stream would take the objects already listed back in time.
        self._version = ""
        vanished = set(self._reported)
        async for page in pages(self._api, self._path, self._query):
            for item in page.items or ():
                metadata = _identify(item).metadata
                vanished.discard(metadata.uid)
                self._report(metadata, item)
        for uid in vanished:
            self._report_gone(uid)
        self._version = page.metadata.version

    async def _follow_to_the_present(self) -> bool:
        """False if nothing in the collection changes in time, and the server sends no bookmark either."""
        present = version_of(await self._api.get(self._path, {**self._query, "limit": "1"}))

        def arrived() -> bool:
            return present.isdecimal() and self._version.isdecimal() and int(self._version) >= int(present)

        if not arrived():
            await self._follow(_BOOKMARK_STREAM_SECONDS, until=arrived)
        return arrived()

    async def _follow_until_interrupted(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interruption:
                    await self._follow(random.randint(*_STREAM_SECONDS))
        finally:
            self._interruption = None

    async def _follow(self, seconds: int, until: Callable[[], bool] = lambda: False) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        async with aclosing(self._api.stream(self._path, query, seconds + _OVERRUN_SECONDS)) as batches:
            async for lines in batches:
                for line in lines:
                    self._apply(_decode_event(line))
                if until():
                    return

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = _decode_status(event.object)
            raise ApiError(status.code, status.message)
        metadata = _identify(event.object).metadata
        self._version = metadata.version
        if event.type == "DELETED":
            self._report_gone(metadata.uid)
        elif event.type != "BOOKMARK":
            self._report(metadata, event.object)

    def _report(self, metadata: _Metadata, json: msgspec.Raw) -> None:
        if self._reported.get(metadata.uid) != metadata.version:
            self._reported[metadata.uid] = metadata.version
            self._call(self._changed, json, metadata.uid)

    def _report_gone(self, uid: str) -> None:
        self._reported.pop(uid, None)
        self._call(self._gone, uid, uid)

    def _call(self, callback: Callable[[T], None], news: T, uid: str) -> None:
        try:
            callback(news)
        except Exception:  # After a restart the same object would be there to end the process again.
            log.exception("an object could not be handled", path=self._path, uid=uid)


class OptionalWatch(Watch):
    """A watch of a resource that may not be installed, or may be forbidden. It starts when that changes."""

    # Why nothing is reported at present.
    problem = ""

    async def _list(self) -> None:
        await super()._list()
        self.problem = ""

    async def _recover_from(self, error: ApiError) -> None:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            await super()._recover_from(error)
            return
        # A server that is starting denies what it will soon serve, so what was listed before stays. Deleting
        # a definition deletes its objects first.
        self._version = ""
        if await is_absent(self._api, self._path, error):
            self.problem = f"{self._path} is not installed."
        elif self.problem != error.problem:
            self.problem = error.problem
            log.warning("a resource may not be read", path=self._path, error=error.problem)
        self._report_synced(len(self._caught_up))
        await asyncio.sleep(_DISCOVERY_SECONDS)
