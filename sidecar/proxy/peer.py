"""The other end of a caller's connection: its address, what its certificate proves, and its limits."""

import time
from typing import Final

from OpenSSL import SSL

from sidecar.authn.sources import LiveTrust
from sidecar.authn.trust import CertificateCheck, Trust
from sidecar.http.refusals import NO_MEMORY
from sidecar.net.connection_limiter import ConnectionLimiter
from sidecar.net.tls_connection import TlsConnection
from sidecar.support.ledger import Account, Charge
from sidecar.support.metrics import REFUSALS
from sidecar.tls.certificates import PresentedChain, client_chain

# The aggregator keeps an idle connection for 90 s, and cannot retry a write that crossed with our close.
IDLE_SECONDS: Final = 120

MAX_HANDSHAKES: Final = 1024
MAX_ANONYMOUS: Final = 256
MAX_DIRECT_CALLERS: Final = 512
MAX_FRONT_PROXY: Final = 4096

_FREE_INPUT_BYTES: Final = (
    12 * 1024
)  # enough for any usual handshake or head, and part of a connection's charge
_FRONT_PROXY: Final = "the front proxy"


class Peer:
    """What a front needs to know of its caller. This base class trusts it and does not limit it."""

    def __init__(self) -> None:
        self.requests = 0  # that have been admitted and not released

    def is_anonymous(self) -> bool:
        """Whether it has yet to show any credentials."""
        return False

    def hold(self, size: int) -> bool:
        """Says how much of its input is not part of an admitted request. False if that is too much."""
        return True

    def count_watches(self, change: int) -> None:
        pass

    def is_trusted(self) -> bool:
        """Whether it gets the generous limits of the front proxy."""
        return True

    def on_handshake(self, session: SSL.Connection) -> None:
        pass

    def on_close(self) -> None:
        pass


class ConnectionLimits:
    """A limit for each kind of caller, so that no other kind can use up the aggregator's connections."""

    def __init__(self) -> None:
        self.handshakes = ConnectionLimiter(MAX_HANDSHAKES)
        self.anonymous = ConnectionLimiter(MAX_ANONYMOUS)  # those that have shown no credentials
        self.direct_callers = ConnectionLimiter(MAX_DIRECT_CALLERS)
        self.front_proxy = ConnectionLimiter(MAX_FRONT_PROXY)


class RemotePeer(Peer):
    """A caller on the public port. Its priority and its limit follow what it has proved so far."""

    def __init__(
        self,
        connection: TlsConnection,
        address: str,
        trust: LiveTrust,
        limits: ConnectionLimits,
        heads: Account,
    ) -> None:
        super().__init__()
        self.address = address.partition("%")[0].encode()
        self.certificate = CertificateCheck()
        self.watches = 0
        self._connection = connection
        self._live_trust = trust
        self._limits = limits
        self._chain: PresentedChain = ()
        self._checked_with: Trust | None = None
        self._username = ""  # the first that it has proved
        self._held = Charge(heads, "")
        self._limiter: ConnectionLimiter | None = limits.handshakes
        limits.handshakes.add(self.address, self._evict)

    def on_handshake(self, session: SSL.Connection) -> None:
        self._held.release()
        self._chain = client_chain(session)
        self.check_certificate(time.time())

    def check_certificate(self, now: float) -> Trust:
        """Brings `certificate` up to date, since it can expire and the trusted CAs can change."""
        trust = self._live_trust.current
        if trust is not self._checked_with or now >= self.certificate.valid_until:
            self._checked_with = trust
            self.certificate = trust.judge(self._chain, now)
            self._connection.set_low_priority(not self.certificate.front_proxy)
            self._choose_limiter()
        return trust

    def is_trusted(self) -> bool:
        if self._live_trust.current is not self._checked_with:
            self.check_certificate(time.time())
        return self.certificate.front_proxy

    def is_anonymous(self) -> bool:
        return not (self._username or self.certificate.front_proxy or self.certificate.user is not None)

    def on_authenticated(self, username: str) -> None:
        if not self._username:
            self._username = username
            self._choose_limiter()

    def hold(self, size: int) -> bool:
        """Too much closes the connection, unless it is the front proxy's, which all users share."""
        held, size = self._held, max(size - _FREE_INPUT_BYTES, 0)
        if size == held.size or self._connection.closed:
            return True
        if not held.size:
            owner = _FRONT_PROXY if self.certificate.front_proxy else self._username
            held = self._held = Charge(held.account, owner)
        if held.try_resize(size):
            return True
        if self.certificate.front_proxy:
            held.resize(size)
        else:
            REFUSALS[NO_MEMORY.cause,] += 1
            self._connection.abort("no memory for its input")
        return False

    def count_watches(self, change: int) -> None:
        """A connection with a watch is never closed to make room. The limit on watches bounds those."""
        self.watches += change
        self._choose_limiter()

    def on_close(self) -> None:
        self._held.release()
        self._choose_limiter()

    def _choose_limiter(self) -> None:
        limiter: ConnectionLimiter | None
        if self.watches or self._connection.closed:
            limiter = None
        elif self.certificate.front_proxy:
            limiter = self._limits.front_proxy
        else:
            limiter = self._limits.anonymous if self.is_anonymous() else self._limits.direct_callers
        if limiter is not self._limiter:
            if self._limiter is not None:
                self._limiter.remove(self.address, self._evict)
            self._limiter = limiter
            if limiter is not None:
                limiter.add(self.address, self._evict)

    def _evict(self) -> None:
        self._connection.abort("too many connections")
