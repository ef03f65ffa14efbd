"""Act on each plan: buy what its pods still wait for, and have the disruption controller remove what is unneeded."""

import asyncio
from collections import Counter
from collections.abc import Collection
from functools import partial
from itertools import chain

import structlog

from stowage.apis.stowage.state import sample_of
from stowage.apis.stowage.status import STATUS_NAME, status_data
from stowage.clouds.cloud import Cloud
from stowage.controllers.autoscaler.capacity_buffers import CapacityBufferController
from stowage.controllers.autoscaler.decision_log import DecisionLog
from stowage.controllers.autoscaler.dry_run import DryRunCloud
from stowage.controllers.autoscaler.machine_tracker import machines_of
from stowage.controllers.autoscaler.node_group import NodeGroupController
from stowage.controllers.autoscaler.provisioning_requests import ProvisioningRequestController
from stowage.controllers.autoscaler.purchase_tracker import PurchaseTracker
from stowage.controllers.autoscaler.state_store import StateStore
from stowage.controllers.disruption.controller import DisruptionController
from stowage.controllers.disruption.replacement import NodeReplacer
from stowage.controllers.disruption.scale_down import UnneededNodes
from stowage.controllers.disruption.taints import TaintCleaner
from stowage.controllers.planner.controller import Planned, Planner
from stowage.controllers.planner.quarantine import WHY
from stowage.controllers.pod_conditions import PodConditions
from stowage.controllers.runtime import Manager, SingletonController, wait_for, wait_until
from stowage.kube.config_maps import OwnConfigMap
from stowage.model.group import EXPENDABLE_BELOW, Promise
from stowage.model.node import NodeState
from stowage.model.plan import Plan, Replacement, ScaleDown, ScaleUp
from stowage.model.pod import Pod
from stowage.model.reason import Change
from stowage.model.snapshot import Fleet
from stowage.planning.scale_up.limits import may_grow
from stowage.planning.scale_up.remake_promises import remake_promises
from stowage.planning.scheduling.gangs import hold_promised_placements
from stowage.planning.scheduling.promises import arrived_nodes
from stowage.report.messages import Sentence, joined, scale_up_sentences
from stowage.report.text import counted

log = structlog.get_logger()

_FIRST_ANSWER_SECONDS = 5.0


class Autoscaler(SingletonController):
    """A plan is acted on the moment that it is made. `reconcile` then saves what has come of it."""

    def __init__(
        self,
        manager: Manager,
        cloud: Cloud,
        stored: StateStore,
        planner: Planner,
        disruption: DisruptionController,
        conditions: PodConditions,
    ) -> None:
        super().__init__(manager.clock)
        self._manager, self._cache, self._state = manager, manager.cache, manager.state
        self._stored, self._planner, self._disruption, self._conditions = stored, planner, disruption, conditions
        if manager.dry_run:
            cloud = DryRunCloud(cloud, {each.id: each.name for each in manager.config.node_groups})
        self.groups = {
            each.name: NodeGroupController(manager, cloud, each, stored) for each in manager.config.node_groups
        }
        self._requests = ProvisioningRequestController(manager, planner.replan)
        self._buffers = CapacityBufferController(manager, planner.replan)
        self._unneeded = UnneededNodes(manager, disruption, self.groups)
        self._replacer = NodeReplacer(manager, disruption, self.groups, buy=self._order_replacement)
        self._purchases, self._decisions = PurchaseTracker(manager), DecisionLog(manager)
        self._status = OwnConfigMap(manager.api, manager.namespace, STATUS_NAME)
        self._plan: Plan | None = None
        planner.open_requests = self._requests.open_requests
        planner.moves_are_due = lambda: self._unneeded.moves_are_due or self._replacer.moves_are_due
        planner.about_to_plan.connect(self._prepare)
        planner.planned.connect(self._act)
        disruption.drain_started.connect(self._decisions.drain_started)
        disruption.drain_ended.connect(self._decisions.drain_ended)
        disruption.drain_ended.connect(planner.replan)
        for group in self.groups.values():
            group.changed.connect(self._publish_groups)
            group.purchase_tried.connect(self._decisions.purchase_tried)
            group.machines_lost.connect(planner.pending.machines_lost)
        self._publish_groups(None)

    async def start(self) -> None:
        """Returns once the room that was booked or promised before a restart is held again."""
        manager = self._manager
        for group in self.groups.values():
            manager.start(group)
        manager.start(self)
        manager.start(TaintCleaner(manager, self._disruption))
        await asyncio.gather(*(wait_for(it.restore(), _FIRST_ANSWER_SECONDS) for it in (self._requests, self._buffers)))
        manager.start(self._requests)
        manager.start(self._buffers)
        if self._state.promises:
            await self.until_groups_are_described()
            await self._restore_promises()

    async def until_groups_are_described(self) -> None:
        """But not for long: a group that does not answer holds up no other."""
        groups = self.groups.values()
        signals = (group.reconciled for group in groups)
        await wait_until(lambda: all(group.was_asked for group in groups), *signals, seconds=_FIRST_ANSWER_SECONDS)

    async def reconcile(self, _: None) -> None:
        if self._plan and not self._manager.dry_run:
            for group, template in self._state.registry.learned.items():
                self._state.update_stored_group(group, sample=sample_of(template))
            await self._stored.save()
            await self._status.write(
                status_data(self._cache.fleet().groups, self._cache.cluster.nodes.values(), self._plan)
            )

    async def _restore_promises(self) -> None:
        cache, state, pending = self._cache, self._state, self._planner.pending.take()
        try:
            if not all(each.pattern for each in state.promises):
                pods = [*pending, *self._placeholders()]
                fleet = cache.fleet()
                remake = partial(remake_promises, cache.cluster.fork(), fleet, pods, self.clock.now())
                state.promises[:] = await self._manager.offload(remake)
            # A gang or a request may have had some of its nodes already. Other pods must not be given those.
            if (in_gangs := [pod for pod in pending if pod.batch.gang]) or self._requests.open_requests():
                self._hold_places(await self._planner.plan(cache.fleet(), in_gangs))
        except Exception:  # Scheduling must start, and a restart would only meet the same cluster.
            log.exception("room on new nodes could not be held again")

    def _publish_groups(self, _: None) -> None:
        pools = {name: group.pool for name, group in self.groups.items() if group.pool}
        self._state.pools, self._state.group_status = pools, {name: each.status for name, each in self.groups.items()}
        self._planner.pending.machines_listed({machine for pool in pools.values() for machine in machines_of(pool)})
        self._cache.regroup()
        self._planner.replan()

    def _prepare(self, _: None) -> None:
        self._state.group_status = {name: group.status for name, group in self.groups.items()}
        self._cache.sync()
        self._purchases.review([*self._placeholders(), *chain.from_iterable(self._state.buffers.pods().values())])
        self._decisions.review(self._disruption.drains)
        if not self._purchases.awaits_node_for_moves:
            self._replacer.advance()

    def _act(self, planned: Planned) -> None:
        plan = self._plan = planned.plan
        self._hold_places(planned)
        self._forget_lapsed_promises(planned.fleet)
        # A group whose size has changed meanwhile waits for the next plan, as its limits may no longer hold.
        then_and_now = zip(planned.fleet.groups, self._cache.fleet().groups, strict=True)
        growth = {now.name: now.size - then.size for then, now in then_and_now}
        resized = {group for group, nodes in growth.items() if nodes}
        if all(nodes <= 0 for nodes in growth.values()):  # Otherwise the cluster's own limits may not hold either.
            self._scale_up(plan, resized)
        if resized.isdisjoint(each.group for each in plan.scale_downs):
            self._unneeded.consider(self._sparing_destinations(plan))
        if not resized:
            self._replacer.consider(plan.replacements, self._cache.fleet())
        self._explain(planned)
        self._buffers.apply(plan)
        deadlines = self._unneeded.next_due, self._replacer.next_due, self._purchases.next_due
        for moment in (*deadlines, *(each.expires for each in self._state.promises)):
            self._planner.replan_at(moment)
        self.enqueue(None)

    def _placeholders(self) -> list[Pod]:
        return [pod for pods in self._requests.open_requests().values() for pod in pods]

    def _hold_places(self, planned: Planned) -> None:
        self._requests.apply(planned)
        if hold_promised_placements(
            self._cache.cluster, planned.plan.promised, self.clock.now() + planned.fleet.startup_seconds
        ):
            self._cache.changed(Change.POD_LEFT)

    def _forget_lapsed_promises(self, fleet: Fleet) -> None:
        cluster, now, promises = self._cache.cluster, self.clock.now(), self._state.promises
        expecting = {node.group for node in cluster.nodes.values() if node.state is NodeState.STARTING}
        # The scheduler may not have seen such a node yet.
        expecting |= {cluster.nodes[name].group for name in arrived_nodes(cluster, promises)}
        expecting |= {group.name for group in fleet.groups if group.upcoming or not self.groups[group.name].pool}
        promises[:] = [each for each in promises if each.group in expecting and each.expires > now]

    def _scale_up(self, plan: Plan, resized: Collection[str]) -> None:
        placeholders = {pod.uid for pod in self._placeholders()}
        all_or_none = {each.node for each in plan.placements if each.pod.uid in placeholders or each.pod.batch.gang}
        together = {each.group for each in plan.scale_ups if any(node.name in all_or_none for node in each.nodes)}
        blocked = {
            each.group
            for each in plan.scale_ups
            if each.group in resized or self.groups[each.group].target_after(len(each.nodes)) is None
        }
        for group in sorted(blocked - set(resized)):
            self.groups[group].cancel_deletions()
        if blocked & together:  # A request, like a gang, gets all its nodes or none.
            blocked |= together
        for scale_up in plan.scale_ups:
            if scale_up.group not in blocked:
                self._grow(scale_up, plan, placeholders, all_or_none)

    def _grow(self, scale_up: ScaleUp, plan: Plan, placeholders: Collection[str], all_or_none: Collection[str]) -> None:
        """Buy those of the nodes that still have a pod waiting for them, and those that are for no pod."""
        pods: dict[str, list[Pod]] = {node.name: [] for node in scale_up.nodes}
        for pod, node in ((each.pod, each.node) for each in plan.placements if each.node in pods):
            # An expendable pod only takes room that is left over.
            if pod.uid in placeholders or (pod.priority >= EXPENDABLE_BELOW and self._planner.pending.waits(pod)):
                pods[node].append(pod)
        for placement in (hold.placement for each in plan.headroom for hold in each.holds):
            pods.get(placement.node, []).append(placement.pod)
        by_node = dict(zip(pods, scale_up.promises, strict=True))
        promises = [promise for node, promise in by_node.items() if pods[node]]
        size, needs_zone = scale_up.target - len(scale_up.nodes), any(each.needs_zone for each in promises)
        fleet = self._cache.fleet()
        group = next(each for each in fleet.groups if each.name == scale_up.group)
        # The cloud may fill other zones before the one that is needed. A node that got spare pods is counted already.
        fillers = sum(not (pods[node] or promise.pattern) for node, promise in by_node.items()) if needs_zone else 0
        count = max(len(promises) + fillers, min(group.min, scale_up.target) - size)
        together = count if fillers else sum(bool(pods[node]) for node in pods if node in all_or_none)
        if count <= 0 or not self._order(scale_up.group, count, promises, together):
            return
        served = [pod for on_node in pods.values() for pod in on_node]
        added = Counter({each.group: len(each.nodes) for each in plan.scale_ups})
        is_capped = needs_zone and not may_grow(fleet, group, added)
        self._purchases.record(scale_up.group, served, count, is_capped=is_capped)
        self._decisions.bought(fleet, scale_up.group, count, served)
        note = f"Group {scale_up.group} grows from {size} to {size + count}, for {counted(len(served), 'pod')}."
        for pod in served:
            if pod.uid in self._cache.pods:
                self._disruption.backoff.bought_for(pod)
                self._manager.events.pod_event(pod, "TriggeredScaleUp", "Scaling", note)

    def _sparing_destinations(self, plan: Plan) -> tuple[ScaleDown, ...]:
        destinations = self._replacer.destinations
        return tuple(each for each in plan.scale_downs if each.node not in destinations)

    def _order_replacement(self, swap: Replacement) -> bool:
        if any(self.groups[each.group].target_after(len(each.nodes)) is None for each in swap.scale_ups):
            return False
        fleet, replaced = self._cache.fleet(), [each.node for each in swap.removals]
        for each in swap.scale_ups:
            if self._order(each.group, len(each.nodes), ()):
                nodes = {node.name for node in each.nodes}
                moving = [place.pod for place in swap.destinations if place.node in nodes]
                self._purchases.record(each.group, moving, len(nodes), moving=True)
                self._decisions.bought(fleet, each.group, len(nodes), moving, replaced)
        return not self._manager.dry_run

    def _order(self, name: str, count: int, promises: Collection[Promise], all_or_none: int = 0) -> bool:
        group, dry_run = self.groups[name], self._manager.dry_run
        if (target := group.target_after(count)) is None:
            return False
        log.info("would add nodes" if dry_run else "adding nodes", group=name, count=count, target=target)
        if dry_run:
            return False
        self._state.promises += promises if self._cache.cluster.settings.scheduler.keeps_promises else ()
        # A node that any zone would do for must not take the one that another promise needs.
        self._state.promises.sort(key=lambda each: not each.needs_zone)
        group.order(target, all_or_none)
        return True

    def _explain(self, planned: Planned) -> None:
        quarantined = (Sentence(f"No node is added: {WHY}."),)
        notes = [
            *((each.pod, ()) for each in planned.plan.placements),
            *((each.pod, scale_up_sentences(each.no_scale_up)) for each in planned.plan.unplaced),
            *((pod, quarantined) for pod in planned.pending if self._planner.quarantine.holds(pod)),
        ]
        for pod, why in notes:
            if self._conditions.set_scale_up_note(pod, why) and why:
                self._manager.events.pod_event(pod, "NotTriggerScaleUp", "Scaling", joined(why))
