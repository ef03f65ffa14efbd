"""Cut an object down to what `plan` reads. Everything here is a list of what may stay, never of what must go."""

from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from stowage.formats.objects import wire
from stowage.formats.objects.background import KINDS
from stowage.formats.objects.workloads import WHAT_IF_KINDS, Workload

# Annotations are free text, and some hold a whole manifest. So only those of schedulers and device plugins stay.
_DOMAINS = (
    "amd.com",
    "cambricon.com",
    "cluster-autoscaler.kubernetes.io",
    "hami.io",
    "huawei.com",
    "hygon.com",
    "koordinator.sh",
    "nvidia.com",
    "scheduling.sigs.k8s.io",
    "scheduling.x-k8s.io",
    "stowage.dev",
)
_KEYS = frozenset(
    (
        "autoscaling.x-k8s.io/consume-provisioning-request",
        "karpenter.sh/do-not-disrupt",
        "kubernetes.io/config.mirror",
        "storageclass.kubernetes.io/is-default-class",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    )
)


def redact(kind: str, api_version: str, json: wire.Json) -> dict[str, Any] | None:
    """None for an object that `plan` does not read at all."""
    if not (found := _kind(kind, api_version)):
        return None
    kind, api_version, shape = found
    kept = _project(msgspec.json.decode(json), shape)
    # A workload that exists has its pods already.
    if kind in WHAT_IF_KINDS and kept.get("metadata", {}).get("uid"):
        return None
    return {"apiVersion": api_version, "kind": kind, **kept}


def keeps_annotation(key: str) -> bool:
    domain = key.rpartition("/")[0]
    return key in _KEYS or any(domain == each or domain.endswith(f".{each}") for each in _DOMAINS)


@cache
def _kind(kind: str, api_version: str) -> tuple[str, str, inspect.Type] | None:
    group = api_version.rpartition("/")[0]
    if kind in ("Pod", "Node") and not group:
        return kind, "v1", inspect.type_info(wire.Pod if kind == "Pod" else wire.Node)
    if kind in WHAT_IF_KINDS and group in ("", "apps", "batch"):
        return kind, api_version, inspect.type_info(Workload)
    if known := KINDS.get(f"{kind}.{group}") or KINDS.get(kind):
        own_version = "/".join(known.path.split("/")[2:-1])
        if group in ("", own_version.rpartition("/")[0]):
            return kind.partition(".")[0], own_version, inspect.type_info(known.type)
    return None


def _project(value: Any, shape: inspect.Type) -> Any:
    """The part of a value for which the reader has a type."""
    match shape, value:
        case inspect.UnionType(types=choices), dict() | list():
            return next((kept for each in choices if (kept := _project(value, each)) is not None), None)
        case inspect.StructType(cls=cls, fields=fields), dict():
            kept = {
                field.encode_name: _project(value[field.encode_name], field.type)
                for field in fields
                if field.encode_name in value
            }
            if cls is wire.Metadata and kept.get("annotations"):
                kept["annotations"] = {key: text for key, text in kept["annotations"].items() if keeps_annotation(key)}
            if cls is wire.Condition:
                kept.pop("message", None)
            return kept
        case inspect.DictType(value_type=item), dict():
            return {key: _project(each, item) for key, each in value.items()}
        case inspect.CollectionType(item_type=item), list():
            return [_project(each, item) for each in value]
        case _, dict() | list():
            return None
    return value
