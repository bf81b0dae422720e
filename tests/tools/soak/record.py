"""What a soak saw, and the checks that it is held to."""

import math
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

from tests.tools.benchmark.objects import SECRET
from tests.tools.benchmark.usage import own_memory_mib

SINKS = ("sidecar's log", "collector's log", "receiver")
SIDECAR_LOG, COLLECTOR_LOG, RECEIVER = SINKS
# Allocators keep some of what a burst took, and connection pools breathe.
MEMORY_SLACK_MIB = 10
DESCRIPTOR_SLACK = 40


class Outages:
    """The spans of time in which failures are expected."""

    def __init__(self):
        self._spans = []

    @contextmanager
    def expected(self):
        span = [time.monotonic(), math.inf]
        self._spans.append(span)
        try:
            yield
        finally:
            span[1] = time.monotonic()

    def since(self, began):
        """Whether there has been one at any moment from `began` until now."""
        return any(end >= began for _, end in self._spans)


@dataclass
class Record:
    server_down: Outages = field(default_factory=Outages)
    api_down: Outages = field(default_factory=Outages)  # longer: until the aggregator has noticed the return
    acknowledged: dict[str, str] = field(default_factory=dict)  # each write's audit ID, and its object's name
    sinks: dict[str, dict[str, str]] = field(default_factory=lambda: {sink: {} for sink in SINKS})  # the same
    verified: dict[str, tuple[int, str]] = field(
        default_factory=dict
    )  # by sink: `verify`'s status and output
    # Of each availability check that was answered: in all, and for its handshake.
    check_seconds: list[tuple[float, float]] = field(default_factory=list)
    # Read at the same calm point of every cycle since the sidecar last started.
    memory_mib: list[float] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)
    # The sum of the peaks of the sidecar's processes, and the main one's part in it.
    peak_mib: tuple[float, float] = (0, 0)
    limit_mib: float = 256
    done: Counter = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)

    def fault(self, text):
        self.faults.append(f"{time.strftime('%H:%M:%S')} {text}")

    def note_events(self, sink, data, events):
        """`data` holds the events as the sink has them."""
        if SECRET.encode() in data:
            self.fault(f"a secret reached the {sink}")
        for event in events:
            if event["stage"] == "ResponseComplete" and event["verb"] not in ("get", "list", "watch"):
                # Delivery to a webhook is at least once.
                if event["auditID"] in self.sinks[sink] and sink != RECEIVER:
                    self.fault(f"the {sink} has two final events of {event['auditID']}")
                self.sinks[sink][event["auditID"]] = event.get("objectRef", {}).get("name")

    def note_memory(self, pids):
        peaks = [own_memory_mib(pid, "VmHWM") for pid in pids]
        self.peak_mib = max(self.peak_mib, (sum(peaks), max(peaks, default=0)))

    def note_diagnostics(self, program):
        """Of the sidecar or the collector. A restart empties them."""
        for sign in (*program.logged_bugs(), SECRET):
            if sign in (text := program.stderr()):
                self.fault(f"{sign!r} is in the diagnostics: {text[text.index(sign) :][:2000]}")
        if lost := program.metric("apiserver_audit_error_total"):
            self.fault(f"{lost:.0f} events were counted as lost")

    def unrecorded(self, sink):
        recorded = self.sinks[sink]
        return [audit_id for audit_id, name in self.acknowledged.items() if recorded.get(audit_id) != name]


def _flat(what, readings, slack):
    """The first cycle only warms up. Of the rest, the last third is compared with the first."""
    settled = readings[1:]
    if len(settled) < 2:
        return False, f"{what}: too few cycles to tell"
    third = max(1, len(settled) // 3)
    early, late = median(settled[:third]), median(settled[-third:])
    return late - early <= slack, f"{what}: {early:.0f} early and {late:.0f} late (may grow by {slack})"


def flatness(record):
    """Verdicts on a sidecar that has run for several cycles."""
    yield _flat("memory in MiB", record.memory_mib, MEMORY_SLACK_MIB)
    yield _flat("descriptors", record.descriptors, DESCRIPTOR_SLACK)


def verdicts(record):
    """Pairs of whether a check passed and what it found."""
    (peak, main), limit = record.peak_mib, record.limit_mib
    yield peak <= limit, f"peak memory: {peak:.0f} MiB (limit {limit:.0f}), {main:.0f} in the main process"
    for sink in record.sinks:
        lost, writes = record.unrecorded(sink), len(record.acknowledged)
        text = f"{sink}: {len(lost)} of {writes:,} acknowledged writes lack their event"
        yield writes > 0 and not lost, " ".join([text, *lost[:3]])
    for sink in sorted(record.sinks.keys() & {SIDECAR_LOG, COLLECTOR_LOG}):
        status, output = record.verified.get(sink, (None, "it was not run"))
        yield (
            status == 0,
            "\n    ".join([f"verify on the {sink}: status {status}", *output.splitlines()[-5:]]),
        )
    slowest, handshake = max(record.check_seconds, default=(math.inf, 0))
    text = f"availability checks: {len(record.check_seconds):,} answered, the slowest in {slowest:.2f} s"
    yield slowest < 5, f"{text} (limit 5), {handshake:.2f} s of it for the sidecar's handshake"
    yield not record.faults, "\n    ".join([f"other faults: {len(record.faults)}", *record.faults[:20]])
