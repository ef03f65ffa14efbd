"""Services stay up, and jobs keep their pods, while their node is removed."""

import asyncio
from datetime import UTC, datetime

import pytest

from tests.support.simulated import APPS, Fleet, a_job, a_service, on_virtual_time

WEB = f"{APPS}/deployments/web"


def a_budget(available):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": available}
    return "/apis/policy/v1/namespaces/default/poddisruptionbudgets", {"metadata": {"name": "web"}, "spec": spec}


PACES = {  # Situation: (workloads, the rules, the fewest that are ever ready).
    "one replica is surged": ([a_service(1)], [], 1),
    "also under a budget that lets none go": ([a_service(1), a_budget(1)], [], 1),
    "two go one by one": ([a_service(2)], [], 1),
    "eight go two at a time": ([a_service(8)], [], 6),
    "or as their budget allows": ([a_service(8), a_budget(7)], [], 7),
    "freely, only the limits on moves hold": ([a_service(8)], [{"move": "freely"}], 0),
}


@pytest.mark.parametrize(("workloads", "rules", "fewest"), PACES.values(), ids=PACES.keys())
@on_virtual_time
async def test_how_many_replicas_stay_ready(workloads, rules, fewest):
    limits = {"perNode": 10, "perWorkload": 10}
    fleet = await Fleet(disruption={"rules": rules}, rebalancer={"limits": limits}).start(*workloads)
    fleet.world.kubelet.ready_seconds, replicas = 200, len(fleet.pods())

    await asyncio.sleep(2000)

    assert (fleet.nodes(), min(fleet.ready_counts), len(fleet.pods(ready=True))) == (["t4-2"], fewest, replicas)
    assert (len(fleet.evicted), fleet.notes("ScaleDownFailed")) == (replicas, [])
    assert fleet.objects["deployments"]["default/web"]["metadata"]["generation"] == 1


@on_virtual_time
async def test_the_services_of_one_node_are_surged_side_by_side():
    fleet = await Fleet().start(a_service(1), a_service(1, "api"))

    await fleet.until(lambda: len(fleet.surged()) == 2)
    await fleet.until(lambda: fleet.nodes() == ["t4-2"])

    assert min(fleet.ready_counts) == 2


@on_virtual_time
async def test_a_surged_pod_stays_for_min_ready_seconds():
    fleet = await Fleet().start(a_service(1, minReadySeconds=100))
    await fleet.until(lambda: len(fleet.pods(ready=True)) == 2)

    await asyncio.sleep(95)
    assert fleet.evicted == []
    await fleet.until(lambda: fleet.evicted, seconds=10)


@on_virtual_time
async def test_a_node_goes_once_its_job_has_finished():
    fleet = await Fleet().start(a_job(1000))

    await asyncio.sleep(800)
    assert fleet.nodes() == ["t4-1", "t4-2"]
    await fleet.until(lambda: fleet.nodes() == ["t4-2"])
    assert fleet.evicted == []


@pytest.mark.parametrize("restart_after", [None, 100, 1200], ids=["no restart", "during the wait", "after the stop"])
@pytest.mark.parametrize("replicas", [1, 3])
@on_virtual_time
async def test_moves_stop_once_a_replacement_does_not_become_ready(replicas, restart_after):
    fleet = await Fleet().start(a_service(replicas))
    fleet.world.kubelet.ready_seconds = 1e6

    if restart_after:
        await asyncio.sleep(restart_after)
        await fleet.restart()
    await asyncio.sleep(3600)

    (note,) = fleet.notes("MovesStopped")
    assert ("No pod of ReplicaSet/web" in note, "ready" in note) == (True, True)
    assert (len(fleet.evicted), min(fleet.ready_counts)) == ((0, 1) if replicas == 1 else (1, 2))
    assert (fleet.surged(), len(fleet.pods()), len(fleet.nodes())) == ([], replicas, 2)
    assert not fleet.objects["nodes"]["t4-1"]["spec"]["taints"]


MID_SURGE = {  # Situation: (what the user does, how many pods are left in the end).
    "a rollout": (("PATCH", WEB, {"spec": {"template": {"metadata": {"annotations": {"v": "2"}}}}}), 1),
    "it is scaled to nothing": (("PATCH", WEB, {"spec": {"replicas": 0}}), 0),
    "it is scaled up": (("PATCH", WEB, {"spec": {"replicas": 3}}), 3),
    "it is deleted": (("DELETE", WEB), 0),
    "nothing": (("GET", WEB), 1),
}


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize(("request_", "left"), MID_SURGE.values(), ids=MID_SURGE.keys())
@on_virtual_time
async def test_nothing_in_the_middle_of_a_surge_leaves_a_stray_pod(request_, left, crashes):
    fleet = await Fleet().start(a_service(1))
    await fleet.until(fleet.surged)

    fleet.world.as_user(*request_)
    if crashes:
        await fleet.restart()
    await asyncio.sleep(900)

    assert (fleet.surged(), len(fleet.pods(ready=True)), fleet.nodes()) == ([], left, ["t4-2"])
    assert min(fleet.ready_counts) == min(left, 1)


@on_virtual_time
async def test_a_surged_pod_is_deleted_with_its_deployment_even_if_stowage_is_not_running():
    fleet = await Fleet().start(a_service(1))
    await fleet.until(fleet.surged)

    fleet.world.replicas.pop().crash()
    fleet.world.as_user("DELETE", WEB)

    await fleet.until(lambda: not fleet.pods(), seconds=5)


@on_virtual_time
async def test_the_label_of_a_surge_that_is_copied_into_a_template_is_no_surge():
    path, deployment = a_service(1)
    template = deployment["spec"]["template"]["metadata"]
    template["labels"] = template["labels"] | {"stowage.dev/surged": "copied"}
    fleet = await Fleet(autoscaler={"paused": True}).start()

    fleet.world.as_user("POST", path, deployment)
    await asyncio.sleep(1)

    (pod,) = fleet.pods()
    assert pod["metadata"]["labels"].items() >= template["labels"].items()


OBSTACLES = {  # Situation: (the resource, its object's spec, words of the event).
    "a quota": ("resourcequotas", {"hard": {"pods": "1"}}, "as when a ResourceQuota is used up"),
    "a Service that would lose the pod": ("services", None, "Service it selects it by its template's hash"),
}


@pytest.mark.parametrize(("plural", "spec", "words"), OBSTACLES.values(), ids=OBSTACLES.keys())
@on_virtual_time
async def test_a_pod_that_cannot_be_surged_after_all_stays(plural, spec, words):
    fleet = await Fleet().start(a_service(1))
    (pod,) = fleet.pods()
    obstacle = {"metadata": {"name": "it"}, "spec": spec or {"selector": pod["metadata"]["labels"]}}
    fleet.world.as_user("POST", f"/api/v1/namespaces/default/{plural}", obstacle)

    await asyncio.sleep(1800)

    (after,), (note,) = fleet.pods(ready=True), fleet.notes("MovesStopped")
    assert words in note
    assert all(after["metadata"][key] == pod["metadata"][key] for key in ("uid", "labels", "ownerReferences"))


@on_virtual_time
async def test_a_watch_that_is_behind_does_not_cost_the_last_ready_replica():
    fleet = await Fleet().start(a_service(2))
    await asyncio.sleep(25)
    fleet.world.leader.network.stalled_until["pods"] = fleet.world.loop.time() + 60
    lost = fleet.pods()[1]["metadata"]["name"]
    not_ready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    fleet.world.as_user("PATCH", f"/api/v1/namespaces/default/pods/{lost}/status", not_ready)

    await fleet.until(lambda: fleet.nodes() == ["t4-2"])

    assert min(fleet.ready_counts) == 1


@on_virtual_time
async def test_a_replica_stays_while_the_other_is_about_to_lose_its_machine():
    fleet = await Fleet().start(a_service(2))
    await fleet.until(lambda: fleet.evicted)
    fleet.world.cloud.add_by_hand("t4")
    await fleet.until(lambda: any(each["spec"].get("nodeName") == "t4-2" for each in fleet.pods()))

    fleet.patch_node("t4-2", status={"conditions": [{"type": "PreemptionScheduled", "status": "True"}]})
    await asyncio.sleep(600)

    assert len(fleet.evicted) == 1


@on_virtual_time
async def test_pods_move_when_the_window_opens():
    fleet = await Fleet(disruption={"windows": [{"from": "01:00", "to": "02:00"}]}).start(a_service(2))

    await fleet.until(lambda: fleet.evicted, seconds=7200)

    assert datetime.fromtimestamp(fleet.world.clock.now(), UTC).strftime("%H:%M") == "01:00"


@on_virtual_time
async def test_a_move_is_over_if_its_replacement_came_and_went_under_the_last_leader():
    fleet = await Fleet().start(a_service(2))
    jobs = fleet.objects["podmigrationjobs"]
    await fleet.until(lambda: any("podRef" in each.get("status", {}) for each in jobs.values()))
    name, job = next((name, each) for name, each in jobs.items() if "podRef" in each.get("status", {}))

    fleet.world.as_user("DELETE", f"/api/v1/namespaces/default/pods/{job['status']['podRef']['name']}")
    await fleet.restart(after=0)
    await asyncio.sleep(30)

    assert jobs[name]["status"]["phase"] == "Succeeded"
