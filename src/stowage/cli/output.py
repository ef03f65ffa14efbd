"""Results go to standard output, and all else to standard error."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from stowage.cli.options import Format

if TYPE_CHECKING:
    from rich.console import RenderableType

Document = TypeVar("Document")

# A pipe has no width, and folding lines at 80 columns would only get in grep's way.
_PIPE_WIDTH = 200


def emit(document: Document, format_: Format, render_table: Callable[[Document], "RenderableType"]) -> None:
    import msgspec

    if format_ is Format.JSON:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")
    elif format_ is Format.YAML:
        sys.stdout.buffer.write(msgspec.yaml.encode(document))
    else:
        from rich.console import Console

        console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
        with console.capture() as rendered:
            console.print(render_table(document))
        print("\n".join(line.rstrip() for line in rendered.get().strip("\n").splitlines()))
    sys.stdout.flush()


def tell(label: str, message: str) -> None:
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"{label}: {printable}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell("warning", warning)


def announce_compiling() -> None:
    from stowage.engine.jit import before_compiling

    before_compiling(
        lambda: tell("note", "compiling the placement kernel. This happens once, and takes a few seconds.")
    )
