"""The node's CPUs, and which pods may run on which."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import msgspec

from stowage.agent import host
from stowage.agent.cgroups import Knob, Settings, Tenant
from stowage.formats.koordinator import cpus
from stowage.formats.koordinator.classes import Qos
from stowage.formats.koordinator.cpus import Cpu, format_cpus, parse_cpus
from stowage.formats.koordinator.resident import Resident
from stowage.model.value import Value

Cpus = frozenset[int]


class _KubeletState(msgspec.Struct, rename="camel"):
    policy_name: str = "none"
    # The CPUs of each container of each pod.
    entries: dict[str, dict[str, str]] = {}


class Pools(Value, frozen=True):
    cpus: tuple[Cpu, ...] = ()
    # For pods that hold none of their own.
    shared: Cpus = frozenset()
    # Best-effort pods may also use those of LSR pods, which come last here. The others are in whole cores.
    best_effort: tuple[int, ...] = ()
    system: Cpus = frozenset()
    kubelet_policy: str = "none"
    # The CPUs that the kubelet has given to pods, by UID.
    kubelet_pinned: Mapping[str, Cpus] = {}

    @property
    def all(self) -> Cpus:
        return frozenset(cpu.id for cpu in self.cpus)


def read_cpus(root: Path) -> tuple[Cpu, ...]:
    folder = root / "sys/devices/system"
    try:
        nodes = {
            cpu: int(name[4:])
            for name in host.entries(folder / "node")
            if re.fullmatch(r"node[0-9]+", name)
            for cpu in parse_cpus(host.read(folder / "node" / name / "cpulist"))
        }
        found = []
        for cpu in sorted(parse_cpus(host.read(folder / "cpu/online"))):
            topology = f"{folder}/cpu/cpu{cpu}/topology"
            socket = max(0, int(host.read(f"{topology}/physical_package_id")))
            # `core_id` repeats from die to die, but a core's first thread names it for certain.
            core = min(parse_cpus(host.read(f"{topology}/thread_siblings_list")))
            found.append(Cpu(cpu, core, socket, nodes.get(cpu, 0)))
    except (OSError, ValueError) as error:
        host.warn_once(f"the CPUs cannot be listed, so no CPU set is applied: {error}.")
        return ()
    return tuple(found)


def read_pools(root: Path, layout: tuple[Cpu, ...], pods: Sequence[Resident], node: Mapping[str, str]) -> Pools:
    """`node` is the node's annotations."""
    try:
        state = msgspec.json.decode(
            host.read_or(root / "var/lib/kubelet/cpu_manager_state") or "{}", type=_KubeletState
        )
        by_kubelet = {uid: parse_cpus(",".join(sets.values())) for uid, sets in state.entries.items()}
        reserved = parse_cpus(cpus.annotation(node, cpus.RESERVATION, cpus.NodeReservation).reserved_cpus)
        system = cpus.annotation(node, cpus.SYSTEM_CPUS, cpus.SystemCpus)
        for_system = parse_cpus(system.cpuset)
    except ValueError as error:
        host.warn_once(f"it is not known who holds which CPUs, so no CPU set is applied: {error}.")
        return Pools()
    online = frozenset(cpu.id for cpu in layout)
    exclusive = reserved.union(
        for_system if system.cpuset_exclusive else (),
        *by_kubelet.values(),
        *(pod.pinned for pod in pods if pod.qos is Qos.EXCLUSIVE),
    )
    shared = online.difference(exclusive, *(pod.pinned for pod in pods))
    best_effort = (*_spread(layout, shared), *_spread(layout, online - exclusive - shared))
    return Pools(layout, shared, best_effort, for_system & online, state.policy_name, by_kubelet)


def cpu_sets(tenants: Iterable[Tenant], pools: Pools) -> Settings:
    """A node on which nobody holds a CPU is left as it is."""
    settings: Settings = {}
    untouched = pools.all.difference(*pools.kubelet_pinned.values())
    for tenant in tenants:
        allowed = _allowed(tenant.pod, pools)
        if allowed and (tenant.pod.pinned or allowed != untouched):
            settings |= confined(tenant, format_cpus(allowed), pools)
    return settings


def confined(tenant: Tenant, cpu_list: str, pools: Pools) -> Settings:
    """Only containers are confined. On cgroup v1, a narrow parent would make the runtime fail to start a new one."""
    if tenant.pod.uid in pools.kubelet_pinned:
        return {}
    return {Knob(group, "cpuset.cpus"): cpu_list for _, group in tenant.containers}


def _allowed(pod: Resident, pools: Pools) -> Cpus:
    if pod.pinned:
        return pod.pinned & pools.all
    if pod.qos is Qos.SYSTEM:
        return pools.system
    pool = frozenset(pools.best_effort) if pod.qos is Qos.BEST_EFFORT else pools.shared
    return pool.intersection(cpu.id for cpu in pools.cpus if cpu.node in pod.numa_nodes) or pool


def _spread(layout: Iterable[Cpu], pool: Cpus) -> list[int]:
    """A core from each NUMA node in turn, from the last. The kernel and the kubelet favour the first."""
    ordered = sorted((cpu for cpu in layout if cpu.id in pool), key=lambda cpu: (cpu.node, -cpu.core, cpu.id))
    turns = [
        (turn, node, cpu.id)
        for node, on_node in groupby(ordered, lambda cpu: cpu.node)
        for turn, (_, threads) in enumerate(groupby(on_node, lambda cpu: cpu.core))
        for cpu in threads
    ]
    return [cpu for _, _, cpu in sorted(turns)]
