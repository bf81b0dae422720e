"""Text in percent-encoding, and in base64, which is told from digests and binary data by its letters."""

import binascii
import zlib
from bisect import bisect_left
from typing import Final

from sidecar.codec.body import gunzip
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.redaction.hidden import Span
from sidecar.support.patterns import compile_pattern

# Three bytes of ASCII text can begin with only these letters. Four such groups in a row are rare by chance.
_TEXT: Final = r"(?:[CDI-Za-f][AC-HQS-Xgi-nwyz0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]){4}"
_GZIP: Final = "H4sI"
BASE64_CLUES: Final = (_TEXT, _GZIP)
SHORTEST_TEXT: Final = 12

# How much gzip may unpack to in one text, and how many times that text's size.
_MOST_UNPACKED: Final = 4 << 20
_MOST_GROWTH: Final = 100

_CLUE: Final = compile_pattern("|".join(BASE64_CLUES).encode())
# A run goes on in the next line if it is wrapped, as by base64(1).
_RUN: Final = compile_pattern(rb"[\w+/-]{16,}+(?:(?<=[\w+/-]{60})\r?\n[ \t]*+[\w+/]++(?!:))*+={0,2}")
_LINE_BREAK: Final = compile_pattern(rb"\s++")
_PERCENT_ESCAPE: Final = compile_pattern(rb"%[0-9A-Fa-f]{2}")
_FROM_URL_SAFE: Final = bytes.maketrans(b"-_", b"+/")
_TEXT_BYTES: Final = bytes(range(32, 127)) + b"\t\r\n"


class Base64Run:
    """A stretch of base64 in a text, and the text that it stands for."""

    def __init__(self, span: Span, decoded: bytes, skipped: int, was_packed: bool) -> None:
        self.span = span
        self.decoded = decoded
        self._skipped = skipped  # letters before the first whole group of four
        self.was_packed = was_packed

    def is_text(self) -> bool:
        """False for binary data that only has some text in it, and in which a search may miss a key."""
        unusual = self.decoded.translate(None, _TEXT_BYTES)
        return 10 * len(unusual) < len(self.decoded) or "\ufffd" not in self.decoded.decode(errors="replace")

    def before_decoding(self, text: bytes, spans: list[Span]) -> list[Span]:
        """The groups of four letters that hold these spans of `decoded`, so that the rest still decodes."""
        if not spans:
            return []
        start, end = self.span
        if self.was_packed:
            return [self.span]
        letters_before, shifts = [], [start]
        for gap in _LINE_BREAK.finditer(text, start, end):
            letters_before.append(gap.start() - shifts[-1])
            shifts.append(shifts[-1] + len(gap[0]))
        found, length = [], len(self.decoded.rstrip())
        for first, last in spans:
            low, high = self._skipped + first // 3 * 4, self._skipped + (last + 2) // 3 * 4
            low += shifts[bisect_left(letters_before, low + 1)]
            high += shifts[bisect_left(letters_before, high)]
            found.append((low, end if last >= length else min(high, end)))
        return found


def base64_runs(text: bytes, budget: CpuBudget, may_unpack: bool) -> list[Base64Run]:
    """Each run that stands for text, or for gzip that is valid and not too large."""
    found = []
    room = min(_MOST_UNPACKED, _MOST_GROWTH * len(text)) if may_unpack else 0
    for run in _RUN.finditer(text):
        letters = run[0].translate(_FROM_URL_SAFE, b" \t\r\n=")
        clue = _CLUE.search(letters)
        if clue is None:
            continue
        is_packed, skipped = letters.startswith(_GZIP.encode()), clue.start() % 4
        letters = letters[skipped:]
        decoded = binascii.a2b_base64((letters[:-1] if len(letters) % 4 == 1 else letters) + b"==")
        if is_packed:
            try:
                decoded = gunzip(decoded, budget, room, False)
            except zlib.error:
                continue
            if len(decoded) > room:
                room = 0
                continue
            room -= len(decoded)
        found.append(Base64Run(run.span(), decoded, skipped, is_packed))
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
    if len(value) % 4 and not value.endswith(b"="):
        return b""
    try:
        decoded = binascii.a2b_base64(value, strict_mode=True)
        return decoded if "".join(decoded.decode().split()).isprintable() else b""
    except ValueError:
        return b""
