"""What the controllers ask of the planners when a node arrives or a drain begins."""

import pytest

from stowage.engine.cluster import Cluster
from stowage.model.pod import Purpose
from stowage.planning import pipeline
from stowage.planning.promises import keep_promises
from stowage.planning.scale_down import reserve, reserve_onto
from tests.builders import a_budget, a_config
from tests.scaling.world import A10, HOSTNAME, T4, a_used_node, shares, spread_over

CONFIG = a_config(T4, A10)
OLD = [each for name in "ab" for each in a_used_node(name, [12000], pod={"labels": {"app": "web"}})]


def arrived(*cards, **more):
    return a_used_node("new", *cards, group="a10", card_mib=24000, **more)


def test_a_replacement_holds_room_for_every_pod_and_moves_none(load):
    cluster = Cluster.of(load(*OLD, *arrived([]), config=CONFIG))

    removals = reserve_onto(cluster, ["a", "b"], "new", now=0)

    assert [(each.node, [one.destination.node for one in each.evictions]) for each in removals] == [
        ("a", ["new"]),
        ("b", ["new"]),
    ]
    assert [(hold.purpose, hold.placement.node) for hold in cluster.holds.values()] == [(Purpose.MOVE, "new")] * 2
    assert cluster.placement("default/a0").node == "a"


CHANGES = {  # Situation: the cluster by the time that the replacement is tried.
    "another pod has taken the room": [*OLD, *arrived([5000])],
    "the new node is not ready": [*OLD, *arrived([], ready="Unknown")],
    "the new node has gone": OLD,
    "an old node has gone": [*OLD[:2], *arrived([])],
    "a budget no longer covers both pods": [*OLD, *arrived([]), a_budget(1, app="web")],
}


@pytest.mark.parametrize("objects", CHANGES.values(), ids=CHANGES.keys())
def test_a_replacement_that_no_longer_works_holds_nothing(load, objects):
    cluster = Cluster.of(load(*objects, config=CONFIG))

    assert (reserve_onto(cluster, ["a", "b"], "new", now=0), cluster.holds) == (None, {})


@pytest.mark.parametrize("destination", [a_used_node("b", [6000, 6000]), a_used_node("b", [6000], group=None), []])
def test_a_removal_lapses_if_its_destination_has_filled_or_left(load, destination):
    source = a_used_node("a", [5000])
    (removal,) = pipeline.plan(load(*source, *a_used_node("b", [6000]), config=a_config(T4))).scale_downs

    assert reserve(Cluster.of(load(*source, *destination, config=a_config(T4))), removal, now=0) is None


def test_a_node_that_arrives_smaller_keeps_what_it_can_of_its_promise(load):
    pods = shares(5000, 5000, 5000)
    (scale_up,) = pipeline.plan(load(*pods, config=a_config(T4))).scale_ups
    snapshot = load(*pods, *a_used_node("new", [], card_mib=12000), config=a_config(T4))
    promises = list(scale_up.promises)

    promised = keep_promises(Cluster.of(snapshot), promises, snapshot.pending, now=0)

    assert ([pod.name for pod in promised], promises) == (["p0", "p1"], [])


def test_nodes_that_arrive_together_take_turns_with_pods_that_spread(load):
    pods = shares(*[5000] * 6, **spread_over(HOSTNAME))
    (scale_up,) = pipeline.plan(load(*pods, config=a_config(T4))).scale_ups
    snapshot = load(*pods, *a_used_node("a", []), *a_used_node("b", []), config=a_config(T4))

    assert len(keep_promises(Cluster.of(snapshot), list(scale_up.promises), snapshot.pending, now=0)) == 6
