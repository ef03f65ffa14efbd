"""Put pods on the nodes that are starting, and buy the cheapest mix of nodes for the rest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stowage.engine.cluster import Cluster
from stowage.engine.diagnosis import diagnose_on
from stowage.model.group import Promise
from stowage.model.plan import GroupState, Prospect, ScaleUp
from stowage.model.pod import Placement, Pod
from stowage.model.snapshot import Fleet
from stowage.planning.backlog import Backlog
from stowage.planning.buying.basket import Basket
from stowage.planning.buying.hindsight import drop_needless, forestall_replacements
from stowage.planning.buying.rehearsal import rehearse
from stowage.planning.buying.shopping import shop
from stowage.planning.limits import standing
from stowage.planning.new_nodes import add_node
from stowage.planning.promises import redeem

# Rehearsals seldom disagree with a purchase more than once or twice.
_MOST_REHEARSALS = 8


class Growth(NamedTuple):
    placements: tuple[Placement, ...]
    scale_ups: tuple[ScaleUp, ...]
    # The nodes that are starting or bought, and how many each group has bought.
    arriving: Sequence[str]
    added: Mapping[str, int]


def scale_up(
    cluster: Cluster, fleet: Fleet, serving: Sequence[str], promises: list[Promise], pods: Sequence[Pod], now: float
) -> Growth:
    """Leaves the new nodes in the cluster, with their pods on them."""
    basket = Basket(cluster, fleet)
    if promises:
        basket.seat(redeem(cluster, basket.nodes, promises, Backlog(pods)))
    rehearse(basket, pods)
    for _ in range(_MOST_REHEARSALS):
        shop(basket, pods)
        if not rehearse(basket, pods):
            break
    else:
        shop(basket, pods)
    basket.drop_empty()
    if basket.bought and not cluster.settings.predicting:
        drop_needless(basket)
        forestall_replacements(basket, serving)
        # That may have left room under a max or a limit.
        shop(basket, pods)
    basket.renumber()
    scale_ups = basket.scale_ups(now + fleet.startup_seconds)
    return Growth(tuple(basket.placements()), scale_ups, basket.nodes, basket.added)


def prospects(cluster: Cluster, fleet: Fleet, pod: Pod, bought: Sequence[ScaleUp] = ()) -> list[Prospect]:
    """For each group, whether one more node of it would be an answer for the pod."""
    added = {each.group: len(each.nodes) for each in bought}
    found = []
    for group in sorted(fleet.groups, key=lambda group: group.name):
        with cluster.trial():
            misfit = diagnose_on(cluster, pod, add_node(cluster, group, fleet.daemons).name) if group.template else ""
        state, why = (GroupState.DOES_NOT_FIT, misfit) if misfit else standing(fleet, group, added)
        found.append(Prospect(group, state, why))
    return found
