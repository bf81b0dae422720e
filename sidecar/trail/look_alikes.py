"""Pairs the requests that kube-apiserver logged with those that the sidecar logged.

Requests with the same auditID, verb and path are look-alikes. All three are the client's to choose, so
look-alikes are told apart by time, user and status, and none is paired where a mistake would put one
caller's name on another's request. kube-apiserver's record is the outer one, and the sidecar's the inner.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain
from operator import attrgetter
from typing import Final

from msgspec import Struct

# Look-alikes that follow each other with no pause are decided together, and so must fit in memory.
MOST_LOOK_ALIKES = 10_000

_CODE: Final = attrgetter("code")


class LoggedRequest(Struct, gc=False):
    """What one server logged about one request. Times are in seconds."""

    at_sidecar: bool
    received: float
    events: dict[int, int] = {}  # by stage, the number of each
    answered: float = 0
    code: int = 0
    acting_as: str | None = ""  # the user and whether it is a dry run; None if the log cannot say
    caller: int = 0  # a hash of who really sent it, and from where
    is_read: bool = False
    forbidden: bool = False  # by this server's authorizer


class Alone(Enum):
    NO_PARTNER = auto()
    AMBIGUOUS = auto()


Pairing = tuple[LoggedRequest, LoggedRequest | Alone]


def pair_requests(requests: Iterable[LoggedRequest], skew: float) -> Iterator[Pairing]:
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
    are_users_known = all(request.acting_as is not None for request in run)
    for request in run:
        by_user[request.acting_as if are_users_known else None][request.at_sidecar].append(request)
    for outer, inner in by_user.values():
        codes = {request.code for request in inner}
        forwarded = []
        for request in outer:
            if _may_be_forwarded(request, codes, strictly=len(outer) > len(inner)):
                forwarded.append(request)
            else:
                yield request, Alone.NO_PARTNER
        yield from _pair_one_user(forwarded, inner, skew)


def _may_be_forwarded(outer: LoggedRequest, inner_codes: set[int], strictly: bool) -> bool:
    """Whether kube-apiserver may have passed this request on, judging by its status.

    The statuses can differ: when a client hangs up or times out, kube-apiserver makes up a 5xx. That is not
    allowed for `strictly`, which is used when kube-apiserver has more requests than the sidecar.
    """
    if outer.forbidden:
        return False
    if outer.code in inner_codes or not outer.code or 0 in inner_codes:
        return True
    broke_off = outer.code >= 500 or (outer.code < 400 and max(inner_codes, default=0) >= 500)
    return broke_off and not strictly


def _pair_one_user(outer: list[LoggedRequest], inner: list[LoggedRequest], skew: float) -> Iterator[Pairing]:
    if not outer or not inner:
        yield from ((request, Alone.NO_PARTNER) for request in chain(outer, inner))
        return
    if len(outer) == 1 and len(inner) > 1 and _is_retry(outer[0], inner):
        yield from _all_ambiguous(inner[:-1])
        inner = inner[-1:]
    # With one caller and one user, a mix-up among concurrent requests changes nobody's name.
    callers, users = {request.caller for request in outer}, {request.acting_as for request in inner}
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
    return outer.is_read and nearest is inner[-1] and nearest.code == outer.code


def _all_ambiguous(requests: list[LoggedRequest]) -> Iterator[Pairing]:
    return ((request, Alone.AMBIGUOUS) for request in requests)
