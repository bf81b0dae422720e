"""An event as a line of the log."""

from typing import Final

import msgspec

from sidecar.audit.event import Event

_encode_lines: Final = msgspec.json.Encoder().encode_lines


def encode_line(event: Event) -> bytes:
    """One line of JSON with its newline. The objects must already be compact, valid UTF-8 JSON."""
    line = _encode_lines([event])
    # Some readers end a line at these, which JSON leaves unescaped. One byte is far quicker to look for.
    if 0xC2 in line or 0xE2 in line:
        for separator in "\u0085\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line
