"""Sort pending pods into the units that are placed together: single pods, and groups of gangs."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache

from stowage.engine import Cluster
from stowage.model.batch import Gang, GangObstacle, Incomplete, Quorum
from stowage.model.node import CPU, MEMORY
from stowage.model.pod import Pod, Unit
from stowage.model.shape import Demand

_DIGITS = re.compile(r"([0-9]+)")


def scheduling_units(cluster: Cluster, pods: Iterable[Pod]) -> list[Unit]:
    """Group pods into units, highest priority first. A gang that is partly bound goes before all others."""
    units, members = [], defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.queue_order):
        if pod.batch.gang and not pod.gated:
            members[pod.batch.gang].append(pod)
        else:
            units.append(Unit((pod,)))
    if not members:
        return units
    gangs = {name: gang for name, own in members.items() if (gang := cluster.gang_of(own[0]))}
    while members:
        names = gang_group_of(next(iter(members)), [gangs[name] for name in members if name in gangs])
        units += _units(cluster, {name: members.pop(name, []) for name in names}, gangs)
    return sorted(units, key=lambda unit: (not unit.resumed, min(pod.queue_order for pod in unit.pods)))


def equivalence_key(pod: Pod) -> Hashable:
    """Pods with the same key get the same answer from the engine, holds and reservations apart."""
    labels, batch = tuple(pod.labels.items()), (pod.batch.gang, pod.batch.affinity, pod.batch.stands_for)
    options = pod.may_preempt, pod.unsupported, pod.gated, pod.usage_estimate
    claims = pod.claims, *(each.key for each in pod.device_claims if each.is_shared)
    return pod.shape, pod.namespace, labels, claims, pod.priority, options, batch


def packing_order(pod: Pod) -> tuple[object, ...]:
    """The highest priority first, and among those the largest."""
    return -pod.priority, _largest_first(pod.shape.demand), pod.queue_order


@lru_cache(maxsize=1 << 12)
def _largest_first(demand: Demand) -> tuple[int, ...]:
    percent, memory, cores, _ = demand.card_totals
    return -percent, -memory, -cores, -demand.amount(CPU), -demand.amount(MEMORY)


def placed_members(cluster: Cluster, gang: str) -> list[Pod]:
    """The members that are bound or being bound, and are not terminating."""
    settled = (each for each in cluster.pod_index.members(gang) if not (each.hold and each.hold.purpose.yields))
    return [each.placement.pod for each in settled if not each.placement.pod.terminating]


def members_needed(cluster: Cluster, gang: Gang, waiting: Sequence[Pod] = ()) -> int:
    """How many more members must be placed at once. Those of an earlier run of the same name do not count."""
    placed = placed_members(cluster, gang.name)
    match gang.quorum:
        case Quorum.ONLY_WAITING:
            counted = sum(not pod.batch.sealed for pod in placed)
        case Quorum.WAITING_AND_RUNNING:
            counted = len(placed)
        case _ if was_whole(cluster, gang.group):
            return 0
        case _:
            controllers = {pod.controller for pod in (*placed, *waiting)} - {""}
            counted = len(placed) + sum(cluster.context.succeeded.get((gang.name, it), 0) for it in controllers)
    return max(gang.minimum - counted, 0)


def gang_group_of(first: str, waiting: Collection[Gang]) -> list[str]:
    """The names of the gangs in a gang's group, and in any group that overlaps it."""
    names = {first}
    while more := {name for gang in waiting if not names.isdisjoint(gang.group) for name in gang.group} - names:
        names |= more
    return sorted(names)


def was_whole(cluster: Cluster, gangs: Iterable[str]) -> bool:
    return any(pod.batch.sealed for name in gangs for pod in placed_members(cluster, name))


def has_run(cluster: Cluster, members: Iterable[Pod]) -> bool:
    """Whether a member with the same controller as one of these has succeeded, so that their group was once whole."""
    return any((pod.batch.gang, pod.controller) in cluster.context.succeeded for pod in members)


def is_partly_bound(cluster: Cluster, gang: str) -> bool:
    return any(not pod.batch.sealed for pod in placed_members(cluster, gang))


def _units(cluster: Cluster, waiting: Mapping[str, Sequence[Pod]], known: Mapping[str, Gang]) -> list[Unit]:
    pods = tuple(sorted((pod for own in waiting.values() for pod in own), key=_rank))
    gangs, needs, obstacles = [], {}, []
    for name, own in waiting.items():
        placed = placed_members(cluster, name)
        gang = known.get(name) or (cluster.gang_of(placed[0]) if placed else cluster.context.gangs.get(name))
        if gang is None and not own and was_whole(cluster, waiting):
            continue  # It has finished.
        if not (own or placed) and (not gang or gang.quorum is Quorum.ONCE_SATISFIED) and has_run(cluster, pods):
            continue  # The same, but no member is left running to show that the group was whole.
        if gang is None:
            obstacles.append(GangObstacle(Incomplete.NO_POD_GROUP if own else Incomplete.MISSING_FROM_GROUP, name))
            continue
        gangs.append(gang)
        needs[name] = members_needed(cluster, gang, own)
        if gang.problem:
            obstacles.append(GangObstacle(Incomplete.INVALID, name, problem=gang.problem))
        elif len(own) < needs[name]:
            obstacles.append(GangObstacle(Incomplete.TOO_FEW_PODS, name, needs[name]))
    if not obstacles and not any(needs.values()) and not any(gang.gathers for gang in gangs):
        return [Unit((pod,)) for pod in pods]
    resumed = any(needs.values()) and any(is_partly_bound(cluster, name) for name in waiting)
    return [Unit(pods, tuple(gangs), needs, obstacles[0] if obstacles else None, resumed)]


def _rank(pod: Pod) -> tuple[object, ...]:
    """By index, and then by name, with w-2 before w-10."""
    parts = [int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(pod.name))]
    return pod.batch.rank is None, pod.batch.rank or 0, pod.batch.gang, parts, pod.name
