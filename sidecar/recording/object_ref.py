"""An event's objectRef: from the URL, and for a write also from the bodies."""

import re
from typing import Final

import msgspec
from msgspec import Raw

from sidecar.audit.event import ObjectRef
from sidecar.audit.request_info import RequestInfo, object_ref_of
from sidecar.codec.body import Body
from sidecar.codec.document import BodyDocument
from sidecar.codec.json_text import string
from sidecar.codec.model import NamedObject

# With these codes the server has not decoded the request's body.
REFUSED_UNREAD: Final = frozenset({401, 413, 415, 429})

_WRITES_TO_ONE: Final = frozenset({"create", "update", "patch", "delete"})
_NOT_AUTHORIZED: Final = re.compile(r'forbidden: User ".{0,1024}?" cannot ')
_LARGEST_QUICK_READ: Final = 64 * 1024
_decode_named: Final = msgspec.json.Decoder(NamedObject).decode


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
    return f"{side}: {document.problem}" if document.problem else f"the {side} carries no uid"
