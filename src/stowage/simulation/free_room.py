"""How many copies of a pod fit, by the auditor's own arithmetic."""

import json
from collections import Counter
from collections.abc import Iterator

from stowage.simulation.auditor import Auditor, cards_of, limits_of, memory_used
from stowage.simulation.machines import ZONE
from stowage.simulation.node import hami
from stowage.simulation.patches import Object
from stowage.simulation.volumes import volume_zones
from stowage.simulation.world import World


def copies_on_node(world: World, pod: Object, node: Object, neighbours: list[Object]) -> int:
    if volume_zones(world, pod) - {node["metadata"]["labels"].get(ZONE)}:
        return 0
    used = memory_used(neighbours)
    cpus = int(node["status"]["allocatable"]["cpu"].removesuffix("m")) // 1000 - len(neighbours)
    return min(copies_on_cards(pod, [(memory, used[card]) for card, memory in cards_of(node).items()]), cpus)


def copies_that_fit(world: World, auditor: Auditor, pod: Object) -> Iterator[int]:
    """On each node, and on each machine that could still be bought."""
    config, cloud, zones = json.loads(world.file.text), world.cloud, volume_zones(world, pod)
    for name, node in world.server.objects["nodes"].items():
        yield copies_on_node(world, pod, node, auditor.pods_on(name))
    allowed = config["autoscaler"]["limits"].get("nodes", 1000) - sum(map(cloud.target, cloud.groups))
    for group in (each for each in config["nodeGroups"] if "driver" not in each["template"]["gpus"]):
        gpus, machines = group["template"]["gpus"], max(min(group["max"] - cloud.target(group["name"]), allowed), 0)
        if zones:  # The cloud may fill each other zone before it gets to the volume's.
            is_in_reach = zones.issubset(group["template"].get("zones", ()))
            machines = int(is_in_reach and machines >= _machines_to_reach(world, group["name"], min(zones)))
        empty_cards = [(gpus["memoryMiB"], 0)] * gpus["count"]
        if each := min(copies_on_cards(pod, empty_cards), group["template"]["allocatable"]["cpu"]):
            allowed -= machines
            yield each * machines


def _machines_to_reach(world: World, group: str, zone: str) -> int:
    """The most that a cloud which grows its emptiest zone must add for one to be in this zone."""
    nodes = (world.server.objects["nodes"].get(name, {"metadata": {"labels": {}}}) for name in world.cloud.nodes(group))
    counts = Counter(node["metadata"]["labels"].get(ZONE) for node in nodes)
    return 1 + sum(max(counts[zone] + 1 - counts[each], 0) for each in world.cloud.groups[group].zones if each != zone)


def copies_on_cards(pod: Object, cards: list[tuple[int, int]]) -> int:
    """Each card is its MiB, and those that are used."""
    limits = limits_of(pod)
    if hami.MEMORY in limits:
        return sum((memory - used) // limits[hami.MEMORY] for memory, used in cards)
    return sum(not used for _, used in cards) // limits[hami.GPU]
