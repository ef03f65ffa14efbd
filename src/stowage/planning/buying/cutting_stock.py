"""The cheapest mix of patterns, by column generation.

The linear programme says what each shape's pods are worth. A pattern that is worth more than its node costs
makes the purchase cheaper, so such patterns are sought and added until none is found. Then whole nodes are
bought where the programme is surest, and it is solved again for the pods that remain.
"""

from collections.abc import Sequence

import numpy as np

from stowage.planning.buying.greedy import greedy, packed
from stowage.planning.buying.master import Master, Relaxation
from stowage.planning.buying.order import Order
from stowage.planning.buying.proposals import proposals
from stowage.planning.buying.showroom import Pattern

# How often patterns are sought for one group: before anything is bought, and afterwards.
_FIRST_SEARCHES, _LATER_SEARCHES = 200, 100
_ROUNDS_PER_PURCHASE = 2
# A pattern must beat its price by this share. Smaller gains are lost in rounding to whole nodes.
_WORTHWHILE = 1.002


def cutting_stock(order: Order, known: Sequence[Pattern]) -> list[Pattern]:
    master = Master(order)
    for pattern in known:
        master.add(pattern)
    relaxation, _ = _generate(master, order, _FIRST_SEARCHES)
    bought: list[Pattern] = []
    best, rest, searches = list(known), order, _LATER_SEARCHES
    while more := _surest(master, rest, relaxation):
        bought += more
        rest = rest.after(more)
        best = min(best, [*bought, *greedy(rest)], key=order.badness)
        relaxation, spent = _generate(master, rest, min(searches, _ROUNDS_PER_PURCHASE * len(rest.open_groups())))
        searches -= spent
    return best


def _generate(master: Master, order: Order, searches: int) -> tuple[Relaxation, int]:
    """Returns the last solution, and how many searches it took."""
    relaxation, spent = master.relax(order), 0
    while spent < searches:
        groups, known = order.open_groups(), len(master.patterns)
        spent += len(groups)
        for group in groups:
            threshold = _WORTHWHILE * relaxation.thresholds[group]
            for runs in proposals(order, group, relaxation.values):
                if sum(relaxation.values[shape] * pods for shape, pods in runs) > threshold:
                    master.add(packed(order, group, runs, relaxation.values))
        if len(master.patterns) == known:
            break
        relaxation = master.relax(order)
    return relaxation, spent


def _surest(master: Master, order: Order, relaxation: Relaxation) -> list[Pattern]:
    """The whole nodes in a solution or, if it has none, the one that is nearest to whole."""
    nodes = np.floor(relaxation.nodes).astype(np.int64)
    if not nodes.any() and relaxation.nodes.any():
        nodes[relaxation.nodes.argmax()] = 1
    bought = []
    for index in np.flatnonzero(nodes).tolist():
        pattern = master.patterns[index]
        for _ in range(nodes[index]):
            if pattern.group not in order.open_groups():
                break
            if (pattern.counts(len(order.left)) > order.left).any():
                pattern = packed(order, pattern.group, pattern.runs, order.worth)
            bought.append(pattern)
            order = order.after([pattern])
    return bought
