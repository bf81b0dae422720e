"""Finds the values that are hidden in one place of an event wherever else they stand, in any spelling."""

import binascii
import re
from typing import Final
from urllib.parse import quote_from_bytes, unquote_to_bytes

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.codec.json_text import encode
from sidecar.gocompat.quoting import go_quote
from sidecar.redaction.clues import Scanner, may_hold_base64
from sidecar.redaction.encoded import SHORTEST_TEXT, base64_runs, text_in
from sidecar.redaction.finder import Finder
from sidecar.redaction.hidden import MARKER_BYTES, NOTHING, Found, Span, hide_spans, merged

# A shorter secret cannot be told from ordinary text.
SHORTEST_DISTINCT: Final = 6

# A secret is recognised by this much of its beginning, which bounds the work at each place of a text.
_HEAD: Final = 200
# To compile a spelling into a scanner costs as much as to search about this many bytes for it.
_WORTH_COMPILING: Final = 256 * 1024
_FEW: Final = 8
# Compiling needs about 5 KiB of memory for each.
_PER_SCANNER: Final = 4096
_NANOSECONDS_EACH: Final = 50_000
_NANOSECONDS_PER_BYTE: Final = 500
_LONGEST_WORD: Final = 12

_NEVER_ESCAPED: Final = re.compile(rb"[\w.~-]*")
_ORDINARY_WORDS: Final = frozenset({b"password", b"secret", b"default"})
_REST_OF_NAME: Final = re.compile(rb"[_./-][A-Za-z]|:v?\d|:latest")
_START_OF_NAME: Final = re.compile(rb"[a-z][_.-]")
_LAST_PART: Final = re.compile(rb"(?:(?i:bearer|basic|token) |[\w.@-]{1,64}+:(?!//))(\S+)")


class RepeatFinder:
    """`rules` picks the secrets out of a value that was hidden whole, such as the token in a kubeconfig."""

    def __init__(
        self, hidden: list[bytes], rules: Finder, budget: CpuBudget, shortest: int = SHORTEST_DISTINCT
    ) -> None:
        self.budget = budget
        self._rules = rules
        self._shortest = shortest
        self._known: set[bytes] = set()
        # The length of the longest spelling that begins with each head.
        self._lengths: dict[bytes, int] = {}
        self._heads: list[bytes] = []
        self._alphabet = b""  # translates each byte that a head has to NUL
        self._shortest_stretch = b""  # what that makes of the shortest head
        self._escapable = False
        self._scanners: list[Scanner] = []
        self._bytes_searched = 0
        self.add(hidden)

    def add(self, hidden: list[bytes]) -> None:
        for value in hidden:
            if value not in self._known:
                self.budget.spend(_NANOSECONDS_EACH + 10 * len(value))
                for secret in _secrets_within(value, self._rules):
                    if (
                        len(secret.strip()) >= self._shortest
                        and secret[:_LONGEST_WORD].lower() not in _ORDINARY_WORDS
                    ):
                        self._add_spellings(secret)
                self._known.add(value)
        if len(self._heads) < len(self._lengths):
            self._heads, self._scanners = list(self._lengths), []
            letters = b"".join(self._heads)
            self._alphabet = bytes.maketrans(letters, bytes(len(letters)))
            self._shortest_stretch = bytes(min([len(head) for head in self._heads]))

    def is_empty(self) -> bool:
        return not self._heads

    def may_find(self, json: bytes) -> bool:
        if self.is_empty():
            return False
        if (self._escapable and b"\\" in json) or may_hold_base64(json):
            return True
        return bool(self._starts(json, 1))

    def may_find_in_strings(self, json: bytes) -> bool:
        return True

    def find(self, text: bytes, label: str = "") -> Found:
        # The image is what an investigator needs most, and a weak password is often its name.
        if label.endswith(" image"):
            return NOTHING
        spans = self._plain_spans(text)
        if may_hold_base64(text):
            for run in base64_runs(text, self.budget, True):
                spans += run.before_decoding(text, self._plain_spans(run.decoded))
        spans = merged(spans)
        return Found(spans, [text[start:end] for start, end in spans], True) if spans else NOTHING

    def hide(self, text: str) -> str:
        """For a user agent, or a key in a path."""
        data = text.encode()
        spans = [] if text.isalpha() else self.find(data).spans
        return hide_spans(data, spans) if spans else text

    def _add_spellings(self, secret: bytes) -> None:
        spellings = [secret]
        if len(secret) < SHORTEST_TEXT or not secret.isascii():  # the base64 of others is found by decoding
            spellings.append(binascii.b2a_base64(secret, newline=False))
        if _may_be_escaped(secret):
            self._escapable = True
            spellings += _escaped(secret)
        for spelling in spellings:
            # A scanner's literal ends at a NUL.
            head = spelling[:_HEAD].partition(b"\0")[0]
            if len(head) >= min(len(spelling), SHORTEST_DISTINCT) and MARKER_BYTES.find(head) < 0:
                self._lengths[head] = max(len(spelling), self._lengths.get(head, 0))

    def _plain_spans(self, text: bytes) -> list[Span]:
        starts = self._starts(text, 64)
        if len(starts) == 64:
            self.budget.spend(len(text) * _NANOSECONDS_PER_BYTE)
            starts = self._starts(text, len(text) + 1)
            if len(starts) > len(text):  # secrets that overlap each other everywhere
                return [(0, len(text))]
        return [
            (start, min(len(text), start + self._lengths[head]))
            for start, head in starts
            if not _is_part_of_a_word(text, start, head)
        ]

    def _starts(self, text: bytes, limit: int) -> list[tuple[int, bytes]]:
        self._bytes_searched += len(text) + 2000  # a call costs about that much
        heads = self._heads
        if not self._scanners and len(heads) > _FEW and self._bytes_searched > _WORTH_COMPILING:
            literals = [(number, head, 0) for number, head in enumerate(heads)]
            self._scanners = [
                Scanner(literals[first : first + _PER_SCANNER], literal=True)
                for first in range(0, len(heads), _PER_SCANNER)
            ]
        starts: list[tuple[int, bytes]] = []
        if self._scanners:
            for scanner in self._scanners:
                if len(starts) < limit:
                    hits = scanner.hits(text, limit - len(starts))
                    starts += [(end - len(heads[number]), heads[number]) for number, _, end in hits]
            return starts
        if len(heads) > _FEW:
            likely = _stretches(text, self._alphabet, self._shortest_stretch)
            heads = [head for head in heads if likely.find(head) >= 0] if likely else []
        for head in heads:
            start = text.find(head)
            while start >= 0 and len(starts) < limit:
                starts.append((start, head))
                start = text.find(head, start + len(head))
        return starts


def _stretches(text: bytes, alphabet: bytes, shortest: bytes) -> bytes:
    """The parts of `text` that could hold a head. It takes one pass, where each head would take its own."""
    marked, parts = text.translate(alphabet), []
    start = marked.find(shortest)
    while start >= 0:
        end = start + len(shortest)
        while end < len(marked) and not marked[end]:
            end += 1
        parts.append(text[start:end])
        start = marked.find(shortest, end)
    return b"\0".join(parts)


def _secrets_within(value: bytes, rules: Finder) -> list[bytes]:
    """The value, its text if it is base64, the secrets in both, and what follows `Bearer` or `user:`."""
    if not _may_be_escaped(value) and not text_in(value):
        return [value]
    secrets = [value] if value == value.strip() else [value, value.strip()]
    value = secrets[-1]
    if part := _LAST_PART.fullmatch(value):
        secrets.append(part[1])
    if decoded := text_in(secrets[-1]).strip():
        secrets.append(decoded)
        if part := _LAST_PART.fullmatch(decoded):
            secrets.append(part[1])
    if 0x25 in value:  # a percent sign
        secrets.append(unquote_to_bytes(value))
    for whole in value, decoded:
        if _may_be_escaped(whole):
            secrets += rules.find(whole).secrets
    return secrets


def _may_be_escaped(secret: bytes) -> bool:
    return _NEVER_ESCAPED.fullmatch(secret) is None


def _escaped(secret: bytes) -> list[bytes]:
    """As a URL has it, and quoted once or twice, by JSON or by Go."""
    text = secret.decode(errors="replace")
    for_json = encode(text)[1:-1]
    for_html = for_json.replace(b"<", rb"\u003c").replace(b">", rb"\u003e").replace(b"&", rb"\u0026")
    once = [for_json, for_html, for_json if text.isprintable() else go_quote(text)[1:-1].encode()]
    twice = [encode(each.decode())[1:-1] for each in once]
    return [quote_from_bytes(secret, "").encode(), *once, *twice]


def _is_part_of_a_word(text: bytes, start: int, secret: bytes) -> bool:
    """A weak password such as `postgres` is not repeated by `postgresql`, `db-postgres` or `postgres:16`."""
    if len(secret) >= SHORTEST_DISTINCT and (
        len(secret) > _LONGEST_WORD or not (secret.isalpha() or secret.isdigit())
    ):
        return False
    end = start + len(secret)
    if len(secret) >= SHORTEST_DISTINCT and (
        _REST_OF_NAME.match(text, end) or _START_OF_NAME.fullmatch(text[max(0, start - 2) : start])
    ):
        return True
    after_letter = text[start - 1 : start].isalnum() and text[start - 2 : start - 1] != b"\\"
    return after_letter or text[end : end + 1].isalnum()
