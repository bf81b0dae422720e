"""A process that decodes costly bodies, and the sidecar's handle on it. Pickles travel over its pipes.

A thread would not do: decoders hold the interpreter's lock, and a thread's memory cannot be capped.
"""

import fcntl
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, Final

from sidecar.audit.event import NO_OBJECT
from sidecar.codec.cpu_budget import CpuBudget, OverBudget
from sidecar.recording.findings import Findings, FindingsBuilder, Job
from sidecar.redaction.model import Redaction

CPU_SECONDS_PER_JOB: Final = 40
_CPU_SECONDS_PER_LIMITED_JOB: Final = 2  # in case its budget, which is an estimate, is far off

_TOO_SLOW: Final = "takes too long to decode for a request that failed"
_PROGRAM: Final = "import sidecar.recording.decoder_process as decoder; decoder.serve()"
_ENVIRONMENT: Final = {
    # Out of memory, cbor2 panics, and hangs if it tries to print a backtrace.
    "RUST_BACKTRACE": "0",
    # Otherwise glibc moves large buffers onto the heap, where their holes count against the cap.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 20),
}


class DecoderDied(Exception):
    pass


class DecoderProcess:
    """Starts its process when there is work, and again after a death. It takes one job at a time."""

    def __init__(self, memory_bytes: int, nanoseconds_per_job: float) -> None:
        self._command = [sys.executable, "-c", _PROGRAM, str(memory_bytes), str(nanoseconds_per_job)]
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._starting = threading.Lock()

    def decode(self, job: Job, redaction: Redaction) -> Findings | None:
        """Blocks. None if the job needs more time than this decoder allows. Raises DecoderDied."""
        try:
            with self._starting:
                process = self._running()
            assert process.stdin
            assert process.stdout
            pickle.dump((job, redaction), process.stdin)
            process.stdin.flush()
            found: Findings | None = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = self.stop()
            raise DecoderDied(type(error).__name__ if status is None else f"exit status {status}") from None
        if found is not None:
            # A pickle keeps an empty Raw's value, but absence is marked by identity.
            found.request_object = found.request_object or NO_OBJECT
            found.response_object = found.response_object or NO_OBJECT
        return found

    def stop(self) -> int | None:
        """Ends the process between jobs, and gives its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()

    def close(self) -> None:
        """Fails the job in hand and all later ones. Any thread may call this."""
        with self._starting:
            self._closed = True
            if process := self._process:
                process.kill()
                process.wait()

    def _running(self) -> "subprocess.Popen[bytes]":
        if self._closed:
            raise EOFError
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                self._command,
                env=os.environ | _ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # a traceback could quote a body
                start_new_session=True,  # so that it outlasts the signal that begins a shutdown
            )
            _enlarge(self._process.stdin)
            _enlarge(self._process.stdout)
        return self._process


def _enlarge(pipe: Any) -> None:
    """With the default size, the two processes would wake each other for every 64 KiB of a body."""
    if sys.platform == "linux":
        with suppress(PermissionError):  # the user's pipes have reached their limit
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def serve() -> None:
    """The decoder's own program. It ends when its input does."""
    memory_bytes, nanoseconds = int(sys.argv[1]), float(sys.argv[2])
    if sys.platform == "linux":  # macOS refuses a limit below the address space that it has reserved
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(EOFError):
        while True:
            pickle.dump(_decode_next(nanoseconds), sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _decode_next(nanoseconds: float) -> Findings | None:
    job, redaction = pickle.load(sys.stdin.buffer)
    if job.nanoseconds < nanoseconds:
        budget, seconds = CpuBudget(job.nanoseconds, _TOO_SLOW), _CPU_SECONDS_PER_LIMITED_JOB
    else:
        budget, seconds = CpuBudget(nanoseconds), CPU_SECONDS_PER_JOB
    signal.setitimer(signal.ITIMER_PROF, seconds)  # whose signal ends the process
    try:
        return FindingsBuilder(job, redaction, budget).build()
    except OverBudget:
        return None
