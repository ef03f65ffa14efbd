"""What must hold once the faults have stopped and the cluster has come to rest."""

import json
from collections.abc import Iterator
from itertools import starmap

from msgspec.structs import replace

from stowage.config import CloudConfig
from stowage.controllers.live_cluster import load_cluster
from stowage.model.snapshot import Snapshot
from stowage.planning.scale_up import provisioning_requests
from stowage.report.documents import Plan
from stowage.report.results import plan_document
from stowage.simulation import tenant
from stowage.simulation.api_server import is_active, is_ready
from stowage.simulation.auditor import Auditor, Violation, cards_of, has_taint, is_pending, limits_of, team_of
from stowage.simulation.claimants import unsettled_claims
from stowage.simulation.connection import Connection
from stowage.simulation.free_room import copies_on_cards, copies_that_fit
from stowage.simulation.move_auditor import SURGED, failed_cards
from stowage.simulation.node import hami
from stowage.simulation.patches import Object
from stowage.simulation.pools import may_stay_pending
from stowage.simulation.preemption_auditor import missed_preemptions
from stowage.simulation.scenario import GANG_MINIMUM, GANG_NAME
from stowage.simulation.workloads import controller_of
from stowage.simulation.world import World
from stowage.state.loader import Loader

_GANG_BOUND = "scheduling.koordinator.sh/bind-gang-member-count"


async def snapshot_of(world: World) -> Snapshot:
    """As `stowage plan` would read the cluster."""
    config = world.file.config
    loader = await load_cluster(Connection(world.server, "user"), Loader, replace(config, cloud=CloudConfig()))
    loader.pools = {group.name: await world.cloud.describe(group.id) for group in config.node_groups}
    loader.now = world.clock.now()
    return loader.snapshot()


def plan_of(snapshot: Snapshot) -> Plan:
    return plan_document(provisioning_requests.plan(snapshot), snapshot)


async def unsettled(world: World, auditor: Auditor, *, is_last: bool) -> list[Violation]:
    """All that is not yet as it must be in the end. `is_last` if there will be no more waiting."""
    if not (leader := world.leader) or not (manager := leader.view.manager):
        return [Violation("a replica leads", "none does", ())]
    found = [*_leftovers(world), *_pending_pods(world, auditor), *starmap(Violation, unsettled_claims(world))]
    found += missed_preemptions(world, auditor, _pods_of_users(world))
    # A gang that starves holds room on purpose, now and then.
    holds = (each for each in manager.cache.cluster.holds.values() if each.purpose not in ("Reservation", "Starvation"))
    found += (Violation("no hold is left", each.id, (each.placement.pod.name,)) for each in holds)
    if found:
        return found
    plan = plan_of(await snapshot_of(world))
    if is_last and _would_not_pay_yet(world, plan, world.loop.time() - auditor.last_change):
        return []
    steps = [*plan.placements, *plan.evictions, *plan.scale_up, *plan.scale_down]
    names = [str(getattr(step, field, "")).rpartition("/")[2] for step in steps for field in ("pod", "node")]
    return [Violation("plan has nothing to do", str(steps), (*filter(None, names), "cloud"))] if steps else []


def _would_not_pay_yet(world: World, plan: Plan, quiet_seconds: float) -> bool:
    """With no `unneededFor`, pods move only if that saves more over their age than half an hour of their room costs.

    The search is repeated at doubling intervals, so the last one saw the pods at no less than half their age.
    """
    config = json.loads(world.file.text)
    if config["autoscaler"]["scaleDown"] or plan.placements or not plan.evictions:
        return False
    prices = {each["name"]: each["pricePerHour"] for each in config["nodeGroups"]}
    removed = sum(prices[each.group] for each in plan.scale_down)
    saving = removed - sum(prices[each.group] * each.count for each in plan.scale_up)
    running = sum(is_active(each) and "nodeName" in each["spec"] for each in world.server.objects["pods"].values())
    bill = sum(price * world.cloud.target(group) for group, price in prices.items())
    return bool(saving * quiet_seconds / 2 < 1800 * len(plan.evictions) * bill / running + 600 * removed)


def _pods_of_users(world: World) -> list[Object]:
    return [each for each in world.server.objects["pods"].values() if each["metadata"]["namespace"] != tenant.NAMESPACE]


def _leftovers(world: World) -> Iterator[Violation]:
    objects = world.server.objects
    for name, node in objects["nodes"].items():
        if hami.LOCK in node["metadata"].get("annotations", {}):
            yield Violation("no lock is left", name, (name,))
        if failed_cards(node) or not is_ready(node):
            yield Violation("every node is repaired or recovers", name, (name,))
        if has_taint(node):
            yield Violation("no taint is left", name, (name,))
    for name, job in objects["podmigrationjobs"].items():
        if job.get("status", {}).get("phase") not in ("Succeeded", "Failed", "Aborted"):
            yield Violation("every move ends", name, (name, job["spec"]["podRef"]["name"]))
    for pod in filter(is_active, _pods_of_users(world)):
        own, is_bound = pod["metadata"], bool(pod["spec"].get("nodeName"))
        if is_bound and (gang := own.get("annotations", {}).get(GANG_NAME)) and _GANG_BOUND not in own["labels"]:
            yield Violation("no gang is left part bound", own["name"], (gang,))
        if is_bound and not is_ready(pod):
            yield Violation("every pod that is bound runs", own["name"], (own["name"], pod["spec"]["nodeName"]))
        if SURGED in own["labels"] or not own.get("ownerReferences"):
            yield Violation("no pod is left without its owner", own["name"], (own["name"],))


def _pending_pods(world: World, auditor: Auditor) -> Iterator[Violation]:
    pods = [each for each in _pods_of_users(world) if "resourceClaims" not in each["spec"]]
    for pod in filter(is_pending, pods):
        annotations, name = pod["metadata"].get("annotations", {}), pod["metadata"]["name"]
        together = int(annotations.get(GANG_MINIMUM, 1))
        if job := world.server.objects["jobs"].get(f"{pod['metadata']['namespace']}/{controller_of(pod).get('name')}"):
            together = max(together - job.get("status", {}).get("succeeded", 0), 1)
        is_excused = may_stay_pending(pod) or _shares_with_a_waiting_team(world, auditor, pod)
        fits = 0 if is_excused else sum(copies_that_fit(world, auditor, pod))
        if min(fits, auditor.quota_left(pod) // limits_of(pod)[hami.GPU]) >= together:
            yield Violation("every pod that fits runs", f"{name} is pending, with room for {fits}", (name, "cloud"))


def _shares_with_a_waiting_team(world: World, auditor: Auditor, pod: Object) -> bool:
    """Another team's share is kept for its pod that would fit once others have ended.

    For a gang that counts only while the team has less than its min.
    """
    if not (team := team_of(pod)):
        return False
    waiting = filter(is_pending, _pods_of_users(world))
    nodes = world.server.objects["nodes"].values()
    return any(
        team_of(each) not in ("", team)
        and (GANG_NAME not in each["metadata"].get("annotations", {}) or auditor.is_below_min(team_of(each)))
        and auditor.quota_left(each) > 0
        and any(copies_on_cards(each, [(it, 0) for it in cards_of(node).values()]) for node in nodes)
        for each in waiting
    )
