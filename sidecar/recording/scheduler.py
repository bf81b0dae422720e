"""Decides where a request's bodies are decoded, so that one user's costly bodies do not delay another's.

There are three places. A job starts on the loop, and moves on when it runs out of the time that it has there:

    the loop            5 ms, and a few nanoseconds for each byte that the loop has already had to move
    the quick decoder   250 ms; only for writes
    the slow decoder    everything else; but at most 500 ms for a request that failed
"""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Final, Generic, TypeVar

from twisted.python.failure import Failure

from sidecar.codec.cpu_budget import Cause, CpuBudget, OverBudget, Problem
from sidecar.config.reloading import Reloading
from sidecar.net.reactor import Reactor
from sidecar.recording.decoder_process import DecoderProcess
from sidecar.recording.findings import (
    Findings,
    FindingsBuilder,
    Job,
    Priority,
    note_missing_content,
    writes_one_object,
)
from sidecar.redaction.model import Redaction
from sidecar.support.clock import Timer
from sidecar.support.diagnostics import log_bug
from sidecar.support.ledger import Account, Charge
from sidecar.support.threads import in_thread

T = TypeVar("T")

log: Final = logging.getLogger(__name__)

IDLE_SECONDS: Final = 15  # after which a decoder ends and frees its memory
# After this long a job goes without its costly bodies. The aggregator gives a request 60 s.
DEADLINE_SECONDS: Final = 45

_LOOP_NANOSECONDS: Final = 5_000_000
_LOOP_NANOSECONDS_IF_FAILED: Final = 1_000_000
_LOOP_NANOSECONDS_PER_BYTE: Final = 4
_QUICK_NANOSECONDS: Final = 250_000_000
_QUICK_MEMORY_BYTES: Final = 40 << 20
_QUICK_JOB_BYTES: Final = 3 << 20
_TASK_BYTES: Final = 40 << 10  # with bodies that are too small to have a reservation
_COPIES_OF_TARGET: Final = 12
_STOPPED: Final = "the decoder stopped"


class FairQueue(Generic[T]):
    """Gives the most urgent item first. Within a priority, users take turns."""

    def __init__(self) -> None:
        self._turns: list[dict[str, deque[T]]] = [{} for _ in Priority]
        self._last_served = ""

    def put(self, priority: Priority, user: str, item: T) -> None:
        self._turns[priority].setdefault(user, deque()).append(item)

    def remove(self, priority: Priority, user: str, item: T) -> None:
        """Does nothing if it is not there."""
        items = self._turns[priority].get(user)
        if items is not None and item in items:
            items.remove(item)
            if not items:
                del self._turns[priority][user]

    def take(self) -> T | None:
        for turns in self._turns:
            if self._last_served in turns:  # it goes behind those who came while its last item ran
                turns[self._last_served] = turns.pop(self._last_served)
            for user, items in turns.items():
                self._last_served, item = user, items.popleft()
                if not items:
                    del turns[user]
                return item
        return None


@dataclass(eq=False)
class _Task:
    """A job that needs a decoder. It ends once, and at its deadline at the latest."""

    job: Job
    priority: Priority
    charge: Charge  # whose owner is the user
    done: Callable[[Findings], None]
    deadline: Timer
    ended: bool = False

    def end(self, found: Findings) -> None:
        if not self.ended:
            self.ended = True
            if self.deadline.active():
                self.deadline.cancel()
            self.charge.release()
            self.done(found)


class _Lane:
    """A decoder process, the one task that it is working on, and its queue."""

    def __init__(self, memory_bytes: int, nanoseconds_per_job: float) -> None:
        self.process = DecoderProcess(memory_bytes, nanoseconds_per_job)
        self.queue: FairQueue[_Task] = FairQueue()
        self.task: _Task | None = None
        self.idle_timer: Timer | None = None

    def cancel_idle_timer(self) -> None:
        if self.idle_timer is not None and self.idle_timer.active():
            self.idle_timer.cancel()


class DecodeScheduler:
    """The two decoders and their queues. `memory_bytes` is for both processes together."""

    def __init__(
        self, reactor: Reactor, redaction: Reloading[Redaction], memory_bytes: int, queue_memory: Account
    ) -> None:
        self._reactor = reactor
        self._queue_memory = queue_memory
        self._redaction = redaction
        self._quick = _Lane(_QUICK_MEMORY_BYTES, _QUICK_NANOSECONDS)
        self._slow = _Lane(memory_bytes - _QUICK_MEMORY_BYTES, math.inf)
        self._closed = False

    def is_busy(self) -> bool:
        return self._quick.task is not None or self._slow.task is not None

    def decode(self, job: Job, user: str, priority: Priority, done: Callable[[Findings], None]) -> None:
        """Calls `done` once: before it returns, unless the job is too costly for the loop."""
        if job.request is None and job.response is None and not writes_one_object(job.info):
            done(Findings(job))
            return
        try:
            found = self._decode_here(job, _STOPPED if self._closed else "")
        except OverBudget:
            self._submit(job, user, priority, done)
        else:
            done(found)

    def _submit(self, job: Job, user: str, priority: Priority, done: Callable[[Findings], None]) -> None:
        charge = Charge(self._queue_memory, user)
        writes = priority <= Priority.FAILED_WRITE
        # A write's request lasts until its event, and is charged for these. Any other may have ended by then.
        if writes or charge.try_resize(_TASK_BYTES + _COPIES_OF_TARGET * len(job.target)):
            lane = self._quick if writes and job.size() <= _QUICK_JOB_BYTES else self._slow
            deadline = self._reactor.callLater(DEADLINE_SECONDS, lambda: self._expire(task))
            task: _Task = _Task(job, priority, charge, done, deadline)
            lane.queue.put(priority, user, task)
            self._start_next(lane)
        else:
            done(self._decode_here(job, "too many bodies are waiting to be decoded"))

    def _expire(self, task: _Task) -> None:
        for lane in self._quick, self._slow:
            lane.queue.remove(task.priority, task.charge.owner, task)
        task.end(self._decode_here(task.job, "it waited too long for a decoder"))

    def close(self) -> None:
        """Jobs that still need a decoder end now, without their costly bodies."""
        if self._closed:
            return
        self._closed = True
        for lane in self._quick, self._slow:
            lane.cancel_idle_timer()
            lane.process.close()
            task, lane.task = lane.task, None
            while task is not None:
                task.end(self._decode_here(task.job, _STOPPED))
                task = lane.queue.take()

    def _decode_here(self, job: Job, omission_reason: str) -> Findings:
        """With an `omission_reason`, what takes too long is left out. Without one, that raises OverBudget."""
        base = _LOOP_NANOSECONDS_IF_FAILED if job.code >= 400 else _LOOP_NANOSECONDS
        budget = CpuBudget(float(base + _LOOP_NANOSECONDS_PER_BYTE * job.size()), omission_reason)
        try:
            return FindingsBuilder(job, self._redaction.current, budget).build()
        except OverBudget:
            raise
        except Exception:
            log_bug("decoding a body")
            found = Findings(job)
            bodies = {"request": job.request, "response": job.response}
            found.omitted = {side: Problem("internal error") for side, body in bodies.items() if body}
            note_missing_content(job, found)
            return found

    def _start_next(self, lane: _Lane) -> None:
        if lane.task is not None:
            return
        lane.cancel_idle_timer()
        lane.task = task = lane.queue.take()
        if task is None:
            lane.idle_timer = self._reactor.callLater(IDLE_SECONDS, lane.process.stop)
        else:
            work = in_thread(self._reactor, partial(lane.process.decode, task.job, self._redaction.current))
            work.addBoth(self._finish, lane)

    def _finish(self, outcome: Findings | Failure | None, lane: _Lane) -> None:
        task, lane.task = lane.task, None
        if task is None:  # `close` has dealt with it
            return
        self._start_next(lane)
        if task.ended:
            return
        if isinstance(outcome, Findings) and not (lane is self._quick and _ran_out_of_memory(outcome)):
            task.end(outcome)
        elif lane is self._quick:
            self._slow.queue.put(task.priority, task.charge.owner, task)
            self._start_next(self._slow)
        else:
            cause = outcome.value if isinstance(outcome, Failure) else "it ran out of time"
            log.warning("the process that decodes large bodies stopped: %s", cause)
            task.end(self._decode_here(task.job, _STOPPED))


def _ran_out_of_memory(found: Findings) -> bool:
    return any(problem.cause is Cause.OUT_OF_MEMORY for problem in found.omitted.values())
