"""Get a pod's waiting claims bound, now that its node is known."""

from collections.abc import Callable

from stowage.apis.core import writes
from stowage.apis.core.storage import PersistentVolumeClaim
from stowage.controllers.runtime import Manager, next_signal, wait_for
from stowage.engine import out_of_reach
from stowage.kube import paths
from stowage.kube.api import Api
from stowage.model.errors import ClusterError
from stowage.model.pod import Placement, Pod
from stowage.state.cluster_cache import ClusterCache

_TIMEOUT_SECONDS = 600
# How often to ask whether the pod still wants this node.
_RECHECK_SECONDS = 1.0

# Raises if there is no point in waiting longer.
Check = Callable[[], object]


async def bind_volumes(manager: Manager, placement: Placement, check_wanted: Check) -> None:
    """Returns once every claim is bound. Raises ClusterError if a volume cannot be had on that node."""
    api, cache = manager.api, manager.cache
    try:
        volumes = dict(placement.volumes)
        checks = {
            key: await (
                _reserve(api, cache, key, volumes[key])
                if key in volumes
                else _provision(api, cache, key, placement.node)
            )
            for key in placement.pod.claims
            if not _claim(cache, key).spec.volume_name
        }
        if not await wait_for(_until_bound(cache, placement, checks, check_wanted), _TIMEOUT_SECONDS):
            waiting = _unbound_claims(cache, placement.pod) or placement.pod.claims
            raise ClusterError(f"claim {waiting[0]} was not bound within {_TIMEOUT_SECONDS} s")
    except ClusterError:
        cache.sync()  # Or the next choice of node would be made without knowing why this one failed.
        raise


async def _provision(api: Api, cache: ClusterCache, key: str, node: str) -> Check:
    """Ask the claim's provisioner for a new volume."""
    before = _claim(cache, key)
    if not before.selected_node:
        await api.patch(paths.namespaced("persistentvolumeclaims", key), writes.selected_node(before.metadata, node))

    def check() -> None:
        latest = _claim(cache, key)
        # The watch may not have shown our own write yet.
        if latest.selected_node != node and (latest is not before or before.selected_node):
            raise ClusterError(f"no volume could be made for claim {key} on {node}")

    return check


async def _reserve(api: Api, cache: ClusterCache, key: str, name: str) -> Check:
    """Point an existing volume at the claim. The volume controller does the rest."""
    claim, before = _claim(cache, key).metadata, cache.store.volumes.get(name)

    def check() -> None:
        latest = cache.store.volumes.get(name)
        if not (latest and (latest.is_reserved_for(claim) or not latest.spec.claim_ref)):
            raise ClusterError(f"volume {name} is no longer free for claim {key}")

    check()
    if before and not before.spec.claim_ref:
        await api.patch(f"/api/v1/persistentvolumes/{name}", writes.claimed_by(before.metadata, claim))
    return check


async def _until_bound(
    cache: ClusterCache, placement: Placement, checks: dict[str, Check], check_wanted: Check
) -> None:
    pod = placement.pod
    while waiting := _unbound_claims(cache, pod):
        check_wanted()
        for key in waiting:
            claim = _claim(cache, key)
            if claim.metadata.deletion_timestamp or claim.status.phase == "Lost":
                raise ClusterError(f"claim {key} can no longer be used")
            if key in checks and not claim.spec.volume_name:
                checks[key]()
        await next_signal(cache.context_changed, seconds=_RECHECK_SECONDS)
    check_wanted()
    # A claim can be bound to a volume other than the one that we chose.
    if distant := out_of_reach(pod, placement.node, cache.cluster):
        raise ClusterError(f"the volume of claim {distant[0]} cannot be used on {placement.node}")


def _unbound_claims(cache: ClusterCache, pod: Pod) -> list[str]:
    claims = cache.cluster.context.claims
    return [key for key in pod.claims if key not in claims or claims[key].unbound or claims[key].problem]


def _claim(cache: ClusterCache, key: str) -> PersistentVolumeClaim:
    if claim := cache.store.claims.get(key):
        return claim
    raise ClusterError(f"claim {key} has been deleted")
