"""Every state of an output with every input, in memory: no thread, no file and no real time."""

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from sidecar.audit.event import User
from sidecar.backends.journal import Journal
from sidecar.backends.losses import Losses
from sidecar.backends.output import TRANSITIONS, WRITE_TIMEOUT_SECONDS, Output
from sidecar.backends.output import OutputInput as Input
from sidecar.backends.output import OutputState as State
from sidecar.backends.write_path import WritePath
from sidecar.config.settings import OutputSettings
from sidecar.support.ledger import Account, Ledger
from tests.rig.sinks import event


class Scene:
    """An output, with this object as its store and as its worker, whose jobs run when `work` is called."""

    def __init__(self, memory=1000):
        self.clock, self.memory, self.losses = Clock(), Account(Ledger(memory)), Losses({"log": None})
        self.jobs, self.lines, self.told, self.refused, self.synced = [], [], [], set(), 0
        settings = OutputSettings("blocking", "json", 100, 0)
        self.output = Output(
            "log", settings, self, clock=self.clock, worker=self, memory=self.memory, losses=self.losses
        )

    def append(self, lines):
        if lines[0] in self.refused:
            raise OSError(28, "No space left on device")
        self.lines.append(lines[0])
        return 1

    def sync(self):
        if "sync" in self.refused:
            raise OSError(5, "Input/output error")
        self.synced = len(self.lines)

    def close(self):
        self.sync()

    def submit(self, job, done):
        self.jobs.append((job, done))

    def run(self, job):
        self.submit(job, (result := Deferred()).callback)
        return result

    def deliver(self):
        pass

    def stop(self):
        self.jobs.clear()

    def work(self):
        job, done = self.jobs.pop(0)
        done(job())

    def put(self, line, user="ana"):
        return self.output.put(
            event(user=User(username=user)), line, lambda stored: self.told.append((line, stored))
        )

    def start(self, coroutine):
        """A list that gets the coroutine's result."""
        Deferred.fromCoroutine(coroutine).addBoth((results := []).append)
        return results

    def reach(self, state):
        """With the line `a` at the thread and `b` queued; or, if idle, only `b`."""
        if state is not State.IDLE:
            self.put(b"a")
            self.output.flush()
        self.put(b"b")
        if state is State.STALLED:
            self.clock.advance(WRITE_TIMEOUT_SECONDS)
        if state >= State.DRAINING:
            self.start(self.output.close(5))
        if state is State.CLOSED:
            self.clock.advance(5)
        assert self.output.state is state
        self.told.clear()
        self.losses.by_cause["log"].clear()
        return self

    def lost(self):
        return self.losses.by_cause["log"].total()


A, B = b"a", b"b"

# The state afterwards, the jobs at the thread, what requests were told, and how many events were lost.
EXPECTED = {
    (State.IDLE, Input.FLUSH): (State.WRITING, 1, [], 0),
    (State.IDLE, Input.DRAIN): (State.DRAINING, 1, [], 0),
    (State.WRITING, Input.WRITTEN): (State.WRITING, 1, [(A, True)], 0),  # by way of IDLE, on to `b`
    (State.WRITING, Input.TIMEOUT): (State.STALLED, 1, [(A, False), (B, False)], 0),
    (State.WRITING, Input.DRAIN): (State.DRAINING, 1, [], 0),
    (State.STALLED, Input.WRITTEN): (State.WRITING, 1, [], 0),
    (State.STALLED, Input.DRAIN): (State.DRAINING, 1, [], 0),
    (State.DRAINING, Input.WRITTEN): (State.DRAINING, 1, [(A, True)], 0),
    (State.DRAINING, Input.CLOSE): (State.CLOSED, 0, [(A, False), (B, False)], 2),
}


@pytest.mark.parametrize("what", Input, ids=lambda each: each.name)
@pytest.mark.parametrize("state", State, ids=lambda each: each.name)
def test_every_input_in_every_state(state, what):
    scene = Scene().reach(state)
    unchanged = state, len(scene.jobs), [], 0
    scene.work() if what is Input.WRITTEN and scene.jobs else scene.output.handle(what)
    outcome = scene.output.state, len(scene.jobs), scene.told, scene.lost()
    assert outcome == EXPECTED.get((state, what), unchanged)
    assert (what in TRANSITIONS[state]) == ((state, what) in EXPECTED)


@pytest.mark.parametrize("state", State, ids=lambda each: each.name)
def test_an_event_is_taken_until_shutdown_and_then_counted(state):
    scene = Scene().reach(state)
    assert (scene.put(b"c"), scene.lost()) == ((True, 0) if state < State.DRAINING else (False, 1))


@pytest.mark.parametrize("state", [State.IDLE, State.WRITING, State.STALLED], ids=lambda each: each.name)
def test_closing_stores_everything_and_gives_back_all_memory(state):
    scene = Scene().reach(state)
    left = scene.start(scene.output.close(5))
    while scene.jobs:
        scene.work()
    assert (left, scene.lines[-1], scene.synced, scene.memory.held) == ([0], B, len(scene.lines), 0)
    assert (scene.output.state, scene.clock.getDelayedCalls()) == (State.CLOSED, [])


def test_the_timeout_counts_from_when_a_line_was_queued():
    scene = Scene()
    for line, seconds in (A, 0.25), (B, 0.25):
        scene.put(line)
        scene.output.flush()
        scene.clock.advance(seconds)
    scene.work()
    scene.clock.advance(0.5)
    assert scene.output.state is State.WRITING
    scene.clock.advance(0.06)
    assert (scene.output.state, scene.told) == (State.STALLED, [(A, True), (B, False)])


def test_behind_a_stall_one_users_flood_leaves_room_for_another():
    scene = Scene().reach(State.STALLED)
    assert [scene.put(b"x" * 200, "eve") for _ in range(4)] == [True, True, False, False]
    assert scene.put(b"x" * 200, "bob")


def test_reads_cannot_fill_the_memory_behind_a_disk_that_is_slow_but_never_stalls():
    scene = Scene().reach(State.WRITING)
    readers = [event(user=User(username=name)) for name in ("eve", "eve", "eve", "bob")]
    assert [scene.output.put(read, b"x" * 600) for read in readers] == [True, True, False, True]
    assert scene.put(b"a write", "eve")


def test_a_line_that_fails_is_lost_alone():
    scene = Scene()
    scene.refused = {B}
    for line in A, B, b"c":
        scene.put(line)
    scene.output.flush()
    scene.work()
    assert (scene.told, scene.lost(), scene.memory.held) == ([(A, True), (B, False), (b"c", True)], 1, 0)


@pytest.mark.parametrize(("refused", "stored", "answer"), [("", 3, 3), (B, 1, 1), ("sync", 3, 0)])
def test_relayed_lines_stop_at_the_first_failure_and_are_never_counted_as_lost(refused, stored, answer):
    scene = Scene()
    scene.refused = {refused}
    result = scene.start(scene.output.append([A, B, b"c"]))
    scene.clock.advance(60)
    assert (scene.output.stalled, result) == (True, [])
    scene.work()
    assert (len(scene.lines), result, scene.lost()) == (stored, [answer], 0)


def test_a_bug_in_closing_one_output_is_logged_and_the_other_still_drains(tmp_path, caplog):
    broken, slow = Scene(), Scene().reach(State.WRITING)
    broken.stop = lambda: 1 / 0
    outputs, journal = [broken.output, slow.output], Journal(tmp_path / "journal")
    closed = slow.start(WritePath(slow.clock, print, outputs, journal, Losses({}), [], {}).close(5))
    slow.clock.advance(1)
    while broken.jobs:
        broken.work()
    assert ("internal error while closing the log" in caplog.text, closed) == (True, [])
    while slow.jobs:
        slow.work()
    assert (slow.lines, closed) == ([A, B], [None])
