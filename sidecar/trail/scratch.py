"""Room on disk for what would not fit in memory: a database in a private file with no name."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Final

from sidecar.support.errors import ConfigError

_CACHE_KIB = 4 * 1024
_DISK_ERRORS: Final = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
_ROWS_AT_ONCE: Final = 16  # which halves the cost of inserting one
_LARGE_BYTES: Final = 64 * 1024

# Otherwise sqlite3 searches in vain for an adapter each time, which takes as long as inserting the row.
sqlite3.register_adapter(bytes, bytes)


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database that stays in memory until it outgrows its cache."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(
                f"PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}"
            )
            yield database
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(_DISK_ERRORS):
            raise
        raise no_room(error) from None


class SortedTable:
    """Rows that are added in any order, and then read once in `order`. Ties stay as they were added.

    Only the last column may hold large values.
    """

    def __init__(self, database: sqlite3.Connection, name: str, columns: str, order: str) -> None:
        database.execute(f"CREATE TABLE {name} ({columns})")
        self._database, self._name, self._order = database, name, order
        self._width = len(columns.split(","))
        self._pending: list[object] = []
        self.count = 0

    def add(self, *row: object) -> None:
        self._pending += row
        self.count += 1
        last = row[-1]
        if self.count % _ROWS_AT_ONCE == 0 or (isinstance(last, (str, bytes)) and len(last) > _LARGE_BYTES):
            self._insert()

    def select(self, columns: str) -> Iterator[Any]:
        if self._pending:
            self._insert()
        # Without an index, SQLite would move whole rows about while it sorts.
        self._database.execute(f"CREATE INDEX {self._name}_in_order ON {self._name} ({self._order})")
        return self._database.execute(f"SELECT {columns} FROM {self._name} ORDER BY {self._order}, rowid")

    def _insert(self) -> None:
        rows = ["(?" + ",?" * (self._width - 1) + ")"] * (len(self._pending) // self._width)
        self._database.execute(f"INSERT INTO {self._name} VALUES {','.join(rows)}", self._pending)
        self._pending = []


def no_room(cause: object) -> ConfigError:
    return ConfigError(f"cannot keep temporary data ({cause}); set TMPDIR to a folder with room")
