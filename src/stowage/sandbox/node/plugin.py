"""One node's GPU device plugin: HAMi's if the node has registered cards, else NVIDIA's plain one.

Allocate is not told which pod it serves, so HAMi's plugin reads that from the node lock, and would hand
one pod's cards to another. Ours finds the pod the same way, but then compares it with the true one.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from stowage.sandbox.node import hami
from stowage.sandbox.node.audit import audit_plain, audit_shared
from stowage.sandbox.node.client import Client
from stowage.sandbox.node.hami import AllocationError, Ask, Grant
from stowage.sandbox.node.objects import Node, Pod


def needs_plugin(pod: Pod) -> bool:
    return hami.TO_ALLOCATE in pod.metadata.annotations or any(
        Ask.of(container).wants_gpu for container in pod.all_containers
    )


class DevicePlugin:
    def __init__(self, client: Client, node_name: str) -> None:
        self._client, self._node_name = client, node_name
        # Both by pod UID.
        self._unserved: dict[str, Pod] = {}
        self._in_use: dict[str, list[Grant]] = {}

    def expect(self, pod: Pod) -> Pod | None:
        """Note that a pod was bound here. Return an earlier one that the lock should still be guarding."""
        if hami.TO_ALLOCATE not in pod.metadata.annotations:
            return None
        earlier = next(iter(self._unserved.values()), None)
        self._unserved[pod.metadata.uid] = pod
        return earlier

    def forget(self, uid: str) -> None:
        self._unserved.pop(uid, None)
        self._in_use.pop(uid, None)

    async def serve(self, pod: Pod, *, delay: float, runs_hami: bool, shifted_rows: bool) -> None:
        """Give each container its cards, or raise. `runs_hami` is what the node may not yet have said."""
        try:
            for index in _containers_to_allocate(pod):
                await asyncio.sleep(delay)
                node = await self._client.node(self._node_name)
                if node is None:
                    raise AllocationError("the node is gone")
                if hami.REGISTER in node.metadata.annotations:
                    await self._allocate(pod, index, node, shifted_rows=shifted_rows)
                elif runs_hami:
                    raise AllocationError("the node has not registered its cards yet")
                else:
                    audit_plain(pod, node)
        except AllocationError:
            self.forget(pod.metadata.uid)
            if hami.BIND_PHASE in pod.metadata.annotations:
                await self._conclude(pod, "failed")
            raise

    async def _allocate(self, admitted: Pod, container_index: int, node: Node, *, shifted_rows: bool) -> None:
        pod = await self._pending_pod(node)
        if shifted_rows:
            pod = _with_a_row_for_each_container(pod)
        uid = pod.metadata.uid
        if uid != admitted.metadata.uid:
            raise AllocationError(f"the plugin would give it the cards of {pod.key}")
        others = [grant for owner, grants in self._in_use.items() if owner != uid for grant in grants]
        granted = audit_shared(pod, node, others)

        rows = hami.decode_rows(pod.metadata.annotations.get(hami.TO_ALLOCATE, ""), len(granted))
        if any(rows[:container_index]) or rows[container_index:] != granted[container_index:]:
            raise AllocationError(f"its {hami.TO_ALLOCATE} does not match its {hami.ALLOCATED}")
        rows[container_index] = []
        # Simulated init containers finish at once, so only the running pod's grants stay in use.
        self._in_use[uid] = [grant for index in pod.stages()[-1] for grant in granted[index]]
        await self._client.annotate_pod(pod, {hami.TO_ALLOCATE: hami.encode_rows(rows)})
        if not any(rows):
            await self._conclude(pod, "success")

    async def _pending_pod(self, node: Node) -> Pod:
        if holder := hami.lock_holder(node.metadata.annotations.get(hami.LOCK)):
            if (pod := await self._client.pod(holder)) is None:
                raise AllocationError(f"the node lock names {holder}, which does not exist")
            return pod
        for pod in await self._client.pods_on(self._node_name):
            annotations = pod.metadata.annotations
            if (
                pod.status.phase == "Pending"
                and hami.BIND_TIME in annotations
                and annotations.get(hami.BIND_PHASE) in ("allocating", "success")
                and annotations.get(hami.ASSIGNED_NODE) == self._node_name
            ):
                return pod
        raise AllocationError("no node lock names it, and no pod on the node is marked as allocating")

    async def _conclude(self, pod: Pod, phase: str) -> None:
        # First, because either write may lead the scheduler to bind the next pod before we hear back.
        self._unserved.pop(pod.metadata.uid, None)
        await self._client.annotate_pod(pod, {hami.BIND_PHASE: phase})
        with suppress(AllocationError):  # A lock that cannot be read is nobody's to release.
            await self._unlock(pod)

    async def _unlock(self, pod: Pod) -> None:
        while node := await self._client.node(self._node_name):
            lock = node.metadata.annotations.get(hami.LOCK)
            if lock is None or hami.lock_holder(lock) not in (None, pod.key):
                return
            unlocked = {"resourceVersion": node.metadata.resource_version, "annotations": {hami.LOCK: None}}
            if await self._client.patch_node(self._node_name, {"metadata": unlocked}):
                return


def _with_a_row_for_each_container(pod: Pod) -> Pod:
    """The real plugin takes the next row that is not empty, so it serves a list that has been shifted left."""
    annotations, containers = dict(pod.metadata.annotations), pod.all_containers
    for key in (hami.ALLOCATED, hami.TO_ALLOCATE):
        if annotations.get(key, "").count(";") < len(containers):
            rows = iter(hami.decode_rows(annotations.get(key, ""), len(containers)))
            annotations[key] = hami.encode_rows([next(rows) if Ask.of(each).cards else [] for each in containers])
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))


def _containers_to_allocate(pod: Pod) -> list[int]:
    """A kubelet calls Allocate only for containers with a card count; the others would get no GPU."""
    asks = [Ask.of(container) for container in pod.all_containers]
    for container, ask in zip(pod.all_containers, asks, strict=True):
        if ask.wants_gpu and not ask.cards:
            raise AllocationError(f"container {container.name} asks for a share but has no {hami.GPU} limit")
    if indexes := [index for index, ask in enumerate(asks) if ask.cards]:
        return indexes
    raise AllocationError(f"it has {hami.TO_ALLOCATE}, but no container has a {hami.GPU} limit")
