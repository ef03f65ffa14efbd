"""How many copies of a pod each node would take, where that does not depend on what the other nodes take."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from msgspec.structs import replace

from stowage.engine import fit, kernel
from stowage.engine.cluster import Cluster
from stowage.engine.layout import Ask, Integers, Mask, Records
from stowage.engine.rules import NEIGHBOUR_RULES
from stowage.engine.rules.host_ports import HostPorts
from stowage.engine.rules.pod_affinity import PodAffinity
from stowage.engine.rules.topology_spread import TopologySpread
from stowage.engine.rules.volumes import Volumes
from stowage.model.pod import Pod
from stowage.model.shape import CardWishes, Demand, DeviceRequest, PeerTerm

_UNLIMITED = np.iinfo(np.int64).max
# The rules whose answer for later copies is worked out here. If any other concerns a pod, it has to be asked each time.
_FORESEEN = (HostPorts, PodAffinity, TopologySpread, Volumes)


def copy_of(pod: Pod, number: int) -> Pod:
    return replace(pod, uid=f"{pod.uid}#{number}")


def without_peers(pod: Pod) -> Pod:
    return replace(pod, shape=replace(pod.shape, constraints=replace(pod.shape.constraints, peers=(), spreads=())))


def is_node_local(cluster: Cluster, pod: Pod) -> bool:
    """Whether a copy on one node leaves the room for copies on all the others as it was."""
    constraints, selects = pod.shape.constraints, cluster.census.selects
    claims = [cluster.surroundings.claims.get(key) for key in pod.claims]
    return not (
        any(claim and (claim.unbound or claim.single_pod) for claim in claims)
        or any(spread.required and selects(spread.pods, pod) for spread in constraints.spreads)
        or any(not (term.repels and _one_node_each(cluster, term.topology_key)) for term in _on_itself(cluster, pod))
        or any(rule.refusals(pod, cluster) is not None for rule in NEIGHBOUR_RULES if not isinstance(rule, _FORESEEN))
    )


def copies(cluster: Cluster, pod: Pod, among: Mask) -> Integers:
    """For a pod that `is_node_local`: by arithmetic or, where cards are chosen jointly, by filling sample nodes."""
    demand = pod.shape.demand
    allowed = among & (fit.obstacles(cluster, pod) == 0) & (not pod.unsupported)
    counts = np.where(allowed, _by_resources(cluster, demand), 0)
    if pod.shape.constraints.host_ports:
        counts = np.minimum(counts, 1)
    for term in _on_itself(cluster, pod):
        counts = np.where(cluster.attributes.label(term.topology_key).codes > 0, np.minimum(counts, 1), counts)
    if not demand.devices:
        return counts
    if _is_plain(demand):
        by_card = _by_card(cluster, demand)
        count = demand.devices[0].count
        # Which cards a copy takes matters only if it takes several, and some have room for more than one.
        joint = (by_card.max(axis=1) > 1) & (count > 1) & (counts > 0)
        counts = np.where(joint, counts, np.minimum(counts, by_card.sum(axis=1) // count))
    else:
        joint = counts > 0
    for rows in _alike(cluster, demand, joint):
        counts[rows] = np.minimum(counts[rows], _filled(cluster, pod, rows[0]))
    return counts


def usable_cards(cluster: Cluster, demands: Iterable[Demand]) -> Mask:
    """The cards that could serve one of the demands, on a node that has the rest of what that asks for."""
    fed: dict[Hashable, tuple[Ask, Mask]] = {}
    for demand in demands:
        ask, has_the_rest = cluster.surveys.translator.needs(demand).largest, _by_resources(cluster, demand) > 0
        key = ask.request.tobytes(), ask.kinds.tobytes()
        fed[key] = ask, has_the_rest | fed[key][1] if key in fed else has_the_rest
    usable = np.zeros(cluster.ledger.cards.shape, np.bool_)
    for ask, nodes in fed.values():
        usable |= _fitting(cluster, ask) & nodes[:, None]
    return usable


def _on_itself(cluster: Cluster, pod: Pod) -> list[PeerTerm]:
    peers = pod.shape.constraints.peers
    return [term for term in peers if not term.weight and cluster.census.selects(term.pods, pod)]


def _one_node_each(cluster: Cluster, key: str) -> bool:
    return bool(np.bincount(cluster.attributes.label(key).codes)[1:].max(initial=0) <= 1)


def _is_plain(demand: Demand) -> bool:
    """Whether it is one request that the kernel judges exactly. Whatever is not named here may need a search."""
    request, wishes = demand.devices[0], demand.wishes
    amounts = request.count, request.memory_mib, request.memory_percent, request.cores
    plain = DeviceRequest(request.container, request.vendor, *amounts, request.transient, request.resource)
    simple = CardWishes(wishes.models, wishes.not_models, modes=wishes.modes, alone=wishes.alone)
    simple = replace(simple, order=wishes.order, load_weights=wishes.load_weights, by_numa=wishes.by_numa)
    return demand == Demand(demand.resources, (plain,), simple, demand.policy)


def _by_resources(cluster: Cluster, demand: Demand) -> Integers:
    asked = cluster.surveys.translator.needs(demand).largest.resources
    asked = asked[asked[:, 1] > 0]
    return np.asarray(np.maximum(cluster.ledger.free[:, asked[:, 0]] // asked[:, 1], 0).min(axis=1))


def _fitting(cluster: Cluster, ask: Ask) -> Mask:
    ledger = cluster.ledger
    registered = np.where(ledger.nodes["awaits_cards"], 0, ledger.nodes["cards"])
    present = np.arange(ledger.cards.shape[1]) < registered[:, None]
    fitting = np.zeros(present.shape, np.bool_)
    if present.any():
        fitting[present] = np.array(kernel.card_refusals(ledger.cards[present], ask), np.uint8) == 0
    return fitting


def _by_card(cluster: Cluster, demand: Demand) -> Integers:
    """The kernel says whether the first copy fits. Each further one needs as much again."""
    request, cards = demand.devices[0], cluster.ledger.cards
    memory = request.memory_mib + cards["memory"] * request.memory_percent // 100
    most = np.minimum(_times(cards, "memory", memory), _times(cards, "cores", np.full_like(memory, request.cores)))
    most = np.minimum(most, 1 if demand.wishes.alone else cards["shares"] - cards["tenants"])
    return np.where(_fitting(cluster, cluster.surveys.translator.needs(demand).largest), most, 0)


def _times(cards: Records, part: str, asked: Integers) -> Integers:
    return np.where(asked > 0, (cards[part] - cards[f"used_{part}"]) // np.maximum(asked, 1), _UNLIMITED)


def _alike(cluster: Cluster, demand: Demand, nodes: Mask) -> Iterable[list[int]]:
    """The rows of nodes that are the same in all that the allocator reads."""
    ledger, kinds = cluster.ledger, defaultdict(list)
    for row in np.flatnonzero(nodes).tolist():
        node = ledger[row]
        wiring = tuple((card.numa, demand.wishes.accepts_id(card.id)) for card in node.devices)
        links = node.name if any(card.links for card in node.devices) else ""
        wanted_by = cluster.surveys.outlook().masks[:, row].tobytes()
        kinds[ledger.cards[row].tobytes(), ledger.free[row].tobytes(), wiring, links, wanted_by].append(row)
    return kinds.values()


def _filled(cluster: Cluster, pod: Pod, row: int) -> int:
    """How many copies a node has room for. Rules about other pods are left out, so that it can stand for its like."""
    alone, node = without_peers(pod), cluster.ledger[row].name
    placed = 0
    with cluster.trial():
        while placement := fit.fit_on(cluster, copy_of(alone, placed), node):
            cluster.add(placement)
            placed += 1
    return placed
