import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from stowage.formats.config import Config, parse_config
from stowage.formats.config.entry import MAX_FILE_SIZE
from stowage.formats.text import read_text
from stowage.model.errors import InputError

log = structlog.get_logger()

_POLL_SECONDS = 1.0


class ConfigFile:
    """The configuration in force. It is polled, because a mounted ConfigMap changes by a swap of links."""

    def __init__(self, path: Path | None, check: Callable[[Config], None]) -> None:
        self._path, self._check = path, check
        self.text, self.config = self._read()

    async def changed(self) -> None:
        """Return once the file holds a different configuration that is valid."""
        complaint = ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                text, config = self._read()
            except InputError as error:
                if str(error) != complaint:
                    log.error("keeping the old configuration", error=error.problem, hint=error.hint)
                complaint = str(error)
                continue
            if config != self.config:
                self.text, self.config = text, config
                log.info("the configuration has changed")
                return

    def _read(self) -> tuple[str, Config]:
        text = read_text(self._path, MAX_FILE_SIZE) if self._path else ""
        config = parse_config(text, str(self._path)) if self._path else Config()
        self._check(config)
        return text, config
