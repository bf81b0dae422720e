"""Which files a command's arguments stand for, and which of them cannot be logs."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import Final, NamedTuple

from sidecar.support.errors import ConfigError
from sidecar.trail.folder import Folder, LocalFolder, is_visible
from sidecar.trail.remote import KUBE_APISERVER
from sidecar.trail.snapshot import DIGESTS

STDIN: Final = "-"

_FOREIGN: Final = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 text; save it as UTF-8",
    (b"PK\x03\x04",): "is a zip archive; unpack it first",
    (b"\xfd7zXZ", b"BZh"): "is compressed, but not with gzip or zstd; unpack it first",
    (b"PAR1", b"Obj\x01"): "is Parquet or Avro; export it as JSON",
}


class InputFile(NamedTuple):
    name: str
    size: int
    is_pipe: bool
    is_named: bool  # by the user, and not just found in a folder

    @property
    def label(self) -> str:
        return "standard input" if self.name == STDIN else self.name

    def open(self) -> io.FileIO:
        try:
            return io.FileIO(0, closefd=False) if self.name == STDIN else io.FileIO(self.name)
        except OSError as error:
            raise ConfigError(f"cannot read {self.label}: {error.strerror}") from None


def find_files(names: Sequence[str]) -> list[InputFile | Folder]:
    """Each file once, however many names or links lead to it. A collector's folder is kept as a whole."""
    found: dict[tuple[int, int], InputFile | Folder] = {}
    try:
        for name in names:
            paths = list(_files_under(name, set())) if name != STDIN and os.path.isdir(name) else [name]
            if not paths:
                raise ConfigError(f"{name} holds no files")
            for path in paths:
                status = os.fstat(0) if path == STDIN else os.stat(path)
                file = InputFile(path, status.st_size, not S_ISREG(status.st_mode), is_named=path == name)
                place = status.st_dev, status.st_ino
                found.setdefault(place, LocalFolder(Path(path)) if S_ISDIR(status.st_mode) else file)
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename or 'standard input'}: {error.strerror}") from None
    return list(found.values())


def _files_under(folder: str, visited: set[str]) -> Iterator[str]:
    """At any depth, except that a collector's folder is not entered."""
    visited.add(os.path.realpath(folder))
    if os.path.isdir(os.path.join(folder, DIGESTS)):
        yield folder
        return
    for name in sorted(filter(is_visible, os.listdir(folder))):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path) and os.path.realpath(path) not in visited:
            yield from _files_under(path, visited)


def kube_apiserver_store_beside(found: Sequence[InputFile | Folder]) -> Folder | None:
    """The other folder of a collector's claim, or of its copy, if only the sidecars' was named."""
    if len(found) != 1 or not isinstance(found[0], LocalFolder):
        return None
    own = found[0].path.resolve()
    other = own.with_name(KUBE_APISERVER)
    return LocalFolder(other) if other != own and (other / DIGESTS).is_dir() else None


def describe_foreign(start: bytes) -> str | None:
    """What a file is, if its first bytes show that it is not UTF-8 text."""
    if start[257:262] == b"ustar":
        return "is a tar archive; unpack it first"
    return next((problem for signatures, problem in _FOREIGN.items() if start.startswith(signatures)), None)
