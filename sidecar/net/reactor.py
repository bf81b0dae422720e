"""Twisted's reactor, with a type and on a monotonic clock."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, cast

from sidecar.support.threads import ThreadedClock


class Reactor(ThreadedClock, Protocol):
    """The part of the reactor that the sidecar uses."""

    running: bool

    def adoptStreamPort(self, fd: int, family: int, factory: Any, /) -> object: ...
    def callWhenRunning(self, function: Callable[..., object], /, *args: Any) -> object: ...
    def addSystemEventTrigger(self, phase: str, event: str, function: Callable[[], object], /) -> object: ...
    def run(self) -> None: ...
    def stop(self) -> None: ...

    # The steps of `run`.
    def startRunning(self) -> None: ...
    def runUntilCurrent(self) -> None: ...
    def timeout(self) -> float | None: ...
    def doIteration(self, delay: float, /) -> None: ...


def install_reactor() -> Reactor:
    """The process's reactor. Twisted's own follows the wall clock, and stalls when that is set back."""
    import_module("twisted.internet.reactor")  # importing it installs it, which `--help` has no use for
    reactor = vars(import_module("twisted.internet"))["reactor"]
    reactor.seconds = time.monotonic
    return cast(Reactor, reactor)


def descriptor_of(reactor: Reactor) -> int | None:
    """One that is readable whenever any of the reactor's is ready. Only its reactor for Linux has one."""
    epoll: Any = getattr(reactor, "_poller", None)
    return epoll.fileno() if hasattr(epoll, "fileno") else None
