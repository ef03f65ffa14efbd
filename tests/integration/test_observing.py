"""The live page, the metrics and reports of real load, on a real API server."""

import time
from contextlib import suppress
from importlib.resources import files

import aiohttp
import yaml
from playwright.async_api import expect

from stowage.formats import usage
from stowage.formats.objects.wire import timestamp
from stowage.kube.api import ApiError
from tests.browser import browsing
from tests.builders import a_config, a_container, a_group, a_node, a_pod, a_share, on
from tests.integration.harness import PODS, create, eventually, read, refusal_of, running
from tests.integration.test_run import scaling
from tests.report.test_series import samples

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


async def get(url, **options):
    async with aiohttp.ClientSession() as client, client.get(url, **options) as reply:
        return reply.status, await reply.text()


async def scraped(run, name):
    return samples((await get(f"{run.url}/metrics"))[1]).get(name, {})


async def until_scraped(run, name, want):
    async def check():
        assert await scraped(run, name) == want

    await eventually(check)


async def test_the_page_and_the_metrics_follow_the_cluster(start_sandbox, start_stowage):
    config = scaling(a_group(price=0.5))
    sandbox = await start_sandbox(config)
    run = await start_stowage(sandbox.kubeconfig, config, elect=True)
    standby = await start_stowage(sandbox.kubeconfig, config, elect=True, until="waiting for the lease")

    async with browsing() as tab:
        await tab.goto(run.page_url)
        await create(sandbox, a_share("chat", 9000), a_share("giant", 99000))
        await expect(tab.locator(".card .pod")).to_have_text("chat")
        await expect(tab.locator("#waiting")).to_contain_text("needs 99000 MiB")
        await expect(tab.locator("#scaling")).to_contain_text("t4: 0 → 1 node")
        assert {url.removeprefix(run.page_url) for url in tab.requested} == {"/", "/figures"}

        await running(sandbox, 1)
        await until_scraped(run, "stowage_pending_pods_by_reason", {"reason=CardInsufficientMemory": 1})
        await until_scraped(run, "stowage_group_cost_per_hour", {"group=t4": 0.5})
        await until_scraped(run, "stowage_pod_wait_seconds_count", {"": 1})
        assert (await scraped(run, "stowage_schedule_seconds_count"))[""] >= 2
        assert list((await scraped(run, "hami_vgpu_memory_allocated_bytes")).values()) == [9000 << 20]
        assert "vGPUMemoryAllocated" in (await get(f"{run.url}/metrics?hami=legacy"))[1]
        assert "chat" not in (await get(f"{run.url}/metrics?hami=none"))[1]
        assert samples((await get(f"{run.url}/metrics?name[]=stowage_leader"))[1]) == {"stowage_leader": {"": 1}}
        assert (await get(f"{run.url}/metrics?hami=old"))[0] == 400
        assert (await get(f"{run.url}/figures"))[0] == 404
        assert (await get(f"{run.page_url}/figures", headers={"Host": "rebound.example"}))[0] == 403

        # A standby can be looked at, but its series would double every sum.
        assert (await scraped(standby, "stowage_leader"), await scraped(standby, "stowage_pool_nodes")) == ({"": 0}, {})
        await tab.goto(standby.page_url)
        await expect(tab.locator("#status")).to_contain_text("stands by")
        await expect(tab.locator("#waiting")).to_contain_text("needs 99000 MiB")
        standby.kill()

        for pod in ("chat", "giant"):
            await sandbox.api.delete(f"{PODS}/{pod}")
        for gone in ("stowage_pending_pods_by_reason", "hami_vgpu_memory_allocated_bytes", "hami_gpu_shared_count"):
            await until_scraped(run, gone, {})
        await expect(tab.locator("#status")).to_contain_text("Stowage does not answer")


def a_stand_in_for_metrics_server():
    """Its list of nodes, at its path, as a custom resource."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": "nodes.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "metrics.k8s.io",
            "scope": "Cluster",
            "names": {"plural": "nodes", "kind": "NodeMetrics"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


async def test_load_comes_from_agents_or_the_metrics_api_and_stale_figures_stop_nothing(start_sandbox, start_stowage):
    sandbox = await start_sandbox()
    for definition in (
        yaml.safe_load(files("stowage").joinpath("crds/nodemetrics.yaml").read_text()),
        a_stand_in_for_metrics_server(),
    ):
        await sandbox.api.create(DEFINITIONS, definition)

    async def publish(kind, node, **fields):
        async def created():
            with suppress(ApiError):
                body = {"apiVersion": kind[0], "kind": kind[1], "metadata": {"name": node}, **fields}
                return await sandbox.api.create(usage.PATHS[kind], body)
            return False

        await eventually(created)

    async def agent_says(cpu, age=0):
        status = {"updateTime": timestamp(time.time() - age), "nodeMetric": {"nodeUsage": {"resources": {"cpu": cpu}}}}
        await sandbox.api.patch(f"{usage.PATHS[usage.NODE_METRIC]}/a/status", {"status": status})

    await create(sandbox, a_node("a"), a_node("b"), on("a", a_pod("on-a"), owner=""), on("b", a_pod("on-b"), owner=""))
    await publish(usage.API_NODES, "b", timestamp=timestamp(time.time()), usage={"cpu": "3900m"})
    await publish(usage.NODE_METRIC, "a")
    await agent_says("3500m")
    run = await start_stowage(sandbox.kubeconfig, a_config(scheduler={"load": {"expiry": "10m"}}))
    await until_scraped(run, "stowage_nodes_without_usage", {"": 0})

    await create(sandbox, a_pod("first", a_container(cpu=1)))
    await refusal_of(sandbox, "first", containing="2 nodes: too busy")
    await agent_says("100m")
    await running(sandbox, 3)

    # The last word of a's agent is that it is busy, and that soon grows too old to believe.
    await agent_says("3500m", age=598)
    await until_scraped(run, "stowage_nodes_without_usage", {"": 1})
    await create(sandbox, a_pod("second", a_container(cpu=1)))
    await running(sandbox, 4)

    assert [(await read(sandbox, f"{PODS}/{pod}"))["spec"]["nodeName"] for pod in ("first", "second")] == ["a", "a"]
