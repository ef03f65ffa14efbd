"""What the StatefulSet controller does with `podManagementPolicy: Parallel`, for a template that never changes."""

import asyncio
from contextlib import suppress
from contextvars import Context

from stowage.kube.api import ApiError
from stowage.simulation.api_server import ApiServer, Change, is_finished
from stowage.simulation.patches import Object

_REACTION_SECONDS = 0.05


class StatefulSets:
    """A pod is made again, under its own name, only once it has gone."""

    def __init__(self, server: ApiServer) -> None:
        self._server, self._objects = server, server.objects
        for plural in ("statefulsets", "pods", "resourcequotas"):
            server.changed[plural].connect(self._changed)

    def _changed(self, change: Change) -> None:
        is_pod = change.plural == "pods"
        if self._objects["statefulsets"] and not (is_pod and change.after and not is_finished(change.after)):
            asyncio.get_running_loop().call_later(_REACTION_SECONDS, self._reconcile, context=Context())

    def _reconcile(self) -> None:
        for owner in list(self._objects["statefulsets"].values()):
            for ordinal in range(owner["spec"]["replicas"]):
                with suppress(ApiError):
                    self._keep_pod(owner, f"{owner['metadata']['name']}-{ordinal}")

    def _keep_pod(self, owner: Object, name: str) -> None:
        own, template = owner["metadata"], owner["spec"]["template"]
        path = f"/api/v1/namespaces/{own['namespace']}/pods"
        if (pod := self._objects["pods"].get(f"{own['namespace']}/{name}")) is None:
            reference = {"kind": "StatefulSet", "name": own["name"], "uid": own["uid"], "controller": True}
            metadata = template["metadata"] | {"name": name, "ownerReferences": [reference]}
            claims = owner["spec"].get("volumeClaimTemplates", ())
            volumes = [self._volume(each, own["namespace"], name) for each in claims]
            spec = template["spec"] | ({"volumes": volumes} if volumes else {})
            self._server.request("kube-controller-manager", "POST", path, {"metadata": metadata, "spec": spec})
        elif is_finished(pod):
            self._server.request("kube-controller-manager", "DELETE", f"{path}/{name}")

    def _volume(self, template: Object, namespace: str, pod: str) -> Object:
        """Its claim is made for the first pod of this name, and kept for the later ones."""
        name = f"{template['metadata']['name']}-{pod}"
        if f"{namespace}/{name}" not in self._objects["persistentvolumeclaims"]:
            path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
            self._server.request("kube-controller-manager", "POST", path, template | {"metadata": {"name": name}})
        return {"name": template["metadata"]["name"], "persistentVolumeClaim": {"claimName": name}}
