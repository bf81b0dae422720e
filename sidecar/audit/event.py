"""The audit.k8s.io/v1 Event, with its fields in kube-apiserver's order."""

from typing import Any, Final

from msgspec import Raw, Struct, field

from sidecar.audit.levels import Level, Stage

API_VERSION: Final = "audit.k8s.io/v1"
SERVICE_ACCOUNT_PREFIX: Final = "system:serviceaccount:"  # of a username, before NAMESPACE:NAME


# A Raw field cannot be optional, so this very object stands for "absent" and is left out when encoding.
NO_OBJECT = Raw()


class _Model(Struct, omit_defaults=True, rename="camel", gc=False):
    """Never changed once an Event that holds it has been submitted."""


class User(_Model):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = {}


class ObjectRef(_Model):
    resource: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    api_group: str = ""
    api_version: str = ""
    resource_version: str = ""
    subresource: str = ""


class ResponseStatus(_Model):
    metadata: dict[str, Any]
    status: str = ""
    message: str = ""
    reason: str = ""
    details: dict[str, Any] | None = None
    code: int = 0


class Event(_Model, kw_only=True):
    kind: str
    api_version: str
    level: Level
    audit_id: str = field(name="auditID")
    stage: Stage
    request_uri: str = field(name="requestURI")
    verb: str
    user: User
    impersonated_user: User | None = None
    source_ips: tuple[str, ...] = field(name="sourceIPs", default=())
    user_agent: str = ""
    object_ref: ObjectRef | None = None
    response_status: ResponseStatus | None = None
    request_object: Raw = NO_OBJECT
    response_object: Raw = NO_OBJECT
    request_received_timestamp: str
    stage_timestamp: str
    annotations: dict[str, str] = {}
