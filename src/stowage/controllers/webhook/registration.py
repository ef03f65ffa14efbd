"""The MutatingWebhookConfiguration that sends new pods to us."""

from base64 import b64encode
from typing import Any

import msgspec
import structlog

from stowage.controllers.webhook.options import WebhookOptions
from stowage.formats.admission import OPT_OUT_LABEL, OPT_OUT_VALUE
from stowage.kube.api import Api, ApiError

log = structlog.get_logger()

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
NAME = "stowage"

_NAMESPACE_NAME = "kubernetes.io/metadata.name"

Json = dict[str, Any]


async def register(api: Api, options: WebhookOptions, bundle: str) -> None:
    """Create the configuration, or put it right. Raises a conflict if another replica did so first."""
    path = f"{CONFIGURATIONS}/{NAME}"
    try:
        found = msgspec.json.decode(await api.get(path))
    except ApiError as error:
        if not error.gone:
            raise
        await api.create(CONFIGURATIONS, {"metadata": {"name": NAME}, "webhooks": [_webhook(options, bundle, [])]})
        log.info("webhook registered")
        return
    webhooks = found.get("webhooks", [])
    wanted = [_webhook(options, bundle, _added_exclusions(webhooks))]
    if webhooks != wanted:
        version = found["metadata"]["resourceVersion"]
        await api.patch(path, {"metadata": {"resourceVersion": version}, "webhooks": wanted})
        log.info("webhook registration updated")


def _added_exclusions(webhooks: list[Json]) -> list[Json]:
    """Some managed clusters exempt their own namespaces from every webhook, and would fight us over it."""
    expressions = webhooks[0]["namespaceSelector"].get("matchExpressions", []) if webhooks else []
    return [each for each in expressions if each["key"] not in (_NAMESPACE_NAME, OPT_OUT_LABEL)]


def _webhook(options: WebhookOptions, bundle: str, exclusions: list[Json]) -> Json:
    """Every default is spelled out, so that this equals what the API server stores."""
    service = {"namespace": options.namespace, "name": options.service, "port": 443}
    address = {"url": options.url} if options.url else {"service": service}
    not_opted_out = _not_in(OPT_OUT_LABEL, [OPT_OUT_VALUE])
    # Our own pods, and the cluster's, must be able to start while we are down.
    not_vital = _not_in(_NAMESPACE_NAME, sorted({options.namespace, "kube-system"}))
    return {
        "name": "pods.stowage.dev",
        "clientConfig": {**address, "caBundle": b64encode(bundle.encode()).decode()},
        "rules": [
            {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "scope": "*"}
        ],
        "namespaceSelector": {"matchExpressions": [not_vital, not_opted_out, *exclusions]},
        "objectSelector": {"matchExpressions": [not_opted_out]},
        "failurePolicy": options.failure_policy,
        "matchPolicy": "Equivalent",
        # A later webhook may add a container.
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "timeoutSeconds": 10,
        "admissionReviewVersions": ["v1"],
    }


def _not_in(key: str, values: list[str]) -> Json:
    return {"key": key, "operator": "NotIn", "values": values}
