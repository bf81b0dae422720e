"""An object as it was at one time, and how sure the log makes that."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final

from sidecar.audit.fingerprint_model import MARKER
from sidecar.codec.json_text import CUT_MARKER
from sidecar.history.gaps import Gaps
from sidecar.history.objects.diffs import changes_outside_patch, content_of, has_replicas
from sidecar.history.objects.history import is_another_object
from sidecar.history.objects.missed import follows_directly, sign_of_missed_write
from sidecar.history.objects.model import Certainty, ObjectState, Origin, Presence, Provenance
from sidecar.history.objects.states import ObjectKey
from sidecar.history.objects.writes import Write
from sidecar.support.clock import whole_seconds
from sidecar.trail.bodies import JsonObject, head_of, uid_of
from sidecar.trail.entry import Entry, qualified

_BEST_TO_WORST: Final = tuple(Certainty)


def object_as_it_was(key: ObjectKey, state: ObjectState, doubt: str) -> tuple[JsonObject, Provenance]:
    content = content_of(state)
    findings = list(_findings(state, content)) + [(Certainty.UNCERTAIN, doubt)] * bool(doubt)
    if not content:
        content = {"metadata": {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})}
    origin = state.origin
    provenance = Provenance(
        certainty=max((certainty for certainty, _ in findings), key=_BEST_TO_WORST.index),
        resource=qualified(key.resource, key.api_group),
        time=whole_seconds(origin.time),
        user=origin.user,
        verb=origin.verb,
        audit_id=origin.audit_id,
        notes=[note for _, note in findings],
    )
    return content, provenance


def _findings(state: ObjectState, content: JsonObject) -> Iterator[tuple[Certainty, str]]:
    """Each note, with the most that can be claimed in view of it."""
    request = describe_request(state.origin)
    if not content:
        yield Certainty.UNKNOWN, "the log does not have its content"
    elif state.replicas is None:
        how = "sent in" if state.as_sent else "read back after" if state.read_back else "returned to"
        yield Certainty.EXACT, f"as {how} {request}"
    if state.before_read:
        yield Certainty.APPROXIMATE, "it may include a write that came just after that"
    if state.replicas is not None:
        if has_replicas(content):
            yield Certainty.APPROXIMATE, f"an earlier state, with spec.replicas as scaled by {request}"
        else:
            yield Certainty.UNCERTAIN, f"it was since scaled to {state.replicas} by {request}"
    if state.as_sent:
        yield Certainty.APPROXIMATE, "what the server added or dropped is not reflected"
    if state.is_cut:
        yield Certainty.APPROXIMATE, f"the parts marked {CUT_MARKER} are not in the log"
    if state.only_metadata:
        yield Certainty.APPROXIMATE, "only its metadata is in the log"
    if state.hides_content:
        yield Certainty.APPROXIMATE, f"the values marked {MARKER} are hidden, and need not all be secrets"
    elif MARKER.encode() in state.body:
        yield Certainty.EXACT, f"the values marked {MARKER} are secrets"
    for unknown in state.unknown_writes:
        yield Certainty.UNCERTAIN, f"the result of {describe_request(unknown)} is not in the log"
    if state.presence is Presence.UNSURE:
        yield Certainty.UNCERTAIN, "it may not have existed at that time"


def doubt_from_later(write: Write, state: ObjectState | None, at: datetime) -> str | None:
    """What an object's first write after the time `at` says against its `state` then.

    Empty if it proves that nothing came between, and None if it says nothing.
    """
    entry, request = write.entry, describe_request(write.origin)
    if entry.received <= at:
        return f"{request} had already begun"
    if not state:
        is_new = (entry.verb == "create" or entry.code == 201) and not entry.ref.subresource
        return None if is_new or _was_created_after(entry, at) else f"it first appears in {request}"
    if (is_next := follows_directly(write, state)) is not None:
        return (
            ""
            if is_next
            else f"{request} names a resourceVersion that the log lacks, so a write is missing before that"
        )
    if state.presence is Presence.DELETED or entry.failed:
        return None
    if is_another_object(state.uid, uid_of(write.response)):
        return f"{request} is to another object of this name, so its deletion is missing before that"
    if sign := sign_of_missed_write(write, state, Gaps()):
        return f"by {request} {sign}, so a write is missing before that"
    if unasked := changes_outside_patch(write, state):
        return f"{request} shows a change to {unasked[0].path} that it did not ask for"
    return None


def _was_created_after(entry: Entry, at: datetime) -> bool:
    try:
        return datetime.fromisoformat(head_of(entry.response_object).metadata.creation_timestamp or "") > at
    except (ValueError, TypeError):
        return False


def describe_request(origin: Origin) -> str:
    return f"{origin.user or 'an unknown user'}'s {origin.verb} at {whole_seconds(origin.time)}"
