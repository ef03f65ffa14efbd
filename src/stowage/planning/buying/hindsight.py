"""Buy nothing that consolidation would undo."""

from collections.abc import Iterable, Sequence

from stowage.engine.cluster import Cluster
from stowage.model.plan import Replacement
from stowage.planning.buying.basket import Basket
from stowage.planning.consolidation import Consolidation, suppose_bound, utilisation
from stowage.planning.replacement import replace_dear_nodes

# Only the emptiest nodes are likely to go, and looking at them all would double the time of a large plan.
_MOST_TO_DROP, _MOST_TO_REPLACE = 128, 24
_MOST_REVISIONS = 4


def drop_needless(basket: Basket) -> None:
    """Do without any new node whose pods fit on the others."""
    dropped = True
    while dropped:
        dropped = False
        for node in _emptiest(basket.cluster, basket.bought, _MOST_TO_DROP):
            dropped |= basket.give_up([node])


def forestall_replacements(basket: Basket, serving: Sequence[str]) -> None:
    """If the next plan would replace a new node, perhaps along with old ones, buy its replacement now."""
    groups = {group.name: group for group in basket.groups}
    for _ in range(_MOST_REVISIONS):
        revised = False
        for replacement in _next_replacements(basket, serving):
            regretted = [each.node for each in replacement.removals if each.node in basket.bought]
            if regretted:
                with basket.trial() as trial:
                    basket.buy(groups[replacement.scale_up.group])
                    if basket.give_up(regretted):
                        trial.commit()
                revised |= trial.committed
        if not revised:
            return
        drop_needless(basket)


def _next_replacements(basket: Basket, serving: Sequence[str]) -> tuple[Replacement, ...]:
    cluster = basket.cluster
    members = (node for node in serving if cluster.nodes[node].group)
    candidates = [*_emptiest(cluster, basket.bought, _MOST_TO_REPLACE), *_emptiest(cluster, members, _MOST_TO_REPLACE)]
    with cluster.trial():
        suppose_bound(cluster, candidates)
        account = Consolidation(cluster, basket.fleet, [*serving, *basket.nodes], candidates, basket.added)
        account.remove_unneeded()
        replace_dear_nodes(account)
        return account.outcome()[1]


def _emptiest(cluster: Cluster, nodes: Iterable[str], most: int) -> list[str]:
    used = utilisation(cluster)
    return sorted(nodes, key=lambda node: (used[cluster.ledger.rows[node]], node))[:most]
