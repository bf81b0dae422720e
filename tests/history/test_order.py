"""The order of the input, for files, for pipes that end and for live tails."""

import itertools
import random
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.trail.tail import TailDetector
from tests.history.events import event, lines, sidecar_event, write

SHOW = [sys.executable, "-m", "sidecar", "show", "--diff"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def story(*seconds):
    gone = {"kind": "Status", "details": {"uid": "uid-1"}}
    return [
        write(1, "create", size=1, at=seconds[0]),
        write(2, size=2, at=seconds[1], user="bob"),
        write(3, size=3, at=seconds[2], user="cyd"),
        event("delete", at=seconds[3], responseObject=gone),
    ]


@pytest.mark.parametrize(
    "log", [story(0, 100, 200, 300), story(0, 0, 0, 0), story(4, 3, 2, 1)], ids=["apart", "rounded", "skewed"]
)
def test_every_order_gives_the_same_answers(run, diffs, log):
    assert diffs(*log) == [["+ spec.size: 1"], ["~ spec.size: 1 → 2"], ["~ spec.size: 2 → 3"], []]
    assert diffs(*log, flags=["--user=cyd"]) == [["~ spec.size: 2 → 3"]]
    for command in (["show"], ["show", "--diff"], ["state"]):
        results = [
            run(*command, list(each[:3]), [each[3]]) for each in list(itertools.permutations(log))[::3]
        ]
        assert len({(result.out, result.err) for result in results}) == 1


def test_a_pipe_that_ends_is_sorted():
    result = subprocess.run([*SHOW, "--user=cyd"], input=lines(*story(0, 1, 2, 3)[::-1]), capture_output=True)
    assert (result.stdout.decode().splitlines()[1:], result.stderr) == (["    ~ spec.size: 2 → 3"], b"")


def test_a_live_tail_says_when_time_goes_backward():
    first, second, third, _ = story(0, 10, 20, 30)
    with subprocess.Popen(SHOW, **PIPES) as process:
        process.stdin.write(lines(third, first))
        process.stdin.flush()
        assert b"create" in process.stdout.readline()
        _, err = process.communicate(lines(second))
    assert b"time goes backward, from 2026-03-04T05:00:20Z to 2026-03-04T05:00:10Z" in err


@pytest.mark.parametrize(
    ("age", "count", "is_live"),
    [(3600, 65536, False), (1, 65536, True), (3600, 1000, True)],
    ids=["a slow download", "a busy tail", "a trickle"],
)
def test_a_tail_is_told_from_a_download(age, count, is_live):
    calls, ticks = [], itertools.count(step=0.5)
    detector = TailDetector(lambda: calls.append("live"), now=lambda: next(ticks))
    for _ in range(20):
        detector.saw_event(age_seconds=age)
        detector.saw_bytes(count, waited_seconds=0.5)
    assert calls == ["live"] * is_live


@given(st.integers(0, 300), st.sampled_from([0, 3, 10**6]))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
def test_any_disorder_is_sorted(run, count, disorder):
    rng = random.Random(count)
    log = [event(at=number + rng.randint(0, disorder)) for number in range(count)]
    assert run("show", "-ojson", log).values == sorted(log, key=lambda each: each["stageTimestamp"])


def test_repeats_are_counted_once_however_far_apart(run):
    log = lines(*(event(at=-number) for number in range(12_000)))
    assert run("show", "--summary", log * 2).lines[0] == "12,000 events"


def test_of_two_deliveries_the_fuller_is_shown(run):
    whole, twin = sidecar_event("patch", requestObject={}), sidecar_event("patch")
    truncated = {key: value for key, value in whole.items() if key != "requestObject"}
    assert run("show", "-ojson", [truncated, twin, whole]).values == [whole, twin]
