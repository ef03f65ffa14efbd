"""Getting volumes made before their pod is bound: the real controllers, on virtual time."""

import asyncio
import random

from stowage.simulation.volumes import Provisioner
from tests.support.builders import a_group, a_share
from tests.support.objects import a_claim
from tests.support.simulated import Cluster, cordon_for_a_moment, on_virtual_time


async def waiting_for_a_volume(**provisioner):
    cluster = await Cluster.of(a_group(min=1, max=1))
    Provisioner(cluster, random.Random(0), seconds=100, **provisioner)
    cluster.as_user("POST", "/api/v1/namespaces/default/persistentvolumeclaims", a_claim("data"))
    cluster.create(a_share("p", 1000, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
    await asyncio.sleep(5)
    return cluster


@on_virtual_time
async def test_a_pod_waits_for_its_volume_though_its_node_is_out_of_service_for_a_moment():
    cluster = await waiting_for_a_volume()

    await cordon_for_a_moment(cluster, "t4-1")
    await asyncio.sleep(30)
    assert cluster.running() == set()
    await asyncio.sleep(100)

    assert cluster.running() == {"p"}


@on_virtual_time
async def test_a_pod_whose_volume_cannot_be_made_is_told_so_and_stays_pending():
    cluster = await waiting_for_a_volume(failure_rate=1)

    await asyncio.sleep(300)

    assert cluster.running() == set()
    assert any("no volume could be made for claim default/data on t4-1" in line for line in cluster.story.lines())
