"""A caller's connection until its handshake is done, which settles the protocol that serves it."""

from sidecar.net.tls_connection import ConnectionHandler, TlsConnection
from sidecar.proxy.admission import Peer
from sidecar.proxy.exchange import OpenExchanges, Prepare
from sidecar.proxy.http1_front import Http1Front
from sidecar.proxy.http2_front import Http2Front


class Handshake(ConnectionHandler):
    """Hands the connection to the front for the protocol that ALPN chose."""

    def __init__(
        self, connection: TlsConnection, peer: Peer, prepare: Prepare, exchanges: OpenExchanges
    ) -> None:
        self._connection = connection
        self._peer = peer
        self._prepare = prepare
        self._exchanges = exchanges

    def on_handshake_input(self) -> None:
        self._peer.hold(2 * self._connection.bytes_received)

    def on_handshake(self) -> None:
        connection, session = self._connection, self._connection.tls.session
        self._peer.on_handshake(session)
        if session.get_alpn_proto_negotiated() == b"h2":
            connection.handler = Http2Front(connection, self._peer, self._prepare, self._exchanges)
        else:
            connection.handler = Http1Front(connection, self._peer, self._prepare, self._exchanges)

    def on_close(self, fault: str) -> None:
        self._peer.on_close()
