"""Which of kube-apiserver's events goes with which of the sidecar's."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any, Final, NamedTuple
from urllib.parse import unquote

import msgspec

from sidecar.audit.annotations import CONVERTED_FROM
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.trail.dry_run import dry_run
from sidecar.trail.entry import STAGE_ORDER, Entry
from sidecar.trail.look_alikes import Alone, LoggedRequest, pair_requests

__all__ = ["Alone", "Sighting", "likeness", "pair_entries", "pair_sightings", "sighting_of"]

_encode: Final = msgspec.json.Encoder().encode


class Sighting(NamedTuple):
    """What pairing needs of one event. Sorted, a request's events and their repeats are neighbours."""

    received: float
    at_sidecar: bool
    stage: int
    identity: bytes
    shortness: int  # of two deliveries the longer comes first, since the other may have been truncated
    number: int  # by which the caller finds the event again
    time: float
    code: int
    acting_as: str | None
    caller: int
    is_read: bool
    forbidden: bool


def likeness(entry: Entry) -> bytes:
    """What both records of a request agree on, however its caller spells it.

    The aggregator escapes the path anew and rebuilds the query, and Go and Python put a different number of
    U+FFFD for invalid UTF-8.
    """
    return _encode((entry.audit_id.replace("\ufffd", ""), entry.verb, unquote(entry.path)))


def sighting_of(entry: Entry, number: int) -> Sighting:
    event_id = entry.event_id
    code = entry.code % 1000  # a damaged one might not fit in a database
    # Whether a delete is a dry run depends on its body, which kube-apiserver does not see.
    trial = "" if entry.verb.startswith("delete") else dry_run(entry)
    acting_as: str | None = f"{trial}:{entry.acting_user.username}"
    if CONVERTED_FROM in entry.annotations and not event_id:
        # Its status is approximate, so it counts only where it shows that the request was turned away.
        acting_as, code = None, code if code in (401, 429) or code >= 500 else 0
    return Sighting(
        entry.received.timestamp(),
        bool(event_id),
        STAGE_ORDER[entry.stage],
        # kube-apiserver's events have no id, so only one that is the same to the byte is a repeat.
        event_id.encode() or blake2b(entry.line, digest_size=16).digest(),
        -len(entry.line),
        number,
        entry.time.timestamp(),
        code,
        acting_as,
        0 if event_id else hash(_encode((entry.user, entry.impersonated_user, entry.source_ips))),
        entry.verb not in WRITE_VERBS,
        entry.annotations.get("authorization.k8s.io/decision") == "forbid",
    )


def pair_entries(look_alikes: Sequence[Entry], skew: float) -> Iterator[tuple[Entry, Entry | Alone]]:
    """Takes events of one `likeness`, in any order. Yields each once, and of repeats only the longest.

    In a pair, the sidecar's event comes first.
    """
    sightings = sorted(sighting_of(entry, number) for number, entry in enumerate(look_alikes))
    for number, partner, _ in pair_sightings(sightings, skew):
        yield look_alikes[number], partner if isinstance(partner, Alone) else look_alikes[partner]


def pair_sightings(
    sightings: Iterable[Sequence[Any]], skew: float
) -> Iterator[tuple[int, int | Alone, bool]]:
    """The same for sorted sightings: an event's number, its partner's, and whether it is the sidecar's."""
    for request, other in pair_requests(_requests(sightings), skew):
        partners = {} if isinstance(other, Alone) else other.events
        alone = other if isinstance(other, Alone) else Alone.NO_PARTNER
        for stage, number in request.events.items():
            yield number, partners.pop(stage, alone), request.at_sidecar
        for number in partners.values():
            yield number, Alone.NO_PARTNER, False


def _requests(sightings: Iterable[Sequence[Any]]) -> Iterator[LoggedRequest]:
    """A request's events share their time of receipt. Only the later ones know of impersonation."""
    request, last = None, None
    for received, at_sidecar, stage, identity, _, number, time, code, *facts in sightings:
        if (received, stage, identity) == last:
            continue  # delivered again
        last = received, stage, identity
        if request and (
            (request.received, request.at_sidecar) != (received, at_sidecar) or stage in request.events
        ):
            yield request
            request = None
        request = request or LoggedRequest(at_sidecar, received)
        if not request.code:
            request.answered, request.code = max(time, received), code
        request.events[stage] = number
        request.acting_as, request.caller, request.is_read, request.forbidden = facts
    if request:
        yield request
