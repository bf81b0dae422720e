"""The logs that a command was given: files, folders, standard input, or a collector's store."""

import heapq
import io
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Final

from sidecar.support.errors import ConfigError
from sidecar.trail.blocks import ZSTD_MAGIC, BadFrame, Excerpt, find_excerpts, unpacked
from sidecar.trail.console import Console
from sidecar.trail.decoding import LogDecoder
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

# The entries of one chunk after another. Each must be used up before the next is asked for.
_Portions = Iterator[Iterator[Entry]]
_flat: Final = chain.from_iterable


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
        pipes = [_flat(self._read(file, detector)) for file in self._files if detector and file.is_pipe]
        return chain(*map(_flat, parts), heapq.merge(*pipes, key=attrgetter("time")))

    def of_kube_apiserver(self, query: Query = EVERYTHING) -> Iterator[Entry]:
        """kube-apiserver's events, if the collector keeps them in a folder of their own."""
        return _flat(self._read_store(self.kube_apiserver_store, query) if self.kube_apiserver_store else ())

    @property
    def exit_status(self) -> int:
        return 1 if self.damaged else 0

    def _read(self, file: InputFile, detector: TailDetector | None = None) -> _Portions:
        def read_chunk() -> bytes:
            self._console.flush()  # the read may block
            return raw.read(_READ_BYTES) or b""

        def watch_chunk(detector: TailDetector) -> bytes:
            if decoder.last_entry:
                detector.saw_event(age_seconds=time.time() - decoder.last_entry.time.timestamp())
            started = time.monotonic()
            detector.before_read(raw.fileno())
            chunk = read_chunk()
            detector.saw_bytes(len(chunk), waited_seconds=time.monotonic() - started)
            return chunk

        decoder = self._decoder(file.label)
        with reading(file.label), file.open() as raw:
            chunks = iter(partial(watch_chunk, detector) if detector else read_chunk, b"")
            yield from self._decode(decoder, chunks, file.is_named)

    def _read_store(self, store: Folder, query: Query) -> _Portions:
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
                    yield from self._decode(self._decoder(label), snapshot.chunks(name), is_named=False)

    def _decoder(self, label: str, first_line: int = 1) -> LogDecoder:
        return LogDecoder(partial(self._report, label), self._salvage, label, first_line)

    def _decode(self, decoder: LogDecoder, chunks: Iterable[bytes], is_named: bool) -> _Portions:
        label = decoder.source
        try:
            start, chunks = _peek(self._with_progress(chunks))
            if start.startswith((ZSTD_MAGIC, _GZIP_MAGIC)):
                start, chunks = _peek(unpacked(chunks, is_gzip=start.startswith(_GZIP_MAGIC)))
            if problem := describe_foreign(start):
                if is_named:
                    raise ConfigError(f"{label} {problem}")
                self._report(label, Damage(1, f"this file {problem}"))
                return
            yield from map(decoder.decode, _in_lines(chunks))
            yield decoder.finish()
            if start.strip() and not decoder.last_entry and not self._damaged_lines[label]:
                self._console.tell(f"{label} holds no audit events, only other messages")
        except BadFrame as error:
            self._report_unreadable(label, f"the rest cannot be unpacked: {error}")
        except FileNotFoundError:
            self._report_unreadable(label, _GONE)
        finally:
            self._finish(label)

    def _decode_excerpt(self, label: str, excerpt: Excerpt, block: bytes) -> _Portions:
        if not block:
            self._report_unreadable(label, _GONE)
        try:
            for first_line, lines in excerpt.runs(block):
                decoder = self._decoder(label, first_line)
                yield chain(decoder.decode(lines), decoder.finish())
        except BadFrame as error:
            self._report_unreadable(f"{label}:{excerpt.first_line}", f"a block cannot be unpacked: {error}")

    def _with_progress(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._bytes_read += len(chunk)
            if self.stores or len(chunk) >= _READ_BYTES // 4:  # not for the trickle from `tail -F`
                self._console.progress("reading", self._bytes_read, self._total_bytes)
            yield chunk

    def _report(self, label: str, damage: Damage) -> None:
        self._damaged_lines[label] += 1
        self.damaged += 1
        self.cut_short += damage.problem == CUT_SHORT
        if self._damaged_lines[label] <= _MOST_REPORTS:
            self._console.tell(f"{label}:{damage.line_number}: {damage.problem}")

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


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first chunk that is not empty, and all of them."""
    first = next(filter(None, chunks), b"")
    return first, chain([first], chunks)


def _in_lines(chunks: Iterable[bytes]) -> Iterator[Iterable[bytes]]:
    """The lines that each chunk completes. One that is longer than _PIECE_BYTES comes in pieces."""
    held = bytearray()
    for chunk in chunks:
        if end := chunk.rfind(b"\n") + 1 or (len(chunk) if len(held) > _PIECE_BYTES else 0):
            yield io.BytesIO(b"".join((held, memoryview(chunk)[:end])))
            held.clear()
        held += chunk[end:]
    yield io.BytesIO(held)
