"""The logs that a command was given: files, folders, standard input, or a collector's store."""

import gzip
import heapq
import io
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, Final

from sidecar.support.errors import ConfigError
from sidecar.trail.blocks import ZSTD_MAGIC, BadFrame, Excerpt, find_excerpts, unpacked
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_log
from sidecar.trail.entry import Entry
from sidecar.trail.files import STDIN, InputFile, describe_foreign, find_files, kube_apiserver_store_beside
from sidecar.trail.folder import Folder
from sidecar.trail.formats.envelopes import CUT_SHORT
from sidecar.trail.formats.splitter import Damage
from sidecar.trail.index import EVERYTHING, Query
from sidecar.trail.snapshot import Snapshot, logs_in
from sidecar.trail.tail import TailDetector

LOG_HELP: Final = "a file of events, compressed or not, a folder of such files, or - for standard input"

_READ_BYTES: Final = 128 * 1024
_PIECE_BYTES: Final = 8 * 1024 * 1024
_MOST_REPORTS: Final = 20  # for one file, so that the wrong file does not bury the output
_GZIP_MAGIC: Final = b"\x1f\x8b"
_GONE: Final = "the collector deleted this file while it was being read; ask again"


class Logs:
    """Reads entries, as often as it is asked. Damage is reported and counted, and reading goes on.

    `stores` are collectors' folders. Only there does a Query skip anything. With `salvage`, what survives
    of an event that is cut short is read as well as reported.
    """

    def __init__(
        self,
        names: Sequence[str],
        console: Console,
        stores: Sequence[Folder] = (),
        kube_apiserver_store: Folder | None = None,
        salvage: bool = False,
    ) -> None:
        if not (names or stores) and sys.stdin.isatty():
            raise ConfigError("name a log to read, pipe one in, or give --cluster")
        found = find_files(names or ([] if stores else [STDIN]))
        self.stores = [*stores, *(each for each in found if not isinstance(each, InputFile))]
        self.kube_apiserver_store = _unless_empty(kube_apiserver_store or kube_apiserver_store_beside(found))
        self.damaged = 0
        self.cut_short = 0  # how many of the damaged lines are only torn off
        self._console = console
        self._files = [each for each in found if isinstance(each, InputFile)]
        self.has_only_stores = not self._files
        self._salvage = salvage
        self._damaged_lines: Counter[str] = Counter()  # of the files that are being read
        self._bytes_read = 0
        self._total_bytes = sum(file.size for file in self._files)

    def one_after_another(
        self, query: Query = EVERYTHING, on_live: Callable[[], None] | None = None
    ) -> Iterator[Entry]:
        """With `on_live`, pipes come last and side by side, and it is called if one is a live tail."""
        detector = TailDetector(on_live) if on_live else None
        parts = [self._read_store(store, query) for store in self.stores]
        parts += [self._read(file) for file in self._files if not (detector and file.is_pipe)]
        pipes = [self._read(file, detector) for file in self._files if detector and file.is_pipe]
        return chain(*parts, pipes[0] if len(pipes) == 1 else heapq.merge(*pipes, key=attrgetter("time")))

    def of_kube_apiserver(self, query: Query = EVERYTHING) -> Iterator[Entry]:
        """kube-apiserver's events, if the collector keeps them in a folder of their own."""
        if self.kube_apiserver_store:
            yield from self._read_store(self.kube_apiserver_store, query)

    @property
    def exit_status(self) -> int:
        return 1 if self.damaged else 0

    def _read(self, file: InputFile, detector: TailDetector | None = None) -> Iterator[Entry]:
        entry: Entry | None = None

        def read_chunk() -> bytes:
            self._console.flush()  # the read may block
            return raw.read(_READ_BYTES) or b""

        def watch_chunk(detector: TailDetector) -> bytes:
            if entry:
                detector.saw_event(age_seconds=time.time() - entry.time.timestamp())
            started = time.monotonic()
            detector.before_read(raw.fileno())
            chunk = read_chunk()
            detector.saw_bytes(len(chunk), waited_seconds=time.monotonic() - started)
            return chunk

        with reading(file.label), file.open() as raw:
            chunks = iter(partial(watch_chunk, detector) if detector else read_chunk, b"")
            for entry in self._decode(file.label, chunks, file.is_named):
                yield entry

    def _read_store(self, store: Folder, query: Query) -> Iterator[Entry]:
        with reading(str(store)):
            snapshot = Snapshot(store)
            excerpts = find_excerpts(store, snapshot.sizes, query)
            ranges = [excerpt.block for name in snapshot.sizes for excerpt in excerpts.get(name, ())]
            blocks = self._with_progress(store.read_many(ranges))
            self._total_bytes += sum(each.length for each in ranges)
            self._total_bytes += sum(size for name, size in snapshot.sizes.items() if name not in excerpts)
            for name in snapshot.sizes:
                label = f"{store}/{name}"
                if name in excerpts:
                    for excerpt in excerpts[name]:
                        yield from self._decode_excerpt(label, excerpt, next(blocks))
                    self._finish(label)
                else:
                    yield from self._decode(label, snapshot.chunks(name), is_named=False)

    def _decode(self, label: str, chunks: Iterable[bytes], is_named: bool) -> Iterator[Entry]:
        entry = None
        try:
            stream = _unpacking(self._with_progress(chunks))
            start = stream.peek(4)
            if problem := describe_foreign(start):
                if is_named:
                    raise ConfigError(f"{label} {problem}")
                self._report(label, 0, Damage(1, f"this file {problem}"))
                return
            pieces = iter(partial(stream.readline, _PIECE_BYTES), b"")
            for entry in decode_log(pieces, partial(self._report, label, 0), self._salvage):
                entry.source = label
                yield entry
            if start.strip() and not entry and not self._damaged_lines[label]:
                self._console.tell(f"{label} holds no audit events, only other messages")
        except (EOFError, zlib.error, gzip.BadGzipFile, BadFrame) as error:
            self._report_unreadable(label, f"the rest cannot be unpacked: {error}")
        except FileNotFoundError:
            self._report_unreadable(label, _GONE)
        finally:
            self._finish(label)

    def _decode_excerpt(self, label: str, excerpt: Excerpt, block: bytes) -> Iterator[Entry]:
        if not block:
            self._report_unreadable(label, _GONE)
        try:
            for first_line, lines in excerpt.runs(block):
                for entry in decode_log(lines, partial(self._report, label, first_line - 1), self._salvage):
                    entry.source = label
                    entry.line_number += first_line - 1
                    yield entry
        except BadFrame as error:
            self._report_unreadable(f"{label}:{excerpt.first_line}", f"a block cannot be unpacked: {error}")

    def _with_progress(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._bytes_read += len(chunk)
            if self.stores or len(chunk) >= _READ_BYTES // 4:  # not for the trickle from `tail -F`
                self._console.progress("reading", self._bytes_read, self._total_bytes)
            yield chunk

    def _report(self, label: str, lines_before: int, damage: Damage) -> None:
        self._damaged_lines[label] += 1
        self.damaged += 1
        self.cut_short += damage.problem == CUT_SHORT
        if self._damaged_lines[label] <= _MOST_REPORTS:
            self._console.tell(f"{label}:{lines_before + damage.line_number}: {damage.problem}")

    def _report_unreadable(self, place: str, problem: str) -> None:
        self.damaged += 1
        self._console.tell(f"{place}: {problem}")

    def _finish(self, label: str) -> None:
        if (unreported := self._damaged_lines.pop(label, 0) - _MOST_REPORTS) > 0:
            self._console.tell(f"{label}: {unreported:,} more damaged lines")


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turns a failure to read into a message for the user."""
    try:
        yield
    except BrokenPipeError:
        raise  # of the output
    except OSError as error:
        raise ConfigError(f"cannot read {label}: {error.strerror or error}") from None


def _unless_empty(store: Folder | None) -> Folder | None:
    with reading(str(store)):
        return store if store and any(logs_in(store).values()) else None


def _unpacking(chunks: Iterable[bytes]) -> "io.BufferedReader[_Chunks] | gzip.GzipFile":
    stream = io.BufferedReader(_Chunks(chunks), _READ_BYTES)
    start = stream.peek()
    if start.startswith(ZSTD_MAGIC):
        return io.BufferedReader(_Chunks(unpacked(iter(stream.read1, b""))), _READ_BYTES)
    return gzip.GzipFile(fileobj=stream) if start.startswith(_GZIP_MAGIC) else stream


class _Chunks(io.RawIOBase):
    """Chunks of bytes as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
