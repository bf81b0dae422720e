"""Sums of events and bytes by level, user, verb and resource, which move to disk when they are many."""

import sqlite3
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from sidecar.trail.entry import Entry

DIMENSIONS: Final = ("level", "user", "verb", "resource")

_KEYS_IN_MEMORY = 20_000
_LONGEST_KEY: Final = 512  # callers choose the paths that stand for a resource

# A value for each of DIMENSIONS.
TallyKey = tuple[str, ...]


def tally_key(entry: Entry) -> TallyKey:
    return entry.level, entry.user.username, entry.verb, entry.resource[:_LONGEST_KEY]


class Volume(Struct):
    events: int = 0
    bytes: int = 0

    def add(self, size: int) -> None:
        self.events += 1
        self.bytes += size


class VolumeTally:
    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        self._database, self._table = database, table
        self._recent: dict[TallyKey, Volume] = {}
        database.execute(f"CREATE TABLE {table} ({', '.join(DIMENSIONS)}, events, bytes)")

    def add(self, key: TallyKey, size: int) -> None:
        volume = self._recent.get(key)
        if volume is None:
            if len(self._recent) == _KEYS_IN_MEMORY:
                self._spill()
            volume = self._recent[key] = Volume()
        volume.add(size)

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
