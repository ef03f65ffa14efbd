"""Put objects of any kind into a cluster."""

import json

import yaml

from tests.integration.harness import eventually

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def collection_of(manifest):
    kind, version, namespace = manifest["kind"].lower(), manifest["apiVersion"], manifest["metadata"].get("namespace")
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}es" if kind.endswith("s") else f"{kind}s"
    prefix = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return f"{prefix}/namespaces/{namespace}/{plural}" if namespace else f"{prefix}/{plural}"


def path_of(manifest):
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


async def apply(api, *manifests):
    """The API server ignores the status of most objects on creation, so that is written after."""
    for manifest in manifests:
        await api.create(collection_of(manifest), manifest)
        if "status" in manifest and manifest["kind"] != "Node":
            await api.patch(f"{path_of(manifest)}/status", {"status": manifest["status"]})


async def define(api, *texts):
    """Install custom resource definitions, given as YAML, and wait until they are served."""
    for text in texts:
        await api.create(_DEFINITIONS, yaml.load(text, yaml.CSafeLoader))

    async def established():
        conditions = [
            each["status"].get("conditions") or () for each in json.loads(await api.get(_DEFINITIONS))["items"]
        ]
        return all(any(it["type"] == "Established" and it["status"] == "True" for it in own) for own in conditions)

    await eventually(established)
