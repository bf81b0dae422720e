"""A cluster's collector, as a reader on another machine reaches it."""

import errno
from typing import Final

from sidecar.kube.client import ApiClient, ApiError, default_kubeconfig
from sidecar.kube.collector import READ_PORT, object_path
from sidecar.kube.port_forward import PortForward
from sidecar.trail.remote import KUBE_APISERVER, SIDECARS, ReadPortClient, RemoteFolder

_TIMEOUT_SECONDS: Final = 60  # other readers may be ahead of us


class ClusterCollector:
    """`name` is NAMESPACE/NAME. The cluster is asked only when needed, and a failure is an OSError."""

    def __init__(self, name: str, kubeconfig: str | None, context: str | None) -> None:
        self._name = name
        self._client = ApiClient(kubeconfig or default_kubeconfig(), context, timeout=_TIMEOUT_SECONDS)
        connection = ReadPortClient(self._forward_port)
        self.log = RemoteFolder(connection, SIDECARS, name)
        self.kube_apiserver_log = RemoteFolder(connection, KUBE_APISERVER, f"{name}/{KUBE_APISERVER}")

    def published(self) -> dict[str, str]:
        """What the collector has written to its ConfigMap."""
        try:
            return self._client.get(object_path("configmaps", self._name)).get("data") or {}
        except ApiError as error:
            raise self._explained(error) from None

    def _forward_port(self) -> PortForward:
        try:
            return PortForward(self._client, object_path("pods", f"{self._name}-0"), READ_PORT)
        except ApiError as error:
            raise self._explained(error) from None

    def _explained(self, error: ApiError) -> OSError:
        namespace, name = self._name.split("/")
        remedy = {
            403: f"; a reader needs the Role {name}-reader in {namespace}",
            404: "; if the collector is elsewhere, give --collector",
        }
        return OSError(errno.EIO, f"{error}{remedy.get(error.code, '')}")
