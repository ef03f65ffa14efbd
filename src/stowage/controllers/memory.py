"""What the autoscaler must not forget in a restart, kept in a ConfigMap."""

import asyncio
from typing import Any

from msgspec.structs import replace

from stowage.formats import state
from stowage.formats.state import GroupState, State, StoredPromise
from stowage.kube.api import Api
from stowage.kube.config_maps import OwnConfigMap
from stowage.model.group import Promise


class Memory:
    def __init__(self, api: Api, namespace: str) -> None:
        self.state = State()
        # The scheduler takes promises off this list as it keeps them.
        self.promises: list[Promise] = []
        self._stored = OwnConfigMap(api, namespace, state.NAME)
        self._saving = asyncio.Lock()

    def of(self, group: str) -> GroupState:
        return self.state.groups.get(group, GroupState())

    def note(self, group: str, **changes: Any) -> None:
        self.state = replace(self.state, groups={**self.state.groups, group: replace(self.of(group), **changes)})

    async def load(self, config_text: str) -> None:
        self.state = replace(state.read_state(await self._stored.read()), config=config_text)
        self.promises[:] = self.state.promises()

    async def save(self) -> None:
        async with self._saving:
            for group in {*self.state.groups, *(promise.group for promise in self.promises)}:
                own = (StoredPromise(each.pattern, each.expires) for each in self.promises if each.group == group)
                self.note(group, promises=tuple(own))
            await self._stored.write(state.state_data(self.state))
