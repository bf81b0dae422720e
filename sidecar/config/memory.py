"""How the container's memory is shared out. Every large budget in the sidecar derives from this one figure.

The decoders, the bodies and the queues get fixed shares, and watches get what is left.
"""

from dataclasses import dataclass
from typing import Final

from sidecar.support.ledger import Account, Ledger

MIB: Final = 1 << 20
DEFAULT_LIMIT: Final = 512 * MIB
SMALLEST_LIMIT: Final = 256 * MIB
READ_EVENT_LIMIT: Final = 256 << 10  # Loki and Falco, as they are shipped, drop larger events

_IDLE_BYTES: Final = 88 * MIB  # the interpreter, the libraries and the caches
_SMALLEST_DECODERS: Final = 96 * MIB  # enough for the 3 MiB that a Kubernetes server accepts
_WATCH_BYTES: Final = 16 * 1024


@dataclass(frozen=True)
class MemoryBudget:
    """The shares of `limit`, which is the container's memory limit in bytes."""

    limit: int = DEFAULT_LIMIT

    @property
    def decoder_bytes(self) -> int:
        """For the decoder processes together."""
        return max(_SMALLEST_DECODERS, self.limit * 30 // 100)

    @property
    def body_bytes(self) -> int:
        """For copies of bodies, from their first byte until their event is stored."""
        return self.limit * 11 // 100

    @property
    def backend_queue_bytes(self) -> int:
        """For encoded events that wait in memory, in all backends together."""
        return self.limit * 5 // 100

    @property
    def transit_bytes(self) -> int:
        """For the buffers of connections and of requests other than watches."""
        return self.limit * 5 // 100

    @property
    def max_watches(self) -> int:
        """How many watches and other long-running requests may be open at once."""
        taken = self.decoder_bytes + self.body_bytes + self.backend_queue_bytes + self.transit_bytes
        return (self.limit - _IDLE_BYTES - taken) // _WATCH_BYTES

    @property
    def ledger_bytes(self) -> int:
        """For all that callers can make the main process hold. A fifth of the limit is left as a margin."""
        return max(self.limit * 4 // 5 - _IDLE_BYTES - self.decoder_bytes, self.limit // 6)


class MemoryAccounts:
    """The sidecar's one ledger, and an account for each use of it. Unless noted, the owners are users."""

    def __init__(self, size: int) -> None:
        self.ledger = ledger = Ledger(size)
        self.events = Account(ledger, reserve=1 / 16)  # lines that wait for an output
