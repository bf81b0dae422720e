"""Activity over time, as bars whose sizes and places are in percent."""

from collections.abc import Iterable
from math import ceil
from typing import Final, NamedTuple

from sidecar.history.page.catalog import Portion, entries_in, is_change
from sidecar.support.clock import whole_seconds

_MOST_BARS: Final = 150
_MOST_LABELS: Final = 8
_HOUR, _DAY = 3600, 86_400
_ROUND_SECONDS: Final = (
    *(1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 28, 91, 364)),
)


class Bar(NamedTuple):
    start: int
    changes: int
    others: int


class Chart:
    def __init__(self, portions: Iterable[Portion], since: float, until: float) -> None:
        self.step = _round_step(until - since, _MOST_BARS)
        self.start = int(since // self.step * self.step)
        count = max(ceil((until - self.start) / self.step), 1)
        self.end = self.start + count * self.step
        self._counts = {True: [0.0] * count, False: [0.0] * count}
        visible = [each for each in portions if each.latest >= self.start and each.earliest < self.end]
        # A block that is longer than a bar is opened, or a silence within it would look like activity.
        for entry in entries_in([each for each in visible if each.seconds > self.step]):
            self._count(entry.time.timestamp(), is_change(entry), entry.is_request)
        for portion in visible:
            if portion.seconds <= self.step:
                self._spread(portion)
        starts = range(self.start, self.end, self.step)
        self.bars = list(map(Bar, starts, map(round, self._counts[True]), map(round, self._counts[False])))
        self.most_changes = max(bar.changes for bar in self.bars)
        self.most_others = max(bar.others for bar in self.bars)

    def place(self, time: float) -> float:
        return round(100 * min(max((time - self.start) / (self.end - self.start), 0), 1), 3)

    def labels(self) -> list[tuple[float, str]]:
        step = _round_step(self.end - self.start, _MOST_LABELS)
        times = range(ceil(self.start / step) * step, self.end, step)
        shown = slice(11, 19 if step < 60 else 16)
        return [
            (self.place(time), whole_seconds(time)[shown if time % _DAY else slice(10)]) for time in times
        ]

    def _spread(self, portion: Portion) -> None:
        """Over the one or two bars that it touches."""
        border = portion.latest // self.step * self.step
        before = (
            portion.events * (border - portion.earliest) / portion.seconds if border > portion.earliest else 0
        )
        self._count(portion.earliest, portion.holds_changes, before)
        self._count(portion.latest, portion.holds_changes, portion.events - before)

    def _count(self, time: float, are_changes: bool, events: float) -> None:
        if self.start <= time < self.end:
            self._counts[are_changes][int((time - self.start) // self.step)] += events


def _round_step(seconds: float, most_steps: int) -> int:
    return next((step for step in _ROUND_SECONDS if seconds / step <= most_steps), ceil(seconds / most_steps))
