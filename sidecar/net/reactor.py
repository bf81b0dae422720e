"""Twisted's reactor, with a type and on a monotonic clock."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, cast

from sidecar.support.diagnostics import log_bug
from sidecar.support.threads import ThreadedClock


class Reactor(ThreadedClock, Protocol):
    """The part of the reactor that the sidecar uses."""

    def adoptStreamPort(self, fd: int, family: int, factory: Any, /) -> object: ...
    def callWhenRunning(self, function: Callable[..., object], /, *args: Any) -> object: ...
    def addSystemEventTrigger(self, phase: str, event: str, function: Callable[[], object], /) -> object: ...
    def run(self) -> None: ...
    def stop(self) -> None: ...


def install_reactor() -> Reactor:
    """The process's reactor. Twisted's own follows the wall clock, and stalls when that is set back."""
    import_module("twisted.internet.reactor")  # importing it installs it, which `--help` has no use for
    reactor = vars(import_module("twisted.internet"))["reactor"]
    reactor.seconds = time.monotonic
    return cast(Reactor, reactor)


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
