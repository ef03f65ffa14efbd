import pytest

import stowage
from tests.capacity.schema import as_valid_json


@pytest.fixture
def report(load):
    """The report as JSON, which every source must give in the one schema."""

    def make(*objects, fits=(), config=None, **question):
        return as_valid_json(stowage.capacity(load(*objects, config=config), fits, **question))

    return make


@pytest.fixture
def count(report):
    """The counts for one shape."""
    return lambda fit, *objects, **more: report(*objects, fits=[fit], **more)["fits"][0]
