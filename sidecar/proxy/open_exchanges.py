"""The requests in progress: their timeouts, their metrics, and what is announced to all of them."""

from typing import Final

from sidecar.http.refusals import Refusal
from sidecar.net.event_loop import NEVER
from sidecar.proxy.interfaces import Input
from sidecar.support.clock import Clock, repeat
from sidecar.support.metrics import REFUSALS, Distribution, Tally

# A watch whose caller has stopped reading holds about 100 KiB. Beyond this many, the oldest are ended.
MAX_STALLED_WATCHES: Final = 256
STALLED_AFTER_SECONDS: Final = 5
MANY: Final = 8

_VERBS: Final = frozenset({"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"})
_REQUESTS: Final = Tally("audit_sidecar_requests", "Requests that have ended.", ["verb", "code"]).counts
_DURATION: Final = Distribution(
    "audit_sidecar_request_duration_seconds",
    "From a request's head to the end of its response, for requests that are not long-running.",
    (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)


class OpenExchange:
    """What OpenExchanges needs of an Exchange."""

    def __init__(self) -> None:
        self.deadline = NEVER  # when it gets Input.TIMEOUT

    def handle(self, input: Input) -> None:
        raise NotImplementedError


class OpenExchanges:
    """Checks all deadlines once a second, so that setting one needs no timer."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.draining = False
        self._open: set[OpenExchange] = set()
        self._long_running: set[OpenExchange] = set()
        self._stalled_since: dict[OpenExchange, float] = {}
        repeat(clock, 1, self._check_deadlines)

    def __len__(self) -> int:
        return len(self._open)

    def add(self, exchange: OpenExchange) -> None:
        self._open.add(exchange)

    def mark_long_running(self, exchange: OpenExchange) -> None:
        self._long_running.add(exchange)

    def are_many(self) -> bool:
        """Whether many requests are in progress that will end soon."""
        return len(self._open) - len(self._long_running) >= MANY

    def remove(self, exchange: OpenExchange, verb: str, code: int, started_at: float | None) -> None:
        """Counts a request that has ended. A long-running one has no `started_at`."""
        if exchange not in self._open:
            return
        self._open.remove(exchange)
        self._long_running.discard(exchange)
        self._stalled_since.pop(exchange, None)
        self.count(verb, code, started_at)

    def count(self, verb: str, code: int, started_at: float | None) -> None:
        _REQUESTS[verb if verb in _VERBS else "other", code] += 1
        if started_at is not None:
            _DURATION.observe(self.clock.seconds() - started_at)

    def count_refusal(self, refusal: Refusal) -> None:
        REFUSALS[refusal.cause,] += 1

    def set_stalled(self, watch: OpenExchange, stalled: bool) -> None:
        if stalled:
            self._stalled_since.setdefault(watch, self.clock.seconds())
        else:
            self._stalled_since.pop(watch, None)

    def announce(self, input: Input) -> None:
        """Gives DRAIN, SHUTDOWN or CUT_OFF to every request. From then on, new watches are refused."""
        self.draining = True
        for exchange in list(self._open):
            exchange.handle(input)

    def _check_deadlines(self) -> None:
        now = self.clock.seconds()
        for watch, since in list(self._stalled_since.items())[:-MAX_STALLED_WATCHES]:
            if since + STALLED_AFTER_SECONDS <= now:
                watch.deadline = now
        for exchange in [each for each in self._open if each.deadline <= now]:
            exchange.deadline = NEVER
            exchange.handle(Input.TIMEOUT)
