"""Pick up the moves that were under way before a restart. Holds live only in memory, so they are made again."""

from collections.abc import Sequence

from msgspec.structs import replace

from stowage.controllers.disruption.move import PodMove
from stowage.model.pod import Placement
from stowage.planning.disruption.rebalance import reserve_destination, restore_opening
from stowage.state.cluster_cache import ClusterCache


def hold_room_again(cache: ClusterCache, moves: Sequence[PodMove], replacements: set[str], now: float) -> None:
    """`replacements` has the UIDs of the pods that some job already names as its replacement."""
    begun = [(each, each.record) for each in moves if each.record]
    for move, _ in begun:
        _find_replacement(cache, move, replacements)
    for opener, origin in sorted({(each.opens_for, each.origin) for _, each in begun if each.opens_for}):
        if waiting := cache.pending.get(opener):
            restore_opening(
                cache.cluster, waiting.pod, origin, [each.uid for _, each in begun if each.origin == origin], now
            )
    for move, record in begun:
        if not move.job.source.holds_room or move.replacement or move.job.status.pod_ref:
            continue
        preferred = move.job.status.node_name
        if victim := move.victim:
            reserve_destination(cache.cluster, victim, now, preferred)
        elif sibling := next((each.pod for each in cache.pods.values() if move.is_alike(each.pod)), None):
            evicted, accounts = replace(sibling, uid=record.uid, terminating=False), cache.cluster.accounts
            # If an earlier leader found no room to hold, others may have taken the pod's place in its quota.
            with accounts.limiting_to_max([evicted]), accounts.ignoring_leaving():
                reserve_destination(cache.cluster, Placement(evicted, record.origin), now, preferred)
            move.keep_place_in_quota()


def _find_replacement(cache: ClusterCache, move: PodMove, replacements: set[str]) -> None:
    """It may have been bound while nobody was looking."""
    job = move.job
    bound = (each for each in cache.pods.values() if each.node and move.awaits(each.pod))
    for found in sorted(bound, key=lambda each: each.node != job.status.node_name):
        is_new = found.pod.created >= job.created and not found.pod.terminating
        if is_new and (job.status.pod_ref or found.pod.uid not in replacements):
            move.replacement = found.placement
            replacements.add(found.pod.uid)
            return
