"""The deadlines of a caller's connection, over real TLS but on a fake clock."""

import socket
import ssl
from contextlib import suppress

import hpack
import pytest
from twisted.internet.testing import MemoryReactorClock

from sidecar.audit.request_info import UNKNOWN_REQUEST
from sidecar.http.refusals import UNAUTHORIZED
from sidecar.net.event_loop import EventLoop
from sidecar.net.tls_connection import HANDSHAKE_SECONDS, TlsConnection
from sidecar.proxy.admission import IDLE_SECONDS, Peer
from sidecar.proxy.exchange import STALL_SECONDS, OpenExchanges
from sidecar.proxy.front import Handshake
from sidecar.proxy.http1_front import HEAD_SECONDS
from sidecar.proxy.interfaces import PreparedRequest
from sidecar.support.ledger import Account, Ledger
from sidecar.tls.contexts import serving_context
from sidecar.tls.pod_pki import self_signed
from tests.proxy.wire import head
from tests.rig import http2
from tests.rig.client import client_context
from tests.rig.waiting import wait_until

SLACK = 7  # deadlines are checked every second, and those of HTTP/2 every five


class Visit:
    """One caller, and a front that refuses every request. Both run in this thread."""

    def __init__(self):
        self.clock, self.received = MemoryReactorClock(), b""
        self.loop = EventLoop(self.clock, Account(Ledger(1 << 20)), lambda: False)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.socket = socket.create_connection(listener.getsockname())
            accepted, _ = listener.accept()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        context = serving_context(self_signed(), "VersionTLS12", (), [b"h2", b"http/1.1"])
        self.connection = TlsConnection(self.loop, accepted, context, is_client=False)
        self.connection.handler = Handshake(
            self.connection,
            Peer(),
            lambda request: PreparedRequest(UNKNOWN_REQUEST, False, request.fault or UNAUTHORIZED),
            OpenExchanges(self.clock),
        )

    def shake_hands(self, protocol):
        context = client_context()
        context.set_alpn_protocols([protocol])
        self.socket = context.wrap_socket(self.socket, do_handshake_on_connect=False)

        def done():
            with suppress(ssl.SSLWantReadError):
                self.socket.do_handshake()
            self.loop.serve_ready()
            return self.connection.established

        wait_until(done)

    def send(self, data):
        expected = self.connection.bytes_received + len(data)
        self.socket.sendall(data)
        wait_until(lambda: self.loop.serve_ready() or self.connection.bytes_received == expected)

    def gets(self, data):
        """Whether `data` is among what the front has sent so far."""
        with suppress(ssl.SSLWantReadError):
            while piece := self.socket.recv(65536):
                self.received += piece
        return data in self.received

    def is_closed_after(self, seconds):
        self.clock.pump([1] * seconds)
        return self.connection.closing


@pytest.fixture
def visit():
    visit = Visit()
    yield visit
    visit.connection.abort("")
    visit.socket.close()


def test_a_handshake_must_be_done_in_time(visit):
    assert not visit.is_closed_after(HANDSHAKE_SECONDS)
    assert visit.is_closed_after(1)


def test_a_head_that_trickles_in_gets_408(visit):
    visit.shake_hands("http/1.1")
    for byte in head("GET")[: HEAD_SECONDS // 2]:
        visit.send(bytes([byte]))
        assert not visit.is_closed_after(2)
    assert visit.is_closed_after(1)
    wait_until(lambda: visit.gets(b"HTTP/1.1 408 "))


def test_each_request_keeps_an_idle_connection_open_longer_than_the_aggregator_does(visit):
    visit.shake_hands("http/1.1")
    for _ in range(2):
        assert not visit.is_closed_after(IDLE_SECONDS)
        visit.send(head("GET"))
    assert not visit.is_closed_after(IDLE_SECONDS)
    assert visit.is_closed_after(1)


def test_pings_do_not_keep_an_idle_http2_connection_open_and_it_ends_with_goaway(visit):
    visit.shake_hands("h2")
    visit.send(http2.PREFACE + http2.frame(http2.SETTINGS))
    for _ in range(4):
        visit.send(http2.frame(http2.PING, payload=bytes(8)))
        assert not visit.is_closed_after(IDLE_SECONDS // 4 - 1)
    assert visit.is_closed_after(SLACK)
    wait_until(lambda: visit.gets(http2.frame(http2.GOAWAY, payload=bytes(8))))


def test_a_stream_that_never_takes_the_end_of_its_response_is_reset(visit):
    visit.shake_hands("h2")
    no_window = http2.frame(http2.SETTINGS, payload=(4).to_bytes(2) + bytes(4))
    request = hpack.Encoder().encode(http2.pseudo_headers("GET", "/"))
    visit.send(http2.PREFACE + no_window + http2.header_frames(1, request, end_stream=True))
    assert not visit.is_closed_after(STALL_SECONDS - 1)
    assert visit.connection.has_output()
    assert not visit.is_closed_after(SLACK)
    wait_until(lambda: visit.gets(http2.frame(http2.RST_STREAM, 0, 1, (2).to_bytes(4))))
    assert not visit.connection.has_output()
