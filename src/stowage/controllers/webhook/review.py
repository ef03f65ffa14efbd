"""Answer the API server's AdmissionReviews."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import quote

import msgspec
import structlog
from aiohttp import web

from stowage.formats.admission import Admitted, Refused, admit, node_to_consult
from stowage.formats.config import Config
from stowage.formats.objects import wire
from stowage.kube.api import JSON, Api, ApiError

log = structlog.get_logger()

# Well inside the time that the API server gives us.
_LOOKUP_SECONDS = 5.0


class _Request(wire.Wire, frozen=True):
    uid: str
    object: msgspec.Raw


class _Review(wire.Wire, frozen=True):
    request: _Request


class Reviewer:
    def __init__(self, api: Api, config: Callable[[], Config]) -> None:
        self._api, self._config = api, config

    async def answer(self, call: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await call.read(), type=_Review).request
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}") from None
        try:
            verdict = await self._judge(request.object)
        except Exception:  # A fault of ours must not stop a cluster from creating pods.
            log.exception("pod admitted unchanged")
            verdict = Admitted()
        response = {"uid": request.uid, **_response(verdict)}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return web.Response(body=msgspec.json.encode(review), content_type=JSON)

    async def _judge(self, pod: msgspec.Raw) -> Admitted | Refused:
        config = self._config()
        name = node_to_consult(pod, config)
        return admit(pod, config, await self._node(name) if name else None)

    async def _node(self, name: str) -> wire.Node | None:
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                # Quoted, because the pod has not been validated yet.
                return wire.decode(await self._api.get(f"/api/v1/nodes/{quote(name, safe='')}"), wire.Node)
        except ApiError as error:
            if error.gone:
                return None
            raise


def _response(verdict: Admitted | Refused) -> dict[str, object]:
    if isinstance(verdict, Refused):
        return {"allowed": False, "status": {"code": HTTPStatus.BAD_REQUEST, "message": verdict.message}}
    if not verdict.patch:
        return {"allowed": True}
    # Bytes are encoded as base64, as the protocol asks.
    return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(verdict.patch)}
