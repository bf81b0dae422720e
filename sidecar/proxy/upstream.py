"""The ways to the aggregated server, and which of them a request takes."""

from typing import Final

from sidecar.authn.callers import Caller
from sidecar.authn.setup import Authentication
from sidecar.net.event_loop import EventLoop
from sidecar.proxy.http1_upstream import Http1Pool
from sidecar.proxy.http2_upstream import Http2Pool
from sidecar.proxy.interfaces import PreparedRequest, Upstream

MAX_AS_SIDECAR: Final = 8192
MAX_AS_NOBODY: Final = 1536

_LONGEST_HTTP2_HEAD: Final = 16 * 1024  # a server ends the whole connection over headers far past its limit


class Upstreams:
    """Two pools of HTTP/1.1, which costs the server least, and HTTP/2 for watches, which saves memory.

    Callers without credentials need a pool of their own: the sidecar's certificate with no user gets 401.
    """

    def __init__(self, loop: EventLoop, address: tuple[str, int], authentication: Authentication) -> None:
        self._loop = loop
        self._address = address
        self._contexts = authentication.as_sidecar
        self._as_nobody = Http1Pool(loop, address, authentication.as_nobody, MAX_AS_NOBODY)
        self._use_current_certificate()

    def _use_current_certificate(self) -> None:
        """Connections that were made with an earlier one finish their requests, and then idle out."""
        self._context = self._contexts.current
        self._as_sidecar = Http1Pool(self._loop, self._address, self._context, MAX_AS_SIDECAR)
        self._watches = Http2Pool(self._as_sidecar)

    def choose(self, caller: Caller, request: PreparedRequest) -> Upstream:
        if self._context is not self._contexts.current:
            self._use_current_certificate()
        if not caller.uses_sidecar_cert:
            return self._as_nobody
        # A server closes an HTTP/2 connection after an anonymous request.
        if request.info.verb == "watch" and caller.authenticated and self._watches.supported:
            plain = not (request.upgrade or request.chunked or b"\nContent-Length:" in request.head)
            if plain and request.head.startswith(b"GET ") and len(request.head) <= _LONGEST_HTTP2_HEAD:
                return self._watches
        return self._as_sidecar
