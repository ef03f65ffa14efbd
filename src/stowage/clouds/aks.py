"""Azure Kubernetes Service. A group is an agent pool, and every write goes through AKS, never to its scale set.

No operation is followed by its URL. The pool's own state tells the same, and still does after a restart.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stowage.clouds.aks_api import AksApi, AksOptions, StaleError
from stowage.clouds.aks_pool import DELETING, AgentPool
from stowage.clouds.expiring import Expiring
from stowage.clouds.guards import check_resize, check_writable, members_among
from stowage.clouds.options import read_options
from stowage.kube.api import Api
from stowage.model.errors import CloudBusyError
from stowage.model.group import Instance, Pool

# A machine that is still listed this long after its deletion ended has survived it.
_LISTING_LAG_SECONDS = 60


def connect(options: Mapping[str, object], api: Api) -> "Aks":
    return Aks(read_options("aks", options, AksOptions))


class _Reading(NamedTuple):
    pool: Pool
    agent_pool: AgentPool
    # By provider ID, including the machines that are leaving.
    machine_names: dict[str, str]


class Aks:
    def __init__(self, options: AksOptions) -> None:
        self._options, self._api = options, AksApi(options)
        self._removed = Expiring[set[str]](_LISTING_LAG_SECONDS)
        # Targets that have not been reached yet.
        self._asked: dict[str, int] = {}
        self._location = ""

    async def describe(self, group: str) -> Pool:
        return (await self._read(group)).pool

    async def resize(self, group: str, target: int) -> None:
        try:
            await self._try_resize(group, target)
        except StaleError:
            # Only once more: writes are rationed to one a minute, after a burst of twenty.
            await self._try_resize(group, target)

    async def remove(self, group: str, provider_ids: Sequence[str]) -> None:
        reading = await self._read(group)
        if doomed := members_among(reading.pool, provider_ids):
            check_writable(group, reading.pool)
            await self._check_idle(group, reading)
            # This lowers the count by itself.
            await self._api.delete_machines(group, [reading.machine_names[each] for each in doomed])
            self._removed.put(group, set(doomed))
            self._asked.pop(group, None)

    async def close(self) -> None:
        await self._api.close()

    async def _try_resize(self, group: str, target: int) -> None:
        reading = await self._read(group)
        check_resize(group, reading.pool, target)
        if target != reading.pool.target:
            await self._check_idle(group, reading)
            await self._api.replace_pool(group, reading.agent_pool.with_count(target))
            self._asked[group] = target

    async def _check_idle(self, group: str, reading: _Reading) -> None:
        """Spend no write on a certain refusal, nor on a cluster that is starting, which it could leave failed."""
        if not reading.agent_pool.idle:
            raise CloudBusyError(f"{group} is in the middle of an operation: {reading.agent_pool.state}")
        if len(reading.machine_names) > len(reading.pool.instances):
            raise CloudBusyError(f"{group} is still deleting machines")
        if (state := (await self._api.cluster())["properties"].get("provisioningState")) in ("Starting", "Stopping"):
            raise CloudBusyError(f"the cluster's state is {state}")

    async def _read(self, group: str) -> _Reading:
        agent_pool = AgentPool(group, await self._api.pool(group))
        machines = await self._api.machines(group)
        names = {_provider_id(resource_id): name for resource_id, name in machines.items()}
        removed = self._still_removing(group, agent_pool, set(names))
        deleting_unknown = agent_pool.state == DELETING and not removed

        states = await self._api.machine_states(machines) if agent_pool.failed or deleting_unknown else {}
        state_of = {_provider_id(resource_id): states.get(resource_id.lower()) for resource_id in machines}
        leaving = removed | {each for each, state in state_of.items() if state == "Deleting"}
        instances = tuple(
            Instance(each, agent_pool.error if agent_pool.failed and state == "Failed" else "")
            for each, state in state_of.items()
            if each not in leaving
        )

        target = self._target(group, agent_pool, len(instances), removing=bool(removed))
        unfilled = target > sum(not instance.failure for instance in instances)
        frozen_because = agent_pool.why_frozen(self._options)
        if deleting_unknown and not leaving:
            frozen_because = frozen_because or "it is deleting machines, and does not say which"
        pool = Pool(
            target,
            instances,
            frozen_because,
            failure=agent_pool.error if agent_pool.failed and unfilled else "",
            instance_type=agent_pool.vm_size,
            labels=agent_pool.labels(await self._region() if agent_pool.zones else ""),
            taints=agent_pool.taints,
        )
        return _Reading(pool, agent_pool, names)

    async def _region(self) -> str:
        """A node's zone label has it, and a pool does not give it."""
        self._location = self._location or (await self._api.cluster()).get("location", "").replace(" ", "").lower()
        return self._location

    def _target(self, group: str, agent_pool: AgentPool, staying: int, *, removing: bool) -> int:
        if removing or agent_pool.state in ("Succeeded", DELETING):
            self._asked.pop(group, None)
            # No machine is on its way, but the count may still include some that were deleted or evicted.
            return min(agent_pool.count, staying)
        # If a failure takes the count back down, the shortfall must still show, or it would be bought again.
        return max(agent_pool.count, self._asked.get(group, 0)) if agent_pool.failed else agent_pool.count

    def _still_removing(self, group: str, agent_pool: AgentPool, listed: set[str]) -> set[str]:
        removed = self._removed.get(group) or set()
        if agent_pool.state == DELETING:
            self._removed.put(group, removed)
        elif removed.isdisjoint(listed):
            self._removed.forget(group)
            return set()
        return removed


def _provider_id(resource_id: str) -> str:
    return f"azure://{resource_id}"
