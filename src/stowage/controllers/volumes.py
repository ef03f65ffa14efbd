"""Get a pod's waiting claims bound, now that its node is known."""

import asyncio
from collections.abc import Callable

from stowage.controllers.mirror import Mirror
from stowage.formats import writes
from stowage.formats.objects.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from stowage.kube import paths
from stowage.kube.api import Api
from stowage.model.errors import ClusterError
from stowage.model.pod import Placement

_PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.1


async def bind_volumes(api: Api, mirror: Mirror, placement: Placement, wanted: Callable[[], bool]) -> None:
    """Raises ClusterError if a volume cannot be had on that node."""
    claims = mirror.cluster.surroundings.claims
    unbound = [key for key in placement.pod.claims if key in claims and claims[key].unbound]
    before = {key: _claim(mirror, key).metadata for key in unbound}
    volumes = dict(placement.volumes)
    for key, claim in before.items():
        if key not in volumes:
            await api.patch(
                paths.namespaced("persistentvolumeclaims", key), writes.selected_node(claim, placement.node)
            )
        elif volume := mirror.background.get(PersistentVolume, volumes[key]):
            await api.patch(f"/api/v1/persistentvolumes/{volumes[key]}", writes.claimed_by(volume.metadata, claim))
    for _ in range(int(_PATIENCE_SECONDS / _POLL_SECONDS)):
        waiting = {key: now for key in unbound if (now := _claim(mirror, key)).status.phase != "Bound"}
        if not waiting or not wanted():
            return
        for key, latest in waiting.items():
            edited = latest.metadata.resource_version != before[key].resource_version
            # A provisioner takes the annotation off to say that it has failed.
            if key not in volumes and edited and SELECTED_NODE not in latest.metadata.annotations:
                raise ClusterError(f"no volume could be made for claim {key} on {placement.node}")
        await asyncio.sleep(_POLL_SECONDS)
    raise ClusterError(f"claims {', '.join(unbound)} were not bound within {_PATIENCE_SECONDS} s")


def _claim(mirror: Mirror, key: str) -> PersistentVolumeClaim:
    namespace, _, name = key.partition("/")
    if claim := mirror.background.get(PersistentVolumeClaim, name, namespace):
        return claim
    raise ClusterError(f"claim {key} has been deleted")
