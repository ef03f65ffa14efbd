"""Which existing nodes to give up, and which new ones to buy for their pods, so as to save the most."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stowage.engine import CARD_CORES, CARD_PARTS, Floats
from stowage.planning.scale_up.solver.cutting_stock import Solver
from stowage.planning.scale_up.solver.highs import add_column, new_model
from stowage.planning.scale_up.solver.problem import Problem
from stowage.planning.scale_up.template_estimator import Pattern

_MOST_BRANCHES = 50


class Offer(NamedTuple):
    """Existing nodes that are alike. Giving one up gains this much, in the estimator's prices."""

    pattern: Pattern
    gain: float
    nodes: int


class Exchange(NamedTuple):
    # How many nodes of each offer go.
    taken: list[int]
    bought: list[Pattern]


def best_exchange(problem: Problem, offers: Sequence[Offer], spare: Floats, least_gain: float) -> Exchange | None:
    """The problem has the pods of all the offers, with their shapes in the order in which pods are moved.

    Patterns come from a purchase for all the pods, as if there were no nodes. An integer programme then mixes them with
    the nodes that there are. Each group can shrink by as many nodes as it has to `spare`.
    """
    existing = [each.pattern for each in offers for _ in range(each.nodes)]
    afresh = problem._replace(headroom=problem.headroom + problem.usage[:, [it.group for it in existing]].sum(axis=1))
    # A node's pods may not fit a new node of its group, or not in this order.
    repacked = {each: problem.estimator.pack(*each, problem.left) for each in dict.fromkeys(existing)}
    allowed = (each for each in existing if all(problem.allowed[each.group, shape] for shape, _ in each.runs))
    solver = Solver(afresh, [repacked[each] for each in allowed])
    values = solver.values()
    wasted = (each.nodes * max(each.gain - float(values @ each.pattern.counts(len(values))), 0) for each in offers)
    if sum(wasted) <= least_gain:
        return None
    solver.dive([], afresh, rounds=0)
    movable = {each: _in_order_of_moves(problem, each) for each in solver.patterns}
    patterns = list(dict.fromkeys(part for parts in movable.values() for part in parts))
    counts = _solve(problem, offers, patterns, Counter(part for each in solver.best for part in movable[each]), spare)
    taken, nodes = counts[: len(offers)], counts[len(offers) :]
    bought = [pattern for pattern, count in zip(patterns, nodes, strict=True) for _ in range(count)]
    gain = sum(each.gain * count for each, count in zip(offers, taken, strict=True)) - problem.cost(bought)
    return Exchange(taken, bought) if gain > least_gain else None


def _in_order_of_moves(problem: Problem, pattern: Pattern) -> list[Pattern]:
    """A card whose cores are all taken accepts no more pods. Those that it then refuses get a node of their own."""
    sizes = problem.estimator.sizes[pattern.group, [shape for shape, _ in pattern.runs]]
    cores = sizes[sizes[:, CARD_PARTS].any(axis=1), CARD_CORES]
    if cores.all() or not cores.any():
        return [pattern]
    first = problem.estimator.pack(pattern.group, sorted(pattern.runs), problem.left)
    left = pattern.counts(len(problem.left)) - first.counts(len(problem.left))
    return [first, problem.estimator.pack(pattern.group, enumerate(left.tolist()), left)] if left.any() else [first]


def _solve(
    problem: Problem, offers: Sequence[Offer], patterns: Sequence[Pattern], start: Counter[Pattern], spare: Floats
) -> list[int]:
    """A column for each offer, then each pattern. A row for each shape, each limit, and each group's min."""
    shapes, groups = len(problem.left), np.eye(len(spare))
    highs = new_model(np.concatenate([np.zeros(shapes), problem.headroom, spare]))
    highs.setOptionValue("mip_max_nodes", _MOST_BRANCHES)
    for pattern, gain, nodes in offers:
        # It goes only after the new nodes have come, so it makes no room under a limit.
        column = np.concatenate([pattern.counts(shapes), 0 * problem.headroom, groups[pattern.group]], dtype=float)
        add_column(highs, -gain, column, most=nodes)
    for each in patterns:
        column = np.concatenate([-each.counts(shapes), problem.usage[:, each.group], -groups[each.group]], dtype=float)
        add_column(highs, problem.estimator.prices[each.group], column)
    columns = np.arange(len(offers) + len(patterns), dtype=np.int32)
    highs.changeColsIntegrality(len(columns), columns, np.ones(len(columns), np.uint8))
    first = [*(each.nodes for each in offers), *(start.pop(each, 0) for each in patterns)]
    highs.setSolution(len(columns), columns, np.array(first, np.float64))
    highs.run()
    solution = highs.getSolution()
    return [round(each) for each in solution.col_value] if solution.value_valid else [0] * len(columns)
