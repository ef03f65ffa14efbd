"""The fleet and the workload that a seed chooses."""

import json
import random
from collections.abc import Callable
from itertools import count

from stowage.simulation.move_auditor import FREE
from stowage.simulation.node import hami, kubelet
from stowage.simulation.patches import Object
from stowage.simulation.workloads import APPS, BATCH, POLICY
from stowage.simulation.world import World

QUOTA_LABEL = "quota.scheduling.koordinator.sh/name"
GANG_NAME, GANG_MINIMUM = "gang.scheduling.koordinator.sh/name", "gang.scheduling.koordinator.sh/min-available"
_QUOTAS = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/elasticquotas"
_RESERVATIONS = "/apis/scheduling.koordinator.sh/v1alpha1/reservations"
_BUFFERS = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/default/capacitybuffers"
_DEPLOYMENTS = f"{APPS}/namespaces/default/deployments"
REPAIR_SECONDS = 180.0
_STRATEGIES: list[Object] = [*[{}] * 7, *[{"type": "Recreate"}] * 2, {"rollingUpdate": {"maxSurge": 0}}]
_TEAMS = "red", "blue"
_HIGH_PRIORITY_RATE = 0.15


def random_config(dice: random.Random) -> Object:
    groups = [_random_group(dice, name) for name in ("a", "b", "c")[: dice.choice([1, 1, 2, 2, 3])]]
    autoscaler = {
        "startupDeadline": "3m",
        "scaleDown": dice.choice([{}, {}, *({"unneededFor": each} for each in ("30s", "1m", "2m"))]),
        "disruptionBudget": dice.choice([{}, {"draining": 1, "removing": 2}, {"draining": 2}]),
        "limits": dice.choice([{}, {}, {"nodes": 6}]),
        "repair": {"after": f"{REPAIR_SECONDS:g}s"},
    }
    return {
        "scheduler": {"policy": dice.choice(["compact", "binpack", "spread"])},
        "autoscaler": autoscaler,
        "rebalancer": {"defragment": dice.random() < 0.5},
        "disruption": {"rules": [{"match": {"labels": {FREE: "true"}}, "move": "freely", "gpuModel": "any"}]},
        "cloud": {"provider": "sandbox"},
        "nodeGroups": groups,
    }


def crowded(config: Object, dice: random.Random) -> Object:
    """A fleet that soon cannot grow, so that teams and priorities compete for it."""
    least = sum(each["min"] for each in config["nodeGroups"])
    config["autoscaler"]["limits"] = {"nodes": max(least, dice.randint(2, 3))}
    return config


def changed_config(dice: random.Random, text: str) -> str:
    """The same groups, with other settings."""
    config, other = json.loads(text), random_config(dice)
    config["autoscaler"]["scaleDown"] = other["autoscaler"]["scaleDown"]
    return json.dumps(config | {key: other[key] for key in ("scheduler", "rebalancer")})


def _random_group(dice: random.Random, name: str) -> Object:
    cards, (model, memory) = dice.choice([1, 1, 2, 4]), dice.choice([("Tesla T4", 15360), ("A10", 24000)])
    gpus = {"count": cards, "model": model, "memoryMiB": memory, "shares": 10}
    return {
        "name": name,
        "min": dice.choice([0, 0, 1, 2]),
        "max": dice.choice([3, 6, 8]),
        "pricePerHour": round(cards * memory / 30000 * dice.uniform(0.7, 1.4), 2),
        "nodeSelector": {"agentpool": name},
        "template": {"allocatable": {"cpu": 8 * cards, "memory": "64Gi", "pods": 110}, "gpus": gpus},
    }


def random_template(
    dice: random.Random,
    name: str,
    memory: int = 0,
    *,
    has_teams: bool = False,
    high_priority_rate: float = _HIGH_PRIORITY_RATE,
) -> Object:
    share = {hami.GPU: "1", hami.MEMORY: str(dice.choice([2000, 4000, 6000, 7000, 9000, 12000, 20000]))}
    limits = dice.choice([share, share, share, {hami.GPU: "1"}, {hami.GPU: "1"}, {hami.GPU: "2"}]) | {"cpu": "1"}
    if memory:
        limits = {hami.GPU: "1", hami.MEMORY: str(memory), "cpu": "1"}
    labels = {
        "app": name,
        **({FREE: "true"} if dice.random() < 0.25 else {}),
        **({QUOTA_LABEL: dice.choice(_TEAMS)} if has_teams and dice.random() < 0.7 else {}),
    }
    spec = {
        "schedulerName": "stowage",
        "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
    }
    return {
        "metadata": {"labels": labels},
        "spec": spec | ({"priorityClassName": "high"} if dice.random() < high_priority_rate else {}),
    }


class Users:
    """People who start, scale, change and delete their workloads at random."""

    def __init__(self, world: World, dice: random.Random, *, is_crowded: bool) -> None:
        self._world, self._dice, self._serials = world, dice, count(1)
        self._has_teams = dice.random() < 0.3 or is_crowded
        self._high_priority_rate = 0.4 if is_crowded else _HIGH_PRIORITY_RATE
        world.as_user(
            "POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 100}
        )
        for team in _TEAMS if self._has_teams else ():
            spec = {"min": {hami.GPU: str(dice.randint(1, 3))}, "max": {hami.GPU: str(dice.randint(3, 8))}}
            world.as_user("POST", _QUOTAS, {"metadata": {"name": team}, "spec": spec})

    def start_something(self) -> None:
        starts: list[Callable[[], None]] = [self._run_stateful_set, self._run_job, self._run_gang, self._reserve]
        self._dice.choice([*[self._deploy] * 3, *[self._leave_nodes_half_empty] * 3, *starts])()

    def act(self) -> None:
        changes: list[Callable[[str], None]] = [self._scale, self._scale, self._roll_out, self._delete]
        if (existing := sorted(self._world.server.objects["deployments"])) and self._dice.random() < 0.6:
            self._dice.choice(changes)(f"{_DEPLOYMENTS}/{self._dice.choice(existing).partition('/')[2]}")
        else:
            self.start_something()

    def _deploy(self, name: str = "", template: Object | None = None, replicas: int = 0) -> None:
        name, replicas = name or f"app{next(self._serials)}", replicas or self._dice.choice([1, 1, 2, 3, 5])
        selector = {"matchLabels": {"app": name}}
        spec = {"replicas": replicas, "selector": selector, "template": template or self._template(name)}
        spec["strategy"] = self._dice.choice(_STRATEGIES)
        self._world.as_user("POST", _DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec})
        if self._dice.random() < 0.3:
            budget = {"selector": selector, "minAvailable": max(replicas - 1, 1)}
            self._world.as_user(
                "POST",
                f"{POLICY}/namespaces/default/poddisruptionbudgets",
                {"metadata": {"name": name}, "spec": budget},
            )
        if self._dice.random() < 0.05:
            owner = {"apiGroup": "apps", "kind": "Deployment", "name": name}
            headroom = {"scalableRef": owner, "replicas": self._dice.randint(1, 2)}
            self._world.as_user("POST", _BUFFERS, {"metadata": {"name": name}, "spec": headroom})

    def _leave_nodes_half_empty(self) -> None:
        """Small services share their nodes with short jobs, so that they must be moved once those have ended."""
        for _ in range(self._dice.randint(2, 3)):
            name, job = f"app{next(self._serials)}", f"job{next(self._serials)}"
            self._deploy(name, self._template(name, memory=3000), self._dice.choice([1, 1, 2]))
            self._run_job(job, 1, {kubelet.RUN_SECONDS: "150"}, memory=12200)

    def _run_stateful_set(self) -> None:
        name = f"db{next(self._serials)}"
        spec = {"replicas": self._dice.randint(1, 3), "template": self._template(name)}
        self._world.as_user(
            "POST", f"{APPS}/namespaces/default/statefulsets", {"metadata": {"name": name}, "spec": spec}
        )

    def _run_job(self, name: str = "", pods: int = 0, annotations: Object | None = None, memory: int = 0) -> None:
        template = self._template(name := name or f"job{next(self._serials)}", memory)
        template["metadata"]["annotations"] = {
            kubelet.RUN_SECONDS: str(self._dice.randint(60, 600)),
            **(annotations or {}),
        }
        template["spec"]["restartPolicy"] = "Never"
        spec = {"parallelism": pods or self._dice.randint(1, 3), "template": template}
        self._world.as_user("POST", f"{BATCH}/namespaces/default/jobs", {"metadata": {"name": name}, "spec": spec})

    def _run_gang(self) -> None:
        name, size = f"gang{next(self._serials)}", self._dice.randint(2, 4)
        timeout = {"gang.scheduling.koordinator.sh/waiting-time": "2m"}
        self._run_job(name, size, {GANG_NAME: name, GANG_MINIMUM: str(size), **timeout})

    def _reserve(self) -> None:
        """Its owner comes some minutes later, if at all."""
        template = self._template(name := f"reserved{next(self._serials)}")
        owners = [{"labelSelector": {"matchLabels": {"app": name}}}]
        spec = {"template": {"spec": template["spec"]}, "owners": owners, "ttl": "8m"}
        self._world.as_user("POST", _RESERVATIONS, {"metadata": {"name": name}, "spec": spec})
        if self._dice.random() < 0.7:
            self._world.loop.call_later(self._dice.uniform(150, 300), self._deploy, name, template)

    def _scale(self, path: str) -> None:
        self._world.as_user("PATCH", path, {"spec": {"replicas": self._dice.choice([0, 1, 1, 2, 4, 6])}})

    def _roll_out(self, path: str) -> None:
        revision = {"annotations": {"revision": str(next(self._serials))}}
        self._world.as_user("PATCH", path, {"spec": {"template": {"metadata": revision}}})

    def _delete(self, path: str) -> None:
        self._world.as_user("DELETE", path)

    def _template(self, name: str, memory: int = 0) -> Object:
        return random_template(
            self._dice, name, memory, has_teams=self._has_teams, high_priority_rate=self._high_priority_rate
        )
