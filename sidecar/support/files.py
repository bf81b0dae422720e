"""Small files of state: written whole or not at all, or mapped so that a kill loses nothing."""

import fcntl
import mmap
import os
import stat
from pathlib import Path

from sidecar.support.errors import ConfigError


def ensure_file(path: Path, content: bytes, mode: int) -> None:
    """Gives the file this content and mode. One that has both is not touched, since others may watch it."""
    if path.exists() and stat.S_IMODE(path.stat().st_mode) == mode and path.read_bytes() == content:
        return
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)  # whatever the umask
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class MappedFile:
    """`memory` is the file's content. Writing to it takes no system call, and a kill loses none of it."""

    def __init__(self, path: Path, least_bytes: int) -> None:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.memory = self._map(least_bytes)
        except BlockingIOError:
            raise ConfigError(f"--pki-dir: {path} is in use by another process") from None
        except OSError as error:
            raise ConfigError(f"--pki-dir: cannot use {path}: {error.strerror}") from None

    def free_bytes(self) -> int:
        volume = os.fstatvfs(self._fd)
        return volume.f_bavail * volume.f_frsize

    def grow(self, size: int) -> None:
        """Replaces `memory` by a larger one, or raises OSError."""
        self.memory = self._map(size)

    def close(self) -> None:
        """Lets another process have the file. The memory stays mapped, since a stuck thread may wake."""
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)

    def _map(self, least_bytes: int) -> mmap.mmap:
        # Zeros are written out, because touching a hole in a full volume would end the process with SIGBUS.
        while (size := os.fstat(self._fd).st_size) < least_bytes:
            os.pwrite(self._fd, bytes(least_bytes - size), size)
        return mmap.mmap(self._fd, 0)
