"""Clear node locks that nobody will release. A lock is judged by its pod, never by its age."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from stowage.controllers.mirror import Mirror
from stowage.formats import hami, writes
from stowage.formats.config import HamiConfig
from stowage.formats.objects import wire
from stowage.formats.objects.nodes import NodeLock
from stowage.formats.objects.pods import PodReader, PodRecord
from stowage.kube import paths
from stowage.kube.api import Api, ApiError
from stowage.kube.watch import pages

log = structlog.get_logger()

# The plugin marks a pod as served and then releases the lock, so it is given this long to do so itself.
_SWEEP_SECONDS = 1.0

_read = PodReader(HamiConfig()).read


async def fence(api: Api, pod_key: str, uid: str) -> PodRecord | None:
    """Void any Binding of a pod that is still on its way. Returns the pod as it then is, which may be bound.

    A Lease does not fence writes, so this must come before an unbound pod's lock or room is given to another.
    """
    while (record := await _fetch(api, pod_key)) and record.pod.uid == uid:
        if record.node:
            return record
        try:
            return _read(wire.decode(await api.patch(paths.pod(pod_key), writes.fence(record.version)), wire.Pod))
        except ApiError as error:
            if not (error.conflict or error.gone):
                raise
    return None


async def clear_if_abandoned(api: Api, node: str, lock: NodeLock, may_fence: Callable[[PodRecord], bool]) -> bool:
    """Decide from fresh reads, and clear the lock only if the node has not changed since `lock` was read."""
    if lock.value is None:
        return False
    if key := hami.lock_owner(lock.value):
        owner = await _fetch(api, key)
        if owner and owner.pending and may_fence(owner):
            owner = await fence(api, key, owner.pod.uid)
            owner = owner if owner and owner.node else None
        if owner and _awaits_plugin(owner, node):
            return False
    elif await _anyone_awaits_plugin(api, node):
        return False
    try:
        await api.patch(paths.node(node), writes.annotation_swap(lock.version, hami.LOCK, None))
    except ApiError as error:
        if error.conflict or error.gone:
            return False
        raise
    log.info("cleared an abandoned lock", node=node, lock=lock.value)
    return True


class LockSweeper:
    """Looks again at a lock when its pod goes or its bind fails, and whenever it has stood for a whole sweep."""

    def __init__(
        self, api: Api, mirror: Mirror, is_ours: Callable[[PodRecord], bool], holds_lock: Callable[[str], bool]
    ) -> None:
        self._api, self._mirror, self._is_ours, self._holds_lock = api, mirror, is_ours, holds_lock
        self._suspects: set[str] = set()
        self._woken = asyncio.Event()
        mirror.pod_gone.connect(lambda record: self.suspect(record.node or record.marked_for))

    def suspect(self, node: str) -> None:
        if node in self._mirror.locked:
            self._suspects.add(node)
            self._woken.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._suspect_standing_locks())
            while await self._woken.wait():
                self._woken.clear()
                suspects, self._suspects = self._suspects, set()
                await asyncio.gather(*map(self._check, suspects))

    async def _suspect_standing_locks(self) -> None:
        while True:
            before = {node: self._mirror.locks[node].value for node in self._mirror.locked}
            await asyncio.sleep(_SWEEP_SECONDS)
            for node in self._mirror.locked:
                if before.get(node) == self._mirror.locks[node].value:
                    self.suspect(node)

    async def _check(self, node: str) -> None:
        def may_fence(record: PodRecord) -> bool:
            return self._is_ours(record) and not self._holds_lock(node)

        lock = self._mirror.locks.get(node)
        if lock is None or lock.value is None or self._holds_lock(node):
            return
        owner = self._mirror.pod_named(hami.lock_owner(lock.value))
        if owner is None or not _awaits_plugin(owner, node) or (owner.pending and may_fence(owner)):
            with suppress(ApiError):  # The next sweep tries again.
                await clear_if_abandoned(self._api, node, lock, may_fence)


def _awaits_plugin(record: PodRecord, node: str) -> bool:
    return record.pending or (record.node == node and not (record.finished or record.started or record.served))


async def _anyone_awaits_plugin(api: Api, node: str) -> bool:
    """For a lock that names no pod, the plugin serves any that has been given cards on its node."""
    async for page in pages(api, paths.PODS, {"fieldSelector": "status.phase=Pending"}):
        for item in page.items or ():
            record = _read(wire.decode(item, wire.Pod))
            chosen = record.assigned.placement.node if record.assigned else record.node
            if chosen == node and record.grants and _awaits_plugin(record, node):
                return True
    return False


async def _fetch(api: Api, pod_key: str) -> PodRecord | None:
    try:
        return _read(wire.decode(await api.get(paths.pod(pod_key)), wire.Pod))
    except ApiError as error:
        if error.gone:
            return None
        raise
