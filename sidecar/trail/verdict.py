"""What `verify` can find, and the verdict that follows from it."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Final, NamedTuple

from msgspec import Meta, Struct

from sidecar.audit.annotations import LOST_EVENTS
from sidecar.support.clock import whole_seconds
from sidecar.trail.console import counted
from sidecar.trail.entry import Entry

_LONGEST_CAUSE: Final = 200


# In seconds since 1970. It holds any time that an event can have, and can always be printed.
Time = Annotated[float, Meta(ge=-3e11, le=3e11)]


class Verdict(StrEnum):
    WHOLE = "whole"
    INCOMPLETE = "incomplete"
    ALTERED = "altered"


class GapKind(StrEnum):
    LOSS = "loss"  # the sidecar said that it lost events
    MISSING = "missing"  # a chain has a hole
    SILENCE = "silence"  # a chain has no end
    DELETED = "deleted"  # sooner than retention had to
    UNPROVED = "unproved"  # events that nothing vouches for
    ALTERED = "altered"


_WORDS: Final = {
    GapKind.LOSS: "{events} lost",
    GapKind.MISSING: "{events} missing",
    GapKind.SILENCE: "ended unheard",
    GapKind.DELETED: "{events} deleted early",
    GapKind.UNPROVED: "{events} not proved",
    GapKind.ALTERED: "altered",
}


class Gap(Struct, frozen=True, omit_defaults=True):
    """A period in which the trail is not whole."""

    kind: GapKind
    start: Time
    end: Time
    pod: str = ""  # empty if it may be any
    events: int = 0  # 0 if nobody knows
    detail: str = ""

    def describe(self) -> str:
        what = _WORDS[self.kind].format(events=counted(self.events, "event") if self.events else "events")
        start, end = (whole_seconds(time) if math.isfinite(time) else "" for time in (self.start, self.end))
        if start and end:
            when = start if start == end else f"{start} to {end}"
        else:
            when = f"after {start}" if start else end and f"before {end}"
        return ": ".join(filter(None, [when, self.pod and f"pod {self.pod}", what, self.detail]))


def timeless_gap(kind: GapKind, detail: str, events: int = 0) -> Gap:
    """One that no choice of a period or a pod can leave out."""
    return Gap(kind, -math.inf, math.inf, events=events, detail=detail)


def lost_key_gap(start: float, end: float) -> Gap:
    detail = "the collector lost its signing key, or someone who lacks it has continued the digests"
    return Gap(GapKind.UNPROVED, start, end, detail=detail)


def loss_in(report: Entry, chain: str, pod: str, start: float) -> Gap | None:
    """The loss that an own event reports. `start` is the time of the own event before it.

    A sidecar tells both of its chains of each loss, and the cause begins with the output that had it.
    """
    count = report.annotations.get(LOST_EVENTS)
    cause = report.response_status.message.partition(": ")[2] if report.response_status else ""
    if count is None or cause.startswith("the log:" if chain.endswith("-webhook") else "the webhook:"):
        return None
    events = int(count[:15]) if count.isdecimal() else 0
    return Gap(GapKind.LOSS, start, report.time.timestamp(), pod, events, cause[:_LONGEST_CAUSE])


class TrailScope(NamedTuple):
    """The part of a trail that is judged."""

    since: float = -math.inf
    until: float = math.inf
    pods: Sequence[str] = ()  # each a name, with or without its namespace

    def overlaps(self, start: float, end: float) -> bool:
        return start <= self.until and end >= self.since

    def has_pod(self, pod: str) -> bool:
        return not self.pods or any(is_name_of(name, pod) for name in self.pods)

    def select(self, gaps: Sequence[Gap], known_pods: set[str]) -> list[Gap]:
        """The gaps that count, in the order of time. A pod of which there is no trace is a gap too."""
        unknown = [name for name in self.pods if not any(is_name_of(name, pod) for pod in known_pods)]
        return [
            *(timeless_gap(GapKind.UNPROVED, f"the trail has no pod {name}") for name in unknown),
            *sorted(
                (
                    gap
                    for gap in gaps
                    if self.overlaps(gap.start, gap.end) and (not gap.pod or self.has_pod(gap.pod))
                ),
                key=lambda gap: gap.start,
            ),
        ]


def is_name_of(name: str, pod: str) -> bool:
    return name in (pod, pod.rpartition("/")[2])


class Expired(NamedTuple):
    """Writes that retention has deleted, which is no loss."""

    user: str  # whose writes past their share; empty for everyone's
    start: float
    end: float
    events: int


class Report(Struct, kw_only=True):
    """The verdict is on the period from `since` to `until`, and says nothing of any other time."""

    gaps: list[Gap]
    since: float
    until: float
    events: int  # that were checked
    signed: bool  # False if anyone could have rebuilt the trail
    later_events: int = 0  # which stand after the newest signature
    older_events: int = 0  # which were there before the first digest
    pods: list[str] = []
    expired: list[Expired] = []
    anchor: str = ""
    remarks: list[str] = []

    @property
    def verdict(self) -> Verdict:
        if any(gap.kind is GapKind.ALTERED for gap in self.gaps):
            return Verdict.ALTERED
        return Verdict.INCOMPLETE if self.gaps else Verdict.WHOLE
