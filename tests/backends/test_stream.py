import contextlib
import os

import pytest

from sidecar.audit.levels import Stage
from tests.rig.sinks import admit, event, numbers, record_write

LARGER_THAN_A_PIPE = 1_100_000


class Pipe:
    def __init__(self, path):
        os.mkfifo(path)
        self.flag = f"--audit-log-path={path}"
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.received = b""

    def read_lines(self):
        with contextlib.suppress(BlockingIOError):
            self.received += os.read(self.fd, 1 << 20)
        return self.received.count(b"\n")


@pytest.fixture
def pipe(tmp_path):
    pipe = Pipe(tmp_path / "pipe")
    yield pipe
    os.close(pipe.fd)


@pytest.mark.parametrize("mode", ["batch", "blocking", "blocking-strict"])
def test_a_write_is_held_until_its_whole_line_is_in_the_pipe(rig, pipe, mode):
    backends = rig.build(pipe.flag, f"--audit-log-mode={mode}")
    rig.record(backends, event(0))
    held = record_write(backends, event(1, LARGER_THAN_A_PIPE))
    rig.skip(0)
    assert not held.called
    rig.run_until(lambda: pipe.read_lines() == 2 and held.called)
    assert numbers(pipe.received) == [0, 1]


def test_a_stalled_reader_costs_one_short_wait_and_loses_only_what_is_counted(rig, pipe):
    backends = rig.build(pipe.flag, "--audit-log-batch-buffer-size=5")
    assert backends.record(event(0, LARGER_THAN_A_PIPE))
    assert backends.record(event(1, stage=Stage.REQUEST_RECEIVED))
    held = record_write(backends, event(2))
    rig.skip(0.9)
    assert held.called
    assert [record_write(backends, event(number)) for number in range(3, 9)] == [None] * 6
    rig.run_until(lambda: pipe.read_lines() == 5)
    backends.record(event(9))
    rig.run_until(lambda: pipe.read_lines() == 6)
    assert numbers(pipe.received) == [0, 1, 2, 3, 4, 9]
    assert rig.lost("log") == 4


def test_the_queue_is_bounded_in_bytes_too(rig, pipe):
    backends = rig.build(pipe.flag)
    rig.result(record_write(backends, event(0, 2 << 20)), speed=100)
    for number in range(1, 46):
        backends.record(event(number, 2 << 20))
    assert rig.lost("log") == 7


def test_strict_refuses_while_the_reader_is_stalled(rig, pipe):
    backends = rig.build(pipe.flag, "--audit-log-mode=blocking-strict")
    backends.record(event(0, LARGER_THAN_A_PIPE))
    assert rig.result(admit(backends, event(1), omitted=False), speed=100) is False
    rig.run_until(lambda: pipe.read_lines() == 2)
    rig.run_until(lambda: rig.result(admit(backends, event(2))))


def test_closing_waits_for_the_reader(rig, pipe):
    backends = rig.build(pipe.flag)
    backends.record(event(0, LARGER_THAN_A_PIPE))
    closing = rig.start_closing(backends, 20)
    assert not closing.called
    rig.run_until(lambda: pipe.read_lines() == 1 and closing.called)
    assert rig.lost("log") == 0


def test_closing_gives_up_at_the_deadline_and_says_what_is_left(rig, pipe, caplog):
    backends = rig.build(pipe.flag)
    backends.record(event(0, LARGER_THAN_A_PIPE))
    backends.record(event(1))
    rig.close(backends, timeout=5, speed=1000)
    assert "2 events remain queued for the log" in caplog.text
    assert rig.lost("log") == 2
