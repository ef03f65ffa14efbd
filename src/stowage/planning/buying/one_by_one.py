"""Buy for pods whose fit depends on other pods or on volumes. Each node is tried in the cluster itself."""

from collections.abc import Collection, Sequence
from itertools import islice
from math import inf

from stowage.engine.layout import Mask
from stowage.model.pod import Pod
from stowage.planning.backlog import Backlog, fill
from stowage.planning.buying.basket import Basket
from stowage.planning.buying.showroom import Showroom
from stowage.planning.new_nodes import add_node

# The pods of a StatefulSet have a queue each. A node is offered this many at a time, until it takes a pod.
_MOST_QUEUES = 128


def buy_one_by_one(basket: Basket, showroom: Showroom, allowed: Mask, pods: Sequence[Pod]) -> None:
    """Each time, buy the node whose pods are worth most for its price."""
    cluster, groups, backlog = basket.cluster, showroom.groups, Backlog(pods)
    columns = {shape: column for column, shape in enumerate(showroom.shapes)}
    worth = showroom.worth(allowed).tolist()

    def offer(group: int) -> list[Pod]:
        def welcome(queue: Collection[Pod]) -> bool:
            return bool(allowed[group, columns[next(iter(queue)).shape]])

        if not basket.may_grow(groups[group]) or not allowed[group].any():
            return []
        with cluster.trial():
            node = add_node(cluster, groups[group], basket.fleet.daemons).name
            queues = filter(welcome, backlog.queues())
            while batch := list(islice(queues, _MOST_QUEUES)):
                if placed := list(fill(cluster, node, batch)):
                    return [placement.pod for placement in placed]
        return []

    # Offers get worse as pods are seated, so only the best needs trying again. Unless one pod can let another in.
    enabling = any(_awaits_others(pod) for pod in pods)
    merits = dict.fromkeys(range(len(groups)), inf)
    offers: dict[int, list[Pod]] = {}
    while backlog and any(merits.values()):
        # Of equal groups the smallest grows, which keeps zones in balance.
        group = max(merits, key=lambda group: (merits[group], -basket.size(groups[group])))
        if group not in offers:
            offers[group] = offer(group)
            merits[group] = round(sum(worth[columns[pod.shape]] for pod in offers[group]) / showroom.prices[group], 9)
            continue
        backlog.remove(basket.fill(basket.buy(groups[group]), [offers[group]]))
        offers.clear()
        if enabling:
            basket.top_up(backlog, _MOST_QUEUES)
            merits = dict.fromkeys(merits, inf)


def _awaits_others(pod: Pod) -> bool:
    constraints = pod.shape.constraints
    attracted = any(not term.weight and not term.repels for term in constraints.peers)
    return attracted or any(spread.required for spread in constraints.spreads)
