"""Node groups, and the promises made about nodes that they do not have yet."""

from stowage.model.node import Node
from stowage.model.value import Value

# How long a node may take from its purchase to its first pod.
STARTUP_SECONDS = 900.0


class NodeGroup(Value, frozen=True):
    name: str
    min: int
    max: int
    # The nodes that it has or has been asked for.
    size: int
    # What a new node will look like, if that is known.
    template: Node | None = None
    price_per_hour: float | None = None
    priority: int = 0
    # Why it may not grow, or shrink, at present.
    no_growth_because: str = ""
    no_shrinking_because: str = ""


class Promise(Value, frozen=True):
    """The pods that one node of a group was bought for: shape digests and counts, in packing order."""

    group: str
    pattern: tuple[tuple[str, int], ...]
    expires: float
