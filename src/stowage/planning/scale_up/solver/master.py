"""The master problem of column generation: a linear programme for how many nodes to buy of each known pattern."""

from typing import NamedTuple

import highspy
import numpy as np

from stowage.engine import Floats
from stowage.planning.scale_up.solver.highs import add_column, new_model
from stowage.planning.scale_up.solver.problem import Problem
from stowage.planning.scale_up.template_estimator import Pattern

# The penalty for leaving a pod pending. The most expensive node costs 1.
_PENDING_PENALTY = 100.0
_MOST_BRANCHES, _MIP_GAP = 20, 0.005


class Relaxation(NamedTuple):
    """The best purchase if parts of nodes could be bought, and the dual prices that go with it."""

    cost: float
    nodes: Floats
    # What a pod of each shape is worth, and what a node of each group must be worth to make the purchase cheaper.
    values: Floats
    thresholds: Floats


class Master:
    """A row for each shape and each limit. A column for each shape's waiting pods, then one for each pattern."""

    def __init__(self, problem: Problem) -> None:
        self.patterns: list[Pattern] = []
        self._known: set[tuple[int, bytes]] = set()
        self._problem, self._shapes = problem, len(problem.left)
        rows = self._shapes + len(problem.headroom)
        self._highs = new_model(np.zeros(rows))
        for column in np.eye(self._shapes, rows):
            add_column(self._highs, _PENDING_PENALTY, column)

    def add(self, pattern: Pattern) -> bool:
        """Returns whether it is new."""
        counts = pattern.counts(self._shapes)
        if (key := (pattern.group, counts.tobytes())) in self._known:
            return False
        self._known.add(key)
        self.patterns.append(pattern)
        column = np.concatenate([counts, self._problem.usage[:, pattern.group]], dtype=np.float64)
        add_column(self._highs, self._problem.estimator.prices[pattern.group], column)
        return True

    def relax(self, problem: Problem) -> Relaxation:
        """Solve the linear relaxation of the whole problem, or of what remains of it."""
        self._set_bounds(problem)
        self._highs.run()
        solution = self._highs.getSolution()
        # Rounded, so that noise breaks no ties.
        values, limits = np.split(np.round(solution.row_dual, 9), [self._shapes])
        nodes = np.round(solution.col_value[self._shapes :], 6)
        thresholds = problem.estimator.prices - limits @ problem.usage
        return Relaxation(self._highs.getObjectiveValue(), nodes, values, thresholds)

    def whole_nodes(self) -> Floats:
        """The best whole numbers of the known patterns that a short branch and bound finds. Call it last."""
        self._set_bounds(self._problem)
        columns = np.arange(self._shapes, self._shapes + len(self.patterns), dtype=np.int32)
        self._highs.changeColsIntegrality(len(columns), columns, np.ones(len(columns), np.uint8))
        self._highs.setOptionValue("mip_max_nodes", _MOST_BRANCHES)
        self._highs.setOptionValue("mip_rel_gap", _MIP_GAP)
        self._highs.run()
        solution = self._highs.getSolution()
        return np.round(solution.col_value[self._shapes :]) if solution.value_valid else np.zeros(len(columns))

    def _set_bounds(self, problem: Problem) -> None:
        for row, pods in enumerate(problem.left.tolist()):
            self._highs.changeRowBounds(row, pods, highspy.kHighsInf)
        for row, most in enumerate(problem.headroom.tolist(), self._shapes):
            self._highs.changeRowBounds(row, -highspy.kHighsInf, most)
