"""One POST of events to the receiver, and what came of it."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import Any, Final, cast

from OpenSSL import SSL
from treq.client import HTTPClient
from twisted.internet import defer
from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectError, ConnectionClosed
from twisted.internet.interfaces import IConsumer
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure
from twisted.web.client import HTTPConnectionPool
from twisted.web.iweb import IBodyProducer
from zope.interface import implementer

from sidecar.backends.webhook.connecting import ANY_URL, DestinationAgent
from sidecar.backends.webhook.destinations import DestinationSource
from sidecar.backends.webhook.formats import PostBody, WebhookFormat
from sidecar.config.reloading import Reloading
from sidecar.kube.collector import FINGERPRINT_KEY_HEADER, TICKET_HEADER
from sidecar.kube.destination import Destination
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError

TIMEOUT_SECONDS: Final = 30.0
_IDLE_CONNECTION_SECONDS: Final = 60  # under Go's usual 90, so that we close first
_LONGEST_ANSWER_BYTES: Final = 64 * 1024
_LONGEST_REASON: Final = 300
_KEY: Final = re.compile(b"[0-9a-f]{64}")


@dataclass(frozen=True, kw_only=True)
class PostResult:
    description: str  # fit for the operator's log: no path or credential
    status: int = 0
    body: bytes = b""
    retry_after: float = 0.0
    hung_up: bool = False
    timed_out: bool = False
    fingerprint_key: bytes = b""
    ticket: bytes = b""

    @property
    def accepted(self) -> bool:
        return 200 <= self.status <= 206  # as in client-go


@implementer(IBodyProducer)
class _BodyProducer:
    """Writes a body in pieces, as fast as the socket takes them."""

    def __init__(self, body: PostBody) -> None:
        self.length = body.length
        self._pieces: Iterator[bytes] | None = body.pieces
        self._paused = False
        self._finished: Deferred[None] = Deferred()

    def startProducing(self, consumer: IConsumer) -> Deferred[None]:
        self._consumer = consumer
        self.resumeProducing()
        return self._finished

    def resumeProducing(self) -> None:
        self._paused = False
        while self._pieces is not None and not self._paused:
            piece = next(self._pieces, None)
            if piece is None:
                self._pieces = None
                self._finished.callback(None)
            else:
                self._consumer.write(piece)

    def pauseProducing(self) -> None:
        self._paused = True

    def stopProducing(self) -> None:
        self._pieces = None


class _AnswerReader(Protocol):
    """Reads an answer's body, so that its connection can be used again. Hangs up on a long one."""

    def __init__(self) -> None:
        self.finished: Deferred[bytes] = Deferred(lambda _: self._hang_up())
        self._body = b""

    def dataReceived(self, data: bytes) -> None:
        self._body += data
        if len(self._body) > _LONGEST_ANSWER_BYTES:
            self._hang_up()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if not self.finished.called:
            self.finished.callback(self._body)

    def _hang_up(self) -> None:
        self.transport.stopProducing()  # type: ignore[union-attr]


class WebhookClient:
    """Makes one POST at a time, over a connection that it keeps.

    It waits `first_timeout` for an answer, and twice as long after each timeout, up to TIMEOUT_SECONDS.
    """

    def __init__(
        self,
        reactor: Reactor,
        source: DestinationSource,
        format: WebhookFormat,
        headers: Reloading[dict[bytes, bytes]],
        first_timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self.format = format
        self._first_timeout = self._timeout = first_timeout
        self._reactor = reactor
        self._source, self._headers = source, headers
        self._destination: Destination | None = None
        self._content_types = format.content_types
        self._pool: Any = HTTPConnectionPool(reactor)  # type: ignore[no-untyped-call]
        self._pool.cachedConnectionTimeout = _IDLE_CONNECTION_SECONDS

    async def post(self, lines: bytes, headers: dict[bytes, bytes] | None = None) -> PostResult:
        """Sends events, given one to a line. Fails only when cancelled."""
        for content_type in self._content_types:
            result = await self._post_with({b"content-type": content_type, **(headers or {})}, lines)
            if result.accepted:
                self._content_types = [content_type]
            if result.status not in (400, 415):
                break
        return result

    async def _post_with(self, headers: dict[bytes, bytes], lines: bytes) -> PostResult:
        # Twisted turns a cancel into other errors, such as a failed name lookup. So the caller waits on
        # a Deferred of its own, which ends the same way however far the exchange has come.
        answer: Deferred[PostResult] = Deferred()
        exchange = Deferred.fromCoroutine(self._exchange(headers, lines))
        exchange.addBoth(_fire_once, answer)
        try:
            result = await answer.addTimeout(self._timeout, cast(Any, self._reactor))
        except defer.TimeoutError:
            description = f"{self._destination or 'the API'} did not answer within {self._timeout:g}s"
            result = PostResult(description=description, timed_out=True)
            self._timeout = min(2 * self._timeout, TIMEOUT_SECONDS)
        finally:
            exchange.cancel()
        if result.accepted:
            self._timeout = self._first_timeout
        self._source.answered(result.status, result.fingerprint_key, result.ticket)
        return result

    def close(self) -> None:
        self._pool.closeCachedConnections()

    async def _exchange(self, headers: dict[bytes, bytes], lines: bytes) -> PostResult:
        try:
            destination = await self._source.find()
        except ConfigError as error:
            return PostResult(description=str(error))
        if self._destination != destination:
            self._destination = destination
            self.close()  # open connections were made with the old certificates
        body = _BodyProducer(self.format.encode(lines))
        try:
            return await self._send(destination, headers, body)
        except Exception as error:
            return _explain(error, destination)
        finally:
            body.stopProducing()

    async def _send(
        self, destination: Destination, given: dict[bytes, bytes], body: _BodyProducer
    ) -> PostResult:
        headers: dict[Any, Any] = {
            b"host": destination.url.netloc.encode(),
            **given,
            b"accept": b"application/json, */*",
            b"user-agent": b"audit-sidecar",
        }
        if destination.authorization:
            headers[b"authorization"] = destination.authorization
        if destination.ticket:
            headers[TICKET_HEADER] = destination.ticket
        headers.update(self._headers.current)
        agent: Any = DestinationAgent(
            self._reactor, self._pool, destination, self.format.url(destination.url)
        )
        # A client of its own, because each keeps the cookies it is given.
        response = await HTTPClient(agent).post(
            ANY_URL,
            headers=headers,
            data=body,
            allow_redirects=False,
            unbuffered=True,
        )
        reader = _AnswerReader()
        response.deliverBody(reader)
        retry_after = response.headers.getRawHeaders(b"Retry-After", [b""])[0].decode("latin-1")
        key = response.headers.getRawHeaders(FINGERPRINT_KEY_HEADER, [b""])[0]
        answer = await reader.finished
        reason = self._reason(answer, destination) if response.code >= 300 else ""
        return PostResult(
            description=f"{destination} answered {response.code} {responses.get(response.code, '')}{reason}",
            status=response.code,
            body=answer,
            retry_after=parse_retry_after(retry_after, time.time()),
            fingerprint_key=bytes.fromhex(key.decode()) if _KEY.fullmatch(key) else b"",
            ticket=response.headers.getRawHeaders(TICKET_HEADER, [b""])[0],
        )

    def _reason(self, answer: bytes, destination: Destination) -> str:
        """The start of a refusal's body, escaped, and without any credential of ours that it repeats."""
        of_proxy = destination.proxy.authorization if destination.proxy else None
        credentials = destination.authorization, destination.ticket, of_proxy
        for value in filter(None, [*credentials, *self._headers.current.values()]):
            answer = answer.replace(value.split()[-1], b"[REDACTED]")
        text = " ".join(answer.decode(errors="replace").split())
        return f": {text[:_LONGEST_REASON]!r}" if text else ""


def _fire_once(outcome: Any, answer: Deferred[PostResult]) -> None:
    if not answer.called:
        answer.callback(outcome)


def _explain(error: Exception, peer: Destination) -> PostResult:
    cause = _first_cause(error)
    if isinstance(cause, ConnectionClosed) and isinstance(error, ConnectError):
        # Twisted does not ask the socket which of these it was.
        return PostResult(description=f"cannot reach {peer}: no route to it, or the connection was reset")
    if isinstance(cause, ConnectionClosed):
        return PostResult(description=f"{peer} closed the connection without an answer", hung_up=True)
    if isinstance(cause, SSL.Error):
        return PostResult(description=f"TLS with {peer} failed: {cause}")
    return PostResult(description=f"cannot reach {peer}: {cause}")


def _first_cause(error: BaseException) -> BaseException:
    """Twisted wraps causes in Failures, whose text is a traceback."""
    for part in getattr(error, "reasons", None) or error.args:
        if isinstance(part, Failure) and part.value:
            return _first_cause(part.value)
    return error


def parse_retry_after(value: str, now: float) -> float:
    """Seconds to wait, from either form of the header (RFC 9110, 10.2.3); 0 if it is neither."""
    if value.isascii() and value.isdigit():
        return float(value)
    try:
        date = parsedate_tz(value)
        return max(mktime_tz(date) - now, 0) if date else 0
    except (ValueError, OverflowError):
        return 0
