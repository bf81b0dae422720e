"""A count of the bytes that peers make this process hold, and the rule for who may have more.

The ledger holds no data. Whoever keeps bytes for a peer charges them to an account, under that peer's name,
and gives them back afterwards. Only the event loop's thread may do so.
"""


class Ledger:
    """`size` bytes, on which all of its accounts draw. Bytes that are already there can overdraw it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.free = size


class Account:
    """One use of a ledger's memory, and what each owner holds of it.

    An owner who is alone can have the fraction `share` of the ledger. What an owner may hold falls with the
    square of what is free, so whoever holds most is refused first, and even many greedy owners leave room for
    one who holds little. The fraction `reserve` is left to other accounts. If it is negative, those who
    hold little may overdraw the ledger by that much.
    """

    def __init__(self, ledger: Ledger, share: float = 0.5, reserve: float = 0.0) -> None:
        self.ledger = ledger
        self.held = 0
        self._factor = share / (1 - share) ** 2 / max(ledger.size, 1)
        self._reserve = int(ledger.size * reserve)
        self._little = ledger.size // 128
        self._held_by: dict[str, int] = {}

    def held_by(self, owner: str) -> int:
        return self._held_by.get(owner, 0)

    def available(self) -> int:
        """The most that an owner who holds nothing could have."""
        return self.ledger.free - self._reserve

    def has_room(self, owner: str, size: int, held_elsewhere: int = 0) -> bool:
        if size > self.available():
            return False
        held, free = self._held_by.get(owner, 0) + held_elsewhere, float(max(self.ledger.free - size, 0))
        return held + size <= self._little or held <= self._factor * free * free

    def charge(self, owner: str, size: int) -> None:
        """Counts the bytes whether or not there is room. A negative size gives them back."""
        self.ledger.free -= size
        self.held += size
        if of_owner := self._held_by.get(owner, 0) + size:
            self._held_by[owner] = of_owner
        else:
            self._held_by.pop(owner, None)


class Charge:
    """What one thing holds in an account. Releasing it a second time does nothing."""

    def __init__(self, account: Account, owner: str, size: int = 0) -> None:
        self.account = account
        self.owner = owner
        self.size = 0
        self.resize(size)

    def resize(self, size: int) -> None:
        if size != self.size:
            self.account.charge(self.owner, size - self.size)
            self.size = size

    def try_resize(self, size: int) -> bool:
        """Grows only if there is room."""
        if size > self.size and not self.account.has_room(self.owner, size - self.size):
            return False
        self.resize(size)
        return True

    def release(self) -> None:
        self.resize(0)
