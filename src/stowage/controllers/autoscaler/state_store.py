"""Load and save what the autoscaler must not forget in a restart: the ConfigMap `stowage-state`."""

import asyncio
from http import HTTPStatus

from msgspec.structs import replace

from stowage.apis.core import wire
from stowage.apis.core.resource import config_map
from stowage.apis.stowage import state as stored
from stowage.apis.stowage.state import StoredPromise
from stowage.controllers.disruption.taints import set_leaving
from stowage.controllers.runtime import Manager
from stowage.kube.api import ApiError
from stowage.kube.config_maps import OwnConfigMap
from stowage.logs import warn_once
from stowage.model.errors import ClusterError
from stowage.state.collection import Update

_RETRY_SECONDS = 1.0
# The permission or the namespace is missing, which no retry cures.
_BADLY_INSTALLED = HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND


class StateStore:
    def __init__(self, manager: Manager) -> None:
        self._manager, self._state = manager, manager.state
        self._config_map = OwnConfigMap(manager.api, manager.namespace, stored.NAME)
        self._saving = asyncio.Lock()
        self._is_ours = False

    async def follow(self) -> None:
        """Take up what another replica saves, for as long as this one does not scale."""
        if self._manager.config.node_groups:
            config_maps = self._manager.store.collection(config_map(self._manager.namespace, stored.NAME))
            config_maps.updated.connect(self._config_map_updated)
            await self._manager.informers.synced(config_maps)

    async def take_over(self, config_text: str, *, is_needed: bool) -> None:
        """Only the autoscaler needs it. Other components just publish their configuration there, and can do without."""
        self._is_ours = is_needed
        while not await self._try_to_take_over(config_text):  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_SECONDS)

    async def save(self) -> None:
        state = self._state
        async with self._saving:
            for group in sorted({*state.stored.groups, *(promise.group for promise in state.promises)}):
                own = (
                    StoredPromise(each.pattern, each.expires, each.needs_zone)
                    for each in state.promises
                    if each.group == group
                )
                state.update_stored_group(group, promises=tuple(own))
            await self._config_map.write(stored.state_data(state.stored))

    def _config_map_updated(self, update: Update[wire.ConfigMap]) -> None:
        if not self._is_ours:
            try:
                saved = stored.read_state(update.after or wire.ConfigMap())
            except ClusterError as error:
                warn_once(error.problem)
            else:
                self._restore(saved)

    def _restore(self, saved: stored.State) -> None:
        self._state.restore(saved)
        self._manager.cache.regroup()

    async def _try_to_take_over(self, config_text: str) -> bool:
        try:
            self._restore(replace(stored.read_state(await self._config_map.read()), config=config_text))
            if not self._manager.dry_run and (config_text or self._state.stored.groups):
                await self._untaint_nodes_of_removed_groups()
                await self._save_unless_refused()
        except ClusterError as error:
            if self._is_ours and (not isinstance(error, ApiError) or error.status in _BADLY_INSTALLED):
                raise
            warn_once(error.one_line)
            return not self._is_ours
        return True

    async def _save_unless_refused(self) -> None:
        """Scheduling must not wait for an admission webhook to allow this. A purchase is saved first in any case."""
        try:
            await self.save()
        except ApiError as error:
            if error.conflict or error.status in _BADLY_INSTALLED:
                raise
            warn_once(error.one_line)

    async def _untaint_nodes_of_removed_groups(self) -> None:
        """A group may have left the configuration in the middle of a drain."""
        configured = {group.name for group in self._manager.config.node_groups}
        for name, group in self._state.stored.groups.items():
            if group.leaving and name not in configured:
                for node in group.leaving:
                    await set_leaving(self._manager.api, node, leaving=False)
                self._state.update_stored_group(name, leaving=())
