"""Finds the secrets inside one text, by all the rules that need no path."""

from typing import Final, Protocol
from urllib.parse import unquote_to_bytes

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.redaction.assignments import Assignments
from sidecar.redaction.clues import (
    BASE64,
    NAME,
    PERCENT,
    SECRET_KIND,
    clues_in,
    may_hold_secrets,
    may_hold_secrets_in_strings,
)
from sidecar.redaction.encoded import base64_texts, before_unquoting
from sidecar.redaction.formats import spans_of_format
from sidecar.redaction.hidden import MARKER_BYTES, Span, merged
from sidecar.redaction.model import Scope
from sidecar.redaction.rules import scanner_of
from sidecar.redaction.text_values import secret_data

# Nanoseconds for each match of an operator's pattern, and for each byte that `re` has to search.
_PER_MATCH: Final = 1000
_PER_BYTE: Final = 20
_SHORTEST: Final = 4
# A URL in a parameter of another URL is percent-encoded twice.
_PERCENT_LAYERS: Final = 2


class Finder(Protocol):
    def may_find(self, json: bytes) -> bool:
        """False only if there is nothing to find in any part of this JSON text."""

    def may_find_in_strings(self, json: bytes) -> bool:
        """False only if `spans` is empty for every string and key in this JSON text."""

    def spans(self, text: bytes) -> list[Span]:
        """What is to be hidden in one string, merged."""


def may_need_redaction(json: bytes, scope: Scope) -> bool:
    """The test that lets a body without secrets pass undecoded."""
    if may_hold_secrets(json):
        return True
    if scope.path_words and any(map(json.lower().__contains__, scope.path_words)):
        return True
    if not scope.patterns:
        return False
    # An operator's pattern is written for a whole, unescaped string.
    return scope.anchored or b"\\" in json or bool(scanner_of(scope.patterns).hits(json, 1))


class RuleFinder:
    def __init__(self, scope: Scope, budget: CpuBudget) -> None:
        self._scope = scope
        self._budget = budget
        # A response repeats the texts of its request.
        self._remembered: dict[bytes, list[Span]] = {}
        self._room = 4 << 20

    def may_find(self, json: bytes) -> bool:
        return may_need_redaction(json, self._scope)

    def may_find_in_strings(self, json: bytes) -> bool:
        return bool(self._scope.patterns) or may_hold_secrets_in_strings(json)

    def spans(self, text: bytes) -> list[Span]:
        return self._spans(text, True, _PERCENT_LAYERS)

    def _spans(self, text: bytes, through_base64: bool, percent_layers: int) -> list[Span]:
        budget, patterns = self._budget, self._scope.patterns
        if text in self._remembered:
            return self._remembered[text]
        matches = scanner_of(patterns).all_hits(text, budget, _PER_MATCH) if patterns else []
        clues = clues_in(text, budget) if len(text) >= _SHORTEST else []
        if not clues and not matches:
            return []
        budget.spend(sum(clue != NAME for clue, _, _ in clues) * len(text) * _PER_BYTE)

        spans = [(start, end) for _, start, end in matches]
        assignments = Assignments(text, budget)
        for clue, _, end in clues:
            if clue < NAME:
                spans += spans_of_format(clue, text)
            elif clue == NAME:
                assignments.read(end - 1)
            elif clue == SECRET_KIND and b"kind" in text:
                spans += secret_data(text)
            elif clue == BASE64 and through_base64:
                spans += [run for run, decoded in base64_texts(text) if self._spans(decoded, False, 1)]
            elif clue == PERCENT and percent_layers:
                budget.spend(text.count(b"%") * _PER_MATCH)
                unquoted = self._spans(unquote_to_bytes(text), through_base64, percent_layers - 1)
                spans += before_unquoting(text, unquoted)
        spans = [
            span for span in merged(spans + assignments.spans) if text[span[0] : span[1]] != MARKER_BYTES
        ]
        if percent_layers == _PERCENT_LAYERS and self._room >= len(text):
            self._room -= len(text) + 100
            self._remembered[text] = spans
        return spans
