import pytest

from stowage.agent import host
from tests.agent.machine import LAYOUTS, Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture(params=LAYOUTS.values(), ids=LAYOUTS.keys())
def any_machine(request, tmp_path):
    return Machine(tmp_path, **request.param)


@pytest.fixture
def warnings(monkeypatch):
    """What the agent has warned of."""
    said = []
    host.warn_once.cache_clear()
    monkeypatch.setattr(host.log, "warning", said.append, raising=False)
    return said
