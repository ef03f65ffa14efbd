"""A purchase that did not help is not repeated.

Each purchase is recorded with the kinds of pods that it is for. If the nodes that then come would not take one of them,
the group is stopped for that kind. It is bought from again once one of its nodes would take such a pod, or its setup
changes.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import structlog
from msgspec.structs import replace

from stowage.apis.autoscaling.conventions import permanent_taints
from stowage.apis.autoscaling.node_samples import learn
from stowage.apis.autoscaling.node_templates import template_of
from stowage.apis.stowage.state import BoughtFor, sample_of, template_in
from stowage.config import GroupConfig
from stowage.controllers.runtime import Manager
from stowage.engine import purchase_key
from stowage.model.group import NodeGroup, Pool
from stowage.model.node import Node, NodeState
from stowage.model.pod import Pod
from stowage.planning.disruption.moves import movable_pods
from stowage.planning.scale_up.purchase_review import (
    copy_refuses,
    why_none_takes,
    why_none_will_take,
    why_not_gathered,
    will_take,
)
from stowage.planning.scale_up.zones import depends_on, zone_keys
from stowage.planning.scheduling.units import scheduling_units

log = structlog.get_logger()

# A stop is forgotten once no such pod has waited for this long. The time is stored no more often than a tenth of that.
_FORGET_SECONDS = 24 * 3600.0


class PurchaseTracker:
    def __init__(self, manager: Manager) -> None:
        self._cache, self._state, self._clock = manager.cache, manager.state, manager.clock
        self._cluster, self._hami = manager.cache.cluster, manager.config.hami
        # By group, the kinds of pods that its coming nodes will take, each with the first node that was starting then.
        self._will_fit: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)

    @property
    def next_due(self) -> float:
        records = (each for group in self._state.stored.groups.values() for each in group.bought_for.values())
        ends = (each.wanted_at + _FORGET_SECONDS for each in records)
        return min((each for each in ends if each > self._clock.now()), default=math.inf)

    @property
    def awaits_node_for_moves(self) -> bool:
        """Whether a node that was bought to take running pods may still come to take them."""
        records = (each for group in self._state.stored.groups.values() for each in group.bought_for.values())
        return any(each.moving and each.machines and not each.difference for each in records)

    def record(
        self, group: str, pods: Iterable[Pod], machines: int, *, moving: bool = False, is_capped: bool = False
    ) -> None:
        """These machines have been ordered for these pods, which run already if they are `moving`."""
        records = dict(self._state.bought_for(group))
        newest = max(map(self._created, self._members(group)), default=0.0)
        for key in sorted({purchase_key(pod, self._cluster) for pod in pods if not pod.batch.affinity}):
            known = records.get(key) or BoughtFor(newest, self._clock.now(), moving=moving)
            records[key] = replace(known, machines=known.machines + machines, is_capped=is_capped)
        self._state.update_stored_group(group, bought_for=records, setup=self._state.setup_of(group))

    def review(self, placeholders: Iterable[Pod]) -> None:
        """Call before each plan, so that it sees every node that the plan will."""
        stored, pools = self._state.stored.groups, self._state.pools or {}
        if not any(each.bought_for for each in stored.values()):
            return
        # Nodes are bought for the pods of a machine that is lost or going, before their successors are pending.
        fleet, nodes = self._cache.fleet(), self._cluster.nodes.items()
        going = (name for name, node in nodes if node.state is NodeState.LEAVING or name in fleet.interrupted)
        displaced = (each.pod for name in going for each in movable_pods(self._cluster, name))
        pending = chain(displaced, (each.pod for each in self._cache.pending.values()), placeholders)
        waiting = self._one_of_each_kind(pod for pod in pending if not (pod.gated or pod.unsupported))
        groups = {group.name: group for group in fleet.groups}
        for name in stored.keys() - groups.keys():
            self._state.update_stored_group(name, bought_for={}, setup={}, last_node=None)
        for group in groups.values():
            if group.name in pools and self._state.stored_group(group.name).bought_for:
                self._review_group(group, waiting)

    def _review_group(self, group: NodeGroup, waiting: dict[str, Pod]) -> None:
        members, before = sorted(self._members(group.name), key=self._created), self._state.bought_for(group.name)
        if any(each.moving for each in before.values()):
            running = self._one_of_each_kind(each.pod for each in self._cache.pods.values() if each.node)
            waiting = {key: pod for key, pod in running.items() if key in before and before[key].moving} | waiting
        earliest = min((each.after for each in before.values()), default=math.inf)
        members = [node for node in members if self._created(node) > earliest]
        # For each kind of pod, when the newest node that has one was created.
        helped = {key: self._created(node) for node in members for key in self._one_of_each_kind(self._pods_on(node))}
        records = {}
        for key, record in before.items():
            if helped.get(key, -math.inf) > record.after:
                continue
            pod, new = waiting.get(key), [node for node in members if self._created(node) > record.after]
            if reviewed := self._judge(group, record, pod, new) if pod else self._unwanted(record, new):
                records[key] = reviewed
                if pod and reviewed.is_stopped and not record.is_stopped:
                    log.warning("buying has stopped", group=group.name, pod=pod.key, why=reviewed.difference)
        self._state.update_stored_group(group.name, bought_for=records)
        self._will_fit[group.name] = {each for each in self._will_fit[group.name] if each[0] in records}
        if not records:
            self._state.update_stored_group(group.name, setup={}, last_node=None)

    def _unwanted(self, record: BoughtFor, new: Sequence[Node]) -> BoughtFor | None:
        """No such pod waits. A stop is kept for the next."""
        if not record.is_stopped or self._clock.now() >= record.wanted_at + _FORGET_SECONDS:
            return None
        self._remember(list(filter(_has_started, new)))
        return record

    def _judge(self, group: NodeGroup, record: BoughtFor, pod: Pod, new: Sequence[Node]) -> BoughtFor | None:
        """The record as the group's new nodes leave it. None if nothing stands in the way of another purchase."""
        if (now := self._clock.now()) >= record.wanted_at + _FORGET_SECONDS / 10:
            record = replace(record, wanted_at=now)
        if record.is_foreseen:
            record = replace(record, difference="", is_foreseen=False)
        cluster, came = self._cluster, [*self._recovered(group, record, pod), *filter(_has_started, new)]
        starting = [node for node in new if node.state is NodeState.STARTING]
        incomplete = [node for node in came if node.expected]
        if incomplete and why_none_takes(cluster, pod, _names(came)) and will_take(cluster, pod, _names(incomplete)):
            starting, came = [*incomplete, *starting], [node for node in came if not node.expected]
            # Wait for a healthy node's result, or the unhealthy ones alone would cause a second purchase.
            if not all(_is_sick(node, group) for node in incomplete):
                came = [node for node in came if not _is_sick(node, group)]
        # Someone else may have added some of them, so a pod that needs a zone waits for all that are on their way.
        have_all_come = len(came) >= max(record.machines, 1) and not self._needs_zone(group, pod)
        is_over = have_all_come or not (group.upcoming or starting)
        if came:
            return self._judge_nodes(group, record, pod, came, is_over=is_over)
        if record.is_explained and not self._last_node_refuses(group.name, pod):
            return None
        if is_over:
            return replace(record, machines=0) if record.difference or record.retried else None
        if record.difference:
            return record
        # Every plan until then would otherwise find that the pod has no node, and buy another.
        foreseen = self._foresee(group, pod, starting)
        return replace(record, difference=foreseen, is_foreseen=bool(foreseen))

    def _recovered(self, group: NodeGroup, record: BoughtFor, pod: Pod) -> list[Node]:
        """The nodes that earned a second try by being sick. Once well, they show whether that is needed."""
        if not record.retried or self._needs_zone(group, pod):
            return []
        first = (node for node in self._members(group.name) if record.wanted_at < self._created(node) <= record.after)
        return sorted((node for node in first if _has_started(node) and not _is_sick(node, group)), key=self._created)

    def _judge_nodes(
        self, group: NodeGroup, record: BoughtFor, pod: Pod, came: Sequence[Node], *, is_over: bool
    ) -> BoughtFor | None:
        names = _names(came)
        difference = why_none_takes(self._cluster, pod, names)
        if not difference and (gang := self._cluster.gang_of(pod)) and gang.gathers:
            if not is_over:
                return replace(record, difference="")
            difference = self._why_not_gathered(pod, names) if len(came) >= record.machines else ""
        if not difference:
            return None
        # Too few machines to be sure of a zone say little about the next. Nor do sick ones, if no other has refused.
        missed_zone = is_over and (record.is_capped or group.no_growth_because) and self._needs_zone(group, pod)
        is_unlucky = missed_zone or (not record.difference and all(_is_sick(node, group) for node in came))
        if is_unlucky and not (record.retried or record.is_stopped):
            machines = 0 if is_over else record.machines - len(came)
            return BoughtFor(self._created(came[-1]), record.wanted_at, machines, record.moving, retried=True)
        self._remember(came)
        is_explained, machines = self._last_node_refuses(group.name, pod), 0 if is_over else record.machines
        return replace(record, difference=difference, is_explained=is_explained, machines=machines)

    def _needs_zone(self, group: NodeGroup, pod: Pod) -> bool:
        return depends_on(self._cluster, pod, zone_keys(group))

    def _foresee(self, group: NodeGroup, pod: Pod, starting: Sequence[Node]) -> str:
        """A good answer is not worked out again for every plan, since a burst can have thousands of kinds of pods."""
        key = purchase_key(pod, self._cluster), starting[0].name if starting else ""
        if key in self._will_fit[group.name]:
            return ""
        if not (why := why_none_will_take(self._cluster, pod, group, starting, self._state.daemons())):
            self._will_fit[group.name].add(key)
        return why

    def _why_not_gathered(self, pod: Pod, nodes: Sequence[str]) -> str:
        members = (each.pod for each in self._cache.pending.values() if each.pod.batch.gang)
        units = (unit for unit in scheduling_units(self._cluster, members) if unit.is_gang and pod in unit.pods)
        return next((why_not_gathered(self._cluster, unit, nodes) for unit in units), "")

    def _remember(self, nodes: Sequence[Node]) -> None:
        """The nodes will soon be removed. A pod may come to fit one like them, as when the pods that it avoids go."""
        for node in nodes[-1:]:
            self._state.update_stored_group(node.group or "", last_node=sample_of(learn([node], None, self._hami)))

    def _last_node_refuses(self, group: str, pod: Pod) -> bool:
        sample = self._state.stored_group(group).last_node
        copy = sample and template_of(GroupConfig(group, 0), template_in(sample), Pool(0), self._hami)
        return not copy or copy_refuses(self._cluster, pod, copy, self._state.daemons())

    def _one_of_each_kind(self, pods: Iterable[Pod]) -> dict[str, Pod]:
        return {purchase_key(pod, self._cluster): pod for pod in pods}

    def _pods_on(self, node: Node) -> list[Pod]:
        infos = self._cluster.pods_on(node.name)
        return [each.placement.pod for each in infos if not (each.tentative or each.placement.pod.daemon)]

    def _members(self, group: str) -> list[Node]:
        return [node for node in self._cluster.nodes.values() if node.group == group]

    def _created(self, node: Node) -> float:
        return self._cache.nodes[node.name].created


def _names(nodes: Iterable[Node]) -> list[str]:
    return [node.name for node in nodes]


def _has_started(node: Node) -> bool:
    """One that never does is deleted as late, and its group is backed off."""
    return node.state in (NodeState.READY, NodeState.NOT_READY) and not node.awaits_cards


def _is_sick(node: Node, group: NodeGroup) -> bool:
    has_lost_cards = group.template is not None and node.gpu_count < group.template.gpu_count
    is_fenced_off = node.state is NodeState.NOT_READY or node.cordoned or permanent_taints(node.taints) != node.taints
    return has_lost_cards or is_fenced_off or not all(card.healthy for card in node.devices)
