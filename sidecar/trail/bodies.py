"""What the bodies in an event say about its object. A body may have any shape, and none raises an error."""

from enum import StrEnum
from typing import Any, Final

import msgspec
from msgspec import Raw, Struct

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.audit.event import NO_OBJECT
from sidecar.audit.request_info import WRITE_VERBS, asks_for_dry_run
from sidecar.trail.entry import Entry

JsonObject = dict[str, Any]

# These reach a container or another server, which knows nothing of dry runs.
CONNECTING_SUBRESOURCES: Final = frozenset({"attach", "exec", "portforward", "proxy"})
# What a server answers with in place of the object, because it has none to give or was asked to.
_STAND_INS: Final = ("Status", "Table", "PartialObjectMetadata")


class DryRun(StrEnum):
    NO = ""
    YES = "dry run"
    UNSURE = "dry run, unless its unrecorded body said otherwise"


class ObjectMeta(Struct, rename="camel", frozen=True, gc=False):
    name: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    generation: int | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: float | None = None
    finalizers: list[str] | None = None


class BodyHead(Struct, frozen=True, gc=False):
    """The parts of a body that identify it. They cost far less to decode than the whole."""

    kind: str = ""
    metadata: ObjectMeta = ObjectMeta()
    details: Raw = NO_OBJECT
    spec: Raw = NO_OBJECT
    items: Raw = NO_OBJECT

    @property
    def is_object(self) -> bool:
        return self is not _NO_HEAD and self.kind not in _STAND_INS

    @property
    def uid(self) -> str:
        """The object's, which a Status gives in its details."""
        if self.kind == "Status":
            return str(object_in(self.details).get("uid") or "")
        return self.metadata.uid or ""

    @property
    def version(self) -> str:
        return self.metadata.resource_version or ""

    @property
    def delays_deletion(self) -> bool:
        if self.kind == "Namespace" and object_in(self.spec).get("finalizers"):
            return True
        return bool(self.metadata.finalizers or self.metadata.deletion_grace_period_seconds)


_NO_HEAD: Final = BodyHead()
_decode_head: Final = msgspec.json.Decoder(BodyHead).decode
_decode_heads: Final = msgspec.json.Decoder(list[BodyHead] | None).decode
_decode_value: Final = msgspec.json.Decoder().decode


def head_of(body: Raw | bytes) -> BodyHead:
    try:
        return _decode_head(body) if body else _NO_HEAD
    except (ValueError, RecursionError):
        return _NO_HEAD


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


def value_in(body: Raw | bytes) -> Any:
    try:
        return _decode_value(body) if body else None
    except (ValueError, RecursionError):  # a number such as 1e999, or too many levels
        return None


def object_in(body: Raw | bytes) -> JsonObject:
    return as_object(value_in(body))


def as_object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}
