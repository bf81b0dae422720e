"""Follows every object through a log, one write after another."""

import re
from enum import StrEnum
from typing import Final, NamedTuple

from msgspec.structs import replace

from sidecar.audit.annotations import BODY_CUT, BODY_PARTIAL, FINGERPRINTS
from sidecar.audit.levels import FINAL_STAGES
from sidecar.audit.list_options import selected_name
from sidecar.audit.request_info import WRITE_VERBS, parse_query
from sidecar.history.objects.states import (
    ObjectKey,
    ObjectState,
    Origin,
    Presence,
    StateStore,
    object_key,
)
from sidecar.history.objects.write_order import CONCURRENT_SECONDS, version_number
from sidecar.trail.bodies import (
    CONNECTING_SUBRESOURCES,
    BodyHead,
    DryRun,
    as_object,
    dry_run,
    head_of,
    listed_items,
    object_in,
    object_name,
)
from sidecar.trail.entry import Entry

_REMEMBERED: Final = 5  # gaps and audit IDs, for each object
_EQUALITY: Final = re.compile(r"(?:^|,)\s*([\w./-]+)\s*==?\s*([\w.-]*)\s*(?=,|$)")


class Effect(StrEnum):
    KNOWN = "known"  # the log has the object's state after the write
    UNKNOWN = "unknown"
    COLLECTION_DELETED = "collection deleted"
    SUPERSEDED = "superseded"
    FAILED = "failed"


class Transition(NamedTuple):
    """What one write did to its object, or would have done but for being a dry run."""

    effect: Effect
    dry_run: DryRun
    before: ObjectState | None = None
    after: ObjectState | None = None


def changes_objects(entry: Entry) -> bool:
    """Whether this is the last event of a write to a resource."""
    return (
        entry.verb in WRITE_VERBS
        and entry.stage in FINAL_STAGES
        and entry.object_ref is not None
        and entry.object_ref.subresource not in CONNECTING_SUBRESOURCES
    )


def origin_of(entry: Entry) -> Origin:
    return Origin(entry.time.timestamp(), entry.user.username, entry.verb, entry.audit_id)


class History:
    def __init__(self, states: StateStore) -> None:
        self._states = states

    def record_write(self, entry: Entry) -> Transition:
        """Takes in an event that `changes_objects`."""
        trial = dry_run(entry)
        if entry.verb == "deletecollection":
            if trial is not DryRun.YES and not _was_refused(entry):
                self._delete_collection(entry, is_certain=not trial and not entry.failed)
            return Transition(Effect.FAILED if entry.failed else Effect.COLLECTION_DELETED, trial)
        if _was_refused(entry):
            return Transition(Effect.FAILED, trial)

        key = object_key(entry.ref, object_name(entry))
        before = self._states.get(key)
        if before and _is_second_record(entry, before):
            return Transition(Effect.FAILED if entry.failed else Effect.SUPERSEDED, trial)
        # A write that timed out may have gone through.
        is_certain = not entry.failed and trial is not DryRun.UNSURE
        after = _state_after(entry, before) if is_certain else None
        if after and before and not trial and _is_older(after, before):
            return Transition(Effect.SUPERSEDED, trial)
        if key.name and trial is not DryRun.YES:  # what has no name, such as a review, is not stored
            self._store(key, entry, before, after or _with_gap(entry, before, is_certain))
        effect = Effect.FAILED if entry.failed else Effect.KNOWN if after else Effect.UNKNOWN
        return Transition(effect, trial, before, after)

    def record_read(self, entry: Entry) -> None:
        """Takes in a successful get. It may have come from a cache, so it only adds to what is known."""
        head = head_of(entry.response_object)
        if not head.is_object or not head.version or entry.ref.subresource not in ("", "status"):
            return
        key, after = object_key(entry.ref, entry.ref.name), _state_from(entry, head, "response")
        before = self._states.get(key)
        if before:
            is_same = before.version == after.version and not before.gaps and before.replicas is None
            is_late = before.presence is Presence.DELETED and before.uid in ("", after.uid)
            if is_same or is_late or _is_older(after, before):
                return
        self._states.put(key, after)

    def _store(self, key: ObjectKey, entry: Entry, before: ObjectState | None, after: ObjectState) -> None:
        earlier_ids = before.recent_ids if before else []
        after.recent_ids = [*earlier_ids, entry.audit_id][-_REMEMBERED:] if entry.event_id else earlier_ids
        self._states.put(key, after)

    def _delete_collection(self, entry: Entry, is_certain: bool) -> None:
        items = None if entry.failed else listed_items(entry)
        for item in items or ():
            if item.metadata.name:
                key = object_key(entry.ref, item.metadata.name)
                self._delete(key, entry, self._states.get(key), is_certain and not item.delays_deletion)
        if items is None:
            query = parse_query(entry.request_uri.partition("?")[2])
            takes_all = not any(
                any(query.get(key, ())) for key in ("labelSelector", "fieldSelector", "limit")
            )
            for key, state in self._states.in_collection(object_key(entry.ref, "")):
                if selected_name(query) in ("", key.name) and _may_have_labels(state, query):
                    self._delete(key, entry, state, is_certain and takes_all and not state.delays_deletion)

    def _delete(self, key: ObjectKey, entry: Entry, before: ObjectState | None, is_certain: bool) -> None:
        if not (before and _is_second_record(entry, before)):
            after = _deleted(entry, before) if is_certain else _with_gap(entry, before, is_certain=False)
            self._store(key, entry, before, after)


def _was_refused(entry: Entry) -> bool:
    """Whether the status shows that nothing was written.

    A server converts its answer to the form asked for only after the write. That can fail with 406, or with
    400 for a Table's option.
    """
    if entry.code == 400:
        return "includeObject" not in parse_query(entry.request_uri.partition("?")[2])
    return 400 < entry.code < 500 and entry.code != 406


def _is_second_record(entry: Entry, state: ObjectState) -> bool:
    """Whether this is kube-apiserver's event, with no bodies, for a write that the sidecar logged."""
    return not entry.event_id and not entry.response_object and entry.audit_id in state.recent_ids


def _state_after(entry: Entry, before: ObjectState | None) -> ObjectState | None:
    """None if the event does not tell."""
    response, subresource = head_of(entry.response_object), entry.ref.subresource
    if subresource == "scale":
        return _scaled(entry, response, before)
    if subresource not in ("", "status") and not (before and before.kind and response.kind == before.kind):
        return None  # its bodies are of another kind
    if entry.verb == "delete" and not (response.metadata.deletion_timestamp and response.delays_deletion):
        is_held = before and before.delays_deletion and not entry.response_object
        return None if is_held else _deleted(entry, before, response.uid)
    if response.is_object:
        return _state_from(entry, response, "response")
    request = head_of(entry.request_object)
    if entry.verb in ("create", "update") and not subresource and request.is_object:
        return replace(_state_from(entry, request, "request"), as_sent=True, uid=entry.ref.uid, version="")
    return None


def _state_from(entry: Entry, head: BodyHead, side: str) -> ObjectState:
    """The state in the body on one `side`, "request" or "response"."""
    annotations = entry.annotations
    # The write that removes the last finalizer also removes the object.
    is_stored = side == "response" and entry.verb != "get"
    is_gone = is_stored and head.metadata.deletion_timestamp and not head.delays_deletion
    return ObjectState(
        origin=origin_of(entry),
        presence=Presence.DELETED if is_gone else Presence.EXISTS,
        uid=head.uid or entry.ref.uid,
        version=head.version,
        kind=head.kind,
        delays_deletion=head.delays_deletion,
        body=bytes(entry.response_object if side == "response" else entry.request_object),
        is_cut=f"{side}:" in annotations.get(BODY_CUT, ""),
        only_metadata=side in annotations.get(BODY_PARTIAL, ""),
        fingerprints=annotations.get(FINGERPRINTS, "") if side == "response" else "",
    )


def _scaled(entry: Entry, response: BodyHead, before: ObjectState | None) -> ObjectState | None:
    """A Scale has its object's uid and resourceVersion, and leaves out a count of zero."""
    if BODY_PARTIAL in entry.annotations:
        return None
    scale = response if response.is_object else head_of(entry.request_object)
    is_whole = scale.is_object and (scale is response or entry.verb == "update")
    replicas = object_in(scale.spec).get("replicas", 0 if is_whole else None)
    if type(replicas) is not int or not 0 <= replicas < 2**31:
        return None
    if not before or before.presence is Presence.DELETED or is_another_object(before.uid, response.uid):
        before = ObjectState(origin=origin_of(entry), uid=response.uid)
    return replace(
        before,
        origin=origin_of(entry),
        presence=Presence.EXISTS,
        version=response.version,
        replicas=replicas,
    )


def _deleted(entry: Entry, before: ObjectState | None, uid: str = "") -> ObjectState:
    uid = uid or entry.ref.uid or (before.uid if before else "")
    return ObjectState(origin=origin_of(entry), presence=Presence.DELETED, uid=uid)


def _with_gap(entry: Entry, before: ObjectState | None, is_certain: bool) -> ObjectState:
    """The state after a write whose result is not in the log. `is_certain` says that it took place."""
    origin = origin_of(entry)
    creates = entry.verb == "create" and not entry.ref.subresource
    deletes = entry.verb.startswith("delete") or entry.ref.subresource == "eviction"
    if not before or before.presence is Presence.DELETED or (creates and is_certain):
        before = ObjectState(origin=origin, presence=Presence.UNSURE)
    presence = Presence.UNSURE if deletes else Presence.EXISTS if is_certain else before.presence
    return replace(before, presence=presence, gaps=[*before.gaps, origin][-_REMEMBERED:])


def is_another_object(uid: str, other_uid: str) -> bool:
    return bool(uid and other_uid and uid != other_uid)


def _is_older(state: ObjectState, known: ObjectState) -> bool:
    """A webhook can deliver an event twice, and a live tail can bring one late."""
    if state.origin == known.origin and state.version == known.version:
        return True
    if abs(state.origin.time - known.origin.time) < CONCURRENT_SECONDS:
        if state.presence is Presence.DELETED and state.uid:
            return is_another_object(state.uid, known.uid)  # which has already taken its name
        number, known_number = version_number(state.version), version_number(known.version)
        if state.uid == known.uid and number and known_number and number != known_number:
            return number < known_number
    return state.origin.time < known.origin.time


def _may_have_labels(state: ObjectState, query: dict[str, list[str]]) -> bool:
    """False only if the object's labels are known, and differ from a `key=value` in the label selector."""
    if not state.body or state.gaps:
        return True
    labels = as_object(as_object(object_in(state.body).get("metadata")).get("labels"))
    return all(
        labels.get(key) == value for key, value in _EQUALITY.findall(query.get("labelSelector", [""])[0])
    )
