"""Decides what an event says about a request's bodies. Runs on the reactor and in the worker alike."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from sidecar.audit.event import NO_OBJECT, ObjectRef, ResponseStatus
from sidecar.bodies.credentials import mentions_credentials
from sidecar.bodies.decoding import TOO_DEEP, TOO_HEAVY, Document, read
from sidecar.bodies.effort import Effort, Unreadable
from sidecar.bodies.jsontext import encode
from sidecar.bodies.messages import Scrubber
from sidecar.bodies.model import Findings, Job
from sidecar.bodies.objects import Identity, drop_managed_fields, identity_in, identity_returned, is_status
from sidecar.bodies.redactor import Redactor, Trail, may_hold_secrets, spell
from sidecar.bodies.rules import Redaction, scope_of

REDACTED = "audit-sidecar/redacted"
BODY_PARTIAL = "audit-sidecar/body-partial"
DUPLICATE_KEYS = "audit-sidecar/duplicate-keys"
OBJECT_REF_INCOMPLETE = "audit-sidecar/object-ref-incomplete"

MOST_PATHS = 50
_LONGEST_PATH = 200

WRITES_TO_ONE = frozenset({"create", "update", "patch", "delete"})
_REFUSED_UNREAD = frozenset({401, 413, 415, 429})
_NOT_API_OBJECTS = ("/healthz", "/livez", "/readyz", "/metrics", "/openapi/", "/version")
_NOT_AUTHORIZED = re.compile(r'forbidden: User ".{0,1024}?" cannot ')
_FAILURES = (Unreadable, RecursionError, MemoryError, ValueError)


def without_bodies(job: Job) -> Findings:
    """What the URL and the status code say."""
    info, ref = job.info, None
    if info.is_resource:
        ref = ObjectRef(
            info.resource,
            info.namespace,
            info.name,
            "",
            info.api_group,
            info.api_version,
            "",
            info.subresource,
        )
    return Findings(NO_OBJECT, NO_OBJECT, ref, ResponseStatus({}, "", "", "", None, job.code), {}, {})


class Examination:
    """Each body is read at most once, when something needs it, with an allowance of its own.

    Raises TooSlow if such an allowance runs out and has no excuse.
    """

    __slots__ = ("_effort", "_found", "_job", "_redacted", "_request", "_scope", "_secrets")

    def __init__(self, job: Job, redaction: Redaction, effort: Callable[[], Effort]) -> None:
        info = job.info
        self._job, self._effort = job, effort
        self._scope = scope_of(redaction, info.api_group, info.resource, info.subresource)
        self._found = without_bodies(job)
        self._request: Document | None = None
        self._redacted: list[Trail] = []
        self._secrets: list[Any] | None = None  # of the request, once it has been searched

    def findings(self) -> Findings:
        job, found = self._job, self._found
        response = read(job.response, self._effort()) if job.response and job.response.data else None

        if job.record_request and job.request and job.request.data:
            if job.code in _REFUSED_UNREAD:
                found.omitted["request"] = f"the server answered {job.code}"
            else:
                found.request_object = self._record("request", self._read_request(), job.info.verb != "patch")
        if response:
            if type(response.top) is dict and is_status(response.top):
                self._take_status(response, response.top)
            elif response.problem and job.code >= 400 and not response.problem.startswith("not "):
                found.omitted["response"] = response.problem  # which may have been a Status
            if job.record_response and not job.info.path.startswith(_NOT_API_OBJECTS):
                found.response_object = self._record("response", response, True)
        if found.object_ref and job.info.verb in WRITES_TO_ONE:
            self._name_object(found.object_ref, response)
        if self._redacted:
            found.annotations[REDACTED] = _listing(self._redacted)
        return found

    def _read_request(self) -> Document:
        if self._request is None:
            assert self._job.request
            kind = "DeleteOptions" if self._job.info.verb in ("delete", "deletecollection") else ""
            self._request = read(self._job.request, self._effort(), kind)
        return self._request

    def _record(self, side: str, document: Document, is_object: bool) -> Raw:
        if not document.problem:
            try:
                if self._job.omit_managed_fields and is_object and type(document.top) is dict:
                    drop_managed_fields(document.top, document.reader)
                text, secrets = self._redact(document, side)
            except _FAILURES as failure:
                document.problem = _reason(failure)
            else:
                if secrets:
                    self._redacted += [trail for trail, _ in secrets]
                if document.partial:
                    self._note(BODY_PARTIAL, side)
                if document.reader.saw_duplicates:
                    self._note(DUPLICATE_KEYS, side)
                return Raw(text)
        self._found.omitted[side] = document.problem
        return NO_OBJECT

    def _redact(self, document: Document, side: str) -> tuple[bytes, list[tuple[Trail, Any]]]:
        text = encode(document.top)
        if not may_hold_secrets(text, self._scope):
            return text, []
        redactor = Redactor(document.reader, self._scope)
        text = redactor.redact(document.top, f"{side}Object")
        if side == "request":
            self._secrets = [value for _, value in redactor.found]
        return text, redactor.found

    def _note(self, annotation: str, side: str) -> None:
        earlier = self._found.annotations.get(annotation)
        self._found.annotations[annotation] = f"{earlier}, {side}" if earlier else side

    def _take_status(self, response: Document, top: dict[str, Raw]) -> None:
        """Fills responseStatus, and leaves the same scrubbed messages in the response."""
        if response.problem:
            self._found.omitted["response"] = response.problem
            return
        try:
            status = response.reader.tree(encode(top))
            message, details = status.get("message"), status.get("details")
            causes = details.get("causes") if isinstance(details, dict) else None
            if message or causes:
                scrubber = Scrubber(self._scope, self._request_secrets(), response.reader.effort)
                trail: Trail = (None, "responseStatus")
                self._scrub(status, scrubber, trail)
                for index, cause in enumerate(causes if isinstance(causes, list) else ()):
                    self._scrub(cause, scrubber, (((trail, "details"), "causes"), index))
                top.update({key: Raw(encode(status[key])) for key in ("message", "details") if key in top})
        except _FAILURES as failure:
            self._found.omitted["response"] = response.problem = _reason(failure)
            return
        self._found.response_status = ResponseStatus(
            {}, **_only(status, "status", "message", "reason"), details=_details(details), code=self._job.code
        )

    def _scrub(self, holder: Any, scrubber: Scrubber, trail: Trail) -> None:
        if isinstance(holder, dict) and isinstance(message := holder.get("message"), str):
            holder["message"] = scrubber.scrub(message, _only(holder, "field").get("field", ""))
            if holder["message"] != message:
                self._redacted.append((trail, "message"))

    def _request_secrets(self) -> list[Any] | None:
        """None if the request may hold secrets that cannot be told from the rest of it."""
        request = self._job.request
        if self._secrets is not None or not request or not request.data:
            return self._secrets or []
        document = self._read_request()
        if not document.problem:
            try:
                return [value for _, value in self._redact(document, "request")[1]]
            except _FAILURES:
                return None
        return None if self._scope.clues or mentions_credentials(request.data) else []

    def _name_object(self, ref: ObjectRef, response: Document | None) -> None:
        job, identity = self._job, None
        try:
            if 200 <= job.code < 300:
                if response and type(response.top) is dict:
                    identity = identity_returned(response.top, response.reader)
                if not identity or not identity.uid:
                    self._found.annotations[OBJECT_REF_INCOMPLETE] = why_unnamed(response)
            if not identity or not (identity.name or identity.uid):
                identity = self._identity_sent()
        except _FAILURES as failure:
            self._found.annotations[OBJECT_REF_INCOMPLETE] = _reason(failure)
            return
        ref.name = ref.name or identity.name
        ref.namespace = ref.namespace or identity.namespace
        ref.uid, ref.resource_version = identity.uid, identity.resource_version

    def _identity_sent(self) -> Identity:
        """What the server's own log takes from the request, which is nothing unless it decoded the body."""
        job = self._job
        refused = job.code in _REFUSED_UNREAD or (
            job.code == 403 and _NOT_AUTHORIZED.search(self._found.response_status.message)
        )
        if refused or job.info.verb not in ("create", "update") or not job.request or not job.request.data:
            return Identity()
        request = self._read_request()
        return identity_in(request.top.get("metadata") if type(request.top) is dict else None, request.reader)


def why_unnamed(response: Document | None) -> str:
    if response is None:
        return "no response body was captured"
    return f"response: {response.problem}" if response.problem else "the response carries no uid"


def _reason(failure: BaseException) -> str:
    if isinstance(failure, Unreadable):
        return str(failure)
    if isinstance(failure, RecursionError):
        return TOO_DEEP
    return TOO_HEAVY if isinstance(failure, MemoryError) else "could not be redacted"


def _only(members: Any, *keys: str) -> dict[str, Any]:
    """The strings under `keys`. A receiver in Go refuses a whole batch over one field of the wrong type."""
    return {key: members[key] for key in keys if type(members.get(key)) is str and members[key]}


def _details(details: Any) -> dict[str, Any] | None:
    if not isinstance(details, dict):
        return None
    known = _only(details, "name", "group", "kind", "uid")
    if isinstance(causes := details.get("causes"), list) and causes:
        known["causes"] = [_only(each, "reason", "message", "field") for each in causes if type(each) is dict]
    if type(seconds := details.get("retryAfterSeconds")) is int and 0 < seconds < 2**31:
        known["retryAfterSeconds"] = seconds
    return known


def _listing(trails: list[Trail]) -> str:
    paths = [spell(trail)[:_LONGEST_PATH] for trail in trails[:MOST_PATHS]]
    if len(trails) > MOST_PATHS:
        paths.append(f"and {len(trails) - MOST_PATHS} more")
    return ", ".join(paths)
