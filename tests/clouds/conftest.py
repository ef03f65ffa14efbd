from collections.abc import Iterator

import pytest

from tests.clouds.loopback import confined_to_loopback

pytest.register_assert_rewrite("tests.clouds.contract")


@pytest.fixture(autouse=True)
def loopback_only() -> Iterator[None]:
    with confined_to_loopback():
        yield
