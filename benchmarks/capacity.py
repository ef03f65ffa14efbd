"""Counting what can run on a large cluster."""

import random
import time
from statistics import median

from benchmarks.measure import ROUNDS, table, verdict
from stowage.engine.cluster import Cluster
from stowage.engine.warm_up import warm_up
from stowage.formats.config import Config
from stowage.formats.fits import from_list
from stowage.formats.nvidia.nodes import cards_like
from stowage.formats.shelf import Shelf, Stocktaking
from stowage.model.group import NodeGroup
from stowage.model.node import Node
from stowage.model.pod import Grant, Placement, Pod
from stowage.model.shape import Demand, DeviceRequest, Shape
from stowage.model.snapshot import Fleet, Snapshot
from stowage.report.capacity.stocktaker import Stocktaker

NODES, GROUPS = 5000, 5
SHAPES = [
    *(f"cpu=2,memory=8Gi,nvidia.com/gpu=1,nvidia.com/gpumem={mib}" for mib in (1000, 4000, 8000, 20000, 40000)),
    "nvidia.com/gpu=1,nvidia.com/gpumem=6000,nvidia.com/gpucores=25",
    *(f"cpu={4 * cards},nvidia.com/gpu={cards}" for cards in (1, 4, 8)),
    "cpu=500m,memory=1Gi",
]


def _node(name: str, group: str) -> Node:
    allocatable = {"cpu": 96_000, "memory": 768 << 30, "pods": 110, "nvidia.com/gpu": 80}
    return Node(name, allocatable, cards_like(name, 8, "A100", 81920, shares=10), group=group)


def _snapshot() -> Snapshot:
    """Eight cards a node. Each node has from none to twelve pods, on cards chosen at random."""
    draw, sizes = random.Random(0), (2000, 3000, 5000, 6500)
    shapes = {
        mib: Shape(Demand((("cpu", 1000), ("nvidia.com/gpu", 1)), (DeviceRequest("main", "NVIDIA", memory_mib=mib),)))
        for mib in sizes
    }
    nodes = [_node(f"n{index}", f"g{index % GROUPS}") for index in range(NODES)]
    running = [
        Placement(Pod("ml", uid, uid, shapes[mib]), node.name, (Grant("main", draw.choice(node.devices).id, mib, 0),))
        for node in nodes
        for uid, mib in ((f"{node.name}-{at}", draw.choice(sizes)) for at in range(draw.randint(0, 12)))
    ]
    size = NODES // GROUPS
    groups = (NodeGroup(f"g{at}", 0, 2 * size, size, template=_node("new", f"g{at}")) for at in range(GROUPS))
    return Snapshot(tuple(nodes), tuple(running), fleet=Fleet(tuple(groups)))


def ten_shapes() -> None:
    warm_up()
    snapshot, fits = Stocktaking.of(_snapshot(), Config(), Shelf()), list(map(from_list, SHAPES))
    entering, counting = [], []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        cluster = Cluster.of(snapshot)
        entered = time.perf_counter()
        report = Stocktaker(snapshot, cluster).report(fits, "kube", "")
        counting.append(time.perf_counter() - entered)
        entering.append(entered - started)
    copies = sum(each.placeable for each in report.fits)
    table(
        ["Nodes", "Pods", "Copies counted", "Seconds to fill the ledger", "Seconds to report"],
        [
            [
                f"{NODES:,}",
                f"{len(snapshot.running):,}",
                f"{copies:,}",
                f"{median(entering):.2f}",
                f"{median(counting):.2f}",
            ]
        ],
    )
    verdict("Seconds for ten shapes, once loaded", median(counting), at_most=1)
