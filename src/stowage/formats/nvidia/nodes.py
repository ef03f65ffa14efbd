"""The cards that a node has."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from stowage.formats import hami
from stowage.formats.nvidia import VENDOR
from stowage.model.node import Device
from stowage.model.selectors import Labels
from stowage.model.value import Value

REGISTER = "hami.io/node-nvidia-register"
LINKS = "hami.io/node-nvidia-score"
DEFAULT_SHARES = 10

_MOST_CARDS = 256
_COUNT_LABEL, _MODEL_LABEL, _MEMORY_LABEL = "nvidia.com/gpu.count", "nvidia.com/gpu.product", "nvidia.com/gpu.memory"


class _Links(Value, frozen=True):
    uuid: str
    score: dict[str, int] = {}


def registered_cards(annotations: Mapping[str, str], *, plugin_alive: bool, as_hami: bool) -> tuple[Device, ...]:
    """Raises ValueError if the register annotation cannot be read."""
    cordoned, links = annotations.get(hami.CORDONED_CARDS, ""), annotations.get(LINKS, "[]")
    return _registered(annotations[REGISTER], cordoned, links, plugin_alive, as_hami)


# A node changes twice for every pod that passes its lock, and its cards almost never do.
@lru_cache(maxsize=2048)
def _registered(register: str, cordon: str, scores: str, plugin_alive: bool, as_hami: bool) -> tuple[Device, ...]:
    cards = [card for card in hami.parse_cards(register) if card.type]
    if as_hami:
        # Ties go to the first card, and this is the order in which HAMi would meet them.
        cards = sorted(cards, key=lambda card: card.numa)[::-1]
    else:
        # The plugin lists them in another order at every scan.
        cards.sort(key=lambda card: (card.index, card.id))
    cordoned = hami.listed(cordon)
    links = _links(scores)
    return tuple(
        Device(
            id=card.id,
            # A card in MIG mode is cut up in a way that we cannot ask for.
            vendor=f"{VENDOR} MIG" if card.mode == "mig" else VENDOR,
            model=card.type,
            memory_mib=card.devmem,
            cores=card.devcore,
            shares=card.count,
            shared=True,
            mode=card.mode,
            numa=card.numa,
            healthy=card.health and plugin_alive,
            cordoned=card.id in cordoned,
            links=links.get(card.id, ()),
        )
        for card in cards[:_MOST_CARDS]
    )


def whole_cards(node: str, count: int, labels: Labels) -> tuple[Device, ...]:
    memory = labels.get(_MEMORY_LABEL, "")
    memory_mib = int(memory) if memory.isdecimal() and len(memory) < 10 else 0
    return cards_like(node, count, labels.get(_MODEL_LABEL, "").replace("-", " "), memory_mib, shares=1)


def cards_like(node: str, count: int, model: str, memory_mib: int, shares: int) -> tuple[Device, ...]:
    shared = shares > 1
    if shared and not model.upper().startswith(VENDOR):
        model = f"{VENDOR}-{model}".rstrip("-")  # As the plugin will register it.
    return tuple(
        Device(f"{node}-gpu-{index}", VENDOR, model, memory_mib, 100, shares, shared, "hami-core" if shared else "")
        for index in range(min(count, _MOST_CARDS))
    )


def runs_hami(labels: Labels, annotations: Mapping[str, str], advertised: int) -> bool:
    """Whether a node with no register annotation advertises shares of cards, not cards."""
    if any(key.startswith(hami.PREFIX) for key in annotations):
        return True
    if labels.get(_COUNT_LABEL) == str(advertised):
        return False
    # HAMi's chart puts its plugin on nodes labelled so. Ten cards in one machine are rarer than ten shares.
    return labels.get("gpu") == "on" or (advertised > 0 and advertised % DEFAULT_SHARES == 0)


def _links(value: str) -> dict[str, tuple[tuple[str, int], ...]]:
    try:
        scores = {each.uuid: each.score for each in msgspec.json.decode(value, type=list[_Links])}
    except (msgspec.DecodeError, RecursionError):
        return {}  # Links only guide the choice among cards that fit.
    return {
        card: tuple(sorted(link for link in links.items() if scores.get(link[0], {}).get(card) == link[1]))
        for card, links in scores.items()
    }
