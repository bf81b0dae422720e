"""What the OTLP format reads: a few fields of an event, and the receiver's answer."""

from datetime import datetime

from msgspec import Struct, field

from sidecar.audit.annotations import POD
from sidecar.audit.event import ObjectRef, User


class _Annotations(Struct, frozen=True, gc=False):
    pod: str = field(name=POD, default="")


class EventSummary(Struct, rename="camel", gc=False):
    audit_id: str = field(name="auditID", default="")
    stage: str = ""
    verb: str = ""
    user: User = field(default_factory=User)
    object_ref: ObjectRef = field(default_factory=ObjectRef)
    stage_timestamp: datetime | None = None
    annotations: _Annotations = _Annotations()


class _PartialSuccess(Struct, rename="camel"):
    rejected_log_records: int = 0
    error_message: str = ""


class ExportLogsResponse(Struct, rename="camel"):
    partial_success: _PartialSuccess | None = None
