"""Decides what an event says about a request's bodies and its object: a Job goes in, and Findings come out.

It runs on the loop and in a decoder process alike, so both are pickled. mypyc can unpickle only a class whose
arguments all have defaults.
"""

import math
import re
from enum import IntEnum
from typing import Final

import msgspec
from msgspec import Raw

from sidecar.audit.annotations import (
    BODY_CUT,
    BODY_PARTIAL,
    CONTENT_MISSING,
    DUPLICATE_KEYS,
    FINGERPRINTS,
    OBJECT_REF_INCOMPLETE,
    OTHER_VERSION,
    READ_BACK,
    READ_FAILED,
    SAME_VERSION,
    UNKNOWN_VERSION,
)
from sidecar.audit.escrow import Original, differences
from sidecar.audit.event import NO_OBJECT, ObjectRef, ResponseStatus
from sidecar.audit.request_info import UNKNOWN_REQUEST, RequestInfo, asks_for_dry_run, object_ref_of
from sidecar.codec.body import MAX_BODY_BYTES, Body, read, read_beginning
from sidecar.codec.cpu_budget import SEARCHING, CpuBudget, Problem
from sidecar.codec.document import (
    FAILURES,
    BodyDocument,
    described_metadata,
    drop_managed_fields,
    is_status,
    is_summary,
    problem_of,
)
from sidecar.codec.json_text import encode, string
from sidecar.codec.model import NamedObject
from sidecar.redaction.model import FingerprintKey, Redaction
from sidecar.redaction.redactor import EventRedactor, Stored, may_hold_secrets
from sidecar.redaction.status import response_status

# A write can get these after it has been carried out, by asking for an answer that the server cannot give.
UNANSWERABLE: Final = (400, 406)
# With these codes the server has not decoded the request's body.
REFUSED_UNREAD: Final = frozenset({401, 413, 415, 429})

_WRITES_TO_ONE: Final = frozenset({"create", "update", "patch", "delete"})
_NOT_AUTHORIZED: Final = re.compile(r'forbidden: User ".{0,1024}?" cannot ')
_LARGEST_QUICK_READ: Final = 64 * 1024
_decode_named: Final = msgspec.json.Decoder(NamedObject).decode

_NOT_API_OBJECTS: Final = ("/healthz", "/livez", "/readyz", "/metrics", "/openapi/", "/version")


class Priority(IntEnum):
    """What kind of request a job is for, most urgent first."""

    WRITE = 0  # its caller is waiting
    FAILED_WRITE = 1  # which may have been carried out all the same
    READ = 2
    REFUSED = 3  # or failed in some other way that changed nothing


class Job:
    """A finished request. A body that is empty, or was not captured, is None."""

    def __init__(
        self, info: RequestInfo = UNKNOWN_REQUEST, code: int = 0, target: str = "", user_agent: str = ""
    ) -> None:
        self.info = info
        self.code = code
        self.target = target
        self.user_agent = user_agent
        self.secrets: tuple[bytes, ...] = ()  # that the target and the user agent have lost
        self.request: Body | None = None
        self.response: Body | None = None
        self.read_back: Body | None = None  # the answer to a GET of the object, made after the write
        self.outcome_unknown = False
        self.keep_originals = False  # for the escrow
        self.record_request = False
        self.record_response = False
        self.omit_managed_fields = False
        self.body_limit = MAX_BODY_BYTES
        self.nanoseconds = math.inf  # for a decoder, after which the bodies are left out
        self.fingerprint_key: FingerprintKey | None = None

    def size(self) -> int:
        size = 0
        for body in self.request, self.response, self.read_back:
            size += 0 if body is None else len(body.data)
        return size


class Findings:
    """The fields of an event that depend on the bodies. At first they are what the URL and the code say."""

    def __init__(self, job: Job | None = None) -> None:
        job = job or Job()
        self.object_ref = ref_from_url(job.info)
        self.response_status = ResponseStatus(metadata={}, code=job.code)
        self.request_object = NO_OBJECT
        self.response_object = NO_OBJECT
        self.omitted: dict[str, Problem] = {}  # why the "request" or the "response" is missing
        self.annotations: dict[str, str] = {}
        self.request_uri = job.target
        self.user_agent = job.user_agent
        self.originals: list[Original] = []  # of what was hidden or cut, if the job keeps them
        self.needs_read_back = False


def writes_one_object(info: RequestInfo) -> bool:
    return info.verb in _WRITES_TO_ONE and not info.long_running


def ref_from_url(info: RequestInfo) -> ObjectRef | None:
    return object_ref_of(info) if info.is_resource else None


def name_in_json(body: bytes) -> str:
    """An object's name, if the body is small and whole JSON. It is cheap enough to ask before forwarding."""
    try:
        return _decode_named(body).metadata.name if len(body) <= _LARGEST_QUICK_READ else ""
    except (ValueError, RecursionError):
        return ""


def complete_ref(ref: ObjectRef, metadata: dict[str, Raw]) -> bool:
    """Adds what an object's metadata says, and tells whether it had a name or a uid."""
    name, uid = string(metadata.get("name")), string(metadata.get("uid"))
    ref.name = ref.name or name
    ref.namespace = ref.namespace or string(metadata.get("namespace"))
    ref.uid, ref.resource_version = uid, string(metadata.get("resourceVersion"))
    return bool(name or uid)


def server_names_it_from_request(info: RequestInfo, code: int, message: str) -> bool:
    """The server's own log takes a name from the request's body only if the server decoded that body."""
    unread = code in REFUSED_UNREAD or (code == 403 and _NOT_AUTHORIZED.search(message) is not None)
    return info.verb in ("create", "update") and not unread


def why_unnamed(side: str, body: Body | None, document: BodyDocument | None) -> str:
    if body is None or document is None:
        return f"no {side} body was captured"
    if body.cut:
        return f"only the beginning of the {side} was captured"
    return f"{side}: {document.problem.text}" if document.problem else f"the {side} carries no uid"


def answers_with_an_object(info: RequestInfo, code: int) -> bool:
    return code >= 400 or not info.path.startswith(_NOT_API_OBJECTS)


def note_missing_content(job: Job, found: Findings) -> None:
    """For a request of which neither body is on record in full. Marks it if it is a successful write."""
    if job.record_request and job.request is not None and 200 <= job.code < 300:
        found.annotations[CONTENT_MISSING] = "the write succeeded, and neither body is recorded in full"


class FindingsBuilder:
    """Reads each body at most once, when something needs it. Raises OverBudget."""

    def __init__(self, job: Job, redaction: Redaction, budget: CpuBudget) -> None:
        self._job = job
        self._redaction = redaction
        self._budget = budget
        self._found = Findings(job)
        self._request: BodyDocument | None = None

    def build(self) -> Findings:
        job, found = self._job, self._found
        request: BodyDocument | None = None
        if job.record_request and job.request is not None:
            if job.code in REFUSED_UNREAD:
                found.omitted["request"] = Problem(f"the server answered {job.code}")
            else:
                request = self._read_request(job.request)
        response = (
            None if job.response is None else read(job.response, self._budget, job.body_limit, "", request)
        )
        # The object as it is after the request, as far as anything shows it.
        result = self._read_back(response) or response
        self._take_bodies(request, response, result)
        if found.object_ref is not None and writes_one_object(job.info):
            try:
                self._name_object(found.object_ref, response)
            except FAILURES as failure:
                found.annotations[OBJECT_REF_INCOMPLETE] = problem_of(failure).text
        if not (job.record_response and self._is_what_was_stored(result)):
            if not _in_full(self._request):
                note_missing_content(job, found)
            found.needs_read_back = self._needs_read_back(response)
        return found

    def _read_back(self, response: BodyDocument | None) -> BodyDocument | None:
        job = self._job
        if job.read_back is None:
            return None
        document = read(job.read_back, self._budget, job.body_limit)
        if not _is_an_object(document):
            self._found.annotations[READ_BACK] = READ_FAILED
            return None
        verdict = UNKNOWN_VERSION
        if response is not None and not job.outcome_unknown:
            written, current = described_metadata(response), document.metadata()
            is_same = all(
                written.get(key) == current.get(key) for key in ("uid", "resourceVersion") if key in written
            )
            verdict = SAME_VERSION if is_same else OTHER_VERSION
        self._found.annotations[READ_BACK] = verdict
        return document

    def _is_what_was_stored(self, result: BodyDocument | None) -> bool:
        is_later = self._found.annotations.get(READ_BACK) in (OTHER_VERSION, UNKNOWN_VERSION)
        # The Status of a timeout has no kind, so it looks like an object.
        return self._job.code < 300 and _is_an_object(result) and not is_later

    def _needs_read_back(self, response: BodyDocument | None) -> bool:
        """Whether a GET of the object would show what the bodies do not."""
        job, ref = self._job, self._found.object_ref
        if not job.record_response or ref is None or not ref.name or ref.subresource:
            return False
        if job.info.verb not in ("create", "update", "patch") or asks_for_dry_run(job.target):
            return False
        is_abridged = response is not None and (response.partial or is_summary(response))
        return job.outcome_unknown or (job.code < 300 and is_abridged and bool(ref.resource_version))

    def _read_request(self, body: Body) -> BodyDocument:
        if self._request is None:
            kind = "DeleteOptions" if self._job.info.verb in ("delete", "deletecollection") else ""
            self._request = read(body, self._budget, self._job.body_limit, kind)
        return self._request

    def _trim_and_scan(
        self, document: BodyDocument | None, may_drop_managed_fields: bool, known: BodyDocument | None = None
    ) -> bool:
        """Removes what is not to be recorded, and says whether there may be a secret that `known` lacks."""
        if document is None or document.problem:
            return False
        try:
            if self._job.omit_managed_fields and may_drop_managed_fields:
                drop_managed_fields(document)
            unseen = document.unseen(known)
            has_clue = may_hold_secrets(unseen, self._redaction, self._job.info)
            if has_clue:  # paid in advance, so that a large job moves on to a decoder at once
                self._budget.spend(len(unseen) * SEARCHING)
            document.limit_depth(unseen)
            return has_clue
        except FAILURES as failure:
            document.problem = problem_of(failure)
            return False

    def _take_bodies(
        self, request: BodyDocument | None, response: BodyDocument | None, result: BodyDocument | None
    ) -> None:
        """`request` is given only if it is to be recorded."""
        job, found = self._job, self._found
        recorded = result if job.record_response and answers_with_an_object(job.info, job.code) else None
        status = response if response is not None and not response.problem and is_status(response) else None
        # Even a result that is not recorded may show that a value in the request is a secret.
        searched = result if result is not status and (recorded or request) else None
        clue_in_request = self._trim_and_scan(request, job.info.verb != "patch")
        clue_in_result = self._trim_and_scan(searched, searched is recorded, request)
        self._trim_and_scan(status, status is recorded)

        bodies = (("requestObject", request), ("responseObject", recorded))
        sent = [(name, each, each.text) for name, each in bodies if each] if job.keep_originals else []
        if status or job.secrets or clue_in_request or clue_in_result:
            self._redact(request, status, searched, recorded)
        for name, document, text in sent:
            if document.cut and not document.problem:
                found.originals.append(([name], document.source.decode(errors="replace")))
            elif not document.problem:
                found.originals += differences([name], text, document.text)

        if request is not None:
            found.request_object = self._record("request", request)
        if recorded is not None:
            found.response_object = self._record("response", recorded)
        elif response is not None and job.code >= 400 and response.problem and not response.invalid:
            found.omitted["response"] = response.problem  # and with it the Status

    def _redact(
        self,
        request: BodyDocument | None,
        status: BodyDocument | None,
        result: BodyDocument | None,
        recorded: BodyDocument | None,
    ) -> None:
        job, found = self._job, self._found
        redactor = EventRedactor(self._redaction, job.info, job.secrets, self._budget)
        stored, status_as_sent = self._stored(result), b"" if status is None else status.text
        searched = request
        if job.request is not None and request is None and status is not None and "message" in status.members:
            # A message may quote the request, so that is searched for secrets even if it is not recorded.
            searched = self._read_request(job.request)
            self._trim_and_scan(searched, False)
        redactor.redact_objects(searched, result)
        if status is not None:
            is_read = searched is not None and not (searched.problem or searched.cut)
            redactor.redact_status(status, b"" if job.request is None or is_read else job.request.data)
        if result is not None and not (result is recorded and self._is_what_was_stored(result)):
            redactor.doubt_request()
        redactor.hide_repeats(request, status, result if result is recorded else None, stored)

        found.request_uri = redactor.uri(job.target)
        found.user_agent = redactor.user_agent(job.user_agent)
        if status is not None and not status.problem:
            found.response_status = response_status(status.text, job.code)
            if job.keep_originals and status.text != status_as_sent:
                original = encode(response_status(status_as_sent, job.code))
                found.originals.append((["responseStatus"], original.decode()))
        has_request, has_response = (each is not None and not each.problem for each in (request, recorded))
        found.annotations |= redactor.annotations(has_request, has_response, recorded is status, stored)
        if job.fingerprint_key and recorded is not None and has_response and self._took_effect():
            uid = string(recorded.metadata().get("uid"))
            if uid and (fingerprints := redactor.fingerprints(job.fingerprint_key, uid)):
                found.annotations[FINGERPRINTS] = fingerprints

    def _stored(self, result: BodyDocument | None) -> Stored:
        job = self._job
        is_refused = job.code >= 400 and job.code not in UNANSWERABLE and not job.outcome_unknown
        if is_refused or job.info.verb in ("get", "list", "watch"):
            return Stored.NOTHING
        is_known = result is not None and bool(result.metadata()) and self._is_what_was_stored(result)
        return Stored.RESPONSE if is_known else Stored.UNKNOWN

    def _took_effect(self) -> bool:
        """A fingerprint for a write that changed nothing would let its author test guesses unnoticed."""
        job, request = self._job, self._request
        options = request.text if request is not None and job.info.verb == "delete" else b""
        is_later = self._found.annotations.get(READ_BACK) == OTHER_VERSION
        return (
            writes_one_object(job.info)
            and 200 <= job.code < 300
            and not (is_later or asks_for_dry_run(job.target, options))
        )

    def _record(self, side: str, document: BodyDocument) -> Raw:
        """The body as the event holds it, or NO_OBJECT."""
        if document.problem:
            self._found.omitted[side] = document.problem
            return NO_OBJECT
        if document.cut:
            self._note(BODY_CUT, f"{side}: {document.cut}", "; ")
        if document.partial:
            self._note(BODY_PARTIAL, side, ", ")
        if document.reader.saw_duplicates:
            self._note(DUPLICATE_KEYS, side, ", ")
        return Raw(document.text)

    def _note(self, annotation: str, text: str, separator: str) -> None:
        earlier = self._found.annotations.get(annotation)
        self._found.annotations[annotation] = earlier + separator + text if earlier else text

    def _name_object(self, ref: ObjectRef, response: BodyDocument | None) -> None:
        job, found = self._job, self._found
        if 200 <= job.code < 300:
            if response is not None and response.beginning:
                read_beginning(response)
            named = response is not None and complete_ref(ref, described_metadata(response))
            if not ref.uid:
                found.annotations[OBJECT_REF_INCOMPLETE] = why_unnamed("response", job.response, response)
            if named:
                return
        if job.request and server_names_it_from_request(job.info, job.code, found.response_status.message):
            request = self._read_request(job.request)
            if request.beginning:
                read_beginning(request)
            complete_ref(ref, request.metadata())
            if "metadata" not in request.members and request.problem and not request.invalid:
                found.annotations.setdefault(
                    OBJECT_REF_INCOMPLETE, why_unnamed("request", job.request, request)
                )


def _is_an_object(document: BodyDocument | None) -> bool:
    return document is not None and _in_full(document) and not is_summary(document)


def _in_full(document: BodyDocument | None) -> bool:
    return document is not None and not (
        document.problem or document.cut or document.partial or document.ambiguous
    )
