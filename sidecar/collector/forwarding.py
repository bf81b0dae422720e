"""Takes stored events through the join and into the webhook's spool, at least once."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final

from twisted.internet.defer import DeferredLock

from sidecar.backends.losses import count_lost
from sidecar.backends.output import Output
from sidecar.collector.live_join import LiveJoin
from sidecar.collector.signing import sync_directory
from sidecar.net.reactor import Reactor
from sidecar.support.files import ensure_file
from sidecar.support.threads import in_thread, repeat_job
from sidecar.trail.decoding import decode_log
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)
_TICK_SECONDS: Final = 0.05


class HeldBatches:
    """Batches on disk while their events wait in the join, so that a kill loses none of them.

    Each is a file of JSON lines in `held-v1/`, named by a number that grows. Every method blocks on the disk.
    """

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
        sync_directory(self._directory)
        self._number += 1
        return name

    def delete(self, names: Sequence[str]) -> None:
        try:
            for name in names:
                (self._directory / name).unlink(missing_ok=True)
        except OSError as error:
            log.warning("a restart will forward some events again: %s", error)


class Forwarder:
    """If `only_copy`, there is no log, so events that the spool has no room for are kept until it has."""

    def __init__(self, reactor: Reactor, webhook: Output, held: HeldBatches, only_copy: bool) -> None:
        self._reactor, self._webhook, self._held, self._only_copy = reactor, webhook, held, only_copy
        self._join = LiveJoin()
        self._waiting: Counter[str] = Counter()  # events in the join, by the name of their batch
        self._unspooled: list[bytes] = []
        self._releasing = DeferredLock()
        for name, entries in held.inherited():
            self.add(name, entries)
        repeat_job(reactor, _TICK_SECONDS, lambda: self._release(reactor.seconds()), "forwarding events")

    @property
    def is_blocked(self) -> bool:
        return bool(self._unspooled)

    async def hold(self, entries: Sequence[Entry]) -> str:
        """Puts a batch on disk and returns its name for `add`, or raises OSError."""
        return await in_thread(self._reactor, partial(self._held.write, entries))

    def add(self, batch: str, entries: Sequence[Entry]) -> None:
        now = self._reactor.seconds()
        self._waiting[batch] = len(entries)
        for entry in entries:
            entry.source = batch
            self._join.add(entry, now, age=time.time() - entry.time.timestamp())

    async def close(self, timeout: float) -> None:
        await self._release(math.inf)
        await self._webhook.close(timeout)

    async def _release(self, now: float) -> None:
        async with self._releasing:
            entries, lines = self._join.release(now)
            self._waiting.subtract(entry.source for entry in entries)
            if lines or self._unspooled:
                await self._spool(self._unspooled + lines)
            finished = [batch for batch, left in self._waiting.items() if not left]
            if finished and not self._unspooled:
                for batch in finished:
                    del self._waiting[batch]
                await in_thread(self._reactor, partial(self._held.delete, finished))

    async def _spool(self, lines: list[bytes]) -> None:
        rest = lines[await self._webhook.append(lines) :]
        if self._only_copy:
            self._unspooled = rest
        elif rest:
            count_lost("webhook", "the spool cannot take them, so they are only in the log", len(rest))
