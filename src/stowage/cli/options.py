"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Files = Annotated[
    list[str] | None,
    typer.Option(
        "--filename", "-f", metavar="FILE", help="Saved objects: a file, a folder, or - for standard input. Repeatable."
    ),
]
Live = Annotated[bool, typer.Option("--live", help="Read the cluster as well as the files. Implied with no -f.")]
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="Stowage's configuration.")]
Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", metavar="FILE", help="Default: as for kubectl.")]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Namespace = Annotated[str, typer.Option("--namespace", metavar="NAME", help="Where Stowage keeps its Lease and state.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
