import pytest

import stowage


@pytest.fixture
def explain(load):
    """What is said of the pod named `p`."""
    return lambda *objects, config=None: stowage.explain(load(*objects, config=config), ["p"]).pods[0]


@pytest.fixture
def verdict(explain):
    """The nodes on which `p` fits, and the reasons that the others give, as one sorted line of words."""

    def judge(*objects, config=None):
        found = explain(*objects, config=config)
        return " ".join([*sorted(found.feasible_nodes), *sorted(found.reasons)])

    return judge
