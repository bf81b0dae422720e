"""The API relay: a loopback port through which a server without trust flags talks to kube-apiserver.

Such a server learns whom to believe from one ConfigMap, and the relay shows it the sidecar there. Requests
carry the server's own credentials and no others, and none of them is audited.
"""

import socket
from functools import partial
from pathlib import Path
from typing import Final

from cryptography.hazmat.primitives.serialization import Encoding

from sidecar.audit.request_info import UnparsableRequest, parse_request
from sidecar.config.memory import MemoryAccounts
from sidecar.config.settings import AuthenticationSettings
from sidecar.http.layout import ABSENT, RequestLayout
from sidecar.http.refusals import Refusal, malformed
from sidecar.http.requests import Request
from sidecar.kube.own_cluster import COPY_NAME, SERVICE_ACCOUNT_DIR, copy_service_account, find_endpoint
from sidecar.net.event_loop import EventLoop
from sidecar.net.listener import Listener, bind
from sidecar.net.tls_connection import TlsConnection
from sidecar.proxy.admission import Peer, RequestSlot, most_held_by
from sidecar.proxy.exchange import OpenExchanges
from sidecar.proxy.front import Handshake
from sidecar.proxy.interfaces import PreparedRequest
from sidecar.proxy.relay_filter import RelayFilter
from sidecar.proxy.relay_rewriting import (
    ConfigMapRewriter,
    TraceFinder,
    as_json,
    may_return_configmap,
    traces_of,
    trusting_the_sidecar,
)
from sidecar.proxy.relay_upstream import ApiServerPool
from sidecar.support.cache import Cache
from sidecar.support.ledger import Charge
from sidecar.support.metrics import Tally
from sidecar.tls.contexts import serving_context
from sidecar.tls.pod_pki import PodPki

_OWNER: Final = "the API relay"
_REQUESTS: Final = Tally("audit_sidecar_relay_requests", "Requests through the API relay.", ["code"]).counts
_CANNOT_REWRITE: Final = malformed("the audit sidecar cannot relay a WebSocket watch of these ConfigMaps")


def _layout_without(dropped: tuple[bytes, ...], names: bytes) -> RequestLayout:
    return RequestLayout(names, dropped.__contains__)


# Each leaves out the headers that the relay writes itself.
_LAYOUTS: Final[Cache[bytes, RequestLayout]] = Cache(partial(_layout_without, (b"host",)))
_JSON_LAYOUTS: Final[Cache[bytes, RequestLayout]] = Cache(
    partial(_layout_without, (b"host", b"accept", b"accept-encoding"))
)


class RelayExchanges(OpenExchanges):
    """The relay's requests are counted apart from those of the audited API."""

    def count(self, verb: str, code: int, started_at: float | None) -> None:
        _REQUESTS[code,] += 1

    def count_refusal(self, refusal: Refusal) -> None:
        pass


class Relay:
    """It is never drained: the server needs the API until its own end, which comes before the sidecar's."""

    def __init__(
        self,
        loop: EventLoop,
        memory: MemoryAccounts,
        pki: PodPki,
        port: int,
        settings: AuthenticationSettings,
    ) -> None:
        endpoint = find_endpoint(settings.authentication_kubeconfig)
        endpoint.authorities.follow(loop.reactor)
        if settings.authentication_kubeconfig is None:
            copy, pod_ca = settings.backend_pki_dir / COPY_NAME, pki.ca.public_bytes(Encoding.PEM)
            copy_service_account(Path(SERVICE_ACCOUNT_DIR), copy, pod_ca).follow(loop.reactor)
        self._loop = loop
        self._memory = memory
        self._peer = Peer()
        self._context = serving_context(pki.loopback, "VersionTLS12", ())
        self._exchanges = RelayExchanges(loop.reactor)
        self._pool = ApiServerPool(loop, endpoint)
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self._host_header = f"Host: {host}:{endpoint.port}\r\n".encode()
        self._replacements = trusting_the_sidecar(pki.ca)
        self._traces = traces_of(pki.ca)
        Listener(loop.reactor, bind("127.0.0.1", port, "--api-relay-port"), self._accept)

    def _accept(self, sock: socket.socket, _address: object) -> None:
        connection = TlsConnection(self._loop, sock, self._context, is_client=False)
        connection.handler = Handshake(connection, self._peer, self._prepare, self._exchanges)

    def _prepare(self, request: Request) -> PreparedRequest:
        layout = _LAYOUTS.get(request.names)
        if (refusal := request.fault or request.check(layout)) is not None:
            return PreparedRequest(refusal=refusal)
        try:
            info = parse_request(request.method.decode(), request.target.decode())
        except UnparsableRequest as error:
            return PreparedRequest(refusal=malformed(str(error)))

        prepared = PreparedRequest(info, request.writes())
        added = self._host_header
        if layout.authorization != ABSENT:
            added += b"Authorization: %b\r\n" % request.values[layout.authorization]
        rewriter = None
        if may_return_configmap(info):
            if request.upgrade:
                return PreparedRequest(info, refusal=_CANNOT_REWRITE)
            added += b"Accept: %b\r\n" % as_json(request.values[layout.accept])
            layout = _JSON_LAYOUTS.get(request.names)
            rewriter = ConfigMapRewriter(self._replacements, is_watch=info.verb == "watch")
        if rewriter is not None or layout.announces_a_body(request.values):
            finder = TraceFinder(self._traces)
            prepared.upstream = RelayFilter(
                self._loop, self._pool, request, finder, rewriter, Charge(self._memory.requests, _OWNER)
            )
        else:
            prepared.upstream = self._pool
        prepared.set_head(request, layout, added)
        # Never refused: the server cannot authorize anybody without these, and the pool limits their number.
        size = most_held_by(request, prepared)
        prepared.slot = RequestSlot(self._memory.requests, _OWNER, size, self._memory.buffers, self._peer)
        return prepared
