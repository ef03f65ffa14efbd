"""What tests against a sandbox share: waiting, reading objects, and building manifests."""

import asyncio
import inspect
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from stowage.sandbox.cluster import Sandbox

T = TypeVar("T")
Json = dict[str, Any]

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"

_POLL_SECONDS = 0.05


class StartSandbox(Protocol):
    """The `start_sandbox` fixture."""

    async def __call__(self, config_yaml: str = "", **options: Any) -> Sandbox: ...


async def eventually(check: Callable[[], T | Awaitable[T]], timeout: float = 30) -> T:  # noqa: ASYNC109
    """Repeat a check until it passes, and return what it returned.

    A check fails by raising AssertionError or by returning something false other than None, so it may be
    either a function of assertions or a predicate.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result is None or result, f"{check.__name__} returned {result!r}"
            return result
        except AssertionError as error:
            if time.monotonic() > deadline:
                error.add_note(f"This was still so after {timeout:g} s.")
                raise
        await asyncio.sleep(_POLL_SECONDS)


async def read(sandbox: Sandbox, path: str) -> Json:
    return json.loads(await sandbox.api.get(path))


async def by_name(sandbox: Sandbox, collection: str) -> dict[str, Json]:
    return {item["metadata"]["name"]: item for item in (await read(sandbox, collection))["items"]}


def a_container(name: str = "main", **limits: object) -> Json:
    """`gpu`, `gpumem`, `gpumem_percentage` and `gpucores` stand for NVIDIA's resources."""
    named = {
        f"nvidia.com/{resource.replace('_', '-')}" if resource.startswith("gpu") else resource: str(amount)
        for resource, amount in limits.items()
    }
    return {"name": name, "image": "none", "resources": {"limits": named}}


def a_pod(name: str, *containers: Json, **spec: object) -> Json:
    return {"metadata": {"name": name}, "spec": {"containers": containers or [a_container()], **spec}}


def a_card(uuid: str, memory_mib: int = 15360, **fields: object) -> Json:
    card = {"id": uuid, "count": 10, "devmem": memory_mib, "devcore": 100, "type": "NVIDIA-Tesla T4"}
    return {**card, "mode": "hami-core", "health": True, **fields}


def a_node(name: str, *cards: Json, **allocatable: object) -> Json:
    """A ready node outside every group. With cards it runs HAMi; with only `gpu=N`, the plain plugin."""
    slots = {"gpu": sum(card["count"] for card in cards)} if cards else {}
    amounts = {"cpu": 4, "memory": "16Gi", "pods": 110, **slots, **allocatable}
    resources = a_container(**amounts)["resources"]["limits"]
    return {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name},
            "annotations": {"hami.io/node-nvidia-register": json.dumps(cards)} if cards else {},
        },
        "spec": {},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
