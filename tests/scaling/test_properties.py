"""What must hold of the plan for any cluster."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

import stowage
from stowage.engine.cluster import Cluster
from stowage.planning import pipeline
from stowage.planning.promises import keep_promises
from stowage.planning.scale_down import reserve, reserve_onto
from stowage.planning.schedule import admit, schedule
from stowage.report.results import plan_document
from tests.scaling.world import World, added, removed

pytestmark = pytest.mark.parametrize("seed", range(40))


class Planned:
    def __init__(self, world, load):
        self.world, self.snapshot = world, load(*world.objects, config=world.config)
        self.model = pipeline.plan(self.snapshot)
        self.plan = plan_document(self.model, self.snapshot)

    def carry_out(self):
        removals = [*self.model.scale_downs, *(one for each in self.model.replacements for one in each.removals)]
        self.world.carry_out(self.plan, [one.destination for each in removals for one in each.evictions])

    def while_nodes_start(self):
        fleet, more = self.snapshot.fleet, Counter({each.group: len(each.nodes) for each in self.model.scale_ups})
        groups = tuple(
            replace(each, size=each.size + more[each.name], upcoming=more[each.name]) for each in fleet.groups
        )
        promises = tuple(promise for each in self.model.scale_ups for promise in each.promises)
        bound = {each.pod.uid: each for each in self.model.placements if each.node in self.world.nodes}
        return replace(
            self.snapshot,
            running=(*self.snapshot.running, *bound.values()),
            pending=tuple(pod for pod in self.snapshot.pending if pod.uid not in bound),
            fleet=replace(fleet, groups=groups, promises=promises),
        )


@pytest.fixture
def first(seed, load):
    return Planned(World(seed), load)


def run_scheduler(cluster, promises, waiting):
    keep_promises(cluster, promises, waiting, now=0)
    return schedule(cluster, admit(waiting), now=0).unplaced


def test_every_node_bought_gets_a_pod(first):
    used = {each.node for each in first.plan.placements} | {each.to for each in first.plan.evictions}

    assert {node for each in first.plan.scale_up for node in each.nodes} <= used


def test_nothing_is_overcommitted(first):
    first.carry_out()

    assert first.world.overcommitted() == {}


def test_bounds_limits_and_budgets_are_kept(first):
    world, plan = first.world, first.plan
    peaks = {each.name: each.before + added(plan).get(each.name, 0) for each in plan.groups}
    totals = {
        "gpus": sum(size * world.groups[name]["template"]["gpus"]["count"] for name, size in peaks.items()),
        "costPerHour": round(sum(size * world.groups[name]["pricePerHour"] for name, size in peaks.items()), 6),
    }
    guarded = [each for each in plan.evictions if "guarded" in world.pods[each.pod]["metadata"]["labels"]]

    assert all(min(each.min, each.before) <= each.after and peaks[each.name] <= each.max for each in plan.groups)
    assert not plan.scale_up or all(totals[key] <= most for key, most in world.limits.items())
    assert len(guarded) <= world.budget["status"]["disruptionsAllowed"]


def test_each_old_node_goes_or_is_told_why_not(first):
    assert sorted([*removed(first.plan), *(each.node for each in first.plan.kept)]) == sorted(first.world.nodes)


def test_our_scheduler_seats_as_many_whatever_order_the_nodes_arrive_in(first, seed):
    nodes = [node for each in first.model.scale_ups for node in each.nodes]
    random.Random(seed).shuffle(nodes)
    promises = list(first.while_nodes_start().fleet.promises)
    cluster = Cluster.of(first.snapshot)

    waiting = run_scheduler(cluster, [], first.snapshot.pending)
    for node in nodes:
        cluster.set_node(node)
        waiting = run_scheduler(cluster, promises, waiting)

    assert len(waiting) <= len(first.plan.pending)


def test_nothing_more_is_bought_while_the_nodes_start(first):
    assert pipeline.plan(first.while_nodes_start()).scale_ups == ()


def test_beside_hami_nothing_more_is_bought_while_the_nodes_start(seed, load):
    assert stowage.plan(Planned(World(seed, policy="hami"), load).while_nodes_start()).scale_up == []


def test_a_second_plan_buys_nothing_and_undoes_nothing(first, plan):
    first.carry_out()
    second = plan(*first.world.objects, config=first.world.config)

    # A max or a limit that binds is eased by a removal, and a node that pods were on their way to is free again.
    eased = first.plan.scale_down and (first.plan.pending or first.world.limits)
    deferred = {each.node for each in first.plan.kept if "on its way" in each.reason or "can go once" in each.reason}
    assert eased or deferred or (second.scale_up, second.scale_down, second.placements) == ([], [], [])
    assert eased or set(removed(second)).isdisjoint(node for each in first.plan.scale_up for node in each.nodes)


def test_removals_can_be_reserved_as_they_were_planned(first):
    cluster = Cluster.of(first.snapshot)
    run_scheduler(cluster, [], first.snapshot.pending)

    for removal in first.model.scale_downs:
        assert reserve(cluster, removal, now=0) == removal.evictions
        cluster.remove_node(removal.node)
    for replacement in first.model.replacements:
        (new_node,), nodes = replacement.scale_up.nodes, [each.node for each in replacement.removals]
        cluster.set_node(new_node)
        assert [each.node for each in reserve_onto(cluster, nodes, new_node.name, now=0)] == nodes
        for node in nodes:
            cluster.remove_node(node)


def test_the_order_of_the_input_does_not_matter(first, seed, load):
    rng, objects = random.Random(seed), first.world.objects
    snapshot = load(*rng.sample(objects, len(objects)), config=first.world.config)
    fleet = replace(snapshot.fleet, groups=snapshot.fleet.groups[::-1])

    assert stowage.plan(replace(snapshot, fleet=fleet, nodes=snapshot.nodes[::-1])) == first.plan
