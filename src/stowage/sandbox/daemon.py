"""Background programs that cannot outlive this process."""

import asyncio
import os
import secrets
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from stowage.model.errors import StowageError

LOOPBACK = "127.0.0.1"

# No handler of ours runs on SIGKILL, but the kernel still closes our pipes. So a shell waits for the end
# of one, then kills its process group: itself and the program.
_WATCHDOG = ("/bin/sh", "-c", "read -r _; kill -s KILL 0")

# Below the range that outgoing connections use, so that none takes a port while its server restarts.
_PORTS = range(20_000, 32_000)
_START_SECONDS = 120
_POLL_SECONDS = 0.05
_LOG_LINES = 5

Flags = Mapping[str, object]


def free_ports(count: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port := secrets.choice(_PORTS)))
            ports.add(port)
    return list(ports)


class Daemon:
    """One program, which logs to a file in `folder`. It can be started again after it is stopped."""

    def __init__(
        self,
        program: Path,
        flags: Flags,
        folder: Path,
        environment: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self._name = program.name
        self._command = [str(program), *arguments, *(f"--{name}={value}" for name, value in flags.items())]
        # None of ours is inherited: a proxy or an ETCD_ variable would redirect the program.
        self._environment = {"PATH": os.environ.get("PATH", os.defpath), **(environment or {})}
        self._log = folder / f"{self._name}.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._running = ExitStack()

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def start(self) -> None:
        # A group of their own also keeps Ctrl-C from the program, which must outlast its clients.
        watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        self._running.enter_context(watchdog)
        try:
            with self._log.open("ab") as log:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._environment,
                    process_group=watchdog.pid,
                )
        except OSError as error:
            raise StowageError(f"{self._command[0]} could not be started: {error.strerror}.") from error
        self._running.enter_context(self._process)
        self._running.callback(os.killpg, watchdog.pid, signal.SIGKILL)

    def stop(self) -> None:
        """Kill it outright. Its data is disposable, and a stop that never awaits cannot be cancelled."""
        self._process = None
        self._running.close()

    def check(self) -> None:
        """Raise if the program has exited without being stopped."""
        if self._process is not None and (status := self._process.poll()) is not None:
            raise self._failure(f"exited with status {status}")

    async def wait_until(self, ready: Callable[[], Awaitable[bool]]) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                while not await ready():
                    self.check()
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self._failure(f"was not ready after {_START_SECONDS} s") from None

    def _failure(self, what: str) -> StowageError:
        last_lines = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return StowageError("\n  ".join([f"the sandbox's {self._name} {what}. Its log ends:", *last_lines]))
