"""All that a pod is given on one node: its cards and, where the node's topology matters, its adapters and CPUs."""

import numpy as np

from stowage.engine.allocator import allocate
from stowage.engine.cluster import Cluster
from stowage.engine.layout import Mask
from stowage.model.pod import Grant, Placement
from stowage.model.reason import Reason
from stowage.model.shape import CardOrder, Demand
from stowage.model.topology import Pinning


def allot(
    cluster: Cluster, demand: Demand, row: int, order: CardOrder
) -> tuple[tuple[Grant, ...], Pinning | None] | Reason:
    grants = allocate(cluster, demand, row, order)
    return grants if isinstance(grants, Reason) else (grants, None)


def is_available(cluster: Cluster, placement: Placement, row: int) -> bool:
    found = allocate(cluster, placement.pod.shape.demand, row, CardOrder.BINPACK, only=placement.grants)
    return not isinstance(found, Reason) and len(found) == len(placement.grants)


def unconfirmed(cluster: Cluster, demand: Demand, passed: Mask) -> list[int]:
    """Of the rows that the kernel has passed, those on which it only filters."""
    if len(demand.devices) > 1 or demand.wishes.ids or demand.wishes.not_ids or demand.wishes.same_numa:
        return np.flatnonzero(passed).tolist()
    return []
