"""The files in which container runtimes keep a container's output, with long lines split into parts."""

import re
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from sidecar.gocompat.utf8 import repair_json
from sidecar.trail.formats.splitter import MAX_EVENT_MIB

# The CRI format. P marks a part that the next one continues, and F the last.
_CRI: Final = re.compile(rb'[^{"]{0,512}?:\d\d:\d\d[\d.]*(?:Z|[+-][\d:]+) (stdout|stderr) ([PF])\S* ?')


class OutputLine(NamedTuple):
    line_number: int
    text: bytes


class _JsonPart(Struct):
    """Docker's format, whose last part ends in a newline, or a CRI part that a log shipper passed on."""

    log: str
    stream: Literal["stdout", "stderr"]
    logtag: str = ""
    short_logtag: str = field(name="_p", default="")


_decode_part: Final = msgspec.json.Decoder(_JsonPart).decode


class PartJoiner:
    """Joins parts into the lines that the container wrote. Those of stdout and stderr may alternate."""

    def __init__(self) -> None:
        self._unfinished: dict[bytes, tuple[int, bytearray]] = {}

    def add(self, line: bytes, line_number: int) -> list[OutputLine] | None:
        """The line that this part finishes, if any. None if `line` is not from a runtime's file."""
        if not (part := _parse_part(line)):
            return None
        stream, text, is_last = part
        first_line, joined = self._unfinished.setdefault(stream, (line_number, bytearray()))
        joined += text
        if not is_last and len(joined) <= MAX_EVENT_MIB << 20:
            return []
        del self._unfinished[stream]
        return [OutputLine(first_line, bytes(joined) + b"\n")]

    def finish(self) -> Iterator[OutputLine]:
        for first_line, joined in self._unfinished.values():
            yield OutputLine(first_line, bytes(joined) + b"\n")


def _parse_part(line: bytes) -> tuple[bytes, bytes, bool] | None:
    """The stream, the text without its newline, and whether the text ends a line."""
    if b"stdout" not in line and b"stderr" not in line:
        return None
    if cri := _CRI.match(line):
        return cri[1], line[cri.end() :].rstrip(b"\r\n"), cri[2] == b"F"
    try:
        part = _decode_part(repair_json(line))
    except (ValueError, RecursionError):
        return None
    tag = part.logtag or part.short_logtag
    if not tag and not (line.startswith(b'{"log":') and b'"time":' in line):
        return None
    is_last = tag != "P" if tag else part.log.endswith("\n")
    return part.stream.encode(), part.log.removesuffix("\n").encode(), is_last
