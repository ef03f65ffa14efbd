"""What must hold at every moment. It reads the server's objects and the cloud, and does its own arithmetic."""

import json
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from stowage.simulation.api_server import Change, is_active, is_finished, is_ready
from stowage.simulation.claimants import has_all_its_slices
from stowage.simulation.cloud import Request
from stowage.simulation.node import hami
from stowage.simulation.patches import Object
from stowage.simulation.scenario import QUOTA_LABEL, REPAIR_SECONDS
from stowage.simulation.world import World

TAINT, NOTICE = "stowage.dev/leaving", "aws-node-termination-handler/spot-itn"
PREEMPTED = "PreemptionByScheduler"
# How long Stowage may go on acting for a pod that has stopped waiting, since its view may be that stale.
STALE_SECONDS = 180.0


class Violation(NamedTuple):
    invariant: str
    detail: str
    # The names of the objects involved.
    about: tuple[str, ...]


def cards_of(node: Object) -> dict[str, int]:
    """MiB by card."""
    return {
        each["id"]: each["devmem"]
        for each in json.loads(node["metadata"].get("annotations", {}).get(hami.REGISTER, "[]"))
    }


def memory_used(pods: Iterable[Object]) -> Counter[str]:
    used: Counter[str] = Counter()
    for pod in pods:
        for grant in pod["metadata"].get("annotations", {}).get(hami.ALLOCATED, "").replace(";", "").split(":"):
            if grant:
                card, _, memory, _ = grant.split(",")
                used[card] += int(memory)
    return used


def limits_of(pod: Object) -> dict[str, int]:
    return {name: int(amount) for name, amount in pod["spec"]["containers"][0]["resources"]["limits"].items()}


def team_of(pod: Object) -> str:
    return str(pod["metadata"]["labels"].get(QUOTA_LABEL, ""))


def is_pending(pod: Object) -> bool:
    return is_active(pod) and not pod["spec"].get("nodeName")


def disruption_causes(pod: Object) -> set[str]:
    return {each.get("reason") for each in pod["status"].get("conditions", ()) if each["type"] == "DisruptionTarget"}


def has_taint(node: Object | None, key: str = TAINT) -> bool:
    return node is not None and any(each["key"] == key for each in node["spec"].get("taints") or ())


class Auditor:
    def __init__(self, world: World) -> None:
        self._world, self._objects = world, world.server.objects
        self.violations: list[Violation] = []
        # When a pod or a node, or the size of a group, last changed.
        self.last_change = 0.0
        # By UID, when each pod or reservation that has wanted a node last did so.
        self._wanted_until: dict[str, float] = {}
        # The nodes that the present leader has tainted under the present configuration.
        self._tainted: set[str] = set()
        # By node, from when and until when it was last not ready.
        self._down: dict[str, tuple[float, float]] = {}
        world.server.changed["pods"].connect(self._pod_changed)
        world.server.changed["nodes"].connect(self._node_changed)
        world.server.changed["reservations"].connect(self._reservation_changed)
        world.server.changed["leases"].connect(self._lease_changed)
        world.file.changed.connect(lambda _: self._tainted.clear())
        world.cloud.requested.connect(self._cloud_asked)

    def report(self, invariant: str, detail: str, *about: str) -> None:
        self.violations.append(Violation(invariant, detail, about))
        self._world.story.tell("AUDITOR", f"{invariant}: {detail}")

    def pods_on(self, node: str) -> list[Object]:
        return [
            each
            for each in self._objects["pods"].values()
            if each["spec"].get("nodeName") == node and not is_finished(each)
        ]

    def quota_left(self, pod: Object) -> float:
        """How many more GPUs the pod's team may have."""
        team = team_of(pod)
        return float(self.quota(team, "max") - self.gpus_used(team)) if team else float("inf")

    def is_below_min(self, team: str) -> bool:
        return self.gpus_used(team) < self.quota(team, "min")

    def quota(self, team: str, bound: str) -> int:
        return int(self._objects["elasticquotas"][f"default/{team}"]["spec"][bound][hami.GPU])

    def gpus_used(self, team: str) -> Fraction:
        """A share counts as its part of the card. The team "" has all pods that are in no other."""
        members = (each for each in self._objects["pods"].values() if team_of(each) == team)
        used = memory_used(filter(is_active, members))
        cards = {card: memory for node in self._objects["nodes"].values() for card, memory in cards_of(node).items()}
        return sum((Fraction(memory, cards[card]) for card, memory in used.items() if card in cards), Fraction())

    def _pod_changed(self, change: Change) -> None:
        before, after, now = change.before, change.after, self._world.loop.time()
        self.last_change = now
        waits, uid = after is not None and is_pending(after), change.latest["metadata"]["uid"]
        if waits or self._wanted_until.get(uid, 0) > now:
            self._wanted_until[uid] = float("inf") if waits else now
        if after and change.subresource == "binding":
            self._check_binding(after)
        elif before and is_active(before) and not (after and is_active(after)) and change.actor.startswith("stowage"):
            self._check_removal(before, change)

    def _check_binding(self, pod: Object) -> None:
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        cards = cards_of(self._objects["nodes"].get(node, {"metadata": {}}))
        for card, used in memory_used(self.pods_on(node)).items():
            if used > cards.get(card, used):
                sharing = [each["metadata"]["name"] for each in self.pods_on(node)]
                self.report("no card is overcommitted", f"{card} of {node} has {used} of {cards[card]} MiB", *sharing)
        if self.quota_left(pod) < 0:
            self.report("no quota is exceeded", f"{name} takes its team over its max", name)

    def _check_removal(self, pod: Object, change: Change) -> None:
        """A pod is evicted, and so within its budget, unless it is preempted or its gang has timed out."""
        if change.subresource != "eviction" and disruption_causes(pod).isdisjoint((PREEMPTED, "GangTimeout")):
            self.report(
                "no disruption budget is ignored", f"{change.key} was deleted outright", pod["metadata"]["name"]
            )

    def _reservation_changed(self, change: Change) -> None:
        waits = change.after is not None and change.after.get("status", {}).get("phase", "Pending") == "Pending"
        self._wanted_until[change.key] = float("inf") if waits else self._world.loop.time()

    def _lease_changed(self, change: Change) -> None:
        if not change.before or change.before["spec"].get("leaseTransitions") != change.latest["spec"].get(
            "leaseTransitions"
        ):
            self._tainted.clear()

    def _node_changed(self, change: Change) -> None:
        self.last_change = self._world.loop.time()
        self._note_health(change)
        if not has_taint(change.after):
            self._tainted.discard(change.key)
        elif not has_taint(change.before):
            self._tainted.add(change.key)
            budget = json.loads(self._world.file.text)["autoscaler"]["disruptionBudget"]
            machines = {node for group in self._world.cloud.groups for node in self._world.cloud.nodes(group)}
            if len(going := self._tainted & machines) > budget.get("removing", len(machines)):
                self.report("no drain budget is broken", f"{len(going)} nodes are going at once", *sorted(going))

    def _note_health(self, change: Change) -> None:
        now, (since, until) = self._world.loop.time(), self._down.get(change.key, (0.0, 0.0))
        if is_ready(change.latest):
            self._down[change.key] = since, min(until, now)
        elif until <= now:
            self._down[change.key] = now, float("inf")
        if has_taint(change.after, NOTICE):  # Its pods will soon want another node.
            self._wanted_until |= {f"next {each['metadata']['uid']}": now + 120 for each in self.pods_on(change.key)}

    def _is_dead(self, node: str) -> bool:
        """A replica's clock may be half a minute fast."""
        now, (since, until) = self._world.loop.time(), self._down.get(node, (0.0, 0.0))
        return until > now - STALE_SECONDS and min(until, now) - since >= REPAIR_SECONDS - 31

    def _cloud_asked(self, request: Request) -> None:
        self.last_change = self._world.loop.time()
        if isinstance(request.argument, list):
            self._check_deletion(request.group, request.argument)
        elif (more := request.argument - self._world.cloud.target(request.group)) > 0:
            self._check_purchase(request.group, request.argument, more)

    def _check_deletion(self, group: str, provider_ids: list[str]) -> None:
        for node in (each.rpartition("/")[2] for each in provider_ids):
            staying = [each["metadata"]["name"] for each in self.pods_on(node) if is_active(each)]
            if staying and not self._is_dead(node):
                self.report(
                    "no machine is deleted under a pod", f"{node} still has {', '.join(staying)}", node, *staying
                )

    def _check_purchase(self, group: str, target: int, more: int) -> None:
        world, now = self._world, self._world.loop.time()
        config = json.loads(world.file.text)
        stored = (
            self._objects["configmaps"].get("kube-system/stowage-state", {}).get("data", {}).get("state.json", "{}")
        )
        records = json.loads(stored).get("groups", {})
        if records.get(group, {}).get("purchase", {}).get("target", 0) < target:
            self.report(
                "a purchase is recorded first",
                f"{group} grows to {target}, which is not on record",
                "stowage-state",
                "cloud",
            )
        if target > next(each["max"] for each in config["nodeGroups"] if each["name"] == group):
            self.report("no limit is broken", f"{group} grows to {target}, which is over its max", "cloud")
        unseen = sum(at > now - STALE_SECONDS for at in world.cloud.added_by_hand.values())
        ours = sum(map(world.cloud.target, world.cloud.groups)) + more - unseen
        if ours > config["autoscaler"]["limits"].get("nodes", ours):
            self.report("no limit is broken", f"the groups grow to {ours} nodes", "cloud")
        # Each machine that is starting serves a pod of its own, but for those of a min and those that replace others.
        machines = (node for each in world.cloud.groups for node in world.cloud.nodes(each))
        sound = (
            node for node in machines if node not in world.cloud.defective and node not in world.cloud.added_by_hand
        )
        sound = (node for node in sound if not has_all_its_slices(world, node))
        starting = more + sum(not cards_of(self._objects["nodes"].get(node, {"metadata": {}})) for node in sound)
        wanting = sum(until > now - STALE_SECONDS for until in self._wanted_until.values())
        wanting += sum(each["spec"]["replicas"] for each in self._objects["capacitybuffers"].values())
        # A group that spans zones may have to fill others before it gets to the one that a pod needs.
        spare = sum(each.max if each.zones else each.min for each in world.cloud.groups.values())
        replacing = sum(
            max((it.get("machines", 0) for it in each.get("boughtFor", {}).values() if it.get("moving")), default=0)
            for each in records.values()
        )
        if starting > wanting + max(replacing, 1) + spare:
            self.report(
                "no node is bought twice",
                f"{starting} machines are starting for {wanting} pods",
                "cloud",
                "stowage-state",
            )
