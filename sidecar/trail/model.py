"""The parts of events and their bodies that readers decode by themselves, since that costs far less."""

from typing import Annotated, TypedDict

from msgspec import Meta, Raw, Struct

from sidecar.audit.event import NO_OBJECT


class ObjectMeta(Struct, rename="camel", frozen=True, gc=False):
    name: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    generation: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None  # an int64, as in Go
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: float | None = None
    finalizers: list[str] | None = None


class BodyHead(Struct, frozen=True, gc=False):
    """The parts of a body that identify it."""

    kind: str = ""
    metadata: ObjectMeta = ObjectMeta()
    details: Raw = NO_OBJECT
    spec: Raw = NO_OBJECT
    items: Raw = NO_OBJECT

    @property
    def version(self) -> str:
        return self.metadata.resource_version or ""


class FrontMembers(TypedDict, total=False):
    """What a joined event takes from kube-apiserver's."""

    user: Raw
    impersonatedUser: Raw
    authenticationMetadata: Raw
    sourceIPs: Raw
    responseStatus: Raw
    annotations: Raw


class JoinRow(Struct, array_like=True, gc=False):
    """What pairing needs of one event."""

    received: float
    at_sidecar: bool
    stage: int
    identity: bytes
    shortness: int  # of two deliveries the longer comes first, since the other may have been truncated
    number: int  # by which the caller finds the event again
    time: float
    code: int
    acting_as: str | None  # the user and whether it is a dry run; None if the log cannot say
    caller: int  # a hash of who really sent it, and from where
    is_read: bool
    forbidden: bool  # by this server's authorizer
