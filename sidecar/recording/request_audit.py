"""The events of one audited request.

    begin            RequestReceived
    begin_response   ResponseStarted, if the request is long-running
    end              ResponseComplete; for a failed authentication only ResponseStarted, as in kube-apiserver
    panic            Panic, in place of whatever `end` has not done

Each is called at most once and in this order. However the request ends, `end` or `panic` is called.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Final

from twisted.internet.defer import Deferred

from sidecar.audit.annotations import EVENT_ID, INCOMPLETE, USER_UNKNOWN
from sidecar.audit.event import API_VERSION, Event, ObjectRef, ResponseStatus, User
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision
from sidecar.audit.request_info import RequestInfo
from sidecar.authn.callers import Caller
from sidecar.authn.impersonation import refuses_impersonation
from sidecar.authn.users import NOBODY
from sidecar.codec.body import MAX_BODY_BYTES
from sidecar.http.responses import ResponseHead
from sidecar.recording.body_limits import priority_of
from sidecar.recording.capture import FREE_BYTES, Capture, Captures
from sidecar.recording.fair_queue import Priority
from sidecar.recording.interfaces import Audit, BodyFlow
from sidecar.recording.job import Findings, Job
from sidecar.recording.object_ref import name_in_json, ref_from_url
from sidecar.recording.omissions import fit_event, note_omissions, withhold_bodies
from sidecar.recording.origin import RequestOrigin, timestamp
from sidecar.recording.recorder import Recorder
from sidecar.support.diagnostics import log_bug

# The code that nginx logs for it. An event without a code would be taken for a success.
CALLER_LEFT_CODE: Final = 499


class RequestAudit(Audit):
    def __init__(
        self,
        recorder: Recorder,
        decision: Decision,
        info: RequestInfo,
        writes: bool,
        caller: Caller,
        impersonated: User | None,
        origin: RequestOrigin,
    ) -> None:
        self._recorder = recorder
        self._decision = decision
        self._info = info
        self._writes = writes
        self._caller = caller
        self._impersonated = impersonated
        self._origin = origin
        redactor = recorder.origin_redactor()
        self._uri, in_uri = redactor.uri(origin.target, info)
        self._user_agent, in_user_agent = redactor.user_agent(origin.user_agent)
        self._secrets = in_uri + in_user_agent
        self._captures = Captures(recorder.body_memory, caller.user.username, writes)
        self._priority = Priority.WRITE
        self._code = 0
        self._note = 0  # the write's place in the journal, until its final event takes it over
        self._notes_first_piece = False
        self._ended = False  # the last event is with the backends

    def begin(self, content_type: bytes, content_encoding: bytes, length: int) -> bool | Deferred[bool]:
        """Whether the request may go on. Only blocking-strict ever says no. `length` is -1 if unknown."""
        info = self._info
        permitted = self._record_arrival()
        if not self._writes:
            return permitted
        if info.is_resource and not info.long_running:
            self._captures.request = Capture(content_type, content_encoding, length, self._capture_limit())
        if isinstance(permitted, bool):
            return self._note_if_permitted(permitted, length)
        return permitted.addCallback(self._note_if_permitted, length)

    def _record_arrival(self) -> bool | Deferred[bool]:
        recorder, caller = self._recorder, self._caller
        # In kube-apiserver, a request gets to this stage only once it is authenticated.
        omitted = Stage.REQUEST_RECEIVED in self._decision.omit_stages or caller.user is NOBODY
        strict = recorder.backends.strict
        if (omitted and not strict) or (caller.refusal is not None and caller.user is NOBODY):
            return True
        annotations = {EVENT_ID: recorder.next_event_id()}
        event = self._as_received(Stage.REQUEST_RECEIVED, ref_from_url(self._info), annotations)
        event.impersonated_user = None
        if not (caller.authenticated or recorder.allows_anonymous(event)):
            return not (self._writes and strict)
        if strict:
            decided: Deferred[bool] = Deferred()
            recorder.backends.admit(event, omitted, decided.callback)
            return decided
        recorder.backends.record(event)
        return True

    def _note_if_permitted(self, permitted: bool, length: int) -> bool:
        if (
            permitted
            and self._caller.refusal is None
            and Stage.RESPONSE_COMPLETE not in self._decision.omit_stages
        ):
            # A create has its name in its body, without which the server can do nothing.
            self._notes_first_piece = length != 0 and self._info.verb == "create" and not self._info.name
            if not self._notes_first_piece:
                self._note_write("")
        return permitted

    def _note_write(self, name: str) -> None:
        """Puts the write in the journal, so that it gets an event even if this process is killed."""
        ref = ref_from_url(self._info)
        if name and ref is not None:
            ref.name = name
        self._note = self._recorder.backends.note(self._as_received(Stage.REQUEST_RECEIVED, ref, {}))

    def _take_note(self) -> int:
        note, self._note, self._notes_first_piece = self._note, 0, False
        return note

    def add_request_body(self, piece: bytes, flow: BodyFlow) -> bool:
        """False asks for no more of this body until `flow.resume` is called."""
        if self._notes_first_piece:
            self._notes_first_piece = False
            self._note_write(name_in_json(piece))
        return self._captures.add(self._captures.request, piece, flow)

    def begin_response(self, head: ResponseHead) -> None:
        self._code = code = head.code
        if code < 400 and self._info.long_running:
            self._submit(Stage.RESPONSE_STARTED, self._without_bodies(), None)
        elif code != 101 and (self._writes or code >= 400 or self._decision.level is Level.REQUEST_RESPONSE):
            self._captures.response = Capture(
                head.content_type, head.content_encoding, head.content_length(), self._capture_limit()
            )

    def add_response_body(self, piece: bytes, flow: BodyFlow) -> bool:
        """False asks for no more of this body until `flow.resume` is called."""
        return self._captures.add(self._captures.response, piece, flow)

    def end(
        self, request_whole: bool, response_whole: bool, incomplete: str, stored: Callable[[], None]
    ) -> bool:
        """True lets the response end. Otherwise hold its last bytes until `stored` is called."""
        self._code = self._code or CALLER_LEFT_CODE
        self._priority = priority = priority_of(self._writes, self._code)
        decoder, user = self._recorder.decoder, self._caller.user.username
        job = self._job(request_whole, response_whole)
        withheld = {} if self._authenticated() else withhold_bodies(job)
        if priority is not Priority.WRITE:
            job.body_limit = self._recorder.body_limits.for_body(priority, user, job.size())
        waiting = stored if self._writes else None  # a read's response never waits for its event
        findings = decoder.decode_now(job, priority)
        if findings is None:
            later = partial(self._conclude_later, withheld, incomplete, waiting)
            findings = decoder.submit(job, user, priority, later)
        return (
            waiting is None if findings is None else self._conclude(withheld, incomplete, waiting, findings)
        )

    def panic(self) -> None:
        """Records the request without its bodies after a bug, or else counts its event as lost."""
        if self._ended:
            return
        self._ended = True
        try:
            self._captures.release()
            # If the server has answered, its code says whether the write happened, which a 500 would hide.
            self._code = self._code or 500
            findings = self._without_bodies()
            findings.annotations[INCOMPLETE] = "an internal error in the sidecar"
            if self._code == 500:
                findings.response_status = ResponseStatus({}, "Failure", "", "InternalError", None, 500)
            event = self._event(Stage.PANIC, findings)
            if self._is_always_recorded() or self._recorder.allows_anonymous(event):
                self._recorder.backends.record(event, None, self._take_note())
        except Exception:
            log_bug("recording a request that had failed")
            self._recorder.backends.report_loss("an internal error in the sidecar")
        self._recorder.backends.forget(self._take_note())

    def _job(self, request_whole: bool, response_whole: bool) -> Job:
        job = Job(self._info, self._code, self._uri, self._user_agent)
        job.secrets, job.fingerprint_key = self._secrets, self._recorder.fingerprint_key
        job.request, job.response = self._captures.take(request_whole, response_whole)
        job.record_request = self._decision.level is not Level.METADATA
        job.record_response = self._decision.level is Level.REQUEST_RESPONSE
        job.omit_managed_fields = self._decision.omit_managed_fields
        return job

    def _conclude_later(
        self, withheld: dict[str, str], incomplete: str, stored: Callable[[], None] | None, findings: Findings
    ) -> None:
        try:
            if not self._conclude(withheld, incomplete, stored, findings):
                return
        except Exception:
            log_bug("recording a request")
            self.panic()
        if stored is not None:
            stored()

    def _conclude(
        self, withheld: dict[str, str], incomplete: str, stored: Callable[[], None] | None, findings: Findings
    ) -> bool:
        note_omissions(findings, self._captures, withheld, self._priority)
        if incomplete:
            findings.annotations[INCOMPLETE] = incomplete

        stage = Stage.RESPONSE_COMPLETE
        if self._impersonated is not None and refuses_impersonation(findings.response_status):
            self._impersonated = None
        if self._code == 401 and not self._caller.authenticated:
            stage, self._caller, self._impersonated = Stage.RESPONSE_STARTED, Caller(NOBODY), None
        elif self._info.long_running and self._code >= 400:
            # In kube-apiserver, this stage of a refused watch already carries the Status.
            self._submit(Stage.RESPONSE_STARTED, findings, None)
        if stored is not None and self._captures.are_reserved():
            # Large writes then come no faster than the disk takes them, and do not overrun its queue.
            stored = partial(self._release_and_call, stored)
        done = self._submit(stage, findings, stored, final=True)
        self._ended = True
        if self._note:
            self._recorder.backends.forget(self._take_note())
        if done:
            self._captures.release()
        return done

    def _release_and_call(self, stored: Callable[[], None]) -> None:
        try:
            self._captures.release()
        finally:
            stored()

    def _authenticated(self) -> bool:
        """A token that we could not name counts if the server, which checks it too, did as it was asked."""
        return self._caller.authenticated or (bool(self._caller.unknown_user_reason) and 0 < self._code < 400)

    def _is_always_recorded(self) -> bool:
        """Whether the request is exempt from the allowance for callers without credentials."""
        return self._authenticated() or (self._writes and self._info.is_resource and self._code < 400)

    def _capture_limit(self) -> int:
        if not (self._caller.authenticated or self._caller.unknown_user_reason):
            return FREE_BYTES  # enough for the Status of a refusal
        return MAX_BODY_BYTES if self._writes else self._recorder.body_limits.read_bytes

    def _without_bodies(self) -> Findings:
        return Findings(Job(self._info, self._code, self._uri, self._user_agent))

    def _submit(
        self, stage: Stage, findings: Findings, stored: Callable[[], None] | None, final: bool = False
    ) -> bool:
        if stage in self._decision.omit_stages:
            return True
        event = self._event(stage, findings)
        if self._priority is not Priority.WRITE:
            fit_event(event, self._recorder.body_limits.event_bytes, self._priority)
        if self._is_always_recorded() or self._recorder.allows_anonymous(event):
            return self._recorder.backends.record(event, stored, self._take_note() if final else 0)
        return True

    def _event(self, stage: Stage, findings: Findings) -> Event:
        annotations = {EVENT_ID: self._recorder.next_event_id(), **findings.annotations}
        event = self._as_received(stage, findings.object_ref, annotations)
        event.request_uri, event.user_agent = findings.request_uri, findings.user_agent
        event.response_status = findings.response_status
        event.request_object, event.response_object = findings.request_object, findings.response_object
        event.stage_timestamp = timestamp(time.time())
        return event

    def _as_received(self, stage: Stage, ref: ObjectRef | None, annotations: dict[str, str]) -> Event:
        """An event with what was known when the request came."""
        origin = self._origin
        if self._caller.unknown_user_reason:
            annotations[USER_UNKNOWN] = self._caller.unknown_user_reason
        return Event(
            kind="Event",
            api_version=API_VERSION,
            level=self._decision.level,
            audit_id=origin.audit_id,
            stage=stage,
            request_uri=self._uri,
            verb=self._info.verb,
            user=self._caller.user,
            impersonated_user=self._impersonated,
            source_ips=origin.source_ips,
            user_agent=self._user_agent,
            object_ref=ref,
            request_received_timestamp=origin.received_at,
            stage_timestamp=origin.received_at,
            annotations=annotations,
        )
