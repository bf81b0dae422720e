"""The order in which ready connections are served."""

import socket
import threading
import time
from functools import partial
from selectors import EVENT_READ
from types import SimpleNamespace

import pytest
from twisted.internet.epollreactor import EPollReactor
from twisted.internet.pollreactor import PollReactor
from twisted.internet.testing import MemoryReactorClock

from sidecar.net.event_loop import EventLoop, watch_readable
from sidecar.net.reactor import descriptor_of
from sidecar.support.ledger import Account, Ledger


class Talker:
    """A connection that has one byte to read. It is of low priority if it has sent anything."""

    def __init__(self, loop, served, sent, work, is_client=False):
        self.is_client = is_client
        self.bytes_received, self.low_priority, self._served, self._work = sent, sent > 0, served, work
        self.sockets = socket.socketpair()
        self.sockets[1].send(b"x")
        loop.connections.add(self)
        loop.watch(self, self.sockets[0].fileno(), 0, EVENT_READ)

    def read(self):
        self.sockets[0].recv(1)

    def handle_input(self):
        self._served.append(self.bytes_received)
        self._work()

    def flush(self):
        self._served.append("flushed")

    def abort(self, fault):
        self._served.append(fault)


@pytest.fixture
def load():
    return SimpleNamespace(busy=False)


@pytest.fixture
def loop(load):
    loop = EventLoop(MemoryReactorClock(), Account(Ledger(1 << 20)), lambda: load.busy)
    yield loop
    for talker in loop.connections:
        for each in talker.sockets:
            each.close()


def serve_once(loop, *talkers):
    served = []
    for sent, work in talkers:
        Talker(loop, served, sent, work)
    loop.serve_ready()
    return served


def slow():
    time.sleep(0.02)


def test_every_normal_connection_is_served_and_then_the_quietest_others_until_time_is_up(loop):
    assert serve_once(loop, (900, slow), (0, slow), (5, slow), (0, slow), (70, slow)) == [0, 0, 5]


def test_a_bug_costs_one_connection(loop):
    assert serve_once(loop, (0, lambda: 1 / 0), (5, slow)) == [0, "internal error", 5]


def test_what_is_written_at_the_end_of_a_turn_is_flushed_in_that_turn(loop):
    def work():
        loop.before_flush(lambda: 1 / 0)
        loop.before_flush(lambda: loop.flush_soon(*loop.connections))

    assert serve_once(loop, (0, work)) == [0, "flushed"]


@pytest.mark.parametrize("busy", [False, True])
def test_only_a_loop_with_many_requests_in_progress_lets_input_gather(loop, load, monkeypatch, busy):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    load.busy = busy
    assert serve_once(loop, (0, lambda: None)) == [0]
    loop.serve_ready()
    assert pauses == ([0.001] if busy else [])


@pytest.mark.parametrize("reactor_class", [EPollReactor, PollReactor])
def test_a_connection_that_never_rests_holds_up_no_socket_timer_or_thread_of_the_reactor(reactor_class):
    reactor, seen = reactor_class(), []
    reactor.startRunning = partial(reactor.startRunning, installSignalHandlers=False)
    reactor.run = lambda: reactor.startRunning() or reactor.mainLoop()  # compiled code checks for None
    loop = EventLoop(reactor, Account(Ledger(1 << 20)), lambda: False)
    talker = Talker(loop, [], 0, lambda: talker.sockets[1].send(b"x"))
    ours, theirs = socket.socketpair()

    def on_timer():
        seen.append("timer")
        theirs.send(b"x")

    def on_readable():
        seen.append(ours.recv(1))
        threading.Thread(target=reactor.callFromThread, args=[reactor.stop]).start()

    watch_readable(reactor, ours.fileno(), on_readable)
    reactor.callLater(0.01, on_timer)
    with ours, theirs, talker.sockets[0], talker.sockets[1]:
        loop.run()
    assert seen == ["timer", b"x"]
    assert (descriptor_of(reactor) is not None) == (reactor_class is EPollReactor)


@pytest.mark.parametrize("busier", ["caller", "server"])
def test_the_side_with_more_ready_connections_goes_first_but_never_twice_in_a_row(loop, busier):
    quieter = {"caller": "server", "server": "caller"}[busier]
    served = []
    for side in quieter, busier, busier:
        talker = Talker(loop, [], 0, partial(served.append, side), is_client=side == "server")
        talker.sockets[1].send(b"x")
    while len(served) < 6:
        loop.serve_ready()
    assert served == [busier, busier, quieter] * 2
