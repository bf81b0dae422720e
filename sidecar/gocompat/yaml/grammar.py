"""YAML's grammar: reads tokens, and tells a JsonBuilder of each node.

Go takes 10,000 levels of nesting, so the open collections are kept on a stack and nothing here recurses.
"""

import re
from typing import Final
from urllib.parse import unquote

from sidecar.gocompat.yaml import tokens as token
from sidecar.gocompat.yaml.output import JsonBuilder
from sidecar.gocompat.yaml.text import YamlError, YamlText
from sidecar.gocompat.yaml.tokens import YamlScanner
from sidecar.gocompat.yaml.values import STANDARD_TAGS, plain_value, tagged_value

_MAX_DEPTH: Final = 20_000  # Go's limits on indentation and on brackets add up
_TAG_DIRECTIVE: Final = re.compile(r"%TAG[ \t]+(\S+)[ \t]+(\S+)")
_TAG_HANDLE: Final = re.compile(r"!(?:[\w-]*!)?")
_MERGE_TAGS: Final = ("!", STANDARD_TAGS + "merge")

# A collection's kind is that of the token which opens it, but two kinds have no such token.
_UNINDENTED_SEQUENCE: Final = "a list at the indentation of its key"
_FLOW_PAIR: Final = "a key and a value between [ and ]"
_MAPPINGS: Final = frozenset({token.BLOCK_MAPPING, token.FLOW_MAPPING, _FLOW_PAIR})
_OPENERS: Final = frozenset(
    {token.BLOCK_MAPPING, token.BLOCK_SEQUENCE, token.FLOW_MAPPING, token.FLOW_SEQUENCE}
)


class YamlParser:
    """Reads one document after another. Raises YamlError."""

    def __init__(self, data: bytes, builder: JsonBuilder) -> None:
        self._source = YamlText(data)
        self._scanner = YamlScanner(self._source)
        self._builder = builder
        self._tag_prefixes: dict[str, str] = {}
        self._position = 0
        # For each open collection: its kind, and how many nodes have begun in it.
        self._kinds: list[str] = []
        self._counts: list[int] = []
        self._is_first = True

    def next_document(self) -> bytes | None:
        """As JSON, or None if there are no more. Like the server, it does not look at what follows."""
        while self._accept(token.DOCUMENT_END):
            pass
        if self._scanner.peek() == token.END:
            return None
        self._tag_prefixes = {"!": "!", "!!": STANDARD_TAGS}
        while self._scanner.peek() == token.DIRECTIVE:
            if directive := _TAG_DIRECTIVE.match(self._take()):
                self._tag_prefixes[directive[1]] = unquote(directive[2])
        if not self._accept(token.DOCUMENT_START) and not self._is_first:
            raise self._unexpected("the end of the document")
        self._is_first = False
        try:
            self._node()
            while self._kinds:
                self._step(self._kinds[-1], self._counts[-1])
        except YamlError:
            raise
        except ValueError as error:
            raise self._source.error(str(error), self._position) from None
        return self._builder.take_document()

    def _step(self, kind: str, count: int) -> None:
        """Reads the next key, value or item of the innermost collection, or its end."""
        self._counts[-1] = count + 1
        if count % 2 and kind in _MAPPINGS:
            if self._accept(token.VALUE):
                self._node()
            else:
                self._builder.scalar(None, "", False)
        elif kind == token.FLOW_MAPPING or kind == token.FLOW_SEQUENCE:
            self._step_in_flow(kind, count)
        elif kind == _FLOW_PAIR:
            if count:
                self._close()
            elif self._scanner.peek() in (token.VALUE, token.COMMA, token.FLOW_SEQUENCE_END):
                self._take()  # Go loses the token that follows an empty key here
                self._builder.scalar(None, "", False)
            else:
                self._node()
        elif self._accept(token.KEY if kind == token.BLOCK_MAPPING else token.ITEM):
            self._node()
        elif kind == _UNINDENTED_SEQUENCE or self._accept(token.BLOCK_END):
            self._close()
        else:
            raise self._unexpected(token.KEY if kind == token.BLOCK_MAPPING else token.ITEM)

    def _step_in_flow(self, kind: str, count: int) -> None:
        end = token.FLOW_MAPPING_END if kind == token.FLOW_MAPPING else token.FLOW_SEQUENCE_END
        if count and self._scanner.peek() != end and not self._accept(token.COMMA):
            raise self._unexpected(f"',' or {end}")
        if self._accept(end):
            self._close()
        elif self._scanner.peek() in (token.COMMA, token.VALUE):
            raise self._unexpected("a value")
        elif self._accept(token.KEY) and kind == token.FLOW_SEQUENCE:
            self._open(_FLOW_PAIR, "")
        else:
            self._node()

    def _node(self) -> None:
        """Reads a whole scalar or alias, or the start of a collection. Where there is none, that is null."""
        anchor = tag = ""
        kind = self._scanner.peek()
        if kind == token.ALIAS:
            self._builder.alias(self._take())
            return
        while (kind == token.ANCHOR and not anchor) or (kind == token.TAG and not tag):
            if kind == token.ANCHOR:
                anchor = self._take()
            else:
                tag = self._full_tag(self._take())
            kind = self._scanner.peek()
        if kind in _OPENERS:
            self._take()
            self._open(kind, anchor)
        elif kind == token.ITEM and self._kinds and self._kinds[-1] == token.BLOCK_MAPPING:
            self._open(_UNINDENTED_SEQUENCE, anchor)
        else:
            text = self._take() if kind == token.PLAIN or kind == token.QUOTED else ""
            if tag:
                self._builder.scalar(tagged_value(text, tag), anchor, tag in _MERGE_TAGS)
            elif kind == token.QUOTED:
                self._builder.scalar(text, anchor, False)
            else:
                self._builder.scalar(plain_value(text), anchor, True)

    def _open(self, kind: str, anchor: str) -> None:
        if len(self._kinds) >= _MAX_DEPTH:
            raise ValueError("nested too deeply")
        self._kinds.append(kind)
        self._counts.append(0)
        self._builder.begin(kind in _MAPPINGS, anchor)

    def _close(self) -> None:
        self._kinds.pop()
        self._counts.pop()
        self._builder.end()

    def _full_tag(self, written: str) -> str:
        if written.startswith("!<"):
            return unquote(written[2:-1]) or "!"
        handle = _TAG_HANDLE.match(written)
        if handle is None or handle[0] not in self._tag_prefixes:
            raise ValueError("a tag has an undefined handle")
        return written if written == "!" else self._tag_prefixes[handle[0]] + unquote(written[handle.end() :])

    def _accept(self, kind: str) -> bool:
        if self._scanner.peek() != kind:
            return False
        self._take()
        return True

    def _take(self) -> str:
        taken = self._scanner.take()
        self._position = taken.position
        return taken.text

    def _unexpected(self, expected: str) -> YamlError:
        found = self._scanner.take()
        return self._source.error(f"expected {expected}, found {found.kind}", found.position)
