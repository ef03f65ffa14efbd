"""The kinds of node that the simulated cloud sells, and what each says about itself as it starts."""

import random
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from stowage.formats.config import Config, GpusConfig, GroupConfig
from stowage.sandbox.node import hami
from stowage.sandbox.node.client import Json, timestamp

_DEFAULT_ALLOCATABLE = {"cpu": 4000, "memory": 16 << 30, "pods": 110}


@dataclass(frozen=True)
class Gpus:
    count: int = 1
    model: str = "Tesla T4"
    memory_mib: int = 15360
    # One share a card means NVIDIA's plain device plugin; more means HAMi's.
    shares: int = 10


@dataclass(frozen=True)
class Machine:
    """One node group. CPU is in millicores and memory in bytes."""

    id: str
    min: int = 0
    max: int = 10
    gpus: Gpus | None = None
    allocatable: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Mapping[str, str]] = ()
    # What its nodes are named after, if not the id.
    name: str = ""

    @property
    def runs_hami(self) -> bool:
        return self.gpus is not None and self.gpus.shares > 1

    def new_node(self, name: str, provider_id: str) -> Json:
        """The Node as a kubelet first registers it: not ready, and with no GPUs."""
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        resources = {
            resource: f"{amount}m" if resource == "cpu" else str(amount)
            for resource, amount in {**_DEFAULT_ALLOCATABLE, **self.allocatable}.items()
        }
        return {
            "metadata": {"name": name, "labels": {**labels, **self.labels}},
            "spec": {"providerID": provider_id, "taints": self.taints},
            "status": {"capacity": resources, "allocatable": resources, "conditions": [_ready(False)]},
        }


def machines_of(config: Config) -> list[Machine]:
    return [_machine(group) for group in config.node_groups]


def _machine(group: GroupConfig) -> Machine:
    template, allocatable = group.template, dict(group.template.allocatable)
    # A bare count among the resources stands for that many whole cards.
    whole_cards = GpusConfig(count=allocatable.pop(hami.GPU, 0), shares=1)
    given = msgspec.structs.asdict(template.gpus or whole_cards)
    gpus = Gpus(**{key: value for key, value in given.items() if value is not None})
    return Machine(
        id=group.id,
        name=group.name,
        min=group.min,
        max=group.max,
        gpus=gpus if gpus.count else None,
        allocatable=allocatable,
        labels={**group.node_selector, **template.labels},
        taints=[msgspec.structs.asdict(taint) for taint in template.taints],
    )


def turning_ready() -> Json:
    return {"status": {"conditions": [_ready(True)]}}


def advertising_slots(gpus: Gpus) -> Json:
    slots = {hami.GPU: str(gpus.count * gpus.shares)}
    return {"status": {"capacity": slots, "allocatable": slots}}


def registering_cards(gpus: Gpus) -> Json:
    model = gpus.model if gpus.model.startswith(hami.VENDOR) else f"{hami.VENDOR}-{gpus.model}"
    cards = [
        hami.Card(
            id=f"GPU-{uuid.uuid4()}",
            index=index,
            count=gpus.shares,
            devmem=gpus.memory_mib,
            devcore=hami.ALL,
            type=model,
            mode="hami-core",
            health=True,
        )
        for index in range(gpus.count)
    ]
    random.shuffle(cards)  # The real plugin lists them in no particular order.
    return {"metadata": {"annotations": {hami.REGISTER: msgspec.json.encode(cards).decode()}}}


def _ready(ready: bool) -> Json:
    now = timestamp()
    return {
        "type": "Ready",
        "status": str(ready),
        "reason": "KubeletReady" if ready else "KubeletNotReady",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }
