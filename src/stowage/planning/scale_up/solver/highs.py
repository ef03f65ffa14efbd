"""Build a linear programme for the HiGHS solver, one column at a time."""

import highspy
import numpy as np

from stowage.engine import Floats

_OPTIONS: dict[str, int] = {
    "output_flag": False,
    "threads": 1,
    # That heuristic looks for a first solution, which is easy here. It would take most of a small programme's time.
    "mip_heuristic_run_feasibility_jump": False,
}


def new_model(upper_bounds: Floats) -> highspy.Highs:
    """A row for each bound, and no columns."""
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    for option, value in _OPTIONS.items():
        highs.setOptionValue(option, value)
    for most in upper_bounds.tolist():
        highs.addRow(-highspy.kHighsInf, most, 0, np.zeros(0, np.int32), np.zeros(0))
    return highs


def add_column(highs: highspy.Highs, cost: float, column: Floats, most: float = highspy.kHighsInf) -> None:
    rows = column.nonzero()[0].astype(np.int32)
    highs.addCol(cost, 0, most, len(rows), rows, column[rows])
