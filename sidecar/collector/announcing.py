"""Tells senders where the collector is and what to trust there, through one ConfigMap."""

import logging
from collections.abc import Callable
from typing import Final

from twisted.python.failure import Failure

from sidecar.kube.client import ApiClient
from sidecar.kube.collector import CA_KEY, SERVER_KEY, object_path
from sidecar.net.reactor import Reactor
from sidecar.support.threads import in_thread

log: Final = logging.getLogger(__name__)

_CHECK_SECONDS: Final = 30.0
_RETRY_SECONDS: Final = 2.0


class Announcer:
    """Keeps the ConfigMap right, although a deployment tool may empty it and a certificate may change.

    `address` is a host and a port. Without it, they are those of the Service that has the ConfigMap's name.
    """

    def __init__(
        self,
        reactor: Reactor,
        api: ApiClient,
        name: str,
        address: tuple[str, int] | None,
        ca: Callable[[], str],
    ) -> None:
        self._reactor, self._api, self._name, self._address, self._ca = reactor, api, name, address, ca
        reactor.callLater(0, self._start)

    def _start(self) -> None:
        in_thread(self._reactor, self._announce).addBoth(self._finish)

    def _finish(self, failure: Failure | None) -> None:
        if failure:
            log.error("cannot announce the collector in %s: %s", self._name, failure.value)
        self._reactor.callLater(_RETRY_SECONDS if failure else _CHECK_SECONDS, self._start)

    def _announce(self) -> None:
        host, port = self._address or self._service_address()
        url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        wanted = {SERVER_KEY: url, CA_KEY: self._ca()}
        path = object_path("configmaps", self._name)
        if not wanted.items() <= (self._api.get(path).get("data") or {}).items():
            self._api.patch(path, {"data": wanted})
            log.info("announced %s in the ConfigMap %s", url, self._name)

    def _service_address(self) -> tuple[str, int]:
        spec = self._api.get(object_path("services", self._name))["spec"]
        if spec.get("clusterIP", "None") == "None":
            raise ValueError("its Service has no cluster IP; give --advertise-address")
        return spec["clusterIP"], spec["ports"][0]["port"]
