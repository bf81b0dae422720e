"""An Event from a Cloud Logging entry, which is all that GKE keeps of kube-apiserver's audit log.

The fields are those of google.logging.v2.LogEntry and google.cloud.audit.AuditLog. They lack the user's
groups, the URL's query, the exact HTTP status, and one of the two times.
"""

from typing import Any, Final

import msgspec
from msgspec import Raw, Struct, field

from sidecar.audit.annotations import CONVERTED_FROM
from sidecar.audit.event import ObjectRef
from sidecar.audit.levels import Stage
from sidecar.audit.request_info import object_ref_of, parse_request
from sidecar.trail.entry import Entry, members_of
from sidecar.trail.formats.event import repaired_entry

# The HTTP status of each failure in google/rpc/code.proto. The others are 500.
_HTTP_STATUS: Final = {
    1: 499,
    3: 400,
    4: 504,
    5: 404,
    6: 409,
    7: 403,
    8: 429,
    9: 400,
    10: 409,
    11: 400,
    12: 501,
    14: 503,
    16: 401,
}
_COLLECTION_VERBS: Final = ("create", "list", "watch", "deletecollection")


class _Model(Struct, rename="camel"):
    pass


class _Authentication(_Model):
    principal_email: str = ""
    authority_selector: str = ""  # whom the caller impersonated


class _RequestMetadata(_Model):
    caller_ip: str = ""
    caller_supplied_user_agent: str = ""


class _RpcStatus(_Model):
    code: int = 0
    message: str = ""


class _AuditLog(_Model):
    service_name: str = "k8s.io"
    method_name: str = ""  # io.k8s.apps.v1.deployments.patch
    resource_name: str = ""  # apps/v1/namespaces/shop/deployments/till
    authentication_info: _Authentication = field(default_factory=_Authentication)
    request_metadata: _RequestMetadata = field(default_factory=_RequestMetadata)
    status: _RpcStatus = field(default_factory=_RpcStatus)
    request: Raw = Raw(b"null")
    response: Raw = Raw(b"null")


class _Operation(_Model):
    id: str = ""
    first: bool = False
    last: bool = False


class _LogEntry(_Model):
    proto_payload: _AuditLog
    timestamp: str
    insert_id: str = ""
    operation: _Operation = field(default_factory=_Operation)
    labels: dict[str, str] = {}


def converted_entry(text: bytes) -> Entry | None:
    """None for an entry of another Google service. Raises ValueError if the entry is incomplete."""
    logged = msgspec.json.decode(text, type=_LogEntry, strict=False)
    payload, operation = logged.proto_payload, logged.operation
    if payload.service_name != "k8s.io":
        return None
    verb = payload.method_name.rpartition(".")[2]
    path, ref = _target(payload, verb)
    address = payload.request_metadata.caller_ip
    impersonated = payload.authentication_info.authority_selector
    fields = {
        "auditID": operation.id or logged.insert_id,
        "stage": Stage.RESPONSE_STARTED
        if operation.first and not operation.last
        else Stage.RESPONSE_COMPLETE,
        "requestURI": path,
        "verb": verb,
        "user": {"username": payload.authentication_info.principal_email},
        "impersonatedUser": {"username": impersonated} if impersonated else None,
        "sourceIPs": [address] if address else None,
        "userAgent": payload.request_metadata.caller_supplied_user_agent or None,
        "objectRef": ref,
        "responseStatus": _status(payload, verb),
        "requestObject": _body(payload.request),
        "responseObject": _body(payload.response),
        "stageTimestamp": logged.timestamp,
        "annotations": logged.labels | {CONVERTED_FROM: "gke"},
    }
    return repaired_entry(members_of(msgspec.json.encode(fields)))


def _target(payload: _AuditLog, verb: str) -> tuple[str, ObjectRef | None]:
    """The URL's path and the objectRef. For a path such as /readyz, the method is `io.k8s.` and the verb."""
    name = payload.resource_name.removeprefix("/")
    if payload.method_name.removeprefix("io.k8s.") == verb:
        return f"/{name}", None
    path = f"/api/{name.removeprefix('core/')}" if name.startswith("core/") else f"/apis/{name}"
    info = parse_request("PUT", path)
    if info.name and not info.subresource and verb in _COLLECTION_VERBS:
        path = path.rpartition("/")[0]  # the name came from the body or the query
    return path, object_ref_of(info)


def _status(payload: _AuditLog, verb: str) -> dict[str, Any]:
    if not payload.status.code:
        return {"code": 201 if verb == "create" else 200}
    code = _HTTP_STATUS.get(payload.status.code, 500)
    return {"status": "Failure", "message": payload.status.message, "code": code}


def _body(body: Raw) -> Raw | dict[str, Raw]:
    """Without the `@type` that Cloud Logging adds."""
    if not bytes(body).startswith(b"{"):
        return body
    return {key: value for key, value in members_of(body).items() if key != "@type"}
