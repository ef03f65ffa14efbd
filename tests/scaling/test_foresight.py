"""What a plan says about the cluster that it will leave behind."""

from tests.builders import a_config, a_deployment, a_share
from tests.scaling.world import A10, T4, a_used_node, added, removed


def test_a_node_that_takes_a_pod_and_will_then_be_replaced_shows_both(plan):
    dear = a_used_node("a", [2000], group="a10", card_mib=24000)

    result = plan(*dear, a_deployment(a_share("web", 2000), 1), config=a_config(T4, A10))

    assert [each.node for each in result.placements] == ["a"]
    assert [each.to for each in result.evictions] == ["t4-new-0", "t4-new-0"]
    assert (added(result), removed(result), result.kept) == ({"t4": 1}, ["a"], [])


def test_a_reason_says_when_its_pod_only_moves_there_in_this_plan(plan):
    (kept,) = plan(*a_used_node("a", [5000]), *a_used_node("b", [5000]), config=a_config(T4)).kept

    assert kept.reason == "default/a0, which this plan moves to it, has no other node of a group to go to"
