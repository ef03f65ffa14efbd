"""Members of gangs that have run to their end. Finished pods are not watched until a gang appears."""

import asyncio
from collections import Counter
from collections.abc import Callable

import msgspec

from stowage.formats.koordinator.gangs import gang_name
from stowage.formats.objects import wire
from stowage.kube import paths
from stowage.kube.api import Api
from stowage.kube.watch import Watch


class _Status(wire.Wire, frozen=True):
    phase: str = ""


class _Pod(wire.Named, frozen=True):
    status: _Status = _Status()


class FinishedMembers:
    def __init__(self, api: Api, on_change: Callable[[], None]) -> None:
        self.wanted = asyncio.Event()
        self.watch = Watch(api, paths.PODS, self._changed, self._gone, paths.FINISHED)
        # By gang and phase.
        self.counts: Counter[tuple[str, str]] = Counter()
        self._on_change = on_change
        self._members: dict[str, tuple[str, str]] = {}

    @property
    def succeeded(self) -> dict[str, int]:
        return {gang: count for (gang, phase), count in self.counts.items() if phase == "Succeeded"}

    async def run(self) -> None:
        await self.wanted.wait()
        await self.watch.run()

    def _changed(self, raw: msgspec.Raw) -> None:
        pod = wire.decode(raw, _Pod)
        self._gone(pod.metadata.uid)
        if gang := gang_name(pod.metadata):
            self._members[pod.metadata.uid] = gang, pod.status.phase
            self.counts[gang, pod.status.phase] += 1
            self._on_change()

    def _gone(self, uid: str) -> None:
        if key := self._members.pop(uid, None):
            self.counts -= Counter([key])
            self._on_change()
