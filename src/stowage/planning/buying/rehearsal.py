"""Seat again, with every new node present, the pods whose places no promise can keep."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from stowage.engine import fit
from stowage.model.pod import Pod
from stowage.planning.backlog import Backlog
from stowage.planning.buying.basket import Basket
from stowage.planning.moves import mask_of
from stowage.planning.units import likeness


def rehearse(basket: Basket, pods: Sequence[Pod]) -> bool:
    """Returns whether a pod lost its place."""
    if not basket.nodes:
        return False
    seated = [placement.pod for placement in basket.placements()]
    if basket.cluster.settings.predicting:
        _as_the_other_scheduler(basket, pods)
    elif basket.bought:
        _spread_again(basket)
    return bool(basket.waiting(seated))


def _as_the_other_scheduler(basket: Basket, pods: Sequence[Pod]) -> None:
    """It takes pods as they came, and knows nothing of our packing."""
    basket.lift(basket.placements())
    among = mask_of(basket.cluster, basket.nodes)
    refused: set[Hashable] = set()
    for pod in sorted(pods, key=lambda pod: pod.queue_order):
        if likeness(pod) not in refused and (placement := fit.choose(basket.cluster, pod, among)):
            basket.seat([placement])
            refused.clear()
        else:
            refused.add(likeness(pod))


def _spread_again(basket: Basket) -> None:
    """A node may have taken more than its share while the nodes of other zones had yet to be bought."""
    crowded = {placement.node for placement in basket.placements() if _must_spread(placement.pod)}
    lifted = [placement for placement in basket.placements() if placement.node in crowded]
    basket.lift(lifted)
    # The others go back first, so that each node's order is still one that can be replayed.
    others = defaultdict(list)
    for placement in lifted:
        if not _must_spread(placement.pod):
            others[placement.node].append([placement.pod])
    for node, queues in others.items():
        basket.fill(node, queues)
    basket.top_up(Backlog(basket.waiting(placement.pod for placement in lifted)))


def _must_spread(pod: Pod) -> bool:
    return any(spread.required for spread in pod.shape.constraints.spreads)
