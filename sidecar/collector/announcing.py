"""Keeps the collector's ConfigMap: where senders find it, what they trust there, and its digests' anchor."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sidecar.collector.store import Store
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import ANCHOR_KEY, Announcement, object_path
from sidecar.kube.following import poll
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.trail import digests
from sidecar.trail.verdict import Gap, GapKind, timeless_gap

log: Final = logging.getLogger(__name__)

_CHECK_SECONDS: Final = 30.0

# Given the ConfigMap's data, the part of it that one writer wants. It may block.
Wanted = Callable[[dict[str, str]], dict[str, str]]


def keep_config_map(reactor: Reactor, api: ApiClient, name: str, wanted: Wanted) -> None:
    """Again and again, since a deployment tool may empty it, and since what is wanted changes."""

    def patch() -> None:
        path = object_path("configmaps", name)
        present = api.get(path).get("data") or {}
        if changes := dict(wanted(present).items() - present.items()):
            api.patch(path, {"data": changes})
            shown = ", ".join(
                "a certificate" if "\n" in text else text for _, text in sorted(changes.items(), reverse=True)
            )
            log.info("announced %s in the ConfigMap %s", shown, name)

    poll(reactor, _CHECK_SECONDS, patch, f"keep the ConfigMap {name}")


def address_data(
    api: ApiClient, name: str, keys: Announcement, address: tuple[str, int] | None, ca_pem: str
) -> dict[str, str]:
    """`address` is a host and a port. Without it, they are those of the Service that is called `name`."""
    host, port = address or _service_address(api, name, keys.port_name)
    return {keys.server_key: f"https://{f'[{host}]' if ':' in host else host}:{port}", keys.ca_key: ca_pem}


def _service_address(api: ApiClient, name: str, port_name: str) -> tuple[str, int]:
    spec = api.get(object_path("services", name))["spec"]
    if spec.get("clusterIP", "None") == "None":
        raise ConfigError("its Service has no cluster IP; give --advertise-address")
    named = [port for port in spec["ports"] if port.get("name") == port_name]
    return spec["clusterIP"], (named or spec["ports"])[0]["port"]


class AnchorKeeper:
    """Moves the ConfigMap's anchor on, but only from a store that continues it.

    Otherwise whoever replaces the volume's contents would have the collector vouch for the replacement.
    """

    def __init__(self, store: Store, directory: Path) -> None:
        self._store, self._directory = store, directory
        self.gaps: list[Gap] = []

    def data(self, present: dict[str, str]) -> dict[str, str]:
        anchor = self._store.status.anchor
        first_key, _, digest = (present.get(ANCHOR_KEY) or anchor.first_key).partition(":")
        if first_key == anchor.first_key and self._has_digest(digest):
            self.gaps = []
            return {ANCHOR_KEY: str(anchor)}
        detail = (
            "the volume does not continue the digests that the ConfigMap names; "
            f"if you have replaced or restored it, remove the ConfigMap's key {ANCHOR_KEY}"
        )
        self.gaps = [timeless_gap(GapKind.ALTERED, detail)]
        return {}

    def _has_digest(self, wanted: str) -> bool:
        newest_first = sorted((self._directory / digests.DIRECTORY).glob("[0-9]*.json"), reverse=True)
        return not wanted or any(digests.hash_of(path.read_bytes()) == wanted for path in newest_first)
