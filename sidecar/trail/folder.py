"""A folder of stored events that can be listed, and read in ranges."""

import os
from pathlib import Path
from typing import Protocol


class Folder(Protocol):
    """A collector's log folder, or a copy of it. Both methods raise OSError."""

    def sizes(self) -> dict[str, int]:
        """The size of each file, by its path within the folder. Hidden files are left out."""

    def read(self, name: str, start: int, length: int) -> bytes:
        """Fewer than `length` bytes only at the end of the file."""


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __str__(self) -> str:
        return str(self._path)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for directory, subdirectories, names in os.walk(self._path):
            subdirectories[:] = filter(_is_visible, subdirectories)
            for name in filter(_is_visible, names):
                file = Path(directory, name)
                try:
                    sizes[file.relative_to(self._path).as_posix()] = file.stat().st_size
                except FileNotFoundError:
                    continue  # retention has just deleted it
        return sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        with (self._path / name).open("rb") as file:
            file.seek(start)
            return file.read(length)


def _is_visible(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(".partial") or name == "lost+found")
