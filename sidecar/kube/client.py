"""Raw, blocking calls to the Kubernetes API.

The `kubernetes` package finds credentials and keeps connections. It is slow to import and its generated
classes are large, so it is loaded by the first call and they are never used.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlencode

import msgspec
from OpenSSL import SSL

from sidecar.kube.package import KubectlTlsContext, impersonation_headers, kubernetes_module
from sidecar.support.errors import ConfigError

TIMEOUT_SECONDS: Final = 10
_CREDENTIALS_MAX_AGE: Final = 60


class ApiError(Exception):
    """A call failed. `code` is the HTTP status, or 0 if there was none. The message holds no credential."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


def in_cluster() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT"))


def default_kubeconfig() -> str | None:
    """What kubectl would read; None in a pod that has no kubeconfig, where it uses the service account."""
    home = Path("~/.kube/config").expanduser()
    return os.environ.get("KUBECONFIG") or (None if in_cluster() and not home.exists() else str(home))


class ApiClient:
    """A client of the Kubernetes API that threads can share. Every failure is an ApiError.

    `kubeconfig` is a path, or several as in $KUBECONFIG; None means the pod's service account. Keys embedded
    in a kubeconfig are unpacked into `scratch_dir`, by default the system's temporary directory.
    """

    def __init__(
        self,
        kubeconfig: str | None,
        context: str | None = None,
        scratch_dir: Path | None = None,
        timeout: int = TIMEOUT_SECONDS,
    ) -> None:
        self._timeout = timeout
        self._kubeconfig, self._context, self._scratch_dir = kubeconfig, context, scratch_dir
        self._lock = threading.Lock()
        self._rest: Any = None
        self._impersonation: list[tuple[str, str]] = []
        self._stale_at = 0.0

    def get(self, path: str, **query: str) -> Any:
        with self._response("GET", path, query) as response:
            return msgspec.json.decode(response.data)

    def get_text(self, path: str) -> str:
        with self._response("GET", path, {}) as response:
            return str(response.data.decode(errors="replace"))

    def post(self, path: str, body: object, **query: str) -> Any:
        with self._response("POST", path, query, body) as response:
            return msgspec.json.decode(response.data)

    def patch(self, path: str, merge_patch: object) -> Any:
        with self._response("PATCH", path, {}, merge_patch) as response:
            return msgspec.json.decode(response.data)

    def watch(self, path: str, seconds: int, **query: str) -> Iterator[Any]:
        """The events of one watch, which the server ends after `seconds`."""
        query |= {"watch": "true", "timeoutSeconds": str(seconds)}
        with self._response("GET", path, query, seconds=seconds) as response:
            for line in response:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    raise ApiError(f"watching {path}: {event['object'].get('message')}")
                yield event

    def upgrade(self, path: str, headers: Mapping[str, str], **query: str) -> tuple[Any, socket.socket]:
        """Switches protocols, and hands over the connection: a file to read, and the socket to write."""
        with self._response("GET", path, query, headers=headers) as response:
            if response.status != 101:
                raise ApiError(f"GET {path}: the answer was {response.status}, and not an upgrade")
            # The file may hold bytes that came with the head. Both are taken out, so that they stay open.
            incoming, response._fp.fp = response._fp.fp, None
            sock, response.connection.sock = response.connection.sock, None
            return incoming, sock

    @contextmanager
    def _response(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: object = None,
        seconds: int = 0,
        headers: Mapping[str, str] = {},
    ) -> Iterator[Any]:
        package_error = kubernetes_module("client.rest").ApiException
        urllib3_error = import_module("urllib3.exceptions").HTTPError
        silence = seconds + self._timeout
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            response = self._send(method, target, headers, body, silence)
            if response.status == 401:
                response.close()
                self._stale_at = 0.0  # the token may have been rotated
                response = self._send(method, target, headers, body, silence)
            with response:
                if response.status >= 300:
                    raise ApiError(f"{method} {path}: {_explain(response)}", response.status)
                yield response
        except (package_error, urllib3_error, OSError, SSL.Error, msgspec.DecodeError) as error:
            self._stale_at = 0.0
            raise ApiError(f"{method} {path}: {' '.join(str(error).split())}") from None

    def _send(self, method: str, target: str, extra: Mapping[str, str], body: object, silence: int) -> Any:
        with self._lock:
            if time.monotonic() >= self._stale_at:
                self._rest = self._load()
                self._stale_at = time.monotonic() + _CREDENTIALS_MAX_AGE
            rest = self._rest
        headers = import_module("urllib3").HTTPHeaderDict([*self._impersonation, *extra.items()])
        headers.setdefault("Accept", "application/json")
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers["User-Agent"] = "audit-sidecar"
        if authorization := rest.configuration.api_key.get("BearerToken", "").strip():
            # http.client would refuse this too, but quote the token.
            if not (authorization.isascii() and authorization.isprintable()):
                raise ApiError("the token for the Kubernetes API is not a single line of ASCII")
            headers["Authorization"] = authorization
        url = rest.configuration.host + target
        return rest.request(method, url, headers, body, None, (self._timeout, silence)).response

    def _load(self) -> Any:
        config_error = kubernetes_module("config.config_exception").ConfigException
        settings = kubernetes_module("client.configuration").Configuration()
        settings.retries = False  # which also keeps the credentials from following a redirect
        source = self._kubeconfig or "the pod's service account"
        try:
            if self._kubeconfig is None:
                kubernetes_module("config.incluster_config").load_incluster_config(settings)
            else:
                self._load_kubeconfig(settings)
            if str(settings.proxy).lower().startswith("socks"):
                raise ConfigError("a SOCKS proxy is not supported; use an HTTP proxy, or `kubectl proxy`")
            rest = kubernetes_module("client.rest").RESTClientObject(settings)
            # Inside the TLS of an HTTPS proxy, urllib3 can use no context but the standard library's.
            if settings.verify_ssl and settings.ssl_ca_cert and not str(settings.proxy).startswith("https:"):
                rest.pool_manager.connection_pool_kw["ssl_context"] = KubectlTlsContext(settings.ssl_ca_cert)
        except (config_error, ConfigError, OSError) as error:
            # The package names an entry by printing it whole, credentials included.
            raise ApiError(f"{source}: {str(error).partition('/{')[0]}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ApiError(f"{source}: not a valid kubeconfig") from None
        return rest

    def _load_kubeconfig(self, settings: Any) -> None:
        reader = kubernetes_module("config.kube_config")
        merged = reader.KubeConfigMerger(self._kubeconfig)
        if merged.config is None:
            raise ConfigError("Invalid kube-config file. No configuration found.")
        # Of several files' current contexts kubectl takes the first, and the package the last.
        contexts = (file.get("current-context") for file in merged.config_files.values())
        loader = reader.KubeConfigLoader(
            merged.config,
            self._context or next(filter(None, contexts), None),
            config_base_path=None,  # so that a path is relative to the file that has it
            config_persister=merged.save_changes,
            temp_file_path=self._scratch_dir and str(self._scratch_dir),
        )
        loader.load_and_set(settings)
        user = loader._user.value if loader._user else {}
        # The package would only log the failure, and go on as an anonymous user.
        if user.get("exec") and not (settings.api_key or settings.cert_file):
            raise ConfigError(f"the credential plugin {user['exec'].get('command')} is missing or failed")
        self._impersonation = impersonation_headers(user)


def _explain(response: Any) -> str:
    try:
        return f"{response.status} {msgspec.json.decode(response.data)['message']}"
    except (msgspec.DecodeError, KeyError, TypeError):
        return f"{response.status} {response.reason}"
