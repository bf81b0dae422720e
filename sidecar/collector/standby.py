"""The standby: takes batches while the collector is away, and hands each on under its sender's name."""

import logging
import sqlite3
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from prometheus_client import Gauge
from twisted.internet import defer

from sidecar.backends.losses import count_lost
from sidecar.backends.webhook.client import WebhookClient
from sidecar.collector.batches import MAX_DECODED_VALUES, BatchRefused
from sidecar.collector.intake import EVENTS
from sidecar.kube.collector import HELD, SENDER_HEADER
from sidecar.net.reactor import Reactor
from sidecar.support.diagnostics import log_bug
from sidecar.support.ledger import Account, Ledger
from sidecar.support.threads import Worker, at_most, sleep
from sidecar.trail.digests import Sender
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)

_POLL_SECONDS: Final = 0.005
_RETRY_SECONDS: Final = 0.5
_IDLE_SECONDS: Final = 60.0
_PASS_THROUGH_SECONDS: Final = 1.0
# A value takes at least a byte, so merging never makes a batch that the collector refuses as too large.
_MERGED_BYTES: Final = MAX_DECODED_VALUES

_HELD_BYTES: Final = Gauge("audit_sidecar_standby_bytes", "Bytes of events that wait for the collector.")


class QueuedBatch(NamedTuple):
    """One sender's oldest batches, up to the one that has the number `last`."""

    sender: Sender
    lines: bytes
    last: int


class BatchQueue:
    """Batches on disk, each with its sender in JSON. Methods block, and raise sqlite3.Error."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        self._db = sqlite3.connect(
            directory / "standby-v1.sqlite", check_same_thread=False, isolation_level=None
        )
        self._db.executescript("""
            PRAGMA locking_mode = EXCLUSIVE;  -- with which a write-ahead log works on a network's disk too
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE IF NOT EXISTS batches (number INTEGER PRIMARY KEY, sender BLOB, lines BLOB);
            CREATE INDEX IF NOT EXISTS by_sender ON batches (sender, number);
        """)

    def bytes_by_sender(self) -> list[tuple[Sender, int]]:
        rows = self._db.execute("SELECT sender, sum(length(lines)) FROM batches GROUP BY sender")
        return [(msgspec.json.decode(sender, type=Sender), size) for sender, size in rows]

    def add(self, sender: Sender, lines: bytes) -> None:
        self._db.execute("INSERT INTO batches VALUES (NULL, ?, ?)", (msgspec.json.encode(sender), lines))

    def oldest(self) -> QueuedBatch:
        """The queue must not be empty."""
        last, sender, first = self._db.execute("SELECT * FROM batches ORDER BY number LIMIT 1").fetchone()
        lines = bytearray(first)
        query = "SELECT number, lines FROM batches WHERE sender = ? AND number > ? ORDER BY number"
        for number, more in self._db.execute(query, (sender, last)):
            if len(lines) + len(more) > _MERGED_BYTES:
                break
            lines += more
            last = number
        return QueuedBatch(msgspec.json.decode(sender, type=Sender), bytes(lines), last)

    def remove(self, batch: QueuedBatch) -> None:
        sender = msgspec.json.encode(batch.sender)
        self._db.execute("DELETE FROM batches WHERE sender = ? AND number <= ?", (sender, batch.last))


class Standby:
    """Answers HELD as long as it holds anything, and 200 once the collector has it all.

    So a sender stays until its events have been handed on, and they reach the collector in their order.
    """

    def __init__(self, reactor: Reactor, queue: BatchQueue, max_bytes: int, client: WebhookClient) -> None:
        self._reactor, self._queue, self._client = reactor, queue, client
        self._worker = Worker("standby", reactor)
        self._room = Account(Ledger(max_bytes), share=0.8)  # for one service account
        for sender, size in queue.bytes_by_sender():
            self._room.charge(sender.name, size)
        self._collector_answers = False
        self._work: defer.Deferred[None] = defer.Deferred()  # fires when a batch is added
        _HELD_BYTES.set_function(lambda: self._room.held)
        reactor.callLater(0, lambda: defer.Deferred.fromCoroutine(self._hand_on_for_ever()))

    async def put(self, entries: Sequence[Entry], sender: Sender) -> int:
        lines, was_empty = b"".join(entry.original for entry in entries), not self._room.held
        if lines:
            try:
                await self._add(sender, lines)
            except BatchRefused:
                EVENTS["deferred",] += len(entries)
                raise
            EVENTS["stored",] += len(entries)
        if was_empty:
            await self._wait_until_empty(_PASS_THROUGH_SECONDS)
        return HELD if self._room.held else 200

    async def close(self, timeout: float) -> None:
        await self._wait_until_empty(timeout)
        if self._room.held:
            log.warning("%d bytes of events stay on the volume, and are handed on later", self._room.held)

    async def _add(self, sender: Sender, lines: bytes) -> None:
        if not self._room.has_room(sender.name, len(lines)):
            raise BatchRefused(503, f"the standby has no more room for {sender.name}")
        try:
            await self._worker.run(partial(self._queue.add, sender, lines))
        except sqlite3.Error as error:
            raise BatchRefused(503, f"the standby cannot store it: {error}") from None
        self._room.charge(sender.name, len(lines))
        if not self._work.called:
            self._work.callback(None)

    async def _wait_until_empty(self, seconds: float) -> None:
        deadline = self._reactor.seconds() + seconds
        while self._room.held and self._collector_answers and self._reactor.seconds() < deadline:
            await sleep(self._reactor, _POLL_SECONDS)

    async def _hand_on_for_ever(self) -> None:
        while True:
            try:
                self._collector_answers = await self._hand_on()
            except Exception:
                self._collector_answers = False
                log_bug("handing events on")
            if not self._collector_answers:
                await sleep(self._reactor, _RETRY_SECONDS)
            elif not self._room.held:
                self._work = defer.Deferred()
                await at_most(self._reactor, _IDLE_SECONDS, self._work)

    async def _hand_on(self) -> bool:
        """False if the collector is away."""
        if not self._room.held:
            return (await self._client.post(b"")).accepted  # whose answer has the key of fingerprints
        batch = await self._worker.run(self._queue.oldest)
        result = await self._client.post(batch.lines, {SENDER_HEADER: msgspec.json.encode(batch.sender)})
        if result.status in (400, 409, 413):  # a forgery, which must not hold up everyone else's events
            count_lost("standby", f"of {batch.sender.name}, {result.description}", batch.lines.count(b"\n"))
        elif not result.accepted:
            log.warning("holding %d bytes of events: %s", self._room.held, result.description)
            return False
        await self._worker.run(partial(self._queue.remove, batch))
        self._room.charge(batch.sender.name, -len(batch.lines))
        return True
