"""How long small commands take, once the kernel has been compiled."""

from pathlib import Path
from statistics import median

from benchmarks.measure import run_stowage, verdict

EXAMPLES = Path(__file__).parent.parent / "examples"


def commands() -> None:
    plan = ("plan", "-f", EXAMPLES / "cluster.yaml", "--config", EXAMPLES / "stowage.yaml")
    for arguments, target in ((("--help",), 0.3), (plan, 2)):
        run_stowage(*arguments)
        verdict(f"Seconds for {arguments[0]}", median(run_stowage(*arguments)[0] for _ in range(7)), at_most=target)
