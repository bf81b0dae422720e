"""The names and the lines of the store's files, for the collector that writes them and for `verify`."""

import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Final

from sidecar.audit.annotations import OWN_EVENT, POD
from sidecar.audit.event import SERVICE_ACCOUNT_PREFIX
from sidecar.trail.blocks import BadFrame
from sidecar.trail.entry import Entry
from sidecar.trail.formats.event import exact_entry

STAMP: Final = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{3}"

_LONGEST_LINE: Final = 256 << 20
_LONGEST_USER: Final = 320


def stamp_of(seconds: float) -> str:
    """A time as it stands in a file's name."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H-%M-%S.%f")[:-3]


def stamp_in(name: str) -> str:
    return "".join(re.findall(STAMP, name)[-1:])


def lines_in(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The lines of a text that comes in pieces, with their newlines. Raises BadFrame."""
    rest = bytearray()
    for piece in pieces:
        if end := piece.rfind(b"\n") + 1:
            yield from io.BytesIO(b"".join((rest, memoryview(piece)[:end])))
            rest.clear()
        rest += piece[end:]
        if len(rest) > _LONGEST_LINE:
            raise BadFrame("a line is longer than any event")
    if rest:
        yield bytes(rest)


def entry_in(line: bytes) -> Entry | None:
    try:
        return exact_entry(line)
    except (ValueError, RecursionError):
        return None


def user_of(entry: Entry) -> str:
    """Whose share an event counts against."""
    name = f"pod {entry.annotations.get(POD, '')}" if OWN_EVENT in entry.annotations else entry.user.username
    return name[:_LONGEST_USER] or "system:anonymous"


def namespace_of(user: str) -> str:
    """For a service account, the name under which its namespace has a share. Otherwise empty."""
    return user.rpartition(":")[0] if user.startswith(SERVICE_ACCOUNT_PREFIX) else ""
