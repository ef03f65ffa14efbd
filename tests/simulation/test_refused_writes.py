"""Writes that keep failing, as when an admission policy denies them: the real controllers, on virtual time."""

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


def refuse(replica, part, status):
    """Returns the list to which the paths of the refused writes are added."""
    attempts = []

    async def deny(path):
        attempts.append(path)
        await asyncio.sleep(0.01)
        raise ApiError(status, "denied by a policy")

    replica.network.interceptors.append(
        lambda method, path, _: deny(path) if method != "GET" and part in path else None
    )
    return attempts


@pytest.mark.parametrize(("objects", "fitting"), WORKLOADS.values(), ids=WORKLOADS.keys())
@on_virtual_time
async def test_a_bind_that_is_denied_is_tried_ever_less_often_until_it_works(objects, fitting):
    fleet = Fleet(a_group(min=2, max=2))
    await fleet.begin(seconds=30)
    attempts = refuse(fleet.leader, "/binding", 403)

    await fleet.add(*objects, seconds=60)

    # The waits double from 0.05 s to 10 s.
    assert 10 <= len(attempts) / len(fitting) <= 14
    fleet.leader.network.interceptors.clear()
    await asyncio.sleep(15)
    assert fleet.running == fitting


@pytest.mark.parametrize("status", [400, 422, 500])
@on_virtual_time
async def test_pods_are_scheduled_but_nothing_is_bought_while_the_state_cannot_be_saved(status):
    fleet = Fleet(a_group(min=1, max=2))
    fleet.replica_started.connect(lambda replica: refuse(replica, "/configmaps", status))

    await fleet.begin(whole("first"), whole("second"), seconds=100)

    assert (fleet.running, fleet.targets) == (["first"], [])
    fleet.leader.network.interceptors.clear()
    await asyncio.sleep(200)
    assert (fleet.running, fleet.targets) == (["first", "second"], [2])
