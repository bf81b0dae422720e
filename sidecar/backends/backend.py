"""What the log and the webhook have in common."""

import logging
from collections.abc import Sequence
from typing import Final, Protocol

from prometheus_client import Counter

log: Final = logging.getLogger(__name__)


_LOST: Final = Counter("apiserver_audit_error", "Events that a backend lost.", ["plugin"])
for _plugin in ("log", "webhook", "truncate"):
    _LOST.labels(_plugin)


class LineStore(Protocol):
    """A place that keeps lines: a log file, a pipe or the spool. Every method may block."""

    def append(self, lines: Sequence[bytes]) -> int:
        """Stores one or more lines from the front and returns how many. OSError means that it stored none."""

    def sync(self) -> None:
        """Returns once what was appended would outlast a power cut, or raises OSError."""

    def tail(self) -> bytes:
        """The last lines that were stored, all of the last `append` among them, if they can be read back."""

    def close(self) -> None: ...


def report_lost(plugin: str, cause: object, events: int = 1) -> None:
    """Counts and logs a loss. Every event that a backend loses comes through here."""
    _LOST.labels(plugin).inc(events)
    log.error("%s lost %d event(s): %s", plugin, events, cause)


def lines_within(lines: Sequence[bytes], room: float) -> int:
    """How many lines from the front fit in `room` bytes. The first always counts."""
    size = 0
    for index, line in enumerate(lines):
        size += len(line)
        if size > room:
            return index or 1
    return len(lines)
