"""Makes an event smaller while keeping who did what to which object."""

from collections.abc import Iterator
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from sidecar.audit.annotations import TRUNCATED
from sidecar.audit.event import NO_OBJECT, Event
from sidecar.audit.event_line import encode_line

_LONGEST_TEXT: Final = 512
_LONGEST_LIST: Final = 32


def smaller_forms(event: Event) -> Iterator[Event]:
    """The event without its bodies, then with its long fields cut too. A step that saves nothing is skipped.

    kube-apiserver has no second step, so a caller there can get an event dropped by padding its URL.
    """
    bare = replace(
        event,
        request_object=NO_OBJECT,
        response_object=NO_OBJECT,
        annotations={**event.annotations, TRUNCATED: "true"},
    )
    if event.request_object or event.response_object:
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
