"""Which of kube-apiserver's events goes with which of the sidecar's.

Requests with the same auditID, verb and path have one join key. All three are the client's to choose, so such
look-alikes are told apart by time, user and status, and none is paired where a mistake would put one caller's
name on another's request. kube-apiserver's record is the outer one, and the sidecar's the inner.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from hashlib import sha256
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import Final
from urllib.parse import unquote

import msgspec

from sidecar.audit.annotations import CONVERTED_FROM
from sidecar.audit.request_info import WRITE_VERBS
from sidecar.trail.bodies import dry_run
from sidecar.trail.entry import STAGE_ORDER, Entry
from sidecar.trail.model import JoinRow

# Look-alikes that follow each other with no pause are decided together, and so must fit in memory.
MOST_LOOK_ALIKES = 10_000

_CODE: Final = attrgetter("code")
_RECEIVED: Final = attrgetter("received")
_COPIES_TOGETHER: Final = attrgetter("at_sidecar", "stage", "identity", "shortness")
_encode: Final = msgspec.json.Encoder().encode


class LoggedRequest:
    """What one server logged about one request. Times are in seconds."""

    def __init__(self, first: JoinRow) -> None:
        self.at_sidecar, self.received = first.at_sidecar, first.received
        self.answered, self.code = max(first.time, first.received), first.code
        self.events = {first.stage: first}
        self.last = first  # only the later events know of impersonation

    def add(self, row: JoinRow) -> None:
        if not self.code:
            self.answered, self.code = max(row.time, row.received), row.code
        self.events[row.stage] = self.last = row


class Unmatched(Enum):
    """Why an event has no partner."""

    NO_PARTNER = auto()
    AMBIGUOUS = auto()


Pairing = tuple[LoggedRequest, LoggedRequest | Unmatched]


def join_key(entry: Entry) -> bytes:
    """What both records of a request agree on, however its caller spells it.

    The aggregator escapes the path anew and rebuilds the query, and Go and Python put a different number of
    U+FFFD for invalid UTF-8.
    """
    return _encode((entry.audit_id.replace("\ufffd", ""), entry.verb, unquote(entry.path)))


def join_row(entry: Entry, number: int) -> JoinRow:
    event_id = entry.event_id
    code = entry.code % 1000  # a damaged one might not fit in a database
    # Whether a delete is a dry run depends on its body, which kube-apiserver does not see.
    is_read = entry.verb not in WRITE_VERBS
    trial = (
        "" if is_read or "?" not in entry.request_uri or entry.verb.startswith("delete") else dry_run(entry)
    )
    acting_as: str | None = f"{trial}:{entry.acting_user.username}"
    if CONVERTED_FROM in entry.annotations and not event_id:
        # Its status is approximate, so it counts only where it shows that the request was turned away.
        acting_as, code = None, code if code in (401, 429) or code >= 500 else 0
    return JoinRow(
        entry.received.timestamp(),
        bool(event_id),
        STAGE_ORDER[entry.stage],
        # kube-apiserver's events have no id, so only one that is the same to the byte is a repeat.
        event_id.encode() or sha256(entry.line).digest()[:16],
        -len(entry.line),
        number,
        entry.time.timestamp(),
        code,
        acting_as,
        0 if event_id else hash(_encode((entry.user, entry.impersonated_user, entry.source_ips))),
        is_read,
        entry.annotations.get("authorization.k8s.io/decision") == "forbid",
    )


def pair_entries(look_alikes: Sequence[Entry], skew: float) -> Iterator[tuple[Entry, Entry | Unmatched]]:
    """Takes events of one `join_key`, in any order. Yields each once, and of repeats only the longest.

    In a pair, the sidecar's event comes first.
    """
    rows = sorted((join_row(entry, number) for number, entry in enumerate(look_alikes)), key=_RECEIVED)
    for row, partner in pair_rows(rows, skew):
        yield (
            look_alikes[row.number],
            partner if isinstance(partner, Unmatched) else look_alikes[partner.number],
        )


def pair_rows(look_alikes: Iterable[JoinRow], skew: float) -> Iterator[tuple[JoinRow, JoinRow | Unmatched]]:
    """The same for rows in the order received, of which there may be more than fit in memory."""
    rest = iter(look_alikes)
    first = list(islice(rest, 3))
    if len(first) == 2:
        outer, inner = first[::-1] if first[0].at_sidecar else first
        if _is_plain_pair(outer, inner, skew):
            yield inner, outer
            return
    for request, other in _pair_requests(_requests(chain(first, rest)), skew):
        partners = {} if isinstance(other, Unmatched) else other.events
        unmatched = other if isinstance(other, Unmatched) else Unmatched.NO_PARTNER
        for stage, row in request.events.items():
            yield row, partners.pop(stage, unmatched)
        for row in partners.values():
            yield row, Unmatched.NO_PARTNER


def _is_plain_pair(outer: JoinRow, inner: JoinRow, skew: float) -> bool:
    """A shortcut for the usual case: two events that agree, with no other look-alike. The rules agree."""
    return (
        inner.at_sidecar
        and not (outer.at_sidecar or outer.forbidden)
        and (outer.stage, outer.code, outer.acting_as) == (inner.stage, inner.code, inner.acting_as)
        and outer.received - skew <= inner.received <= outer.time + skew
    )


def _requests(rows: Iterable[JoinRow]) -> Iterator[LoggedRequest]:
    """A request's events share their time of receipt."""
    for _, ties in groupby(rows, _RECEIVED):
        first, *others = sorted(ties, key=_COPIES_TOGETHER)
        request = LoggedRequest(first)
        for row in others:
            if (row.stage, row.identity) == (request.last.stage, request.last.identity):
                continue  # delivered again
            if row.at_sidecar == request.at_sidecar and row.stage not in request.events:
                request.add(row)
            else:
                yield request
                request = LoggedRequest(row)
        yield request


def _pair_requests(requests: Iterable[LoggedRequest], skew: float) -> Iterator[Pairing]:
    """Takes look-alikes in the order received. Yields each once: a pair has the sidecar's request first."""
    run: list[LoggedRequest] = []
    run_ends, overflowed = 0.0, False
    for request in requests:
        if request.received > run_ends + skew:
            yield from _all_ambiguous(run) if overflowed else _pair_run(run, skew)
            run, overflowed = [], False
        elif len(run) == MOST_LOOK_ALIKES:
            yield from _all_ambiguous(run)
            run, overflowed = [], True
        run.append(request)
        run_ends = max(run_ends, request.received if request.at_sidecar else request.answered)
    yield from _all_ambiguous(run) if overflowed else _pair_run(run, skew)


def _pair_run(run: list[LoggedRequest], skew: float) -> Iterator[Pairing]:
    by_user: defaultdict[str | None, list[list[LoggedRequest]]] = defaultdict(lambda: [[], []])
    are_users_known = all(request.last.acting_as is not None for request in run)
    for request in run:
        by_user[request.last.acting_as if are_users_known else None][request.at_sidecar].append(request)
    for outer, inner in by_user.values():
        codes = {request.code for request in inner}
        forwarded = []
        for request in outer:
            if _may_be_forwarded(request, codes, strictly=len(outer) > len(inner)):
                forwarded.append(request)
            else:
                yield request, Unmatched.NO_PARTNER
        yield from _pair_one_user(forwarded, inner, skew)


def _may_be_forwarded(outer: LoggedRequest, inner_codes: set[int], strictly: bool) -> bool:
    """Whether kube-apiserver may have passed this request on, judging by its status.

    The statuses can differ: when a client hangs up or times out, kube-apiserver makes up a 5xx. That is not
    allowed for `strictly`, which is used when kube-apiserver has more requests than the sidecar.
    """
    if outer.last.forbidden:
        return False
    if outer.code in inner_codes or not outer.code or 0 in inner_codes:
        return True
    broke_off = outer.code >= 500 or (outer.code < 400 and max(inner_codes, default=0) >= 500)
    return broke_off and not strictly


def _pair_one_user(outer: list[LoggedRequest], inner: list[LoggedRequest], skew: float) -> Iterator[Pairing]:
    if not outer or not inner:
        yield from [(request, Unmatched.NO_PARTNER) for request in outer + inner]
        return
    if len(outer) == 1 and len(inner) > 1 and _is_retry(outer[0], inner):
        yield from _all_ambiguous(inner[:-1])
        inner = inner[-1:]
    # With one caller and one user, a mix-up among concurrent requests changes nobody's name.
    callers, users = {each.last.caller for each in outer}, {each.last.acting_as for each in inner}
    if len(outer) == len(inner) and len(callers) == len(users) == 1:
        if Counter(map(_CODE, outer)) == Counter(map(_CODE, inner)):
            outer, inner = sorted(outer, key=_CODE), sorted(inner, key=_CODE)
        pairs = list(zip(inner, outer, strict=True))
        if all(front.received - skew <= back.received <= front.answered + skew for back, front in pairs):
            yield from pairs
            return
    yield from _all_ambiguous(outer + inner)


def _is_retry(outer: LoggedRequest, inner: list[LoggedRequest]) -> bool:
    """Whether `inner` are attempts at one read, which Go sends again when its connection breaks."""
    nearest = min(inner, key=lambda attempt: abs(attempt.answered - outer.answered))
    return outer.last.is_read and nearest is inner[-1] and nearest.code == outer.code


def _all_ambiguous(requests: list[LoggedRequest]) -> list[Pairing]:
    return [(request, Unmatched.AMBIGUOUS) for request in requests]
