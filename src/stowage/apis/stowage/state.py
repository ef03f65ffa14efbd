"""The ConfigMap in which the autoscaler stores its state, so that it survives a restart."""

from contextlib import suppress
from functools import lru_cache

import msgspec
from msgspec.structs import astuple, replace

from stowage.apis.core.wire import ConfigMap, Strings, Wire, timestamp
from stowage.apis.stowage.node_template import GpusConfig, TemplateConfig
from stowage.apis.stowage.stored_topology import StoredTopology, restored, stored
from stowage.model.decisions import Decision
from stowage.model.errors import ClusterError
from stowage.model.group import Promise
from stowage.model.node import CardSlice
from stowage.model.selectors import Taint

NAME = "stowage-state"
VERSION = 2
_KEY, _DECISIONS_KEY = "state.json", "decisions.json"


class StoredPromise(Wire, frozen=True, omit_defaults=True):
    pattern: tuple[tuple[str, int], ...]
    expires: float
    needs_zone: bool = False


class Purchase(Wire, frozen=True, omit_defaults=True):
    """A group's target size, stored before the cloud is called. It is absolute, so a retry buys nothing more."""

    target: int
    at: float
    # If the cloud refuses the target, the highest one below it that is still of use.
    settle_for: int = 0


class BoughtFor(Wire, frozen=True, omit_defaults=True):
    """A group has been grown for pods of one kind, and is not yet known to have helped them."""

    # When the group's newest node had been created, by the API server's clock. Later ones show what was bought.
    after: float
    # When such a pod was last seen to wait.
    wanted_at: float
    # How many machines were ordered. 0 once no more are expected.
    machines: int = 0
    # The pods run already, and were to be moved.
    moving: bool = False
    # The first nodes were sick, or too few to be sure of a zone, so this is the second try.
    retried: bool = False
    # Why the nodes that came do not take such a pod. While it is set, no more are bought for one.
    difference: str = ""
    # No node has started yet, so the difference is only what those that are on their way show.
    is_foreseen: bool = False
    # A max or a limit may have allowed too few machines to be sure of the zone that the pods need.
    is_capped: bool = False
    # The group's `last_node` shows that difference too, so it will show when it has gone.
    is_explained: bool = False

    @property
    def is_stopped(self) -> bool:
        return bool(self.difference) and not (self.machines or self.is_foreseen)


class BackOff(Wire, frozen=True, omit_defaults=True):
    until: float
    failures: int
    message: str
    # How many times in a row its machines have been paid for, and have not come into service.
    wasted: int = 0


class StoredTaint(Wire, frozen=True):
    key: str
    value: str
    effect: str


class Sample(Wire, frozen=True, omit_defaults=True):
    """The node template that was learned from the group's real nodes."""

    allocatable: dict[str, int]
    labels: Strings
    taints: tuple[StoredTaint, ...]
    cards: int = 0
    model: str = ""
    memory_mib: int = msgspec.field(default=0, name="memoryMiB")
    shares: int = 0
    vendor: str | None = None
    cores: int | None = None
    mode: str | None = None
    # The name, MiB, cores, slots and needed slots of each MIG instance that a card offers.
    cuts: tuple[tuple[str, int, int, int, int], ...] = ()
    topology: StoredTopology | None = None
    startup_taints: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    volume_limits: dict[str, int] = {}
    driver: str | None = None
    # The specs of a new node's ResourceSlices: a JSON list, compressed with zlib, in base64.
    slices: str = ""


class GroupState(Wire, frozen=True, omit_defaults=True):
    # The target that the cloud last gave. Limits count it while the cloud does not answer.
    size: int = 0
    purchase: Purchase | None = None
    # Machines that Stowage ordered have yet to come into service, so they are not taken for somebody else's.
    is_growing: bool = False
    promises: tuple[StoredPromise, ...] = ()
    back_off: BackOff | None = None
    sample: Sample | None = None
    # The nodes that may have Stowage's drain taint.
    leaving: tuple[str, ...] = ()
    # By `purchase_key`. They hold while the group's `setup` is as it was.
    bought_for: dict[str, BoughtFor] = {}
    setup: Strings = {}
    # The last node that did not take the pods that it was bought for.
    last_node: Sample | None = None


class Moving(Wire, frozen=True):
    """A service that is owed a replacement: how many replicas were ready before, and when its last move began."""

    ready: int
    since: float


class Immovable(Wire, frozen=True):
    until: float
    message: str


class Versioned(Wire, frozen=True):
    version: int = VERSION


class State(Versioned, frozen=True):
    groups: dict[str, GroupState] = {}
    # The configuration in force, so that `stowage plan` on the cluster can use it.
    config: str = ""
    # Both by `namespace/Kind/name`: of a workload, and of the pods' own controller.
    moving: dict[str, Moving] = {}
    immovable: dict[str, Immovable] = {}
    # Oldest first. They are stored under a key of their own.
    decisions: tuple[Decision, ...] = ()

    def immovable_at(self, now: float) -> dict[tuple[str, str], str]:
        """By namespace and controller, why its pods are not moved."""
        held = ((key.partition("/"), each) for key, each in self.immovable.items() if each.until > now)
        return {(namespace, owner): f"{it.message} (until {timestamp(it.until)})" for (namespace, _, owner), it in held}

    def promises(self) -> tuple[Promise, ...]:
        groups = sorted(self.groups.items())
        return tuple(Promise(name, *astuple(each)) for name, group in groups for each in group.promises)

    def backed_off(self, now: float) -> dict[str, BackOff]:
        return {
            name: each.back_off for name, each in self.groups.items() if each.back_off and each.back_off.until > now
        }

    def learned(self) -> dict[str, TemplateConfig]:
        return {name: template_in(group.sample) for name, group in self.groups.items() if group.sample}


def sample_of(template: TemplateConfig) -> Sample:
    gpus, taints = template.gpus or GpusConfig(), tuple(StoredTaint(*astuple(each)) for each in template.taints)
    return Sample(
        template.allocatable,
        template.labels,
        taints,
        gpus.count or 0,
        gpus.model or "",
        gpus.memory_mib or 0,
        gpus.shares or 0,
        gpus.vendor,
        gpus.cores,
        gpus.mode,
        tuple(map(astuple, gpus.cuts or ())),
        stored(template.topology) if template.topology else None,
        template.startup_taints,
        template.zones,
        template.volume_limits,
        gpus.driver,
        template.slices,
    )


def template_in(sample: Sample) -> TemplateConfig:
    sizes = sample.cards, sample.model, sample.memory_mib, sample.shares
    cuts = tuple(CardSlice(*each) for each in sample.cuts) or None
    gpus = GpusConfig(*sizes, sample.vendor, sample.cores, sample.mode, cuts, sample.driver) if sample.cards else None
    taints = tuple(Taint(*astuple(each)) for each in sample.taints)
    topology = restored(sample.topology) if sample.topology else None
    return TemplateConfig(
        sample.allocatable,
        gpus,
        sample.labels,
        taints,
        sample.startup_taints,
        sample.zones,
        topology,
        sample.volume_limits,
        sample.slices,
    )


def read_state(source: ConfigMap) -> State:
    text, where = source.data.get(_KEY, "{}"), f"ConfigMap {source.metadata.key}"
    try:
        if (version := msgspec.json.decode(text, type=Versioned).version) > VERSION:
            raise ClusterError(f"{where} has format {version}, and this Stowage reads {VERSION}.", "upgrade Stowage.")
        state = msgspec.json.decode(text, type=State)
    except msgspec.DecodeError as error:
        raise ClusterError(f"{where} cannot be read: {error}", "delete it. Stowage will write it afresh.") from None
    with suppress(msgspec.DecodeError):  # Nothing is decided by them, so they are not worth stopping for.
        decisions = msgspec.json.decode(source.data.get(_DECISIONS_KEY, "[]"), type=tuple[Decision, ...])
        state = replace(state, decisions=decisions)
    return _from_version_1(state) if version == 1 else state


def _from_version_1(state: State) -> State:
    """Version 1's shape keys cannot be recomputed, so its promises keep only the fact that a node was bought."""
    groups = {
        name: replace(group, promises=tuple(replace(each, pattern=()) for each in group.promises))
        for name, group in state.groups.items()
    }
    return replace(state, version=VERSION, groups=groups)


def state_data(state: State) -> Strings:
    everything = msgspec.to_builtins(replace(state, decisions=()))
    fields = {key: it for key, it in everything.items() if it or key not in ("moving", "immovable", "decisions")}
    decisions = {_DECISIONS_KEY: _encoded(state.decisions)} if state.decisions else {}
    return {_KEY: msgspec.json.encode(fields).decode(), **decisions}


@lru_cache(maxsize=1)
def _encoded(decisions: tuple[Decision, ...]) -> str:
    """The state is compared with what is stored after every plan, and these seldom change."""
    return msgspec.json.encode(decisions).decode()
