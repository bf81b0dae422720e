"""One request, from its head to its last event, as a state machine. It has no sockets and no framing.

    AUTHENTICATING ─▶ FORWARDING ─▶ RESPONDING or TUNNELLING ─▶ RECORDING ─▶ DONE
                          ├─▶ REFUSING ───────────────────────────▶┤
                          └─▶ CALLER_GONE ────────────────────────▶┘

TRANSITIONS, at the end of this file, says what each input does in each state, and where it can lead.
No state skips RECORDING: `_end` stores the last event, and only then does `_finish` let the caller have the
last bytes. If a step raises, `_panic` does both.
"""

import logging
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Final

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from sidecar.http.refusals import DRAINING, INTERNAL_ERROR, TOO_SLOW, UNANSWERED, UNREACHABLE, Refusal
from sidecar.http.requests import Request
from sidecar.http.responses import ResponseHead, refusal_head
from sidecar.net.event_loop import NEVER
from sidecar.net.tls_connection import STREAM_BYTES
from sidecar.net.tls_socket import BATCH_BYTES
from sidecar.proxy.interfaces import CallerSide, Input, InputHandler, PreparedRequest, ServerSide
from sidecar.recording.body_memory import BodyFlow
from sidecar.recording.capture import FREE_BYTES
from sidecar.recording.request_audit import CALLER_LEFT_CODE
from sidecar.support.clock import Clock, repeat
from sidecar.support.diagnostics import log_bug
from sidecar.support.metrics import REFUSALS, Distribution, Tally

log: Final = logging.getLogger(__name__)

STALL_SECONDS: Final = 60  # for a caller to send more of its body, or to take more of its response
REFUSING_SECONDS: Final = 1  # for the body of a request that cannot be forwarded
CALLER_GONE_SECONDS: Final = 70  # for the server's answer; it gives up on a request after 60 s
RECORDING_SECONDS: Final = 60  # longer than any wait of the decoder or a backend, so only a bug reaches it
# A response starts with a small buffer, and gets a large one once a piece of this size has come.
_LARGE_PIECE: Final = 2048
_UPLOAD_WINDOW: Final = 512 * 1024

BATCHING_THRESHOLD: Final = 8

_VERBS: Final = frozenset({"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"})
_REQUESTS: Final = Tally("audit_sidecar_requests", "Requests that have ended.", ["verb", "code"]).counts
_DURATION: Final = Distribution(
    "audit_sidecar_request_duration_seconds",
    "From a request's head to the end of its response, for requests that are not long-running.",
    (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)

Prepare = Callable[[Request], "PreparedRequest | Deferred[PreparedRequest]"]


class State(IntEnum):
    AUTHENTICATING = auto()  # waiting for a token's review, or for a blocking-strict backend
    FORWARDING = auto()  # the server has not answered yet
    RESPONDING = auto()  # the caller has the response's head
    TUNNELLING = auto()  # after a 101, bytes pass both ways
    REFUSING = auto()  # the server is unreachable, and the event should still have the request's body
    CALLER_GONE = auto()  # the server acts on a write all the same, so its answer is needed for the event
    RECORDING = auto()  # the last bytes are held until the last event is stored
    DONE = auto()


_UNPREPARED: Final = PreparedRequest()


class Exchange(InputHandler, BodyFlow):
    def __init__(self, exchanges: "OpenExchanges", caller: CallerSide, request: Request) -> None:
        self.deadline = NEVER  # when it gets Input.TIMEOUT
        self.state = State.AUTHENTICATING
        self._exchanges = exchanges
        self._caller = caller
        self._request = request
        self._started_at = exchanges.clock.seconds()
        self._prepared = _UNPREPARED
        self._server: ServerSide | None = None
        self._uploaded = False  # the whole body has been read from the caller
        self._upload_needs_memory = False
        self._response_needs_memory = False
        self._uploaded_bytes = 0
        self._upload_is_wide = False
        self._response_is_wide = False
        self._response: ResponseHead | None = None
        self._mid_line = False  # the response so far does not end with a newline
        self._last_head: ResponseHead | None = None
        self._last_body: bytes | None = None  # None breaks the response off

    def start(self, prepare: Prepare) -> None:
        self._exchanges.add(self)
        try:
            prepared = prepare(self._request)
        except Exception:
            self._panic()
            return
        if isinstance(prepared, PreparedRequest):
            self._on_prepared(prepared)
        else:
            prepared.addCallbacks(self._on_prepared, self._on_prepare_failed)

    def handle(self, input: Input) -> None:
        """The only way in, so that every step is guarded."""
        step = TRANSITIONS[self.state].get(input)
        if step is not None:
            try:
                step.action(self)
            except Exception:
                self._panic()

    def _on_prepared(self, prepared: PreparedRequest) -> None:
        self._prepared = prepared
        self._request.forget_headers()
        self.handle(Input.PREPARED)

    def _on_prepare_failed(self, failure: Failure) -> None:
        try:
            failure.raiseException()
        except Exception:
            self._panic()

    def resume(self) -> None:
        self.handle(Input.CAPTURE_READY)

    def evict(self) -> None:
        self.handle(Input.CAPTURE_EVICTED)

    def waits_for_caller(self) -> bool:
        """Whether it is the caller, and not the server or a lack of memory, that holds up a body."""
        held_back = self._upload_needs_memory or (self._server is not None and self._server.blocked)
        return self._caller.blocked or not (self._uploaded or held_back)

    def _on_recorded(self) -> None:
        self.handle(Input.RECORDED)

    # Toward the server.

    def _forward(self) -> None:
        refusal = self._prepared.refusal or self._request.fault
        if refusal is not None:
            self._refuse(refusal)
        elif self._exchanges.draining and self._prepared.info.verb == "watch":
            self._refuse(DRAINING)
        elif self._caller.gone:
            self._end(None, None, "the caller left before the request was forwarded")
        else:
            self._open(retry=False)

    def _retry(self) -> None:
        self._open(retry=True)

    def _open(self, retry: bool) -> None:
        upstream = self._prepared.upstream
        assert upstream is not None
        self._server = None
        server = upstream.open(self, self._prepared, retry)
        if server is UNREACHABLE:
            self._await_body_then_refuse()
        elif isinstance(server, Refusal):
            self._refuse(server)
        else:
            self.state, self._server = State.FORWARDING, server
            server.send_body(self._read_body(), self._uploaded)

    def _upload(self) -> None:
        server = self._server
        assert server is not None
        if self._request.fault is not None:
            self._give_up(self._request.fault, "the request broke off")
        elif not (self._uploaded or server.blocked or self._upload_needs_memory):
            server.send_body(self._read_body(), self._uploaded)

    def _read_body(self) -> bytes:
        body = self._caller.read_body()
        audit = self._prepared.audit
        if body and audit is not None:
            self._upload_needs_memory = not audit.add_request_body(body, self)
        self._uploaded = self._request.complete
        self._uploaded_bytes += len(body)
        if self._uploaded_bytes > FREE_BYTES and not (self._uploaded or self._upload_needs_memory):
            self._widen_upload()
        self._watch_for_stall()
        return body

    def _widen_upload(self) -> None:
        """One window may wait for the server to take it while the next arrives."""
        slot, is_narrow = self._prepared.slot, self._caller.has_window and not self._upload_is_wide
        if is_narrow and slot is not None and slot.try_add_buffer(2 * _UPLOAD_WINDOW):
            self._upload_is_wide = True
            self._caller.widen(_UPLOAD_WINDOW)

    def _watch_for_stall(self) -> None:
        """A caller that stalls would otherwise hold the server and its bodies for as long as it liked."""
        waiting = self._caller.blocked or not (self._uploaded or self._upload_needs_memory)
        self._set_timeout(STALL_SECONDS if waiting and not self._prepared.info.long_running else NEVER)

    # Toward the caller.

    def _relay_interim(self) -> None:
        assert self._server is not None
        for head in self._server.read_interim():
            self._caller.send_interim(head)

    def _relay(self) -> None:
        server, audit = self._server, self._prepared.audit
        assert server is not None
        head = server.response if self._response is None else None
        if head is not None:
            self._begin_response(head)
        body = server.read_body()
        if body and audit is not None and not audit.add_response_body(body, self):
            self._response_needs_memory = True
            server.set_paused(True)
        if server.response_complete:
            self._end(head, body)
            return
        if body:
            self._mid_line = not body.endswith(b"\n")
        if len(body) >= _LARGE_PIECE and not self._response_is_wide:
            self._widen_response(server)
        self._caller.send(head, body, False)
        if head is not None and self.state is State.TUNNELLING:
            self._upload_to_tunnel()

    def _widen_response(self, server: ServerSide) -> None:
        slot, size = self._prepared.slot, STREAM_BYTES if self._is_long_running() else BATCH_BYTES
        if slot is not None and slot.try_add_buffer(size):
            self._response_is_wide = True
            server.widen(size)

    def _begin_response(self, head: ResponseHead) -> None:
        self._response = head
        self._prepared.head = b""  # a watch would keep it for an hour
        if self._is_long_running():
            self._exchanges.mark_long_running(self)
        if head.code == 101:
            self.state, self.deadline = State.TUNNELLING, NEVER
        elif self.state is State.FORWARDING:
            self.state = State.RESPONDING
        if self._prepared.audit is not None:
            self._prepared.audit.begin_response(head)

    def _upload_to_tunnel(self) -> None:
        assert self._server is not None
        if not self._server.blocked:
            self._server.send_body(self._caller.read_body(), False)

    def _follow_caller(self) -> None:
        """Reads from the server only as fast as the caller takes it."""
        assert self._server is not None
        self._server.set_paused(self._caller.blocked or self._response_needs_memory)
        if self.state is State.RESPONDING:
            self._watch_for_stall()

    def _resume_bodies(self) -> None:
        assert self._server is not None
        self._upload_needs_memory = self._response_needs_memory = False
        self._server.set_paused(self._caller.blocked)
        if self.state is not State.CALLER_GONE:
            self._upload()

    # The ways to end, other than with a whole response.

    def _caller_left(self) -> None:
        if self._response is not None and self._prepared.info.long_running:
            self._end(None, b"")
        elif self._prepared.writes and (self._uploaded or self._response is not None):
            assert self._server is not None
            self.state = State.CALLER_GONE
            self._set_timeout(CALLER_GONE_SECONDS)
            self._server.set_paused(self._response_needs_memory)
        else:
            self._end(None, None, "the caller left before the response was complete")

    def _drop_caller(self) -> None:
        """The caller then reports that it has left."""
        self._caller.abort()

    def _evict_caller(self) -> None:
        if self._uploaded or self._response is not None:
            self._drop_caller()
        else:  # the server never gets the whole body, so the caller can safely try again
            self._refuse(TOO_SLOW, "the request's body came too slowly")

    def _server_lost(self) -> None:
        self._give_up(UNANSWERED, "the server's response broke off")

    def _cut_off(self) -> None:
        self._give_up(UNANSWERED, "the sidecar shut down")

    def _end_if_watch(self) -> None:
        if self._prepared.info.verb == "watch":
            self._end_if_long_running()

    def _end_if_long_running(self) -> None:
        """Ends a watch or a log so that its client starts again elsewhere, cleanly if it can."""
        response = self._response
        if not self._prepared.info.long_running:
            return
        if response is None:
            self._refuse(DRAINING)
        elif response.streamed and not (self._mid_line and response.is_plain_json()):
            self._end(None, b"")
        else:
            self._cut_off()

    def _end_tunnel(self) -> None:
        self._end(None, b"")

    def _await_body_then_refuse(self) -> None:
        self.state = State.REFUSING
        self._release_server()
        self._refuse_once_uploaded()

    def _refuse_once_uploaded(self) -> None:
        deadline = self.deadline
        self._read_body()
        if self._uploaded or self._request.fault is not None:
            self._refuse_as_unreachable()
        else:
            self.deadline = min(deadline, self._exchanges.clock.seconds() + REFUSING_SECONDS)

    def _refuse_as_unreachable(self) -> None:
        if self._prepared.audit is not None:
            self._prepared.audit.mark_never_sent()
        self._refuse(UNREACHABLE)

    def _give_up(self, refusal: Refusal, reason: str) -> None:
        if self._response is None:
            self._refuse(refusal, reason)
        else:
            self._end(None, None, reason)

    def _refuse(self, refusal: Refusal, incomplete: str = "") -> None:
        """Answers in the server's place."""
        self._exchanges.count_refusal(refusal)
        self._read_body()
        head, audit = refusal_head(refusal, self._prepared.audit_id), self._prepared.audit
        self._begin_response(head)
        if audit is not None:
            audit.add_response_body(refusal.status, self)
        self._end(head, refusal.status, incomplete)

    # The end.

    def _end(self, head: ResponseHead | None, body: bytes | None, incomplete: str = "") -> None:
        """Takes the last part of the response. A body of None breaks the response off."""
        self.state, self._last_head, self._last_body = State.RECORDING, head, body
        self._release_server()
        audit = self._prepared.audit
        if audit is None:
            self._finish()
        else:
            self._set_timeout(RECORDING_SECONDS)
            audit.end(self._uploaded, body is not None, incomplete, self._on_recorded)

    def _release_server(self) -> None:
        server, self._server = self._server, None
        if server is not None:
            server.release()

    def _give_up_recording(self) -> None:
        """Even now, the caller does not get its answer without an event."""
        assert self._prepared.audit is not None
        log.error("a request's event was not stored within %d s", RECORDING_SECONDS)
        self._prepared.audit.panic()
        self._finish()

    def _finish(self) -> None:
        self.state = State.DONE
        if self._last_body is None:
            self._caller.abort()
        else:
            self._caller.send(self._last_head, self._last_body, True)
        self._leave()

    def _leave(self) -> None:
        prepared, response = self._prepared, self._response
        slot, prepared.slot = prepared.slot, None
        if slot is not None:
            self._caller.release_when_sent(slot)
        code = CALLER_LEFT_CODE if response is None else response.code
        self._exchanges.remove(
            self, prepared.info.verb, code, None if self._is_long_running() else self._started_at
        )

    def _is_long_running(self) -> bool:
        return self._prepared.info.long_running or (self._response is not None and self._response.code == 101)

    def _panic(self) -> None:
        """Ends the request after a bug, trying each step whatever became of the one before."""
        log_bug(f"a request was {self.state.name}")
        self._exchanges.count_refusal(INTERNAL_ERROR)
        state, self.state = self.state, State.DONE
        if state is State.DONE:  # sending the last part is what failed
            self._last_body = None
        elif self._response is None and state is not State.RECORDING:
            self._response = self._last_head = refusal_head(INTERNAL_ERROR, self._prepared.audit_id)
            self._last_body = INTERNAL_ERROR.status
        audit = self._prepared.audit
        steps: list[Callable[[], None]] = [self._release_server, self._finish, self._leave]
        for step in steps if audit is None else [audit.panic, *steps]:
            try:
                step()
            except Exception:
                log_bug("ending a request after an earlier error")

    def _set_timeout(self, seconds: float) -> None:
        self.deadline = NEVER if seconds == NEVER else self._exchanges.clock.seconds() + seconds


class OpenExchanges:
    """The requests in progress. It checks deadlines once a second, so that setting one needs no timer."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.draining = False
        self._open: set[Exchange] = set()
        self._long_running: set[Exchange] = set()
        repeat(clock, 1, self._check_deadlines)

    def __len__(self) -> int:
        return len(self._open)

    def add(self, exchange: Exchange) -> None:
        self._open.add(exchange)

    def mark_long_running(self, exchange: Exchange) -> None:
        self._long_running.add(exchange)

    def should_batch(self) -> bool:
        """Whether many requests are in progress that will end soon."""
        return len(self._open) - len(self._long_running) >= BATCHING_THRESHOLD

    def remove(self, exchange: Exchange, verb: str, code: int, started_at: float | None) -> None:
        """Counts a request that has ended. A long-running one has no `started_at`."""
        if exchange not in self._open:
            return
        self._open.remove(exchange)
        self._long_running.discard(exchange)
        self.count(verb, code, started_at)

    def count(self, verb: str, code: int, started_at: float | None) -> None:
        _REQUESTS[verb if verb in _VERBS else "other", code] += 1
        if started_at is not None:
            _DURATION.observe(self.clock.seconds() - started_at)

    def count_refusal(self, refusal: Refusal) -> None:
        REFUSALS[refusal.cause,] += 1

    def announce(self, input: Input) -> None:
        """Gives DRAIN, SHUTDOWN or CUT_OFF to every request. From then on, new watches are refused."""
        self.draining = True
        for exchange in list(self._open):
            exchange.handle(input)

    def _check_deadlines(self) -> None:
        now = self.clock.seconds()
        for exchange in [each for each in self._open if each.deadline <= now]:
            exchange.deadline = NEVER
            exchange.handle(Input.TIMEOUT)


class Step:
    """What an input does, and the other states in which that can leave the exchange.

    RECORDING goes on to DONE within the same step if nothing has to wait for the event.
    """

    def __init__(self, action: Callable[[Exchange], None], *leads_to: State) -> None:
        self.action = action
        self.leads_to = leads_to


_WHILE_RELAYING: Final[dict[Input, Step]] = {
    Input.CALLER_SENT: Step(Exchange._upload, State.RECORDING),
    Input.CALLER_FLOW: Step(Exchange._follow_caller),
    Input.CALLER_LEFT: Step(Exchange._caller_left, State.CALLER_GONE, State.RECORDING),
    Input.SERVER_FLOW: Step(Exchange._upload, State.RECORDING),
    Input.SERVER_LOST: Step(Exchange._server_lost, State.RECORDING),
    Input.CAPTURE_READY: Step(Exchange._resume_bodies, State.RECORDING),
    Input.CAPTURE_EVICTED: Step(Exchange._evict_caller, State.CALLER_GONE, State.RECORDING),
    Input.TIMEOUT: Step(Exchange._drop_caller, State.CALLER_GONE, State.RECORDING),
    Input.DRAIN: Step(Exchange._end_if_watch, State.RECORDING),
    Input.SHUTDOWN: Step(Exchange._end_if_long_running, State.RECORDING),
    Input.CUT_OFF: Step(Exchange._cut_off, State.RECORDING),
}

# An input that a state does not list is ignored there.
TRANSITIONS: Final[dict[State, dict[Input, Step]]] = {
    State.AUTHENTICATING: {
        Input.PREPARED: Step(Exchange._forward, State.FORWARDING, State.REFUSING, State.RECORDING),
    },
    State.FORWARDING: {
        **_WHILE_RELAYING,
        Input.SERVER_INTERIM: Step(Exchange._relay_interim),
        Input.SERVER_SENT: Step(Exchange._relay, State.RESPONDING, State.TUNNELLING, State.RECORDING),
        Input.SERVER_RETRY: Step(Exchange._retry, State.REFUSING, State.RECORDING),
        Input.SERVER_UNREACHABLE: Step(Exchange._await_body_then_refuse, State.REFUSING, State.RECORDING),
    },
    State.RESPONDING: {
        **_WHILE_RELAYING,
        Input.SERVER_SENT: Step(Exchange._relay, State.RECORDING),
    },
    State.TUNNELLING: {
        Input.CALLER_SENT: Step(Exchange._upload_to_tunnel),
        Input.CALLER_FLOW: Step(Exchange._follow_caller),
        Input.CALLER_LEFT: Step(Exchange._end_tunnel, State.RECORDING),
        Input.SERVER_SENT: Step(Exchange._relay, State.RECORDING),
        Input.SERVER_FLOW: Step(Exchange._upload_to_tunnel),
        Input.SERVER_LOST: Step(Exchange._end_tunnel, State.RECORDING),
        Input.SHUTDOWN: Step(Exchange._end_tunnel, State.RECORDING),
        Input.CUT_OFF: Step(Exchange._end_tunnel, State.RECORDING),
    },
    State.REFUSING: {
        Input.CALLER_SENT: Step(Exchange._refuse_once_uploaded, State.RECORDING),
        Input.CALLER_LEFT: Step(Exchange._refuse_as_unreachable, State.RECORDING),
        Input.TIMEOUT: Step(Exchange._refuse_as_unreachable, State.RECORDING),
        Input.CUT_OFF: Step(Exchange._refuse_as_unreachable, State.RECORDING),
    },
    State.CALLER_GONE: {
        Input.SERVER_INTERIM: Step(Exchange._relay_interim),
        Input.SERVER_SENT: Step(Exchange._relay, State.RECORDING),
        Input.SERVER_UNREACHABLE: Step(Exchange._refuse_as_unreachable, State.RECORDING),
        Input.SERVER_LOST: Step(Exchange._server_lost, State.RECORDING),
        Input.CAPTURE_READY: Step(Exchange._resume_bodies),
        Input.TIMEOUT: Step(Exchange._server_lost, State.RECORDING),
        Input.CUT_OFF: Step(Exchange._cut_off, State.RECORDING),
    },
    State.RECORDING: {
        Input.RECORDED: Step(Exchange._finish, State.DONE),
        Input.TIMEOUT: Step(Exchange._give_up_recording, State.DONE),
    },
    State.DONE: {},
}
