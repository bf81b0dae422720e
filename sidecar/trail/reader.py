"""The logs that a command was given: files, folders, gzip and standard input."""

import gzip
import heapq
import io
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, Final

from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_log
from sidecar.trail.entry import Entry
from sidecar.trail.files import STDIN, InputFile, describe_foreign, find_files
from sidecar.trail.formats.envelopes import CUT_SHORT
from sidecar.trail.formats.splitter import Damage
from sidecar.trail.tail import TailDetector

LOG_HELP: Final = "a file of events, gzipped or not, a folder of such files, or - for standard input"

_READ_BYTES: Final = 128 * 1024
_PIECE_BYTES: Final = 8 * 1024 * 1024
_MOST_REPORTS: Final = 20  # for one file, so that the wrong file does not bury the output
_GZIP: Final = b"\x1f\x8b"


class Logs:
    """Reads entries from files. Damage is reported on the console and counted, and reading goes on."""

    def __init__(self, names: Sequence[str], console: Console) -> None:
        if not names and sys.stdin.isatty():
            raise ConfigError("name a log to read, or pipe one in")
        self.damaged = 0
        self.cut_short = 0  # how many of the damaged lines are only torn off
        self._console = console
        self._files = find_files(names or [STDIN])
        self._bytes_read = 0
        self._total_bytes = sum(file.size for file in self._files)

    def one_after_another(self) -> Iterator[Entry]:
        return chain.from_iterable(map(self._read, self._files))

    def following(self, on_live: Callable[[], None]) -> Iterator[Entry]:
        """The files, and then the pipes side by side. Calls `on_live` if a pipe proves to be a live tail."""
        detector = TailDetector(on_live)
        files = [self._read(file) for file in self._files if not file.is_pipe]
        pipes = [self._read(file, detector) for file in self._files if file.is_pipe]
        return chain(*files, pipes[0] if len(pipes) == 1 else heapq.merge(*pipes, key=attrgetter("time")))

    @property
    def exit_status(self) -> int:
        return 1 if self.damaged else 0

    def _read(self, file: InputFile, detector: TailDetector | None = None) -> Iterator[Entry]:
        label, damaged = file.label, 0
        entry: Entry | None = None

        def report(damage: Damage) -> None:
            nonlocal damaged
            damaged += 1
            self.damaged += 1
            self.cut_short += damage.problem == CUT_SHORT
            if damaged <= _MOST_REPORTS:
                self._console.tell(f"{label}:{damage.line_number}: {damage.problem}")

        def fill(buffer: Any) -> int:
            if not detector:
                return self._fill(label, raw, buffer)
            if entry:
                detector.saw_event(age_seconds=time.time() - entry.time.timestamp())
            started = time.monotonic()
            detector.before_read(raw.fileno())
            count = self._fill(label, raw, buffer)
            detector.saw_bytes(count, waited_seconds=time.monotonic() - started)
            return count

        with file.open() as raw:
            buffered = io.BufferedReader(_Source(fill), _READ_BYTES)
            stream = gzip.GzipFile(fileobj=buffered) if buffered.peek().startswith(_GZIP) else buffered
            try:
                start = stream.peek(4)
                if problem := describe_foreign(start):
                    if file.is_named:
                        raise ConfigError(f"{label} {problem}")
                    report(Damage(1, f"this file {problem}"))
                    return
                for entry in decode_log(iter(partial(stream.readline, _PIECE_BYTES), b""), report):
                    entry.source = label
                    yield entry
                if start.strip() and not entry and not damaged:
                    self._console.tell(f"{label} holds no audit events, only other messages")
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                self.damaged += 1
                self._console.tell(f"{label}: the rest cannot be unpacked: {error}")
        if damaged > _MOST_REPORTS:
            self._console.tell(f"{label}: {damaged - _MOST_REPORTS:,} more damaged lines")

    def _fill(self, label: str, file: io.FileIO, buffer: Any) -> int:
        """Reads from the system. That may block, so whatever waits to be printed is printed first."""
        self._console.flush()
        try:
            count = file.readinto(buffer) or 0
        except OSError as error:
            raise ConfigError(f"cannot read {label}: {error.strerror}") from None
        self._bytes_read += count
        if count >= _READ_BYTES // 4:  # not for the trickle from `tail -F`
            self._console.progress("reading", self._bytes_read, self._total_bytes)
        return count


class _Source(io.RawIOBase):
    def __init__(self, fill: Callable[[Any], int]) -> None:
        self._fill = fill

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._fill(buffer)
