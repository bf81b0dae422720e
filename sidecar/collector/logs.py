"""What the collector does with a batch: it logs each event once, unchanged, and has it forwarded."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Final, Protocol

from sidecar.backends.output import Output
from sidecar.collector.batches import BatchRefused
from sidecar.collector.chains import ForeignChain
from sidecar.collector.forwarding import Forwarder
from sidecar.collector.intake import EVENTS
from sidecar.collector.store import Store
from sidecar.net.reactor import Reactor
from sidecar.support.threads import Worker, repeat_job
from sidecar.trail.digests import Sender
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)

REMEMBERED_LINES: Final = 200_000
_MOST_BYTES_RECALLED: Final = 512 << 20


class RecentLines:
    """At least `capacity` of the newest lines, since a sender that got no answer sends them again.

    A repeat is the same to the byte. Going by an event's id would let one sender suppress another's event.
    Only Python's 64-bit hash of a line is kept, and its key is a secret of this process.
    """

    def __init__(self, earlier: Iterable[bytes] = (), capacity: int = REMEMBERED_LINES) -> None:
        """`earlier` are the lines from before a restart, those of the newest file first."""
        self._capacity = capacity
        self._newer: set[int] = set()
        self._older: set[int] = set()
        size = 0
        for line in islice(earlier, 2 * capacity):
            self._older.add(hash(line))
            if (size := size + len(line)) > _MOST_BYTES_RECALLED:
                break

    def __contains__(self, line: bytes) -> bool:
        key = hash(line)
        return key in self._newer or key in self._older

    def add(self, line: bytes) -> None:
        if len(self._newer) >= self._capacity:
            self._older, self._newer = self._newer, set()
        self._newer.add(hash(line))


class Log(Protocol):
    recent: RecentLines

    async def append(self, entries: Sequence[Entry], sender: Sender) -> int:
        """How many, from the front, are on disk."""

    async def close(self, timeout: float) -> None: ...


class SignedLog:
    """A Store, kept off the event loop."""

    def __init__(self, reactor: Reactor, store: Store) -> None:
        self.recent = RecentLines(store.recent_lines())
        self._store, self._worker = store, Worker("store", reactor)
        repeat_job(reactor, 1.0, partial(self._run, store.tick), "closing and signing files")

    async def append(self, entries: Sequence[Entry], sender: Sender) -> int:
        try:
            done = await self._run(partial(self._store.append, entries, sender))
        except ForeignChain as error:
            raise BatchRefused(409, str(error)) from None
        return len(entries) if done else 0

    async def close(self, timeout: float) -> None:
        await self._run(self._store.close)

    async def _run(self, job: Callable[[], None]) -> bool:
        try:
            await self._worker.run(job)
        except OSError as error:
            log.error("cannot write the log: %s", error)
            return False
        return True


class PlainLog:
    """A log without digests, such as standard output. With no output, events are only forwarded."""

    def __init__(self, output: Output | None, file: Path | None = None) -> None:
        self._output, self.recent = output, RecentLines()
        if file and file.exists():
            with file.open("rb") as lines:
                os.fsync(lines.fileno())  # a repeat is answered 200, and a killed run may not have synced it
                self.recent = RecentLines(lines)

    async def append(self, entries: Sequence[Entry], sender: Sender) -> int:
        return (
            await self._output.append([each.original for each in entries]) if self._output else len(entries)
        )

    async def close(self, timeout: float) -> None:
        if self._output:
            await self._output.close(timeout)


class LogStorage:
    """kube-apiserver's events have a log of their own: they are not chained, and must not crowd ours out."""

    def __init__(self, sidecars: Log, kube_apiserver: Log, forwarder: Forwarder | None) -> None:
        self._sidecars, self._kube_apiserver, self._forwarder = sidecars, kube_apiserver, forwarder

    async def put(self, entries: Sequence[Entry], sender: Sender) -> int:
        """After a refusal, what was stored of the batch will be a repeat."""
        if self._forwarder and self._forwarder.is_blocked:
            EVENTS["deferred",] += len(entries)
            raise BatchRefused(503, "the spool is full, and there is no log")
        ours = await self._put([entry for entry in entries if entry.event_id], sender, self._sidecars)
        others = await self._put([e for e in entries if not e.event_id], sender, self._kube_apiserver)
        if not (ours and others):
            raise BatchRefused(503, "the batch cannot be stored at present")
        return 200

    async def close(self, timeout: float) -> None:
        for each in {self._sidecars, self._kube_apiserver}:  # a stream takes the events of both
            await each.close(timeout)
        if self._forwarder:
            await self._forwarder.close(timeout)

    async def _put(self, entries: list[Entry], sender: Sender, into: Log) -> bool:
        new = list({entry.original: entry for entry in entries if entry.original not in into.recent}.values())
        stored = await self._write(new, sender, into) if new else 0
        for entry in new[:stored]:
            into.recent.add(entry.original)
        EVENTS["stored",] += stored
        EVENTS["repeat",] += len(entries) - len(new)
        EVENTS["deferred",] += len(new) - stored
        return stored == len(new)

    async def _write(self, entries: list[Entry], sender: Sender, into: Log) -> int:
        if not self._forwarder:
            return await into.append(entries, sender)
        # In this order, because after a kill, whatever is in the log counts as forwarded or held.
        try:
            batch = await self._forwarder.hold(entries)
        except OSError as error:
            log.error("cannot hold a batch for forwarding: %s", error)
            return 0
        stored = 0
        try:
            stored = await into.append(entries, sender)
        finally:
            self._forwarder.add(batch, entries[:stored])
        return stored
