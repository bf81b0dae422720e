"""TLS connections that the reactor drives directly.

Twisted's own TLS transport passes every byte through two more buffers and defers each write to the next turn
of the loop. Here OpenSSL reads and writes the socket itself, and a write goes out at once.
"""

import contextlib
import itertools
import math
import os
import socket
from typing import Any

from OpenSSL import SSL
from twisted.internet.interfaces import IReadWriteDescriptor
from twisted.internet.task import LoopingCall
from twisted.python.failure import Failure
from zope.interface import implementer

NEVER = math.inf
HANDSHAKE_SECONDS = 10
FLUSH_SECONDS = 60
LINGER_SECONDS = 2
MAX_TLS_NOTICES = 200

_RECORD_BYTES = 16 * 1024
_BATCH_BYTES = 256 * 1024
_UNEXPECTED_EOF = -1


class Streams:
    """The open streams. One sweep a second serves all their deadlines, so that setting one costs nothing."""

    def __init__(self, reactor: Any) -> None:
        self.reactor = reactor
        self.open: set[Stream] = set()
        self.now = 0
        sweeping = LoopingCall(self._sweep)
        sweeping.clock = reactor
        sweeping.start(1, now=False)

    def _sweep(self) -> None:
        self.now += 1
        for stream in [stream for stream in self.open if stream.deadline < self.now]:
            stream.deadline = NEVER
            stream.expired()


@implementer(IReadWriteDescriptor)
class Stream:
    """Subclasses fill in the hooks. No hook is ever called from within `write`, `pause` or `resume`."""

    def __init__(self, streams: Streams, sock: socket.socket, context: SSL.Context, *, dialed: bool) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.streams, self._reactor = streams, streams.reactor
        self._socket, self._fd = sock, sock.fileno()
        self.tls = SSL.Connection(context, sock)
        self.deadline: float = streams.now + HANDSHAKE_SECONDS
        self.backlog: list[bytes | memoryview] = []  # written, but not yet taken by the kernel
        self.batching = False  # more is on its way, so gather what has arrived before handing it over
        self.secured = self.closing = self._paused = False
        streams.open.add(self)
        if dialed:
            self.tls.set_connect_state()
            self._reactor.addWriter(self)
        else:
            self.tls.set_accept_state()
            self._reactor.addReader(self)

    def established(self) -> None:
        """The handshake is done."""

    def received(self, data: bytes) -> None:
        raise NotImplementedError

    def drained(self) -> None:
        """The backlog is gone."""

    def expired(self) -> None:
        self.abort("timed out")

    def lost(self, fault: str) -> None:
        """Called once, however the stream ends. There is no fault if the peer just closed its side."""

    def write(self, data: bytes) -> None:
        if self.closing:
            return
        if self.backlog or not self.secured:
            self.backlog.append(data)
        elif rest := self._send(data):
            self.backlog.append(rest)
            self._reactor.addWriter(self)

    def pause(self) -> None:
        if not (self._paused or self.closing):
            self._paused = True
            self._reactor.removeReader(self)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._reactor.addReader(self)

    def close(self) -> None:
        """Ends the stream once the backlog has gone out. Nothing more is received."""
        if not self.secured:
            self.abort("closed")
        elif self.backlog and not self.closing:
            self.pause()
            self.closing, self.deadline = True, self.streams.now + FLUSH_SECONDS
        elif not self.closing:
            self._linger()

    def abort(self, fault: str) -> None:
        if self._fd < 0:
            return
        self._reactor.removeReader(self)
        self._reactor.removeWriter(self)
        self._socket.close()
        self._fd, self.closing, self._paused = -1, True, False
        self.backlog.clear()
        self.streams.open.remove(self)
        self.lost(fault)

    def distrust(self) -> None:
        """A read does not return while a peer keeps sending key updates, so bound what OpenSSL may report."""
        sock, notices = self._socket, itertools.count()

        def count_notice(*_: object) -> None:
            if next(notices) == MAX_TLS_NOTICES:
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

        self.tls.set_info_callback(count_notice)

    # What the reactor calls.

    def fileno(self) -> int:
        return self._fd

    def logPrefix(self) -> str:
        return "stream"

    def doRead(self) -> None:
        if self.closing:
            self._discard()
        elif self.secured:
            self._read()
        else:
            self._shake_hands()

    def doWrite(self) -> None:
        if self._fd < 0:
            return
        if not self.secured:
            self._shake_hands()
            return
        while self.backlog:
            if rest := self._send(self.backlog[0]):
                self.backlog[0] = rest
                return
            del self.backlog[0]
        self._reactor.removeWriter(self)
        if self.closing:
            self._linger()
        else:
            self.drained()

    def connectionLost(self, reason: Failure) -> None:
        if self._fd >= 0:
            error = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            self.abort(os.strerror(error) if error else "connection lost")

    def _shake_hands(self) -> None:
        try:
            self.tls.do_handshake()
        except SSL.WantReadError:
            self._reactor.addReader(self)
            self._reactor.removeWriter(self)
        except SSL.WantWriteError:
            self._reactor.addWriter(self)
            self._reactor.removeReader(self)
        except SSL.Error as error:
            self.abort(f"TLS handshake failed: {error}")
        else:
            self.secured, self.deadline = True, NEVER
            self._reactor.addReader(self)
            self.established()
            if self.backlog:
                self._reactor.addWriter(self)
            self.doWrite()

    def _read(self) -> None:
        """OpenSSL does not read ahead, so whatever is left in the socket wakes the reactor again."""
        data, fault = b"", None
        try:
            data = self.tls.recv(_RECORD_BYTES)
            if self.batching:
                records, size = [data], len(data)
                try:
                    while size < _BATCH_BYTES:
                        records.append(record := self.tls.recv(_RECORD_BYTES))
                        size += len(record)
                finally:
                    data = b"".join(records)
        except (SSL.WantReadError, SSL.WantWriteError):
            pass
        except SSL.Error as error:
            # Like Go, take a close without TLS's own notice for a close.
            closed = isinstance(error, SSL.ZeroReturnError) or error.args[0] == _UNEXPECTED_EOF
            fault = "" if closed else str(error)
        if data:
            self.received(data)
        if fault is not None:
            self.abort(fault)

    def _send(self, data: bytes | memoryview) -> bytes | memoryview:
        """Returns what the kernel has no room for."""
        try:
            while (sent := self.tls.send(data)) < len(data):
                data = memoryview(data)[sent:]
        except (SSL.WantWriteError, SSL.WantReadError):
            return data
        except SSL.Error as error:
            self._reactor.callLater(0, self.abort, str(error))
        return b""

    def _linger(self) -> None:
        """Closing on unread input resets the connection, which can cost the peer our last answer."""
        self.resume()
        self.closing, self.deadline = True, self.streams.now + LINGER_SECONDS
        with contextlib.suppress(SSL.Error, OSError):
            self.tls.shutdown()
            self._socket.shutdown(socket.SHUT_WR)

    def _discard(self) -> None:
        try:
            if not self._socket.recv(_BATCH_BYTES):
                self.abort("")
        except BlockingIOError:
            pass
        except OSError as error:
            self.abort(str(error))
