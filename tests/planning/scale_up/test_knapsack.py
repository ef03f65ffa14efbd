"""The beam search that proposes packings, against trying every filling."""

import numpy as np
import pytest

from stowage.planning.scale_up.solver.knapsack import best_fillings


@pytest.mark.parametrize("seed", range(10))
def test_the_fillings_fit_and_the_first_is_the_best_that_there_is(seed):
    dice = np.random.default_rng(seed)
    sizes, values, most = dice.integers(1, 9, (7, 3)), dice.integers(1, 9, 7) / 4, dice.integers(2, 5, 7)
    room = dice.integers(35, 50, 3)
    every = np.indices(most + 1).reshape(len(most), -1).T
    fitting = every[(every @ sizes <= room).all(axis=1)]

    found = best_fillings(sizes, values, room, most, keep=4)

    assert len(fitting) > 1000  # Far more than the beam holds.
    assert len(np.unique(found, axis=0)) == 4
    assert (found @ sizes <= room).all()
    assert (found <= most).all()
    assert found[0] @ values == (fitting @ values).max()
