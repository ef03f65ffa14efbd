"""What every provider checks, on a fresh reading of the pool, before it writes."""

from collections.abc import Iterable

from stowage.model.errors import CloudBusyError
from stowage.model.group import Pool


def check_writable(group: str, pool: Pool) -> None:
    if pool.frozen_because:
        raise CloudBusyError(f"{group} may not be changed: {pool.frozen_because}")


def check_resize(group: str, pool: Pool, target: int) -> None:
    """A cloud that is left to shrink a pool picks the victims itself, and does not drain them."""
    check_writable(group, pool)
    if target < len(pool.instances):
        raise CloudBusyError(f"{group} has {len(pool.instances)} machines, so a target of {target} would delete some")


def members_among(pool: Pool, provider_ids: Iterable[str]) -> list[str]:
    """Those of the IDs that the pool lists, in its own spelling."""
    wanted = {provider_id.lower() for provider_id in provider_ids}
    return [instance.provider_id for instance in pool.instances if instance.provider_id.lower() in wanted]
