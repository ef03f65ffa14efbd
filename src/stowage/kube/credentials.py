"""Find the API server and the credentials for it, as kubectl does."""

import asyncio
import os
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import structlog

from stowage.model.errors import ClusterError, InputError

log = structlog.get_logger()

# Service account tokens rotate on disk, and an exec plug-in should not run once a request.
_TOKEN_MAX_AGE = 60.0
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Endpoint:
    url: str
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None
    authorization: str | None


class Credentials:
    """The endpoint of a kubeconfig context or, inside a pod with no kubeconfig, of its own cluster."""

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        self._paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
        self._named = kubeconfig is not None
        self._context = context
        self._loader: Any = None
        self._endpoint: Endpoint | None = None
        self._tls: dict[tuple[object, ...], ssl.SSLContext] = {}
        self._fresh_until = 0.0
        self._refreshing = asyncio.Lock()

    async def endpoint(self) -> Endpoint:
        if self._endpoint is None or time.monotonic() >= self._fresh_until:
            async with self._refreshing:
                if self._endpoint is None or time.monotonic() >= self._fresh_until:
                    self._endpoint = await self._refreshed()
                    self._fresh_until = time.monotonic() + self._seconds_fresh()
        return self._endpoint

    def reject(self, endpoint: Endpoint) -> None:
        """Start afresh, because the server did not accept this endpoint's credentials."""
        if endpoint is self._endpoint:
            self._endpoint = self._loader = None

    async def _refreshed(self) -> Endpoint:
        try:
            return await self._load()
        except (ClusterError, InputError) as error:
            if self._endpoint is None:
                raise
            # What we have may work for long yet, and the server will say when it does not.
            log.warning("credentials not refreshed", error=error.problem)
            return self._endpoint

    def _seconds_fresh(self) -> float:
        expiry = getattr(self._loader, "exec_plugin_expiry", None)
        left: float = expiry.timestamp() - time.time() if expiry else 0.0
        # An expiry that has already passed would otherwise run the plug-in once a request.
        return left if 0 < left < _TOKEN_MAX_AGE else _TOKEN_MAX_AGE

    async def _load(self) -> Endpoint:
        has_kubeconfig = any(map(_is_file, self._paths.split(os.pathsep)))
        if not has_kubeconfig and (self._named or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise InputError(
                f"{self._paths}: there is no kubeconfig here.",
                "name one with --kubeconfig or KUBECONFIG. `stowage plan -f FILE` needs no cluster.",
            )
        try:
            return await self._from_kubeconfig() if has_kubeconfig else self._from_service_account()
        except Exception as error:  # The loader has no one error type, and runs the user's plug-ins.
            why = f"the credentials cannot be loaded: {' '.join(str(error).split())}"
            failure = ClusterError if self._fresh_until else InputError
            if not has_kubeconfig:
                raise failure(f"{_SERVICE_ACCOUNT}: {why}", "mount the service account's token in this pod.") from error
            hint = "check that `kubectl get nodes` works with the same kubeconfig and context."
            raise failure(f"{self._paths}: {why}", hint) from error

    async def _from_kubeconfig(self) -> Endpoint:
        # Imported here because it takes most of a second and 35 MiB, which a pod on every node should not pay.
        from kubernetes_asyncio import client, config

        found = client.Configuration()
        if self._loader is not None:
            await self._loader.load_and_set(found)
        else:
            self._loader = await config.load_kube_config(self._paths, self._context, found, persist_config=False)
            # `kubectl config use-context` must not move a running Stowage to another cluster.
            self._context = self._loader.current_context["name"]
        return Endpoint(
            url=str(found.host),
            tls=self._tls_context(found.ssl_ca_cert, found.cert_file, found.key_file, verify=found.verify_ssl),
            server_name=found.tls_server_name,
            proxy=found.proxy,
            authorization=found.api_key.get("BearerToken", "").strip() or None,
        )

    def _from_service_account(self) -> Endpoint:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        return Endpoint(
            url=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            tls=self._tls_context(str(_SERVICE_ACCOUNT / "ca.crt")),
            server_name=None,
            proxy=None,
            authorization=f"Bearer {(_SERVICE_ACCOUNT / 'token').read_text().strip()}",
        )

    def _tls_context(
        self, authority: str | None, certificate: str | None = None, own_key: str | None = None, *, verify: bool = True
    ) -> ssl.SSLContext:
        # Connections are pooled by context, so keep it for as long as its files hold the same.
        key = (verify, *(Path(file).read_bytes() for file in (authority, certificate, own_key) if file))
        if key not in self._tls:
            tls = ssl.create_default_context(cafile=authority)
            # Python 3.13's strict mode refuses the authorities of many older clusters.
            tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if certificate:
                tls.load_cert_chain(certificate, own_key)
            if not verify:
                tls.check_hostname = False
                tls.verify_mode = ssl.CERT_NONE
            self._tls = {key: tls}
        return self._tls[key]


def _is_file(path: str) -> bool:
    return bool(path) and Path(path).expanduser().is_file()
