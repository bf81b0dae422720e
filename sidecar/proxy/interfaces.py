"""What an Exchange and its surroundings know of each other. Each protocol implements the two sides.

An implementation names its interface as a base class, which lets mypyc call its methods directly.
"""

from enum import IntEnum, auto
from typing import Protocol

from sidecar.audit.request_info import UNKNOWN_REQUEST, RequestInfo
from sidecar.http.layout import RequestLayout
from sidecar.http.refusals import Refusal
from sidecar.http.requests import Request
from sidecar.http.responses import ResponseHead
from sidecar.recording.request_audit import Audit


class Input(IntEnum):
    """Something that has happened to a request. Any data that goes with it is read from its source."""

    PREPARED = auto()  # the caller is known and the policy has decided
    CALLER_SENT = auto()  # there is more of the request's body, or its end, or a fault in it
    CALLER_FLOW = auto()  # CallerSide.blocked has changed
    CALLER_LEFT = auto()
    SERVER_INTERIM = auto()  # a 1xx response other than 101 has come
    SERVER_SENT = auto()  # there is more of the response
    SERVER_FLOW = auto()  # ServerSide.blocked has changed
    SERVER_RETRY = auto()  # the connection ended, and sending the request again can do no harm
    SERVER_UNREACHABLE = auto()  # the request never reached the server
    SERVER_LOST = auto()  # the connection ended, and the server may have acted on the request
    CAPTURE_READY = auto()  # there is memory again for the copy of a body
    CAPTURE_EVICTED = auto()  # the caller is so slow that others wait for the memory that it holds
    RECORDED = auto()  # the last event is stored
    TIMEOUT = auto()
    DRAIN = auto()  # the pod is ending
    SHUTDOWN = auto()  # the process is ending
    CUT_OFF = auto()  # the process cannot wait any longer


class InputHandler(Protocol):
    """An Exchange, as its two sides see it."""

    def handle(self, input: Input) -> None: ...


class CallerSide(Protocol):
    """The caller's end of one request: an HTTP/1.1 connection, or an HTTP/2 stream.

    Only `abort` may report an Input before it returns. After the caller has gone, nothing is sent.
    """

    blocked: bool  # it is not taking the response as fast as it comes
    gone: bool
    has_window: bool  # of its own, which `widen` can enlarge

    def read_body(self) -> bytes:
        """What has come of the body, or through a tunnel. Leaving it unread holds the caller back."""

    def send_interim(self, head: ResponseHead) -> None: ...

    def send(self, head: ResponseHead | None, body: bytes, last: bool) -> None:
        """Sends part of the response. The first part has the head, and nothing may follow the `last`."""

    def widen(self, size: int) -> None:
        """Lets that much of the request's body be on its way at once."""

    def release_when_sent(self, slot: "Slot") -> None:
        """The request is over, but the end of its response may still wait here."""

    def abort(self) -> None:
        """Ends the response so that the caller can tell that it is incomplete."""


class ServerSide(Protocol):
    """The server's end of one request. No method reports an Input before it returns."""

    blocked: bool  # it is not taking the request as fast as it comes
    response: ResponseHead | None
    response_complete: bool

    def send_body(self, body: bytes, last: bool) -> None:
        """Sends part of the request. The head goes with the first part, which may be empty."""

    def read_interim(self) -> list[ResponseHead]: ...
    def read_body(self) -> bytes: ...
    def set_paused(self, paused: bool) -> None: ...

    def widen(self, size: int) -> None:
        """Takes the response in pieces of up to that size. At first they are small."""

    def release(self) -> None:
        """Gives the connection back, cancelling the request if it is unfinished. No Input follows."""


class Upstream(Protocol):
    """A way to the server."""

    def open(self, handler: InputHandler, request: "PreparedRequest", retry: bool) -> ServerSide | Refusal:
        """Starts a request, or says why it cannot. With `retry`, it is on a new connection."""


class Slot(Protocol):
    """The memory that a request has been given, which it holds until it ends."""

    def try_add_buffer(self, size: int) -> bool:
        """Adds that much if it can be spared."""

    def release(self) -> None:
        """Must be called exactly once."""


class PreparedRequest:
    """A request with everything decided: it is either refused, or sent to `upstream` with this `head`."""

    def __init__(
        self, info: RequestInfo = UNKNOWN_REQUEST, writes: bool = False, refusal: Refusal | None = None
    ) -> None:
        self.info = info
        self.writes = writes
        self.refusal = refusal
        self.audit_id = b""
        self.audit: Audit | None = None  # None if the policy records nothing
        self.slot: Slot | None = None
        self.upstream: Upstream | None = None
        self.head = b""  # as HTTP/1.1 writes it
        self.chunked = False
        self.body_length = -1  # if it is not given
        self.body_follows = False  # the caller sends its body without waiting for an answer
        self.upgrade = False

    def set_head(self, request: Request, layout: RequestLayout, added_headers: bytes) -> None:
        self.head = request.head(layout, added_headers)
        self.chunked = bool(layout.transfer_encodings)
        self.body_length = layout.content_length(request.values)
        self.body_follows = layout.body_follows
        self.upgrade = request.upgrade
