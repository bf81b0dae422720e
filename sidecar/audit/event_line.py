"""An event as a line of the log."""

from typing import Final

import msgspec
from msgspec import Raw

from sidecar.audit.event import Event, User

_encode_lines: Final = msgspec.json.Encoder().encode_lines
_replace: Final = msgspec.structs.replace

_REMEMBERED_BYTES: Final = 1 << 18


class _EncodedUsers:
    """A user is half of a small event, and one object serves all the requests of a caller."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[User, Raw]] = {}  # with the user, so that its id is not given out again
        self._size = 0

    def get(self, user: User) -> Raw:
        known = self._by_id.get(id(user))
        if known is not None:
            return known[1]
        if self._size > _REMEMBERED_BYTES:
            self._by_id, self._size = {}, 0
        encoded = Raw(msgspec.json.encode(user))
        self._by_id[id(user)] = user, encoded
        self._size += len(encoded)
        return encoded


_USERS: Final = _EncodedUsers()


def encode_line(event: Event) -> bytes:
    """One line of JSON with its newline. The objects must already be compact, valid UTF-8 JSON."""
    line = _encode_lines([_replace(event, user=_USERS.get(event.user))])
    # Some readers end a line at these, which JSON leaves unescaped. One byte is far quicker to look for.
    if 0xC2 in line or 0xE2 in line:
        for separator in "\u0085\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line
