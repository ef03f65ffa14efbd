"""That pods are preempted when another has a right to their room, and only then."""

import math
from collections.abc import Iterable, Iterator
from contextvars import Context

from stowage.simulation.api_server import Change, is_active
from stowage.simulation.auditor import (
    PREEMPTED,
    STALE_SECONDS,
    Auditor,
    Violation,
    cards_of,
    disruption_causes,
    is_pending,
    limits_of,
    team_of,
)
from stowage.simulation.free_room import copies_on_node
from stowage.simulation.node import hami
from stowage.simulation.patches import Object
from stowage.simulation.scenario import GANG_NAME
from stowage.simulation.world import World

# A team may fall below its min by a deletion that was decided first, and lands this much later.
_LANDING_SECONDS = 60.0


class PreemptionAuditor:
    def __init__(self, world: World, auditor: Auditor) -> None:
        self._world, self._auditor = world, auditor
        # By UID, each pod that has been pending, and until when.
        self._pending: dict[str, tuple[Object, float]] = {}
        # By team, until when it last had less than its min.
        self._short_until: dict[str, float] = {}
        world.server.changed["pods"].connect(self._pod_changed)

    def _pod_changed(self, change: Change) -> None:
        before, after, now = change.before, change.after, self._world.loop.time()
        if after and is_pending(after):
            self._pending[after["metadata"]["uid"]] = after, math.inf
        elif before and is_pending(before):
            self._pending[before["metadata"]["uid"]] = before, now
        if team := team_of(change.latest):
            is_short = self._auditor.is_below_min(team)
            self._short_until[team] = math.inf if is_short else min(self._short_until.get(team, now), now)
        is_removed = before and is_active(before) and not (after and is_active(after))
        if before and is_removed and change.actor.startswith("stowage") and change.subresource != "eviction":
            since = now - STALE_SECONDS
            waiting = [pod for pod, until in self._pending.values() if until > since]
            self._world.loop.call_later(_LANDING_SECONDS, self._judge, before, waiting, since, context=Context())

    def _judge(self, victim: Object, waiting: list[Object], since: float) -> None:
        if PREEMPTED in disruption_causes(victim) and not any(self._may_evict(pod, victim, since) for pod in waiting):
            name = victim["metadata"]["name"]
            self._auditor.report("a pod is preempted only by right", f"no pending pod outranked {name}", name)

    def _may_evict(self, pod: Object, victim: Object, since: float) -> bool:
        """Between two teams only their mins count."""
        if _are_of_two_teams(pod, victim):
            return self._short_until[team_of(pod)] > since
        return bool(pod["spec"]["priority"] > victim["spec"]["priority"])


def missed_preemptions(world: World, auditor: Auditor, pods: Iterable[Object]) -> Iterator[Violation]:
    """The pending pods that would fit if they evicted what they plainly may. Gangs and claims are not judged."""
    for pod in (each for each in pods if is_pending(each) and _is_plain(each)):
        name = pod["metadata"]["name"]
        for host, node in world.server.objects["nodes"].items():
            neighbours = auditor.pods_on(host)
            for invariant, victims in _sets_of_victims(world, auditor, pod, neighbours):
                if victims and copies_on_node(world, pod, node, [each for each in neighbours if each not in victims]):
                    names = [each["metadata"]["name"] for each in victims]
                    yield Violation(invariant, f"{name} is pending behind {', '.join(names)}", (name, *names))


def _sets_of_victims(
    world: World, auditor: Auditor, pod: Object, neighbours: list[Object]
) -> Iterator[tuple[str, list[Object]]]:
    if not team_of(pod):
        lower = [each for each in neighbours if _is_plain(each) and each["spec"]["priority"] < pod["spec"]["priority"]]
        yield "a higher priority gets its room", lower
    elif _is_guaranteed(world, auditor, pod):
        for each in (each for each in neighbours if _is_plain(each) and _are_of_two_teams(pod, each)):
            if auditor.gpus_used(team_of(each)) > auditor.quota(team_of(each), "min"):
                yield "a team gets its min", [each]


def _is_guaranteed(world: World, auditor: Auditor, pod: Object) -> bool:
    """Whether it is within its team's min even at whole cards, and the cluster is large enough for all mins."""
    objects, team = world.server.objects, team_of(pod)
    mins = sum(auditor.quota(each["metadata"]["name"], "min") for each in objects["elasticquotas"].values())
    cards = sum(len(cards_of(each)) for each in objects["nodes"].values())
    is_within_min = auditor.gpus_used(team) + limits_of(pod)[hami.GPU] <= auditor.quota(team, "min")
    return is_within_min and mins <= cards - auditor.gpus_used("")


def _are_of_two_teams(one: Object, other: Object) -> bool:
    return len({team_of(one), team_of(other)} - {""}) == 2


def _is_plain(pod: Object) -> bool:
    is_in_a_gang = GANG_NAME in pod["metadata"].get("annotations", {})
    return not (is_in_a_gang or pod["spec"].get("resourceClaims") or pod["spec"].get("nodeSelector"))
