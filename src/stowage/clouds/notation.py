"""Labels and taints as the clouds write them, which is how the kubelet's flags do."""

from collections.abc import Iterable

from stowage.model.selectors import Taint

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def parse_labels(text: str) -> dict[str, str]:
    """From `a=b,c=d`."""
    pairs = (item.strip().partition("=") for item in text.split(","))
    return {key: value for key, _, value in pairs if key}


def parse_taints(items: Iterable[str]) -> tuple[Taint, ...]:
    """From `key=value:Effect` or `key:Effect`. Anything else would not reach a node either."""
    taints = []
    for item in items:
        pair, _, effect = item.strip().rpartition(":")
        key, _, value = pair.partition("=")
        if key and effect in _EFFECTS:
            taints.append(Taint(key, value, effect))
    return tuple(dict.fromkeys(taints))


def placement_labels(instance_type: str, zones: list[str]) -> dict[str, str]:
    """A pool that spans several zones cannot promise any of them."""
    labels = {INSTANCE_TYPE: instance_type, ZONE: zones[0] if len(zones) == 1 else ""}
    return {key: value for key, value in labels.items() if value}
