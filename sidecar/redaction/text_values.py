"""Where a value in a text ends. Quotes, brackets and indentation mean much the same in every format."""

import re
from collections.abc import Iterator
from typing import Final

from sidecar.redaction.hidden import MARKER_BYTES, Span
from sidecar.support.patterns import compile_pattern

# A key, a number that grows with the depth, and the value. An item of a list has an empty key. A nested
# collection has an empty value, and its own members follow.
TextMember = tuple[str, int, Span]

# A quote has backslashes before it where one text is nested in a string of another.
QUOTE: Final = rb"""\\{0,7}["']"""

# These are read whole, whatever they have in them: {{ .Values.x }}, ${X}, $(cat x), an escaped character.
_UNIT: Final = rb"\{\{[^{}\n]{0,200}+\}\}|\{[^{}\n]{0,200}+\}|\$\([^()\n]{0,200}+\)|\[REDACTED\]|\\[ ,;]"
# No unit and no stop begins with one of these, so they are read without looking ahead.
_PLAIN: Final = rb"""[^\s,;&<${}\[\]"'\\]++"""
_CLOSING_QUOTE: Final = QUOTE + rb"(?:[\s,;:)\]}]|\Z)"


def _until(stop: bytes) -> re.Pattern[bytes]:
    scheme = rb"(?:(?i:bearer|basic|token) (?=\S))?"
    return compile_pattern(scheme + rb"(?:%s|%s|(?!%s)[^\r\n])*+" % (_PLAIN, _UNIT, stop))


# How far a value without quotes goes.
LINE: Final = _until(rb"[ \t]#")
IN_BRACKETS: Final = _until(rb"[,}\]]")
IN_QUOTES: Final = _until(_CLOSING_QUOTE)
IN_ELEMENT: Final = _until(rb"</")
IN_QUERY: Final = _until(rb"\s|&(?:amp;)?[\w.%\[\]-]{1,64}+=|" + _CLOSING_QUOTE)
IN_CONNECTION_STRING: Final = _until(rb";|" + _CLOSING_QUOTE)
WORD: Final = _until(rb"\s|;(?:\s|\Z)|" + _CLOSING_QUOTE)
WORD_AMONG_PAIRS: Final = _until(rb"\s|[;,](?:\s|\Z)|[;&,][A-Za-z][\w .-]{0,32}!?=|" + _CLOSING_QUOTE)

_YAML_PROPERTIES: Final = compile_pattern(rb"(?:(?:&[\w-]{1,64}|!![a-z]{1,9})[ \t]+(?=\S)){0,2}")
_OPENING_QUOTE: Final = compile_pattern(rb'"""|' + rb"'''|" + QUOTE)
_QUOTED: Final = {
    b'"': compile_pattern(rb'(?:[^"\\]++|\\.)*+', re.DOTALL),
    b"'": compile_pattern(rb"(?:[^']++|''|'\\''|'(?=\w))*+"),
}
_BLOCK_HEADER: Final = compile_pattern(rb"[|>][-+0-9]{0,2}[ \t]*+(?:#[^\n]*+)?\r?\n\s*+")
_HEREDOC: Final = compile_pattern(rb"""<<[-~]?["']?(\w{1,32}+)["']?\r?\n""")
_NEXT_LINE: Final = compile_pattern(rb"\s*?\n([ \t]*+)(?=\S)")
_KEY: Final = compile_pattern(
    rb"""(?:%s([^"'\\\n]{0,253}+)%s[ \t]*+[:=]|([\w./-]{1,253}+)[ \t]*+(?::(?=\s)|=(?= )))[ \t]*+"""
    % (QUOTE, QUOTE)
)
_OPENS_BRACKETS: Final = compile_pattern(
    rb"""\[(?!REDACTED\]|[^\]\s"']{0,64}+\][^\s,}\]"'\\])|\{(?=\s*+(?:%s|[\w./-]++ ?[:=]|\}))""" % QUOTE
)
_ENDS_LINE: Final = compile_pattern(rb"(?:(?:&|!!)[\w-]++ *+)?(?:(?<=[ \t])#[^\n]*+)?\r?\n")
# Each name in a comment may open brackets of its own, so there is a bound on the comments to pass over.
_BETWEEN_ITEMS: Final = compile_pattern(rb"(?:[\s,]*+(?:(?<=\s)#[^\n]{0,512}+|\\{1,4}n)){0,64}+[\s,]*+")
# Passes over blank lines, comments and the lines of a template's logic.
_NEXT_ENTRY: Final = compile_pattern(
    rb"[^\n]*+\n(?:[ \t]*+(?:(?:#|\{\{)[^\n]*+|\r)?\n)*+([ \t]*+)((?:- ++)?)"
)


def line_before(text: bytes, start: int) -> bytes:
    """What stands before `start` in its line, or the last 512 bytes of that."""
    low = max(0, start - 512)
    return text[max(low, text.rfind(b"\n", low, start) + 1) : start]


def scalar_at(text: bytes, start: int, style: re.Pattern[bytes], column: int, limit: int) -> Span:
    """The value at `start`, without its quotes, and read no further than `limit`.

    `column` is that of its key if it can go on in lines that are indented further, and otherwise -1.
    """
    start = _end_of(_YAML_PROPERTIES, text, start, limit)
    if opening := _OPENING_QUOTE.match(text, start, limit):
        return opening.end(), _closing_quote(text, opening[0], opening.end(), limit)
    if heredoc := _HEREDOC.match(text, start, limit):
        end = text.find(heredoc[1], heredoc.end(), limit)
        while end >= 0 and line_before(text, end).strip():
            end = text.find(heredoc[1], end + len(heredoc[1]), limit)
        return heredoc.end(), heredoc.end() + len(text[heredoc.end() : limit if end < 0 else end].rstrip())
    if column >= 0 and (header := _BLOCK_HEADER.match(text, start, limit)):
        indent = header.end() - text.rfind(b"\n", start, header.end()) - 1
        if indent <= column:
            return start, start
        return header.end(), _end_of_indented(text, header.end(), column, limit)
    end = start + len(text[start : _end_of(style, text, start, limit)].rstrip())
    if column >= 0 and end > start:
        following = _NEXT_LINE.match(text, end, limit)
        if following and len(following[1]) > column and not _KEY.match(text, following.end(), limit):
            end = _end_of_indented(text, following.end(), column, limit)
    return start, end


def _closing_quote(text: bytes, quote: bytes, start: int, limit: int) -> int:
    """A value whose quote is never closed goes on to the end."""
    if quote in _QUOTED:
        return _end_of(_QUOTED[quote], text, start, limit)
    end = text.find(quote, start, limit)
    while end > start and text[end - 1] == 0x5C:  # escaped once more than the opening one
        end = text.find(quote, end + len(quote), limit)
    return limit if end < 0 else end


def _end_of_indented(text: bytes, position: int, column: int, limit: int) -> int:
    """The end of the line at `position`, or of the last one after it that is indented beyond `column`."""
    while (end := text.find(b"\n", position, limit)) >= 0:
        following = _NEXT_LINE.match(text, end, limit)
        if following is None or len(following[1]) <= column:
            return end - 1 if text[end - 1] == 0x0D else end
        position = following.end()
    return min(limit, len(text))


def opens_collection(text: bytes, start: int, column: int) -> bool:
    """Whether a list or an object begins at `start`, in brackets or in the lines that follow."""
    limit = start + 256
    if column >= 0 and _ENDS_LINE.match(text, start, limit):
        return True
    return _OPENS_BRACKETS.match(text, start, limit) is not None


def members_at(text: bytes, start: int, column: int) -> Iterator[TextMember]:
    """All that is in the collection at `start`, at any depth."""
    return (
        _bracketed_members(text, start + 1)
        if text[start] in b"[{"
        else _indented_members(text, start, column)
    )


def _bracketed_members(text: bytes, position: int) -> Iterator[TextMember]:
    depth = 0
    while depth >= 0:
        key, position = _key_at(text, _end_of(_BETWEEN_ITEMS, text, position, len(text)))
        if opens_collection(text, position, -1):
            yield key, depth, (position, position)
            depth, position = depth + 1, position + 1
        elif text.startswith((b"}", b"]"), position):
            depth, position = depth - 1, position + 1
        else:
            start, end = scalar_at(text, position, IN_BRACKETS, -1, len(text))
            if end == position:
                return
            yield key, depth, (start, end)
            position = _end_of(_OPENING_QUOTE, text, end, len(text))


def _indented_members(text: bytes, position: int, column: int) -> Iterator[TextMember]:
    while line := _NEXT_ENTRY.match(text, position):
        indent, dash = len(line[1]), len(line[2])
        if indent + bool(dash) <= column:
            return
        key, position = _key_at(text, line.end())
        if dash and key:  # an object in a list, whose dash may stand in the column of the list's key
            yield "", indent + 1, (position, position)
        own_column = indent + dash if key else indent if dash else column
        start, position = scalar_at(text, position, LINE, own_column, len(text))
        yield key, indent + (dash if key else bool(dash)), (start, position)


def _key_at(text: bytes, start: int) -> tuple[str, int]:
    """The key at `start`, if there is one, and where its value begins."""
    key = _KEY.match(text, start)
    return ((key[1] or key[2] or b"").decode(errors="replace"), key.end()) if key else ("", start)


def _end_of(pattern: re.Pattern[bytes], text: bytes, start: int, limit: int) -> int:
    match = pattern.match(text, start, limit)
    return match.end() if match else start


_LANDMARK: Final = re.compile(
    rb"\n(?P<indent> *+)(?:(?P<document>---)|(?P<item>- ++))"
    rb"|kind(?:%s)? ?: *+(?:%s)?(?P<kind>\w{0,64}Secret(?:List)?)\b"
    rb"|(?P<data>(?:data|stringData)(?:%s)? ?:[ \t]*+)" % (QUOTE, QUOTE, QUOTE)
)
_BEFORE_KEY: Final = re.compile(rb"(?:\xef\xbb\xbf)?( *+(?:- ++)?)[\"']?")
_IN_BRACKETS: Final = -1


def secret_data(text: bytes) -> list[Span]:
    spans: list[Span] = []
    read_until = 0
    for start, column in _data_fields(text):
        if start >= read_until and opens_collection(text, start, column):
            for _, _, (value_start, read_until) in members_at(text, start, column):
                if text[value_start:read_until] not in (b"", b"null", MARKER_BYTES):
                    spans.append((value_start, read_until))
    return spans


def _data_fields(text: bytes) -> list[tuple[int, int]]:
    """Where the value of each Secret's `data` and `stringData` starts, and the column of that key."""
    # A mapping is known by the position of its first landmark. Its `kind` may come after its `data`.
    fields: list[tuple[int, int, int]] = []
    current: dict[int, int] = {}  # by the column of its keys
    secrets: set[int] = set()
    has_list = False  # whose items need not say what they are
    for mark in _LANDMARK.finditer(text):
        if mark["document"]:
            current = {column: each for column, each in current.items() if 0 <= column < len(mark["indent"])}
        elif mark["item"]:
            current.pop(len(mark["indent"]) + len(mark["item"]), None)
        elif not text[mark.start() - 1 : mark.start()].isalpha():
            before = _BEFORE_KEY.fullmatch(line_before(text, mark.start()))
            column = len(before[1]) if before else _IN_BRACKETS
            mapping = current.setdefault(column, mark.start())
            if mark["kind"]:
                secrets.add(mapping)
                has_list = has_list or mark["kind"].endswith(b"List")
            else:
                fields.append((mark.end(), column, mapping))
    return [(start, column) for start, column, mapping in fields if mapping in secrets or has_list]
