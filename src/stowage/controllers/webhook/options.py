"""Where the webhook listens, and how the API server finds it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from stowage.model.errors import InputError


@dataclass(frozen=True)
class WebhookOptions:
    """The API server calls `url` if there is one, and otherwise port 443 of `service` in `namespace`."""

    namespace: str
    host: str
    port: int
    service: str = "stowage"
    url: str | None = None
    failure_policy: str = "Ignore"
    # Whose pods it sees. Empty means all that are not skipped.
    namespaces: tuple[str, ...] = ()
    skipped_namespaces: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.url and not (self.url.startswith("https://") and self.server_name):
            raise InputError(f"the webhook's URL is {self.url!r}.", "write it as https://HOST:PORT.")
        if self.failure_policy not in ("Ignore", "Fail"):
            raise InputError(f"the webhook's failure policy is {self.failure_policy!r}.", "write Ignore or Fail.")

    @property
    def server_name(self) -> str:
        """The name that the API server expects on our certificate."""
        return (urlsplit(self.url).hostname or "") if self.url else f"{self.service}.{self.namespace}.svc"
