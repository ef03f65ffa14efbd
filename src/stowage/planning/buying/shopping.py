"""Decide which groups each pod may buy from, and in what order: by priority, then by its preference."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from stowage.engine.layout import Mask
from stowage.model.pod import Pod
from stowage.planning.backlog import Backlog
from stowage.planning.buying.basket import Basket
from stowage.planning.buying.by_pattern import buy_by_pattern
from stowage.planning.buying.one_by_one import buy_one_by_one
from stowage.planning.buying.showroom import Showroom


def shop(basket: Basket, pods: Sequence[Pod]) -> None:
    """Pods pack best all together. But if a max or a limit leaves some waiting, those must be the least important."""
    basket.top_up(Backlog(basket.waiting(pods)))
    pods = basket.waiting(pods)
    priorities = sorted({pod.priority for pod in pods}, reverse=True)
    if len(priorities) > 1:
        growing = list(filter(basket.may_grow, basket.groups))
        with basket.trial() as trial:
            _shop(basket, pods)
            outranking = any(pod.priority > priorities[-1] for pod in basket.waiting(pods))
            if not outranking or all(map(basket.may_grow, growing)):
                trial.commit()
        if trial.committed:
            return
    for priority in priorities:
        equals = [pod for pod in pods if pod.priority == priority]
        if priority != priorities[0]:
            basket.top_up(Backlog(equals))
        _shop(basket, equals)


def _shop(basket: Basket, pods: Sequence[Pod]) -> None:
    """Groups of a higher priority take all that they can before price counts."""
    ranked = sorted(basket.groups, key=lambda group: -group.priority)
    for _, tier in groupby(ranked, key=lambda group: group.priority):
        groups, pods = list(filter(basket.may_grow, tier)), basket.waiting(pods)
        if not groups or not pods:
            continue
        shapes = sorted({pod.shape for pod in pods}, key=lambda shape: shape.digest)
        showroom = Showroom(basket.cluster, groups, basket.fleet.daemons, shapes)
        entangled = _entangled(basket, pods)
        excluded = {pod.uid for pod in entangled}
        independent = [pod for pod in pods if pod.uid not in excluded]
        for allowed in _by_preference(showroom):
            if entangled:
                buy_one_by_one(basket, showroom, allowed, basket.waiting(entangled))
                basket.top_up(Backlog(pod for pod in basket.waiting(pods) if not _has_preference(pod)))
            buy_by_pattern(basket, showroom, allowed, basket.waiting(independent))
            basket.drop_empty()
            # The showroom cannot know everything about the cluster, which has the last word.
            buy_one_by_one(basket, showroom, allowed, basket.waiting(pods))
        basket.top_up(Backlog(basket.waiting(pods)))


def _by_preference(showroom: Showroom) -> Iterator[Mask]:
    """The groups that each shape likes best, then those and the next best, and so on until all that it fits."""
    allowed = np.zeros_like(showroom.fits)
    while (untried := showroom.fits & ~allowed).any():
        liking = np.where(untried, showroom.liking, -np.inf)
        allowed = allowed | (untried & (liking == liking.max(axis=0)))
        yield allowed


def _has_preference(pod: Pod) -> bool:
    return bool(pod.shape.constraints.preferred_nodes)


def _entangled(basket: Basket, pods: Sequence[Pod]) -> list[Pod]:
    """The pods whose fit on a new node depends on more than the room that is left there."""
    census, quotas = basket.cluster.census, basket.cluster.surroundings.quotas
    rules = {pod.shape.constraints for pod in (*pods, *basket.fleet.daemons)}
    queries = {term.pods for each in rules for term in each.peers if not term.weight}

    def is_entangled(pod: Pod) -> bool:
        constraints = pod.shape.constraints
        return (
            bool(pod.claims or constraints.host_ports or pod.namespace in quotas)
            or any(spread.required for spread in constraints.spreads)
            or any(not term.weight for term in constraints.peers)
            or any(term.repels and not term.weight for term, _ in census.terms_about(pod))
            or any(census.selects(query, pod) for query in queries)
        )

    return [pod for queue in Backlog(pods).queues() if is_entangled(next(iter(queue))) for pod in queue]
