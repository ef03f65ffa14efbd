"""Choose the cards for all of a pod's containers on one node."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, combinations, islice

from stowage.engine import kernel, layout
from stowage.engine.cluster import Cluster
from stowage.engine.tenancy import grant_of
from stowage.model.node import Device
from stowage.model.pod import Grant
from stowage.model.reason import Reason
from stowage.model.shape import CardOrder, Demand

# The search gives up after this many sets of cards, and says that the pod does not fit.
_MOST_STEPS = 2000
# Every way to choose 8 of 16 cards.
_MOST_LINKED_SETS = 12_870


def allocate(
    cluster: Cluster, demand: Demand, row: int, order: CardOrder, only: tuple[Grant, ...] = ()
) -> tuple[Grant, ...] | Reason:
    """The best cards in the given order, going back on earlier containers if a later one does not fit.

    With `only`, no shared cards will do but exactly those.
    """
    if not demand.devices:
        return ()
    search = _Search(cluster, demand, row, order, only)
    grants = search.serve(0, cluster.ledger.cards_of(row))
    return search.closest if grants is None else grants


class _Search:
    def __init__(self, cluster: Cluster, demand: Demand, row: int, order: CardOrder, only: tuple[Grant, ...]) -> None:
        self._cluster, self._demand, self._row, self._order = cluster, demand, row, order
        self._devices = cluster.ledger[row].devices
        self._needs = cluster.surveys.translator.needs(demand)
        self._only = only if self._devices and self._devices[0].shared else ()
        self._steps_left = _MOST_STEPS
        self.closest = Reason.NODE_INSUFFICIENT_DEVICE

    def serve(self, index: int, cards: layout.Records) -> tuple[Grant, ...] | None:
        request = self._demand.devices[index]
        for chosen in self._choices(index, cards):
            grants = tuple(grant_of(request, self._devices[position]) for position in chosen)
            if index + 1 == len(self._demand.devices):
                return grants
            rest = self.serve(index + 1, cards if request.transient else _charged(cards, chosen, grants))
            if rest is not None:
                return grants + rest
            # An init container's cards make no difference to the others, and HAMi never goes back.
            if request.transient or self._cluster.settings.predicting:
                break
        return None

    def _choices(self, index: int, cards: layout.Records) -> Iterator[Sequence[int]]:
        sets = self._sets(index, cards)
        if (best := next(sets, None)) is None:
            return
        yield best
        # Cards in the same state are interchangeable, so only one such set is worth trying.
        tried = {self._state(best, cards)}
        for chosen in sets:
            self._steps_left -= 1
            if self._steps_left < 0:
                return
            if (state := self._state(chosen, cards)) not in tried:
                tried.add(state)
                yield chosen

    def _state(self, chosen: Sequence[int], cards: layout.Records) -> Hashable:
        return tuple(sorted((self._devices[at].numa, cards[at].tobytes()) for at in chosen))

    def _sets(self, index: int, cards: layout.Records) -> Iterator[Sequence[int]]:
        """Every set of cards that could serve a request, best first."""
        count, fitting = self._demand.devices[index].count, self._fitting(index, cards)
        pools = self._numa_pools(fitting, count) if self._demand.wishes.same_numa else [fitting]
        if self._order is CardOrder.TOPOLOGY:
            return iter(_best_linked(pools, count, self._devices))
        return chain.from_iterable(combinations(pool, count) for pool in pools)

    def _numa_pools(self, fitting: list[int], count: int) -> list[list[int]]:
        pools: dict[int, list[int]] = {}
        for position in fitting:
            pools.setdefault(self._devices[position].numa, []).append(position)
        if fitting and all(len(pool) < count for pool in pools.values()):
            self.closest = Reason.NUMA_NOT_FIT
        if not self._cluster.settings.predicting:
            return list(pools.values())
        # HAMi takes the first NUMA node that will do, however loaded: the lowest to pack, else the highest.
        lowest_first = self._order is CardOrder.BINPACK and not self._demand.wishes.by_numa
        return [pools[numa] for numa in sorted(pools, reverse=not lowest_first)]

    def _fitting(self, index: int, cards: layout.Records) -> list[int]:
        """The positions of the cards that could serve a request, best first."""
        request, wishes, ask = self._demand.devices[index], self._demand.wishes, self._needs.asks[index]
        refusals = kernel.card_refusals(cards, ask)
        if wishes.ids or wishes.not_ids:
            for position, device in enumerate(self._devices):
                if not wishes.accepts_id(device.id) and not 0 < refusals[position] < Reason.CARD_UUID_MISMATCH:
                    refusals[position] = Reason.CARD_UUID_MISMATCH
        fitting = [position for position, refusal in enumerate(refusals) if not refusal]
        if self._only:
            fitting = [at for at in fitting if grant_of(request, self._devices[at]) in self._only]
        if len(fitting) < request.count:
            self.closest = Reason(max(self.closest, *refusals))
            return []
        if len(fitting) == request.count and (request.count == 1 or self._only):
            return fitting
        if self._order is CardOrder.COMPACT:
            outlook = self._cluster.surveys.outlook()
            drops = kernel.card_drops(self._row, cards, self._cluster.ledger.stock, ask, outlook)
            return sorted(fitting, key=drops.__getitem__)
        loads = [_load(card, wishes.load_weights) for card in cards.tolist()]
        fitting.sort(key=loads.__getitem__, reverse=self._order is CardOrder.BINPACK)
        return sorted(fitting, key=lambda at: -self._devices[at].numa) if wishes.by_numa else fitting


def _load(card: tuple[int, ...], weights: tuple[int, int, int]) -> float:
    """HAMi's card score."""
    _, memory, cores, shares, used_memory, used_cores, tenants = card
    parts = zip(weights, (tenants, used_cores, used_memory), (shares, cores, memory), strict=True)
    return round(sum(weight * used / total for weight, used, total in parts if total), 9)


def _best_linked(pools: list[list[int]], count: int, devices: tuple[Device, ...]) -> list[tuple[int, ...]]:
    """Several cards should be well linked. A single one should be the one that others will miss least."""
    links = {position: dict(devices[position].links) for pool in pools for position in pool}

    def link(one: int, other: int) -> int:
        return links[one].get(devices[other].id, 0)

    if count == 1:
        return sorted(combinations(links, 1), key=lambda card: sum(link(card[0], other) for other in links))
    sets = islice(chain.from_iterable(combinations(pool, count) for pool in pools), _MOST_LINKED_SETS)
    return sorted(sets, key=lambda cards: -sum(link(*pair) for pair in combinations(cards, 2)))


def _charged(cards: layout.Records, chosen: Sequence[int], grants: tuple[Grant, ...]) -> layout.Records:
    cards = cards.copy()
    for position, grant in zip(chosen, grants, strict=True):
        cards["used_memory"][position] += grant.memory_mib
        cards["used_cores"][position] += grant.cores
        cards["tenants"][position] += 1
    return cards
