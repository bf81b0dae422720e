"""Stores each batch that a sender POSTs: once, unchanged, and on disk before the answer."""

import logging
from collections.abc import Sequence
from typing import Final, NamedTuple

from twisted.internet.defer import DeferredLock

from sidecar.collector.forwarding import Forwarder
from sidecar.collector.outputs import Output
from sidecar.collector.repeats import RecentLines
from sidecar.support.metrics import Tally
from sidecar.trail.entry import Entry

log: Final = logging.getLogger(__name__)

_EVENTS: Final = Tally(
    "audit_sidecar_collector_events", "Events received, by result: stored, repeat or deferred.", ["result"]
).counts


class CollectedLog(NamedTuple):
    output: Output | None  # None if events are only forwarded
    recent: RecentLines

    async def append(self, lines: list[bytes]) -> int:
        return await self.output.append(lines) if self.output else len(lines)


class Intake:
    """kube-apiserver's events have a log of their own: they are not chained, and must not crowd ours out."""

    def __init__(
        self, sidecars: CollectedLog, kube_apiserver: CollectedLog, forwarder: Forwarder | None
    ) -> None:
        self._sidecars, self._kube_apiserver, self._forwarder = sidecars, kube_apiserver, forwarder
        # One batch at a time, so that a retry cannot overtake the attempt that it repeats.
        self._turn = DeferredLock()
        self._closed = False

    async def store(self, entries: Sequence[Entry]) -> bool:
        """False means that the sender must try again. What was stored of the batch will then be a repeat."""
        async with self._turn:
            if self._closed or (self._forwarder and self._forwarder.is_blocked):
                _EVENTS["deferred",] += len(entries)
                return False
            ours = [entry for entry in entries if entry.event_id]
            others = [entry for entry in entries if not entry.event_id]
            return await self._store(ours, self._sidecars) & await self._store(others, self._kube_apiserver)

    async def close(self, timeout: float) -> None:
        async with self._turn:
            self._closed = True
        for output in filter(None, (self._sidecars.output, self._kube_apiserver.output)):
            await output.close(timeout)
        if self._forwarder:
            await self._forwarder.close(timeout)

    async def _store(self, entries: list[Entry], into: CollectedLog) -> bool:
        new = _without_repeats(entries, into.recent)
        stored = await self._write(new, into) if new else 0
        for entry in new[:stored]:
            into.recent.add(entry.original)
        _EVENTS["stored",] += stored
        _EVENTS["repeat",] += len(entries) - len(new)
        _EVENTS["deferred",] += len(new) - stored
        return stored == len(new)

    async def _write(self, entries: list[Entry], into: CollectedLog) -> int:
        lines = [entry.original for entry in entries]
        if not self._forwarder:
            return await into.append(lines)
        # In this order, because after a kill, whatever is in the log counts as forwarded or held.
        try:
            batch = await self._forwarder.hold(entries)
        except OSError as error:
            log.error("cannot hold a batch for forwarding: %s", error)
            return 0
        stored = await into.append(lines)
        self._forwarder.add(batch, entries[:stored])
        return stored


def _without_repeats(entries: list[Entry], recent: RecentLines) -> list[Entry]:
    return list({entry.original: entry for entry in entries if entry.original not in recent}.values())
