"""Captures and the memory that they share, on a fake clock."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.internet.task import Clock

from sidecar.codec.body import BEGINNING_BYTES, MAX_BODY_BYTES
from sidecar.recording.body_memory import (
    CHECK_SECONDS,
    EVICT_AFTER_SECONDS,
    EVICT_AFTER_SECONDS_IF_MOVING,
    HUNG_AFTER_SECONDS,
    BodyMemory,
)
from sidecar.recording.capture import FREE_BYTES, Capture, Captures
from sidecar.support.ledger import Account, Ledger

KIB, MIB = 2**10, 2**20
SIZE = 56 * MIB
PIECE = bytes(64 * KIB)


class Transfer:
    """A request as the proxy drives it: an upload and then a response, one piece at a time."""

    def __init__(self, memory, user="ana", upload=3 * MIB, response=None, declared=True, writes=True):
        self.captures = Captures(memory, user, may_wait=writes)
        self.captures.request = Capture(b"", b"", upload if declared else -1, MAX_BODY_BYTES)
        self.sizes = (upload, upload if response is None else response)
        self.paused = self.evicted = self.done = False
        self.blames_caller = True

    def step(self):
        """Moves one piece, or ends the request. False if it can do neither."""
        captures, (upload, response) = self.captures, self.sizes
        if self.done or self.paused:
            return False
        if captures.request.seen < upload:
            self.paused = not captures.add(captures.request, PIECE[: upload - captures.request.seen], self)
        elif captures.response is None:
            captures.response = Capture(b"", b"", -1, MAX_BODY_BYTES)
        elif captures.response.seen < response:
            self.paused = not captures.add(
                captures.response, PIECE[: response - captures.response.seen], self
            )
        else:
            self.whole = not (captures.request.shortfall or captures.response.shortfall)
            self.end()
        return True

    def run(self, pieces=10**6):
        while pieces and self.step():
            pieces -= 1
        return self

    def end(self):
        self.done = True
        self.captures.release()

    def waits_for_caller(self):
        return self.blames_caller and not self.paused

    def resume(self):
        self.paused = False

    def evict(self):
        self.evicted = True
        self.end()


@pytest.fixture
def clock():
    return Clock()


class Disk:
    stalled = False


def body_memory(size, clock, disk=Disk):
    """With the two accounts that it draws on."""
    bodies, events = Account(ledger := Ledger(size), share=0.75), Account(ledger)
    return BodyMemory(bodies, events, lambda: disk.stalled, clock), bodies, events


@pytest.fixture
def parts(clock):
    return body_memory(SIZE, clock)


@pytest.fixture
def memory(parts):
    return parts[0]


@pytest.fixture
def bodies(parts):
    return parts[1]


def wait(clock, seconds):
    clock.pump([CHECK_SECONDS] * int(seconds / CHECK_SECONDS))


@given(st.lists(st.binary(min_size=1, max_size=3000), max_size=6), st.integers(0, 9000))
def test_a_capture_is_whole_or_marked_as_cut_however_the_body_is_split(pieces, limit):
    capture, whole = Capture(b"", b"", -1, limit), b"".join(pieces)
    for piece in pieces:
        capture.add(piece)
    body = capture.take(is_whole=True)
    if whole:
        assert body.cut == (len(whole) > limit)
        assert whole.startswith(body.data) if body.cut else body.data == whole
    else:
        assert body is None


sizes = st.sampled_from([100, 40 * KIB, MIB, 3 * MIB])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("abc"), sizes, sizes, st.booleans()), max_size=40), st.integers())
def test_all_writes_end_whole_and_within_the_limit_in_any_order(requests, seed):
    (memory, bodies, _), order = body_memory(8 * MIB, clock := Clock()), random.Random(seed)
    transfers = [Transfer(memory, *each) for each in requests]
    while movable := [each for each in transfers if not (each.done or each.paused)]:
        order.choice(movable).run(order.randint(1, 8))
        clock.advance(0)
        assert bodies.held <= 8 * MIB + 7 * MIB  # one request may go over
    assert all(each.done and each.whole for each in transfers)
    assert bodies.held == 0


def test_small_bodies_reserve_nothing(memory, bodies):
    Transfer(memory, upload=FREE_BYTES).run(3)
    assert bodies.held == 0


def test_one_user_cannot_take_the_room_that_another_needs(memory):
    flood = [Transfer(memory, "eve").run(2) for _ in range(200)]
    assert sum(each.paused for each in flood) > 190
    assert Transfer(memory, "ana").run().whole
    assert Transfer(memory, "bob", upload=0, response=200 * KIB, writes=False).run().whole


def test_a_slow_sender_keeps_only_what_it_has_sent_and_is_still_recorded(memory, clock):
    slow = [Transfer(memory).run(1) for _ in range(7)]
    quick = Transfer(memory).run()
    assert quick.paused
    wait(clock, 1)
    assert quick.run().whole
    wait(clock, 60)
    assert all(each.run().whole for each in slow)


@pytest.mark.parametrize("pieces", [47, 90], ids=["in the upload", "in the response"])
def test_slow_callers_that_hold_much_are_evicted_when_others_wait(memory, clock, pieces):
    slow = [Transfer(memory).run(pieces) for _ in range(7)]
    wait(clock, 60)
    assert not any(each.evicted for each in slow)
    others = [Transfer(memory).run(1) for _ in range(20)]
    for each in others:
        each.blames_caller = False
    wait(clock, EVICT_AFTER_SECONDS + 2)
    assert sum(each.captures.filled() for each in slow if not each.evicted) <= SIZE / 4
    assert not all(each.evicted for each in slow)


def test_slow_callers_get_more_time_while_others_still_get_their_turns(memory, clock):
    slow = [Transfer(memory).run(47) for _ in range(6)]
    others = [Transfer(memory).run(1) for _ in range(200)]

    def take_turns(seconds):
        for _ in range(int(seconds / CHECK_SECONDS)):
            next(each for each in others if not (each.paused or each.done)).run()
            for each in others:
                each.blames_caller = False
            clock.advance(CHECK_SECONDS)

    take_turns(EVICT_AFTER_SECONDS_IF_MOVING - 1)
    assert not any(each.evicted for each in slow)
    take_turns(3)
    assert any(each.evicted for each in slow)


def test_a_caller_is_not_blamed_for_a_slow_server(memory, clock):
    transfers = [Transfer(memory).run(48) for _ in range(20)]
    for each in transfers:
        each.blames_caller = False
    wait(clock, 60)
    assert any(each.paused for each in transfers)
    assert not any(each.evicted for each in transfers)


@pytest.mark.parametrize("recovers", [True, False])
def test_a_stalled_disk_holds_back_the_heaviest_writer_until_it_recovers_or_is_taken_to_hang(clock, recovers):
    memory, _, events = body_memory(SIZE, clock, disk := Disk())
    disk.stalled = True
    events.charge("eve", 45 * MIB)
    heavy, other = Transfer(memory, "eve").run(), Transfer(memory, "ana", MIB).run(20)
    assert (heavy.paused, other.paused, other.captures.cover_their_event()) == (True, False, True)
    other.run()
    wait(clock, HUNG_AFTER_SECONDS - 1)
    assert heavy.paused
    if recovers:
        disk.stalled = False
        events.charge("eve", -45 * MIB)
    wait(clock, 1)
    assert heavy.run(20).captures.cover_their_event() == recovers
    assert heavy.run().whole


def test_a_read_goes_without_its_body_rather_than_wait(clock):
    read = Transfer(body_memory(MIB, clock)[0], upload=0, response=2 * MIB, writes=False).run()
    assert read.done
    assert read.captures.response.shortfall.text == "no memory left to hold it"


@pytest.mark.parametrize("declared", [True, False])
def test_a_body_past_the_limit_frees_its_memory_at_once(memory, bodies, declared):
    transfer = Transfer(memory, upload=2 * MAX_BODY_BYTES, declared=declared).run(
        MAX_BODY_BYTES // len(PIECE) + 1
    )
    assert transfer.captures.request.shortfall.text == "larger than 20 MiB"
    assert bodies.held <= BEGINNING_BYTES
