"""What goes into the decoding of a request's bodies, what comes out, and how its object is named.

Job and Findings are pickled for a decoder. mypyc can unpickle only a class whose arguments all have defaults.
"""

import math
import re
from enum import IntEnum
from typing import Final

import msgspec
from msgspec import Raw

from sidecar.audit.escrow import Original
from sidecar.audit.event import NO_OBJECT, ObjectRef, ResponseStatus
from sidecar.audit.request_info import UNKNOWN_REQUEST, RequestInfo, object_ref_of
from sidecar.codec.body import MAX_BODY_BYTES, Body
from sidecar.codec.document import BodyDocument, Problem
from sidecar.codec.json_text import string
from sidecar.codec.model import NamedObject
from sidecar.redaction.model import FingerprintKey

# A write can get these after it has been carried out, by asking for an answer that the server cannot give.
UNANSWERABLE: Final = (400, 406)
# With these codes the server has not decoded the request's body.
REFUSED_UNREAD: Final = frozenset({401, 413, 415, 429})

_WRITES_TO_ONE: Final = frozenset({"create", "update", "patch", "delete"})
_NOT_AUTHORIZED: Final = re.compile(r'forbidden: User ".{0,1024}?" cannot ')
_LARGEST_QUICK_READ: Final = 64 * 1024
_decode_named: Final = msgspec.json.Decoder(NamedObject).decode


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
