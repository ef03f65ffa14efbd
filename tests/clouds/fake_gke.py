"""One managed instance group and its GKE node pool, as the real SDK sees them."""

import json
from collections.abc import Callable
from itertools import count

from aiohttp import web

from tests.clouds.fake import FakeCloud, Json, page

NO_CAPACITY = "The zone does not have enough resources available to fulfill the request."
GROUP = "us-central1-a/gke-prod-l4-grp"

_PROJECT = "https://www.googleapis.com/compute/v1/projects/acme"
_KUBE_ENV = """\
AUTOSCALER_ENV_VARS: kube_reserved=cpu=80m,memory=2Gi;node_labels=cloud.google.com/gke-nodepool=l4,gpu=on;
  node_taints=sku=gpu:NoSchedule;os=linux
CLUSTER_NAME: prod
"""


def error(kind: type[web.HTTPError], reason: str, message: str, **headers: str) -> web.HTTPError:
    body = {"error": {"code": kind.status_code, "message": message, "errors": [{"reason": reason}]}}
    return kind(text=json.dumps(body), content_type="application/json", headers=headers)


class FakeGke(FakeCloud):
    def __init__(self) -> None:
        super().__init__()
        self.manager: Json = {
            "selfLink": f"{_PROJECT}/zones/us-central1-a/instanceGroupManagers/gke-prod-l4-grp",
            "instanceTemplate": f"{_PROJECT}/regions/us-central1/instanceTemplates/l4-1",
            "targetSize": 0,
        }
        self.metadata = {"kube-env": _KUBE_ENV, "cluster-name": "prod", "cluster-location": "us-central1"}
        self.node_pool: Json = {"status": "RUNNING"}
        self.instances: dict[str, Json] = {}
        self.room: int | None = None
        # What the next operation ends with, in place of doing its work.
        self.operation_error: Json | None = None
        self._operations: dict[str, Callable[[], None]] = {}
        self._serials = count()

    def provider_ids(self) -> list[str]:
        return [f"gce://acme/us-central1-a/{name}" for name in self.instances]

    async def settle(self) -> None:
        for name, instance in list(self.instances.items()):
            if instance["currentAction"] == "DELETING":
                del self.instances[name]
            elif instance["currentAction"] == "CREATING" and self.room == 0:
                errors = [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": NO_CAPACITY}]
                instance["lastAttempt"] = {"errors": {"errors": errors}}
            elif instance["currentAction"] == "CREATING":
                self.room = self.room and self.room - 1
                instance.update(currentAction="NONE", instanceStatus="RUNNING")

    def _routes(self) -> list[web.RouteDef]:
        project = "/compute/v1/projects/{project:acme|1234}"
        group = f"{project}/zones/us-central1-a/instanceGroupManagers/{{name}}"
        return [
            web.get(group, self._get),
            web.post(f"{group}/listManagedInstances", self._list),
            web.post(f"{group}/resize", self._resize),
            web.post(f"{group}/deleteInstances", self._delete),
            web.post(f"{project}/zones/us-central1-a/operations/{{name}}/wait", self._wait),
            web.get(f"{project}/{{scope:global|regions/us-central1}}/instanceTemplates/{{name}}", self._template),
            web.get("/v1/projects/{project}/locations/us-central1/clusters/prod/nodePools/l4", self._node_pool),
        ]

    async def _get(self, request: web.Request) -> web.Response:
        if not GROUP.endswith(f"/{request.match_info['name']}"):
            raise error(web.HTTPNotFound, "notFound", f"The resource '{request.path}' was not found")
        return web.json_response(self.manager)

    async def _list(self, request: web.Request) -> web.Response:
        instances, token = page(list(self.instances.values()), request.query.get("pageToken"))
        return web.json_response({"managedInstances": instances, "nextPageToken": token})

    async def _template(self, request: web.Request) -> web.Response:
        self.reads.append(f"{request.match_info['scope']}/{request.match_info['name']}")
        items = [{"key": key, "value": value} for key, value in self.metadata.items()]
        return web.json_response({"properties": {"machineType": "g2-standard-4", "metadata": {"items": items}}})

    async def _node_pool(self, request: web.Request) -> web.Response:
        return web.json_response(self.node_pool)

    async def _resize(self, request: web.Request) -> web.Response:
        size = int(request.query["size"])
        self._receive(GROUP, "target", size)

        def schedule() -> None:
            staying = [each for each in self.instances.values() if each["currentAction"] != "DELETING"]
            for instance in staying[size:]:
                instance["currentAction"] = "DELETING"
            for _ in range(size - len(staying)):
                name = f"gke-prod-l4-{next(self._serials)}"
                self.instances[name] = {"name": name, "currentAction": "CREATING"}
            self.manager["targetSize"] = size

        return self._operation(schedule)

    async def _delete(self, request: web.Request) -> web.Response:
        names = [url.removeprefix("zones/us-central1-a/instances/") for url in (await request.json())["instances"]]
        self._receive(GROUP, "remove", names)

        def schedule() -> None:
            for name in names:
                self.instances[name]["currentAction"] = "DELETING"
            self.manager["targetSize"] -= len(names)

        return self._operation(schedule)

    def _operation(self, schedule: Callable[[], None]) -> web.Response:
        """Nothing shows until the operation is done, which here is when someone waits for it."""
        name = f"operation-{next(self._serials)}"
        self._operations[name] = schedule
        return web.json_response({"name": name, "status": "RUNNING"})

    async def _wait(self, request: web.Request) -> web.Response:
        schedule = self._operations.pop(request.match_info["name"])
        if failure := self.operation_error:
            self.operation_error = None
            return web.json_response({"status": "DONE", "httpErrorStatusCode": 403, "error": {"errors": [failure]}})
        schedule()
        return web.json_response({"status": "DONE"})
