"""The queue in front of a store that hangs, fails or has a bug."""

import os
import threading
from functools import partial

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from sidecar.backends.disk import FileSyncer
from sidecar.backends.losses import Losses
from sidecar.backends.output import Output
from sidecar.config.settings import OutputSettings
from sidecar.support.ledger import Account, Ledger
from sidecar.support.threads import Worker
from tests.rig.sinks import admit, event, numbers, record_write
from tests.rig.waiting import wait_until


class Store:
    """Hangs while `works` is clear, and raises `fault` once if there is one."""

    def __init__(self):
        self.lines, self.fault, self.works = [], None, threading.Event()
        self.hangs_again = False
        self.works.set()

    def append(self, lines):
        self.works.wait(30)
        if self.hangs_again:
            self.works.clear()
        fault, self.fault = self.fault, None
        if fault:
            raise fault
        self.lines += lines
        return len(lines)

    def sync(self):
        self.synced = len(self.lines)

    def close(self):
        pass


@pytest.fixture
def store():
    store = Store()
    yield store
    store.works.set()


@pytest.fixture
def output(rig, store):
    settings = OutputSettings("blocking-strict", "json", batch_buffer_size=5, max_event_bytes=0)
    worker, memory = Worker("log", rig.loop), Account(Ledger(6 << 20))
    return Output("log", settings, store, clock=rig.reactor, worker=worker, memory=memory, losses=Losses({}))


@pytest.fixture
def backends(rig, output):
    return rig.around([output])


def test_a_response_waits_for_a_slow_disk_but_not_for_a_hung_one(rig, store, backends):
    store.works.clear()
    slow = record_write(backends, event(0))
    rig.skip(0)
    assert not slow.called
    store.works.set()
    rig.result(slow)
    assert numbers(b"".join(store.lines)) == [0]

    store.works.clear()
    held = [record_write(backends, event(1))]
    rig.skip(0)
    held.append(record_write(backends, event(2)))
    rig.skip(0.8)
    assert [each.called for each in held] == [True, True]
    assert [record_write(backends, event(number)) for number in range(3, 9)] == [None] * 6
    assert rig.result(admit(backends, event(9))) is False
    store.works.set()
    rig.run_until(lambda: len(store.lines) == 6)
    assert (numbers(b"".join(store.lines)), rig.lost("log")) == ([0, 1, 2, 3, 4, 5], 4)


def test_a_stall_in_a_burst_of_large_events_loses_none_until_the_queue_is_full(rig, store, backends, output):
    store.works.clear()
    large = b"x" * (1 << 20)
    assert output.put(event(), large)
    record_write(backends, event(0))
    rig.skip(0)
    rig.skip(0.8)
    assert output.stalled
    assert [output.put(event(), large) for _ in range(3)] == [True, True, False]
    store.works.set()
    rig.run_until(lambda: len(store.lines) == 4)
    assert rig.lost("log") == 1


def test_responses_wait_again_once_a_hung_disk_moves(rig, store, output, backends):
    store.works.clear()
    rig.result(record_write(backends, event(0)), speed=100)
    backends.record(event(1))
    rig.skip(60)
    store.hangs_again = True
    store.works.set()
    rig.run_until(lambda: output.stored_lines == 1)
    held = record_write(backends, event(2))
    rig.skip(0)
    assert not held.called


def test_a_burst_beyond_the_bound_is_kept_while_the_disk_works(rig, store, backends):
    rig.record(backends, *(event(number, 100_000) for number in range(25)))
    assert (len(store.lines), rig.lost("log")) == (25, 0)


def test_a_store_that_raises_costs_one_counted_event_and_holds_nobody(rig, store, backends):
    store.fault = KeyError("a bug")
    rig.record(backends, event(0), event(1))
    assert (numbers(b"".join(store.lines)), rig.lost("log")) == ([1], 1)


def test_an_event_that_cannot_be_encoded_is_a_counted_loss(rig, backends):
    assert record_write(backends, event(user_agent="\ud800")) is None
    assert rig.result(admit(backends, event(user_agent="\ud800"))) is False
    assert rig.lost("log") == 2


def test_a_request_that_raises_does_not_hold_up_the_next(rig, store, backends):
    backends.record(event(0), lambda: 1 / 0)
    rig.record(backends, event(1))
    assert len(store.lines) == 2


def test_closing_ends_on_time_with_a_hung_disk(rig, store, output, backends):
    store.works.clear()
    held = record_write(backends, event(0))
    assert rig.result(Deferred.fromCoroutine(output.close(5)), speed=500) == 1
    assert (held.called, rig.lost("log")) == (True, 1)


def test_append_counts_the_lines_that_are_synced(rig, store, output):
    assert rig.result(Deferred.fromCoroutine(output.append([b"1\n", b"2\n"]))) == store.synced == 2
    store.fault = OSError(28, "No space left on device")
    assert rig.result(Deferred.fromCoroutine(output.append([b"3\n"]))) == 0
    assert (store.lines, rig.lost("log")) == ([b"1\n", b"2\n"], 0)


def test_files_are_synced_in_the_background_and_before_they_are_closed(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, threading.current_thread().name))
    )
    first, second = (os.open(tmp_path / name, os.O_WRONLY | os.O_CREAT) for name in "ab")
    directory, a, b = ((path.stat().st_ino, "sync") for path in (tmp_path, tmp_path / "a", tmp_path / "b"))
    syncer = FileSyncer(tmp_path)
    syncer.switch_to(first)
    syncer.changed = True
    wait_until(lambda: a in synced and directory in synced)
    syncer.switch_to(second)
    syncer.changed = True
    wait_until(lambda: b in synced)
    assert synced.count(a) == 2
    syncer.close()


def test_closing_succeeds_if_it_is_the_write_timer_that_finds_the_last_job_done(rig, store):
    clock, worker, closed = Clock(), Worker("log", rig.loop), threading.Event()
    settings, memory = OutputSettings("blocking", "json", 5, 0), Account(Ledger(1 << 20))
    output = Output("log", settings, store, clock=clock, worker=worker, memory=memory, losses=Losses({}))
    store.close = partial(closed.wait, 30)
    output.put(event(), b"line\n")
    output.flush()
    results = []
    Deferred.fromCoroutine(output.close(20)).addBoth(results.append)
    rig.run_until(lambda: output.stored_lines)
    worker.submit((all_done := threading.Event()).set, lambda _: None)
    closed.set()
    assert all_done.wait(30)
    clock.advance(1)
    assert results == [0]
