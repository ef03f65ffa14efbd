import json
import os
import sys
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

import stowage
from stowage.cli import main

pytest.register_assert_rewrite("tests.integration.harness")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def load(tmp_path):
    """Save objects and a configuration, and load them as a user would."""

    def save_and_load(*objects, config=None):
        (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        (tmp_path / "stowage.yaml").write_text(config or "kind: Config")
        return stowage.load(tmp_path / "cluster.json", config=tmp_path / "stowage.yaml")

    return save_and_load


@pytest.fixture
def plan(load):
    return lambda *objects, config=None: stowage.plan(load(*objects, config=config))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, with no cluster. Returns the exit status, standard output and error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*arguments, **files):
        for name, text in files.items():
            Path(name.replace("_", ".")).write_text(text)
        monkeypatch.setattr(sys, "argv", ["stowage", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    yield run
    structlog.reset_defaults()  # A command may have pointed the log at this test's captured output.


@pytest.fixture
def test_data():
    if "STOWAGE_TEST_DATA" not in os.environ:
        pytest.skip("set STOWAGE_TEST_DATA to the folder that holds the traces and vectors")
    return Path(os.environ["STOWAGE_TEST_DATA"])
