"""From a request's head to the decision to forward it: who asks for what, what is recorded, and which way."""

import time
import uuid
from functools import partial
from typing import Final, TypeVar

from twisted.internet.defer import Deferred

from sidecar.audit.event import User
from sidecar.audit.levels import Level
from sidecar.audit.request_info import RequestInfo, UnparsableRequest, parse_request
from sidecar.authn.callers import Caller, Claims, asserts_identity, identify, read_claims, without_token
from sidecar.authn.setup import Authentication
from sidecar.authn.trust import Trust
from sidecar.http.layout import ABSENT, RequestLayout, Values
from sidecar.http.refusals import NO_MEMORY, UNRECORDED, Refusal, malformed
from sidecar.http.requests import Request, prefer_json
from sidecar.net.event_loop import EventLoop
from sidecar.proxy.admission import Admission, RemotePeer
from sidecar.proxy.http1_upstream import Http1Pool
from sidecar.proxy.http2_upstream import Http2Pool
from sidecar.proxy.interfaces import PreparedRequest, Upstream
from sidecar.proxy.read_back import ReadBack
from sidecar.recording.recorder import Recorder
from sidecar.recording.request_audit import RequestAudit, source_ips, user_agent
from sidecar.support.cache import Cache
from sidecar.support.clock import Clock, timestamp
from sidecar.support.ledger import Charge

MAX_AS_SIDECAR: Final = 8192
MAX_AS_NOBODY: Final = 1536

_LONGEST_HTTP2_HEAD: Final = 16 * 1024  # a server ends the whole connection over headers far past its limit

T = TypeVar("T")


class Upstreams:
    """The ways to the server: HTTP/1.1, which costs it least, and HTTP/2 for watches, which saves memory.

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


class HeaderRules:
    """Caches the layout for each sequence of header names, and the claims for each set of identity lines."""

    def __init__(self, trust: Trust) -> None:
        self.trust = trust
        self.layouts: Cache[bytes, RequestLayout] = Cache(
            lambda names: RequestLayout(names, lambda name: asserts_identity(name, trust)), capacity=1 << 18
        )
        read = partial(read_claims, trust=trust)
        # The front proxy has a cache of its own, which has room for users in thousands of groups.
        self.front_proxy_claims: Cache[bytes, Claims] = Cache(read, capacity=5 << 20)
        self.other_claims: Cache[bytes, Claims] = Cache(read, capacity=1 << 18)


class Preparer:
    """Prepares the requests of the public port."""

    def __init__(
        self,
        authentication: Authentication,
        recorder: Recorder,
        upstreams: Upstreams,
        admission: Admission,
        clock: Clock,
    ) -> None:
        self._trust = authentication.trust
        self._tokens = authentication.tokens
        self._front_proxy_only = authentication.front_proxy_only
        self._recorder = recorder
        self._upstreams = upstreams
        self._admission = admission
        self._clock = clock
        self._rules = HeaderRules(self._trust.current)

    def prepare(self, peer: RemotePeer, request: Request) -> PreparedRequest | Deferred[PreparedRequest]:
        """A Deferred only if a token must be reviewed, or a blocking-strict backend must be asked."""
        now = time.time()
        trust = peer.check_certificate(now)
        if self._rules.trust is not trust:
            self._rules = HeaderRules(trust)
        # A request that is refused here is too malformed to have an event.
        if request.fault is not None:
            return PreparedRequest(refusal=request.fault)
        layout = self._rules.layouts.get(request.names)
        if (refusal := request.check(layout)) is not None:
            return PreparedRequest(refusal=refusal)
        try:
            target, info = _REQUEST_LINES.get(b" ".join((request.method, request.target)))
        except UnparsableRequest as error:
            return PreparedRequest(refusal=malformed(str(error)))

        cache = self._rules.front_proxy_claims if peer.certificate.front_proxy else self._rules.other_claims
        claims = cache.get(layout.claimed % request.values)
        authorization, protocols = request.values[layout.authorization], request.websocket_protocols(layout)
        caller = identify(
            peer.certificate, claims, authorization, protocols, self._tokens, self._front_proxy_only
        )
        if isinstance(caller, Caller):
            return self._prepare_for(caller, claims.impersonated, peer, request, layout, info, target, now)
        charge = self._admission.admit_for_review(request, info.path)
        if charge is None:
            return PreparedRequest(refusal=NO_MEMORY)
        caller.addBoth(_release, charge)
        return caller.addCallback(
            self._prepare_for, claims.impersonated, peer, request, layout, info, target, now
        )

    def _prepare_for(
        self,
        caller: Caller,
        impersonated: User | None,
        peer: RemotePeer,
        request: Request,
        layout: RequestLayout,
        info: RequestInfo,
        target: str,
        now: float,
    ) -> PreparedRequest | Deferred[PreparedRequest]:
        if caller.authenticated:
            peer.on_authenticated(caller.user.username)
        values, added_headers = request.values, caller.headers
        prepared = PreparedRequest(info, request.writes(), caller.refusal)
        prepared.audit_id = values[layout.audit_id].rstrip()
        if not prepared.audit_id:
            prepared.audit_id = str(uuid.uuid4()).encode()
            added_headers += b"Audit-ID: %b\r\n" % prepared.audit_id

        decision = self._recorder.decide(caller, info, prepared.writes)
        records_response = (
            decision.level is Level.REQUEST_RESPONSE and info.is_resource and not info.long_running
        )
        if records_response and caller.authenticated and layout.accept != ABSENT:
            request.replace_header(layout.accept, prefer_json(values[layout.accept]))
        if caller.holds_token and caller.uses_sidecar_cert:
            for position in layout.protocols:
                request.replace_header(position, without_token(values[position]))
        prepared.set_head(request, layout, added_headers)
        # The server refuses most callers without credentials as soon as it has their head.
        prepared.body_follows = prepared.body_follows and caller.authenticated
        prepared.upstream = upstream = self._upstreams.choose(caller, prepared)
        slot = self._admission.admit(request, prepared, peer, caller)
        if isinstance(slot, Refusal):
            prepared.refusal = prepared.refusal or slot
        else:
            prepared.slot = slot

        if decision.level is Level.NONE:
            return prepared
        read_back = None
        if prepared.writes and records_response and caller.authenticated:
            read_back = partial(ReadBack, self._clock, upstream, prepared.head)
        audit = RequestAudit(
            self._recorder,
            decision,
            info,
            prepared.writes,
            caller,
            impersonated,
            audit_id=prepared.audit_id.decode("utf-8", "replace"),
            target=target,
            sources=source_ips(values[layout.forwarded_for], values[layout.real_ip], peer.address),
            agent=user_agent(values[layout.user_agent]),
            received_at=timestamp(now),
            read_object=read_back,
        )
        if prepared.slot is None or not self._recorder.backends.strict:
            audit.record_arrival()
            return _begin(True, audit, layout, values, prepared)
        permitted: Deferred[bool] = Deferred()
        audit.admit(permitted.callback)
        return permitted.addCallback(_begin, audit, layout, values, prepared)


def _read_request_line(line: bytes) -> tuple[str, RequestInfo]:
    method, _, target = line.decode().partition(" ")
    return target, parse_request(method, target)


# Controllers ask for the same few URLs again and again.
_REQUEST_LINES: Final[Cache[bytes, tuple[str, RequestInfo]]] = Cache(_read_request_line, capacity=1 << 16)


def _begin(
    permitted: bool, audit: RequestAudit, layout: RequestLayout, values: Values, prepared: PreparedRequest
) -> PreparedRequest:
    if not permitted:
        prepared.refusal = UNRECORDED  # and, as in kube-apiserver, there is no later event
        return prepared
    prepared.audit = audit
    if prepared.slot is not None:  # otherwise there is no memory for a copy of its body, or for a wait
        audit.begin(values[layout.content_type], values[layout.content_encoding], prepared.body_length)
    return prepared


def _release(outcome: T, charge: Charge) -> T:
    charge.release()
    return outcome
