"""The only writer of cgroups. It is told all that should be set, and restores whatever is no longer wanted."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from stowage.agent import host
from stowage.agent.cgroups import Cgroups, Knob, Settings
from stowage.agent.store import Store

log = structlog.get_logger()


@dataclass(slots=True)
class _Change:
    original: str
    written: str | None = None
    # The kernel rounds and rewords values. None if an earlier agent died as it was writing.
    shown: str | None = None


class Changes:
    """An original is on disk before it is overwritten, so that the next agent can undo what a killed one did."""

    def __init__(self, cgroups: Cgroups, root: Path, *, dry_run: bool) -> None:
        self._cgroups, self._dry_run = cgroups, dry_run
        self._journal = Store(root, "originals.json", list[tuple[Knob, str, str | None]])
        inherited = [] if dry_run else self._journal.load() or []
        self._made = {
            knob: _Change(original, shown=shown) for knob, original, shown in inherited if cgroups.covers(knob)
        }
        self._wanted: Settings = {}
        self._unsaved = False

    def __len__(self) -> int:
        return len(self._made)

    def apply(self, wanted: Settings, *, recheck: bool) -> None:
        """Without `recheck`, only what differs from the last call is looked at."""
        if recheck:
            due = self._made.keys() | wanted.keys()
        else:
            due = {knob for knob, _ in wanted.items() ^ self._wanted.items()} if wanted != self._wanted else set()
        self._wanted = wanted
        steps = self._steps(due)
        if not self._save(in_flight=steps):
            # What could not be undone after a crash is not done. Nor is a pod left at a limit that cannot move.
            self._wanted = {}
            steps = self._steps(list(self._made))
        self._carry_out(steps)
        self._save()

    def _steps(self, knobs: Iterable[Knob]) -> Settings:
        return {knob: value for knob in knobs if (value := self._step(knob, self._wanted.get(knob))) is not None}

    def _step(self, knob: Knob, value: str | None) -> str | None:
        """What must be written, if anything."""
        change = self._made.get(knob)
        if not (change or value is not None) or (current := self._read(knob)) is None:
            return None
        if change and change.shown not in (None, current):
            # The kubelet has resized the container, or someone else has had their say. That is what to return to.
            self._forget(knob)
            change = None
        if value is None:
            if change and change.original != self._restorable(knob, current):
                return change.original
            self._forget(knob)
            return None
        if change is None and current != value:
            change = self._made[knob] = _Change(self._restorable(knob, current), shown=current)
        return value if change and change.written != value else None

    def _carry_out(self, steps: Settings) -> None:
        # The kernel refuses a child's quota above its parent's, and a quota below its burst. Whichever way values
        # move, some order works, and trying again finds it.
        while steps:
            failures = {knob: error for knob, value in steps.items() if (error := self._write(knob, value))}
            if len(failures) == len(steps):
                for knob, error in failures.items():
                    self._failed(knob, "written", error)
                return
            steps = {knob: steps[knob] for knob in failures}

    def _write(self, knob: Knob, value: str) -> OSError | None:
        path, line = self._cgroups.path(knob.group, knob.file), f"{knob.disk} {value}".lstrip()
        try:
            if self._dry_run:
                log.info("would write", file=path, value=line)
            else:
                host.write(path, line)
        except OSError as error:
            # Its traceback would tie this frame and the caller's into a cycle, every second.
            return error.with_traceback(None)
        if knob in self._wanted:
            change = self._made[knob]
            change.written, change.shown = value, self._read(knob)
        else:
            self._forget(knob)
        return None

    def _read(self, knob: Knob) -> str | None:
        if not self._cgroups.covers(knob):
            raise ValueError(f"{knob.group} is outside the pods' cgroup tree")
        try:
            text = host.read(self._cgroups.path(knob.group, knob.file))
        except OSError as error:
            self._failed(knob, "read", error)
            return None
        if not knob.disk:
            return text
        lines = (line.partition(" ") for line in text.splitlines())
        return next((value for disk, _, value in lines if disk == knob.disk), knob.unset)

    def _restorable(self, knob: Knob, current: str) -> str:
        # An empty CPU set means the parent's, but the kernel will not empty one that has processes.
        if knob.file == "cpuset.cpus" and not current:
            with suppress(OSError):
                return self._cgroups.cpu_list()
        return current

    def _failed(self, knob: Knob, verb: str, error: OSError) -> None:
        if not self._cgroups.exists(knob.group):
            self._forget(knob)
        elif isinstance(error, FileNotFoundError):
            host.warn_once(f"this kernel's cgroups have no {knob.file}, so that setting is skipped.")
        else:
            host.warn_once(f"{knob.file} cannot be {verb} ({error.strerror}), so that setting is skipped.")

    def _forget(self, knob: Knob) -> None:
        self._unsaved |= self._made.pop(knob, None) is not None

    def _save(self, in_flight: Collection[Knob] = ()) -> bool:
        if self._dry_run or not (self._unsaved or in_flight):
            return True
        entries = [(knob, it.original, None if knob in in_flight else it.shown) for knob, it in self._made.items()]
        saved = self._journal.save(entries)
        self._unsaved = bool(in_flight) or not saved
        return saved
