"""Where free amounts do not tell all, the count is still what a plan for many copies would place."""

import pytest

import stowage
from tests.batch.objects import a_reservation
from tests.builders import a_card, a_container, a_deployment, a_node, a_pod, a_share
from tests.devices import hardware
from tests.devices.hardware import A100_PROFILES, a_koordinator_node, a_topology, an_a100

MIG = [a_node(name, an_a100(name, migProfiles=A100_PROFILES)) for name in "ab"]
ONE_NUMA_NODE = [*a_koordinator_node(), a_topology(policy="SingleNUMANodePodLevel")]
KEPT = [a_node("n", a_card("c")), a_reservation("kept", a_share("like", 9000), node="n")]

CASES = {  # Situation: (objects, the pod, how many).
    "MIG gives a whole profile": (MIG, a_share("p", 5000), 6),
    "Ascend gives a whole template": ([hardware.an_ascend_node(npus=2)], hardware.npus(memory=9000), 4),
    "AMD counts cores in compute units": ([hardware.an_amd_node()], hardware.amd(gpu=1, gpumem=1000, gpucores=30), 3),
    "adapters run out before cards": (
        a_koordinator_node(*hardware.gpus(), *hardware.nics(0, 1, 2)),
        hardware.koord(gpu=1, rdma=100),
        3,
    ),
    "CPUs must be in one zone": (ONE_NUMA_NODE, a_pod("p", a_container(cpu=5, memory="1Gi")), 2),
    "pinned CPUs": ([*a_koordinator_node(), a_topology()], hardware.pinned(cpu=4, memory="1Gi"), 4),
    "room is reserved": (KEPT, a_share("p", 3000), 2),
}


@pytest.mark.parametrize(("objects", "pod", "pods"), CASES.values(), ids=CASES.keys())
def test_the_count_is_what_a_plan_places(load, count, objects, pod, pods):
    planned = stowage.plan(load(*objects, a_deployment(pod, replicas=10)))

    assert count(pod, *objects)["placeable"] == len(planned.placements) == pods
