"""Keeps the logs within their volume, and says how near their oldest events are to being deleted."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from prometheus_client import Gauge

from sidecar.backends.log_file import Backups
from sidecar.config.memory import MIB
from sidecar.net.reactor import Reactor
from sidecar.support.threads import in_thread

log: Final = logging.getLogger(__name__)

_USED: Final = Gauge(
    "audit_sidecar_collector_retention_used_ratio", "At 1, the collector deletes its oldest events."
)

_LARGEST_RESERVE: Final = 256 * MIB
_CHECK_SECONDS: Final = 1.0
_DAY_SECONDS: Final = 86400


@dataclass(frozen=True, kw_only=True)
class Retention:
    """The limits are those of --audit-log-maxsize, -maxbackup and -maxage, where 0 is no limit."""

    logs: Sequence[Path]
    max_bytes: int
    max_backups: int
    max_days: int

    def follow(self, reactor: Reactor) -> None:
        checked = in_thread(reactor, self.enforce)
        checked.addBoth(lambda _: reactor.callLater(_CHECK_SECONDS, self.follow, reactor))

    def enforce(self) -> None:
        """Blocks on the disk."""
        try:
            while (used := self._volume_used()) >= 1 and self._delete_oldest():
                pass
            _USED.set(min(max(used, *map(self._limits_used, self.logs)), 1))
        except FileNotFoundError:
            pass  # a file was rotated meanwhile, and the next round will see it
        except OSError as error:
            log.error("cannot check the room for the log: %s", error)

    def _on_volume(self) -> list[Path]:
        """The logs that share the first one's volume."""
        device = self.logs[0].parent.stat().st_dev
        return [path for path in self.logs if path.parent.is_dir() and path.parent.stat().st_dev == device]

    def _volume_used(self) -> float:
        volume = shutil.disk_usage(self.logs[0].parent)
        ours = sum(map(_size, self._on_volume()))
        room = volume.free - min(volume.total // 4, _LARGEST_RESERVE)
        return ours / (ours + room) if room > 0 else 1

    def _delete_oldest(self) -> bool:
        """Takes from the larger log. False if there is nothing that may be deleted."""
        # Whoever fills a shared disk must not erase the trail by it. Senders are refused instead, and spool.
        if sum(map(_size, self._on_volume())) < shutil.disk_usage(self.logs[0].parent).used // 2:
            return False
        for path in sorted(self._on_volume(), key=_size, reverse=True):
            if backups := rotated_files(path):
                backups[0].unlink()
                log.warning("deleted %s, because the volume is nearly full", backups[0])
                return True
        return False

    def _limits_used(self, path: Path) -> float:
        backups, by_count, by_age = rotated_files(path), 0.0, 0.0
        if self.max_backups and self.max_bytes and path.exists():
            by_count = (len(backups) + path.stat().st_size / self.max_bytes) / (self.max_backups + 1)
        if self.max_days and backups:
            by_age = (time.time() - backups[0].stat().st_mtime) / (self.max_days * _DAY_SECONDS)
        return max(by_count, by_age)


def rotated_files(path: Path) -> list[Path]:
    """Oldest first."""
    return Backups(path, max_count=0).paths() if path.parent.is_dir() else []


def log_files(path: Path) -> list[Path]:
    return [*rotated_files(path), *([path] if path.is_file() else [])]


def largest_file_mib(directory: Path) -> int:
    """Room comes back a file at a time, so a small volume needs small files."""
    return max(shutil.disk_usage(directory).total // 16 // MIB, 1)


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in log_files(path))
