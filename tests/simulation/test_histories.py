"""Whole histories, with faults. `make simulate SEEDS=N` tells the story of one."""

import os
import subprocess
import sys

import pytest

from stowage.simulation.__main__ import failure_report, main
from stowage.simulation.history import LEAST_FAULTS, LEAST_SECONDS, play

# Each of these has found a fault, in Stowage or in the auditor.
ONCE_FAILED = [
    *(132, 155, 164, 196, 243, 248, 291, 387, 417, 437, 442, 477, 537, 544),
    *(595, 626, 641, 675, 765, 912, 959, 1032, 1078, 1207, 1271, 1418, 1424, 1617),
    *(1629, 1706, 1735, 1939, 2214, 2763, 2793, 2829, 3316, 4653, 4741, 5200, 5208),
    *(1714, 2927, 3730, 3868, 7124, 7969, 8065, 8233, 8272, 996, 2370, 4598, 6695, 7318, 8350, 9684),
]


@pytest.mark.parametrize("seed", sorted({*range(1, 13), *ONCE_FAILED}))
def test_a_history_holds(seed):
    outcome = play(seed)

    assert not outcome.violations, failure_report(outcome)
    assert outcome.faults >= LEAST_FAULTS
    assert outcome.seconds >= LEAST_SECONDS


def test_a_seed_gives_the_same_history_in_any_process():
    program = "from stowage.simulation.history import play; print(*play(9).story.lines(), sep='\\n')"
    environment = os.environ | {"PYTHONHASHSEED": "1234"}
    elsewhere = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=True)

    assert elsewhere.stdout.decode().splitlines() == "\n".join(play(9).story.lines()).splitlines()


@pytest.mark.parametrize("text", ["", "five", "9-3", "1-", "1,,2"])
def test_seeds_that_cannot_be_read_are_refused(text):
    with pytest.raises(SystemExit, match="names no seeds"):
        main(text)
