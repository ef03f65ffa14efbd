"""Whom nodes are bought for: whole gangs or none, pods that quota would then admit, and reservations once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from stowage.engine.cluster import Cluster
from stowage.engine.network import layer_names, path_of
from stowage.engine.shares import Share
from stowage.model.group import Promise
from stowage.model.node import Node
from stowage.model.pod import Placement, Pod, Purpose, Unit
from stowage.model.selectors import HOSTNAME, PodQuery, Requirement, Selector, exactly
from stowage.model.shape import PeerTerm
from stowage.model.snapshot import Fleet
from stowage.planning.gangs import name_of, why_not_tried
from stowage.planning.reservations import spoken_for
from stowage.planning.scale_up import Growth, prospects, scale_up
from stowage.planning.seating import seat, take
from stowage.planning.units import admit, packing_order

# As for Cluster Autoscaler, pods below this priority use spare room but never bring a node.
EXPENDABLE_BELOW = -10
# Each time, fewer nodes make a smaller pool and so smaller shares.
_MOST_QUOTA_ROUNDS = 4
# No valid label has this key.
_TOGETHER = "(gang)"


def buys_nothing(pod: Pod) -> bool:
    return pod.gated or bool(pod.unsupported or pod.terms.wish) or pod.daemon or pod.priority < EXPENDABLE_BELOW


@dataclass
class Purchase:
    growth: Growth
    # Gang members' places on the nodes that are there, which are kept while the others start.
    promised: list[Placement] = field(default_factory=list)
    # By UID, where the groups alone cannot say why nothing is bought.
    refused: dict[str, str] = field(default_factory=dict)


def grow(
    cluster: Cluster, fleet: Fleet, serving: Sequence[str], promises: list[Promise], pods: Sequence[Pod], now: float
) -> Purchase:
    """Leaves the new nodes in the cluster, with their pods on them."""
    buyers = [pod for pod in pods if may_buy(cluster, pod)]
    if not fleet.groups or not any(pod.terms.gang or pod.terms.stands_for or _quota(cluster, pod) for pod in buyers):
        singles = [pod for pod in buyers if not pod.terms.gang]
        return Purchase(scale_up(cluster, fleet, serving, promises, singles, now))
    shopper, accounts = _Shopper(cluster, fleet, serving, promises, now), cluster.accounts
    # Shares depend on the pool, and so on what is bought. At first only each max is known.
    shares: Mapping[str, Share] = {}
    for _ in range(_MOST_QUOTA_ROUNDS):
        with cluster.trial() as trial:
            with accounts.supposing(shares):
                purchase = shopper.for_all(buyers)
            if not _oversteps(cluster, purchase):
                trial.commit()
                return purchase
            shares = accounts.shares()
    return shopper.for_all([pod for pod in buyers if not _quota(cluster, pod)])


def may_buy(cluster: Cluster, pod: Pod) -> bool:
    """An evicted pod may have to wait until the node that it left has gone. Buying one for it would flap."""
    reservation = cluster.reservations.get(pod.uid)
    if buys_nothing(pod) or (reservation and reservation.adopts and reservation.must_adopt):
        return False
    return not any(hold.purpose in (Purpose.MOVE, Purpose.OPENING) for hold in cluster.holds_for(pod))


def _quota(cluster: Cluster, pod: Pod) -> str:
    return cluster.accounts.name_of(pod) if pod.uid in cluster.accounts.waiting else ""


def _oversteps(cluster: Cluster, purchase: Purchase) -> bool:
    accounts = cluster.accounts
    seated = (each.pod for each in (*purchase.growth.placements, *purchase.promised))
    return any(
        accounts.used[quota.name][resource] > most
        for name, demand in {(_quota(cluster, pod), pod.shape.demand) for pod in seated}
        for quota in accounts.lineage(name)
        for resource, most in accounts.limit(quota).items()
        if accounts.estimate(demand)[resource]
    )


@dataclass(frozen=True)
class _Option:
    """A gang, with its members tied to one part of the network if they must be."""

    unit: Unit
    pods: Sequence[Pod]
    may_use_old_nodes: bool = True


@dataclass
class _Shopper:
    cluster: Cluster
    fleet: Fleet
    serving: Sequence[str]
    promises: list[Promise]
    now: float

    def for_all(self, pods: Sequence[Pod]) -> Purchase:
        cluster, units = self.cluster, admit(self.cluster, pods)
        singles = [unit.pods[0] for unit in units if not unit.is_gang]
        gangs = {unit.pods[0].uid: list(_options(cluster, self.fleet, unit)) for unit in units if unit.is_gang}
        refused = {
            pod.uid: "No node is added: no group's template has the labels that would place it in the network."
            for unit in units
            if unit.gathers and not gangs[unit.pods[0].uid] and not why_not_tried(cluster, unit)
            for pod in unit.pods
        }
        chosen = [options[0] for options in gangs.values() if options]
        if not (purchase := self._if_whole(chosen, singles, {})):
            chosen = self._affordable([options for options in gangs.values() if options], singles, refused)
            purchase = self._if_whole(chosen, singles, refused) or self._if_whole([], singles, refused)
        assert purchase
        served = {each.pod.uid for each in (*purchase.growth.placements, *purchase.promised)}
        purchase.refused = {uid: why for uid, why in refused.items() if uid not in served}
        return purchase

    def _affordable(self, gangs: list[list[_Option]], singles: Sequence[Pod], refused: dict[str, str]) -> list[_Option]:
        """Each in turn, if it and those before it are then all whole."""
        chosen: list[_Option] = []
        for options in gangs:
            ahead = [pod for pod in singles if pod.priority > options[0].unit.pods[0].priority]
            for option in options:
                with self.cluster.trial():
                    if self._if_whole([*chosen, option], ahead, refused):
                        chosen.append(option)
                        break
        return chosen

    def _if_whole(self, gangs: Sequence[_Option], singles: Sequence[Pod], refused: dict[str, str]) -> Purchase | None:
        """Otherwise nothing changes, and the last gang is told why."""
        with self.cluster.trial() as trial:
            purchase = self._buy(gangs, singles)
            seated = {each.pod.uid for each in (*purchase.growth.placements, *purchase.promised)}
            if all(each.unit.is_served_by(pod for pod in each.pods if pod.uid in seated) for each in gangs):
                trial.commit()
                return purchase
            unit = gangs[-1].unit
            refused |= dict.fromkeys((pod.uid for pod in unit.pods), self._why_not(gangs[-1], seated, purchase.growth))
        return None

    def _buy(self, gangs: Sequence[_Option], singles: Sequence[Pod]) -> Purchase:
        cluster, real = self.cluster, {pod.uid: pod for pod in (*singles, *(p for g in gangs for p in g.unit.pods))}
        promised, members = [], []
        for option in gangs:
            for pod in sorted(option.pods, key=packing_order):
                if option.may_use_old_nodes and (placement := seat(cluster, pod, tightest=True)):
                    promised.append(replace(placement, pod=real[pod.uid]))
                else:
                    members.append(pod)
        owners = self._owners(singles)
        while True:
            spared = {pod.uid for own in owners.values() for pod in own}
            # Where a max cannot serve everyone, a gang goes before single pods of its priority.
            ranked = [replace(pod, priority=2 * pod.priority + 1) for pod in members]
            ranked += [replace(pod, priority=2 * pod.priority) for pod in singles if pod.uid not in spared]
            with cluster.trial() as trial:
                growth = scale_up(cluster, self.fleet, self.serving, self.promises.copy(), ranked, self.now)
                placements = [replace(each, pod=real[each.pod.uid]) for each in growth.placements]
                if homeless := owners.keys() - {each.pod.uid for each in placements}:
                    owners = {uid: own for uid, own in owners.items() if uid not in homeless}
                    continue
                trial.commit()
            for placement in placements.copy():
                cluster.add(placement)
                if placement.pod.uid in cluster.reservations:
                    cluster.remove(placement.pod.uid)
                    take(cluster, placement)
                    placements += filter(None, (seat(cluster, pod) for pod in owners.get(placement.pod.uid, ())))
            return Purchase(growth._replace(placements=tuple(placements)), promised)

    def _owners(self, singles: Sequence[Pod]) -> dict[str, list[Pod]]:
        """By the UID of a reservation that waits, the pods that need no node besides the one that it brings."""
        owners: dict[str, list[Pod]] = {}
        for reservation in (
            self.cluster.reservations[pod.uid] for pod in singles if pod.uid in self.cluster.reservations
        ):
            spared = {pod.uid for own in owners.values() for pod in own}
            if own := spoken_for(reservation, (pod for pod in singles if pod.uid not in spared)):
                owners[reservation.uid] = own
        return owners

    def _why_not(self, option: _Option, seated: set[str], growth: Growth) -> str:
        left, name = [pod for pod in option.pods if pod.uid not in seated], name_of(option.unit)
        if not left:
            return f"No node is added. {name} would take the room of one that has waited longer."
        found = prospects(self.cluster, self.fleet, left[0], growth.scale_ups)
        count = f"{len(option.pods) - len(left)} of the {sum(option.unit.needs.values())} pods that it needs"
        groups = (f"Group {each.group.name}: {each.message}." for each in found)
        return " ".join([f"No node is added. {name} would get only {count}. Then:", *groups])


def _options(cluster: Cluster, fleet: Fleet, unit: Unit) -> Iterator[_Option]:
    if why_not_tried(cluster, unit):
        return
    if not unit.gathers:
        yield _Option(unit, unit.pods)
        return
    layers = cluster.surroundings.network.layers
    depth = max((layer_names(layers).index(layer) for gang in unit.gangs for layer in gang.within), default=0)
    bound = (each for gang in unit.gangs for each in cluster.census.members(gang.name) if not each.tentative)
    anchors = {path[:depth] for each in bound if (path := path_of(layers, cluster.nodes[each.placement.node]))}
    domains: dict[tuple[Selector, bool], None] = {}
    for group in sorted(fleet.groups, key=lambda group: (-group.priority, group.price_per_hour or 0, group.name)):
        path = path_of(layers, group.template) if group.template else None
        if group.template and path and (not anchors or path[:depth] in anchors):
            domains[_domain_of(cluster, group.template, depth)] = None
    for selector, is_one_node in domains:
        pods = [pod.confined_to(selector) for pod in unit.pods]
        yield _Option(unit, list(map(_on_one_node, pods)), False) if is_one_node else _Option(unit, pods)


def _domain_of(cluster: Cluster, template: Node, depth: int) -> tuple[Selector, bool]:
    """What selects a new node's domain at a depth, and whether that domain is only the node itself."""
    layers, selector = cluster.surroundings.network.layers, []
    keys = [next((key for key in layer.labels if template.labels.get(key)), None) for layer in layers]
    for at, key in enumerate(keys):
        if key and at < depth:
            selector.append(Requirement(key, "In", (template.labels[key],)))
        elif key and at < len(keys) - 1:
            selector.append(Requirement(key, "Exists"))
    return tuple(selector), depth > len(keys) or not all(keys[:depth])


def _on_one_node(pod: Pod) -> Pod:
    mark, constraints = {_TOGETHER: pod.terms.gang}, pod.shape.constraints
    term = PeerTerm(PodQuery(exactly(mark), (pod.namespace,)), HOSTNAME)
    shape = replace(pod.shape, constraints=replace(constraints, peers=(*constraints.peers, term)))
    return replace(pod, labels={**pod.labels, **mark}, shape=shape)
