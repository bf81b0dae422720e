"""Room on disk for what would not fit in memory: a database in a private file that has no name."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Final

from sidecar.support.errors import ConfigError

_CACHE_KIB = 32 * 1024
_DISK_ERRORS: Final = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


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
        raise ConfigError(f"cannot keep temporary data ({error}); set TMPDIR to a folder with room") from None
