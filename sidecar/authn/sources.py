"""Keeping the current Trust, from flags, CA files and the ConfigMap.

As on an aggregated server, the two CAs and the requestheader settings each keep their last good value on
their own. A mistake in one therefore cannot keep a withdrawn CA in force.
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

import msgspec

from sidecar.authn.configmap import NAME
from sidecar.authn.model import RequestHeader
from sidecar.authn.trust import Trust
from sidecar.config.reloading import Reloading, report_loaded, report_refused
from sidecar.kube.following import Data
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import EXPIRY, Certificates, expiry, parse_authorities

log = logging.getLogger(__name__)

REQUESTHEADER_CA: Final = "requestheader-ca"
CLIENT_CA: Final = "client-ca"
_CA_KEYS: Final = {REQUESTHEADER_CA: "requestheader-client-ca-file", CLIENT_CA: "client-ca-file"}


class LiveTrust:
    """`current` is the Trust in force. What no flag has set is taken from the ConfigMap."""

    def __init__(self, *, ready_without_trust: bool = False, tolerate_lookup_failure: bool = False) -> None:
        self._ready_without_trust = ready_without_trust
        self._tolerate_lookup_failure = tolerate_lookup_failure
        self._bundles: dict[str, Certificates] = {REQUESTHEADER_CA: (), CLIENT_CA: ()}
        self._requestheader: RequestHeader | None = None
        self._looked_up = set(_CA_KEYS)
        self._data: Data | None = None
        self._publish()

    @property
    def needs_lookup(self) -> bool:
        return bool(self._looked_up)

    def set_requestheader(self, requestheader: RequestHeader) -> None:
        self._requestheader = requestheader
        self._publish()

    def follow_ca_file(self, role: str, path: Path, reactor: Reactor) -> None:
        self._looked_up.remove(role)
        Reloading(role, [path], partial(self._set_bundle, role, str(path))).follow(reactor)

    def apply_configmap(self, data: Data | None) -> None:
        """Takes in the outcome of a lookup. None, for a failure or no ConfigMap, withdraws nothing."""
        if data is not None and data != self._data:
            self._data = data
            if REQUESTHEADER_CA in self._looked_up:
                _attempt("requestheader-settings", lambda: self.set_requestheader(_parse_settings(data)))
            for role in self._looked_up:
                key = _CA_KEYS[role]
                # A cluster need not have a client CA at all.
                if key in data or role == REQUESTHEADER_CA or self._bundles[role]:
                    _attempt(
                        role, partial(self._set_bundle, role, f"{NAME}: {key}", data.get(key, "").encode())
                    )
            log.info("read kube-system/%s", NAME)
        if self._tolerate_lookup_failure and not self.current.ready:
            log.warning("ready without requestheader trust, because a failed lookup is to be tolerated")
            self._ready_without_trust = True
            self._publish()

    def _set_bundle(self, role: str, source: str, pem: bytes) -> None:
        self._bundles[role] = bundle = parse_authorities(pem, source)
        EXPIRY.labels(role).set(max(map(expiry, bundle)))
        self._publish()

    def _publish(self) -> None:
        # The CA without its allowed names would admit any name.
        requestheader_ca = () if self._requestheader is None else self._bundles[REQUESTHEADER_CA]
        self.current = Trust(
            requestheader_ca,
            self._requestheader or RequestHeader(),
            self._bundles[CLIENT_CA],
            ready=bool(requestheader_ca) or self._ready_without_trust,
        )


def _attempt(config: str, load: Callable[[], None]) -> None:
    try:
        load()
    except ConfigError as error:
        report_refused(config, error)
    else:
        report_loaded(config)


def _parse_settings(data: Data) -> RequestHeader:
    lists = {}
    for field in RequestHeader.__struct_fields__:
        key = f"requestheader-{field.replace('_', '-')}"
        try:
            lists[field] = msgspec.json.decode(data.get(key) or "[]", type=list[str] | None) or []
        except msgspec.DecodeError:
            raise ConfigError(f"{NAME}: {key}: expected a JSON array of strings") from None
    return RequestHeader(**lists)
