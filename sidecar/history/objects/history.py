"""Follows every object through a log, one write after another."""

import re
from typing import Final

from msgspec.structs import replace

from sidecar.audit.annotations import (
    BODY_CUT,
    BODY_PARTIAL,
    CONTENT_HIDDEN,
    DAMAGED,
    FINGERPRINTS,
    READ_BACK,
)
from sidecar.audit.fingerprint_model import MARKER
from sidecar.audit.list_options import selected_name
from sidecar.audit.request_info import parse_query
from sidecar.history.objects.model import ObjectState, Origin, Presence
from sidecar.history.objects.states import ObjectKey, StateStore, object_key, origin_of
from sidecar.history.objects.writes import CONCURRENT_SECONDS, Write, version_number
from sidecar.trail.bodies import (
    DryRun,
    as_object,
    delays_deletion,
    head_of,
    is_object,
    listed_items,
    object_in,
    uid_of,
)
from sidecar.trail.entry import Entry
from sidecar.trail.model import BodyHead

_REMEMBERED: Final = 5  # unknown writes and audit IDs, for each object
_EQUALITY: Final = re.compile(r"(?:^|,)\s*([\w./-]+)\s*==?\s*([\w.-]*)\s*(?=,|$)")

# An object's known states before and after a write. For a dry run, those that it would have had.
Transition = tuple[ObjectState | None, ObjectState | None]


class History:
    def __init__(self, states: StateStore) -> None:
        self._states = states

    def record_write(self, write: Write) -> Transition | None:
        """None if the write is superseded: it was logged before, or a later one was."""
        entry, key, trial = write.entry, write.key, write.dry_run
        if entry.is_refused:
            return None, None
        # What an event lost when it was cut short may have made it a dry run.
        is_certain = not (entry.is_outcome_unknown or trial is DryRun.UNSURE or DAMAGED in entry.annotations)
        if entry.verb == "deletecollection":
            if trial is not DryRun.YES:
                self._delete_collection(entry, is_certain)
            return None, None

        before = self._states.get(key)
        if before and _is_second_record(entry, before):
            return None
        if before and before.before_read and _may_be_included(write.response.version, before.version):
            before = before.before_read
        if write.is_read_later:
            return self._record_read_back(write, before, is_certain)
        after = _state_after(write, before) if is_certain else None
        if after and before and not trial and _is_older(after, before):
            return None
        if key.name and trial is not DryRun.YES:  # what has no name, such as a review, is not stored
            self._store(key, entry, before, after or _after_unknown_write(entry, before, is_certain))
        return before, after

    def record_read(self, entry: Entry) -> None:
        """Takes in a successful get. It may have come from a cache, so it only adds to what is known."""
        head = head_of(entry.response_object)
        if not is_object(head) or not head.version or entry.ref.subresource not in ("", "status"):
            return
        key = object_key(entry.ref, entry.ref.name)
        after = _state_from(entry, origin_of(entry), head, "response")
        before = self._states.get(key)
        if before:
            is_same = (
                before.version == after.version and not before.unknown_writes and before.replicas is None
            )
            is_late = before.presence is Presence.DELETED and before.uid in ("", after.uid)
            if is_same or is_late or _is_older(after, before):
                return
        self._states.put(key, after)

    def _record_read_back(self, write: Write, before: ObjectState | None, is_certain: bool) -> Transition:
        after = _state_from(write.entry, write.origin, write.response, "response")
        after.before_read = replace(_after_unknown_write(write.entry, before, is_certain), before_read=None)
        if not is_certain:  # it may have been stored even later than the read
            after.unknown_writes = [write.origin]
        if write.key.name:
            self._store(write.key, write.entry, before, after)
        return before, after

    def _store(self, key: ObjectKey, entry: Entry, before: ObjectState | None, after: ObjectState) -> None:
        earlier_ids = before.recent_ids if before else []
        after.recent_ids = [*earlier_ids, entry.audit_id][-_REMEMBERED:] if entry.event_id else earlier_ids
        self._states.put(key, after)

    def _delete_collection(self, entry: Entry, is_certain: bool) -> None:
        items = None if entry.failed else listed_items(entry)
        for item in items or ():
            if item.metadata.name:
                key = object_key(entry.ref, item.metadata.name)
                self._delete(key, entry, self._states.get(key), is_certain and not delays_deletion(item))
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
            after = (
                _deleted(entry, before)
                if is_certain
                else _after_unknown_write(entry, before, is_certain=False)
            )
            self._store(key, entry, before, after)


def _may_be_included(version: str, read_version: str) -> bool:
    """Whether the write that stored `version` may have come before a read that found `read_version`."""
    return bool(version) and (
        version == read_version or 0 < version_number(version) < version_number(read_version)
    )


def _is_second_record(entry: Entry, state: ObjectState) -> bool:
    """Whether this is kube-apiserver's event, with no bodies, for a write that the sidecar logged."""
    return not entry.event_id and not entry.response_object and entry.audit_id in state.recent_ids


def _state_after(write: Write, before: ObjectState | None) -> ObjectState | None:
    """None if the event does not tell."""
    entry, response, subresource = write.entry, write.response, write.subresource
    if subresource == "scale":
        return _scaled(entry, response, before)
    if subresource not in ("", "status") and not (before and before.kind and response.kind == before.kind):
        return None  # its bodies are of another kind
    if entry.verb == "delete" and not (response.metadata.deletion_timestamp and delays_deletion(response)):
        is_held = before and before.delays_deletion and not entry.response_object
        return None if is_held else _deleted(entry, before, uid_of(response))
    if is_object(response):
        return _state_from(entry, write.origin, response, "response")
    request = head_of(entry.request_object)
    if entry.verb in ("create", "update") and not subresource and is_object(request):
        return replace(
            _state_from(entry, write.origin, request, "request"),
            as_sent=True,
            uid=entry.ref.uid,
            version="",
            generation=0,
        )
    return None


def _state_from(entry: Entry, origin: Origin, head: BodyHead, side: str) -> ObjectState:
    """The state in the body on one `side`, "request" or "response"."""
    annotations, metadata, is_response = entry.annotations, head.metadata, side == "response"
    body = bytes(entry.response_object if is_response else entry.request_object)
    state = ObjectState(
        origin=origin,
        uid=metadata.uid or entry.ref.uid,
        version=metadata.resource_version or "",
        generation=metadata.generation or 0,
        kind=head.kind,
        delays_deletion=delays_deletion(head),
        body=body,
        body_time=origin.time,
        is_cut=f"{side}:" in annotations.get(BODY_CUT, ""),
        only_metadata=side in annotations.get(BODY_PARTIAL, ""),
        hides_content=CONTENT_HIDDEN in annotations and MARKER.encode() in body,
        fingerprints=annotations.get(FINGERPRINTS, "") if is_response else "",
        read_back=annotations.get(READ_BACK, "") if is_response else "",
    )
    # The write that removes the last finalizer also removes the object.
    if metadata.deletion_timestamp and not state.delays_deletion and is_response and entry.verb != "get":
        state.presence = Presence.EXISTS if state.read_back else Presence.DELETED
    return state


def _scaled(entry: Entry, response: BodyHead, before: ObjectState | None) -> ObjectState | None:
    """A Scale has its object's uid and resourceVersion, and leaves out a count of zero."""
    if BODY_PARTIAL in entry.annotations:
        return None
    scale = response if is_object(response) else head_of(entry.request_object)
    is_whole = is_object(scale) and (scale is response or entry.verb == "update")
    replicas = object_in(scale.spec).get("replicas", 0 if is_whole else None)
    if type(replicas) is not int or not 0 <= replicas < 2**31:
        return None
    if not before or before.presence is Presence.DELETED or is_another_object(before.uid, uid_of(response)):
        before = ObjectState(origin=origin_of(entry), uid=uid_of(response), body_time=entry.time.timestamp())
    return replace(
        before,
        origin=origin_of(entry),
        presence=Presence.EXISTS,
        version=response.version,
        generation=0,
        before_read=None,
        replicas=replicas,
    )


def _deleted(entry: Entry, before: ObjectState | None, uid: str = "") -> ObjectState:
    uid = uid or entry.ref.uid or (before.uid if before else "")
    return ObjectState(origin=origin_of(entry), presence=Presence.DELETED, uid=uid)


def _after_unknown_write(entry: Entry, before: ObjectState | None, is_certain: bool) -> ObjectState:
    """The state after a write whose result is not in the log. `is_certain` says that it took place."""
    origin = origin_of(entry)
    creates = entry.verb == "create" and not entry.ref.subresource
    deletes = entry.verb.startswith("delete") or entry.ref.subresource == "eviction"
    if not before or before.presence is Presence.DELETED or (creates and is_certain):
        before = ObjectState(origin=origin, presence=Presence.UNSURE)
    presence = Presence.UNSURE if deletes else Presence.EXISTS if is_certain else before.presence
    return replace(before, presence=presence, unknown_writes=[*before.unknown_writes, origin][-_REMEMBERED:])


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
    if not state.body or state.unknown_writes:
        return True
    labels = as_object(as_object(object_in(state.body).get("metadata")).get("labels"))
    return all(
        labels.get(key) == value for key, value in _EQUALITY.findall(query.get("labelSelector", [""])[0])
    )
