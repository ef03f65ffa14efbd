"""Cluster API's objects on a real API server, with as much of its controllers as scaling needs."""

import json
from itertools import count

from stowage.kube.api import Api
from tests.clouds.fake import Json

NO_CAPACITY = "InsufficientInstanceCapacity: there is none in this zone"
DELETE_MACHINE = "cluster.x-k8s.io/delete-machine"


def definition(kind: str) -> Json:
    plural = f"{kind.lower()}s"
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": "v1beta2",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"scale": scale} if kind == "MachineDeployment" else {},
    }
    names = {"kind": kind, "plural": plural}
    spec = {"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]}
    return {"metadata": {"name": f"{plural}.cluster.x-k8s.io"}, "spec": spec}


class FakeClusterApi:
    """The Cluster `prod` and its MachineDeployment `gpu`, in a namespace of their own."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._root = f"/apis/cluster.x-k8s.io/v1beta2/namespaces/{namespace}"
        self._serials = count()
        self.room: int | None = None

    async def start(self, annotations: dict[str, str]) -> None:
        await self._api.create("/api/v1/namespaces", {"metadata": {"name": self._namespace}})
        await self._create("Cluster", {"name": "prod"})
        spec = {"clusterName": "prod", "replicas": 0}
        await self._create("MachineDeployment", {"name": "gpu", "annotations": annotations}, spec=spec)

    async def patch(self, resource: str, **body: object) -> None:
        await self._api.patch(f"{self._root}/{resource}", body)

    async def annotate(self, resource: str, annotations: dict[str, str]) -> None:
        await self.patch(resource, metadata={"annotations": annotations})

    async def machines(self) -> list[Json]:
        query = {"labelSelector": "cluster.x-k8s.io/deployment-name=gpu"}
        return json.loads(await self._api.get(f"{self._root}/machines", query))["items"]

    async def marked(self) -> list[str]:
        metadata = [machine["metadata"] for machine in await self.machines()]
        return [each["name"] for each in metadata if DELETE_MACHINE in each.get("annotations", {})]

    async def add_machine(self, *, deployment: str = "gpu", machine_set: str = "gpu-a", **fields: object) -> str:
        name = f"{deployment}-{next(self._serials)}"
        owner = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineSet", "name": machine_set, "uid": "1"}
        labels = {"cluster.x-k8s.io/cluster-name": "prod", "cluster.x-k8s.io/deployment-name": deployment}
        metadata = {"name": name, "labels": labels, "ownerReferences": [{**owner, "controller": True}]}
        running = {"spec": {"providerID": f"example:///{name}"}, "status": {"nodeRef": {"name": name}}}
        await self._create("Machine", metadata, **(fields or running))
        return name

    async def delete_machine(self, name: str) -> None:
        await self._api.delete(f"{self._root}/machines/{name}")

    async def reconcile(self) -> None:
        """Marked Machines go first, and then the newest."""
        replicas = json.loads(await self._api.get(f"{self._root}/machinedeployments/gpu"))["spec"]["replicas"]
        marked = await self.marked()
        names = sorted((each["metadata"]["name"] for each in await self.machines()), key=marked.__contains__)
        for name in names[replicas:]:
            await self.delete_machine(name)
        for _ in range(replicas - len(names)):
            if self.room == 0:
                await self.add_machine(status={"deprecated": {"v1beta1": {"failureMessage": NO_CAPACITY}}})
            else:
                self.room = self.room and self.room - 1
                await self.add_machine()

    async def _create(self, kind: str, metadata: Json, **fields: object) -> None:
        body = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, **fields}
        await self._api.create(f"{self._root}/{kind.lower()}s", body)
