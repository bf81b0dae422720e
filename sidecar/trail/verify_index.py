"""The chained lines of a trail, put into runs and into order, however they were mixed or repeated."""

import base64
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Final, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from sidecar.audit.annotations import CHAIN, OWN_EVENT, POD, REPLACED, SEAL
from sidecar.audit.chain import digest, link_of, parse_link, signed_message, without_seal
from sidecar.trail.entry import Entry

_OPENING: Final = b'{"kind":"Event","apiVersion":"audit.k8s.io/v1","level":'


class ChainedLine(NamedTuple):
    number: int
    previous_digest: str
    digest: str
    time: float
    place: str
    sealed: bool = False  # it is one of the sidecar's own events, and its seal holds


class Replacement(NamedTuple):
    """What the sidecar says of a line that its receiver refused."""

    original: ChainedLine
    substitute_digest: str


@dataclass
class RecordedRun:
    """What one process wrote to one backend."""

    id: int
    chain: str
    number: int
    pod: str
    reencoded: bool = True  # until a line is seen that is laid out as the sidecar writes it
    own_events: dict[int, Entry] = field(default_factory=dict)  # by their numbers, without checkpoints
    broken_seals: dict[str, list[str]] = field(default_factory=dict)  # what is wrong, and the places


class TrailIndex:
    """Keeps the lines in a database, so that memory does not grow with them. `keys` go by their IDs."""

    def __init__(
        self, database: sqlite3.Connection, keys: dict[str, Ed25519PublicKey], *, gaps_only: bool
    ) -> None:
        self.has_keys = bool(keys)
        self.unchained: dict[str, tuple[str, int]] = {}  # for each file, the first place and the count
        self.replacements: dict[tuple[str, int], dict[int, Replacement]] = {}  # by chain and run, then number
        self._database, self._keys, self._gaps_only = database, keys, gaps_only
        self._runs: dict[tuple[str, int], RecordedRun] = {}
        database.execute("CREATE TABLE lines (run, number, previous, digest, time, place, sealed)")

    def add_all(self, entries: Iterable[Entry]) -> None:
        rows = filter(None, map(self._row, entries))
        self._database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._database.execute("CREATE INDEX in_order ON lines (run, number)")

    def runs(self) -> list[RecordedRun]:
        return [self._runs[key] for key in sorted(self._runs)]

    def versions(self, run: RecordedRun) -> Iterator[list[ChainedLine]]:
        """For each number that is present, in order, the different lines that claim it."""
        rows = self._database.execute(
            "SELECT number, previous, digest, time, place, sealed FROM lines WHERE run = ? ORDER BY number",
            [run.id],
        )
        for _, claims in groupby(map(ChainedLine._make, rows), itemgetter(0)):
            yield list({line.digest: line for line in claims}.values())

    def _row(self, entry: Entry) -> tuple[object, ...] | None:
        annotations, line = entry.annotations, entry.original
        link = parse_link(annotations.get(CHAIN, ""))
        if not link:
            # The probe tests a receiver from outside the spool, and describes no request.
            if annotations.get(OWN_EVENT) != "probe" or entry.verb != "probe" or entry.object_ref:
                place, events = self.unchained.get(entry.source, (entry.place, 0))
                self.unchained[entry.source] = place, events + 1
            return None
        run = self._runs.get((link.chain, link.run))
        if not run:
            run = RecordedRun(len(self._runs), link.chain, link.run, annotations.get(POD, ""))
            self._runs[link.chain, link.run] = run
        if run.reencoded and not self._gaps_only and line.startswith(_OPENING) and link_of(line):
            run.reencoded = False
        sealed = OWN_EVENT in annotations and self._add_own_event(run, link.number, entry)
        return (
            run.id,
            link.number,
            link.previous_digest,
            digest(line),
            entry.time.timestamp(),
            entry.place,
            sealed,
        )

    def _add_own_event(self, run: RecordedRun, number: int, entry: Entry) -> bool:
        """Whether its seal holds. If not, the run fails, so what the event says can do no harm."""
        if fault := self._fault_in_seal(entry):
            run.broken_seals.setdefault(fault, []).append(entry.place)
        if entry.annotations[OWN_EVENT] != "checkpoint":
            run.own_events.setdefault(number, entry)
        for replacement in entry.annotations.get(REPLACED, "").split():
            text, original, substitute = [*replacement.split("/"), "", ""][:3]
            if (link := parse_link(text)) and link.chain == run.chain:
                line = ChainedLine(
                    link.number, link.previous_digest, original, entry.time.timestamp(), entry.place
                )
                self.replacements.setdefault((link.chain, link.run), {})[link.number] = Replacement(
                    line, substitute
                )
        return not fault

    def _fault_in_seal(self, entry: Entry) -> str:
        seal = entry.annotations.get(SEAL, "")
        key, unsealed, signature = [*seal.split(":"), "", ""][:3]
        if digest(without_seal(entry.original, seal)) != unsealed:
            return "an event of the sidecar's own was changed"
        if not self._keys:
            return ""
        if key not in self._keys:
            return f"signed with key {key}, which is not the key given ({', '.join(self._keys)})"
        try:
            raw = base64.b64decode(signature)
            self._keys[key].verify(raw, signed_message(unsealed))
        except (ValueError, InvalidSignature):
            raw = b""
        # Nothing covers the text of a run's last seal, so only its one right spelling is accepted.
        intact = raw and seal == f"{key}:{unsealed}:{base64.b64encode(raw).decode()}"
        return "" if intact else "the signature is not valid"
