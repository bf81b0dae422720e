"""Splits YAML into tokens, at the same places as go-yaml v2, which Kubernetes uses.

libyaml, on which PyYAML is built, has drifted from it: the two disagree on commas in tags, colons in flow
collections, byte order marks and depth. A caller could use each difference to hide what it wrote. Whatever
Go accepts must be read alike here; a few texts that Go refuses are accepted.
"""

import re
from typing import Final

from sidecar.gocompat.yaml.text import BREAKS, YamlError, YamlText

END: Final = "the end of the text"
DIRECTIVE: Final = "a directive"
DOCUMENT_START: Final = "'---'"
DOCUMENT_END: Final = "'...'"
BLOCK_SEQUENCE: Final = "an indented list"
BLOCK_MAPPING: Final = "an indented mapping"
BLOCK_END: Final = "less indentation"
FLOW_SEQUENCE: Final = "'['"
FLOW_SEQUENCE_END: Final = "']'"
FLOW_MAPPING: Final = "'{'"
FLOW_MAPPING_END: Final = "'}'"
COMMA: Final = "','"
ITEM: Final = "'-'"
KEY: Final = "a key"
VALUE: Final = "':'"
ALIAS: Final = "an alias"
ANCHOR: Final = "an anchor"
TAG: Final = "a tag"
PLAIN: Final = "text"
QUOTED: Final = "quoted text"  # or a block scalar: either is always a string

_LONGEST_KEY: Final = 1024  # without a `?` before it
_MOST_KEPT: Final = 64  # tokens that have been taken
_FLOW_STARTS: Final = {"[": FLOW_SEQUENCE, "{": FLOW_MAPPING}
_FLOW_ENDS: Final = {"]": FLOW_SEQUENCE_END, "}": FLOW_MAPPING_END}
_PUNCTUATION: Final = frozenset("-?:,[]{}|>%.")
_NEVER_PLAIN: Final = frozenset("*&!\"'|>%@`")
_DIRECTIVE: Final = re.compile(rf"%[^{BREAKS}]*+")
_NAME: Final = re.compile(rf"[*&]([\w-]++)(?![^ \t{BREAKS}?:,\]}}%@`])", re.ASCII)
_URI: Final = r"[\w;/?:@&=+$,.!~*'()\[\]%-]*+"
_TAG: Final = re.compile(rf"(!<{_URI}>|!{_URI})(?![^ \t{BREAKS}])", re.ASCII)


class Token:
    def __init__(self, kind: str, text: str, position: int) -> None:
        self.kind = kind
        self.text = text
        self.position = position


class YamlScanner:
    """Gives tokens on demand, so that a fault after the document that is wanted does no harm."""

    def __init__(self, source: YamlText) -> None:
        self._source = source
        self._text = source.text
        self._tokens: list[Token] = []
        self._taken = 0
        self._position = 0
        self._line_start = 0
        self._indent = -1
        self._outer_indents: list[int] = []
        self._flow_depth = 0
        self._key_allowed = True
        # The tokens from this position on are held back, since a `:` may yet make a key of them.
        self._key_start = -1
        self._held: list[Token] = []

    def peek(self) -> str:
        """The kind of the next token."""
        while self._taken == len(self._tokens):
            if self._taken >= _MOST_KEPT:
                self._tokens, self._taken = [], 0
            self._scan()
        return self._tokens[self._taken].kind

    def take(self) -> Token:
        self.peek()
        self._taken += 1
        return self._tokens[self._taken - 1]

    def _scan(self) -> None:
        self._skip_gap()
        text, start = self._text, self._position
        if self._key_start >= 0 and not self._line_start <= self._key_start >= start - _LONGEST_KEY:
            self._release()
            return
        first = text[start] if start < len(text) else ""
        column = start - self._line_start if first else -1
        while not self._flow_depth and self._indent > column:
            self._add(BLOCK_END, 0)
            self._indent = self._outer_indents.pop()
        if not first:
            self._source.check_end()
            self._add(END, 0)
        elif first not in _PUNCTUATION or not self._scan_punctuation(first, column):
            self._scan_node(first)

    def _skip_gap(self) -> None:
        self._position, line_start = self._source.gap(self._position, True)
        if line_start >= 0:
            self._line_start = line_start
            self._key_allowed = self._key_allowed or not self._flow_depth
            has_tab = self._text.find("\t", line_start, self._position) >= 0
            if has_tab and not self._flow_depth and self._position < len(self._text):
                raise self._error("found a tab where indentation is expected")

    def _scan_punctuation(self, first: str, column: int) -> bool:
        """False if `first` begins a value here, as `-` does in `-1`."""
        start = self._position
        stands_alone = self._source.ends_word(start + 1)
        if first == ":" and (stands_alone or self._flow_depth):
            self._scan_colon(column)
        elif column == 0 and (first == "%" or self._source.has_document_marker(start)):
            self._scan_document_marker(first)
        elif (first == "-" and stands_alone) or (first == "?" and (stands_alone or self._flow_depth)):
            self._begin_entry(BLOCK_SEQUENCE if first == "-" else BLOCK_MAPPING, column)
            self._add(ITEM if first == "-" else KEY, 1)
            self._key_allowed = not self._flow_depth
        elif first in _FLOW_STARTS:
            # Unlike Go, this does not wait to see if the collection is a key, which Kubernetes never allows.
            self._add(_FLOW_STARTS[first], 1)
            self._flow_depth += 1
            self._key_allowed = True
        elif first in _FLOW_ENDS or first == ",":
            self._add(_FLOW_ENDS.get(first, COMMA), 1)
            self._key_allowed = first == ","
            if first != "," and self._flow_depth:
                self._flow_depth -= 1
        elif first in "|>" and not self._flow_depth:
            value, end = self._source.block_scalar(start, self._indent)
            self._add(QUOTED, end - start, value)
            self._line_start = self._source.line_start(start, end, self._line_start)
            self._key_allowed = True
        else:
            return False
        return True

    def _scan_colon(self, column: int) -> None:
        is_after_key = self._key_start >= 0
        if is_after_key:
            self._indent_to(BLOCK_MAPPING, self._key_start - self._line_start)
            self._tokens.append(Token(KEY, "", self._key_start))
        else:
            self._begin_entry(BLOCK_MAPPING, column)
        self._add(VALUE, 1)
        self._key_allowed = not is_after_key and not self._flow_depth

    def _scan_document_marker(self, first: str) -> None:
        while not self._flow_depth and self._outer_indents:
            self._add(BLOCK_END, 0)
            self._indent = self._outer_indents.pop()
        if directive := _DIRECTIVE.match(self._text, self._position):
            self._add(DIRECTIVE, len(directive[0]), directive[0])
        else:
            self._add(DOCUMENT_START if first == "-" else DOCUMENT_END, 3)
        self._key_allowed = False

    def _scan_node(self, first: str) -> None:
        """A scalar, an alias, an anchor or a tag: what a key may consist of."""
        start = self._position
        if first not in _NEVER_PLAIN:
            kind = PLAIN
            value, end = self._source.plain_scalar(start, self._indent, self._flow_depth > 0)
        elif first in "*&!":
            found = (_TAG if first == "!" else _NAME).match(self._text, start)
            kind = TAG if first == "!" else ALIAS if first == "*" else ANCHOR
            if found is None:
                raise self._error(f"{kind} is misspelled")
            value, end = found[1], found.end()
        elif first in "\"'":
            kind = QUOTED
            value, end = self._source.quoted_scalar(start)
        else:
            raise self._error("found a character that cannot start any token")
        if self._key_allowed:
            self._key_start = start
        if self._key_start >= 0:
            self._held.append(Token(kind, value, start))
        else:
            self._tokens.append(Token(kind, value, start))
        self._line_start = self._source.line_start(start, end, self._line_start)
        self._position = end
        self._key_allowed = False

    def _begin_entry(self, kind: str, column: int) -> None:
        if not self._flow_depth and not self._key_allowed:
            what = "list items" if kind == BLOCK_SEQUENCE else "mapping values"
            raise self._error(f"{what} are not allowed in this context")
        self._indent_to(kind, column)

    def _indent_to(self, kind: str, column: int) -> None:
        if not self._flow_depth and self._indent < column:
            self._outer_indents.append(self._indent)
            self._indent = column
            self._tokens.append(Token(kind, "", self._position))

    def _add(self, kind: str, length: int, value: str = "") -> None:
        if self._key_start >= 0:
            self._release()
        self._tokens.append(Token(kind, value, self._position))
        self._position += length

    def _release(self) -> None:
        for token in self._held:
            self._tokens.append(token)
        self._held = []
        self._key_start = -1

    def _error(self, cause: str) -> YamlError:
        return self._source.error(cause, self._position)
