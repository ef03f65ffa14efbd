"""A knapsack with several dimensions, by beam search. It is quick, and usually finds the best filling."""

import numpy as np

from stowage.engine import Floats, Integers

_BEAM = 256
# The bound on what free room could earn favours empty fillings, so parts of the beam discount it.
_BOUND_WEIGHTS = np.array([[1.0], [0.85], [0.65], [0.4]])


def best_fillings(sizes: Integers, values: Floats, room: Integers, most: Integers, keep: int) -> Integers:
    """How many of each item to take, in a row for each of the best few fillings. Every item must have a size."""
    shares = sizes / np.maximum(room, 1)
    order = np.argsort(-values / shares.max(axis=1), kind="stable")
    order = order[((most > 0) & (sizes <= room).all(axis=1))[order]]
    # The most that a unit of each dimension can earn from the items after each one. Infinite if one needs none.
    with np.errstate(divide="ignore"):
        rates = np.maximum.accumulate((values[:, None] / sizes)[order[::-1]])[::-1]
    rates = np.vstack([rates, np.zeros(len(room))])[1:]
    # A column for each filling, since NumPy is slow along short rows.
    free, worth, taken = room[:, None], np.zeros(1), np.zeros((1, len(values)), np.int64)
    for item, rate in zip(order.tolist(), rates, strict=True):
        size, bounding = sizes[item], np.isfinite(rate)
        choices = 1 + (free[size > 0] // size[size > 0, None]).min(axis=0, initial=most[item])
        parents = np.arange(len(worth)).repeat(choices)
        copies = np.arange(len(parents)) - (choices.cumsum() - choices)[parents]
        free, worth = free.repeat(choices, axis=1) - size[:, None] * copies, worth[parents] + copies * values[item]
        if len(parents) > _BEAM:
            estimates = worth + _BOUND_WEIGHTS * (free[bounding] * rate[bounding, None]).min(axis=0)
            best = _highest_of_any_row(estimates, _BEAM // len(_BOUND_WEIGHTS))
            free, worth, parents, copies = free.take(best, axis=1), worth[best], parents[best], copies[best]
        taken = taken.take(parents, axis=0)
        taken[:, item] = copies
    best = np.argsort(-worth, kind="stable")[:keep]
    return taken[best[worth[best] > 0]]


def _highest_of_any_row(rows: Floats, count: int) -> Integers:
    """The columns that are among the highest few of some row. The earlier one wins a tie."""
    lowest = np.partition(rows, -count)[:, -count, None]
    above, tied = rows > lowest, rows == lowest
    return np.flatnonzero((above | (tied & (tied.cumsum(axis=1) <= count - above.sum(axis=1)[:, None]))).any(axis=0))
