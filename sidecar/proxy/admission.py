"""Admits a request if there is memory for the most that it can come to hold, however slow its two ends are.

So an admitted request never has to be ended to make room. Only the copy of a large body asks for more later.
"""

import sys
from typing import Final

from prometheus_client import Gauge

from sidecar.authn.callers import Caller
from sidecar.config.memory import MemoryAccounts
from sidecar.http.http2 import DEFAULT_WINDOW
from sidecar.http.refusals import NO_MEMORY, TOO_MANY_WATCHES, Refusal
from sidecar.http.requests import HEADER_BYTES, Request
from sidecar.net.tls_socket import RECORD_BYTES
from sidecar.proxy.http2_upstream import WATCH_WINDOW, Http2Pool
from sidecar.proxy.interfaces import PreparedRequest, Slot
from sidecar.proxy.peer import Peer
from sidecar.recording.capture import FREE_BYTES
from sidecar.support.ledger import Account, Charge

_EXCHANGE_BYTES: Final = 5 * 1024  # the objects of one request, in Python and in nghttp2
_LARGEST_PROBE: Final = 64 * 1024

_WATCHES: Final = Gauge("audit_sidecar_watches", "Watches and other long-running requests that are open.")
_WATCH_CAPACITY: Final = Gauge(
    "audit_sidecar_watch_capacity_used_ratio", "At 1, all new watches are refused."
)
_HELD: Final = Gauge("audit_sidecar_memory_held_bytes", "Memory that callers hold, by its use.", ["use"])
_FREE: Final = Gauge("audit_sidecar_memory_free_bytes", "Memory that is left for callers.")


def most_held_by(request: Request, prepared: PreparedRequest) -> int:
    """The bytes that a request can come to hold with the smallest buffers, apart from its connections."""
    info = prepared.info
    # A single emoji makes Python store a whole path at four bytes a character, and so each part of it.
    decoded = 2 * sys.getsizeof(info.path) + sys.getsizeof(info.name)
    head = 2 * (len(prepared.head) + len(request.target)) + HEADER_BYTES * len(request.values) + decoded
    if isinstance(prepared.upstream, Http2Pool):
        return _EXCHANGE_BYTES + head + WATCH_WINDOW
    # One TLS record waits for the caller, and OpenSSL has the beginning of the next.
    response = 2 * RECORD_BYTES + (FREE_BYTES if prepared.writes or not info.long_running else 0)
    # One window has come while the server was not reading, and the beginning is copied.
    most_sent = DEFAULT_WINDOW + FREE_BYTES
    length = prepared.body_length
    upload = most_sent if prepared.chunked or prepared.upgrade else min(2 * max(length, 0), most_sent)
    return _EXCHANGE_BYTES + head + response + upload


class RequestSlot(Slot):
    """What one admitted request is charged."""

    def __init__(self, charge: Charge, buffers: Account, peer: Peer) -> None:
        self._charge = charge
        self._buffers = buffers
        self._buffer: Charge | None = None
        self._peer = peer
        peer.requests += 1

    def _buffer_owner(self) -> str:
        return self._charge.owner

    def try_add_buffer(self, size: int) -> bool:
        buffer = self._buffer or Charge(self._buffers, self._buffer_owner())
        if not buffer.try_resize(buffer.size + size):
            return False
        self._buffer = buffer
        return True

    def release(self) -> None:
        self._peer.requests -= 1
        self._charge.release()
        if self._buffer is not None:
            self._buffer.release()


class WatchSlot(RequestSlot):
    """The same for a watch or another long-running request."""

    def __init__(self, charge: Charge, buffers: Account, peer: Peer) -> None:
        super().__init__(charge, buffers, peer)
        _WATCHES.inc()
        peer.count_watches(1)

    def _buffer_owner(self) -> str:
        """They keep their buffers for long, so all of them together get the share of one user."""
        return "watches"

    def release(self) -> None:
        super().release()
        _WATCHES.dec()
        self._peer.count_watches(-1)


class Admission:
    def __init__(self, memory: MemoryAccounts) -> None:
        self._memory = memory
        _WATCH_CAPACITY.set_function(lambda: _used_ratio(memory.watches))
        _FREE.set_function(lambda: memory.ledger.free)
        for use, account in memory.by_name().items():
            _export(use, account)

    def admit(
        self, request: Request, prepared: PreparedRequest, peer: Peer, caller: Caller
    ) -> Slot | Refusal:
        memory, size, user = self._memory, most_held_by(request, prepared), caller.user.username
        if not caller.authenticated:
            # The kubelet's probes have no credentials, and each has a connection of its own.
            is_like_probe = size <= _LARGEST_PROBE and peer.is_anonymous() and not peer.requests
            if is_like_probe or memory.anonymous.has_room("", size):
                return RequestSlot(Charge(memory.anonymous, "", size), memory.buffers, peer)
        elif prepared.info.long_running or prepared.upgrade:
            if not memory.watches.has_room(user, size):
                return TOO_MANY_WATCHES
            return WatchSlot(Charge(memory.watches, user, size), memory.buffers, peer)
        elif memory.requests.has_room(user, size):
            return RequestSlot(Charge(memory.requests, user, size), memory.buffers, peer)
        return NO_MEMORY

    def admit_for_review(self, request: Request, path: str) -> Charge | None:
        """For a request that waits for its token's review, while more of its body may come."""
        size = (
            3 * request.held_bytes() + 2 * sys.getsizeof(path) + (0 if request.complete else DEFAULT_WINDOW)
        )
        charge = Charge(self._memory.anonymous, "tokens under review")
        return charge if charge.try_resize(_EXCHANGE_BYTES + size) else None


def _used_ratio(account: Account) -> float:
    return account.held / max(account.held + account.available(), account.held, 1)


def _export(use: str, account: Account) -> None:
    _HELD.labels(use).set_function(lambda: account.held)
