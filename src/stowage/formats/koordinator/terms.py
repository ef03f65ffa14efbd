"""What a pod's labels and annotations say of gangs, quotas, reservations and schedulers."""

import sys
import time
from functools import lru_cache

from msgspec.structs import replace

from stowage.formats.koordinator import gangs, quotas
from stowage.formats.koordinator.annotations import SCHEDULER_LABEL, SCHEDULING, as_json, json_in
from stowage.formats.objects import wire
from stowage.formats.objects.constraints import node_terms
from stowage.formats.objects.wire import Strings, Wire
from stowage.model.batch import ReservationWish, Terms
from stowage.model.pod import Pod
from stowage.model.selectors import NODE_NAME, Requirement, Toleration, exactly

_HINT = f"{SCHEDULING}scheduling-hint"
_SPARED, _IGNORES = f"{SCHEDULING}disable-preemptible", f"{SCHEDULING}reservation-ignored"
_WISH, _EXACT = f"{SCHEDULING}reservation-affinity", f"{SCHEDULING}exact-match-reservation"
_DRAWN, _OPERATING_MODE = f"{SCHEDULING}reservation-allocated", f"{SCHEDULING}operating-mode"
_KEYS = gangs.NAMING_KEYS | {SCHEDULER_LABEL, _HINT, _SPARED, _IGNORES, _WISH, _EXACT, _DRAWN, _OPERATING_MODE}
_KEYS |= {quotas.NAME, quotas.PREEMPTIBLE}


class _Hint(Wire, frozen=True):
    node_names: tuple[str, ...] = ()


class _Terms(Wire, frozen=True):
    reservation_selector_terms: tuple[wire.NodeTerm, ...] = ()


class _Wish(Wire, frozen=True):
    name: str = ""
    reservation_selector: Strings = {}
    required_during_scheduling_ignored_during_execution: _Terms | None = None
    tolerations: tuple[wire.Toleration, ...] = ()


class _Exact(Wire, frozen=True):
    resource_names: tuple[str, ...] = ()


class _Drawn(Wire, frozen=True):
    name: str = ""
    uid: str = ""


def with_terms(pod: Pod, source: wire.Pod) -> Pod:
    """An annotation that cannot be read keeps its own pod from being bound, and does nothing else."""
    metadata, labels = source.metadata, source.metadata.labels
    if _KEYS.isdisjoint(labels) and _KEYS.isdisjoint(metadata.annotations):
        return pod
    guaranteed = labels.get(quotas.PREEMPTIBLE) == "false"
    terms = Terms(
        quota=sys.intern(labels.get(quotas.NAME, "")),
        guaranteed=guaranteed,
        preemptible=not guaranteed and labels.get(_SPARED) != "true",
        ignores_reservations=labels.get(_IGNORES) == "true",
    )
    if gang := gangs.gang_name(metadata):
        terms = replace(terms, gang=gang, declared=gangs.declared_by(metadata), rank=gangs.rank_of(metadata))
        if source.spec.node_name:
            terms = replace(terms, bound_at=gangs.bound_at(metadata), sealed=gangs.is_sealed(metadata))
        pod = replace(pod, pinned_because=f"it is a member of gang {gang}")
    try:
        terms = _with_reservations(terms, source)
        pod = pod if source.spec.node_name else _hinted(pod, json_in(metadata, _HINT, _Hint))
    except ValueError as error:
        pod = replace(pod, unsupported=pod.unsupported or str(error))
    if labels.get(_OPERATING_MODE) == "Reservation":
        pod = replace(pod, unsupported="a pod that acts as a reservation is not supported; use a Reservation")
    return replace(pod, terms=_shared(terms), scheduler=labels.get(SCHEDULER_LABEL) or pod.scheduler)


def recorded(pod: Pod) -> dict[str, str]:
    """The annotations that are written with a pod's binding."""
    return drawn_on(pod) | ({gangs.BOUND_AT: str(int(time.time()))} if pod.terms.gang else {})


def drawn_on(pod: Pod) -> dict[str, str]:
    return {_DRAWN: as_json(_Drawn(*pod.terms.reservation))} if pod.terms.reservation else {}


def _with_reservations(terms: Terms, source: wire.Pod) -> Terms:
    metadata = source.metadata
    if source.spec.node_name:
        drawn = json_in(metadata, _DRAWN, _Drawn)
        return replace(terms, reservation=(drawn.name, drawn.uid or f"Reservation/{drawn.name}") if drawn else None)
    exact, wish = json_in(metadata, _EXACT, _Exact) or _Exact(), json_in(metadata, _WISH, _Wish)
    return replace(
        terms, exact=exact.resource_names, wish=_wish(wish or _Wish()) if _WISH in metadata.annotations else None
    )


def _wish(wish: _Wish) -> ReservationWish:
    required = wish.required_during_scheduling_ignored_during_execution
    terms = node_terms(wire.NodeSelector(required.reservation_selector_terms) if required else None)
    tolerations = (
        Toleration(each.key, None if each.operator == "Exists" else each.value, each.effect)
        for each in wish.tolerations
    )
    return ReservationWish(
        wish.name, tuple(exactly(wish.reservation_selector) + each for each in terms), tuple(tolerations)
    )


def _hinted(pod: Pod, hint: _Hint | None) -> Pod:
    if not (hint and hint.node_names):
        return pod
    return pod.confined_to((Requirement(NODE_NAME, "In", tuple(sorted(hint.node_names))),))


@lru_cache(maxsize=1 << 12)
def _shared(terms: Terms) -> Terms:
    return terms
