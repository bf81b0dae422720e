"""Words that look generated, and the harmless shapes among them.

People build names from syllables, so most neighbouring letters in a name are a pair that English has. In
random text most are not, or change between digits, small letters and capitals. Such a place is a "break".
"""

import re
from typing import Final

from sidecar.redaction.hidden import Span, merged
from sidecar.redaction.names import names_public_value
from sidecar.support.cache import Cache
from sidecar.support.patterns import compile_pattern

# A word is made of pieces, which are letters and digits, and of the symbols that generators put between them.
_SYMBOLS: Final = r"+/_.~!@#$%^&*?-"
_IN_WORD: Final = f"A-Za-z0-9{_SYMBOLS}"
_CAPITAL_WITHIN: Final = f"[a-z0-9{_SYMBOLS}][A-Z][{_IN_WORD}]*"
_END_UNLESS_KEY: Final = f'[^"{_IN_WORD}]|"[^:]'
# For Hyperscan: the end of each word that is worth judging. A key of JSON is in camel case more often than
# not, so it needs four capitals within it where another word needs two.
MIXED_WORD: Final = f'(?:{_CAPITAL_WITHIN}){{2}}(?:{_END_UNLESS_KEY}|(?:{_CAPITAL_WITHIN}){{2}}":)'
LONG_WORD: Final = f"[A-Za-z0-9]{{16}}[{_IN_WORD}]*[^{_IN_WORD}]"
# That would double the time of a scan. These are quick, and show whether there may be one with few capitals.
SIGNS_OF_LONG_WORD: Final = ("[a-z0-9]{16}", "[A-Z0-9]{16}", "[A-Z][a-z0-9]*[0-9][a-z]")

# Each letter, and those that commonly follow it. These pairs are 96% of all in Kubernetes' API reference and
# in Python's standard library.
_FOLLOWERS: Final = (
    "abcdgiklmnprstuvwxy baeijlorsuy cacehiklmorstu dadeilorstu eabcdefgilmnopqrstvwxy faefilorstu"
    " gaehilnorsu haeiort iabcdefglmnoprstvxz je keils ladeilnostuy mabdeimopsu nacdefgiklnopstuv"
    " oabcdfgiklmnoprstuvw padehiloprstuy qu rabcdefgiklmnoprstuvy sacefhiklmoprstuy tacdefhilmoprstuy"
    " uabcdefgilmnprst vaeio waehinors xceipt yepst ze"
)
_USUAL_PAIRS: Final = {
    ord(spelled[0]) * 128 + ord(spelled[1])
    for row in [*_FOLLOWERS.split(), *(f"{digit}0123456789" for digit in range(10))]
    for pair in (row[0] + follower for follower in row[1:])
    for spelled in (pair, pair.capitalize(), pair.upper())
}
_IS_BREAK: Final = bytes([pair not in _USUAL_PAIRS for pair in range(128 * 128)])

_SHORTEST: Final = 12
_FEWEST_DISTINCT: Final = 8  # letters, which a filler such as xxxx… lacks
_LONGEST_CACHED: Final = 256
_CONTEXT: Final = 96
# Translates what cannot be in a word to a space.
_ONLY_WORDS: Final = re.sub(f"[^{_IN_WORD}]".encode(), b" ", bytes(range(256)))
_ESCAPE: Final = re.compile(rb"u[0-9a-fA-F]{4}|[nrt]|")
_IS_ALPHANUMERIC: Final = bytes([bytes([code]).isalnum() for code in range(256)])
_PERCENT: Final = 0x25
_PERCENT_ESCAPE: Final = re.compile(rb"%(?:25)?[02-7][0-9A-F]")
_HEX: Final = re.compile(rb"[0-9a-f]{20,}|[0-9A-F]{20,}")
_SHA256: Final = re.compile(rb"[0-9a-f]{64}")
_SHORT_HEX: Final = re.compile(rb"[0-9a-f]{,19}")  # an id, as of a volume or an image
# Short words beside a generated one that are not part of it, as in `v1/…` and `…@db`.
_WORDS_BEFORE: Final = re.compile(rb"(?:[a-z0-9]++[/._-]|[A-Z0-9]++[/._-]|[a-z]++[@&?])+")
_WORDS_AFTER_BACKWARDS: Final = re.compile(rb"(?:[a-z0-9]++[/.]|[a-z0-9]{1,3}+[@&?])+")
_PADDING: Final = compile_pattern(rb"(?:[+/]*+={1,2}(?![\w\"'$]))?")

# AWS's ids of keys, roles and zones, and ULIDs.
_CLOUD_ID: Final = re.compile(rb"(?:A[KS]I|ARO|AI[DP]|A[GN]P)A[A-Z0-9]{16,17}|Z\d[A-Z0-9]+|01[A-Z0-9]{24}")
_IN_IDENTIFIER: Final = re.compile(rb"(?:\bocid1\.|\barn:aws|[Ii]mage[\"']?: [\"']?|/id/)[\w./:@-]*+\Z")
_REST_OF_HOST: Final = re.compile(rb"[a-z0-9.-]{0,80}\.(?:com|net|org|io|dev|cloud|goog|local|internal)\b")
_NAME_BEFORE: Final = re.compile(
    rb"(?<![\w./-])(?:([\w./-]++)[\\\"']*+ ?[:=]|(--[\w-]++) )[\s\\\"']*+[\w./+-]*+\Z"
)
_DIGEST_NEARBY: Final = re.compile(
    rb"(?i)sha(?![a-z])|shasum|md5|digest|checksum|hash(?!i)|commit|revision|(?:finger|thumb)print"
    rb"|(?:containerd|docker|cri-o)://"
)
# Certificates, public keys and pictures, in PEM or known by their first bytes.
_FIRST_BYTES: Final = (
    b"MFkwEw MHYwEA MCowBQ AAAAB3NzaC1 AAAAC3NzaC1 AAAAE2VjZHNh age1 iVBORw0 /9j/ R0lGOD".split()
)
_PUBLIC_DATA: Final = compile_pattern(
    rb"-----BEGIN [A-Z0-9 ]{0,20}(?:CERTIFICATE|PUBLIC KEY|CRL|SIGNATURE|PARAMETERS)[A-Z ]{0,10}-----"
    rb"(?:\s*+(?:Version|Comment): .*+)*+[\w+/=\s\\]*+"
    rb"|(?<![\w+/])(?:MII[\w+/]{2}[DTjz]|" + b"|".join(_FIRST_BYTES) + rb")"
    rb"[\w+/]*+(?:(?<=[\w+/]{60})\r?\n[ \t]*+[\w+/]++(?![:=]\S))*+"
)
_PUBLIC_BEGINNINGS: Final = [b"-----BEGIN ", b"MII", *_FIRST_BYTES]


def word_before(text: bytes, clue_end: int) -> Span:
    """The word that MIXED_WORD or LONG_WORD has matched up to `clue_end`."""
    end = clue_end - 2 if text[clue_end - 2] == 0x22 else clue_end - 1
    start, stride, space = end, 64, -1
    while start > 0 and space < 0:
        low = max(0, start - stride)
        space = text[low:start].translate(_ONLY_WORDS).rfind(0x20)
        start, stride = low + space + 1, min(4 * stride, 1 << 16)
    if start > 0 and text[start - 1] == 0x5C and (escape := _ESCAPE.match(text, start, end)):
        start = escape.end()
    return start, end


def is_image_digest(text: bytes, start: int, end: int) -> bool:
    """Such a word is harmless, and so common that it is ruled out before any judging."""
    return text.endswith(b"sha256:", 0, start) and _SHA256.fullmatch(text, start, end) is not None


def generated_in(word: bytes) -> list[Span]:
    return _JUDGED.get(word) if len(word) <= _LONGEST_CACHED else _judge(word)


def with_padding(text: bytes, span: Span) -> Span:
    """The span with the end of its base64, if it is that."""
    padding = _PADDING.match(text, span[1])
    return span[0], padding.end() if padding else span[1]


def public_data(text: bytes) -> list[Span]:
    """`re` is several times slower to search for the pattern than `find` is for its beginnings."""
    starts: list[int] = []
    for beginning in _PUBLIC_BEGINNINGS:
        start = text.find(beginning)
        while start >= 0:
            starts.append(start)
            start = text.find(beginning, start + 1)
    spans: list[Span] = []
    for start in sorted(starts):
        if (not spans or start >= spans[-1][1]) and (match := _PUBLIC_DATA.match(text, start)):
            spans.append(match.span())
    return spans


def is_harmless(text: bytes, span: Span, label: str) -> bool:
    """Whether a generated word is a digest, an id or a name. `label` is what the whole text stands under."""
    start, end = span
    word, after = text[start:end], text[end : end + _CONTEXT]
    before = (f"{label}: ".encode() + text[max(0, start - _CONTEXT) : start])[-_CONTEXT:]
    if after.startswith(b"@"):  # as in a URL's user and password
        return False
    if _CLOUD_ID.fullmatch(word) or _IN_IDENTIFIER.search(before):
        return True
    if not _is_mixed(word) and _REST_OF_HOST.match(after):
        return True
    if _HEX.fullmatch(word):
        is_commit = len(word) == 40 and before[-1:] in b"/@#-+"  # in a URL, a tag or a version
        if is_commit or _DIGEST_NEARBY.search(before) or _DIGEST_NEARBY.search(after.partition(b"\n")[0]):
            return True
    named = _NAME_BEFORE.search(before)
    return named is not None and names_public_value((named[1] or named[2]).decode())


def _judge(word: bytes) -> list[Span]:
    """A piece may look generated alone, or together with its neighbours up to the next that is plain."""
    found: list[Span] = []
    neighbours: list[Span] = []
    breaks = start = 0
    while start < len(word):
        end = _end_of_piece(word, start)
        if end == start:
            start += 1
            continue
        count = _breaks(word, start, end)
        if end - start >= _SHORTEST and _looks_generated(word[start:end], count):
            found.append((start, end))
        if word[start] == _PERCENT or (end - start >= 4 and 4 * count < end - start):
            found += _random_together(word, neighbours, breaks)
            neighbours, breaks = [], 0
        else:
            neighbours.append((start, end))
            breaks += count
        start = end
    return merged(found + _random_together(word, neighbours, breaks))


_JUDGED: Final[Cache[bytes, list[Span]]] = Cache(_judge, capacity=1 << 18)


def _end_of_piece(word: bytes, start: int) -> int:
    """A piece is an escape as in a URL, or a run of letters and digits."""
    if word[start] == _PERCENT and (escape := _PERCENT_ESCAPE.match(word, start)):
        return escape.end()
    end = start
    while end < len(word) and _IS_ALPHANUMERIC[word[end]]:
        end += 1
    return end


def _breaks(word: bytes, start: int, end: int) -> int:
    count = 0
    for index in range(start + 1, end):
        count += _IS_BREAK[word[index - 1] * 128 + word[index]]
    return count


def _looks_generated(piece: bytes, breaks: int) -> bool:
    if _SHORT_HEX.fullmatch(piece) or piece.isdigit():
        return False
    if not (_is_random(piece, len(piece) - 1, breaks) or _HEX.search(piece)):
        return False
    return len(set(piece[:_SHORTEST])) >= _FEWEST_DISTINCT or len(set(piece)) >= _FEWEST_DISTINCT


def _is_random(text: bytes, pairs: int, breaks: int) -> bool:
    """Random text has a break at 60% of its pairs, or 76% in mixed case. Names seldom reach 35%."""
    if len(text) >= 16 and pairs >= 11:
        return breaks >= pairs * (0.45 if _is_mixed(text) else 0.4)
    return len(text) >= _SHORTEST and pairs >= 8 and breaks >= pairs * 0.6 and _is_mixed(text)


def _random_together(word: bytes, pieces: list[Span], breaks: int) -> list[Span]:
    if len(pieces) < 2:
        return []
    text = word[pieces[0][0] : pieces[-1][1]]
    symbols = len(text) - len(text.translate(None, b"!#$%^*"))  # which names do not have
    pairs = symbols + sum(end - start - 1 for start, end in pieces)
    mixed_letters = sum(end - start for start, end in pieces if _is_mixed(word[start:end]))
    if 3 * mixed_letters <= pairs or not _is_random(text, pairs, breaks + symbols):
        return []
    before, after = _WORDS_BEFORE.match(text), _WORDS_AFTER_BACKWARDS.match(text[::-1])
    start, end = pieces[0][0] + (before.end() if before else 0), pieces[-1][1] - (after.end() if after else 0)
    return [(start, end)] if end - start >= _SHORTEST else []


def _is_mixed(text: bytes) -> bool:
    return text.lower() != text != text.upper()
