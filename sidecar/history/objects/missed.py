"""The signs that an object was written to between a state that the log has and the next write in it."""

import re
from typing import Any, Final

from sidecar.audit.annotations import BODY_PARTIAL, CONTENT_HIDDEN
from sidecar.history.gaps import Gaps
from sidecar.history.objects.changes import DEEPEST, key_step
from sidecar.history.objects.model import Change, ObjectState
from sidecar.history.objects.writes import Write
from sidecar.trail.bodies import as_object, head_of, value_in
from sidecar.trail.entry import Entry

_STEP_START: Final = re.compile(r"[.\[]")


def follows_directly(write: Write, before: ObjectState) -> bool | None:
    """None unless the request names a resourceVersion, which the server holds against the object's."""
    version = before.version and head_of(write.entry.request_object).version
    return version == before.version if version else None


def sign_of_missed_write(write: Write, before: ObjectState, gaps: Gaps) -> str:
    """In words, or empty if there is none."""
    if not write.is_read_later and before.generation and (generation := write.response.metadata.generation):
        most = 0 if write.subresource == "status" else 1
        if generation > before.generation + most:
            return f"the generation went from {before.generation} to {generation}"
    gap = gaps.between(before.body_time, write.origin.time)
    return f"the log has a gap: {gap.describe()}" if gap else ""


def outside_patch(found: list[Change], entry: Entry) -> list[Change]:
    """The changes that a patch did not ask for. A list counts as one value."""
    annotations = entry.annotations
    if (
        entry.verb != "patch"
        or CONTENT_HIDDEN in annotations
        or "request" in annotations.get(BODY_PARTIAL, "")
    ):
        return []
    patch = value_in(entry.request_object)
    is_apply = isinstance(patch, dict) and "kind" in patch  # which also removes what it leaves out
    places: dict[str, bool] = {}
    _add_places(_as_merge_patch(patch) if isinstance(patch, list) else patch, "", 0, places)
    return [
        change
        for change in found
        if not _is_within(f".{change.path}".replace(".[", "[", change.path.startswith("[")), places)
        and not (is_apply and change.is_removal)
    ]


def _is_within(path: str, places: dict[str, bool]) -> bool:
    for step in _STEP_START.finditer(path):
        if places.get(path[: step.start()]):
            return True
    return path in places


def _add_places(patch: Any, path: str, depth: int, places: dict[str, bool]) -> None:
    """Adds each path that a merge patch names, and whether it may change all that lies below."""
    is_whole = not isinstance(patch, dict) or depth == DEEPEST or "$patch" in patch or "$retainKeys" in patch
    places[path] = is_whole or places.get(path, False)
    if not is_whole:
        for key, member in patch.items():
            if key.startswith(("$setElementOrder/", "$deleteFromPrimitiveList/")):
                key = key.partition("/")[2]
            _add_places(member, path + key_step(key), depth + 1, places)


def _as_merge_patch(operations: list[Any]) -> Any:
    """A merge patch that names the same places as a JSON patch."""
    root: dict[str, Any] = {"": {}}
    for operation in map(as_object, operations):
        members = {"test": (), "move": ("path", "from")}.get(str(operation.get("op")), ("path",))
        for member in members:
            parent, key = root, ""
            for step in str(operation.get(member)).split("/")[1:]:
                if step == "-" or step.lstrip("+-").isdigit() or parent.setdefault(key, {}) is None:
                    break
                parent, key = parent[key], step.replace("~1", "/").replace("~0", "~")
            parent[key] = None
    return root[""]
