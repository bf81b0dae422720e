"""What the bodies in an event say about its object. A body may have any shape, and none raises an error."""

from enum import StrEnum
from typing import Any, Final

import msgspec

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.audit.request_info import WRITE_VERBS, asks_for_dry_run
from sidecar.trail.entry import Entry
from sidecar.trail.model import BodyHead

JsonObject = dict[str, Any]
# Raw or bytes. msgspec declares Raw a kind of bytes, so compiled code would take that union for bytes.
_Body = Any

# These reach a container or another server, which knows nothing of dry runs.
CONNECTING_SUBRESOURCES: Final = frozenset({"attach", "exec", "portforward", "proxy"})
# What a server answers with in place of the object, because it has none to give or was asked to.
_STAND_INS: Final = ("Status", "Table", "PartialObjectMetadata")


class DryRun(StrEnum):
    NO = ""
    YES = "dry run"
    UNSURE = "dry run, unless its unrecorded body said otherwise"


_NO_HEAD: Final = BodyHead()
_decode_head: Final = msgspec.json.Decoder(BodyHead).decode
_decode_heads: Final = msgspec.json.Decoder(list[BodyHead] | None).decode
_decode_value: Final = msgspec.json.Decoder().decode


def head_of(body: _Body) -> BodyHead:
    try:
        return _decode_head(body) if body else _NO_HEAD
    except (ValueError, RecursionError):
        return _NO_HEAD


def is_object(head: BodyHead) -> bool:
    return head is not _NO_HEAD and head.kind not in _STAND_INS


def uid_of(head: BodyHead) -> str:
    """The object's, which a Status gives in its details."""
    if head.kind == "Status":
        return str(object_in(head.details).get("uid") or "")
    return head.metadata.uid or ""


def delays_deletion(head: BodyHead) -> bool:
    if head.kind == "Namespace" and object_in(head.spec).get("finalizers"):
        return True
    return bool(head.metadata.finalizers or head.metadata.deletion_grace_period_seconds)


def listed_items(entry: Entry) -> list[BodyHead] | None:
    """The objects in the response to a deletecollection. None if the log does not say which they were."""
    items = head_of(entry.response_object).items
    try:
        return (_decode_heads(items) or []) if items else None
    except (ValueError, RecursionError):
        return None


def object_name(entry: Entry) -> str:
    """kube-apiserver's objectRef lacks a name that the server generated."""
    name = entry.object_ref.name if entry.object_ref else ""
    if name or entry.verb != "create":
        return name
    return head_of(entry.response_object).metadata.name or head_of(entry.request_object).metadata.name or ""


def dry_run(entry: Entry) -> DryRun:
    """Whether a write asked the server not to keep it."""
    ref = entry.object_ref
    if entry.verb not in WRITE_VERBS or not ref or ref.subresource in CONNECTING_SUBRESOURCES:
        return DryRun.NO
    deletes = entry.verb in ("delete", "deletecollection")
    if not asks_for_dry_run(entry.request_uri, bytes(entry.request_object) if deletes else b""):
        return DryRun.NO
    is_body_known = entry.request_object or (entry.response_object and BODY_OMITTED not in entry.annotations)
    return DryRun.UNSURE if deletes and not is_body_known else DryRun.YES


def value_in(body: _Body) -> Any:
    try:
        return _decode_value(body) if body else None
    except (ValueError, RecursionError):  # a number such as 1e999, or too many levels
        return None


def object_in(body: _Body) -> JsonObject:
    return as_object(value_in(body))


def as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}
