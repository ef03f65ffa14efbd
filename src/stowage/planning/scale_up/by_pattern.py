"""Buy for pods whose fit on a node does not depend on other nodes. Only the count of each shape matters."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stowage.engine import CARDS, Mask
from stowage.model.pod import Pod
from stowage.model.shape import Shape
from stowage.planning.scale_up.in_flight_nodes import InFlightNodes
from stowage.planning.scale_up.limits import TOLERANCE
from stowage.planning.scale_up.solver.greedy import greedy
from stowage.planning.scale_up.solver.problem import Problem
from stowage.planning.scale_up.template_estimator import Pattern, TemplateEstimator
from stowage.planning.scheduling.units import packing_order

# With more shapes than this, the solver's budget ends before it has caught up with the greedy plan.
_MOST_SHAPES_TO_SOLVE = 200


class _Bought(NamedTuple):
    pods: list[Pod]
    # Of the nodes that took any, in the estimator's prices.
    price: float


def buy_by_pattern(in_flight: InFlightNodes, estimator: TemplateEstimator, allowed: Mask, pods: Sequence[Pod]) -> None:
    """The solver knows nothing of quotas. If one refuses some pods, cheaper nodes may do for those that it admits."""
    problem, patterns = _solve(in_flight, estimator, allowed, pods)
    with in_flight.trial() as trial:
        first = _buy(in_flight, problem, patterns, pods)
        if len(first.pods) in (0, sum(each.pods for each in patterns)):
            trial.commit()
            return
    with in_flight.trial() as trial:
        second = _buy(in_flight, *_solve(in_flight, estimator, allowed, first.pods), first.pods)
        if len(second.pods) == len(first.pods) and second.price < first.price - TOLERANCE:
            trial.commit()
            return
    _buy(in_flight, problem, patterns, pods)


def _solve(
    in_flight: InFlightNodes, estimator: TemplateEstimator, allowed: Mask, pods: Sequence[Pod]
) -> tuple[Problem, list[Pattern]]:
    by_shape = Counter(pod.shape for pod in pods)
    counts = np.array([by_shape[shape] for shape in estimator.shapes])
    problem = Problem.of(estimator, allowed, counts, in_flight.fleet, in_flight.added)
    patterns = greedy(problem)
    if in_flight.cluster.settings.scheduler.keeps_promises and _worth_solving(problem, patterns):
        # Imported here so that small plans do not wait for HiGHS to load.
        from stowage.planning.scale_up.solver.cutting_stock import cutting_stock

        patterns = cutting_stock(problem, patterns)
    return problem, patterns


def _buy(in_flight: InFlightNodes, problem: Problem, patterns: Sequence[Pattern], pods: Sequence[Pod]) -> _Bought:
    estimator, placed, price = problem.estimator, list[Pod](), 0.0
    queues: dict[Shape, deque[Pod]] = {shape: deque() for shape in estimator.shapes}
    for pod in sorted(pods, key=packing_order):
        queues[pod.shape].append(pod)
    choices = {pattern: _equal_groups(problem, pattern) for pattern in patterns}
    # Patterns with the fewest choices go first, or the others might use up their group.
    for pattern in sorted(patterns, key=lambda pattern: len(choices[pattern])):
        groups = [estimator.groups[index] for index in choices[pattern]]
        # Among equal groups the smallest grows, which keeps zones balanced.
        if group := min(filter(in_flight.may_grow, groups), key=in_flight.size, default=None):
            node, placed_before = in_flight.buy(group), len(placed)
            for shape, count in pattern.runs:
                queue = queues[estimator.shapes[shape]]
                for placement in in_flight.fill(node, [queue], count):
                    queue.remove(placement.pod)
                    placed.append(placement.pod)
            price += estimator.prices[pattern.group] * (len(placed) > placed_before)
    return _Bought(placed, price)


def _worth_solving(problem: Problem, patterns: list[Pattern]) -> bool:
    shapes, groups = int(np.count_nonzero(problem.left)), len(problem.open_groups())
    settled = len(patterns) <= 1 and not problem.after(patterns).left.any()
    return bool(patterns) and not settled and shapes * groups > 1 and shapes <= _MOST_SHAPES_TO_SOLVE


def _equal_groups(problem: Problem, pattern: Pattern) -> list[int]:
    """The groups whose nodes would take the same pattern at the same price."""
    estimator, own, shapes = problem.estimator, pattern.group, [shape for shape, _ in pattern.runs]
    return [
        group
        for group in np.flatnonzero(estimator.prices == estimator.prices[own]).tolist()
        if problem.allowed[group, shapes].all()
        and estimator.room[group, CARDS] == estimator.room[own, CARDS]
        and (group == own or estimator.pack(group, pattern.runs, problem.left).runs == pattern.runs)
    ]
