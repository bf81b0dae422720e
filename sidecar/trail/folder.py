"""A folder of stored events that can be listed, and read in ranges."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol


class Range(NamedTuple):
    name: str
    start: int
    length: int


class Folder(Protocol):
    """A collector's log folder, or a copy of it. A method that fails raises OSError."""

    def sizes(self) -> dict[str, int]:
        """The size of each file, by its path within the folder. Hidden files are left out."""

    def read(self, name: str, start: int, length: int) -> bytes:
        """Fewer than `length` bytes only at the end of the file."""

    def read_many(self, ranges: Iterable[Range]) -> Iterator[bytes]:
        """As `read`, in as few round trips as may be. A file that has gone gives no bytes."""
        for each in ranges:
            try:
                yield self.read(*each)
            except FileNotFoundError:
                yield b""


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for directory, subdirectories, names in os.walk(self.path):
            subdirectories[:] = filter(is_visible, subdirectories)
            for name in filter(is_visible, names):
                file = Path(directory, name)
                try:
                    sizes[file.relative_to(self.path).as_posix()] = file.stat().st_size
                except FileNotFoundError:
                    continue  # retention has just deleted it
        return sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        with (self.path / name).open("rb") as file:
            file.seek(start)
            return file.read(length)


def is_visible(name: str) -> bool:
    """Whether a file or folder of this name may hold events. Keys and unfinished files have other names."""
    return not (name[:1] in ("", ".") or name.endswith(".partial") or name == "lost+found")
