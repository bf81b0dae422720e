"""The events that `join` writes. Bodies, and fields that are unknown here, stay exactly as they were."""

from typing import Any, Final

import msgspec
from msgspec import Raw

from sidecar.audit.annotations import CONVERTED_FROM, FRONT_CODE, JOIN
from sidecar.trail.bodies import object_in
from sidecar.trail.entry import AMBIGUOUS, JOINED, encode_members, members_of
from sidecar.trail.model import FrontMembers

_KNOWN_ONLY_IN_FRONT: Final = ("user", "impersonatedUser", "authenticationMetadata", "sourceIPs")

_decode_front: Final[Any] = msgspec.json.Decoder(FrontMembers).decode
_decode_annotations: Final = msgspec.json.Decoder(dict[str, str]).decode


def merged(front_line: bytes, sidecar_line: bytes) -> bytes:
    """The sidecar's event, with the caller and the annotations from kube-apiserver's."""
    front, sidecar = _decode_front(front_line), members_of(sidecar_line)
    annotations = _annotations(front) | _annotations(sidecar) | {JOIN: JOINED}
    if CONVERTED_FROM in annotations:
        # A converted event names only the caller. If the server saw somebody else, that was an impersonation.
        is_same = _member(front, "user", "username") == _member(sidecar, "user", "username")
        front["user" if is_same else "impersonatedUser"] = sidecar["user"]
    elif front.get("responseStatus") != sidecar.get("responseStatus"):
        code = _member(front, "responseStatus", "code")
        if code != _member(sidecar, "responseStatus", "code"):
            annotations[FRONT_CODE] = str(code or 0)
    caller: dict[str, Raw] = {name: front[name] for name in _KNOWN_ONLY_IN_FRONT if name in front}
    if "impersonatedUser" in front or "authenticationMetadata" in front:  # which belong beside the user
        names = list(sidecar)
        at = names.index("user")
        sidecar = {name: sidecar[name] for name in names[:at]} | caller | sidecar
    return encode_members({**sidecar, **caller, "annotations": annotations})


def marked_ambiguous(line: bytes) -> bytes:
    event = members_of(line)
    return encode_members({**event, "annotations": _annotations(event) | {JOIN: AMBIGUOUS}})


def _annotations(event: dict[str, Raw]) -> dict[str, str]:
    return _decode_annotations(event["annotations"]) if "annotations" in event else {}


def _member(event: dict[str, Raw], field: str, key: str) -> Any:
    return object_in(event.get(field)).get(key)
