"""The collector's HTTPS port, on twisted.web. It decides who is sending before it keeps any of a body."""

import logging
import socket
from collections.abc import Callable
from typing import Any, Final

from OpenSSL import SSL
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IOpenSSLServerConnectionCreator
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web import http
from zope.interface import implementer

from sidecar.admin.limited_channel import LimitedChannel, LimitedFactory, respond
from sidecar.collector.batches import MAX_BATCH_BYTES, BatchRefused, too_large
from sidecar.collector.intake import Intake
from sidecar.collector.keys import SharedKeys
from sidecar.collector.senders import Authenticated, SenderCheck, is_service_account
from sidecar.kube.collector import FINGERPRINT_KEY_HEADER, SENDER_HEADER, TICKET_HEADER
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.reactor import Reactor
from sidecar.support.diagnostics import log_bug
from sidecar.support.ledger import Account, Charge, Ledger
from sidecar.support.metrics import Tally

log: Final = logging.getLogger(__name__)

# For all uploads together. One sender can have a third, and another then still has room for any batch.
_UPLOAD_BYTES: Final = 6 * MAX_BATCH_BYTES
_MAX_UNAUTHENTICATED: Final = 256
_UNAUTHENTICATED_SECONDS: Final = 30
_MAX_AUTHENTICATED: Final = 512
_IDLE_SECONDS: Final = 120  # over Go's 90, so that kube-apiserver closes first

_POSTS: Final = Tally("audit_sidecar_collector_requests", "Requests answered, by status.", ["code"]).counts


def serve_batches(
    reactor: Reactor,
    sock: socket.socket,
    tls: Callable[[], SSL.Context],
    senders: SenderCheck,
    intake: Intake,
    keys: SharedKeys,
) -> None:
    factory = TLSMemoryBIOFactory(_CurrentTls(tls), False, _Factory(reactor, senders, intake, keys))
    factory.noisy = False
    reactor.adoptStreamPort(sock.fileno(), sock.family, factory)
    sock.close()


class _Post(http.Request):
    """Reading pauses until the caller is known. The body of a refused request is read and thrown away."""

    def __init__(self, channel: Any, *_: object) -> None:
        super().__init__(channel, parsePOSTFormSubmission=False)
        self._connection: LimitedChannel = channel
        self._factory: _Factory = channel.factory
        self._body = bytearray()
        self._charge: Charge | None = None  # until the caller is known, the body is what one read brought
        self._refusal: BatchRefused | None = None
        self._complete = self._gone = False

    def gotLength(self, length: int | None) -> None:
        super().gotLength(0)  # type: ignore[no-untyped-call]
        if length and length > MAX_BATCH_BYTES:
            self._refuse(too_large())
        self._caller = Deferred.fromCoroutine(self._authenticate())

    def handleContentChunk(self, data: bytes) -> None:
        size = len(self._body) + len(data)
        if self._refusal:
            return
        if size > MAX_BATCH_BYTES:
            self._refuse(too_large())
        elif self._charge and not self._charge.try_resize(size):
            self._refuse(BatchRefused(503, f"{self._charge.owner} has too many large batches under way"))
        else:
            self._body += data

    def process(self) -> None:
        self._complete = True
        Deferred.fromCoroutine(self._answer())

    def connectionLost(self, reason: Any) -> None:
        self._gone = True
        if not self._complete:  # a whole batch is charged for until it is stored
            self._refuse(BatchRefused(400, "the connection was lost"))
        super().connectionLost(reason)  # type: ignore[no-untyped-call]

    async def _authenticate(self) -> Authenticated | BatchRefused:
        transport = self._connection.transport
        transport.pauseProducing()
        try:
            credentials = self.getHeader(b"authorization"), self.getHeader(TICKET_HEADER)
            caller = await self._factory.senders.authenticate(transport.getHandle(), *credentials)
        except BatchRefused as refusal:
            self._refuse(refusal)
            return refusal
        finally:
            if not self._gone:
                transport.resumeProducing()
        if not self._gone:
            self._connection.authenticate_as(caller.sender.name, self._factory.authenticated)
            self._charge = Charge(self._factory.uploads, caller.sender.name, len(self._body))
        return caller

    async def _answer(self) -> None:
        try:
            code, message = await self._take(), "stored"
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
            respond(self, code, "text/plain; charset=utf-8", body, close=code in (401, 403))

    async def _take(self) -> int:
        caller, senders, keys = await self._caller, self._factory.senders, self._factory.keys
        if isinstance(caller, BatchRefused):
            raise caller  # before any other refusal, so that an unknown caller learns nothing else
        if self._refusal:
            raise self._refusal
        if self.method != b"POST":
            raise BatchRefused(405, "only POST is allowed")
        sender = caller.sender
        if keys.root and is_service_account(sender):
            key = keys.root if senders.is_forwarder(sender) else keys.fingerprint_key(sender.name)
            self.responseHeaders.setRawHeaders(FINGERPRINT_KEY_HEADER, [key.hex()])
        if caller.new_ticket:
            self.responseHeaders.setRawHeaders(TICKET_HEADER, [caller.new_ticket])
        sender = senders.original_sender(sender, self.getHeader(SENDER_HEADER))
        return await self._factory.intake.take(self._body, sender)

    def _refuse(self, refusal: BatchRefused) -> None:
        self._refusal = self._refusal or refusal
        self._drop_body()

    def _drop_body(self) -> None:
        self._body = bytearray()
        if self._charge:
            self._charge.release()


class _Factory(LimitedFactory):
    request_class = _Post

    def __init__(self, reactor: Reactor, senders: SenderCheck, intake: Intake, keys: SharedKeys) -> None:
        super().__init__(reactor, _MAX_UNAUTHENTICATED, _UNAUTHENTICATED_SECONDS, _IDLE_SECONDS)
        self.senders, self.intake, self.keys = senders, intake, keys
        self.authenticated = ConnectionLimiter(_MAX_AUTHENTICATED)
        self.uploads = Account(Ledger(_UPLOAD_BYTES), share=1 / 3)


@implementer(IOpenSSLServerConnectionCreator)
class _CurrentTls:
    def __init__(self, context: Callable[[], SSL.Context]) -> None:
        self._context = context

    def serverConnectionForTLS(self, tlsProtocol: object) -> SSL.Connection:
        return SSL.Connection(self._context())
