"""Buy for pods that fit on a node or not whatever is on the others, so that only their number matters."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from stowage.engine.layout import Mask
from stowage.model.pod import Pod
from stowage.model.shape import Shape
from stowage.planning.buying.basket import Basket
from stowage.planning.buying.greedy import greedy
from stowage.planning.buying.order import Order
from stowage.planning.buying.showroom import CARDS, Pattern, Showroom
from stowage.planning.units import packing_order

# With more shapes than this, the solver's budget ends before it has caught up with the greedy plan.
_MOST_SHAPES_TO_SOLVE = 200


def buy_by_pattern(basket: Basket, showroom: Showroom, allowed: Mask, pods: Sequence[Pod]) -> None:
    by_shape: dict[Shape, deque[Pod]] = {shape: deque() for shape in showroom.shapes}
    for pod in sorted(pods, key=packing_order):
        by_shape[pod.shape].append(pod)
    queues = list(by_shape.values())
    order = Order.of(showroom, allowed, np.array([len(queue) for queue in queues]), basket.fleet, basket.added)
    patterns = greedy(order)
    if _worth_solving(order, patterns) and not basket.cluster.settings.predicting:
        from stowage.planning.buying.cutting_stock import cutting_stock  # Small plans do not pay for loading HiGHS.

        patterns = cutting_stock(order, patterns)
    choices = {pattern: _equal_groups(order, pattern) for pattern in patterns}
    # Those with the fewest choices go first, or the others might use up their group.
    for pattern in sorted(patterns, key=lambda pattern: len(choices[pattern])):
        groups = [showroom.groups[index] for index in choices[pattern]]
        # Of equal groups the smallest grows, which keeps zones in balance.
        if group := min(filter(basket.may_grow, groups), key=basket.size, default=None):
            node = basket.buy(group)
            for shape, count in pattern.runs:
                for placement in basket.fill(node, [queues[shape]], count):
                    queues[shape].remove(placement.pod)


def _worth_solving(order: Order, patterns: list[Pattern]) -> bool:
    shapes, groups = int(np.count_nonzero(order.left)), len(order.open_groups())
    settled = len(patterns) <= 1 and not order.after(patterns).left.any()
    return bool(patterns) and not settled and shapes * groups > 1 and shapes <= _MOST_SHAPES_TO_SOLVE


def _equal_groups(order: Order, pattern: Pattern) -> list[int]:
    """The groups that would take the pattern just as its own does, at the same price."""
    showroom, own, shapes = order.showroom, pattern.group, [shape for shape, _ in pattern.runs]
    return [
        group
        for group in np.flatnonzero(showroom.prices == showroom.prices[own]).tolist()
        if order.allowed[group, shapes].all()
        and showroom.room[group, CARDS] == showroom.room[own, CARDS]
        and (group == own or showroom.pack(group, pattern.runs, order.left).runs == pattern.runs)
    ]
