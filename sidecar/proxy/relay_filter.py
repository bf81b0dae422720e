"""The API relay's stage between an Exchange and kube-apiserver, for the requests that it must look into."""

import logging
from typing import Final

from sidecar.http.refusals import Refusal
from sidecar.http.requests import Request
from sidecar.http.responses import ResponseHead
from sidecar.net.event_loop import EventLoop
from sidecar.proxy.interfaces import Input, InputHandler, PreparedRequest, ServerSide, Upstream
from sidecar.proxy.relay_rewriting import ConfigMapRewriter, TraceFinder
from sidecar.support.ledger import Charge

log: Final = logging.getLogger(__name__)

HOLDS_POD_CA: Final = Refusal(
    "pod_ca", 403, "the audit sidecar does not let this pod's own CA be written to the cluster"
)


class RelayFilter(Upstream, ServerSide, InputHandler):
    """Carries one request. It is the Exchange's Upstream and ServerSide, and the real ServerSide's handler.

    It withholds a request's body from the point where `finder` finds something, and rewrites the response.
    """

    _server: ServerSide

    def __init__(
        self,
        loop: EventLoop,
        upstream: Upstream,
        request: Request,
        finder: TraceFinder,
        rewriter: ConfigMapRewriter | None,
        held: Charge,
    ) -> None:
        self.blocked = False
        self.response: ResponseHead | None = None
        self.response_complete = False
        self._loop = loop
        self._upstream = upstream
        self._request = request
        self._finder = finder
        self._rewriter = rewriter
        self._held = held  # what the rewriter has
        self._handler: InputHandler | None = None
        self._body = b""

    def open(self, handler: InputHandler, request: PreparedRequest, retry: bool) -> ServerSide | Refusal:
        server = self._upstream.open(self, request, retry)
        if isinstance(server, Refusal):
            return server
        self._handler, self._server, self.blocked = handler, server, server.blocked
        return self

    def handle(self, input: Input) -> None:
        self.blocked = self._server.blocked
        if input is Input.SERVER_SENT:
            try:
                self._take_response()
            except ValueError as error:
                log.warning("the API relay cannot rewrite a response about ConfigMaps: %s", error)
                input = Input.SERVER_LOST
        if self._handler is not None:
            self._handler.handle(input)

    def _take_response(self) -> None:
        server = self._server
        head, body = server.response, server.read_body()
        assert head is not None
        self.response_complete = server.response_complete
        if self._rewriter is None or head.code >= 300:
            self.response = head
        elif not head.is_plain_json():
            raise ValueError("it is not JSON")
        else:
            body = self._rewriter.feed(body, self.response_complete)
            self._held.resize(self._rewriter.held_bytes() + len(body))
            # Until there is a body, a failure can still be reported with a status. A watch cannot wait.
            if self.response is None and (body or self.response_complete or self._rewriter.is_watch):
                self.response = _without_length(head)
        self._body += body

    def send_body(self, body: bytes, last: bool) -> None:
        if self._request.fault is not None:
            return
        if self._finder.finds_in(body):
            log.warning("the API relay refused a request that holds this pod's CA")
            self._request.fault = HOLDS_POD_CA
            self._loop.before_flush(lambda: self.handle(Input.CALLER_SENT))
        else:
            self._server.send_body(body, last)

    def read_interim(self) -> list[ResponseHead]:
        return self._server.read_interim()

    def read_body(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def set_paused(self, paused: bool) -> None:
        self._server.set_paused(paused)

    def widen(self, size: int) -> None:
        self._server.widen(size)

    def release(self) -> None:
        self._handler = None
        self._held.release()
        self._server.release()


def _without_length(head: ResponseHead) -> ResponseHead:
    fields = [(name, at) for name, at in head.layout.relayed_fields if name != b"content-length"]
    names, values = [name for name, _ in fields], [head.values[at] for _, at in fields]
    return ResponseHead(head.code, names, values, bodiless=False)
