"""Logs in a form that can be asked many questions quickly.

A collector's closed files have an index already. All other events are copied once into that same format.
"""

import io
import os
import tempfile
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from math import isfinite
from typing import Final, NamedTuple

from sidecar.audit.request_info import WRITE_VERBS
from sidecar.history.source import Source
from sidecar.trail.blocks import SUFFIX, BlockWriter, read_indexes, unpacked
from sidecar.trail.bodies import DryRun, dry_run
from sidecar.trail.console import Console
from sidecar.trail.decoding import decode_log
from sidecar.trail.digests import Series
from sidecar.trail.entry import Entry
from sidecar.trail.folder import Folder, Range
from sidecar.trail.index import Query
from sidecar.trail.reader import Logs
from sidecar.trail.scratch import no_room

_FILE_BYTES: Final = 32 << 20
_NO_INDEXED_EVENT: Final = Query(since=datetime(9000, 1, 1, tzinfo=UTC))


class Portion(NamedTuple):
    """One block of events, as the index describes it."""

    latest: float
    earliest: float
    events: int
    holds_changes: bool
    folder: Folder
    place: Range

    @property
    def seconds(self) -> float:
        return self.latest - self.earliest


def entries_in(portions: Sequence[Portion]) -> Iterator[Entry]:
    for folder in {each.folder for each in portions}:
        places = [each.place for each in portions if each.folder is folder]
        for packed in folder.read_many(places):
            yield from decode_log(io.BytesIO(b"".join(unpacked([packed]))), lambda _: None)


def is_change(entry: Entry) -> bool:
    return entry.verb in WRITE_VERBS and not entry.is_refused and dry_run(entry) is not DryRun.YES


class Catalog:
    """The logs as they were when this was made."""

    def __init__(self, logs: Logs, console: Console) -> None:
        self.made_at = time.monotonic()
        self._console = console
        source = Source(logs, console)
        # In this order, a file that is closed meanwhile gives repeats and no hole.
        self._folders: list[Folder] = [_IndexedFolder(source.read([_NO_INDEXED_EVENT]), None)]
        self._folders += [_IndexedFolder((), store) for store in logs.stores]
        front = logs.kube_apiserver_store
        self._front = front and _IndexedFolder(logs.of_kube_apiserver(_NO_INDEXED_EVENT), front)
        self.gaps = source.gaps()
        self.portions = sorted(self._portions(), key=lambda each: each.latest, reverse=True)
        self.first = min((each.earliest for each in self.portions), default=time.time())
        self.last = self.portions[0].latest if self.portions else self.first

    def source(self) -> Source:
        return Source(Logs([], self._console, self._folders, self._front), self._console, gaps=self.gaps)

    def _portions(self) -> Iterator[Portion]:
        for folder in self._folders:
            for name, index in read_indexes(folder, folder.sizes()).items():
                holds_changes = not name.startswith(Series.READS)
                for number, block in enumerate(index.blocks):
                    if isfinite(block.earliest):
                        place = index.block_range(number)
                        yield Portion(block.latest, block.earliest, block.lines, holds_changes, folder, place)


class _IndexedFolder(Folder):
    """The indexed files of `store`, and `entries` in more of them, all in one scratch file."""

    def __init__(self, entries: Iterable[Entry], store: Folder | None) -> None:
        self._store = store
        self._copies: dict[str, tuple[int, int]] = {}  # the start and size of each
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as `self`
        weakref.finalize(self, self._file.close)
        lines: dict[Series, list[bytes]] = {Series.CHANGES: [], Series.READS: []}
        held_bytes = 0
        for entry in entries:
            lines[Series.CHANGES if is_change(entry) else Series.READS].append(entry.line)
            held_bytes += len(entry.line)
            if held_bytes > _FILE_BYTES:
                self._copy(lines)
                held_bytes = 0
        self._copy(lines)
        sizes = store.sizes() if store else {}
        self._sizes = {name: sizes[name] for name in read_indexes(store, sizes)} if store else {}
        self._sizes |= {name: size for name, (_, size) in self._copies.items()}

    def __str__(self) -> str:
        return str(self._store or "the copy")

    def sizes(self) -> dict[str, int]:
        return self._sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        if self._store and name not in self._copies:
            return self._store.read(name, start, length)
        offset, size = self._copies[name]
        return os.pread(self._file.fileno(), min(length, size - start), offset + start)

    def read_many(self, ranges: Iterable[Range]) -> Iterator[bytes]:
        ranges = list(ranges)
        stored = [each for each in ranges if each.name not in self._copies]
        fetched = self._store.read_many(stored) if self._store else iter(())
        for each in ranges:
            yield self.read(*each) if each.name in self._copies else next(fetched)

    def _copy(self, lines: dict[Series, list[bytes]]) -> None:
        """Empties each list into a file."""
        for series, own_lines in lines.items():
            start, writer = self._file.tell(), BlockWriter(self._file)
            try:
                for line in own_lines:
                    writer.add(line)
                writer.finish()
                self._file.flush()
            except OSError as error:
                raise no_room(error.strerror) from None
            own_lines.clear()
            self._copies[f"{series}-copy-{len(self._copies)}{SUFFIX}"] = start, self._file.tell() - start
