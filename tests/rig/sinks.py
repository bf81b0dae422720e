"""Events, load and faults for the backends, and a Rig that runs them on a clock that can be put forward."""

import argparse
import contextlib
import json
import os
import re
import resource
import tempfile
import threading
import time
from pathlib import Path

from msgspec import Raw
from msgspec.structs import replace
from prometheus_client import REGISTRY
from twisted.internet.defer import Deferred
from twisted.internet.epollreactor import EPollReactor
from twisted.internet.testing import MemoryReactorClock

from sidecar.audit.annotations import EVENT_ID
from sidecar.audit.event import API_VERSION, Event, ObjectRef, ResponseStatus, User
from sidecar.audit.levels import Level, Stage
from sidecar.backends.journal import Journal
from sidecar.backends.losses import Losses
from sidecar.backends.setup import open_output, open_write_path
from sidecar.backends.write_path import WritePath
from sidecar.cli.shared_flags import add_output_flags, log_settings, webhook_settings
from sidecar.net.event_loop import EventLoop
from sidecar.support.ledger import Account, Ledger
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

ROOT = Path(__file__).parents[2]

# A policy that makes one event of each request.
FINAL_EVENTS = [{"level": "RequestResponse", "omitStages": ["RequestReceived"]}]


def event(number=0, padding=0, **fields):
    """A create's final event, with a response body of about `padding` bytes."""
    made = Event(
        kind="Event",
        api_version=API_VERSION,
        level=Level.REQUEST_RESPONSE,
        audit_id=f"audit-{number}",
        stage=Stage.RESPONSE_COMPLETE,
        request_uri="/apis/shop.example/v1/namespaces/a/carts",
        verb="create",
        user=User(username="ana", groups=("clerks", "system:authenticated")),
        source_ips=("10.0.0.9",),
        user_agent="till/2",
        object_ref=ObjectRef(resource="carts", namespace="a", name="c", uid="u-1", resource_version="7"),
        response_status=ResponseStatus(metadata={}, code=201),
        response_object=Raw(b'{"padding":"%s"}' % (b"x" * padding)),
        request_received_timestamp="2026-03-04T05:06:07.080900Z",
        stage_timestamp="2026-03-04T05:06:07.090000Z",
        annotations={EVENT_ID: str(number)},
    )
    return replace(made, **fields)


def numbers(events):
    """Which of `event(n)` these are, given as dicts or as the bytes of a log."""
    events = map(json.loads, events.splitlines()) if isinstance(events, bytes) else events
    return [int(each["annotations"][EVENT_ID]) for each in events]


def record_write(backends, written):
    """Records a write's final event. Gives None, or a Deferred that fires when its response may go."""
    stored = Deferred()
    return None if backends.record(written, lambda: stored.callback(None)) else stored


def admit(backends, received, omitted=False):
    """A Deferred that fires with whether blocking-strict lets the request go on."""
    decided = Deferred()
    backends.admit(received, omitted, decided.callback)
    return decided


def create(pod, count, padding=10):
    """The replies to `count` creates, sent one after another."""
    with pod.aggregator() as client:
        body = flunder(spec={"reference": "x" * padding})
        return [client.request("POST", FLUNDERS, body) for _ in range(count)]


def log_lines(log):
    """The lines of a log's rotated files, oldest first, and then its own."""
    files = [*sorted(log.parent.glob(f"{log.name}.*")), log]
    return [line for file in files for line in file.read_bytes().splitlines()]


def documented(page, heading):
    """The first code block under a heading of a page in docs/."""
    return re.search(rf"(?ms)^## {heading}$.*?^```\w*\n(.*?)^```", (ROOT / "docs" / page).read_text())[1]


@contextlib.contextmanager
def no_room_past(size):
    """Like a full disk: a write that takes a file past `size` is cut short there, and the next one fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def no_descriptors_left():
    """Takes every free descriptor, as a flood of connections would. Gives a function that does so again."""
    before, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []

    def take():
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.dup(2))

    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 50, before[1]))
    try:
        take()
        yield take
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
        for fd in taken:
            os.close(fd)


class WorkerClock(MemoryReactorClock):
    """A reactor in memory. Each step of its clock returns once the workers have done what that gave them."""

    def advance(self, seconds):
        super().advance(seconds)
        for worker in self.getReaders():
            wait_until(lambda worker=worker: worker.deliver() or not worker.unfinished)


class _Reactor(EPollReactor):
    skipped = 0.0

    def seconds(self):
        return time.monotonic() + self.skipped


class Rig:
    def __init__(self, directory):
        self.directory = directory
        self.reactor = _Reactor()
        self.reactor.startRunning(installSignalHandlers=False)
        self.loop = EventLoop(self.reactor, Account(Ledger(1 << 20)), lambda: False)
        self.loop.let_reactor_wait()
        self.memory = Account(Ledger(156 << 20))  # of which one user may hold half
        self._open = []
        self._counted_before = {
            (sample.name, *sample.labels.values()): sample.value
            for family in REGISTRY.collect()
            for sample in family.samples
            if sample.name.endswith("_total")
        }

    def settings(self, flags):
        parser = argparse.ArgumentParser()
        add_output_flags(parser)
        parser.add_argument("--authentication-kubeconfig", type=Path)
        args = parser.parse_args(flags)
        return log_settings(args), webhook_settings(args, self.directory / "pki")

    def build(self, *flags):
        """A write path that stores the given events as they are: no chain, and no events of its own."""
        given = filter(None, self.settings(flags))
        outputs = [open_output(each, self.reactor, self.loop, self.memory, Losses({})) for each in given]
        self._open.append(self.around(outputs))
        return self._open[-1]

    def around(self, outputs):
        journal = Journal(Path(tempfile.mkdtemp(dir=self.directory), "journal"))
        return WritePath(self.reactor, self.loop.before_flush, outputs, journal, Losses({}), [], {})

    def build_whole(self, flags, **trail):
        """The write path of `serve`, not yet started."""
        self._open.append(open_write_path(*self.settings(flags), loop=self.loop, memory=self.memory, **trail))
        return self._open[-1]

    def record(self, backends, *events):
        """Records the final events of writes in one turn, and returns when their responses may go."""
        for held in [record_write(backends, each) for each in events]:
            if held:
                self.result(held)

    def run_until(self, condition, speed=1):
        """Runs the reactor, with its clock `speed` times as fast as the real one."""
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            self.reactor.iterate(0.002)
            if speed > 1 and not _another_thread_works():  # or a busy machine would look like a timeout
                self.reactor.skipped += 0.002 * (speed - 1)

    def skip(self, seconds):
        """Puts the clock forward, and runs what has become due."""
        self.reactor.skipped += seconds
        for _ in range(5):
            self.reactor.iterate(0.002)

    def result(self, deferred, speed=1):
        results = []
        deferred.addBoth(results.append)
        self.run_until(lambda: results, speed)
        return results[0]

    def start_closing(self, backends, timeout):
        self._open.remove(backends)
        return Deferred.fromCoroutine(backends.close(timeout))

    def close(self, backends, timeout=20, speed=1):
        assert self.result(self.start_closing(backends, timeout), speed) is None

    def metric(self, name, **labels):
        """A gauge's value, or how far a counter has risen during this test."""
        return REGISTRY.get_sample_value(name, labels) - self._counted_before.get((name, *labels.values()), 0)

    def lost(self, plugin):
        return self.metric("apiserver_audit_error_total", plugin=plugin)

    def stop(self):
        for backends in list(self._open):
            self.close(backends, timeout=0)
        self.reactor.stop()
        self.reactor.iterate()


def _another_thread_works():
    """Whether a receiver or a writer is running, or waits for a core or the disk. Only Linux can tell."""
    for stat in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # it has just ended
            state = stat.read_text().rpartition(") ")[2][0]
            if state in "RD" and int(stat.parent.name) != threading.get_native_id():
                return True
    return False
