"""Batches on disk while their events wait in the join, so that a kill loses none of them.

Each is a file of JSON lines in `held-v1/`, named by a number that grows. Every method blocks on the disk.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final

from sidecar.support.files import ensure_file
from sidecar.trail.decoding import decode_log
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)


class HeldBatches:
    def __init__(self, parent: Path) -> None:
        self._directory = parent / "held-v1"
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        for unfinished in self._directory.glob(".*"):
            unfinished.unlink()
        self._inherited = sorted(self._directory.glob("[0-9]*.jsonl"))
        self._number = int(self._inherited[-1].stem) if self._inherited else 0

    def inherited(self) -> Iterator[tuple[str, list[Entry]]]:
        """The name and the events of each batch that an earlier process left."""
        for path in self._inherited:
            with path.open("rb") as file:
                yield path.name, list(decode_log(file, partial(log.error, "%s is damaged: %s", path)))

    def write(self, entries: Sequence[Entry]) -> str:
        """Returns the batch's name once it is synced. After an OSError, the next write reuses its room."""
        name = f"{self._number + 1:020d}.jsonl"
        ensure_file(self._directory / name, b"".join(entry.original for entry in entries), 0o600)
        directory = os.open(self._directory, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
        self._number += 1
        return name

    def delete(self, names: Sequence[str]) -> None:
        try:
            for name in names:
                (self._directory / name).unlink(missing_ok=True)
        except OSError as error:
            log.warning("a restart will forward some events again: %s", error)
