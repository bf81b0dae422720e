"""The other forms of an event: made smaller, with who did what to which object kept, or as legacy text."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from sidecar.audit.annotations import ESCROW, TRUNCATED
from sidecar.audit.event import NO_OBJECT, Event
from sidecar.audit.event_line import encode_line
from sidecar.audit.levels import Stage
from sidecar.gocompat.quoting import go_quote

_LONGEST_TEXT: Final = 512
_LONGEST_LIST: Final = 32


def decode_events(lines: bytes) -> Iterator[Event]:
    """Passes over whatever line is no event."""
    for line in lines.split(b"\n"):
        with contextlib.suppress(ValueError, RecursionError):
            yield msgspec.json.decode(line, type=Event)


def smaller_forms(event: Event) -> Iterator[Event]:
    """The event without its bodies, then without its escrow, then with its long fields cut too.

    A step that saves nothing is skipped. kube-apiserver has only the first, so a caller there can get an
    event dropped by padding its URL.
    """
    annotations = event.annotations | {TRUNCATED: "true"}
    bare = replace(event, request_object=NO_OBJECT, response_object=NO_OBJECT, annotations=annotations)
    if event.request_object or event.response_object:
        yield bare
    if ESCROW in annotations:
        bare = replace(bare, annotations={key: each for key, each in annotations.items() if key != ESCROW})
        yield bare
    status = bare.response_status and replace(bare.response_status, details=None)
    fields = msgspec.to_builtins(replace(bare, response_status=status))
    clipped = msgspec.convert(_clip(fields), Event)
    if clipped != bare:
        yield clipped


def truncate(event: Event, max_bytes: int) -> tuple[Event, bytes] | None:
    """The fullest of the smaller forms that fits, with its line."""
    for form in smaller_forms(event):
        if len(line := encode_line(form)) <= max_bytes:
            return form, line
    return None


def _clip(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return value[:_LONGEST_TEXT] + "..."
    if isinstance(value, dict):
        return {key: _clip(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # The last of sourceIPs is the only one that a caller cannot forge.
        kept = [*value[: _LONGEST_LIST - 1], value[-1]] if len(value) > _LONGEST_LIST else value
        return [_clip(item) for item in kept]
    return value


def legacy_line(event: Event) -> bytes:
    """kube-apiserver's one line of text (EventString in pkg/audit/format.go)."""
    user, acting_as = event.user, event.impersonated_user
    fields = {
        "ip": event.source_ips[0] if event.source_ips else "<unknown>",
        "method": event.verb,
        "user": user.username or "<none>",
        "groups": _quote_each(user.groups) if user.username and user.groups else "<none>",
        "as": acting_as.username if acting_as else "<self>",
        "asgroups": _quote_each(acting_as.groups) if acting_as and acting_as.groups else "<lookup>",
        "user-agent": event.user_agent,
        "namespace": (event.object_ref and event.object_ref.namespace) or "<none>",
        "uri": event.request_uri,
        "response": str(event.response_status.code) if event.response_status else "<deferred>",
    }
    pairs = " ".join(f"{name}={go_quote(value)}" for name, value in fields.items())
    return legacy_opening(event, event.stage) + f"{pairs}\n".encode()


def legacy_opening(event: Event, stage: Stage) -> bytes:
    """How the line for a stage of this event's request begins."""
    received = event.request_received_timestamp.removesuffix("Z").rstrip("0").removesuffix(".")
    return f"{received}Z AUDIT: id={go_quote(event.audit_id)} stage={go_quote(stage)} ".encode()


def _quote_each(texts: Iterable[str]) -> str:
    return ",".join(map(go_quote, texts))
