"""Allocating claims under the real controllers, on virtual time. No device may be given out twice at any moment."""

import asyncio
import random
from contextlib import suppress

import pytest

from stowage.kube.api import ApiError
from stowage.simulation.connection import send_after
from stowage.simulation.node.dra import FINALIZER, ROOT, overcommitments
from stowage.simulation.world import World
from tests.support.builders import a_config, a_container, a_deployment, a_pod
from tests.support.dra_objects import (
    HAMI,
    a_dra_group,
    a_named_claim,
    a_template,
    claiming,
    partition,
    share_of,
    sharing,
)
from tests.support.queue_objects import DRIVER
from tests.support.simulated import cordon_for_a_moment, on_virtual_time

ROOTS = {"Pod": "/api/v1", "Deployment": "/apis/apps/v1"}
CLAIMS = f"{ROOT}/namespaces/default/resourceclaims"


class Cluster(World):
    @classmethod
    async def of(cls, group, *objects):
        autoscaler = {"scaleDown": {"unneededFor": "30s"}}
        self = cls(a_config(group, cloud={"provider": "sandbox"}, autoscaler=autoscaler), random.Random(0))
        self.objects, self.clashes = self.server.objects, []
        self.server.changed["resourceclaims"].connect(self._audit)
        await self.start()
        self.create(*objects)
        self.start_replica()
        await asyncio.sleep(10)
        return self

    def create(self, *objects):
        for each in objects:
            self.as_user("POST", f"{ROOTS.get(each['kind'], ROOT)}/namespaces/default/{each['kind'].lower()}s", each)

    def claim_of(self, pod):
        return next(each for key, each in self.objects["resourceclaims"].items() if key.startswith(f"default/{pod}-"))

    def result_of(self, pod):
        return self.claim_of(pod)["status"]["allocation"]["devices"]["results"][0]

    async def running_after(self, seconds, *, may_clash=False):
        await asyncio.sleep(seconds)
        assert (self.kubelet.violations, self.loop.errors, [] if may_clash else self.clashes) == ([], [], [])
        pods = (each for each in self.objects["pods"].values() if each["status"]["phase"] == "Running")
        return {each["metadata"]["name"]: each["spec"]["nodeName"] for each in pods}

    def at_first(self, step, strike):
        """Hand `strike` the leader's next write of that step, in place of sending it."""
        strikes = [strike]

        def intercept(method, path, send):
            kind = "binding" if path.endswith("/binding") else "status" if path.endswith("/status") else "finalizer"
            is_due = strikes and method != "GET" and kind == step and ("/resourceclaims/" in path or kind == "binding")
            return strikes.pop()(send) if is_due else None

        self.leader.network.interceptors.append(intercept)

    def fail_over(self):
        (leader := self.leader).crash()
        self.replicas.remove(leader)
        self.start_replica()

    def _audit(self, _):
        self.clashes += overcommitments(
            self.objects["resourceclaims"].values(), self.objects["resourceslices"].values()
        )


def fixed(nodes=1, cards=1):
    return a_dra_group(driver=DRIVER, cards=cards, min=nodes, max=nodes)


@pytest.mark.parametrize(
    ("group", "request_"),
    [
        (a_dra_group(), share_of("5Gi", HAMI, cores="30")),
        (a_dra_group(driver=DRIVER, model="A100", memory_mib=40960, mode="mig"), partition("2g.10gb")),
    ],
    ids=["shares", "partitions"],
)
@on_virtual_time
async def test_nine_pods_buy_three_nodes_that_go_when_they_do(group, request_):
    cluster = await Cluster.of(group, a_template("t", request_), a_deployment(claiming("app", "t"), 9))

    assert len(await cluster.running_after(120)) == 9
    assert [each.argument for each in cluster.cloud.requests] == [3]

    cluster.as_user("DELETE", "/apis/apps/v1/namespaces/default/deployments/app")
    await cluster.running_after(300)
    assert (cluster.objects["nodes"], cluster.objects["resourceclaims"]) == ({}, {})


@pytest.mark.parametrize("step", ["finalizer", "status", "binding"])
@pytest.mark.parametrize("fault", ["lost reply", "late", "late after a crash", "crash", "late after its pod has gone"])
@on_virtual_time
async def test_a_device_goes_to_one_pod_whatever_becomes_of_a_write(step, fault):
    cluster = await Cluster.of(fixed(), a_template("t"))

    async def strike(send):
        with suppress(ApiError):
            send() if fault in ("lost reply", "crash") else send_after(40, send).add_done_callback(
                lambda it: it.exception()
            )
        cluster.create(claiming("second", "t", priorityClassName="high", preemptionPolicy="Never"))
        if "gone" in fault:
            cluster.as_user("DELETE", "/api/v1/namespaces/default/pods/first")
        if "crash" in fault:
            cluster.fail_over()
        await asyncio.sleep(1)
        raise ApiError(0, "the request timed out")

    cluster.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})
    cluster.at_first(step, strike)
    cluster.create(claiming("first", "t"))

    assert len(await cluster.running_after(120)) == 1
    assert "default/second" in cluster.objects["pods"]


@on_virtual_time
async def test_an_allocation_that_has_become_useless_is_cleared():
    cluster = await Cluster.of(fixed(nodes=2), a_template("t"))

    async def cordon(_send):
        cluster.as_user("PATCH", "/api/v1/nodes/dra-1", {"spec": {"unschedulable": True}})
        raise ApiError(500, "the Binding failed")

    cluster.at_first("binding", cordon)
    cluster.create(claiming("p", "t"))

    assert await cluster.running_after(30) == {"p": "dra-2"}


@pytest.mark.parametrize(("refused", "seconds"), [(False, 20), (True, 1)], ids=["being decided", "tried again"])
@on_virtual_time
async def test_our_pod_gives_way_if_another_scheduler_chose_the_same_device(refused, seconds):
    cluster = await Cluster.of(
        fixed(cards=2), a_template("t"), claiming("theirs", "t", schedulerName="default-scheduler")
    )
    if refused:
        condition = {"type": "PodScheduled", "status": "False", "message": "no room"}
        cluster.as_user(
            "PATCH", "/api/v1/namespaces/default/pods/theirs/status", {"status": {"conditions": [condition]}}
        )

    cluster.create(claiming("ours", "t"))
    await asyncio.sleep(seconds)
    taken, theirs = cluster.claim_of("ours")["status"]["allocation"], cluster.claim_of("theirs")["metadata"]["name"]
    cluster.as_user("PATCH", f"{CLAIMS}/{theirs}/status", {"status": {"allocation": taken}})

    assert await cluster.running_after(10, may_clash=True) == {"ours": "dra-1"}
    assert {cluster.result_of(pod)["device"] for pod in ("ours", "theirs")} == {"gpu-0", "gpu-1"}


@pytest.mark.parametrize(
    ("selector", "seconds"), [({"agentpool": "other"}, 2), ({}, 60)], ids=["elsewhere", "forgotten"]
)
@on_virtual_time
async def test_another_schedulers_pod_holds_ours_up_only_where_it_could_run_and_only_so_long(selector, seconds):
    theirs = claiming("theirs", "t", schedulerName="nobody", nodeSelector=selector)
    cluster = await Cluster.of(fixed(), a_template("t"), theirs)

    cluster.create(claiming("ours", "t"))

    assert await cluster.running_after(seconds) == {"ours": "dra-1"}


async def waiting_for_a_device():
    cluster = await Cluster.of(fixed(), a_template("t"))
    (published,) = cluster.objects["resourceslices"].values()
    device = published["spec"]["devices"][0] | {
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Failed"],
    }
    cluster.as_user("PATCH", f"{ROOT}/resourceslices/{published['metadata']['name']}", {"spec": {"devices": [device]}})
    cluster.create(claiming("p", "t"))
    assert await cluster.running_after(30) == {}
    return cluster


@on_virtual_time
async def test_a_pod_waits_for_its_device_though_its_node_is_out_of_service_for_a_moment():
    cluster = await waiting_for_a_device()

    await cordon_for_a_moment(cluster, "dra-1")

    assert await cluster.running_after(30) == {}


@pytest.mark.parametrize(("reported", "seconds"), [("Attached", 5), ("Failed", 5), ("", 620)])
@on_virtual_time
async def test_a_pod_is_bound_only_once_its_binding_conditions_are_met(reported, seconds):
    cluster, cleared = await waiting_for_a_device(), []

    cluster.server.changed["resourceclaims"].connect(
        lambda change: cleared.append("allocation" not in change.after["status"])
    )
    status = {key: cluster.result_of("p")[key] for key in ("driver", "pool", "device")}
    status["conditions"] = [{"type": reported, "status": "True"}]
    cluster.as_user(
        "PATCH", f"{CLAIMS}/{cluster.claim_of('p')['metadata']['name']}/status", {"status": {"devices": [status]}}
    )

    assert (bool(await cluster.running_after(seconds)), any(cleared)) == (
        reported == "Attached",
        reported != "Attached",
    )


@on_virtual_time
async def test_a_claim_is_made_for_a_resource_that_a_class_serves():
    pod = a_pod("p", a_container("side"), a_container(gpu=2), initContainers=[a_container("init", gpu=2)])
    cluster = await Cluster.of(fixed(cards=2), pod)

    assert await cluster.running_after(1) == {"p": "dra-1"}
    mappings = cluster.objects["pods"]["default/p"]["status"]["extendedResourceClaimStatus"]["requestMappings"]
    assert {it["containerName"]: it["requestName"] for it in mappings} == dict.fromkeys(
        ("init", "main"), "container-2-request-0"
    )
    assert cluster.claim_of("p")["metadata"]["finalizers"] == [FINALIZER]


@on_virtual_time
async def test_pods_wait_for_the_claim_that_they_share_and_then_all_reserve_it():
    cluster = await Cluster.of(fixed(nodes=2), a_deployment(sharing("app", "c"), 3))
    assert await cluster.running_after(5) == {}

    cluster.create(a_named_claim("c"))

    assert list((await cluster.running_after(5)).values()) == ["dra-1"] * 3
    assert len(cluster.objects["resourceclaims"]["default/c"]["status"]["reservedFor"]) == 3


@on_virtual_time
async def test_one_victim_is_enough_though_its_claim_outlasts_it():
    cluster = await Cluster.of(fixed(nodes=2), a_template("t"), claiming("x", "t"), claiming("y", "t"))
    cluster.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})

    cluster.create(claiming("p", "t", priorityClassName="high"))

    assert await cluster.running_after(30) == {"p": "dra-1", "y": "dra-2"}


@on_virtual_time
async def test_pods_that_share_a_claim_all_wait_for_the_victim_of_the_first():
    cluster = await Cluster.of(fixed(), a_template("t"), claiming("x", "t"), a_named_claim("c"))
    cluster.kubelet.termination_seconds = 20
    cluster.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})

    cluster.create(*(sharing(name, "c", priorityClassName="high") for name in "pq"))

    assert await cluster.running_after(10) == {"x": "dra-1"}
    assert "other pods still use" in cluster.objects["pods"]["default/q"]["status"]["conditions"][0]["message"]
    assert await cluster.running_after(20) == {"p": "dra-1", "q": "dra-1"}


@on_virtual_time
async def test_a_node_is_drained_by_claims_made_anew():
    cluster = await Cluster.of(a_dra_group(), a_template("t", share_of("5Gi", HAMI, cores="0")))
    cluster.create(*(a_deployment(claiming(name, "t"), 2) for name in "abc"))
    assert len(set((await cluster.running_after(120)).values())) == 2

    for name in "abc":
        cluster.as_user("PATCH", f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": 1}})
    assert len(set((await cluster.running_after(5)).values())) == 2

    running = await cluster.running_after(400)
    assert (len(running), len(cluster.objects["nodes"]), len(cluster.objects["resourceclaims"])) == (3, 1, 3)


@on_virtual_time
async def test_the_successors_of_victims_that_shared_a_claim_leave_its_devices_to_the_preemptor():
    service = a_deployment(sharing("service", "shared"), 3)
    cluster = await Cluster.of(a_dra_group(min=1, max=1), a_named_claim("shared", share_of("9Gi", HAMI)), service)
    cluster.kubelet.termination_seconds = 5
    cluster.as_user("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "high"}, "value": 9})
    assert len(await cluster.running_after(10)) == 3

    cluster.create(a_template("own", share_of("9Gi", HAMI)), claiming("important", "own", priorityClassName="high"))

    assert list(await cluster.running_after(60)) == ["important"]
