"""How the container's memory is shared out. Every large budget in the sidecar derives from this one figure.

The program itself and the decoders get fixed shares. One ledger counts everything else.
"""

from dataclasses import dataclass
from typing import Final

from sidecar.support.ledger import Account, Ledger

MIB: Final = 1 << 20
DEFAULT_LIMIT: Final = 512 * MIB
SMALLEST_LIMIT: Final = 256 * MIB
READ_EVENT_LIMIT: Final = 256 << 10  # Loki and Falco, as they are shipped, drop larger events

_IDLE_BYTES: Final = 88 * MIB  # the interpreter, the libraries, the caches, and what may be overdrawn
_SMALLEST_DECODERS: Final = 96 * MIB  # enough for the 3 MiB that a Kubernetes server accepts


@dataclass(frozen=True)
class MemoryBudget:
    """The shares of `limit`, which is the container's memory limit in bytes."""

    limit: int = DEFAULT_LIMIT

    @property
    def decoder_bytes(self) -> int:
        """For the decoder processes together."""
        return max(_SMALLEST_DECODERS, self.limit * 30 // 100)

    @property
    def ledger_bytes(self) -> int:
        """For all that callers can make the main process hold. A fifth of the limit is left as a margin."""
        return max(self.limit * 4 // 5 - _IDLE_BYTES - self.decoder_bytes, self.limit // 6)


class MemoryAccounts:
    """The sidecar's one ledger, and an account for each use of it. Unless noted, the owners are users."""

    def __init__(self, size: int) -> None:
        # The reserves rank the uses: when memory runs out, speed goes first and a user's few requests last.
        self.ledger = ledger = Ledger(size)
        # Open sockets and their unsent data. Their number has limits of its own, so nothing is refused here.
        self.connections = Account(ledger)
        self.heads = Account(ledger, share=0.1)  # what has come on a connection and is not a request yet
        # Requests in progress, each at the most that it can come to hold with the smallest buffers.
        self.requests = Account(ledger, share=0.55, reserve=-1 / 8)
        self.watches = Account(ledger, share=0.73, reserve=1 / 5)
        self.anonymous = Account(ledger, share=0.1, reserve=1 / 16)  # all such callers are one owner
        self.buffers = Account(ledger, share=0.1, reserve=1 / 8)  # larger ones, which only add speed
        self.bodies = Account(ledger, share=0.33, reserve=-1 / 16)  # copies for events
        self.events = Account(ledger, reserve=-1 / 32)  # lines that wait for an output

    def by_name(self) -> dict[str, Account]:
        return {
            "connections": self.connections,
            "heads": self.heads,
            "requests": self.requests,
            "watches": self.watches,
            "anonymous": self.anonymous,
            "buffers": self.buffers,
            "bodies": self.bodies,
            "events": self.events,
        }
