"""What must hold of the plan for any cluster."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

import stowage
from stowage.engine.cluster import Cluster
from stowage.model.pod import Purpose
from stowage.planning import pipeline
from stowage.planning.outcome import net_effect
from stowage.planning.promises import keep_promises
from stowage.planning.scale_down import reserve, reserve_onto
from stowage.planning.schedule import schedule
from stowage.planning.units import admit
from stowage.report.results import plan_document
from tests.builders import a_node
from tests.scaling.world import ZONE, World, added, removed

pytestmark = pytest.mark.parametrize("seed", range(40))


class Planned:
    def __init__(self, world, load):
        self.world, self.snapshot = world, load(*world.objects, config=world.config)
        self.model = pipeline.plan(self.snapshot)
        self.plan = plan_document(self.model, self.snapshot)

    def carry_out(self):
        self.world.carry_out(self.plan, [each.destination for each in net_effect(self.model)[1]])

    def is_within_bounds(self, *plans):
        """Whether the nodes that there were, and all that the plans buy, could be there at once."""
        groups = self.world.groups
        peaks = {
            each.name: each.before + sum(added(one).get(each.name, 0) for one in plans) for each in self.plan.groups
        }
        totals = {
            "gpus": sum(size * groups[name]["template"]["gpus"]["count"] for name, size in peaks.items()),
            "costPerHour": round(sum(size * groups[name]["pricePerHour"] for name, size in peaks.items()), 6),
        }
        within_limits = all(totals[key] <= most for key, most in self.world.limits.items())
        return within_limits and all(size <= groups[name]["max"] for name, size in peaks.items())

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


def is_idle(plan):
    return (plan.scale_up, plan.scale_down, plan.placements, plan.evictions) == ([], [], [], [])


def run_scheduler(cluster, promises, waiting):
    keep_promises(cluster, promises, waiting, now=0)
    return schedule(cluster, admit(cluster, waiting), now=0).unplaced


def test_every_node_bought_gets_a_pod(first):
    used = {each.node for each in first.plan.placements} | {each.to for each in first.plan.evictions}

    assert {node for each in first.plan.scale_up for node in each.nodes} <= used


def test_nothing_is_overcommitted(first):
    first.carry_out()

    assert first.world.overcommitted() == {}


def test_bounds_limits_and_budgets_are_kept(first):
    world, plan = first.world, first.plan
    guarded = [each for each in plan.evictions if "guarded" in world.pods[each.pod]["metadata"]["labels"]]

    assert all(min(each.min, each.before) <= each.after for each in plan.groups)
    assert not plan.scale_up or first.is_within_bounds(plan)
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
    """With two exceptions, in which the nodes that the first plan removes tied its hands while they were there."""
    world = first.world
    zones = {name: world.nodes[name]["metadata"]["labels"][ZONE] for name in removed(first.plan)}
    first.carry_out()
    second = plan(*world.objects, config=world.config)

    # They counted towards a max or a limit, which forbade the purchase.
    if zones and second.scale_up and not first.is_within_bounds(first.plan, second):
        return
    # Pods had to spread over them, and so needed more nodes. Put back only that.
    if not is_idle(second) and any("topologySpreadConstraints" in pod["spec"] for pod in world.pods.values()):
        domains = [a_node(name, labels={ZONE: zone}, spec={"unschedulable": True}) for name, zone in zones.items()]
        second = plan(*world.objects, *domains, config=world.config)
    assert is_idle(second)


def test_every_removal_can_be_carried_out_once_the_pods_run_and_the_nodes_have_come(first):
    cluster, model = Cluster.of(first.snapshot), first.model
    for node in (node for each in model.scale_ups for node in each.nodes):
        cluster.set_node(node)
    for placement in model.placements:
        cluster.add(placement)

    def drain(removals):
        for removal in removals:
            for eviction in removal.evictions:
                cluster.remove(Purpose.MOVE.hold_id(eviction.victim.pod.uid))
                cluster.add(eviction.destination)
            cluster.remove_node(removal.node)

    for removal in model.scale_downs:
        drain([replace(removal, evictions=reserve(cluster, removal, now=0))])
    for replacement in model.replacements:
        (new_node,) = replacement.scale_up.nodes
        cluster.set_node(new_node)
        drain(reserve_onto(cluster, replacement, new_node.name, now=0))

    assert set(first.world.nodes) - cluster.nodes.keys() == set(removed(first.plan))


def test_the_order_of_the_input_does_not_matter(first, seed, load):
    rng, objects = random.Random(seed), first.world.objects
    snapshot = load(*rng.sample(objects, len(objects)), config=first.world.config)
    fleet = replace(snapshot.fleet, groups=snapshot.fleet.groups[::-1])

    assert stowage.plan(replace(snapshot, fleet=fleet, nodes=snapshot.nodes[::-1])) == first.plan
