"""Sums of events and bytes by level, user, verb and resource, which move to disk when they are many."""

import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Final

from sidecar.trail.entry import LONGEST_RESOURCE, Entry

DIMENSIONS: Final = ("level", "user", "verb", "resource")

_KEYS_IN_MEMORY = 20_000
_IDENTITIES_IN_MEMORY = 200_000


class Volume:
    def __init__(self, events: int = 0, size: int = 0) -> None:
        self.events, self.bytes = events, size

    def add(self, size: int) -> None:
        self.events += 1
        self.bytes += size


class VolumeTally:
    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        self._database, self._table = database, table
        self._recent: dict[tuple[str, ...], Volume] = {}  # by a value for each of DIMENSIONS
        database.execute(f"CREATE TABLE {table} ({', '.join(DIMENSIONS)}, events, bytes)")

    def add(self, entry: Entry) -> None:
        key: tuple[str, ...] = entry.level, entry.user.username, entry.verb, entry.resource[:LONGEST_RESOURCE]
        volume = self._recent.get(key)
        if volume is None:
            if len(self._recent) == _KEYS_IN_MEMORY:
                self._spill()
            volume = self._recent[key] = Volume()
        volume.add(len(entry.line))

    def total(self) -> Volume:
        self._spill()
        events, size = self._database.execute(f"SELECT sum(events), sum(bytes) FROM {self._table}").fetchone()
        return Volume(events or 0, size or 0)

    def largest(self, *dimensions: str, by: str, limit: int) -> Iterator[tuple[dict[str, str], Volume]]:
        """The sums over some of DIMENSIONS, ordered `by` "events" or "bytes". A limit of 0 is no limit."""
        self._spill()
        columns = ", ".join(dimensions)
        query = (
            f"SELECT {columns}, sum(events), sum(bytes) FROM {self._table}"
            f" GROUP BY {columns} ORDER BY sum({by}) DESC, {columns} LIMIT ?"
        )
        for *values, events, size in self._database.execute(query, (limit or -1,)):
            yield dict(zip(dimensions, values, strict=True)), Volume(events, size)

    def _spill(self) -> None:
        rows = ((*key, volume.events, volume.bytes) for key, volume in self._recent.items())
        self._database.executemany(f"INSERT INTO {self._table} VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._recent.clear()


class UniqueRequests:
    """The requests in a log, each once. Remembering each costs less than sorting them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.first, self.last = datetime.max.replace(tzinfo=UTC), datetime.min.replace(tzinfo=UTC)

    def among(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        execute = self._database.execute
        execute("CREATE TABLE seen (identity INTEGER PRIMARY KEY)")
        look_up = "SELECT 1 FROM seen WHERE identity = ?"
        recent: set[int] = set()
        stored_until = self.last  # a repeat has the time of its original, so a later event needs no look-up
        for entry in entries:
            identity, time = entry.identity, entry.time
            if not entry.is_request or identity in recent:
                continue
            if time <= stored_until and execute(look_up, (identity,)).fetchone():
                continue
            self.first, self.last = min(self.first, time), max(self.last, time)
            recent.add(identity)
            if len(recent) == _IDENTITIES_IN_MEMORY:
                self._database.executemany("INSERT INTO seen VALUES (?)", zip(sorted(recent)))
                recent, stored_until = set(), self.last
            yield entry
