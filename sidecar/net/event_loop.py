"""The main loop. It drives every TLS connection, and gives Twisted's reactor a turn when that has work.

One turn reads from a group of ready sockets, then handles what was read, then sends what that produced.
Doing each step for many connections in a row keeps its code in the processor's caches. For the same
reason a turn serves either callers or servers, so that it handles only requests or only responses.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector, SelectorKey
from typing import Final, Literal, Protocol

from sidecar.net.reactor import Reactor, descriptor_of
from sidecar.support.clock import repeat
from sidecar.support.diagnostics import log_bug
from sidecar.support.ledger import Account
from sidecar.support.threads import Worker

NEVER: Final = math.inf

_CONNECTIONS_PER_TURN: Final = 32  # bounds the data that is held between the steps
_LOW_PRIORITY_SECONDS: Final = 0.005
# Waking for each message costs several times what it costs to handle one more in the same turn. So a loop
# that has run out of work, with many requests in progress, lets their messages gather for this long.
_GATHERING_SECONDS: Final = 0.001

_Ready = tuple[SelectorKey, int]


class Connection(Protocol):
    """What the loop needs of a connection. TlsConnection is the implementation."""

    deadline: float
    is_client: bool  # we dialled it
    low_priority: bool
    bytes_received: int

    def read(self) -> None:
        """Takes bytes from the socket."""

    def handle_input(self) -> None:
        """Acts on the bytes that `read` took."""

    def flush(self) -> None:
        """Gives pending output to the socket."""

    def deadline_passed(self) -> None:
        """Called within a second after `deadline`, which has been reset to NEVER."""

    def abort(self, fault: str) -> None:
        """Closes the connection at once."""

    def drain(self) -> None:
        """Tells it that the pod is ending."""

    def has_output(self) -> bool: ...


class EventLoop:
    """Serves ready connections, and checks their deadlines once a second so that setting one is free.

    `now` is the monotonic time of the latest check. A bug in one connection closes only that connection.
    `should_batch` says that much input is coming.
    """

    def __init__(self, reactor: Reactor, memory: Account, should_batch: Callable[[], bool]) -> None:
        self.reactor = reactor
        self.memory = memory  # to which each connection charges itself
        self.connections: set[Connection] = set()
        self.now = reactor.seconds()
        self._should_batch = should_batch
        self._selector = DefaultSelector()
        self._unflushed: list[Connection] = []
        self._before_flush: list[Callable[[], object]] = []
        self._workers: list[Worker] = []
        self._readers: dict[int, Callable[[], object]] = {}  # by descriptor: what is not a connection
        self._flush_is_due = False
        self._passed_over: Literal["callers", "servers"] | None = None
        repeat(reactor, 1, self._check_deadlines)

    def run(self) -> None:
        """Returns when the reactor has stopped.

        A trip through the reactor for each wake-up would cost a quiet request a tenth of its CPU. So this
        loop does the waiting, wherever one descriptor can stand for all of the reactor's.
        """
        reactor, fd = self.reactor, descriptor_of(self.reactor)
        if fd is None:
            self.let_reactor_wait()
            reactor.run()
            return
        self._watch_reader(fd, partial(reactor.doIteration, 0))
        reactor.startRunning()
        while reactor.running:
            self.serve_ready(reactor.timeout())
            reactor.runUntilCurrent()

    def let_reactor_wait(self) -> None:
        """The other way round: to the reactor, which someone else runs, this loop is one more reader."""
        watch_readable(self.reactor, self._selector.fileno(), self.serve_ready)

    def watch(self, connection: Connection, fd: int, old_events: int, events: int) -> None:
        if not old_events:
            self._selector.register(fd, events, connection)
        elif events:
            self._selector.modify(fd, events, connection)
        else:
            self._selector.unregister(fd)

    def addReader(self, worker: Worker) -> None:
        """Takes a worker's results between turns, so that the responses that wait for them go at once."""
        self._workers.append(worker)
        self._watch_reader(worker.fileno(), worker.doRead)

    def removeReader(self, worker: Worker) -> None:
        self._workers.remove(worker)
        del self._readers[worker.fileno()]
        self._selector.unregister(worker.fileno())

    def _watch_reader(self, fd: int, read: Callable[[], object]) -> None:
        self._readers[fd] = read
        self._selector.register(fd, EVENT_READ)

    def flush_soon(self, connection: Connection) -> None:
        """Flushes it at the end of this turn or, outside a turn, as soon as the reactor is free."""
        self._unflushed.append(connection)
        self._schedule_flush()

    def before_flush(self, function: Callable[[], object]) -> None:
        """Calls `function` once, when this turn's input has been handled. What it writes is flushed too."""
        self._before_flush.append(function)
        self._schedule_flush()

    def _schedule_flush(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.reactor.callLater(0, self._flush)

    def serve_ready(self, timeout: float | None = 0.0) -> None:
        """Waits for input, and serves one side's connections, then those of low priority for a while."""
        callers: list[_Ready] = []
        servers: list[_Ready] = []
        low: list[_Ready] = []
        for each in self._wait(timeout):
            connection: Connection | None = each[0].data
            if connection is None:
                self._before_flush.append(self._readers[each[0].fd])
            elif connection.low_priority:
                low.append(each)
            else:
                (servers if connection.is_client else callers).append(each)
        if self._before_flush:
            self._flush()
        chosen = self._choose_side(callers, servers)
        for start in range(0, len(chosen), _CONNECTIONS_PER_TURN):
            self._turn(chosen[start : start + _CONNECTIONS_PER_TURN])
        if low:
            self._serve_quietest_first(low)

    def _wait(self, timeout: float | None) -> list[_Ready]:
        # Responses that wait for the disk are not held up any further.
        if self._should_batch() and not any(worker.unfinished for worker in self._workers):
            if ready := self._selector.select(0):
                return ready
            time.sleep(_GATHERING_SECONDS)
        return self._selector.select(timeout)

    def _choose_side(self, callers: list[_Ready], servers: list[_Ready]) -> list[_Ready]:
        """The larger, unless one was passed over last time. The other side grows meanwhile."""
        passed_over, self._passed_over = self._passed_over, None
        if not (callers and servers):
            return callers or servers
        if passed_over is not None:
            return servers if passed_over == "servers" else callers
        self._passed_over = "callers" if len(servers) >= len(callers) else "servers"
        return servers if self._passed_over == "callers" else callers

    def _serve_quietest_first(self, low: list[_Ready]) -> None:
        """The connection that has sent least goes first, so a probe overtakes a flood."""
        until = time.monotonic() + _LOW_PRIORITY_SECONDS
        for ready in sorted(low, key=lambda ready: ready[0].data.bytes_received):
            self._turn([ready])
            if time.monotonic() > until:
                return

    def _turn(self, ready: list[_Ready]) -> None:
        self._flush_is_due = True
        readable: list[Connection] = []
        for key, events in ready:
            connection: Connection = key.data
            if events & EVENT_READ:
                try:
                    connection.read()
                except Exception:
                    _close_after_bug(connection)
                readable.append(connection)
            if events & EVENT_WRITE:
                self._unflushed.append(connection)
        for connection in readable:
            try:
                connection.handle_input()
            except Exception:
                _close_after_bug(connection)
        self._flush()

    def _flush(self) -> None:
        self._flush_is_due = True
        while self._before_flush or self._unflushed:  # either step can make work for the other
            functions, self._before_flush = self._before_flush, []
            for function in functions:
                try:
                    function()
                except Exception:
                    log_bug("ending a turn")
            connections, self._unflushed = self._unflushed, []
            for connection in connections:
                try:
                    connection.flush()
                except Exception:
                    _close_after_bug(connection)
        self._flush_is_due = False

    def _check_deadlines(self) -> None:
        now = self.now = self.reactor.seconds()
        # A deadline is set from `now`, which may be a second old by then.
        for connection in [each for each in self.connections if each.deadline + 1 <= now]:
            connection.deadline = NEVER
            try:
                connection.deadline_passed()
            except Exception:
                _close_after_bug(connection)


def _close_after_bug(connection: Connection) -> None:
    log_bug("serving a connection")
    try:
        connection.abort("internal error")
    except Exception:
        log_bug("closing a connection")


def watch_readable(reactor: Reactor, fd: int, readable: Callable[[], object]) -> object:
    """Calls `readable` whenever `fd` is. The result is what `reactor.removeReader` takes."""
    reader = _Reader(fd, readable)
    reactor.addReader(reader)
    return reader


class _Reader:
    """Twisted's IReadDescriptor, for a descriptor that something else owns."""

    def __init__(self, fd: int, readable: Callable[[], object]) -> None:
        self._fd = fd
        self._readable = readable

    def fileno(self) -> int:
        return self._fd

    def logPrefix(self) -> str:
        return "sidecar"

    def doRead(self) -> None:
        try:
            self._readable()
        except Exception:  # the reactor would drop this reader, and the API would be down for good
            log_bug("reading from a socket")

    def connectionLost(self, reason: object) -> None:
        """Called when the reactor stops."""
