"""That a replica whose requests fail, or change nothing, backs off instead of flooding the API server or the cloud."""

from collections import defaultdict, deque
from collections.abc import Callable

from stowage.simulation.replica import Replica
from stowage.simulation.world import World

# No object needs this many requests of one kind within this time. A retry loop that does not wait sends far more.
_MOST_REQUESTS, _WINDOW_SECONDS = 60, 10.0
# Every bind that fails on a node may write to its lock, and read the pod that has it. Each backs off by itself.
_MOST_FOR_A_LOCK = 400


class RequestAuditor:
    def __init__(self, world: World, report: Callable[..., None]) -> None:
        self._loop, self._report = world.loop, report
        # By replica and request, when each was sent within the window.
        self._sent: defaultdict[tuple[str, str], deque[float]] = defaultdict(deque)
        world.replica_started.connect(self._watch)

    def _watch(self, replica: Replica) -> None:
        replica.network.interceptors.append(lambda method, path, _: self._count(replica.name, f"{method} {path}"))
        replica.cloud_interceptors.append(lambda call, _: self._count(replica.name, f"cloud {call}"))

    def _count(self, replica: str, request: str) -> None:
        if request.endswith("/events"):  # Those about all objects are posted to one path.
            return
        sent, now = self._sent[replica, request], self._loop.time()
        sent.append(now)
        while sent[0] < now - _WINDOW_SECONDS:
            sent.popleft()
        is_for_a_lock = "/nodes/" in request or (request.startswith("GET") and "/pods/" in request)
        if len(sent) > (_MOST_FOR_A_LOCK if is_for_a_lock else _MOST_REQUESTS):
            detail = f"{replica} sends {request} {len(sent)} times in {now - sent[0]:.1f} s"
            name = request.removesuffix("/status").removesuffix("/binding").rpartition("/")[2]
            self._report("requests are not repeated without a pause", detail, name)
            sent.clear()
