"""Choose the cards for all of a pod's containers on one node."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, islice
from math import comb

from stowage.engine.devices.card_slices import Slots, offers, slots_taken
from stowage.engine.kernel import arrays, card_fit, codes
from stowage.engine.state.cluster import Cluster
from stowage.engine.state.pod_info import grant_of
from stowage.engine.state.search_budget import MOST_STEPS_ON_A_NODE, Steps
from stowage.model.node import Device
from stowage.model.pod import Grant
from stowage.model.reason import Reason
from stowage.model.shape import CardOrder, Demand

# The steps that cost nothing, beyond those of a first try.
_FREE_STEPS = 16
# The part of a step that it takes to look at a set of cards.
_LOOK = 1 / 8
# Every way to choose 8 of 16 cards, and as many as are compared once the budget is spent: 4 of 8.
_MOST_LINKED_SETS, _FEWEST_LINKED_SETS = 12_870, 70
# Far more than a node has, and few enough to recurse over.
_MOST_SLICES = 256

# Grants, each with the position of its card.
_Slices = tuple[tuple[int, Grant], ...]


def allocate(
    cluster: Cluster,
    demand: Demand,
    row: int,
    order: CardOrder,
    only: tuple[Grant, ...] = (),
    among: frozenset[int] | None = None,
) -> tuple[Grant, ...] | Reason:
    """The best cards in the given order, backtracking over earlier containers if a later one does not fit.

    `only` restricts shared cards to exactly those grants, and `among` restricts all cards to those positions.
    """
    if not demand.devices:
        return ()
    search, cards = _Search(cluster, demand, row, order, only, among), cluster.ledger.cards_of(row)
    if cluster.ledger.is_sliced(row):
        grants = search.serve_slices(cards)
    elif len(demand.devices) > 1 and (shortage := search.shortage(cards)):
        return shortage
    else:
        grants = search.serve(0, cards)
    if grants is None:
        return codes.SEARCH_BUDGET_EXHAUSTED if search.steps.exhausted else search.closest
    return grants


class _Search:
    def __init__(
        self,
        cluster: Cluster,
        demand: Demand,
        row: int,
        order: CardOrder,
        only: tuple[Grant, ...],
        among: frozenset[int] | None,
    ) -> None:
        self._cluster, self._demand, self._row, self._order, self._among = cluster, demand, row, order, among
        self._devices = cluster.ledger[row].devices
        self._needs = cluster.fit_cache.translator.needs(demand)
        self._only, self._first_fit = only, not cluster.settings.scheduler.searches_cards
        first_try = min(sum(request.count for request in demand.devices), _MOST_SLICES)
        self.steps = Steps(cluster.search_budget, demand, MOST_STEPS_ON_A_NODE if only else first_try + _FREE_STEPS)
        self._dead_ends: set[Hashable] = set()
        self.closest = codes.NODE_INSUFFICIENT_DEVICE

    def shortage(self, cards: arrays.Records) -> Reason | None:
        """Show by counting that the containers cannot all fit, where a search would have to try every arrangement."""
        requests = [each for each in zip(self._demand.devices, self._needs.asks, strict=False) if not each[0].transient]
        if self._first_fit or len(requests) < 2:
            return None
        for part, reason in (("memory", codes.CARD_INSUFFICIENT_MEMORY), ("cores", codes.CARD_INSUFFICIENT_CORE)):
            sizes = [(ask.offers[part][cards["kind"]].tolist(), request.count) for request, ask in requests]
            if not _could_hold((cards[part] - cards[f"used_{part}"]).tolist(), sizes):
                return reason
        return None

    def serve(self, index: int, cards: arrays.Records) -> tuple[Grant, ...] | None:
        request, state = self._demand.devices[index], index and (index, cards.tobytes())
        if state in self._dead_ends or not self.steps.take():
            return None
        for chosen in self._choices(index, cards):
            grants = tuple(grant_of(request, self._devices[position]) for position in chosen)
            if index + 1 == len(self._demand.devices):
                return grants
            rest = self.serve(index + 1, cards if request.transient else _charged(cards, chosen, grants))
            if rest is not None:
                return grants + rest
            # An init container's cards do not affect the others.
            if request.transient or self._first_fit:
                break
        self._dead_ends.add(state)
        return None

    def serve_slices(self, cards: arrays.Records) -> tuple[Grant, ...] | None:
        """Like `serve`, but one slice at a time, since a container may get several from one card."""
        requests, devices = self._demand.devices, self._devices
        if sum(request.count for request in requests) > _MOST_SLICES:
            return None
        turns = [index for index, request in enumerate(requests) for _ in range(request.count)]

        def extend(held: _Slices, cards: arrays.Records, taken: Slots) -> tuple[Grant, ...] | None:
            if len(held) == len(turns):
                return tuple(grant for _, grant in held)
            for position, grant, slots in self._options(turns[len(held)], held, cards, taken):
                after = _charged(cards, [position], (grant,))
                left = (*taken[:position], taken[position] | slots, *taken[position + 1 :])
                # Cards in the same state are interchangeable, unless some are named.
                names = [card.id if self._only or self._demand.preferences.ids else card.numa for card in devices]
                state = len(held), tuple(sorted(zip(names, after.tolist(), left, strict=True)))
                if not self.steps.take():
                    return None
                if state not in self._dead_ends:
                    if found := extend((*held, (position, grant)), after, left):
                        return found
                    self._dead_ends.add(state)
            return None

        return extend((), cards, slots_taken(devices, self._cluster.pods_on(self._cluster.ledger[self._row].name)))

    def _options(self, index: int, held: _Slices, cards: arrays.Records, taken: Slots) -> list[tuple[int, Grant, int]]:
        """The slices or cards that a request could take next, best first, as (position, grant, slots taken)."""
        request, devices = self._demand.devices[index], self._devices
        own = [position for position, grant in held if grant.container == request.container]
        # A slice has its own memory and cores, so those that a container has been given do not count against its next.
        before = _charged(cards, own, tuple(grant for _, grant in held[len(held) - len(own) :]), sign=-1)
        fitting, slices = self._fitting(index, before, 1, before if self._first_fit else cards), []
        for position in (at for at in fitting if cards["users"][at] < cards["shares"][at]):
            if own and self._demand.preferences.same_numa and devices[position].numa != devices[own[0]].numa:
                continue
            if devices[position].cuts:
                slices += [(position, it, cut.slots) for it, cut in offers(request, devices[position], taken[position])]
            elif position not in own:
                slices.append((position, grant_of(request, devices[position]), 0))
        if self._only:
            slices = [each for each in slices if each[1] in self._only]
        if fitting and not slices:
            self.closest = codes.CARD_MIG_TOPOLOGY_INFEASIBLE
        # First fit takes the first card's slice, even if another card has a smaller one that would do.
        return slices if self._first_fit else sorted(slices, key=lambda each: each[1].memory_mib)

    def _choices(self, index: int, cards: arrays.Records) -> Iterator[Sequence[int]]:
        sets = self._sets(index, cards)
        if (best := next(sets, None)) is None:
            return
        yield best
        # Cards in the same state are interchangeable, so only one such set is worth trying.
        tried = {self._state(best, cards)}
        for chosen in sets:
            if not self.steps.take(_LOOK):
                return
            if (state := self._state(chosen, cards)) not in tried:
                tried.add(state)
                yield chosen

    def _state(self, chosen: Sequence[int], cards: arrays.Records) -> Hashable:
        return tuple(sorted((self._devices[at].numa, cards[at].tobytes()) for at in chosen))

    def _sets(self, index: int, cards: arrays.Records) -> Iterator[Sequence[int]]:
        """Every set of cards that could serve a request, best first."""
        request = self._demand.devices[index]
        count, fitting = request.count, self._fitting(index, cards, request.count, cards)
        if request.module > 1:
            return self._whole_modules(fitting, count, request.module)
        pools = self._numa_pools(fitting, count) if self._demand.preferences.same_numa else [fitting]
        if self._order is CardOrder.TOPOLOGY:
            return iter(_best_linked(pools, count, self._devices, self._linked_sets(pools, count)))
        return chain.from_iterable(combinations(pool, count) for pool in pools)

    def _linked_sets(self, pools: list[list[int]], count: int) -> int:
        """How many sets of cards to compare by their links. Running out of budget here costs only a better choice."""
        sets = min(sum(comb(len(pool), count) for pool in pools), _MOST_LINKED_SETS)
        is_affordable = Steps(self._cluster.search_budget, self._demand, _FREE_STEPS).take(sets * _LOOK)
        return sets if is_affordable else _FEWEST_LINKED_SETS

    def _whole_modules(self, fitting: list[int], count: int, size: int) -> Iterator[Sequence[int]]:
        modules: dict[int, list[int]] = {}
        for position in fitting:
            modules.setdefault(self._devices[position].index // size, []).append(position)
        whole = [sorted(module) for module in modules.values() if len(module) == size]
        if fitting and size * len(whole) < count:
            self.closest = codes.CARD_PARTITION_NOT_FIT
        return ([*chain(*chosen)] for chosen in combinations(whole, max(count // size, 1)))

    def _numa_pools(self, fitting: list[int], count: int) -> list[list[int]]:
        pools: dict[int, list[int]] = {}
        for position in fitting:
            pools.setdefault(self._devices[position].numa, []).append(position)
        if fitting and all(len(pool) < count for pool in pools.values()):
            self.closest = codes.NUMA_NOT_FIT
        if not self._first_fit:
            return list(pools.values())
        if self._order is CardOrder.TOPOLOGY:  # It looks at every card, and remembers only the last NUMA node.
            return [pools[numa] for numa in sorted(pools)[:1]]
        # Take the first NUMA node that will do, however loaded: the lowest to pack, else the highest.
        lowest_first = self._order is CardOrder.BINPACK and not self._demand.preferences.ties
        return [pools[numa] for numa in sorted(pools, reverse=not lowest_first)]

    def _fitting(self, index: int, cards: arrays.Records, count: int, ranked: arrays.Records) -> list[int]:
        """The positions of the `cards` that could serve a request, if there are `count`. The best of `ranked` first."""
        request, preferences, ask = self._demand.devices[index], self._demand.preferences, self._needs.asks[index]
        refusals = card_fit.card_refusals(cards, ask)
        if preferences.ids or preferences.not_ids:
            for position, device in enumerate(self._devices):
                if not preferences.accepts_id(device.id) and not 0 < refusals[position] < codes.CARD_UUID_MISMATCH:
                    refusals[position] = codes.CARD_UUID_MISMATCH
        fitting = [position for position, refusal in enumerate(refusals) if not refusal]
        if self._among is not None:
            fitting = [at for at in fitting if at in self._among]
        if self._only:
            cards_by_name = ((at, self._devices[at]) for at in fitting)
            fitting = [
                at for at, it in cards_by_name if it.cuts or not it.shared or grant_of(request, it) in self._only
            ]
        if len(fitting) < count:
            self.closest = max([self.closest, *(codes.BY_CODE[code] for code in refusals if code)])
            return []
        if len(fitting) == count and (count == 1 or self._only):
            return fitting
        if self._order is CardOrder.COMPACT:
            forecast = self._cluster.fit_cache.forecast()
            losses = card_fit.card_losses(self._row, ranked, self._cluster.ledger.tables, ask, forecast)
            return sorted(fitting, key=losses.__getitem__)
        sign = -1 if self._order is CardOrder.BINPACK else 1
        states, weights = ranked.tolist(), preferences.load_weights
        if not preferences.ties:
            return sorted(fitting, key=lambda at: sign * _load(states[at], weights))
        ranks: dict[str, Sequence[float]] = {
            "load": [sign * _load(card, weights) for card in states],
            "numa": [-card.numa for card in self._devices],
            "index": [-card.index for card in self._devices],
        }
        keys = "numa" if preferences.by_numa else "load", *preferences.ties
        return sorted(fitting, key=lambda at: [ranks[key][at] for key in keys])


def card_ranks(cluster: Cluster, demand: Demand, row: int, order: CardOrder) -> Sequence[tuple[float, ...]]:
    """A key for each of a node's cards, by which the best for the demand's largest request sorts first."""
    cards, ask = cluster.ledger.cards_of(row), cluster.fit_cache.translator.needs(demand).largest
    if order is CardOrder.COMPACT and ask.cards and len(cards):
        return card_fit.card_losses(row, cards, cluster.ledger.tables, ask, cluster.fit_cache.forecast())
    sign = 1 if order is CardOrder.SPREAD else -1
    return [(sign * _load(card, demand.preferences.load_weights),) for card in cards.tolist()]


@lru_cache(maxsize=1 << 12)
def _load(card: tuple[int, ...], weights: tuple[int, int, int]) -> float:
    """HAMi's card score."""
    _, memory, cores, shares, used_memory, used_cores, users = card
    parts = zip(weights, (users, used_cores, used_memory), (shares, cores, memory), strict=True)
    return round(sum(weight * used / total for weight, used, total in parts if total), 9)


def _best_linked(pools: list[list[int]], count: int, devices: tuple[Device, ...], most: int) -> list[tuple[int, ...]]:
    """Best first. Several cards should be well linked to each other, and a single card least linked to the rest."""
    links = {position: dict(devices[position].links) for pool in pools for position in pool}

    def link(one: int, other: int) -> int:
        return links[one].get(devices[other].id, 0)

    if count == 1:
        return sorted(combinations(links, 1), key=lambda card: sum(link(card[0], other) for other in links))
    sets = islice(chain.from_iterable(combinations(pool, count) for pool in pools), most)
    return sorted(sets, key=lambda cards: -sum(link(*pair) for pair in combinations(cards, 2)))


def _could_hold(free: list[int], requests: list[tuple[list[int], int]]) -> bool:
    """Whether, for each N, the N largest requests would fit if each were only as large as the smallest of them.

    A request is what it would take of each card, and how many cards it needs.
    """
    needed, smallest = 0, None
    for containers, (sizes, count) in enumerate(sorted(requests, reverse=True), 1):
        needed, smallest = needed + count, list(map(min, sizes, smallest or sizes))
        copies = (max(left, 0) // size if size else containers for left, size in zip(free, smallest, strict=True))
        if sum(min(each, containers) for each in copies) < needed:
            return False
    return True


def _charged(cards: arrays.Records, chosen: Sequence[int], grants: tuple[Grant, ...], sign: int = 1) -> arrays.Records:
    cards = cards.copy()
    for position, grant in zip(chosen, grants, strict=True):
        cards["used_memory"][position] += sign * grant.memory_mib
        cards["used_cores"][position] += sign * grant.cores
        cards["users"][position] += sign
    return cards
