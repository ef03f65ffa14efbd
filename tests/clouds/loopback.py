"""Stop a test from reaching any other machine. Cloud SDKs try to, by default."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CLOUD_SETTINGS = ("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_")


@contextmanager
def confined_to_loopback() -> Iterator[None]:
    """An attempt is refused before it is made, and fails the test even if the SDK swallows the refusal."""
    strays: list[object] = []

    def guard(original, host_in):
        def guarded(*arguments, **keywords):
            if (host := host_in(*arguments, **keywords)) not in _LOOPBACK:
                strays.append(host)
                raise OSError(f"{host} is not on loopback")
            return original(*arguments, **keywords)

        return guarded

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_CLOUD_SETTINGS) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setattr(socket, "getaddrinfo", guard(socket.getaddrinfo, lambda host, *_, **__: host))
        for method in ("connect", "connect_ex"):
            patch.setattr(socket.socket, method, guard(getattr(socket.socket, method), lambda _, address: address[0]))
        yield
    assert not strays, f"the test tried to reach {strays}"
