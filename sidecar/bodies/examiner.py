"""Examines a request's bodies."""

import zlib
from typing import Any

import msgspec
from msgspec import Raw
from twisted.internet.defer import Deferred

from sidecar.audit.event import NO_OBJECT, ObjectRef, ResponseStatus
from sidecar.bodies.model import Findings, Job
from sidecar.bodies.redaction_file import Redaction
from sidecar.reloading import Reloading


class Examiner:
    def __init__(self, reactor: Any, redaction: Reloading[Redaction]) -> None:
        self._redaction = redaction

    def examine(self, job: Job) -> Findings | Deferred[Findings]:
        info, ref = job.info, None
        if info.is_resource:
            ref = ObjectRef(
                info.resource,
                info.namespace,
                info.name,
                "",
                info.api_group,
                info.api_version,
                "",
                info.subresource,
            )
        found = Findings(NO_OBJECT, NO_OBJECT, ref, ResponseStatus({}, code=job.code), {}, {})
        for side, body, record in (
            ("request", job.request, job.record_request),
            ("response", job.response, job.record_response),
        ):
            if body is None or not body.data:
                continue
            try:
                tree = msgspec.json.decode(
                    zlib.decompress(body.data, 31) if body.content_encoding else body.data
                )
            except (ValueError, RecursionError, zlib.error):
                found.omitted[side] = "invalid"
                continue
            if record:
                setattr(found, f"{side}_object", Raw(msgspec.json.encode(tree)))
            if (
                ref
                and job.request
                and isinstance(tree, dict)
                and isinstance(meta := tree.get("metadata"), dict)
            ):
                ref.name = info.name or meta.get("name", ref.name)
                ref.uid = meta.get("uid", ref.uid)
                ref.resource_version = meta.get("resourceVersion", ref.resource_version)
        return found

    def redact_uri(self, target: str) -> str:
        return target

    def close(self) -> None:
        pass
