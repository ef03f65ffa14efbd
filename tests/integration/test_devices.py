"""Every kind of device, through the API server to a simulated plugin that checks what was written."""

import asyncio
import json
from contextlib import suppress
from importlib.resources import files

import yaml

import stowage
from stowage.formats.koordinator.cpus import TOPOLOGIES
from stowage.formats.koordinator.device import DEVICES
from stowage.kube.api import ApiError
from tests.builders import a_config, a_deployment
from tests.devices.hardware import ALLOCATED, GEOMETRIES, STATUS, a_koordinator_node, a_topology, gpus, nics, pinned
from tests.devices.test_koordinator import SAME_SWITCH, minors
from tests.devices.test_vendors import GROUPS
from tests.integration.harness import NODES, by_name, create, eventually, refusal_of, running
from tests.integration.test_run import purchases
from tests.rules.objects import with_metadata


async def define(sandbox, plural, path):
    definition = yaml.safe_load(files("stowage").joinpath(f"crds/{plural}.yaml").read_text())
    await sandbox.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

    async def is_served():
        with suppress(ApiError):
            return await sandbox.api.get(path)
        return False

    await eventually(is_served)


def in_group(name, pod):
    return with_metadata(pod, name=name) | {"spec": pod["spec"] | {"nodeSelector": {"agentpool": name}}}


async def test_each_vendor_scales_from_zero_and_its_plugin_serves_every_pod(start_sandbox, start_stowage):
    kinds = {name.lower().replace(" ", "-"): case for name, case in GROUPS.items()}
    groups = [
        {"name": name, "max": 2, "nodeSelector": {"agentpool": name}, "template": {"gpus": cards}}
        for name, (cards, *_) in kinds.items()
    ]
    config = a_config(*groups, cloud={"provider": "sandbox"}, hami={"knownMigGeometries": GEOMETRIES})
    sandbox = await start_sandbox(config)
    await define(sandbox, "devices", DEVICES)
    await define(sandbox, "noderesourcetopologies", TOPOLOGIES)
    await start_stowage(sandbox.kubeconfig, config)

    # Each node is filled to the last, so a pod that is given a taken piece is caught.
    await create(sandbox, *(a_deployment(in_group(name, pod), each) for name, (_, pod, each, _) in kinds.items()))
    total = sum(each for _, _, each, _ in kinds.values())
    await running(sandbox, total, timeout=120)

    assert (sorted(purchases(sandbox)), len(sandbox.kubelet.served)) == (sorted((name, 1) for name in kinds), total)
    nodes = (await by_name(sandbox, NODES)).values()
    assert not [key for node in nodes for key in node["metadata"].get("annotations", {}) if key.endswith(".lock")]
    probes = [in_group(name, pod) for name, (_, pod, _, _) in kinds.items()]
    # In a thread, because it asks the cloud, which this loop serves.
    fits = stowage.capacity(await asyncio.to_thread(stowage.load, kubeconfig=sandbox.kubeconfig), probes).fits
    assert [(fit.placeable, fit.after_scale_up) for fit in fits] == [(0, each) for _, _, each, _ in kinds.values()]

    # A node's devices and its topology may each come after the pods that need them.
    node, device = a_koordinator_node(*gpus(), *nics(1, 3), name="rdma")
    await create(sandbox, node, *(pinned(name, SAME_SWITCH, cpu=4, gpu=2, rdma=100) for name in "ab"))
    await refusal_of(sandbox, "a", containing="has not registered the cards")
    await sandbox.api.create(DEVICES, device)
    await sandbox.api.create(TOPOLOGIES, a_topology("rdma", "SingleNUMANodePodLevel"))
    pods = await running(sandbox, total + 2)

    written = [pods[name]["metadata"]["annotations"] for name in "ab"]
    given = sorted(
        (minors(it), minors(it, "rdma"), json.loads(it[STATUS])["cpuset"]) for it in written if ALLOCATED in it
    )
    assert given == [([2, 3], [0], "0-3"), ([6, 7], [1], "8-11")]
