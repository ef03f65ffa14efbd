"""That no move costs anybody their work. Like the `auditor`, it reads the server's objects and judges for itself."""

import json
import math
from collections import Counter
from collections.abc import Callable

from stowage.simulation.api_server import Change, is_active, is_ready
from stowage.simulation.node import hami
from stowage.simulation.patches import Object
from stowage.simulation.workloads import TEMPLATE_HASH, forbids_surge
from stowage.simulation.world import World

SURGED, LEADER_WORKER_SET = "stowage.dev/surged", "leaderworkerset.sigs.k8s.io/name"
# The scenario has a rule that lets pods with this label be moved freely, and to any card.
FREE = "moves-freely"
# A request may be this old when it takes effect: its sender can freeze, and it can then be delayed.
_RACE_SECONDS = 120.0


def failed_cards(node: Object) -> set[str]:
    return {each["id"] for each in _cards(node) if not each["health"]}


def _cards(node: Object) -> list[Object]:
    return list(json.loads(node["metadata"].get("annotations", {}).get(hami.REGISTER, "[]")))


def _app(source: Object) -> str:
    """Each workload of the scenario labels its pods with its own name."""
    return str(source["metadata"].get("labels", {}).get("app", ""))


def _granted(pod: Object) -> str:
    return str(pod["metadata"].get("annotations", {}).get(hami.ALLOCATED, ""))


def _serves(pod: Object | None) -> bool:
    return pod is not None and is_active(pod) and is_ready(pod)


class MoveAuditor:
    """`report` takes the invariant, the detail and the names of the objects involved."""

    def __init__(self, world: World, report: Callable[..., None]) -> None:
        self._world, self._objects, self._report = world, world.server.objects, report
        # By workload: when something other than a move last changed it, and how many replicas moves have left it short.
        self._disturbed_at: dict[str, float] = {}
        self._owed: Counter[str] = Counter()
        # By card, when it last failed. It stays here after it has recovered.
        self._failed_at: dict[str, float] = {}
        # By UID, the cards that a pod was bound to. Its author may rewrite the annotation.
        self._bound_to: dict[str, str] = {}
        self._models: dict[str, set[str]] = {}
        changed = world.server.changed
        changed["pods"].connect(self._pod_changed)
        changed["nodes"].connect(self._node_changed)
        changed["podmigrationjobs"].connect(self._job_changed)
        for plural in ("deployments", "replicasets", "statefulsets"):
            changed[plural].connect(self._owner_changed)

    def _node_changed(self, change: Change) -> None:
        before = failed_cards(change.before) if change.before else set()
        self._failed_at |= dict.fromkeys(failed_cards(change.latest) - before, self._world.loop.time())
        self._models[change.key] = {each["type"] for each in _cards(change.latest)}

    def _owner_changed(self, change: Change) -> None:
        if change.actor.startswith("stowage"):
            self._report("no owner is written", change.key, change.latest["metadata"]["name"])
        elif change.actor == "user":
            self._disturbed_at[name := change.latest["metadata"]["name"]] = self._world.loop.time()
            self._owed[name] = 0

    def _job_changed(self, change: Change) -> None:
        moved, status = change.latest["spec"]["podRef"], change.latest.get("status", {})
        pod = self._objects["pods"].get(f"{moved['namespace']}/{moved['name']}")
        if pod and pod["metadata"]["uid"] == moved["uid"] and status.get("status") == "ReservationScheduled":
            self._check_model(pod, status["nodeName"])

    def _pod_changed(self, change: Change) -> None:
        before, after, app = change.before, change.after, _app(change.latest)
        if before and is_active(before) and change.subresource == "eviction" and not (after and is_active(after)):
            if FREE not in before["metadata"]["labels"] and not self._is_broken(before):
                self._check_eviction(before)
        elif _serves(before) and not _serves(after):
            self._disturbed_at[app] = self._world.loop.time()
        elif _serves(after) and not _serves(before):
            self._owed[app] = max(self._owed[app] - 1, 0)
        if after and change.subresource == "binding":
            self._check_binding(after)
        new_labels = (
            after["metadata"]["labels"].keys() - before["metadata"]["labels"].keys() if before and after else ()
        )
        if SURGED in new_labels and forbids_surge(self._owner(app)):
            self._report("no surge where its owner forbids one", f"{change.key} is surged", app)

    def _check_binding(self, pod: Object) -> None:
        node, name = self._objects["nodes"].get(pod["spec"]["nodeName"]), pod["metadata"]["name"]
        self._bound_to[pod["metadata"]["uid"]] = _granted(pod)
        for card in failed_cards(node) if node else ():
            if card in _granted(pod) and self._world.loop.time() > self._failed_at[card] + _RACE_SECONDS:
                self._report("no pod is given a failed card", f"{name} gets {card}", name)

    def _check_eviction(self, pod: Object) -> None:
        name, app = pod["metadata"]["name"], _app(pod)
        replicas = self._owner(app).get("spec", {}).get("replicas", 0)
        if pod["spec"]["restartPolicy"] != "Always":
            self._report("no job loses a pod", f"{name} is evicted", name)
        elif LEADER_WORKER_SET in pod["metadata"]["labels"]:
            self._report("no group that fails as one loses a pod", f"{name} is evicted", name)
        elif replicas == 1 and f"default/{app}" in self._objects["statefulsets"]:
            self._report("a StatefulSet's only replica stays", f"{name} is evicted", name)
        elif is_ready(pod):
            self._check_service(pod, replicas)

    def _check_service(self, pod: Object, replicas: int) -> None:
        name, app, labels = pod["metadata"]["name"], _app(pod), pod["metadata"]["labels"]
        others = [each for each in self._objects["pods"].values() if _app(each) == app and is_active(each)]
        ready, owed = list(filter(is_ready, others)), self._owed[app]
        self._owed[app] += len(ready) < replicas and SURGED not in labels
        if owed >= max(replicas // 4, 1):
            self._report("replicas move a few at a time", f"{name} goes while {owed} are not replaced", app)
        if self._world.loop.time() < self._disturbed_at.get(app, -math.inf) + _RACE_SECONDS:
            return
        if not ready:
            self._report("a service keeps a ready replica", f"{name} was the last", app)
        versions = {
            it.get(TEMPLATE_HASH, it.get(SURGED)) for it in (labels, *(o["metadata"]["labels"] for o in others))
        }
        if len(versions) > 1:
            self._report("nothing moves during a rollout", f"{name} is evicted", app)
        if SURGED in labels and len(ready) == 1 == replicas:
            self._check_model(pod, ready[0]["spec"]["nodeName"])

    def _check_model(self, pod: Object, destination: str) -> None:
        old, new = self._models.get(pod["spec"].get("nodeName", "")), self._models.get(destination)
        if old and new and old != new and FREE not in pod["metadata"]["labels"]:
            name = pod["metadata"]["name"]
            self._report("a pod keeps its model of card", f"{name} goes from {old} to {new}", name)

    def _is_broken(self, pod: Object) -> bool:
        return any(card in self._bound_to[pod["metadata"]["uid"]] for card in self._failed_at)

    def _owner(self, app: str) -> Object:
        key = f"default/{app}"
        return self._objects["deployments"].get(key) or self._objects["statefulsets"].get(key) or {}
