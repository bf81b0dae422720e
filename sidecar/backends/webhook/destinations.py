"""The two ways to learn where the webhook POSTs: from a kubeconfig, or from a collector's ConfigMap."""

import contextlib
from typing import Any, Final, Protocol, cast

from twisted.internet import defer

from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient, ApiError
from sidecar.kube.collector import CA_KEY, SERVER_KEY, object_path, server_name
from sidecar.kube.destination import Destination, parse_server
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.support.threads import in_thread
from sidecar.tls.certificates import parse_authorities
from sidecar.tls.client import ClientTls

# A collector that was replaced has a new address, and the old one answers nothing. One such attempt, one
# wait and one reading of the ConfigMap together stay under three seconds.
COLLECTOR_BACKOFF_SECONDS: Final = 1.0
_CONNECT_SECONDS: Final = 1.0
_REREAD_SECONDS: Final = 0.5


class DestinationSource(Protocol):
    async def find(self, after_failure: bool) -> Destination:
        """Raises ConfigError while there is no destination."""


class FromKubeconfig:
    def __init__(self, destination: Reloading[Destination]) -> None:
        self._destination = destination

    async def find(self, after_failure: bool) -> Destination:
        return self._destination.current


class FromCollector:
    """Reads the ConfigMap for the first POST, and again after a failure: the collector may be new."""

    def __init__(self, reactor: Reactor, api: ApiClient, name: str, authorization: Reloading[bytes]) -> None:
        self._reactor, self._api, self._name, self._authorization = reactor, api, name, authorization
        self._found: Destination | None = None
        self._reading = False

    async def find(self, after_failure: bool) -> Destination:
        if self._found is None:
            self._found = await in_thread(self._reactor, self._read)
        elif after_failure and not self._reading:
            self._reading = True
            read: defer.Deferred[None] = defer.Deferred()
            in_thread(self._reactor, self._read).addBoth(self._replace).chainDeferred(read)
            with contextlib.suppress(defer.TimeoutError):  # a known collector is reached without the API
                await read.addTimeout(_REREAD_SECONDS, cast(Any, self._reactor))
        assert self._found is not None
        return self._found._replace(authorization=self._authorization.current)

    def _replace(self, outcome: object) -> None:
        self._reading = False
        if isinstance(outcome, Destination):
            self._found = outcome

    def _read(self) -> Destination:
        try:
            data = self._api.get(object_path("configmaps", self._name)).get("data") or {}
        except ApiError as error:
            raise ConfigError(f"cannot find the collector {self._name}: {error}") from None
        if not (data.get(SERVER_KEY) and data.get(CA_KEY)):
            raise ConfigError(f"the collector has not announced itself in the ConfigMap {self._name} yet")
        url, _ = parse_server(data[SERVER_KEY])
        if url.scheme != "https":
            raise ConfigError(f"ConfigMap {self._name}: {SERVER_KEY} must begin with https://")
        authorities = parse_authorities(data[CA_KEY].encode(), f"ConfigMap {self._name}: {CA_KEY}")
        tls = ClientTls(server_name(self._name), authorities, None, verify=True)
        return Destination(url, tls, None, _CONNECT_SECONDS)
