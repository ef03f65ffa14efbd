"""Gangs, quotas, reservations and the network with `stowage run`, under our own definitions and Koordinator's."""

import json
from importlib.resources import files

import pytest

from stowage.kube.api import ApiError
from stowage.sandbox.daemon import LOOPBACK, free_ports
from tests.batch.objects import (
    GPU,
    GROUP_LABEL,
    G,
    Q,
    S,
    a_network,
    a_pod_group,
    a_quota,
    a_reservation,
    cards,
    gathering,
    members,
    team,
    whole,
)
from tests.builders import a_config, a_group, a_share
from tests.integration.harness import NODES, PODS, by_name, events, eventually, read, refusal_of, running
from tests.integration.manifests import apply, define, path_of
from tests.integration.proxy import Proxy

OURS = "podgroups podgroups-x-k8s-io elasticquotas reservations clusternetworktopologies scheduleexplanations"


def ours(names=OURS):
    return [(files("stowage") / "crds" / f"{name}.yaml").read_text() for name in names.split()]


@pytest.fixture(params=["ours", "upstream"])
def definitions(request):
    if request.param == "ours":
        return ours()
    folder = request.getfixturevalue("test_data") / "crds" / "koordinator"
    theirs = [path for path in sorted(folder.glob("*.yaml")) if path.stem.rpartition("_")[2] in OURS.split()]
    return [*(path.read_text() for path in theirs), *ours("podgroups-x-k8s-io")]


async def status_of(sandbox, manifest, **wanted):
    async def matches():
        found = await read(sandbox, path_of(manifest))
        assert {key: found.get("status", {}).get(key) for key in wanted} == wanted
        return found

    return await eventually(matches)


async def names_running(sandbox, *wanted):
    async def matches():
        pods = await by_name(sandbox, PODS)
        assert {name for name, pod in pods.items() if pod["status"]["phase"] == "Running"} == set(wanted)
        return pods or None

    return await eventually(matches, timeout=60)


async def delete(sandbox, *manifests):
    for each in manifests:
        await sandbox.api.delete(path_of(each))


def names(pods):
    return [each["metadata"]["name"] for each in pods]


async def test_features_turn_on_when_their_definitions_appear(start_sandbox, start_stowage, definitions):
    sandbox = await start_sandbox()
    await apply(sandbox.api, cards("n", 8, labels={"spine": "s", "block": "b"}))
    address = f"{LOOPBACK}:{free_ports(1)[0]}"
    flags = "--components=scheduler,webhook", f"--webhook-listen={address}", f"--webhook-url=https://{address}"
    run = await start_stowage(sandbox.kubeconfig, "", *flags)
    await define(sandbox.api, *definitions)

    await two_gangs_do_not_deadlock(sandbox)
    await a_team_takes_back_its_share(sandbox)
    await a_reservation_keeps_its_cards_across_a_restart(sandbox, run)


async def two_gangs_do_not_deadlock(sandbox):
    first, second = a_pod_group("a", 6, annotations=gathering("BlockLayer")), a_pod_group("b", 6, "scheduling.x-k8s.io")
    broken = a_pod_group("broken", 1, annotations={f"{G}groups": "["})
    a = [whole(f"a-{at}", labels={GROUP_LABEL: "a"}) for at in range(6)]
    b = [whole(f"b-{at}", labels={"scheduling.x-k8s.io/pod-group": "b"}) for at in range(6)]
    question = {
        "apiVersion": "scheduling.koordinator.sh/v1alpha1",
        "kind": "ScheduleExplanation",
        "metadata": {"name": "why", "namespace": "default"},
        "spec": {"questionObjectReference": {"kind": "Pod", "name": "b-0"}},
    }
    await apply(sandbox.api, a_network(), first, second, broken)
    for group in (first, second):
        await status_of(sandbox, group, phase="Pending")
    network = await eventually(lambda: read(sandbox, path_of(a_network())))
    await eventually(lambda: has_status(sandbox, network))
    await apply(sandbox.api, *(pod for pair in zip(a, b, strict=True) for pod in pair), question)

    message = await refusal_of(sandbox, "b-0", containing="needs 6 pods at once, and 2 fit")
    await apply(sandbox.api, rest := whole("rest", 2))
    await names_running(sandbox, *names(a), "rest")
    await status_of(sandbox, first, phase="Running", running=6, scheduled=6)
    await status_of(sandbox, second, phase="Scheduling", running=0)
    assert "default/b-2 does not" in message
    assert "Gang default/b" in (await status_of(sandbox, question, schedulable=False))["status"]["failedMessage"]
    assert [each["regarding"]["name"] for each in await eventually(lambda: events(sandbox, "Invalid"))] == ["broken"]
    details = (await read(sandbox, path_of(network)))["status"]["detailStatus"]
    assert [(each["topologyInfo"]["topologyName"], each["nodeNum"]) for each in details] == [
        ("", 1),
        ("s", 1),
        ("b", 1),
    ]

    for pod in a:
        await sandbox.api.patch(f"{path_of(pod)}/status", {"status": {"phase": "Succeeded"}})
    await names_running(sandbox, *names(b), "rest")
    await status_of(sandbox, first, phase="Finished", succeeded=6)
    await delete(sandbox, *a, *b, rest, question)
    await names_running(sandbox)


async def has_status(sandbox, manifest):
    return bool((await read(sandbox, path_of(manifest))).get("status"))


async def a_team_takes_back_its_share(sandbox):
    a, b = a_quota("a", 4, 5), a_quota("b", 1, 5)
    with pytest.raises(ApiError, match=f"the min of {GPU}, 3, is above its max, 2"):
        await apply(sandbox.api, a_quota("bad", 3, 2))
    await apply(sandbox.api, a, b, other := whole("other", 3))
    stored = await status_of(sandbox, b, used={GPU: "0"})
    assert stored["metadata"]["labels"][f"{Q}parent"] == "koordinator-root-quota"
    await apply(sandbox.api, *team("a", 6))
    await running(sandbox, 6)

    await apply(sandbox.api, *team("b", 1))

    await status_of(sandbox, b, used={GPU: "1"})
    assert json.loads((await status_of(sandbox, a, used={GPU: "4"}))["metadata"]["annotations"][f"{Q}runtime"]) == {
        GPU: "4"
    }
    await eventually(lambda: events(sandbox, "Preempted"))
    await refusal_of(sandbox, "a-5", containing="quota a's")
    with pytest.raises(ApiError, match="pods are still labelled"):
        await delete(sandbox, b)

    # A limit changes in place.
    await sandbox.api.patch(path_of(a), {"spec": {"max": {GPU: "4"}}})
    await delete(sandbox, other)
    await refusal_of(sandbox, "a-5", containing="quota a's")
    await sandbox.api.patch(path_of(a), {"spec": {"max": {GPU: "8"}}})
    await status_of(sandbox, a, used={GPU: "5"})
    assert len(await events(sandbox, "Preempted")) == 1
    await sandbox.api.delete(PODS)
    await names_running(sandbox)


async def a_reservation_keeps_its_cards_across_a_restart(sandbox, run):
    kept, brief = a_reservation("r", whole("like", 7)), a_reservation("brief", whole("like", 9), ttl="3s")
    await apply(sandbox.api, kept, brief)
    held = (await status_of(sandbox, kept, phase="Available", nodeName="n"))["metadata"]["annotations"]
    reserved = {card["id"] for card in json.loads(held["stowage.dev/reserved-cards"])["cards"]}

    run.kill()
    await apply(sandbox.api, whole("x"), whole("y"))
    run.start()
    await refusal_of(sandbox, "y")
    given = (await names_running(sandbox, "x"))["x"]["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"]
    assert (len(reserved), given.split(",")[0] in reserved) == (7, False)

    await apply(sandbox.api, a_share("owner", 1000, labels={"app": "r"}))
    pods = await names_running(sandbox, "x", "y", "owner")
    assert json.loads(pods["owner"]["metadata"]["annotations"][f"{S}reservation-allocated"])["name"] == "r"
    assert (await status_of(sandbox, kept, phase="Succeeded"))["status"]["currentOwners"][0]["name"] == "owner"
    assert (await status_of(sandbox, brief, phase="Failed"))["status"]["conditions"][-1]["reason"] == "Expired"


async def test_a_gang_that_is_half_bound_is_finished_or_released(start_sandbox, start_stowage, tmp_path):
    sandbox = await start_sandbox()
    pools = {"m": "whole", "n": "doomed"}
    await apply(sandbox.api, *(cards(name, 3, labels={"for": gang}) for name, gang in pools.items()))
    timeout = {f"{G}waiting-time": "1s"}
    gangs = [pod for gang in pools.values() for pod in members(gang, 3, notes=timeout, nodeSelector={"for": gang})]
    async with Proxy(sandbox.kubeconfig, tmp_path) as proxy:
        run = await start_stowage(proxy.kubeconfig)
        stuck = [proxy.hold(f"PATCH {PODS}/{gang}-2") for gang in pools.values()]
        await apply(sandbox.api, *gangs)
        await names_running(sandbox, "whole-0", "whole-1", "doomed-0", "doomed-1")
        assert all(each.hits for each in stuck)
        run.kill()

    # An older and more important pod wants the last card of one, and the other's node is closed.
    await apply(
        sandbox.api,
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 9,
            "preemptionPolicy": "Never",
        },
    )
    await apply(sandbox.api, whole("rival", priorityClassName="high"))
    await sandbox.api.patch(f"{NODES}/n", {"spec": {"unschedulable": True}})
    await start_stowage(sandbox.kubeconfig)

    pods = await names_running(sandbox, "whole-0", "whole-1", "whole-2")
    assert {pods[f"whole-{at}"]["metadata"]["labels"][f"{S}bind-gang-member-count"] for at in range(3)} == {"3"}
    assert {each["regarding"]["name"] for each in await eventually(lambda: events(sandbox, "GangTimeout"))} <= {
        "doomed-0",
        "doomed-1",
    }


async def test_nodes_come_for_a_whole_gang_and_for_a_reservation(start_sandbox, start_stowage):
    config = a_config(a_group(max=4), cloud={"provider": "sandbox"})
    sandbox = await start_sandbox(config)
    await define(sandbox.api, *ours("reservations"))
    await start_stowage(sandbox.kubeconfig, config)
    handed_over = whole("handed", schedulerName="other", labels={f"{S}scheduler-name": "stowage"})
    handed_away = whole("away", labels={f"{S}scheduler-name": "other"})

    await apply(
        sandbox.api,
        *members("big", 5),
        *members("g", 2),
        reservation := a_reservation("r", whole("like")),
        handed_over,
        handed_away,
    )

    await names_running(sandbox, "g-0", "g-1", "handed")
    await status_of(sandbox, reservation, phase="Available")
    await refusal_of(sandbox, "big-0", containing="of the 5 would have one")
    assert len(await by_name(sandbox, NODES)) == 4
