"""The two ways to learn where the webhook POSTs: from a kubeconfig, or from a collector's ConfigMap."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Final, Protocol, cast

from twisted.internet import defer

from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient, ApiError
from sidecar.kube.collector import COLLECTOR, HELD, STANDBY, Announcement, object_path, server_name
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
# A collector whose node has died leaves its connections open. A pod that is ending must turn to the standby
# well within its --shutdown-timeout.
COLLECTOR_TIMEOUT_SECONDS: Final = 3.0

# Is told the key of fingerprints with every answer of a collector.
KeyListener = Callable[[bytes], None]


class DestinationSource(Protocol):
    async def find(self) -> Destination:
        """Raises ConfigError while there is no destination."""

    def answered(self, status: int, fingerprint_key: bytes, ticket: bytes) -> None:
        """What came of a POST to the destination that was found last. The status is 0 if nothing did."""


class FromKubeconfig:
    def __init__(self, destination: Reloading[Destination]) -> None:
        self._destination = destination

    async def find(self) -> Destination:
        return self._destination.current

    def answered(self, status: int, fingerprint_key: bytes, ticket: bytes) -> None:
        pass


class FromCollector:
    """The collector, or its standby while it is away.

    Reads the ConfigMap for the first POST, and again after a failure: the collector may be new.
    """

    def __init__(
        self,
        reactor: Reactor,
        api: ApiClient,
        name: str,
        authorization: Reloading[bytes],
        on_fingerprint_key: KeyListener | None,
        candidates: Sequence[Announcement],
    ) -> None:
        self._reactor, self._api, self._name, self._authorization = reactor, api, name, authorization
        self._on_fingerprint_key, self._candidates = on_fingerprint_key, candidates
        self._found: dict[Announcement, Destination] = {}
        self._chosen = COLLECTOR
        self._failed = self._reading = False
        self._ticket = b""

    async def find(self) -> Destination:
        if not self._found:
            self._found = await in_thread(self._reactor, self._read)
        elif self._failed and not self._reading:
            self._reading = True
            read: defer.Deferred[None] = defer.Deferred()
            in_thread(self._reactor, self._read).addBoth(self._update).chainDeferred(read)
            with contextlib.suppress(defer.TimeoutError):  # a known collector is reached without the API
                await read.addTimeout(_REREAD_SECONDS, cast(Any, self._reactor))
        if self._chosen not in self._found:
            self._chosen = next(iter(self._found))
        destination = self._found[self._chosen]
        return destination._replace(authorization=self._authorization.current, ticket=self._ticket)

    def answered(self, status: int, fingerprint_key: bytes, ticket: bytes) -> None:
        self._failed = status not in (200, HELD)
        self._ticket = ticket or self._ticket
        if not self._failed:
            # While the standby holds earlier events, later ones must not overtake them.
            self._chosen = STANDBY if status == HELD else COLLECTOR
        elif status not in (400, 413):  # which are about the events
            self._chosen = STANDBY if self._chosen == COLLECTOR else COLLECTOR
        if fingerprint_key and self._on_fingerprint_key:
            self._on_fingerprint_key(fingerprint_key)

    def _update(self, outcome: object) -> None:
        self._reading = False
        if isinstance(outcome, dict):
            self._found.update(outcome)

    def _read(self) -> dict[Announcement, Destination]:
        try:
            data = self._api.get(object_path("configmaps", self._name)).get("data") or {}
        except ApiError as error:
            raise ConfigError(f"cannot find the collector {self._name}: {error}") from None
        announced = [each for each in self._candidates if data.get(each.server_key) and data.get(each.ca_key)]
        if not announced:
            raise ConfigError(f"the collector has not announced itself in the ConfigMap {self._name} yet")
        return {each: self._destination(each, data) for each in announced}

    def _destination(self, keys: Announcement, data: dict[str, str]) -> Destination:
        url, _ = parse_server(data[keys.server_key])
        if url.scheme != "https":
            raise ConfigError(f"ConfigMap {self._name}: {keys.server_key} must begin with https://")
        authorities = parse_authorities(data[keys.ca_key].encode(), f"ConfigMap {self._name}: {keys.ca_key}")
        tls = ClientTls(server_name(self._name), authorities, None, verify=True)
        return Destination(url, tls, None, _CONNECT_SECONDS)
