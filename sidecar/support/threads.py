"""Blocking work, kept away from the event loop. A job that hangs holds up neither the loop nor the exit."""

import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from twisted.internet.defer import Deferred, DeferredList

from sidecar.support.clock import Clock
from sidecar.support.diagnostics import log_bug

T = TypeVar("T")


class Readers(Protocol):
    """What calls a reader's `doRead` when its descriptor is ready: the reactor, or the proxy's EventLoop."""

    def addReader(self, reader: Any, /) -> None: ...
    def removeReader(self, reader: Any, /) -> None: ...


class ThreadedClock(Clock, Readers, Protocol):
    """The part of the reactor that threads need."""

    def callFromThread(self, function: Callable[..., object], /, *args: Any) -> None: ...


class Jobs(Protocol):
    """Runs jobs one at a time, in order. Worker is the implementation, and describes the methods."""

    def submit(self, job: Callable[[], object], done: Callable[[Any], object]) -> None: ...
    def run(self, job: Callable[[], T]) -> Deferred[T]: ...
    def deliver(self) -> None: ...
    def stop(self) -> None: ...


def in_thread(reactor: ThreadedClock, job: Callable[[], T]) -> Deferred[T]:
    """Runs a job that must not wait behind others, such as a network call, on a thread of its own."""
    result: Deferred[T] = Deferred()

    def call() -> None:
        reactor.callFromThread(result.callback, _outcome(job))

    threading.Thread(target=call, daemon=True).start()
    return result.addCallback(_raise_if_error)


def sleep(clock: Clock, seconds: float) -> Deferred[None]:
    woken: Deferred[None] = Deferred()
    clock.callLater(seconds, woken.callback, None)
    return woken


def repeat_job(clock: Clock, seconds: float, job: Callable[[], Awaitable[object]], doing: str) -> None:
    """As `clock.repeat`, but each wait begins when the job has ended. `doing` names the job after a bug."""

    async def for_ever() -> None:
        while True:
            await sleep(clock, seconds)
            try:
                await job()
            except Exception:
                log_bug(doing)

    Deferred.fromCoroutine(for_ever())


async def at_most(clock: Clock, seconds: float, work: Deferred[Any]) -> None:
    """Waits for `work`, but no longer than this. It is not cancelled, since a job cannot be."""
    expired: Deferred[None] = Deferred()
    deadline = clock.callLater(seconds, expired.callback, None)
    await DeferredList([work, expired], fireOnOneCallback=True)
    if deadline.active():
        deadline.cancel()


class Worker(Jobs):
    """One thread that runs jobs in order, and hands each result back to the loop.

    The two threads wake each other through pipes, which release the GIL first. That costs half of what a
    queue's locks do.
    """

    def __init__(self, name: str, loop: Readers) -> None:
        self.unfinished = 0  # jobs whose results have not been delivered
        self._loop = loop
        self._jobs: deque[tuple[Callable[[], object], Callable[[Any], object]]] = deque()
        self._results: deque[tuple[object, Callable[[Any], object]]] = deque()
        self._jobs_reader, self._jobs_writer = os.pipe()
        self._results_reader, self._results_writer = os.pipe()
        os.set_blocking(self._results_reader, False)
        self._stopped = False
        loop.addReader(self)
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def submit(self, job: Callable[[], object], done: Callable[[Any], object]) -> None:
        """`done` will get what `job` returned, or the exception that it raised."""
        if not self._stopped:
            self.unfinished += 1
            self._jobs.append((job, done))
            if len(self._jobs) <= 1:  # otherwise it is awake already, and a hung thread's pipe would fill
                os.write(self._jobs_writer, b".")

    def run(self, job: Callable[[], T]) -> Deferred[T]:
        """As `submit`, for a coroutine."""
        result: Deferred[T] = Deferred()
        self.submit(job, result.callback)
        return result.addCallback(_raise_if_error)

    def deliver(self) -> None:
        """Calls `done` for each job that has finished. It never waits."""
        while self._results and not self._stopped:
            result, done = self._results.popleft()
            self.unfinished -= 1
            try:
                done(result)
            except Exception:
                log_bug("handling the result of a file operation")

    def stop(self) -> None:
        """Ends the thread after the job that it is in. No further result is delivered."""
        self._stopped = True
        self._loop.removeReader(self)
        os.close(self._jobs_writer)

    def _work(self) -> None:
        while os.read(self._jobs_reader, 256):
            while self._jobs and not self._stopped:
                self._run_next()
                os.write(self._results_writer, b".")
        for fd in self._jobs_reader, self._results_reader, self._results_writer:
            os.close(fd)

    def _run_next(self) -> None:
        """A function of its own, so that an idle thread does not keep its last job in memory."""
        job, done = self._jobs.popleft()
        self._results.append((_outcome(job), done))

    # What the loop calls.

    def fileno(self) -> int:
        return self._results_reader

    def doRead(self) -> None:
        if not self._stopped:
            os.read(self._results_reader, 256)
            self.deliver()

    def connectionLost(self, reason: object) -> None:
        pass

    def logPrefix(self) -> str:
        return "worker"


def _outcome(job: Callable[[], object]) -> Any:
    try:
        return job()
    except Exception as error:
        return error


def _raise_if_error(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
