"""Write the sandbox's kubeconfig, and never over anyone else's."""

import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from stowage.model.errors import InputError

_NAME = "stowage-sandbox"
# kubectl drops comments when it edits a file, so one that a user has added to no longer counts as ours.
_MARK = b"# Written by `stowage sandbox`, which may replace or delete this file.\n"


def write_kubeconfig(path: Path, server: str, authority: Path, token: str) -> None:
    cluster = {"server": server, "certificate-authority-data": b64encode(authority.read_bytes()).decode()}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": _NAME,
        "contexts": [{"name": _NAME, "context": {"cluster": _NAME, "user": _NAME}}],
        "clusters": [{"name": _NAME, "cluster": cluster}],
        "users": [{"name": _NAME, "user": {"token": token}}],
    }
    _write_private(path, _MARK + yaml.safe_dump(document).encode())


def check_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not _content(path).startswith(_MARK):
        raise InputError(
            f"{path}: this exists and was not written by the sandbox, so it will not be replaced.",
            "give --kubeconfig the name of a new file.",
        )


@contextmanager
def copied(kubeconfig: Path, destination: Path) -> Iterator[Path]:
    """Keep a copy at `destination`. Afterwards delete it, unless it has been changed meanwhile."""
    content = kubeconfig.read_bytes()
    check_replaceable(destination)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        _write_private(destination, content)
    except OSError as error:
        raise InputError(
            f"{destination}: the kubeconfig cannot be written: {error.strerror}.",
            "give --kubeconfig a file in a folder that you can write to.",
        ) from error
    try:
        yield destination
    finally:
        if _content(destination) == content:
            destination.unlink()


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            return path.read_bytes()
    return b""


def _write_private(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(content)
