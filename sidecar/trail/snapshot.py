"""The files of a collector's folder as they were at one moment, although the collector goes on writing."""

from collections.abc import Iterator
from typing import Final

from sidecar.trail.blocks import SUFFIX
from sidecar.trail.closed_files import stamp_in
from sidecar.trail.folder import Folder, Range

DIGESTS: Final = "digests"

_CHUNK_BYTES: Final = 256 * 1024
_ATTEMPTS: Final = 5


class Snapshot:
    """Closed files never change, so only the open file and the one that is being closed are copied."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        for _ in range(_ATTEMPTS):
            listed = logs_in(folder)
            plain = sorted((name for name in listed if not name.endswith(SUFFIX)), key=_age)
            self.sizes = _without_second_copies(listed, plain)
            self._copies = {name: self._whole_lines(name) for name in plain[-2:] if name[-3:] != ".gz"}
            if logs_in(folder).keys() == listed.keys():
                return
        raise OSError(0, "its files change faster than they can be read")

    def chunks(self, name: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if the collector has deleted the file since."""
        if name in self._copies:
            yield self._copies[name]
            return
        size, read = self.sizes[name], 0
        for chunk in self._folder.read_many(_ranges(name, size)):
            read += len(chunk)
            yield chunk
        if read < size:
            raise FileNotFoundError

    def _whole_lines(self, name: str) -> bytes:
        """Leaves out a last line that is still being written."""
        data = b"".join(self._folder.read_many(_ranges(name, self.sizes[name])))
        return data[: data.rfind(b"\n") + 1]


def logs_in(folder: Folder) -> dict[str, int]:
    """The size of each file of events, oldest first."""
    sizes = folder.sizes()
    return {name: sizes[name] for name in sorted(sizes, key=_age) if not name.startswith(f"{DIGESTS}/")}


def _without_second_copies(sizes: dict[str, int], plain: list[str]) -> dict[str, int]:
    """A plain file is deleted only after all the closed files that are made of it have appeared."""
    being_closed = set(map(stamp_in, plain)) - {""}
    return {
        name: size
        for name, size in sizes.items()
        if not (name.endswith(SUFFIX) and stamp_in(name) in being_closed)
    }


def _age(name: str) -> tuple[bool, str, str]:
    """Sorts the oldest file first, and the open one last."""
    closed_at = stamp_in(name)
    return not closed_at, closed_at, name


def _ranges(name: str, size: int) -> Iterator[Range]:
    return (Range(name, start, min(_CHUNK_BYTES, size - start)) for start in range(0, size, _CHUNK_BYTES))
