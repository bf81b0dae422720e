"""The operator's log on stderr: one line per message, rate-limited, and never in a request's way.

Modules log through `logging.getLogger(__name__)` with a constant template, which is what the rate limit
counts by. Bodies, credentials and query strings stay out of messages.
"""

import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sidecar.support.clock import whole_seconds

_BURST: Final = 5
_WINDOW_SECONDS: Final = 30.0
_BACKLOG_LINES: Final = 1000
_LONGEST_MESSAGE: Final = 4000
_FRAMES_SHOWN: Final = 8
_MOST_TEMPLATES: Final = 1000


def printable(text: str) -> str:
    """`text` with whatever a terminal or a line reader could act on spelled out as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log_bug(doing: str) -> None:
    """Logs the exception in hand by its type and place. Its own message could quote a body or a token."""
    error = sys.exception()
    frames = reversed(traceback.extract_tb(error.__traceback__ if error else None)[-_FRAMES_SHOWN:])
    place = ", from ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    logging.getLogger(__name__).error("internal error while %s: %s at %s", doing, type(error).__name__, place)


class RateLimit(logging.Filter):
    """Lets a few messages of each template through per window, and reports how many it held back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._windows: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        template, now = (record.name, record.msg), self._clock()
        if len(self._windows) > _MOST_TEMPLATES:  # a library may format its messages itself
            self._windows.clear()
        opened, seen = self._windows.get(template, (now, 0))
        if now - opened >= _WINDOW_SECONDS:
            if seen > _BURST:
                record.msg = f"{record.msg} ({seen - _BURST} more like this were not shown)"
            opened, seen = now, 0
        self._windows[template] = (opened, seen + 1)
        return seen < _BURST or record.levelno <= logging.INFO


class _Stderr(logging.Handler):
    """Writes from a thread, because a stderr that nobody reads would block the reactor."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue(_BACKLOG_LINES)
        self._writer = threading.Thread(target=self._write_lines, name="diagnostics", daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def emit(self, record: logging.LogRecord) -> None:
        when = whole_seconds(record.created)
        lines = [f"{when} {record.levelname} {record.getMessage()[:_LONGEST_MESSAGE]}"]
        if record.exc_info:
            lines += logging.Formatter().formatException(record.exc_info).split("\n")
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait("\n  ".join(map(printable, lines)) + "\n")

    def _write_lines(self) -> None:
        while line := self._lines.get():
            with contextlib.suppress(OSError):
                os.write(2, line.encode())

    def _finish(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(None)
        self._writer.join(timeout=1)


def log_to_stderr() -> None:
    handler = _Stderr()
    handler.addFilter(RateLimit())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("sidecar").setLevel(logging.INFO)
