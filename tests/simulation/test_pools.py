"""Buying on pools whose nodes are not quite what their templates say: the real controllers, on virtual time."""

import pytest

from stowage.simulation.cloud import Defect
from stowage.simulation.pools import Operator
from tests.support.autoscaled_fleet import NEEDS_RDMA, PRODUCT, RDMA, WHOLE, ZONES, Fleet, configured
from tests.support.batch_objects import members, whole
from tests.support.builders import a_container, a_deployment, a_group, a_pod, a_share
from tests.support.objects import ZONE, with_metadata
from tests.support.simulated import on_virtual_time

LATE = {  # Situation: (the template, what comes a minute and a half after the node, the pod).
    "a resource": (RDMA, {"resources": ["rdma/hca"]}, NEEDS_RDMA),
    "a label": ({"labels": PRODUCT}, {"labels": PRODUCT}, a_share("p", 9000, nodeSelector=PRODUCT)),
    "Cilium": (
        {"taints": [{"key": "node.cilium.io/agent-not-ready"}]},
        {"taints": ["node.cilium.io/agent-not-ready"]},
        a_share("p", 9000),
    ),
    "the end of a taint that nobody has declared": ({}, {"taints": ["example.com/warming-up"]}, a_share("p", 9000)),
}


@pytest.mark.parametrize(("template", "late", "pod"), LATE.values(), ids=LATE.keys())
@on_virtual_time
async def test_a_pod_waits_for_what_its_node_gets_late(template, late, pod):
    fleet = Fleet(a_group(template=template))
    Operator(fleet, "t4", 90, **late)

    await fleet.begin(pod)

    assert (fleet.running, fleet.targets) == (["p"], [1])


@on_virtual_time
async def test_other_pods_start_at_once_and_leave_the_room_of_one_that_waits():
    fleet = Fleet(a_group(template=RDMA, max=1))
    Operator(fleet, "t4", 90, resources=["rdma/hca"])

    await fleet.begin(NEEDS_RDMA, a_share("beside", 6000), seconds=100)
    assert fleet.running == ["beside"]
    await fleet.add(a_share("latecomer", 9000), seconds=100)

    assert fleet.running == ["beside", "p"]


@on_virtual_time
async def test_a_replacement_waits_for_what_its_node_gets_late():
    fleet = Fleet(a_group("dear", price=4, min=1, template=RDMA), a_group(template=RDMA))
    fleet.file.set(configured(a_group("dear", price=4, template=RDMA), a_group(template=RDMA)))
    Operator(fleet, "t4", 90, resources=["rdma/hca"])
    movable = with_metadata(NEEDS_RDMA, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"})

    await fleet.begin(a_deployment(movable, 1), seconds=400)

    assert ([pod["spec"]["nodeName"] for pod in fleet.pods.values()], fleet.targets) == (["t4-1"], [1])


SLICED = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "4"}
OTHER_PLUGINS = {  # Situation: (the machines, what Stowage is told, nodes for four pods of one `nvidia.com/gpu`).
    "whole cards labelled gpu=on": (a_group(shares=1, template={"labels": {"gpu": "on"}}), None, [1, 4]),
    "time-slicing that nobody has declared": (
        a_group(cards=4, shares=1, template={"labels": SLICED}),
        {"name": "t4", "max": 10, "instanceType": "g4dn.xlarge"},
        [1],
    ),
}


@pytest.mark.parametrize(("group", "told", "targets"), OTHER_PLUGINS.values(), ids=OTHER_PLUGINS.keys())
@on_virtual_time
async def test_a_node_of_nvidias_own_plugin_is_used_and_kept(group, told, targets):
    fleet = Fleet(group, told=told)

    await fleet.begin(a_pod("p", WHOLE))
    await fleet.add(*(a_pod(name, WHOLE) for name in "qrs"), seconds=600)

    assert (fleet.running, [each.argument for each in fleet.cloud.requests]) == (list("pqrs"), targets)


@on_virtual_time
async def test_a_node_that_has_lost_a_card_is_followed_by_another():
    fleet = Fleet(a_group(cards=8))
    fleet.cloud.defects["t4"] = [Defect(missing_cards=1)]

    await fleet.begin(a_pod("p", a_container(gpu=8)))

    assert (fleet.running, fleet.cloud.nodes("t4")) == (["p"], ["t4-2"])


IN_A_ZONE = {"nodeSelector": {ZONE: ZONES[2]}}
ZONAL_PURCHASES = {  # Situation: (objects, the machines that are ordered).
    "a pod that buys nothing fits on a machine of another zone": (
        [a_pod("p", a_container(gpu=1, cpu=3), **IN_A_ZONE), a_pod("no-gpu", a_container(cpu=3))],
        3,
    ),
    "a gang beside a pod that needs a zone": ([*members("g", 2), whole("p", **IN_A_ZONE)], 3),
    "a gang that needs a zone": (members("g", 2, **IN_A_ZONE), 6),
}


@pytest.mark.parametrize(("objects", "machines"), ZONAL_PURCHASES.values(), ids=ZONAL_PURCHASES.keys())
@on_virtual_time
async def test_as_many_machines_are_ordered_as_make_sure_of_a_zone(objects, machines):
    fleet = Fleet(a_group(template={"zones": ZONES}))

    await fleet.begin(*objects)

    assert fleet.targets == [machines]
    assert fleet.running == sorted(fleet.pods)
