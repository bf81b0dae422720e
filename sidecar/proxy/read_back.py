"""One GET of an object after a write whose bodies do not show what was stored. Only the event gets it.

It has the write's own headers and goes the write's own way, so the server authorizes it for the same caller.
"""

from collections.abc import Callable
from typing import Final
from urllib.parse import quote

from sidecar.audit.event import ObjectRef
from sidecar.codec.body import MAX_BODY_BYTES, Body
from sidecar.http.refusals import Refusal
from sidecar.proxy.interfaces import Input, InputHandler, PreparedRequest, ServerSide, Upstream
from sidecar.recording.capture import Capture, Captures
from sidecar.support.clock import Clock
from sidecar.support.diagnostics import log_bug

# The caller waits meanwhile, so this is as long as a failing sink may delay it.
TIMEOUT_SECONDS: Final = 1.0
# A server that has answered "timeout" is often still storing the object.
SETTLING_SECONDS: Final = 0.1

USER_AGENT: Final = "audit-sidecar/read-back"  # which tells it from the caller's own in the server's logs

_ABOUT_THE_WRITE: Final = tuple(
    b"content- transfer-encoding: accept expect: audit-id: if- user-agent:".split()
)
_HEADERS: Final = f"User-Agent: {USER_AGENT}\r\nAccept: application/json\r\n\r\n".encode()


def head_for(ref: ObjectRef, write_head: bytes) -> bytes | None:
    """None for a name that would lead elsewhere. It may come from a body that the server has not checked."""
    if any(each in (".", "..") or "/" in each or len(each) > 253 for each in (ref.namespace, ref.name)):
        return None
    steps = ["apis", ref.api_group] if ref.api_group else ["api"]
    steps.append(ref.api_version)
    if ref.namespace and not (ref.resource == "namespaces" and not ref.api_group):
        steps += ["namespaces", ref.namespace]
    path = "/".join([quote(step, safe="") for step in [*steps, ref.resource, ref.name]])
    kept = [line for line in write_head.split(b"\r\n")[1:-2] if not line.lower().startswith(_ABOUT_THE_WRITE)]
    return b"\r\n".join([b"GET /%b HTTP/1.1" % path.encode(), *kept, _HEADERS])


class ReadBack(InputHandler):
    """Starts when it is made, and later calls `done` once: with the code and the body, or with 0 and None."""

    def __init__(
        self,
        clock: Clock,
        upstream: Upstream,
        write_head: bytes,
        ref: ObjectRef,
        may_be_storing: bool,
        captures: Captures,
        done: Callable[[int, Body | None], None],
    ) -> None:
        self._upstream = upstream
        self._captures = captures
        self._done: Callable[[int, Body | None], None] | None = done
        self._server: ServerSide | None = None
        self._request = PreparedRequest()
        self._request.head = head_for(ref, write_head) or b""
        self._timer = clock.callLater(TIMEOUT_SECONDS, self.handle, Input.TIMEOUT)
        clock.callLater(SETTLING_SECONDS if may_be_storing else 0, self.handle, Input.PREPARED)

    def handle(self, input: Input) -> None:
        if self._done is None:
            return
        try:
            if input is Input.PREPARED or input is Input.SERVER_RETRY:
                self._send(retry=input is Input.SERVER_RETRY)
            elif input is Input.SERVER_SENT:
                self._receive()
            elif input in (Input.TIMEOUT, Input.SERVER_LOST, Input.SERVER_UNREACHABLE):
                self._finish(0, None)
        except Exception:
            log_bug("reading an object back")
            self._finish(0, None)

    def _send(self, retry: bool) -> None:
        self._server = None
        server = self._upstream.open(self, self._request, retry) if self._request.head else None
        if server is None or isinstance(server, Refusal):
            self._finish(0, None)
        else:
            self._server = server
            server.send_body(b"", True)

    def _receive(self) -> None:
        server, captures = self._server, self._captures
        assert server is not None
        assert server.response is not None
        head = server.response
        if captures.read_back is None:
            captures.read_back = Capture(
                head.content_type, head.content_encoding, head.content_length(), MAX_BODY_BYTES
            )
        captures.read_back.add(server.read_body())
        if captures.read_back.shortfall or not captures.try_to_hold():
            self._finish(0, None)
        elif server.response_complete:
            self._finish(head.code, captures.read_back.take(True))

    def _finish(self, code: int, body: Body | None) -> None:
        done, self._done = self._done, None
        server, self._server = self._server, None
        if self._timer.active():
            self._timer.cancel()
        try:
            if server is not None:
                server.release()
        finally:
            if done is not None:
                done(code, body)
