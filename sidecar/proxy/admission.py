"""What a caller may hold: its connections, by what it has proved, and its requests, by their memory.

A request is admitted if there is room for the most that it can come to hold, however slow its two ends are.
So it never has to be ended to make room. Only the copy of a large body must ask for more later.
"""

import time
from typing import Final

from OpenSSL import SSL
from prometheus_client import Gauge

from sidecar.authn.callers import Caller
from sidecar.authn.sources import LiveTrust
from sidecar.authn.trust import CertificateCheck, Trust
from sidecar.config.memory import MemoryAccounts
from sidecar.http.http2 import DEFAULT_WINDOW
from sidecar.http.refusals import NO_MEMORY, TOO_MANY_WATCHES, Refusal
from sidecar.http.requests import HEADER_BYTES, Request
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.tls_connection import TlsConnection
from sidecar.net.tls_socket import RECORD_BYTES
from sidecar.proxy.http2_upstream import WATCH_WINDOW, Http2Pool
from sidecar.proxy.interfaces import PreparedRequest, Slot
from sidecar.recording.capture import FREE_BYTES
from sidecar.support.ledger import Account, Charge
from sidecar.support.metrics import REFUSALS
from sidecar.tls.certificates import PresentedChain, client_chain

# The aggregator keeps an idle connection for 90 s, and cannot retry a write that crossed with our close.
IDLE_SECONDS: Final = 120

MAX_HANDSHAKES: Final = 1024
MAX_ANONYMOUS: Final = 256
MAX_DIRECT_CALLERS: Final = 512
MAX_FRONT_PROXY: Final = 4096

# Enough for any usual handshake or head, and part of a connection's charge.
_FREE_INPUT_BYTES: Final = 12 * 1024
_FRONT_PROXY: Final = "the front proxy"

_EXCHANGE_BYTES: Final = 5 * 1024  # the objects of one request, in Python and in nghttp2
_LARGEST_PROBE: Final = 64 * 1024

_WATCHES: Final = Gauge("audit_sidecar_watches", "Watches and other long-running requests that are open.")
_WATCH_CAPACITY: Final = Gauge(
    "audit_sidecar_watch_capacity_used_ratio", "At 1, all new watches are refused."
)
_HELD: Final = Gauge("audit_sidecar_memory_held_bytes", "Memory that callers hold, by its use.", ["use"])
_FREE: Final = Gauge("audit_sidecar_memory_free_bytes", "Memory that is left for callers.")


class Peer:
    """What a front needs to know of its caller. This base class trusts it and does not limit it."""

    def __init__(self) -> None:
        self.requests = 0  # that have been admitted and not released

    def is_anonymous(self) -> bool:
        """Whether it has yet to show any credentials."""
        return False

    def hold(self, size: int) -> bool:
        """Says how much of its input is not part of an admitted request. False if that is too much."""
        return True

    def count_watches(self, change: int) -> None:
        pass

    def is_trusted(self) -> bool:
        """Whether it gets the generous limits of the front proxy."""
        return True

    def on_handshake(self, session: SSL.Connection) -> None:
        pass

    def on_close(self) -> None:
        pass


class RemotePeer(Peer):
    """A caller on the public port. Its priority and its limit follow what it has proved so far."""

    def __init__(
        self, connection: TlsConnection, address: str, trust: LiveTrust, admission: "Admission"
    ) -> None:
        super().__init__()
        self.address = address.partition("%")[0].encode()
        self.certificate = CertificateCheck()
        self.watches = 0
        self._connection = connection
        self._live_trust = trust
        self._admission = admission
        self._chain: PresentedChain = ()
        self._checked_with: Trust | None = None
        self._username = ""  # the first that it has proved
        self._held = Charge(admission.memory.heads, "")
        self._limiter: ConnectionLimiter | None = admission.handshakes
        admission.handshakes.add(self.address, self._evict)

    def on_handshake(self, session: SSL.Connection) -> None:
        self._held.release()
        self._chain = client_chain(session)
        self.check_certificate(time.time())

    def check_certificate(self, now: float) -> Trust:
        """Brings `certificate` up to date, since it can expire and the trusted CAs can change."""
        trust = self._live_trust.current
        if trust is not self._checked_with or now >= self.certificate.valid_until:
            self._checked_with = trust
            self.certificate = trust.judge(self._chain, now)
            self._connection.set_low_priority(not self.certificate.front_proxy)
            self._choose_limiter()
        return trust

    def is_trusted(self) -> bool:
        if self._live_trust.current is not self._checked_with:
            self.check_certificate(time.time())
        return self.certificate.front_proxy

    def is_anonymous(self) -> bool:
        return not (self._username or self.certificate.front_proxy or self.certificate.user is not None)

    def on_authenticated(self, username: str) -> None:
        if not self._username:
            self._username = username
            self._choose_limiter()

    def hold(self, size: int) -> bool:
        """Too much closes the connection, unless it is the front proxy's, which all users share."""
        held, size = self._held, max(size - _FREE_INPUT_BYTES, 0)
        if size == held.size or self._connection.closed:
            return True
        if not held.size:
            owner = _FRONT_PROXY if self.certificate.front_proxy else self._username
            held = self._held = Charge(held.account, owner)
        if held.try_resize(size):
            return True
        if self.certificate.front_proxy:
            held.resize(size)
        else:
            REFUSALS[NO_MEMORY.cause,] += 1
            self._connection.abort("no memory for its input")
        return False

    def count_watches(self, change: int) -> None:
        """A connection with a watch is never closed to make room. The limit on watches bounds those."""
        self.watches += change
        self._choose_limiter()

    def on_close(self) -> None:
        self._held.release()
        self._choose_limiter()

    def _choose_limiter(self) -> None:
        limiter: ConnectionLimiter | None
        if self.watches or self._connection.closed:
            limiter = None
        elif self.certificate.front_proxy:
            limiter = self._admission.front_proxy
        else:
            limiter = self._admission.anonymous if self.is_anonymous() else self._admission.direct_callers
        if limiter is not self._limiter:
            if self._limiter is not None:
                self._limiter.remove(self.address, self._evict)
            self._limiter = limiter
            if limiter is not None:
                limiter.add(self.address, self._evict)

    def _evict(self) -> None:
        self._connection.abort("too many connections")


def _bytes_of(text: str) -> int:
    """A single emoji makes Python store a whole string at four bytes a character."""
    return len(text) if text.isascii() else 4 * len(text)


def most_held_by(request: Request, prepared: PreparedRequest) -> int:
    """The bytes that a request can come to hold with the smallest buffers, apart from its connections."""
    info = prepared.info
    decoded = 3 * _bytes_of(info.path)  # it, its parts, and its name once more in the event
    kept = len(prepared.head) + 2 * len(request.target) + decoded  # what its events can take from the head
    head = kept + len(prepared.head) + HEADER_BYTES * len(request.values)
    if isinstance(prepared.upstream, Http2Pool):
        # The rest of the head is freed before the first byte of the window comes.
        return _EXCHANGE_BYTES + max(head, kept + WATCH_WINDOW)
    # One TLS record waits for the caller, and OpenSSL has the beginning of the next.
    response = 2 * RECORD_BYTES + (FREE_BYTES if prepared.writes or not info.long_running else 0)
    # One window has come while the server was not reading, and the beginning is copied.
    most_sent = DEFAULT_WINDOW + FREE_BYTES
    length = prepared.body_length
    upload = most_sent if prepared.chunked or prepared.upgrade else min(2 * max(length, 0), most_sent)
    return _EXCHANGE_BYTES + head + response + upload


class RequestSlot(Slot):
    """What one admitted request is charged. `is_watch` stands for any that is long-running."""

    def __init__(
        self, account: Account, owner: str, size: int, buffers: Account, peer: Peer, is_watch: bool = False
    ) -> None:
        self._account, self._owner, self._size = account, owner, size
        self._buffers, self._buffer_bytes = buffers, 0
        # Watches keep their buffers for long, so all of them together get the share of one user.
        self._buffer_owner = "watches" if is_watch else owner
        self._peer, self._is_watch = peer, is_watch
        account.charge(owner, size)
        peer.requests += 1
        if is_watch:
            _WATCHES.inc()
            peer.count_watches(1)

    def try_add_buffer(self, size: int) -> bool:
        if not self._buffers.has_room(self._buffer_owner, size):
            return False
        self._buffers.charge(self._buffer_owner, size)
        self._buffer_bytes += size
        return True

    def release(self) -> None:
        self._peer.requests -= 1
        self._account.charge(self._owner, -self._size)
        if self._buffer_bytes:
            self._buffers.charge(self._buffer_owner, -self._buffer_bytes)
        if self._is_watch:
            _WATCHES.dec()
            self._peer.count_watches(-1)


class Admission:
    def __init__(self, memory: MemoryAccounts) -> None:
        self.memory = memory
        # A limit for each kind of caller, so that no other kind can use up the aggregator's connections.
        self.handshakes = ConnectionLimiter(MAX_HANDSHAKES)
        self.anonymous = ConnectionLimiter(MAX_ANONYMOUS)  # those that have shown no credentials
        self.direct_callers = ConnectionLimiter(MAX_DIRECT_CALLERS)
        self.front_proxy = ConnectionLimiter(MAX_FRONT_PROXY)
        _WATCH_CAPACITY.set_function(lambda: _used_ratio(memory.watches))
        _FREE.set_function(lambda: memory.ledger.free)
        for use, account in memory.by_name().items():
            _export(use, account)

    def admit(
        self, request: Request, prepared: PreparedRequest, peer: Peer, caller: Caller
    ) -> Slot | Refusal:
        memory, size, user = self.memory, most_held_by(request, prepared), caller.user.username
        if not caller.authenticated:
            # The kubelet's probes have no credentials, and each has a connection of its own.
            is_like_probe = size <= _LARGEST_PROBE and peer.is_anonymous() and not peer.requests
            if is_like_probe or memory.anonymous.has_room("", size):
                return RequestSlot(memory.anonymous, "", size, memory.buffers, peer)
        elif prepared.info.long_running or prepared.upgrade:
            if not memory.watches.has_room(user, size):
                return TOO_MANY_WATCHES
            return RequestSlot(memory.watches, user, size, memory.buffers, peer, is_watch=True)
        elif memory.requests.has_room(user, size):
            return RequestSlot(memory.requests, user, size, memory.buffers, peer)
        return NO_MEMORY

    def admit_for_review(self, request: Request, path: str) -> Charge | None:
        """For a request that waits for its token's review, while more of its body may come."""
        size = 3 * request.held_bytes() + 2 * _bytes_of(path) + (0 if request.complete else DEFAULT_WINDOW)
        charge = Charge(self.memory.anonymous, "tokens under review")
        return charge if charge.try_resize(_EXCHANGE_BYTES + size) else None


def _used_ratio(account: Account) -> float:
    return account.held / max(account.held + account.available(), account.held, 1)


def _export(use: str, account: Account) -> None:
    _HELD.labels(use).set_function(lambda: account.held)
