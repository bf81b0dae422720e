"""Room on disk for what would not fit in memory: private files that have no name."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Final

from sidecar.support.errors import ConfigError

_CACHE_KIB = 32 * 1024
_DISK_ERRORS: Final = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


def no_room(cause: object) -> ConfigError:
    return ConfigError(f"cannot keep temporary data ({cause}); set TMPDIR to a folder with room")


def scratch_file() -> IO[bytes]:
    """In the folder that SQLite would choose. /tmp comes last, since it is often kept in memory."""
    import tempfile  # slow to import, and most logs are too small to need it

    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile(dir="/var/tmp" if on_disk else None)


@contextmanager
def scratch_database() -> Iterator[sqlite3.Connection]:
    """A database that stays in memory until it outgrows its cache."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}")
            yield database
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(_DISK_ERRORS):
            raise
        raise no_room(error) from None
