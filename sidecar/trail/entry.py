"""An Event as it is read back from a log, with its text and its place."""

from datetime import UTC, datetime
from typing import Any, Final

import msgspec
from msgspec import Raw, field

from sidecar.audit.annotations import DAMAGED, EVENT_ID, NEVER_SENT, OWN_EVENT
from sidecar.audit.event import Event, ObjectRef, User
from sidecar.audit.levels import Stage
from sidecar.audit.request_info import WRITE_VERBS, parse_query

# The values of the annotation that `join` adds.
JOINED: Final = "joined"
AMBIGUOUS: Final = "ambiguous"

# When a client hangs up, kube-apiserver logs Panic for what the sidecar logs as ResponseComplete.
STAGE_ORDER: Final = {
    Stage.REQUEST_RECEIVED: 0,
    Stage.RESPONSE_STARTED: 1,
    Stage.RESPONSE_COMPLETE: 2,
    Stage.PANIC: 2,
}

LONGEST_RESOURCE: Final = 512  # to count by, since callers choose the paths that stand for a resource

_NO_REF: Final = ObjectRef()
_NO_TIME: Final = datetime.min.replace(tzinfo=UTC)


class Entry(Event, kw_only=True):
    # The items of an EventList lack these two.
    kind: str = ""
    api_version: str = ""

    # The reader sets the rest, whatever the log holds under their names.
    time: datetime = field(name="-time", default=_NO_TIME)  # stageTimestamp
    received: datetime = field(name="-received", default=_NO_TIME)  # requestReceivedTimestamp
    line: bytes = field(name="-line", default=b"")  # the whole event as one line of JSON, with its newline
    original: bytes = field(name="-original", default=b"")  # `line` before any repair
    source: str = field(name="-source", default="")
    line_number: int = field(name="-line-number", default=0)

    @property
    def place(self) -> str:
        return f"{self.source}:{self.line_number}"

    @property
    def event_id(self) -> str:
        """Empty unless the sidecar wrote this event."""
        return self.annotations.get(EVENT_ID, "")

    @property
    def identity(self) -> int:
        """What two deliveries of one event share. kube-apiserver's have no id, so their text stands in."""
        return hash((self.stage_timestamp, self.stage, self.annotations.get(EVENT_ID) or self.line))

    @property
    def is_request(self) -> bool:
        """False for the events in which the sidecar reports on itself."""
        return OWN_EVENT not in self.annotations

    @property
    def acting_user(self) -> User:
        """The user that the request was carried out as, and the only one that an aggregated server sees."""
        return self.impersonated_user or self.user

    @property
    def code(self) -> int:
        """The HTTP status, or 0 if there is none yet."""
        return self.response_status.code if self.response_status else 0

    @property
    def failed(self) -> bool:
        return self.response_status is not None and self.response_status.code >= 400

    @property
    def is_outcome_unknown(self) -> bool:
        """Whether this is a write that may have been stored, although no success is recorded.

        A write may outlast its timeout or its caller (499). And a server converts its answer to the form
        asked for only after the write, which can fail with 406, or with 400 for a Table's option.
        """
        code = self.code
        if 0 < code < 400 or self.verb not in WRITE_VERBS or NEVER_SENT in self.annotations:
            return False
        if code == 400:
            return "includeObject" in parse_query(self.request_uri.partition("?")[2])
        return code in (406, 499) or code >= 500 or (not code and DAMAGED in self.annotations)

    @property
    def is_refused(self) -> bool:
        """Whether it failed, and certainly changed nothing."""
        return self.failed and not self.is_outcome_unknown

    @property
    def ref(self) -> ObjectRef:
        """The objectRef, which is empty if the request is not for a resource."""
        return self.object_ref or _NO_REF

    @property
    def path(self) -> str:
        return self.request_uri.partition("?")[0]

    @property
    def resource(self) -> str:
        """As kubectl spells it, `carts.shop.example/status`, or else the URL's path."""
        if not (ref := self.object_ref):
            return self.path
        resource = qualified(ref.resource, ref.api_group)
        return f"{resource}/{ref.subresource}" if ref.subresource else resource


def qualified(resource: str, api_group: str) -> str:
    """As kubectl spells a resource: `carts.shop.example`, or `pods`."""
    return f"{resource}.{api_group}" if api_group else resource


# The members of a JSON object, each exactly as it was written.
members_of: Final = msgspec.json.Decoder(dict[str, Raw]).decode


def encode_members(members: dict[str, Any]) -> bytes:
    return msgspec.json.encode(members) + b"\n"
