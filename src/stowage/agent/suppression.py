"""Hold best-effort pods to the CPU that the others are not using."""

import math
from collections.abc import Sequence

from stowage.agent.cgroups import Cgroups, Settings, Tenant
from stowage.agent.processors import Pools, confined
from stowage.formats.koordinator.classes import Qos
from stowage.formats.koordinator.cpus import format_cpus
from stowage.formats.koordinator.strategies import Thresholds

_LEAST_CPUS = 2
_LEAST_MILLICORES = 20
# As percentages of the node: the most that the allowance grows in a step, and the least change that is worth making.
_GROWTH, _DEAD_BAND = 10, 1


def next_allowance(previous: int | None, capacity: int, others: int, thresholds: Thresholds) -> int:
    """In millicores. `others` is what the system and all other pods use. It falls at once and rises in steps."""
    least = max(_LEAST_MILLICORES, capacity * thresholds.cpu_suppress_min_percent // 100)
    target = max(least, capacity * thresholds.cpu_suppress_threshold_percent // 100 - others)
    if previous is None or target == least:
        return target
    if abs(target - previous) * 100 < capacity * _DEAD_BAND:
        return max(previous, least)
    return max(least, min(target, previous + capacity * _GROWTH // 100))


def is_suppressed(tenant: Tenant) -> bool:
    return tenant.pod.qos is Qos.BEST_EFFORT and not tenant.untouchable


def cpus_for(allowance: int, pools: Pools) -> tuple[int, ...]:
    return pools.best_effort[: max(_LEAST_CPUS, math.ceil(allowance / 1000))]


def by_cpu_set(tenants: Sequence[Tenant], cpus: Sequence[int], pools: Pools) -> Settings:
    settings: Settings = {}
    cpu_list = format_cpus(cpus)
    for tenant in filter(is_suppressed, tenants) if cpus else ():
        settings |= confined(tenant, cpu_list, pools)
    return settings


def by_quota(tenants: Sequence[Tenant], allowance: int, cgroups: Cgroups) -> Settings:
    """One quota for Kubernetes' BestEffort class if that holds exactly the right pods, and else a part for each."""
    if all(is_suppressed(each) == (each.pod.kubernetes_qos == "BestEffort") for each in tenants):
        group = cgroups.class_group("BestEffort")
        return cgroups.quota(group, allowance, cgroups.period(group))
    claims = [(each, each.pod.size.cpu or 1000) for each in tenants if is_suppressed(each)]
    total = sum(claim for _, claim in claims)
    settings: Settings = {}
    for tenant, claim in claims:
        part = allowance * claim // total
        settings |= cgroups.quota(tenant.group, min(part, tenant.pod.size.cpu_limit or part), tenant.period)
    return settings
