"""The collector's HTTPS port, on twisted.web. It decides who is sending before it keeps any of a body."""

import logging
import socket
from collections.abc import Callable
from typing import Any, Final, cast

from OpenSSL import SSL
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IOpenSSLServerConnectionCreator, IReactorTime
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web import http
from zope.interface import implementer

from sidecar.admin.stranger_channel import StrangerChannel
from sidecar.collector.batches import BatchRefused, parse_batch
from sidecar.collector.intake import Intake
from sidecar.collector.senders import SenderCheck
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.reactor import Reactor
from sidecar.support.diagnostics import log_bug
from sidecar.support.metrics import Tally

log: Final = logging.getLogger(__name__)

MAX_BATCH_BYTES: Final = 64 << 20  # an event can have two bodies of 20 MiB
_MAX_BUFFERED_BYTES: Final = 96 << 20  # for all batches together
_MAX_STRANGERS: Final = 256
_STRANGER_SECONDS: Final = 30
_IDLE_SECONDS: Final = 120  # over Go's 90, so that kube-apiserver closes first

_POSTS: Final = Tally("audit_sidecar_collector_requests", "Requests answered, by status.", ["code"]).counts


def serve_batches(
    reactor: Reactor,
    sock: socket.socket,
    tls: Callable[[], SSL.Context],
    senders: SenderCheck,
    intake: Intake,
) -> None:
    factory = TLSMemoryBIOFactory(_CurrentTls(tls), False, _Factory(reactor, senders, intake))
    factory.noisy = False
    reactor.adoptStreamPort(sock.fileno(), sock.family, factory)
    sock.close()


class _Post(http.Request):
    """Reading pauses until the sender is known. The body of a refused request is read and thrown away."""

    def __init__(self, channel: Any, *_: object) -> None:
        super().__init__(channel, parsePOSTFormSubmission=False)
        self._connection: _Connection = channel
        self._factory: _Factory = channel.factory
        self._body = bytearray()
        self._refusal: BatchRefused | None = None
        self._complete = self._gone = False

    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)  # type: ignore[no-untyped-call]
        self._checked = Deferred.fromCoroutine(self._check_sender())
        if length and length > MAX_BATCH_BYTES:
            self._refuse(_too_large())

    def handleContentChunk(self, data: bytes) -> None:
        if self._refusal:
            return
        if len(self._body) + len(data) > MAX_BATCH_BYTES:
            self._refuse(_too_large())
        elif self._factory.buffered + len(data) > _MAX_BUFFERED_BYTES:
            self._refuse(BatchRefused(503, "too many large batches at once"))
        else:
            self._body += data
            self._factory.buffered += len(data)

    def process(self) -> None:
        self._complete = True
        Deferred.fromCoroutine(self._answer())

    def connectionLost(self, reason: Any) -> None:
        self._gone = True
        if not self._complete:  # a whole batch counts as buffered until it is stored
            self._refuse(BatchRefused(400, "the connection was lost"))
        super().connectionLost(reason)  # type: ignore[no-untyped-call]

    async def _check_sender(self) -> None:
        transport = self._connection.transport
        transport.pauseProducing()
        try:
            await self._factory.senders.require_sender(
                transport.getHandle(), self.getHeader(b"authorization")
            )
            self._connection.trust()
        except BatchRefused as refusal:
            self._refusal = None  # a stranger learns nothing else
            self._refuse(refusal)
        finally:
            if not self._gone:
                transport.resumeProducing()

    async def _answer(self) -> None:
        code, message = 200, "stored"
        try:
            await self._checked
            await self._store()
        except BatchRefused as refusal:
            code, message = refusal.code, str(refusal)
            log.warning("refused a batch from %s: %s", self._connection.address, message)
        except Exception:
            code, message = 500, "internal error"
            log_bug("taking a batch")
        self._drop_body()
        _POSTS[code,] += 1
        if not self._gone:
            body = f"{message}\n".encode()
            self.setResponseCode(code)
            self.responseHeaders.setRawHeaders("Content-Type", ["text/plain; charset=utf-8"])
            self.responseHeaders.setRawHeaders("Content-Length", [str(len(body))])
            if code in (401, 403):
                self._connection.persistent = False
                self.responseHeaders.setRawHeaders("Connection", ["close"])
            self.write(body)  # type: ignore[no-untyped-call]
            self.finish()  # type: ignore[no-untyped-call]

    async def _store(self) -> None:
        if self._refusal:
            raise self._refusal
        if self.method != b"POST":
            raise BatchRefused(405, "only POST is allowed")
        if not await self._factory.intake.store(parse_batch(self._body)):
            raise BatchRefused(503, "the batch cannot be stored at present")

    def _refuse(self, refusal: BatchRefused) -> None:
        self._refusal = self._refusal or refusal
        self._drop_body()

    def _drop_body(self) -> None:
        self._factory.buffered -= len(self._body)
        self._body = bytearray()


def _too_large() -> BatchRefused:
    return BatchRefused(413, f"a batch may take at most {MAX_BATCH_BYTES >> 20} MiB")


class _Connection(StrangerChannel):
    requestFactory = _Post  # type: ignore[assignment]


class _Factory(http.HTTPFactory):
    protocol = _Connection  # type: ignore[assignment]
    noisy = False
    stranger_seconds = _STRANGER_SECONDS

    def __init__(self, reactor: Reactor, senders: SenderCheck, intake: Intake) -> None:
        super().__init__(timeout=_IDLE_SECONDS, reactor=cast(IReactorTime, reactor))
        self.senders, self.intake = senders, intake
        self.strangers = ConnectionLimiter(_MAX_STRANGERS)
        self.buffered = 0

    def log(self, request: http.Request) -> None:
        """Only refusals are logged."""


@implementer(IOpenSSLServerConnectionCreator)
class _CurrentTls:
    def __init__(self, context: Callable[[], SSL.Context]) -> None:
        self._context = context

    def serverConnectionForTLS(self, tlsProtocol: object) -> SSL.Connection:
        return SSL.Connection(self._context())
