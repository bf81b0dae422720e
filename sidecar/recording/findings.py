"""Decides what an event says about a request's bodies. Runs on the loop and in a decoder process alike."""

from typing import Final

from msgspec import Raw

from sidecar.audit.annotations import (
    BODY_CUT,
    BODY_PARTIAL,
    CONTENT_MISSING,
    DUPLICATE_KEYS,
    OBJECT_REF_INCOMPLETE,
)
from sidecar.audit.event import NO_OBJECT, ObjectRef
from sidecar.audit.request_info import RequestInfo
from sidecar.codec.body import Body, read, read_beginning
from sidecar.codec.cpu_budget import SEARCHING, CpuBudget
from sidecar.codec.document import FAILURES, BodyDocument, Problem, problem_of
from sidecar.codec.objects import described_metadata, drop_managed_fields, is_status, is_summary
from sidecar.recording.job import (
    REFUSED_UNREAD,
    Findings,
    Job,
    complete_ref,
    server_names_it_from_request,
    why_unnamed,
    writes_one_object,
)
from sidecar.recording.redacting import EventRedactor
from sidecar.redaction.finder import may_need_redaction
from sidecar.redaction.model import Redaction
from sidecar.redaction.rules import scope_of
from sidecar.redaction.status import response_status

_NOT_API_OBJECTS: Final = ("/healthz", "/livez", "/readyz", "/metrics", "/openapi/", "/version")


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
        self._scope = scope_of(redaction, job.info)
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
        response = None if job.response is None else read(job.response, self._budget, job.body_limit)
        self._take_bodies(request, response)
        if found.object_ref is not None and writes_one_object(job.info):
            try:
                self._name_object(found.object_ref, response)
            except FAILURES as failure:
                found.annotations[OBJECT_REF_INCOMPLETE] = problem_of(failure).text
        if not _in_full(self._request) and not (
            job.record_response and response is not None and _in_full(response) and not is_summary(response)
        ):
            note_missing_content(job, found)
        return found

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
            # A list is a JSON Patch, whose paths name keys in a notation of their own.
            has_clue = unseen.startswith(b"[") or may_need_redaction(unseen, self._scope)
            if has_clue:  # paid in advance, so that a large job moves on to a decoder at once
                self._budget.spend(len(unseen) * SEARCHING)
            document.limit_depth(unseen)
            return has_clue
        except FAILURES as failure:
            document.problem = problem_of(failure)
            return False

    def _take_bodies(self, request: BodyDocument | None, response: BodyDocument | None) -> None:
        """`request` is given only if it is to be recorded."""
        job, found = self._job, self._found
        recorded = response if job.record_response and answers_with_an_object(job.info, job.code) else None
        status = response if response is not None and not response.problem and is_status(response) else None
        # Even a response that is not recorded may show that a value in the request is a secret.
        searched = response if recorded or status or request else None
        clue_in_request = self._trim_and_scan(request, job.info.verb != "patch")
        clue_in_response = self._trim_and_scan(searched, searched is recorded, request)

        redactor: EventRedactor | None = None
        if status or job.secrets or clue_in_request or clue_in_response:
            redactor = EventRedactor(job, self._redaction, self._scope, self._budget)
            if status is None:
                redactor.redact_objects(request, searched)
            else:
                self._take_status(redactor, status)
            redactor.hide_repeats(request, recorded or status, found)
        if status is not None and not status.problem:
            found.response_status = response_status(status.text, job.code)

        if request is not None:
            found.request_object = self._record("request", request)
        if recorded is not None:
            found.response_object = self._record("response", recorded)
        elif response is not None and job.code >= 400 and response.problem and not response.invalid:
            found.omitted["response"] = response.problem  # and with it the Status
        if redactor is not None:
            redactor.annotate(request, response, found)

    def _take_status(self, redactor: EventRedactor, status: BodyDocument) -> None:
        """A message may quote the request, so that is searched for secrets even if it is not recorded."""
        body, request = self._job.request, self._request
        if body is not None and request is None and "message" in status.members:
            request = self._read_request(body)
            self._trim_and_scan(request, False)
        redactor.redact_status(request, status)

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


def _in_full(document: BodyDocument | None) -> bool:
    return document is not None and not (
        document.problem or document.cut or document.partial or document.ambiguous
    )
