"""Binds that keep failing, as when an admission policy denies them: the real controllers, on virtual time."""

import asyncio

import pytest

from stowage.kube.api import ApiError
from tests.support.autoscaled_fleet import Fleet
from tests.support.batch_objects import a_quota, members, team, whole
from tests.support.builders import a_group
from tests.support.simulated import on_virtual_time

WORKLOADS = {  # Situation: (objects, the pods that have room).
    "a lone pod": ([whole("p")], ["p"]),
    "a pod that is lent another team's share": (
        [a_quota("a", 0, 3), a_quota("b", 2, 2), *team("b", 1, gpus=2), *team("a", 3)],
        ["a-0", "a-1"],
    ),
    "a gang with a member to spare": (members("g", 3, minimum=2), ["g-0", "g-1"]),
}


@pytest.mark.parametrize(("objects", "fitting"), WORKLOADS.values(), ids=WORKLOADS.keys())
@on_virtual_time
async def test_a_bind_that_is_denied_is_tried_ever_less_often_until_it_works(objects, fitting):
    fleet, attempts = Fleet(a_group(min=2, max=2)), []
    await fleet.begin(seconds=30)

    async def deny(path):
        attempts.append(path)
        await asyncio.sleep(0.01)
        raise ApiError(403, "denied by a policy")

    interceptors = fleet.leader.network.interceptors
    interceptors.append(lambda _, path, __: deny(path) if path.endswith("/binding") else None)
    await fleet.add(*objects, seconds=60)

    # The waits double from 0.05 s to 10 s.
    assert 10 <= len(attempts) / len(fitting) <= 14
    interceptors.clear()
    await asyncio.sleep(15)
    assert fleet.running == fitting
