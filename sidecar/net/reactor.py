"""Twisted's reactor, with a type and on a monotonic clock."""

import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, cast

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
