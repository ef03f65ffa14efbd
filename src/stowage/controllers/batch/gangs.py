"""See a gang's binding through: mark it once it is whole, release it if it never is, and report on its PodGroup."""

import time
from collections import Counter

import structlog

from stowage.controllers import metrics
from stowage.controllers.announcer import Announcer
from stowage.controllers.batch.scribe import Scribe
from stowage.controllers.mirror import Mirror
from stowage.formats.koordinator import gangs
from stowage.formats.objects.pods import PodRecord
from stowage.kube import paths
from stowage.model.batch import Gang
from stowage.planning.units import still_needs

log = structlog.get_logger()

# A new leader first gets the chance to finish what the last one began, however long ago that was.
_FIRST_CHANCE_SECONDS = 5.0
# Members that are decided together are bound about this close together, or closer.
_WAVE_SECONDS = 30.0


class GangKeeper:
    def __init__(self, mirror: Mirror, scribe: Scribe, announcer: Announcer) -> None:
        self._mirror, self._scribe, self._announcer = mirror, scribe, announcer
        self._patient_until = time.monotonic() + _FIRST_CHANCE_SECONDS

    async def step(self) -> None:
        mirror, groups = self._mirror, {}
        for name in mirror.gangs:
            unsealed = next((each.pod for each in self._members(name) if _is_provisional(each)), None)
            if unsealed and (gang := mirror.cluster.gang_of(unsealed)):
                groups[gang.group] = gang
        for gang in groups.values():
            await self._see_through(gang)
        for group in mirror.background.pod_groups().values():
            await self._report(group)

    def _members(self, *names: str) -> list[PodRecord]:
        pods = (self._mirror.pods[uid] for name in names for uid in self._mirror.gangs.get(name, ()))
        return [each for each in pods if not each.pod.terms.stands_for]

    async def _see_through(self, gang: Gang) -> None:
        members = self._members(*gang.group)
        provisional = list(filter(_is_provisional, members))
        if not provisional or any(self._mirror.is_binding(each.pod.uid) for each in members):
            return
        is_late = time.time() >= min(each.pod.terms.bound_at for each in provisional) + gang.timeout
        # One that was ever whole is doing useful work, and is never released.
        if self._is_whole(gang) or (is_late and any(each.pod.terms.sealed for each in members)):
            labels = gangs.seal(gang, sum(bool(each.node) for each in members))
            for pod in (each.pod for each in provisional):
                await self._scribe.patch(paths.pod(pod.key), pod.uid, {"metadata": {"labels": labels}})
        elif is_late and time.monotonic() >= self._patient_until:
            await self._mirror.finished.watch.catch_up()
            self._mirror.settle()
            if not self._is_whole(gang):
                await self._release(gang, provisional)

    def _is_whole(self, gang: Gang) -> bool:
        """A member that was bound with the others counts, even if it has finished since."""
        mirror, cluster, members = self._mirror, self._mirror.cluster, self._members(*gang.group)
        began = min((each.pod.terms.bound_at for each in members if _is_provisional(each)), default=0) - _WAVE_SECONDS
        known = {each.pod.terms.gang: cluster.gang_of(each.pod) for each in members}
        group = [known.get(name) or cluster.surroundings.gangs.get(name) or Gang(name) for name in gang.group]
        return all(
            still_needs(cluster, each) <= sum(it.bound_at >= began for it in mirror.finished.of(each.name))
            for each in group
        )

    async def _release(self, gang: Gang, members: list[PodRecord]) -> None:
        note = f"Gang {gang.name} was still incomplete {gang.timeout:g} s after its first member was bound."
        log.warning("releasing a gang", gang=gang.name, pods=len(members))
        for pod in (each.pod for each in members):
            if await self._scribe.delete(paths.pod(pod.key), pod.uid):
                metrics.EVICTIONS.labels("GangTimeout").inc()
                self._announcer.pod_event(pod, "GangTimeout", "Releasing", note, warning=True)

    async def _report(self, group: gangs.PodGroup) -> None:
        mirror, metadata = self._mirror, group.metadata
        if problem := group.gang().problem:
            self._scribe.complain(group.api_version, "PodGroup", metadata, f"Its pods wait, because {problem}.")
        members = self._members(metadata.key)
        is_anothers = members and not any(each.pod.scheduler in mirror.config.scheduler.names for each in members)
        if is_anothers or not mirror.finished.watch.synced.is_set():
            return
        phases = Counter("Running" if each.running else "Pending" if each.node else "Unbound" for each in members)
        phases.update(each.phase for each in mirror.finished.of(metadata.key))
        owners = sorted(
            {f"{metadata.namespace}/{each.pod.owner.partition('/')[2]}" for each in members if each.pod.owner}
        )
        status = gangs.status_of(group, phases, ",".join(owners), time.time())
        path = paths.custom(group.collection, metadata.name, metadata.namespace)
        suffix = "/status" if isinstance(group, gangs.LaterPodGroup) else ""
        await self._scribe.patch(path + suffix, metadata.uid, {"status": status}, (phases, owners, group.spec))


def _is_provisional(record: PodRecord) -> bool:
    terms = record.pod.terms
    return bool(record.node and terms.bound_at) and not (terms.sealed or record.pod.terminating)
