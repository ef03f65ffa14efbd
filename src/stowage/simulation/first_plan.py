"""Compare what `run` does, while nothing goes wrong, with what `plan` said before it started."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from stowage.report.documents import Plan
from stowage.simulation.api_server import Change, is_finished
from stowage.simulation.auditor import PREEMPTED, Auditor, disruption_causes, team_of
from stowage.simulation.cloud import Request
from stowage.simulation.world import World

_SECONDS_BETWEEN_BINDS = 3.0


class FirstPlan:
    def __init__(self, world: World, auditor: Auditor, plan: Plan) -> None:
        self._world, self._auditor, self._plan = world, auditor, plan
        self._old_nodes = set(world.server.objects["nodes"])
        self._requests = {key: str(pod["spec"]["containers"]) for key, pod in world.server.objects["pods"].items()}
        self._priorities = {pod["spec"]["priority"] for pod in world.server.objects["pods"].values()}
        self._bound: list[tuple[str, str]] = []
        # The pods that were within their team's min when they were bound.
        self._guaranteed: set[str] = set()
        self._bought: Counter[str] = Counter()
        self._is_outdated, self._last_bind = False, -math.inf
        world.server.changed["pods"].connect(self._pod_changed)
        world.cloud.requested.connect(self._cloud_asked)

    async def until_binds_end(self) -> None:
        """A device plugin takes its pods one at a time."""
        while self._world.loop.time() < self._last_bind + _SECONDS_BETWEEN_BINDS:  # noqa: ASYNC110
            await asyncio.sleep(_SECONDS_BETWEEN_BINDS)

    def differences(self) -> Iterator[str]:
        plan, bought = self._plan, dict(+self._bought)
        # Such a plan shows where pods end up, and `run` gets there only after its waiting periods.
        if plan.scale_down or plan.evictions:
            return
        # An important pod takes the first node that arrives, even one that was promised to others.
        if plan.scale_up and len(self._priorities) > 1:
            return
        if bought != (wanted := {each.group: each.count for each in plan.scale_up}):
            yield f"it bought {bought}, and not {wanted}"
        planned = self._packing((each.pod, each.node) for each in plan.placements)
        if (packed := self._packing(self._bound)) != planned and not self._is_outdated:
            yield f"it placed {sorted((packed - planned).elements())}, and not {sorted((planned - packed).elements())}"

    def _pod_changed(self, change: Change) -> None:
        # A plan neither foresees that a job will end, nor defragments the pods that it has only just placed.
        self._is_outdated |= is_finished(change.latest) or change.subresource == "eviction"
        # Nor does it take room back from a team that only its own later placements have made a borrower.
        self._is_outdated |= change.key in self._guaranteed and PREEMPTED in disruption_causes(change.latest)
        if change.subresource == "binding":
            if (team := team_of(change.latest)) and self._auditor.gpus_used(team) <= self._auditor.quota(team, "min"):
                self._guaranteed.add(change.key)
            self._bound.append((change.key, change.latest["spec"]["nodeName"]))
            self._last_bind = self._world.loop.time()

    def _cloud_asked(self, request: Request) -> None:
        if isinstance(request.argument, int):
            self._bought[request.group] += request.argument - self._world.cloud.target(request.group)

    def _packing(self, placements: Iterable[tuple[str, str]]) -> Counter[tuple[str, ...]]:
        """What is requested on each node. Like pods may swap places, and a new node goes by its group's name."""
        requests = defaultdict(list)
        # Groups start at different times, and a pod takes spare room on the first rather than wait. A pod may also swap
        # places with the headroom that is kept for one like it.
        is_pooled = len(self._plan.scale_up) > 1 or bool(self._world.server.objects["capacitybuffers"])
        for pod, node in placements:
            if pod in self._requests:
                requests["new" if is_pooled and node not in self._old_nodes else node].append(self._requests[pod])
        return Counter(
            (node if node in self._old_nodes else node.partition("-")[0], *sorted(own))
            for node, own in requests.items()
        )
