"""Text in percent-encoding, and in base64, which is told from digests and binary data by its letters."""

import binascii
from bisect import bisect_left
from typing import Final

from sidecar.redaction.hidden import Span
from sidecar.support.patterns import compile_pattern

# Three bytes of ASCII text can begin with only these letters. Four such groups in a row are rare by chance.
TEXT_IN_BASE64: Final = r"(?:[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]){4}"
SHORTEST_TEXT: Final = 12

_TEXT: Final = compile_pattern(TEXT_IN_BASE64.encode())
# A run goes on in the next line if it is wrapped, as by base64(1).
_RUN: Final = compile_pattern(rb"[\w+/-]{16,}+(?:(?<=[\w+/-]{60})\r?\n[ \t]*+[\w+/]++(?!:))*+={0,2}")
_PERCENT_ESCAPE: Final = compile_pattern(rb"%[0-9A-Fa-f]{2}")
_FROM_URL_SAFE: Final = bytes.maketrans(b"-_", b"+/")


def base64_texts(text: bytes) -> list[tuple[Span, bytes]]:
    """Each run of base64 that stands for text, and that text."""
    found = []
    for run in _RUN.finditer(text):
        letters = run[0].translate(_FROM_URL_SAFE, b" \t\r\n=")
        if aligned := _TEXT.search(letters):
            letters = letters[aligned.start() % 4 :]
            if len(letters) % 4 == 1:
                letters = letters[:-1]
            found.append((run.span(), binascii.a2b_base64(letters + b"==")))
    return found


def before_unquoting(text: bytes, spans: list[Span]) -> list[Span]:
    """Where the spans of `unquote_to_bytes(text)` stand in `text`."""
    if not spans:
        return []
    escapes = [each.start() - 2 * number for number, each in enumerate(_PERCENT_ESCAPE.finditer(text))]
    return [
        (start + 2 * bisect_left(escapes, start), end + 2 * bisect_left(escapes, end)) for start, end in spans
    ]


def text_in(value: bytes) -> bytes:
    """The text that `value` stands for if all of it is base64, and otherwise nothing."""
    try:
        decoded = binascii.a2b_base64(value, strict_mode=True)
        return decoded if "".join(decoded.decode().split()).isprintable() else b""
    except ValueError:
        return b""
