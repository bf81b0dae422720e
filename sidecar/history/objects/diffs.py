"""The diff of a write: what it changed, and what the log leaves in doubt.

A diff blames its write for all that it shows. So whenever something else may have touched the object since
the state that it is compared with, a note says so.
"""

from typing import Any, Final

from msgspec import UNSET

from sidecar.audit.annotations import BODY_CUT, BODY_OMITTED, BODY_PARTIAL, DAMAGED
from sidecar.audit.fingerprint_model import MARKER
from sidecar.audit.object_paths import LAST_APPLIED
from sidecar.codec.json_text import CUT_MARKER
from sidecar.history.gaps import Gaps
from sidecar.history.objects.changes import changes
from sidecar.history.objects.history import Transition, is_another_object
from sidecar.history.objects.missed import follows_directly, outside_patch, sign_of_missed_write
from sidecar.history.objects.model import Change, Diff, ObjectState, Outcome, Presence
from sidecar.history.objects.secrets import compare_secrets, formerly_hidden, list_paths
from sidecar.history.objects.writes import Write
from sidecar.trail.bodies import JsonObject, as_object, listed_items, object_in, value_in
from sidecar.trail.entry import Entry

REPLICAS: Final = "spec.replicas"

# These change on every write, or are in the event's own line.
_BOOKKEEPING: Final = (
    *("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp", "selfLink"),
    *("name", "namespace"),
)
_AS_SENT: Final = "from the object as it was sent, without what the server adds or drops"
_MISSED: Final = "may include earlier writes whose result is not in the log"
_READ_LATER: Final = (
    "? marks what differed when the object was read back, which another write may have changed"
)
_NOT_ASKED: Final = (
    "? marks what the patch did not ask for: the server did it, or a write that is not in the log"
)
_WAS_HIDDEN: Final = "? marks what was hidden in the earlier state, so this write may not have changed it"
_ONLY_METADATA: Final = "only the metadata is in the log"


def diff_of(write: Write, transition: Transition | None, gaps: Gaps) -> Diff:
    entry = write.entry
    if entry.is_refused:
        return Diff(Outcome.FAILED)
    if transition is None:
        return Diff(Outcome.SUPERSEDED, notes=["logged twice, or after a later write to this object"])
    if write.dry_run and entry.verb.startswith("delete"):
        return Diff(Outcome.DRY_RUN)
    if entry.verb == "deletecollection" and not entry.is_outcome_unknown:
        return _deleted_collection(entry)
    before, after = transition
    if before and after and (before.presence is Presence.DELETED or is_another_object(before.uid, after.uid)):
        before = None
    try:
        if not after:
            diff = diff_of_request(entry)
        elif write.is_read_later:
            diff = _compare_read_back(entry, before, after)
        else:
            diff = _compare(write, before, after, gaps)
    except RecursionError:
        diff = too_deep()
    if write.dry_run:
        diff.outcome = Outcome.DRY_RUN
    return diff


def too_deep() -> Diff:
    return Diff(Outcome.UNKNOWN, notes=["the body is nested too deeply to compare"])


def changes_outside_patch(write: Write, before: ObjectState) -> list[Change]:
    """What a patch's response has that neither `before` nor the patch accounts for."""
    entry = write.entry
    is_whole = before.body and write.response.kind == before.kind and BODY_PARTIAL not in entry.annotations
    if entry.verb != "patch" or not is_whole or write.is_read_later:
        return []
    after = ObjectState(
        origin=write.origin, body=bytes(entry.response_object), is_cut=BODY_CUT in entry.annotations
    )
    found = _differences(before, after, [])
    hidden = {change.path for change in formerly_hidden(found, before)}
    return outside_patch([change for change in found if change.path not in hidden], entry)


def content_of(state: ObjectState) -> JsonObject:
    """The object, with the count from a later `scale` if it keeps that where most kinds do."""
    content = object_in(state.body)
    if state.replicas is not None and has_replicas(content):
        content["spec"]["replicas"] = state.replicas
    return content


def has_replicas(content: JsonObject) -> bool:
    return "replicas" in as_object(content.get("spec"))


def _deleted_collection(entry: Entry) -> Diff:
    if (items := listed_items(entry)) is None:
        return Diff(Outcome.DELETED, notes=["the log does not say which objects"])
    names = (item.metadata.name or "" for item in items)
    return Diff(Outcome.DELETED, [Change(f"items[{index}]", before=name) for index, name in enumerate(names)])


def _compare_read_back(entry: Entry, before: ObjectState | None, after: ObjectState) -> Diff:
    diff = diff_of_request(entry)
    found = _differences(before, after, diff.notes) if before and before.body else _whole(content_of(after))
    diff.notes.append(_READ_LATER if found else "nothing had changed when the object was read back")
    diff.unattributed = found or UNSET
    return diff


def _compare(write: Write, before: ObjectState | None, after: ObjectState, gaps: Gaps) -> Diff:
    entry = write.entry
    if write.subresource == "scale":
        return _compare_scale(write, before, after, gaps)
    if not after.body:
        return Diff(Outcome.DELETED)
    notes = [_AS_SENT] * after.as_sent + [_ONLY_METADATA] * after.only_metadata
    if (entry.verb == "create" or entry.code == 201) and not write.subresource:
        name = write.key.name
        generated = [Change("metadata.name", after=name)] if name and not entry.ref.name else []
        return Diff(Outcome.CREATED, generated + _whole(content_of(after)), notes)
    if not before or not before.body:
        notes.append("no earlier state is in the log, so this is the whole object")
        return Diff(Outcome.FIRST_SEEN, _whole(content_of(after)), notes)

    if before.as_sent and not after.as_sent:
        notes.append("the earlier state is " + _AS_SENT)
    if before.only_metadata and not after.only_metadata:
        notes.append("of the earlier state, " + _ONLY_METADATA)
    notes += _missed_writes(write, before, gaps)
    found = _differences(before, after, notes)
    if not found and not (before.only_metadata or after.only_metadata or before.is_cut or after.is_cut):
        unchanged = after.version and after.version == before.version
        notes.append("no change" if unchanged else "no change, except to redacted values or bookkeeping")
    diff = Diff(Outcome.CHANGED, found, notes)
    if hidden := formerly_hidden(found, before):
        notes.append(_WAS_HIDDEN)
        _disown(diff, hidden)
    if diff.changes and (unasked := outside_patch(diff.changes, entry)):
        notes.append(_NOT_ASKED)
        _disown(diff, unasked)
    return diff


def _disown(diff: Diff, disowned: list[Change]) -> None:
    """Moves changes to `unattributed`. The marker was never a value, so none is said to have come from it."""
    paths = {change.path for change in disowned}
    diff.changes = [change for change in diff.changes if change.path not in paths]
    diff.unattributed = (diff.unattributed or []) + [
        Change(each.path, after=each.after)
        if each.before == MARKER != each.after and not each.is_removal
        else each
        for each in disowned
    ]


def _differences(before: ObjectState, after: ObjectState, notes: list[str]) -> list[Change]:
    """The changes between two states that have bodies. Adds to `notes`."""
    old, new = _comparable(content_of(before)), _comparable(content_of(after))
    if before.only_metadata or after.only_metadata:
        old, new = {"metadata": old.get("metadata", {})}, {"metadata": new.get("metadata", {})}
    found = changes(old, new)
    if before.is_cut or after.is_cut:
        found = _without_cuts(found, before, after, notes)
    if before.replicas is not None:
        found = _without_scaling(found, before.replicas, has_replicas(old), notes)
    if not after.version or after.version != before.version:
        rotated, doubts = compare_secrets(before, after, old, new)
        found += rotated
        notes += doubts
    return found


def _without_cuts(
    found: list[Change], before: ObjectState, after: ObjectState, notes: list[str]
) -> list[Change]:
    """Only the event's annotation makes the marker mean a cut, since a caller can write the same text."""
    kept, skipped = [], []
    for change in found:
        was_cut = before.is_cut and change.before == CUT_MARKER and change.after is not UNSET
        is_cut = after.is_cut and change.after == CUT_MARKER and change.before is not UNSET
        if was_cut or is_cut:
            skipped.append(change.path)
        else:
            kept.append(change)
    notes.append(f"{list_paths(skipped) or 'part of the object'} was cut from the log, and is not compared")
    return kept


def _without_scaling(found: list[Change], replicas: int, was_applied: bool, notes: list[str]) -> list[Change]:
    """Leaves out what an earlier write to `scale` did. A kind may keep its count in any field of its spec."""
    if was_applied:
        return [change for change in found if change != Change(REPLICAS, before=0)]  # Go omits a zero
    alike = [
        change
        for change in found
        if change.path.startswith("spec.") and type(change.after) is int and change.after == replicas
    ]
    if len(alike) != 1:
        notes.append(f"may include an earlier write to scale, which set the replicas to {replicas}")
        return found
    notes.append(f"{alike[0].path} is now {replicas}, as an earlier write to scale set it")
    return [change for change in found if change is not alike[0]]


def _compare_scale(write: Write, before: ObjectState | None, after: ObjectState, gaps: Gaps) -> Diff:
    earlier: Any = before and before.replicas
    if before and earlier is None:
        earlier = as_object(object_in(before.body).get("spec")).get("replicas")
    if before is None or earlier is None:
        return Diff(
            Outcome.CHANGED, [Change(REPLICAS, after=after.replicas)], ["the earlier count is not in the log"]
        )
    found = changes(earlier, after.replicas, REPLICAS)
    return Diff(Outcome.CHANGED, found, _missed_writes(write, before, gaps) + ["no change"] * (not found))


def _missed_writes(write: Write, before: ObjectState, gaps: Gaps) -> list[str]:
    """Notes, if the object may have been written to since `before`."""
    entry = write.entry
    if (is_next := follows_directly(write, before)) is not None:
        return [] if is_next else [_MISSED]
    if sign := sign_of_missed_write(write, before, gaps):
        return [_MISSED, sign]
    # kube-apiserver's event for this same write may have come first, and it has no bodies.
    for other in before.unknown_writes:
        if other.audit_id != entry.audit_id or not entry.event_id:
            return [_MISSED]
    return []


def diff_of_request(entry: Entry) -> Diff:
    """For a write whose result is not in the log."""
    if entry.verb.startswith("delete") and not entry.ref.subresource:
        if entry.is_outcome_unknown or DAMAGED in entry.annotations:
            return Diff(Outcome.UNKNOWN)
        return Diff(Outcome.DELETED, notes=["its finalizers may have kept it"])
    body = value_in(entry.request_object)
    if body is None:
        reason = entry.annotations.get(BODY_OMITTED, "")
        return Diff(Outcome.UNKNOWN, notes=[f"the bodies are not in the log{reason and '; '}{reason}"])
    found = _whole(body) if isinstance(body, dict) else changes(UNSET, body)
    return Diff(Outcome.UNKNOWN, found, ["this is what was sent; the resulting object is not in the log"])


def _whole(content: JsonObject) -> list[Change]:
    """Takes `content` apart."""
    content.pop("kind", None)
    content.pop("apiVersion", None)
    return changes(UNSET, content) if _comparable(content) else []


def _comparable(content: JsonObject) -> JsonObject:
    """Removes bookkeeping, and kubectl's copy of the object."""
    metadata = as_object(content.get("metadata"))
    for key in _BOOKKEEPING:
        metadata.pop(key, None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(LAST_APPLIED, None)
        if not annotations:
            del metadata["annotations"]
    if not metadata:
        content.pop("metadata", None)
    return content
