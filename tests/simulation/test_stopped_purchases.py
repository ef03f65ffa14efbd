"""A purchase that did not help is not repeated: the real controllers, on virtual time."""

import asyncio
import math
from dataclasses import replace

import pytest

from stowage.report.metrics import own_series
from stowage.simulation.cloud import Defect
from stowage.simulation.final_state import plan_of, snapshot_of
from stowage.simulation.pools import Operator
from tests.support.autoscaled_fleet import HOUR, NEEDS_RDMA, PRODUCT, RDMA, ZONES, Fleet, configured
from tests.support.builders import a_container, a_deployment, a_group, a_pod, a_share
from tests.support.objects import ZONE, away_from, peers
from tests.support.simulated import on_virtual_time


def without_rdma(fleet):
    return Operator(fleet, "t4", math.inf, resources=["rdma/hca"])


def with_a_taint(fleet):
    Operator(fleet, "t4", math.inf, taints=["sku"])


def with_half_the_cards(fleet):
    fleet.cloud.groups["t4"] = fleet.cloud.groups["t4"].without_cards(1)


def with_another_label(fleet):
    machine = fleet.cloud.groups["t4"]
    fleet.cloud.groups["t4"] = replace(machine, labels={**machine.labels, "nvidia.com/gpu.product": "other"})


FAULTS = {  # Situation: (the group, what is wrong with its machines, the pod, targets asked for, what its event says).
    "a resource never comes": (a_group(template=RDMA), without_rdma, NEEDS_RDMA, [1], "rdma/hca"),
    "a taint never goes": (a_group(), with_a_taint, a_share("p", 9000), [1], "untolerated taint sku"),
    "a label has another value": (
        a_group(template={"labels": PRODUCT}),
        with_another_label,
        a_share("p", 9000, nodeSelector=PRODUCT),
        [1],
        "needs a node with nvidia.com/gpu.product=Tesla-T4",
    ),
    "machines land in other zones": (
        a_group(template={"zones": ZONES}),
        lambda fleet: fleet.cloud.full_zones.add(ZONES[0]),
        a_share("p", 9000, nodeSelector={ZONE: ZONES[0]}),
        [3],
        f"{ZONE}=eastus-1",
    ),
    "a second node has too few cards too": (
        a_group(cards=2),
        with_half_the_cards,
        a_pod("p", a_container(gpu=2)),
        [1, 2],
        "needs 2 cards",
    ),
}


@pytest.mark.parametrize(("group", "spoil", "pod", "targets", "difference"), FAULTS.values(), ids=FAULTS.keys())
@on_virtual_time
async def test_a_purchase_that_did_not_help_is_not_repeated(group, spoil, pod, targets, difference):
    fleet = Fleet(group)
    spoil(fleet)

    await fleet.begin(pod, seconds=30)
    for seconds in (600, HOUR):  # Once while the node is awaited, and once after it has gone.
        fleet.restart()
        await asyncio.sleep(seconds)

    assert (fleet.targets, fleet.cloud.nodes("t4")) == (targets, [])
    assert difference in fleet.why_not_bought()
    assert plan_of(await snapshot_of(fleet)).scale_up == []


async def stopped_fleet():
    fleet = Fleet(a_group(template=RDMA))
    operator = without_rdma(fleet)
    await fleet.begin(NEEDS_RDMA, seconds=600)
    assert (fleet.targets, fleet.cloud.nodes("t4")) == ([1], [])
    operator.seconds = 20
    return fleet


@on_virtual_time
async def test_a_stop_shows_in_the_metrics_and_holds_up_no_other_pod():
    fleet = await stopped_fleet()
    assert b'stowage_group_stopped_pods{group="t4"} 1.0' in own_series(fleet.leader.view.overview())

    await fleet.add(a_share("other", 1000))

    # That pod's node has shown that the cause is gone.
    assert fleet.running == ["other", "p"]
    assert b'stowage_group_stopped_pods{group="t4"} 0.0' in own_series(fleet.leader.view.overview())


CURES = {
    "the group's configuration": lambda fleet: fleet.file.set(configured(a_group(template=RDMA, max=9))),
    "a DaemonSet": lambda fleet: fleet.as_user(
        "POST", "/apis/apps/v1/namespaces/default/daemonsets", a_deployment(a_pod("plugin"), 1, kind="DaemonSet")
    ),
}


@pytest.mark.parametrize("change", CURES.values(), ids=CURES.keys())
@on_virtual_time
async def test_buying_resumes_when_the_setup_changes(change):
    fleet = await stopped_fleet()

    change(fleet)
    await asyncio.sleep(200)

    assert (fleet.running, fleet.targets) == (["p"], [1, 1])


@on_virtual_time
async def test_buying_resumes_when_a_node_like_the_last_would_do():
    # Only the nodes show that the group is in the zone of a pod that `p` avoids.
    fleet = Fleet(a_group(), a_group("other", template={"labels": {ZONE: "a"}}, min=1, max=1))
    fleet.cloud.groups["t4"] = replace(fleet.cloud.groups["t4"], labels={"agentpool": "t4", ZONE: "a"})
    fleet.file.set(fleet.file.text.replace('"gpus"', f'"labels": {{"{ZONE}": "b"}}, "gpus"', 1))
    await fleet.begin(a_share("rival", 100, labels={"app": "rival"}), seconds=30)
    await fleet.add(a_share("p", 9000, affinity=away_from(peers(app="rival")), nodeSelector={"agentpool": "t4"}))
    assert "buying has stopped" in fleet.why_not_bought()

    fleet.as_user("DELETE", "/api/v1/namespaces/default/pods/rival")
    await asyncio.sleep(200)

    assert (fleet.running, fleet.targets) == (["p"], [1, 1])


@pytest.mark.parametrize("seconds", [45, 120], ids=["before it is ready", "while it may yet get the resource"])
@on_virtual_time
async def test_a_stopped_pod_does_not_count_on_a_node_that_was_bought_for_another(seconds):
    fleet = Fleet(a_group(template=RDMA))
    without_rdma(fleet)
    await fleet.begin(NEEDS_RDMA, seconds=600)
    fleet.cloud.boot_seconds, fleet.cloud.register_seconds = 30, 30

    await fleet.add(a_share("q", 1000), seconds=seconds)

    assert "default/p" not in [each.pod for each in plan_of(await snapshot_of(fleet)).placements]


@on_virtual_time
async def test_nodes_that_fall_sick_after_one_has_shown_the_difference_earn_no_second_try():
    fleet = Fleet(a_group(template=RDMA))
    without_rdma(fleet)
    await fleet.begin(NEEDS_RDMA, a_share("keeps-the-node", 1000), seconds=200)
    await fleet.add(NEEDS_RDMA | {"metadata": NEEDS_RDMA["metadata"] | {"name": "q", "uid": "q"}}, seconds=250)
    assert fleet.targets == [1, 2]

    for node in fleet.cloud.nodes("t4"):
        fleet.as_user("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    await asyncio.sleep(HOUR)

    assert fleet.targets == [1, 2]


@on_virtual_time
async def test_a_node_that_recovers_before_the_second_try_is_made_shows_the_difference():
    fleet = Fleet(a_group(template=RDMA, max=2))
    without_rdma(fleet)
    await fleet.begin(NEEDS_RDMA, a_share("keeps-the-node", 1000), seconds=100)
    fleet.cloud.quota["t4"] = 1

    for is_cordoned in (True, False):
        fleet.as_user("PATCH", "/api/v1/nodes/t4-1", {"spec": {"unschedulable": is_cordoned}})
        await asyncio.sleep(300 if is_cordoned else 30)
    asked, fleet.cloud.quota["t4"] = len(fleet.targets), 2
    await asyncio.sleep(HOUR)

    assert (fleet.targets[asked:], fleet.cloud.nodes("t4")) == ([], ["t4-1"])
    assert "buying has stopped" in fleet.why_not_bought()


@pytest.mark.parametrize(("recovers", "running"), [(True, ["p"]), (False, [])])
@on_virtual_time
async def test_a_purchase_too_small_to_be_sure_of_a_zone_gets_one_second_try(recovers, running):
    fleet = Fleet(a_group(template={"zones": ZONES}, max=1))
    fleet.cloud.full_zones.add(ZONES[0])
    await fleet.begin(a_share("p", 9000, nodeSelector={ZONE: ZONES[0]}), seconds=30)

    if recovers:
        fleet.cloud.full_zones = set(ZONES[1:])
    await asyncio.sleep(HOUR)

    assert (fleet.running, fleet.targets) == (running, [1, 1])


@on_virtual_time
async def test_a_group_keeps_its_empty_nodes_until_the_machine_for_a_zone_has_come():
    fleet = Fleet(a_group(template={"zones": ZONES}, min=2))

    await fleet.begin(a_share("p", 9000, nodeSelector={ZONE: ZONES[2]}))

    assert (fleet.running, fleet.targets, len(fleet.cloud.nodes("t4"))) == (["p"], [3], 2)


@on_virtual_time
async def test_a_node_that_a_person_adds_in_another_zone_does_not_stop_purchases():
    fleet = Fleet(a_group(template={"zones": ZONES}, min=2))
    fleet.cloud.defects["t4"] = [Defect(never_registers=True)]
    await fleet.begin(a_share("p", 9000, nodeSelector={ZONE: ZONES[2]}), seconds=30)

    fleet.cloud.full_zones.add(ZONES[2])
    await fleet.cloud.resize("t4", 4)
    await asyncio.sleep(30)
    fleet.cloud.full_zones.clear()
    await asyncio.sleep(HOUR)

    assert fleet.running == ["p"]
