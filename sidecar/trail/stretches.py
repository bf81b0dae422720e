"""The chained lines of some logs, put into runs and into order, however they were mixed or repeated.

Lines that follow one another both in the input and in their chain make a stretch, within which nothing is
left to check. So a log in order costs one hash for each line, and only the ends of stretches are sorted.
"""

import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from sidecar.audit.annotations import CHAIN, OWN_EVENT, POD, PUBLIC_KEY, REPLACED, SEAL
from sidecar.audit.chain import Link, Replacement, digest, is_sealed, link_of, parse_link, parse_replacements
from sidecar.trail.entry import Entry

_OPENING: Final = b'{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":'


class Mark(NamedTuple):
    """A line of a run."""

    number: int
    time: float
    place: str


@dataclass
class Stretch:
    first: Mark
    last: Mark
    previous_digest: str  # that its first line names
    last_digest: str
    hashes: "array[int]"  # one for each line, keyed by a secret of this process, to compare repeats


@dataclass
class Run:
    """What one process wrote to one backend."""

    id: int
    chain: str
    number: int
    pod: str
    source: str
    reencoded: bool = True  # until a line is seen that is laid out as the sidecar writes it
    key_id: str = ""
    names_key: bool = False  # release 0.2.0 does not, and writes no checkpoints while it is idle
    seals: dict[int, float] = field(default_factory=dict)  # the time of each sound own event, by its number
    own_events: dict[int, Entry] = field(default_factory=dict)  # the same, without checkpoints
    broken_seals: list[str] = field(default_factory=list)  # their places
    replacements: dict[int, Replacement] = field(default_factory=dict)


class _Growing:
    """The stretch that a run's latest line belongs to."""

    def __init__(self, run: Run, link: Link, first: Entry, is_exact: bool) -> None:
        self.run, self.link, self.first, self.last, self.is_exact = run, link, first, first, is_exact
        self.prefix = first.annotations[CHAIN].rsplit(":", 2)[0]
        self.next_number, self.next_link, self.last_digest = link.number, "", ""
        self.hashes = array("q")


class Stretches:
    """`keys` are public keys in base64, by their IDs. With `gaps_only`, every line counts as re-encoded."""

    def __init__(self, database: sqlite3.Connection, keys: Mapping[str, str], *, gaps_only: bool) -> None:
        self.unchained: dict[str, tuple[str, int]] = {}  # for each file, the first place and the count
        self._database, self._keys, self._gaps_only = database, keys, gaps_only
        self._runs: dict[tuple[str, int], Run] = {}
        self._growing: dict[int, _Growing] = {}  # by run
        self._awaited: dict[str, _Growing] = {}  # the same, by the link of the line that would go on
        database.execute(
            "CREATE TABLE stretches (run, first, start, first_place, last, end, last_place, previous, digest,"
            " hashes)"
        )

    def add_all(self, entries: Iterable[Entry]) -> None:
        awaited = self._awaited
        for entry in entries:
            growing = awaited.pop(entry.annotations.get(CHAIN, ""), None) or self._stretch_for(entry)
            if not growing:
                continue
            growing.last, growing.last_digest = entry, digest(entry.original)
            growing.hashes.append(hash(growing.last_digest))
            growing.next_number += 1
            growing.next_link = f"{growing.prefix}:{growing.next_number}:{growing.last_digest}"
            awaited[growing.next_link] = growing
            if OWN_EVENT in entry.annotations:
                self._add_own_event(growing.run, growing.next_number - 1, entry)
        for growing in self._growing.values():
            self._store(growing)
        self._database.execute("CREATE INDEX in_order ON stretches (run, first, last DESC)")

    def runs(self) -> list[Run]:
        return [self._runs[key] for key in sorted(self._runs)]

    def of(self, run: Run) -> Iterator[Stretch]:
        """By their first lines. They may overlap."""
        query = "SELECT * FROM stretches WHERE run = ? ORDER BY first, last DESC"
        for row in self._database.execute(query, [run.id]):
            yield Stretch(Mark(*row[1:4]), Mark(*row[4:7]), row[7], row[8], array("q", row[9]))

    def _stretch_for(self, entry: Entry) -> _Growing | None:
        """For a line that no stretch awaits. None if it is in no chain."""
        annotations, line = entry.annotations, entry.original
        link = parse_link(annotations.get(CHAIN, ""))
        if not link:
            # The probe tests a receiver from outside the spool, and describes no request.
            if annotations.get(OWN_EVENT) != "probe" or entry.verb != "probe" or entry.object_ref:
                place, events = self.unchained.get(entry.source, (entry.place, 0))
                self.unchained[entry.source] = place, events + 1
            return None
        new_run = Run(len(self._runs), link.chain, link.run, annotations.get(POD, ""), entry.source)
        run = self._runs.setdefault((link.chain, link.run), new_run)
        is_exact = not self._gaps_only and line.startswith(_OPENING) and bool(link_of(line))
        run.reencoded &= not is_exact
        if growing := self._growing.get(run.id):
            self._awaited.pop(growing.next_link, None)
            if link.number == growing.next_number and not (is_exact or growing.is_exact):
                return growing
            self._store(growing)
        self._growing[run.id] = _Growing(run, link, entry, is_exact)
        return self._growing[run.id]

    def _store(self, growing: _Growing) -> None:
        first, last = growing.first, growing.last
        self._database.execute(
            "INSERT INTO stretches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                growing.run.id,
                *(growing.link.number, first.time.timestamp(), first.place),
                *(growing.next_number - 1, last.time.timestamp(), last.place),
                *(growing.link.previous_digest, growing.last_digest, growing.hashes.tobytes()),
            ),
        )

    def _add_own_event(self, run: Run, number: int, entry: Entry) -> None:
        annotations = entry.annotations
        seal = annotations.get(SEAL, "")
        key_id = seal.partition(":")[0]
        key = self._keys.get(key_id) or annotations.get(PUBLIC_KEY, "")
        run.key_id = run.key_id or key_id
        if key_id != run.key_id or not is_sealed(entry.original, seal, key):
            run.broken_seals.append(entry.place)  # unless the run is re-encoded, it fails whatever this says
        else:
            run.pod = annotations.get(POD, "")
        run.names_key |= PUBLIC_KEY in annotations
        run.seals[number] = entry.time.timestamp()
        if annotations[OWN_EVENT] != "checkpoint":
            run.own_events[number] = entry
        for each in parse_replacements(annotations.get(REPLACED, "")):
            if each.link.chain == run.chain and (refused_in := self._runs.get((run.chain, each.link.run))):
                refused_in.replacements[each.link.number] = each
