"""Put objects of any kind that placement reads into a cluster."""

from stowage.formats.objects.background import KINDS

_COLLECTIONS = {
    **{name: kind.path for name, kind in KINDS.items()},
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/pods",
    "RuntimeClass": "/apis/node.k8s.io/v1/runtimeclasses",
}


def collection_of(manifest):
    prefix, _, plural = _COLLECTIONS[manifest["kind"]].rpartition("/")
    namespace = manifest["metadata"].get("namespace")
    return f"{prefix}/namespaces/{namespace}/{plural}" if namespace else f"{prefix}/{plural}"


def path_of(manifest):
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


async def apply(api, *manifests):
    """The API server ignores the status of most objects on creation, so that is written after."""
    for manifest in manifests:
        await api.create(collection_of(manifest), manifest)
        if "status" in manifest and manifest["kind"] != "Node":
            await api.patch(f"{path_of(manifest)}/status", {"status": manifest["status"]})
