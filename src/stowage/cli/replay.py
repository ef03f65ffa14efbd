import csv
import sys
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stowage.cli.options import ConfigFile, Format, Output
from stowage.cli.output import announce_compiling, emit
from stowage.model.errors import InputError

if TYPE_CHECKING:
    from stowage.formats.config import PolicyName
    from stowage.model.node import Node
    from stowage.model.pod import Placement, Pod


class Mode(StrEnum):
    FILL = "fill"


class PolicyChoice(StrEnum):
    COMPACT = "compact"
    BINPACK = "binpack"
    SPREAD = "spread"
    HAMI = "hami"


def replay(
    nodes: Annotated[Path, typer.Option(metavar="CSV", help="The trace's nodes.")],
    pods: Annotated[Path, typer.Option(metavar="CSV", help="The trace's pods.")],
    mode: Annotated[Mode, typer.Option(help="fill offers pods in order, and nobody leaves.")] = Mode.FILL,
    policy: Annotated[
        list[PolicyChoice] | None, typer.Option(help="Repeat to compare. Default: the configuration's.")
    ] = None,
    inflate: Annotated[
        float | None,
        typer.Option(
            min=0.01, max=100, metavar="RATIO", help="Shuffle, and add or drop pods to ask for this much of the GPUs."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For --inflate.")] = 0,
    placements: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each pod's node and cards as CSV.")
    ] = None,
    config: ConfigFile = None,
    output: Output = Format.TABLE,
) -> None:
    """Run a workload trace through the engine, and report how much of the GPUs it allocates."""
    from rich.console import Console
    from rich.progress import Progress

    from stowage.engine.warm_up import warm_up
    from stowage.formats import trace
    from stowage.formats.config import read_config
    from stowage.report import replay as replays
    from stowage.report.tables import replay_table

    configured = read_config(config).scheduler.policy
    policies: list[PolicyName] = [each.value for each in policy or ()] or [configured]
    if placements and len(policies) > 1:
        raise InputError("--placements: one file cannot hold several policies' placements.", "give one --policy.")
    cluster, arrivals = trace.read_nodes(nodes), trace.read_pods(pods)
    if inflate is not None:
        arrivals = replays.inflated(arrivals, inflate * replays.capacity_of(cluster), seed)
    announce_compiling()
    warm_up()
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        runs = [
            replays.replay(
                cluster, arrivals, each, partial(progress.advance, progress.add_task(each, total=len(arrivals)))
            )
            for each in policies
        ]
    if placements:
        _write_placements(placements, cluster, arrivals, runs[0].placements)
    documents = [run.document for run in runs]
    emit(documents if len(runs) > 1 else documents[0], output, lambda _: replay_table(documents))


def _write_placements(
    path: Path, nodes: Sequence["Node"], pods: Sequence["Pod"], placements: Sequence["Placement | None"]
) -> None:
    indexes = {device.id: index for node in nodes for index, device in enumerate(node.devices)}
    try:
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(("pod", "node", "cards"))
            for pod, placed in zip(pods, placements, strict=True):
                cards = sorted(indexes[grant.device] for grant in placed.grants) if placed else ()
                writer.writerow((pod.name, placed.node if placed else "", "|".join(map(str, cards))))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.", "give --placements a file that can be written.") from None
