"""What `stowage run` was asked to do."""

from dataclasses import dataclass
from pathlib import Path

from stowage.controllers.webhook import WebhookOptions
from stowage.formats.config import Config
from stowage.model.errors import InputError

COMPONENTS = SCHEDULER, AUTOSCALER, WEBHOOK, COLOCATION = "scheduler", "autoscaler", "webhook", "colocation"


@dataclass(frozen=True)
class RunOptions:
    config: Path | None
    kubeconfig: Path | None
    context: str | None
    # Empty means those that the configuration calls for.
    named_components: tuple[str, ...]
    namespace: str
    listen: tuple[str, int]
    webhook: WebhookOptions
    leader_elect: bool
    dry_run: bool

    def components(self, config: Config) -> tuple[str, ...]:
        return self.named_components or ((SCHEDULER, AUTOSCALER) if config.cloud.provider else (SCHEDULER,))

    def check(self, config: Config) -> None:
        components = self.components(config)
        if unknown := [name for name in components if name not in COMPONENTS]:
            raise InputError(
                f"--components: this version has no {unknown[0]!r}.", f"choose from {', '.join(COMPONENTS)}."
            )
        if SCHEDULER in components and config.scheduler.policy == "hami":
            raise InputError(
                f"{self.config}: scheduler.policy is hami, which only predicts HAMi's own scheduler.",
                "run with --components autoscaler beside it, or choose another policy.",
            )
        if AUTOSCALER in components and not config.cloud.provider:
            raise InputError("--components: the autoscaler needs a cloud.", "set cloud.provider in the --config file.")
