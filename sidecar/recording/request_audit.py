"""The events of one audited request.

    record_arrival   RequestReceived; in blocking-strict mode, `admit` takes its place
    begin            no event, but a write goes into the journal
    begin_response   ResponseStarted, if the request is long-running
    end              ResponseComplete; for a failed authentication only ResponseStarted, as in kube-apiserver
    panic            Panic, in place of whatever `end` has not done

Each is called at most once and in this order. However the request ends, `end` or `panic` is called.
Whatever may have to wait takes a callback and calls it exactly once, before it returns if it can.
"""

import re
import time
from collections.abc import Callable
from functools import partial
from ipaddress import IPv6Address
from typing import Final, Protocol
from urllib.parse import unquote

from msgspec.structs import replace

from sidecar.audit.annotations import (
    ESCROW,
    EVENT_ID,
    INCOMPLETE,
    NEVER_SENT,
    NOT_FOUND,
    OUTCOME_UNKNOWN,
    READ_BACK,
    READ_FAILED,
    USER_UNKNOWN,
)
from sidecar.audit.escrow import Original, seal
from sidecar.audit.event import API_VERSION, Event, ObjectRef, ResponseStatus, User
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision
from sidecar.audit.request_info import RequestInfo, is_proxied
from sidecar.authn.callers import Caller
from sidecar.authn.users import NOBODY, refuses_impersonation
from sidecar.backends.journal import JournalEntry
from sidecar.codec.body import MAX_BODY_BYTES, Body
from sidecar.codec.json_text import encode
from sidecar.http.responses import ResponseHead
from sidecar.recording.body_memory import BodyFlow
from sidecar.recording.capture import FREE_BYTES, Capture, Captures
from sidecar.recording.findings import Findings, Job, Priority, name_in_json, ref_from_url
from sidecar.recording.recorder import Recorder, annotate_omissions, priority_of, withhold_bodies
from sidecar.support.cache import Cache
from sidecar.support.clock import timestamp
from sidecar.support.diagnostics import log_bug

# The code that nginx logs for it. An event without a code would be taken for a success.
CALLER_LEFT_CODE: Final = 499

_STREAMS: Final = (b"application/grpc", b"text/event-stream")

# Reads an object from the server, as proxy/read_back.py describes.
ReadObject = Callable[[ObjectRef, bool, Captures, Callable[[int, Body | None], None]], object]

# The last entries of X-Forwarded-For are kept, since proxies wrote them. The caller can forge earlier ones.
MAX_FORWARDED_ADDRESSES: Final = 256

_MAX_USER_AGENT_BYTES: Final = 1024
_IPV4: Final = re.compile(r"\.".join(["0*([0-9]{1,3})"] * 4))


class Audit(Protocol):
    """A request's record, as the proxy sees it. RequestAudit describes the methods."""

    def add_request_body(self, piece: bytes, flow: BodyFlow) -> bool: ...
    def mark_never_sent(self) -> None: ...
    def begin_response(self, head: ResponseHead) -> None: ...
    def add_response_body(self, piece: bytes, flow: BodyFlow) -> bool: ...
    def end(
        self, request_whole: bool, response_whole: bool, incomplete: str, done: Callable[[], None]
    ) -> None: ...
    def panic(self) -> None: ...


class RequestAudit(Audit):
    def __init__(
        self,
        recorder: Recorder,
        decision: Decision,
        info: RequestInfo,
        writes: bool,
        caller: Caller,
        impersonated: User | None,
        audit_id: str,
        target: str,
        sources: tuple[str, ...],
        agent: str,
        received_at: str,
        read_object: ReadObject | None = None,
    ) -> None:
        self._recorder = recorder
        self._decision = decision
        self._info = info
        self._writes = writes
        self._caller = caller
        self._impersonated = impersonated
        self._audit_id, self._source_ips, self._received_at = audit_id, sources, received_at
        self._target_as_sent, self._user_agent_as_sent = target, agent  # not redacted
        self._read_object = read_object
        self._redactor = redactor = recorder.redactor()
        self._uri, in_uri = redactor.uri(target, info)
        self._user_agent, in_user_agent = redactor.user_agent(agent)
        self._user = redactor.user(caller.user)
        self._secrets = in_uri + in_user_agent
        self._captures = Captures(recorder.body_memory, caller.user.username, writes)
        self._priority = Priority.WRITE
        self._code = 0
        self._journal_entry: JournalEntry | None = None  # until its final event takes it over
        self._journal_on_first_chunk = False
        self._waits_for_event = False
        self._incomplete = ""
        self._never_sent = False
        self._outcome_unknown = ""  # why
        self._decoding: Job | None = None
        self._withheld: list[str] | None = None
        self._done: Callable[[], None] | None = None
        self._ended = False  # the last event is with the backends

    def record_arrival(self) -> None:
        if Stage.REQUEST_RECEIVED not in self._decision.omit_stages and self._caller.user is not NOBODY:
            event = self._arrival()
            if self._caller.authenticated or self._recorder.allows_anonymous(event):
                self._recorder.backends.record(event)

    def admit(self, decided: Callable[[bool], None]) -> None:
        """Tells `decided` whether the request may go on, which it may once the strict backends have it."""
        caller = self._caller
        if caller.refusal is not None and caller.user is NOBODY:
            decided(True)
            return
        event = self._arrival()
        if caller.authenticated or self._recorder.allows_anonymous(event):
            # In kube-apiserver, a request gets to this stage only once it is authenticated.
            omitted = Stage.REQUEST_RECEIVED in self._decision.omit_stages or caller.user is NOBODY
            self._recorder.backends.admit(event, omitted, decided)
        else:
            decided(not self._writes)

    def _arrival(self) -> Event:
        annotations = {EVENT_ID: self._recorder.next_event_id()}
        event = self._as_received(Stage.REQUEST_RECEIVED, ref_from_url(self._info), annotations)
        event.impersonated_user = None
        return event

    def begin(self, content_type: bytes, content_encoding: bytes, length: int) -> None:
        """The request may go on. `length` is that of its body, or -1 if unknown."""
        info = self._info
        if not self._writes:
            return
        self._waits_for_event = True
        if info.is_resource and (not info.long_running or self._is_proxied_write(content_type)):
            self._captures.request = self._capture(content_type, content_encoding, length)
        if self._caller.refusal is None and Stage.RESPONSE_COMPLETE not in self._decision.omit_stages:
            # A create has its name in its body, without which the server can do nothing.
            self._journal_on_first_chunk = length != 0 and info.verb == "create" and not info.name
            if not self._journal_on_first_chunk:
                self._add_to_journal("")

    def _add_to_journal(self, name: str) -> None:
        """Puts the write in the journal, so that it gets an event even if this process is killed."""
        ref = ref_from_url(self._info)
        if name and ref is not None:
            ref.name = name
        self._journal_entry = self._recorder.backends.journal(
            self._as_received(Stage.REQUEST_RECEIVED, ref, {})
        )

    def _take_journal_entry(self) -> JournalEntry | None:
        entry, self._journal_entry, self._journal_on_first_chunk = self._journal_entry, None, False
        return entry

    def add_request_body(self, piece: bytes, flow: BodyFlow) -> bool:
        """False asks for no more of this body until `flow.resume` is called."""
        if self._journal_on_first_chunk:
            self._journal_on_first_chunk = False
            self._add_to_journal(name_in_json(piece))
        return self._captures.add(self._captures.request, piece, flow)

    def mark_never_sent(self) -> None:
        """The server could not be reached, so a write has failed although its status is a 5xx."""
        self._never_sent = True

    def begin_response(self, head: ResponseHead) -> None:
        self._code = code = head.code
        if code < 400 and self._info.long_running:
            self._submit(Stage.RESPONSE_STARTED, self._without_bodies(), None)
            if not self._is_proxied_write(head.content_type):
                return
        if code != 101 and (self._writes or code >= 400 or self._decision.level is Level.REQUEST_RESPONSE):
            self._captures.response = self._capture(
                head.content_type, head.content_encoding, head.content_length()
            )

    def _is_proxied_write(self, content_type: bytes) -> bool:
        """Kubernetes calls every request through a proxy long-running, though most have ordinary bodies."""
        return self._writes and is_proxied(self._info) and not content_type.startswith(_STREAMS)

    def add_response_body(self, piece: bytes, flow: BodyFlow) -> bool:
        """False asks for no more of this body until `flow.resume` is called."""
        return self._captures.add(self._captures.response, piece, flow)

    def end(
        self, request_whole: bool, response_whole: bool, incomplete: str, done: Callable[[], None]
    ) -> None:
        """The response's last bytes must wait for `done`. For a write, that is when its event is stored."""
        self._code = self._code or CALLER_LEFT_CODE
        self._incomplete = incomplete
        user = self._caller.user.username
        self._decoding = job = self._job(request_whole, response_whole)
        if self._writes and self._code >= 400 and request_whole and not self._never_sent:
            self._outcome_unknown = _why_it_may_be_stored(job)
            job.outcome_unknown = bool(self._outcome_unknown)
        self._priority = priority = priority_of(self._writes, self._code)
        if self._code == CALLER_LEFT_CODE and job.outcome_unknown:
            self._priority = priority = Priority.FAILED_WRITE
        if not self._authenticated():
            self._withheld = withhold_bodies(job)
        if priority is not Priority.WRITE:
            self._recorder.body_limits.limit_job(job, priority, user)
        self._done = done if self._waits_for_event else None
        self._recorder.decoder.decode(job, user, priority, self._on_decoded)
        if not self._waits_for_event:
            done()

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
                if self._writes:
                    findings.annotations[OUTCOME_UNKNOWN] = "the server gave no answer"
            event = self._event(Stage.PANIC, findings)
            if self._is_always_recorded() or self._recorder.allows_anonymous(event):
                self._recorder.backends.record(event, None, self._take_journal_entry())
        except Exception:
            log_bug("recording a request that had failed")
            self._recorder.backends.losses.add("an internal error in the sidecar")
        if unused := self._take_journal_entry():
            unused.release()

    def _job(self, request_whole: bool, response_whole: bool) -> Job:
        job = Job(self._info, self._code, self._uri, self._user_agent)
        job.secrets, job.fingerprint_key = self._secrets, self._recorder.fingerprint_key
        job.request, job.response = self._captures.take(request_whole, response_whole)
        job.record_request = self._decision.level is not Level.METADATA
        job.record_response = self._decision.level is Level.REQUEST_RESPONSE
        job.omit_managed_fields = self._decision.omit_managed_fields
        job.keep_originals = bool(self._recorder.escrow_key)
        return job

    def _on_decoded(self, findings: Findings) -> None:
        job, self._decoding = self._decoding, None
        read_object, self._read_object = self._read_object, None
        try:
            if findings.needs_read_back and read_object and job and findings.object_ref and not self._ended:
                ref = replace(findings.object_ref, namespace=self._info.namespace)
                read_object(ref, job.outcome_unknown, self._captures, partial(self._on_read, job, findings))
                return
            is_settled = self._ended or self._conclude(findings)
        except Exception:
            log_bug("recording a request")
            self.panic()
            is_settled = True
        if is_settled:
            self._on_stored()

    def _on_read(self, job: Job, findings: Findings, code: int, body: Body | None) -> None:
        if code == 200 and body is not None:
            job.read_back = body
            job.body_limit = max(job.body_limit, self._recorder.body_limits.read_bytes)  # as any read may
            self._recorder.decoder.decode(job, self._caller.user.username, self._priority, self._on_decoded)
        else:
            findings.annotations[READ_BACK] = NOT_FOUND if code == 404 else READ_FAILED
            self._on_decoded(findings)

    def _conclude(self, findings: Findings) -> bool:
        """Hands over the last event. False if `_on_stored` will be called for it."""
        annotate_omissions(findings, self._captures, self._withheld or [], self._priority)
        if self._incomplete:
            findings.annotations[INCOMPLETE] = self._incomplete
        if self._never_sent:
            findings.annotations[NEVER_SENT] = "true"
        if self._outcome_unknown:
            findings.annotations[OUTCOME_UNKNOWN] = self._outcome_unknown

        stage = Stage.RESPONSE_COMPLETE
        if self._impersonated is not None and refuses_impersonation(findings.response_status):
            self._impersonated = None
        if self._code == 401 and not self._caller.authenticated:
            stage = Stage.RESPONSE_STARTED
            self._caller, self._user, self._impersonated = Caller(NOBODY), NOBODY, None
        elif self._info.long_running and self._code >= 400:
            # In kube-apiserver, this stage of a refused watch already carries the Status.
            self._submit(Stage.RESPONSE_STARTED, findings, None)
        is_settled = self._submit(
            stage, findings, self._on_stored if self._waits_for_event else None, final=True
        )
        self._ended = True
        if unused := self._take_journal_entry():
            unused.release()
        return is_settled

    def _on_stored(self) -> None:
        done, self._done = self._done, None
        try:
            # Only now, so that large writes come no faster than the disk takes them.
            self._captures.release()
        finally:
            if done is not None:
                done()

    def _authenticated(self) -> bool:
        """A token that we could not name counts if the server, which checks it too, did as it was asked."""
        return self._caller.authenticated or (bool(self._caller.unknown_user_reason) and 0 < self._code < 400)

    def _is_always_recorded(self) -> bool:
        """Whether the request is exempt from the allowance for callers without credentials."""
        return self._authenticated() or (self._writes and self._info.is_resource and self._code < 400)

    def _capture(self, content_type: bytes, encoding: bytes, length: int) -> Capture:
        """Only a write has a use for the beginning of a body that is too large: it names the object."""
        if not (self._caller.authenticated or self._caller.unknown_user_reason):
            return Capture(content_type, encoding, length, FREE_BYTES, FREE_BYTES)  # enough for a Status
        if self._writes:
            return Capture(content_type, encoding, length, MAX_BODY_BYTES)
        return Capture(content_type, encoding, length, self._recorder.body_limits.read_bytes, FREE_BYTES)

    def _without_bodies(self) -> Findings:
        return Findings(Job(self._info, self._code, self._uri, self._user_agent))

    def _submit(
        self, stage: Stage, findings: Findings, stored: Callable[[], None] | None, final: bool = False
    ) -> bool:
        if stage in self._decision.omit_stages:
            return True
        event = self._event(stage, findings)
        if self._priority is not Priority.WRITE and self._authenticated():
            event = self._recorder.body_limits.limit_event(event, self._priority)
        if self._is_always_recorded() or self._recorder.allows_anonymous(event):
            return self._recorder.backends.record(
                event,
                stored,
                self._take_journal_entry() if final else None,
                self._captures.cover_their_event(),
            )
        return True

    def _event(self, stage: Stage, findings: Findings) -> Event:
        annotations = {EVENT_ID: self._recorder.next_event_id(), **findings.annotations}
        event = self._as_received(stage, findings.object_ref, annotations)
        event.request_uri, event.user_agent = findings.request_uri, findings.user_agent
        event.response_status = findings.response_status
        event.request_object, event.response_object = findings.request_object, findings.response_object
        event.stage_timestamp = timestamp(time.time())
        if self._recorder.escrow_key and (originals := findings.originals + self._lost_from_head(event)):
            annotations[ESCROW] = seal(originals, self._recorder.escrow_key)
        return event

    def _lost_from_head(self, event: Event) -> list[Original]:
        fields: list[tuple[str, object, object]] = [
            ("requestURI", self._target_as_sent, event.request_uri),
            ("userAgent", self._user_agent_as_sent, event.user_agent),
            ("user", self._caller.user, event.user),
            ("impersonatedUser", self._impersonated, event.impersonated_user),
        ]
        return [([name], encode(sent).decode()) for name, sent, recorded in fields if sent != recorded]

    def _as_received(self, stage: Stage, ref: ObjectRef | None, annotations: dict[str, str]) -> Event:
        """An event with what was known when the request came."""
        if self._caller.unknown_user_reason:
            annotations[USER_UNKNOWN] = self._caller.unknown_user_reason
        return Event(
            kind="Event",
            api_version=API_VERSION,
            level=self._decision.level,
            audit_id=self._audit_id,
            stage=stage,
            request_uri=self._uri,
            verb=self._info.verb,
            user=self._user,
            impersonated_user=None if self._impersonated is None else self._redactor.user(self._impersonated),
            source_ips=self._source_ips,
            user_agent=self._user_agent,
            object_ref=ref,
            request_received_timestamp=self._received_at,
            stage_timestamp=self._received_at,
            annotations=annotations,
        )


def _why_it_may_be_stored(job: Job) -> str:
    """For a write that was sent whole and did not succeed. Empty if it has certainly failed."""
    if job.code == CALLER_LEFT_CODE:
        return "the server gave no answer"
    # A server looks at the form in which the answer is wanted only once it has stored the object.
    if job.code == 406 or (job.code == 400 and "includeObject" in unquote(job.target)):
        return "the server could not answer in the form that was asked for"
    return "an error or a timeout does not undo a write" if job.code >= 500 else ""


def user_agent(header: bytes) -> str:
    header = header.rstrip()
    if len(header) > _MAX_USER_AGENT_BYTES:
        header = header[:_MAX_USER_AGENT_BYTES] + b"...TRUNCATED"
    return header.decode(errors="replace")


def source_ips(forwarded_for: bytes, real_ip: bytes, peer: bytes) -> tuple[str, ...]:
    return _SOURCES.get(b"\n".join((forwarded_for, real_ip, peer)))


def _list_sources(key: bytes) -> tuple[str, ...]:
    """As SourceIPs in apimachinery/pkg/util/net."""
    forwarded_for, real_ip, peer = key.decode(errors="replace").split("\n")
    entries = forwarded_for.rsplit(",", MAX_FORWARDED_ADDRESSES)[-MAX_FORWARDED_ADDRESSES:]
    sources = [address for entry in entries if (address := _canonical(entry))]
    if (address := _canonical(real_ip)) and address not in sources:
        sources.append(address)
    if (address := _canonical(peer)) and [address] != sources[-1:]:
        sources.append(address)
    return tuple(sources)


def _canonical(text: str) -> str | None:
    text = text.strip()
    if match := _IPV4.fullmatch(text):
        return ".".join(match.groups()) if max(map(int, match.groups())) < 256 else None
    try:
        address = IPv6Address(text)
    except ValueError:
        return None
    return None if address.scope_id else str(address.ipv4_mapped or address)


_SOURCES: Final[Cache[bytes, tuple[str, ...]]] = Cache(_list_sources, capacity=1 << 18)
