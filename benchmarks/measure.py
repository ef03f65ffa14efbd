"""What the benchmarks share. Processes are measured through /proc, so those benchmarks need Linux."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

ROUNDS = int(os.environ.get("STOWAGE_BENCH_ROUNDS", "3"))
MIB = 1 << 20


class MissingDataError(Exception):
    pass


def trace_folder() -> Path:
    if "STOWAGE_TEST_DATA" not in os.environ:
        raise MissingDataError("set STOWAGE_TEST_DATA to a folder with Alibaba's openb trace in data/openb/.")
    return Path(os.environ["STOWAGE_TEST_DATA"], "data", "openb")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def verdict(what: str, figure: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    met = (at_least is None or figure >= at_least) and (at_most is None or figure <= at_most)
    target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"{what}: {figure:.4g}, against {target}: {'met' if met else 'MISSED'}", flush=True)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int, field: str = "VmHWM") -> float:
    """The peak by default, or with VmRSS, the present figure."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def run_stowage(*arguments: object) -> tuple[float, float, bytes]:
    """A whole command's seconds, peak MiB and output."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "stowage", *map(str, arguments)], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"stowage {arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output
