from collections import defaultdict

import numpy as np

from stowage.engine.cluster import Cluster
from stowage.engine.layout import Integers, Mask, Refusals
from stowage.engine.rules.rule import first_of, listing, refuse
from stowage.model.pod import Pod
from stowage.model.reason import Reason
from stowage.model.surroundings import Claim, Volume

_MISSING = Claim(problem="does not exist")


class Volumes:
    """Refuse nodes that cannot reach, make or attach the pod's persistent volumes."""

    reasons = (
        Reason.VOLUME_NOT_READY,
        Reason.VOLUME_IN_USE,
        Reason.VOLUME_NODE_CONFLICT,
        Reason.TOO_MANY_VOLUMES,
    )

    def refusals(self, pod: Pod, cluster: Cluster) -> Refusals | None:
        if not pod.claims:
            return None
        claims = _claims(pod, cluster)
        everywhere = np.ones(len(cluster.ledger), np.bool_)
        if any(claim.problem for claim in claims.values()):
            return refuse(everywhere, Reason.VOLUME_NOT_READY)
        reachable = everywhere.copy()
        for key, claim in claims.items():
            reachable &= _reach(key, claim, cluster)
        if sum(bool(claim.candidates) for claim in claims.values()) > 1:
            # Claims must not count on the same volume.
            for row in np.flatnonzero(reachable).tolist():
                reachable[row] = choose_volumes(pod, row, cluster) is not None
        refusals = refuse(~reachable, Reason.VOLUME_NODE_CONFLICT)
        if _in_use(claims, cluster):
            refusals = first_of(refusals, refuse(everywhere, Reason.VOLUME_IN_USE))
        return first_of(refusals, refuse(_over_limit(claims, cluster), Reason.TOO_MANY_VOLUMES))

    def describe(self, reason: Reason, pod: Pod, rows: Integers, cluster: Cluster) -> str:
        claims = _claims(pod, cluster)
        match reason:
            case Reason.VOLUME_NOT_READY:
                return listing([f"claim {key} {claim.problem}" for key, claim in claims.items() if claim.problem])
            case Reason.VOLUME_IN_USE:
                return f"claim {listing(_in_use(claims, cluster))} is ReadWriteOncePod, and another pod has it"
            case Reason.TOO_MANY_VOLUMES:
                return f"no more volumes of {listing({each.driver for each in claims.values()} - {''})} can attach"
        distant = [key for key, claim in claims.items() if not _reach(key, claim, cluster)[rows].all()]
        return f"no volume for claim {listing(distant or claims)} can be used there"


def choose_volumes(pod: Pod, row: int, cluster: Cluster) -> tuple[tuple[str, str], ...] | None:
    """The smallest existing volume on a node for each unbound claim. None if a claim can have none at all."""
    chosen: dict[str, str] = {}
    for key, claim in _claims(pod, cluster).items():
        if claim.unbound:
            here = (each for each in _free(key, claim, cluster) if cluster.attributes.matching(each.nodes)[row])
            if volume := next((each.name for each in here if each.name not in chosen.values()), None):
                chosen[key] = volume
            elif not cluster.attributes.matching(claim.nodes)[row]:
                return None
    return tuple(chosen.items())


def _claims(pod: Pod, cluster: Cluster) -> dict[str, Claim]:
    return {key: cluster.surroundings.claims.get(key, _MISSING) for key in pod.claims}


def _in_use(claims: dict[str, Claim], cluster: Cluster) -> list[str]:
    return [key for key, claim in claims.items() if claim.single_pod and key in cluster.census.claims]


def _free(key: str, claim: Claim, cluster: Cluster) -> list[Volume]:
    taken = {volume: owner for owner, volume in cluster.census.volumes}
    own = [volume for volume in claim.candidates if taken.get(volume.name) == key]
    return own or [volume for volume in claim.candidates if volume.name not in taken]


def _reach(key: str, claim: Claim, cluster: Cluster) -> Mask:
    if not claim.unbound:
        return cluster.attributes.matching(claim.nodes)
    if key in cluster.census.claims:
        # Another pod has already decided where the volume will be.
        return np.isin(np.arange(len(cluster.ledger)), list(cluster.census.claims[key]))
    existing = {selector: None for volume in _free(key, claim, cluster) for selector in volume.nodes}
    return cluster.attributes.matching((*claim.nodes, *existing))


def _over_limit(claims: dict[str, Claim], cluster: Cluster) -> Mask:
    over = np.zeros(len(cluster.ledger), np.bool_)
    by_driver = defaultdict(list)
    for key, claim in claims.items():
        by_driver[claim.driver].append(key)
    by_driver.pop("", None)
    for driver, keys in by_driver.items():
        added = np.full(len(over), len(keys))
        for key in keys:
            added[list(cluster.census.claims.get(key, ()))] -= 1
        over |= (added > 0) & (cluster.census.attached(driver).counts + added > _limits(driver, cluster))
    return over


def _limits(driver: str, cluster: Cluster) -> Integers:
    column = cluster.attributes.column(("volume limit", driver), lambda node: node.volume_limits.get(driver))
    limits: Integers = column.map(lambda limit: 1 << 62 if limit is None else limit, np.int64)
    return limits
