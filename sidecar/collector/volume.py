"""The collector's volume: how large it is, and whether it answers."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from prometheus_client import Gauge

from sidecar.config.memory import MIB
from sidecar.config.settings import LogSettings
from sidecar.gocompat.flags import quantity
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import object_path
from sidecar.kube.following import poll
from sidecar.net.reactor import Reactor
from sidecar.support.clock import repeat
from sidecar.support.errors import ConfigError
from sidecar.support.threads import in_thread, repeat_job

log: Final = logging.getLogger(__name__)

_LARGEST_RESERVE: Final = 256 * MIB
_PROBE_SECONDS: Final = 2.0
_PROBE_TIMEOUT_SECONDS: Final = 5.0
_CLAIM_SECONDS: Final = 60.0

_HUNG: Final = Gauge("audit_sidecar_collector_disk_hung", "1 while a write to the volume does not return.")


class DiskWatch:
    """Notices a disk that hangs. It makes small writes in `directory`, since a collector may be idle."""

    def __init__(self, reactor: Reactor, directory: Path) -> None:
        self._reactor, self._probe_file = reactor, directory / ".disk-probe"
        self._deadlines: list[float] = []
        self._reported = False
        repeat(reactor, _PROBE_SECONDS, self._report)
        repeat_job(reactor, _PROBE_SECONDS, self._probe, "probing the volume")

    def problem(self) -> str | None:
        overdue = self._deadlines and min(self._deadlines) < self._reactor.seconds()
        return "the volume hangs: a write to it has not returned" if overdue else None

    @contextmanager
    def writing(self, timeout: float) -> Iterator[None]:
        deadline = self._reactor.seconds() + timeout
        self._deadlines.append(deadline)
        try:
            yield
        finally:
            self._deadlines.remove(deadline)

    def _report(self) -> None:
        problem = self.problem()
        if problem and not self._reported:
            log.error("%s, so batches are refused until it does", problem)
        elif self._reported and not problem:
            log.info("the volume answers again")
        self._reported = bool(problem)
        _HUNG.set(self._reported)

    async def _probe(self) -> None:
        # A disk that is full or broken is reported by whatever has events to write.
        with self.writing(_PROBE_TIMEOUT_SECONDS), suppress(OSError):
            await in_thread(self._reactor, self._write_a_byte)

    def _write_a_byte(self) -> None:
        with open(os.open(self._probe_file, os.O_WRONLY | os.O_CREAT | os.O_DSYNC, 0o600), "wb") as file:
            file.write(b"\n")


class ClaimSize:
    """Follows the size of a PersistentVolumeClaim. Storage on a node's own disk does not enforce it."""

    def __init__(self, reactor: Reactor, api: ApiClient, name: str) -> None:
        self.bytes = 0  # until it has been read
        self._api, self._path = api, object_path("persistentvolumeclaims", name)
        poll(reactor, _CLAIM_SECONDS, self._read, "read the size of the claim")

    def _read(self) -> None:
        size = self._api.get(self._path).get("status", {}).get("capacity", {}).get("storage")
        if not size:
            raise ConfigError("it has none yet")
        self.bytes = quantity(size)


def room_for_log(
    settings: LogSettings, directory: Path, claim: ClaimSize | None, spool_bytes: int, part: float
) -> int | None:
    """A log's `part` of the volume, within its flags' limit. None while the claim's size is unknown."""
    found = os.statvfs(directory)
    volume = (found.f_blocks - found.f_bfree + found.f_bavail) * found.f_frsize  # without root's blocks
    if claim:
        if not claim.bytes:
            return None
        volume = min(volume, claim.bytes)
    for_others = min(volume // 4, _LARGEST_RESERVE) + min(volume // 2, spool_bytes)
    room = int((volume - for_others) * part)
    by_flags = settings.maxsize * MIB * (settings.maxbackup + 1) if settings.maxbackup else 0
    return min(room, by_flags or room)
