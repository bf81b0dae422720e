"""The one pass that shows where the rules could find something, in a text or in JSON.

It is made by Hyperscan, which searches bytes for many patterns at once and in linear time.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final

import hyperscan

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.redaction.encoded import BASE64_CLUES
from sidecar.redaction.formats import FORMATS
from sidecar.redaction.generated import (
    LONG_WORD,
    MIXED_WORD,
    SIGNS_OF_LONG_WORD,
    generated_in,
    is_image_digest,
    word_before,
)
from sidecar.redaction.model import Scope
from sidecar.redaction.names import ENDINGS, SUFFIXES, NameKind, is_secret, kind_of
from sidecar.support.cache import Cache
from sidecar.support.cpu import require_sse42

# The number of a pattern, the start of the match (0 but for an operator's patterns) and its end.
Hit = tuple[int, int, int]

ONCE: Final[int] = hyperscan.HS_FLAG_SINGLEMATCH
ANY_CASE: Final[int] = hyperscan.HS_FLAG_CASELESS
_WITH_START: Final[int] = hyperscan.HS_FLAG_SOM_LEFTMOST


class Scanner:
    """Takes milliseconds to build, and raises ValueError for a bad pattern. Not for use from two threads."""

    def __init__(self, patterns: Sequence[tuple[int, bytes, int]], literal: bool = False) -> None:
        """Each pattern is the number that its hits get, its text and its flags."""
        require_sse42()
        numbers, texts, flags = zip(*patterns, strict=True)
        database = hyperscan.Database()
        try:
            database.compile(texts, ids=numbers, flags=flags, literal=literal)
        except hyperscan.error as error:
            raise ValueError(str(error)) from None
        self._scan: Any = database.scan

    def hits(self, data: bytes, limit: int) -> list[Hit]:
        """The first `limit` matches."""
        found: list[Hit] = []
        try:
            self._scan(data, _collect, 0, (found, limit))
        except hyperscan.ScanTerminated:
            return found
        return found

    def finds(self, data: bytes, matters: Callable[[bytes, int, int], bool]) -> bool:
        """Whether there are many matches, or one for which `matters(data, pattern, end)` holds."""
        # Where clues are denser than this, it is quicker to decode the text than to rule each one out.
        search = _Search(data, matters, 64 + len(data) // 128)
        try:
            self._scan(data, _judge, 0, search)
        except hyperscan.ScanTerminated:
            return True
        return False

    def all_hits(self, data: bytes, budget: CpuBudget, nanoseconds_each: int) -> list[Hit]:
        """Pays for them as their number grows, so that text full of matches cannot overrun the budget."""
        limit, paid = 64, 0
        while True:
            found = self.hits(data, limit)
            budget.spend((len(found) - paid) * nanoseconds_each)
            if len(found) < limit:
                return found
            limit, paid = limit * 8, limit


def scanner_of(patterns: tuple[str, ...]) -> Scanner:
    """For an operator's patterns. Raises ValueError."""
    return _SCANNERS.get(patterns)


_SCANNERS: Final[Cache[tuple[str, ...], Scanner]] = Cache(
    lambda patterns: Scanner([(0, pattern.encode(), _WITH_START) for pattern in patterns]), capacity=1 << 14
)


def _collect(pattern: int, start: int, end: int, _flags: int, context: tuple[list[Hit], int]) -> bool:
    """True ends the scan."""
    found, limit = context
    found.append((pattern, start, end))
    return len(found) >= limit


class _Search:
    def __init__(self, data: bytes, matters: Callable[[bytes, int, int], bool], limit: int) -> None:
        self.data, self.matters, self.left = data, matters, limit


def _judge(pattern: int, _start: int, end: int, _flags: int, search: _Search) -> bool:
    """True ends the scan."""
    search.left -= 1
    return search.left <= 0 or search.matters(search.data, pattern, end)


# A hit has the number of a format, or one of these.
NAME: Final = len(FORMATS)
WORD: Final = NAME + 1  # that may look generated, or be base64
SECRET_KIND: Final = NAME + 2  # always comes with a NAME
ESCAPE: Final = NAME + 3
PERCENT: Final = NAME + 4
_HAS_LONG_WORD: Final = NAME + 5

NANOSECONDS_PER_CLUE: Final = 10_000

_ANY_ENDING: Final = "|".join(endings for _, endings in ENDINGS).replace(" ", "").replace("_", "[_.-]?")
_BASE64_CLUES: Final = [(WORD, clue.encode(), ONCE) for clue in BASE64_CLUES]
_CLUES: Final = [
    *((number, clue.encode(), ONCE) for number, (clues, _) in enumerate(FORMATS) for clue in clues),
    (NAME, rf"(?:{_ANY_ENDING})(?:{SUFFIXES}|[0-9_.-])*[^a-z0-9_./-]".encode(), ANY_CASE),
    (SECRET_KIND, rb"Secret(?:List)?[^A-Za-z]", ONCE),
    (PERCENT, rb"%(?:25)?(?:20|3[ad]|5d)", ONCE | ANY_CASE),  # what may stand between a name and a value
    # An escape in JSON can spell any other clue. Go itself writes only those of &, < and >.
    (ESCAPE, rb"\\u00(?:2[0-57-9a-f]|3[0-9abdf]|[4-7])|\\/", ONCE | ANY_CASE),
]
_SCANNER: Final = Scanner(
    [
        *_CLUES,
        (WORD, MIXED_WORD.encode(), 0),
        *((_HAS_LONG_WORD, sign.encode(), ONCE) for sign in SIGNS_OF_LONG_WORD),
    ]
)
_LONG_WORDS: Final = Scanner([(WORD, LONG_WORD.encode(), 0)])
_BASE64_SCANNER: Final = Scanner(_BASE64_CLUES)

_LONGEST_JUDGED: Final = 256  # before any time has been paid for it
_LONGEST_NAME: Final = 96
_NAME_BACKWARDS: Final = re.compile(rb"[\w./-]*+")
_WHOLE_STRING_BACKWARDS: Final = re.compile(rb'"[\w./-]++(?::f)?"(?!\\)')
_WORD_BACKWARDS: Final = re.compile(rb" [A-Za-z]++")
_ESCAPE_LETTERS: Final = re.compile(r"\Au[0-9a-fA-F]{4}|\A[bfnrt]")
_SIMPLE_VALUE: Final = re.compile(rb'":(?:true|false|null|\{\}|\[\]|"([^"\\]{0,256})")')


def clues_in(text: bytes, budget: CpuBudget) -> list[Hit]:
    """A hit of NAME ends one byte after the name."""
    text += b"\n"
    hits = _SCANNER.all_hits(text, budget, NANOSECONDS_PER_CLUE)
    clues = [hit for hit in hits if hit[0] != _HAS_LONG_WORD]
    return (
        clues + _LONG_WORDS.all_hits(text, budget, NANOSECONDS_PER_CLUE) if len(clues) < len(hits) else clues
    )


def may_need_redaction(json: bytes, scope: Scope) -> bool:
    """False only if no rule would find anything in this JSON text, which can then pass undecoded."""
    if _SCANNER.finds(json, _is_clue_to_a_secret):
        return True
    if scope.path_words and any(map(json.lower().__contains__, scope.path_words)):
        return True
    if not scope.patterns:
        return False
    # An operator's pattern is written for a whole, unescaped string.
    return scope.anchored or b"\\" in json or bool(scanner_of(scope.patterns).hits(json, 1))


def _is_clue_to_a_secret(json: bytes, clue: int, end: int) -> bool:
    return _may_name_a_secret(json, end - 1) if clue == NAME else _is_other_clue(json, clue, end)


def _is_other_clue(json: bytes, clue: int, end: int) -> bool:
    if clue == _HAS_LONG_WORD:
        return _LONG_WORDS.finds(json, _is_other_clue)
    if clue != WORD:
        return clue != SECRET_KIND
    start, end = word_before(json, end)
    if is_image_digest(json, start, end):
        return False
    word = json[start:end]
    return len(word) > _LONGEST_JUDGED or may_hold_base64(word) or bool(generated_in(word))


def may_hold_secrets_in_strings(json: bytes) -> bool:
    """False if each clue is a name that is a whole string, so that no string needs a search of its own."""
    return _SCANNER.finds(json, _is_clue_within_a_string)


def _is_clue_within_a_string(json: bytes, clue: int, end: int) -> bool:
    if clue != NAME:
        return _is_other_clue(json, clue, end)
    return not _WHOLE_STRING_BACKWARDS.match(json[max(0, end - _LONGEST_NAME) : end][::-1])


def mentions_secrets(data: bytes) -> bool:
    """Whether bytes of unknown format have a clue to a secret that a search of a quotation could miss."""
    return bool(_scanner_without_words().hits(data + b"\n", 1))


@cache
def _scanner_without_words() -> Scanner:
    return Scanner([*_CLUES, *_BASE64_CLUES])


def may_hold_base64(text: bytes) -> bool:
    return len(text) >= 16 and bool(_BASE64_SCANNER.hits(text, 1))


def _may_name_a_secret(json: bytes, end: int) -> bool:
    """Spares a body the decoding for members such as `"key":"zone"` or `"usePassword":true`."""
    kind = name_before(json, end)[1]
    simple = _SIMPLE_VALUE.match(json, end)
    if simple is None:
        return kind is not NameKind.ORDINARY
    if json[max(0, end - 4) : end].lower() == b" key":  # the word before it counts too
        return True
    return is_secret(kind, (simple[1] or b"").decode(errors="replace"))


def name_before(text: bytes, end: int) -> tuple[int, NameKind]:
    """Where the name that ends at `end` starts, and its kind."""
    backwards = text[max(0, end - _LONGEST_NAME) : end][::-1]
    letters = _NAME_BACKWARDS.match(backwards)
    assert letters
    start = end - letters.end()
    name = text[start:end].decode()
    kind = kind_of(name)
    if kind is NameKind.ORDINARY and text[start - 1 : start] == b"\\":
        return start, kind_of(_ESCAPE_LETTERS.sub("", name))
    if kind is NameKind.MAYBE_KEY and (word := _WORD_BACKWARDS.match(backwards, letters.end())):
        longer = kind_of(text[end - word.end() : end].decode())  # as in "API key"
        if longer is not kind:
            return end - word.end(), longer
    return start, kind
