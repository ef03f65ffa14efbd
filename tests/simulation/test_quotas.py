"""Elastic quotas while nodes come and pods move: the real controllers, on virtual time."""

import asyncio

import pytest

from stowage.simulation.cloud import Defect
from stowage.simulation.pools import Operator
from tests.support.autoscaled_fleet import Fleet
from tests.support.batch_objects import GPU, Q, a_quota, team, whole
from tests.support.builders import a_deployment, a_group, a_share
from tests.support.simulated import APPS, a_service, on_virtual_time
from tests.support.simulated import Fleet as ShrinkingFleet

QUOTAS = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/elasticquotas"


async def entitled_while_its_node_starts(*defects):
    fleet = Fleet(a_group(min=2, max=3))
    await fleet.begin(a_quota("a", 0, 3), a_quota("b", 0, 3), *team("a", 2), seconds=30)
    fleet.cloud.defects["t4"] = list(defects)
    await fleet.add(*team("b", 1), seconds=10)
    assert (fleet.running, fleet.targets) == (["a-0", "a-1"], [3])
    fleet.as_user("PATCH", f"{QUOTAS}/b", {"spec": {"min": {GPU: "1"}}})
    return fleet


@on_virtual_time
async def test_no_borrower_is_evicted_for_a_pod_whose_node_is_on_its_way():
    fleet = await entitled_while_its_node_starts()

    await asyncio.sleep(200)

    assert fleet.running == ["a-0", "a-1", "b-0"]


@on_virtual_time
async def test_the_room_is_taken_back_once_that_node_is_given_up():
    fleet = await entitled_while_its_node_starts(Defect(never_registers=True))

    await asyncio.sleep(240)
    assert fleet.running == ["a-0", "a-1"]
    await asyncio.sleep(100)

    assert (len(fleet.running), fleet.running[-1]) == (2, "b-0")


@on_virtual_time
async def test_the_last_node_goes_to_a_pod_that_would_take_it_back_from_a_borrower():
    fleet = Fleet(a_group(max=2))
    quotas = a_quota("a", 0, 3), a_quota("b", 1, 3)

    await fleet.begin(*quotas, whole("0-of-no-team"), *team("a", 1), *team("b", 1))

    assert fleet.running == ["0-of-no-team", "b-0"]
    assert not [line for line in fleet.story.lines() if "Preempted" in line]


@on_virtual_time
async def test_free_room_goes_first_to_a_pod_that_would_take_it_back_from_a_borrower():
    fleet = Fleet(a_group(min=2, max=2, cards=1))
    borrowers = [a_share(f"a-{at}", 8000, labels={f"{Q}name": "a"}) for at in range(2)]
    entitled = a_share("b-0", 8000, labels={f"{Q}name": "b"})

    await fleet.begin(a_quota("a", 0, 3), a_quota("b", 1, 3), *borrowers, entitled)

    assert fleet.running == ["a-0", "b-0"]
    assert not [line for line in fleet.story.lines() if "Preempted" in line]


@on_virtual_time
async def test_a_node_takes_the_pods_that_it_was_bought_for_though_their_share_counts_on_a_later_one():
    fleet = Fleet(a_group("large", cards=4, price=4), a_group("small"))
    Operator(fleet, "small", 60, taints=["node.cilium.io/agent-not-ready"])
    quotas = a_quota("a", 0, 8), a_quota("b", 1, 8)
    other = whole("b-0", labels={f"{Q}name": "b"})

    await fleet.begin(*quotas, *team("a", 1, gpus=4), other, seconds=400)

    assert (fleet.running, fleet.targets) == (["a-0", "b-0"], [1, 1])


@on_virtual_time
async def test_no_larger_node_is_bought_for_the_sake_of_pods_that_their_quota_refuses():
    fleet = Fleet(a_group("large", cards=2, price=1.5), a_group("small", price=1))

    await fleet.begin(a_quota("a", 1, 1), *team("a", 2))

    assert (fleet.running, fleet.cloud.nodes("small"), fleet.targets) == (["a-0"], ["small-1"], [1])


@on_virtual_time
async def test_a_borrower_of_a_higher_priority_does_not_take_the_room_that_was_taken_back():
    fleet = Fleet(a_group(min=2, max=2))
    fleet.kubelet.termination_seconds = 15
    fleet.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})
    borrower = a_share("a", 9000, labels={f"{Q}name": "a"}, priorityClassName="high")
    await fleet.begin(a_quota("a", 0, 3), a_quota("b", 1, 3), a_deployment(borrower, 2), seconds=30)

    await fleet.add(a_share("b-0", 9000, labels={f"{Q}name": "b"}))

    assert "b-0" in fleet.running
    assert sum("event Preempted" in line for line in fleet.story.lines()) == 1


async def moving_while_another_pod_waits():
    """The team's max of one card is used up, and a pod that uses half of it has just been evicted."""
    _, service = a_service(2, mib=7680)
    service["spec"]["template"]["metadata"]["labels"][f"{Q}name"] = "a"
    fleet = ShrinkingFleet(cards=2)
    fleet.world.kubelet.termination_seconds = 30
    await fleet.start((QUOTAS, a_quota("a", 1, 1)), (f"{APPS}/statefulsets", service | {"kind": "StatefulSet"}))
    waiting = a_share("waiting", 7680, labels={f"{Q}name": "a"})
    fleet.world.as_user("POST", "/api/v1/namespaces/default/pods", waiting)

    await fleet.until(lambda: fleet.evicted)
    return fleet


def pending_in(fleet):
    return [each["metadata"]["name"] for each in fleet.pods() if "nodeName" not in each["spec"]]


@pytest.mark.parametrize("restarts", [False, True])
@on_virtual_time
async def test_a_waiting_pod_does_not_take_the_quota_of_one_that_is_being_moved(restarts):
    fleet = await moving_while_another_pod_waits()

    if restarts:
        await fleet.restart()
    await asyncio.sleep(600)

    assert fleet.nodes() == ["t4-2"]
    assert pending_in(fleet) == ["waiting"]


@on_virtual_time
async def test_a_new_leader_keeps_no_place_for_an_evicted_pod_in_a_quota_that_is_full():
    fleet = await moving_while_another_pod_waits()

    fleet.world.replicas.pop().crash()
    fleet.world.as_user("PATCH", f"{QUOTAS}/a", {"spec": {"min": {GPU: "0"}, "max": {GPU: "500m"}}})
    await asyncio.sleep(40)
    fleet.world.start_replica()
    await asyncio.sleep(60)

    assert sorted(pending_in(fleet)) == ["waiting", "web-0"]
