"""The scaling loop: plan on a fork of the live state, off the event loop, then act on what still holds."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog

from stowage.clouds.cloud import Cloud
from stowage.controllers import metrics
from stowage.controllers.announcer import Announcer
from stowage.controllers.buyer import Buyer
from stowage.controllers.memory import Memory
from stowage.controllers.mirror import Mirror, warn_once
from stowage.controllers.shrinker import Shrinker
from stowage.formats.objects.pods import PodRecord
from stowage.formats.state import Purchase, sample_of
from stowage.formats.status import STATUS_NAME, status_data
from stowage.kube.api import Api, ApiError
from stowage.kube.config_maps import OwnConfigMap
from stowage.model.node import NodeState
from stowage.model.plan import Plan, ScaleUp
from stowage.model.pod import Pod, Purpose
from stowage.model.snapshot import Fleet
from stowage.planning.pipeline import decide
from stowage.planning.scale_down import residents

log = structlog.get_logger()

_TICK_SECONDS = 0.2
# Pods come in bursts, and a burst packs best whole.
_QUIET_SECONDS, _LONGEST_BURST = 1.0, 10.0
# Planning rests this many times as long as it ran, so that it takes a bounded share of the CPU.
_REST_FACTOR = 3
_FIRST_ANSWER_SECONDS = 5.0


class Autoscaler:
    def __init__(
        self,
        api: Api,
        cloud: Cloud,
        mirror: Mirror,
        memory: Memory,
        announcer: Announcer,
        namespace: str,
        may_write: Callable[[], bool],
        *,
        dry_run: bool,
    ) -> None:
        self._mirror, self._memory, self._announcer, self._dry_run = mirror, memory, announcer, dry_run
        self._config = mirror.config
        self._buyers = {
            group.name: Buyer(cloud, group, mirror, memory, may_write) for group in self._config.node_groups
        }
        self._shrinker = Shrinker(api, mirror, announcer, self._buyers, dry_run=dry_run)
        self._status = OwnConfigMap(api, namespace, STATUS_NAME)
        self._stale = True
        self._planned_with = Fleet()
        self._burst_began = self._last_arrival = 0.0
        self._lost_nodes: set[str] = set()
        mirror.changed.connect(self._mark_stale)
        mirror.pod_gone.connect(self._mark_stale)
        mirror.pod_pending.connect(self._arrived)
        for buyer in self._buyers.values():
            buyer.pool_changed.connect(self._regroup)
            buyer.lost.connect(self._lost)

    async def acquainted(self) -> None:
        """Wait, but not for long, to hear which nodes are whose."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_ANSWER_SECONDS):
                for buyer in self._buyers.values():
                    await buyer.asked.wait()

    async def run(self) -> None:
        self._regroup()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._shrinker.run())
            for buyer in self._buyers.values():
                tasks.create_task(buyer.run())
            await self.acquainted()
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                if self._is_time(fleet := self._fleet()):
                    started = time.monotonic()
                    await self._cycle(fleet)
                    await asyncio.sleep(_REST_FACTOR * (time.monotonic() - started))

    def _mark_stale(self, _: object = None) -> None:
        self._stale = True

    def _arrived(self, record: PodRecord) -> None:
        if self._buys_for(record.pod):
            self._stale, self._last_arrival = True, time.monotonic()
            self._burst_began = self._burst_began or self._last_arrival

    def _buys_for(self, pod: Pod) -> bool:
        return pod.scheduler in self._config.autoscaler.scheduler_names

    def _regroup(self, _: object = None) -> None:
        pools = {name: buyer.pool for name, buyer in self._buyers.items() if buyer.pool}
        self._mirror.regroup(pools, self._memory.state.learned())
        self._stale = True

    def _lost(self, provider_ids: Collection[str]) -> None:
        """A machine that has been taken away leaves its node and pods behind for minutes. Do not wait for that."""
        cluster = self._mirror.cluster
        for name, record in self._mirror.nodes.items():
            if record.provider_id.lower() in provider_ids:
                self._lost_nodes.add(name)
                self._mirror.override(name, NodeState.LEAVING)
                for tenancy in cluster.tenants(name):
                    if tenancy.tentative:
                        self._mirror.release(tenancy.id)

    def _fleet(self) -> Fleet:
        self._mirror.settle()
        now = time.time()
        written_off = {name: buyer.written_off for name, buyer in self._buyers.items()}
        groups = self._mirror.roster.groups(self._memory.state.backed_off(now), written_off)
        promises, deadline = tuple(self._memory.promises), self._config.autoscaler.startup_deadline
        limits = self._config.autoscaler.limits
        return Fleet(groups, promises, self._mirror.daemons, self._shrinker.immovable, deadline, limits)

    def _is_time(self, fleet: Fleet) -> bool:
        now = time.monotonic()
        if now - self._last_arrival < _QUIET_SECONDS and now - self._burst_began < _LONGEST_BURST:
            return False
        return self._stale or fleet != self._planned_with or time.time() >= self._shrinker.next_due

    async def _cycle(self, fleet: Fleet) -> None:
        self._stale, self._planned_with, self._burst_began = False, fleet, 0.0
        fork, waiting = self._mirror.cluster.fork(), self._waiting()
        for pod in waiting:
            fork.remove(pod.uid)  # Those of lost nodes.
        with metrics.PLAN_SECONDS.time(), metrics.PLANNING.track_inprogress():
            plan = await asyncio.to_thread(decide, fork, waiting, fleet, time.time())
        self._forget_lapsed_promises(fleet)
        for scale_up in plan.scale_ups:
            self._grow(scale_up, plan)
        self._explain(plan)
        sizes = {group.name: group.size for group in self._fleet().groups}
        if all(
            sizes[group.name] == group.size
            for group in fleet.groups
            if group.name in {each.group for each in plan.scale_downs}
        ):
            self._shrinker.consider(plan.scale_downs)
        if not self._dry_run:
            await self._record(plan)

    def _waiting(self) -> list[Pod]:
        cluster = self._mirror.cluster
        self._lost_nodes = {name for name in self._lost_nodes if residents(cluster, name)}
        doomed = [each.pod for name in self._lost_nodes for each in residents(cluster, name) if each.pod.owner]
        unbound = [
            each.pod for uid, each in self._mirror.pending.items() if Purpose.BIND.hold_id(uid) not in cluster.holds
        ]
        return [pod for pod in (*unbound, *doomed) if self._buys_for(pod)]

    def _still_waits(self, pod: Pod) -> bool:
        record = self._mirror.pods.get(pod.uid)
        in_flight = Purpose.BIND.hold_id(pod.uid) in self._mirror.cluster.holds
        return record is not None and (record.node in self._lost_nodes or (record.pending and not in_flight))

    def _forget_lapsed_promises(self, fleet: Fleet) -> None:
        starting = {node.group for node in self._mirror.cluster.nodes.values() if node.state is NodeState.STARTING}
        expecting = starting | {
            group.name for group in fleet.groups if group.upcoming or not self._buyers[group.name].pool
        }
        now = time.time()
        self._memory.promises[:] = [
            each for each in self._memory.promises if each.group in expecting and each.expires > now
        ]

    def _grow(self, scale_up: ScaleUp, plan: Plan) -> None:
        buyer, size = self._buyers[scale_up.group], scale_up.target - len(scale_up.nodes)
        if buyer.removing or buyer.pool is None or buyer.pool.target != size:
            self._stale = True
            return
        pods: dict[str, list[Pod]] = {node.name: [] for node in scale_up.nodes}
        for placement in plan.placements:
            if placement.node in pods and self._still_waits(placement.pod):
                pods[placement.node].append(placement.pod)
        promises = [promise for node, promise in zip(scale_up.nodes, scale_up.promises, strict=True) if pods[node.name]]
        if not promises:
            return
        target, count = size + len(promises), sum(map(len, pods.values()))
        log.info(
            "would add nodes" if self._dry_run else "adding nodes",
            group=scale_up.group,
            size=size,
            target=target,
            pods=count,
        )
        if self._dry_run:
            return
        self._memory.promises += [] if self._mirror.cluster.settings.predicting else promises
        self._memory.note(scale_up.group, purchase=Purchase(target, time.time()))
        self._regroup()
        buyer.wake()
        note = f"Group {scale_up.group} grows from {size} to {target} nodes, for {count} pod{'s' * (count > 1)}."
        for pod in (pod for on_node in pods.values() for pod in on_node):
            self._shrinker.bought_for(pod)
            self._announcer.pod_event(pod, "TriggeredScaleUp", "Scaling", note)

    def _explain(self, plan: Plan) -> None:
        for placement in plan.placements:
            self._announcer.postscript(placement.pod, "")
        for unplaced in plan.unplaced:
            if self._announcer.postscript(unplaced.pod, unplaced.not_bought_because) and unplaced.not_bought_because:
                self._announcer.pod_event(unplaced.pod, "NotTriggerScaleUp", "Scaling", unplaced.not_bought_because)

    async def _record(self, plan: Plan) -> None:
        for group, template in self._mirror.roster.learned.items():
            self._memory.note(group, sample=sample_of(template))
        try:
            await self._memory.save()
            await self._status.write(status_data(self._fleet().groups, self._mirror.cluster.nodes.values(), plan))
        except ApiError as error:
            warn_once(f"{error.problem} {error.hint}".rstrip())
