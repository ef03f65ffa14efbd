"""Serve ProvisioningRequests: plan for the pods that they describe, and book the room once it is there."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from stowage.controllers.mirror import Mirror
from stowage.formats.objects import wire
from stowage.formats.objects.background import PriorityClass
from stowage.formats.objects.pods import PodReader
from stowage.formats.provisioning import (
    ACCEPTED,
    BOOKING_EXPIRED,
    CLASS_NAME,
    FAILED,
    PATH,
    PROVISIONED,
    PodTemplate,
    Request,
)
from stowage.kube import paths
from stowage.kube.api import Api, ApiError
from stowage.kube.watch import Watch
from stowage.model.pod import Pod, Purpose
from stowage.planning.provision import Provision, book

_COLLECTION = f"{PATH}/provisioningrequests"
_BOOKING_SECONDS = 600.0
# Kueue creates a request's templates just before or after the request.
_TEMPLATE_SECONDS = 60.0
_DISCOVERY_SECONDS, _POLL_SECONDS = 30.0, 0.5


class Provisioner:
    """Does nothing until the resource is installed and may be listed."""

    def __init__(self, api: Api, mirror: Mirror, on_change: Callable[[], None]) -> None:
        self._api, self._mirror, self._on_change = api, mirror, on_change
        self._reader = PodReader(mirror.config.hami)
        self._requests: dict[str, Request] = {}
        self._pods: dict[str, list[Pod]] = {}
        # What the last plan said of each request: None if its room is booked, or else why it is not.
        self._verdicts: dict[str, tuple[str, str] | None] = {}

    def open_sets(self) -> dict[str, list[Pod]]:
        """The stand-ins of each request that has no room yet, oldest first."""
        unbooked = [uid for uid in self._pods if self._verdicts.get(uid, ()) is not None]
        return {uid: self._pods[uid] for uid in sorted(unbooked, key=lambda uid: self._pods[uid][0].queue_order)}

    def covers(self, pod: Pod) -> bool:
        """Whether an open request stands in for the pod already."""
        return bool(pod.booking) and any(
            (pods[0].namespace, pods[0].booking) == (pod.namespace, pod.booking) for pods in self.open_sets().values()
        )

    def apply(self, planned: Provision) -> None:
        for uid, pods in self.open_sets().items():
            uids = {pod.uid for pod in pods}
            placements = [each for each in planned.plan.placements if each.pod.uid in uids]
            if uid in planned.refused:
                self._verdicts[uid] = "CapacityIsNotFound", planned.refused[uid]
            elif len(placements) == len(pods):
                booked = book(self._mirror.cluster, placements, time.time() + _BOOKING_SECONDS)
                self._verdicts[uid] = None if booked else ("Provisioning", "Its nodes are starting.")

    async def run(self) -> None:
        while not await self._is_served():  # noqa: ASYNC110
            await asyncio.sleep(_DISCOVERY_SECONDS)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Watch(self._api, _COLLECTION, self._changed, self._gone).run())
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                for request in list(self._requests.values()):
                    with suppress(ApiError):  # The next round tries again.
                        await self._advance(request)

    async def _is_served(self) -> bool:
        with suppress(ApiError):
            return bool(await self._api.get(_COLLECTION, {"limit": "1"}))
        return False

    def _changed(self, raw: msgspec.Raw) -> None:
        request = wire.decode(raw, Request)
        if request.has(FAILED) or request.has(BOOKING_EXPIRED):
            self._gone(request.metadata.uid)
        elif request.spec.provisioning_class_name == CLASS_NAME:
            self._requests[request.metadata.uid] = request

    def _gone(self, uid: str) -> None:
        self._requests.pop(uid, None)
        self._verdicts.pop(uid, None)
        for pod in self._pods.pop(uid, ()):
            self._mirror.release(Purpose.BOOKING.hold_id(pod.uid))
        self._on_change()

    async def _advance(self, request: Request) -> None:
        uid = request.metadata.uid
        if request.has(PROVISIONED):
            if (
                time.time()
                > wire.seconds(request.status.condition(PROVISIONED).last_transition_time) + _BOOKING_SECONDS
            ):
                await self._say(
                    request, BOOKING_EXPIRED, True, "CapacityReservationTimeExpired", "Room is no longer held."
                )
        elif uid not in self._pods:
            await self._take_up(request)
        elif not request.has(ACCEPTED):
            await self._say(request, ACCEPTED, True, "Accepted", "Stowage serves this request.")
        elif verdict := self._verdicts.get(uid):
            await self._say(request, PROVISIONED, False, *verdict)
        elif uid in self._verdicts:
            await self._say(request, PROVISIONED, True, "CapacityIsProvisioned", "Room is held for every pod.")

    async def _take_up(self, request: Request) -> None:
        pods = []
        try:
            for pod_set in request.spec.pod_sets:
                path = paths.namespaced("podtemplates", f"{request.metadata.namespace}/{pod_set.pod_template_ref.name}")
                template = wire.decode(await self._api.get(path), PodTemplate)
                pods += [self._stand_in(each) for each in request.stand_ins(pod_set, template)]
            if problem := next((pod.unsupported for pod in pods if pod.unsupported), "" if pods else "it has no pods"):
                raise ValueError(problem)
        except (ApiError, ValueError) as error:
            overdue = time.time() > wire.seconds(request.metadata.creation_timestamp) + _TEMPLATE_SECONDS
            if isinstance(error, ValueError) or (
                overdue and error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
            ):
                await self._say(request, FAILED, True, "FailedToCreatePods", str(error))
            return
        if request.metadata.uid in self._requests:
            self._pods[request.metadata.uid] = pods
            self._on_change()

    def _stand_in(self, source: wire.Pod) -> Pod:
        pod, class_ = (
            self._reader.read(source).pod,
            self._mirror.background.get(PriorityClass, source.spec.priority_class_name),
        )
        return replace(pod, priority=class_.value) if class_ else pod

    async def _say(self, request: Request, condition: str, status: bool, reason: str, message: str) -> None:
        if patch := request.with_condition(condition, status, reason, message, time.time()):
            own = request.metadata
            await self._api.patch(f"{PATH}/namespaces/{own.namespace}/provisioningrequests/{own.name}/status", patch)
