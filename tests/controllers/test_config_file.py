import asyncio

from stowage.controllers import config_file
from stowage.controllers.config_file import ConfigFile


async def test_a_file_caught_half_written_is_not_taken_up(monkeypatch, tmp_path):
    old, cut_short, new = "scheduler: {names: [old]}", "kind: Config\n", "kind: Config\nscheduler: {names: [new]}"
    readings = iter([old, old, cut_short, new, new])
    monkeypatch.setattr(config_file, "read_text", lambda *_: next(readings))
    monkeypatch.setattr(config_file, "_POLL_SECONDS", 0)
    file = ConfigFile(tmp_path / "stowage.yaml", check=lambda config: None)

    await asyncio.wait_for(file.changed(), 30)

    assert (file.text, file.config.scheduler.names) == (new, ("new",))
