"""What is known of an object at one time, and what `show` and `state` say of it in JSON."""

from enum import Enum, StrEnum
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field


class Presence(Enum):
    EXISTS = 0
    DELETED = 1
    UNSURE = 2


class Origin(Struct, array_like=True, frozen=True, gc=False):
    """The request from which something is known."""

    time: float
    user: str
    verb: str
    audit_id: str


class ObjectState(Struct, array_like=True, kw_only=True, gc=False):
    origin: Origin
    presence: Presence = Presence.EXISTS
    uid: str = ""
    version: str = ""
    generation: int = 0
    kind: str = ""
    delays_deletion: bool = False

    body: bytes = b""  # the object in JSON, if the log has it
    body_time: float = 0
    as_sent: bool = False  # `body` is from a request, and not from the server
    is_cut: bool = False  # `body` has the cut marker in place of some subtrees
    only_metadata: bool = False
    hides_content: bool = False  # `body` lacks values that need not be secrets
    read_back: str = ""  # the annotation, if `body` was read after the write
    fingerprints: str = ""  # the annotation that came with `body`
    replicas: int | None = None  # set through `scale` since `body`

    unknown_writes: list[Origin] = []  # the latest since `body` whose result is not in the log
    recent_ids: list[str] = []  # the audit IDs of the sidecar's latest events for this object
    # If `body` was read back and may hold later writes: the state with which to compare those.
    before_read: "ObjectState | None" = None


class Change(Struct, omit_defaults=True, gc=False):
    path: str
    before: Any = UNSET
    after: Any = UNSET

    @property
    def is_removal(self) -> bool:
        return self.after is UNSET


class Outcome(StrEnum):
    CREATED = "created"
    CHANGED = "changed"
    DELETED = "deleted"
    FIRST_SEEN = "first seen"  # the changes are the whole object
    UNKNOWN = "unknown"  # the changes are the request's body
    SUPERSEDED = "superseded"
    DRY_RUN = "dry run"
    FAILED = "failed"


class Diff(Struct):
    outcome: Outcome
    changes: list[Change] = []
    notes: list[str] = []
    # Differences that are first seen at this write, and that the log cannot put down to it.
    unattributed: list[Change] | UnsetType = UNSET


class Certainty(StrEnum):
    """From the best to the worst."""

    EXACT = "exact"
    APPROXIMATE = "approximate"
    UNCERTAIN = "uncertain"
    UNKNOWN = "unknown"


class Provenance(Struct):
    """What `state -o json` adds to an object."""

    certainty: Certainty
    resource: str
    time: str
    user: str
    verb: str
    audit_id: str = field(name="auditID")
    notes: list[str] = []
