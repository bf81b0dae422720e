"""Finds the secrets inside one text, by all the rules that need no path."""

from bisect import bisect_left
from typing import Final, Protocol
from urllib.parse import unquote_to_bytes

from sidecar.codec.cpu_budget import CpuBudget
from sidecar.redaction.assignments import Assignments
from sidecar.redaction.clues import (
    NAME,
    PERCENT,
    SECRET_KIND,
    WORD,
    clues_in,
    may_hold_base64,
    may_hold_secrets_in_strings,
    may_need_redaction,
    scanner_of,
)
from sidecar.redaction.encoded import base64_runs, before_unquoting
from sidecar.redaction.formats import PRIVATE_KEY, spans_of_format
from sidecar.redaction.generated import (
    generated_in,
    is_harmless,
    is_image_digest,
    public_data,
    with_padding,
    word_before,
)
from sidecar.redaction.hidden import MARKER_BYTES, NOTHING, Found, Span, merged
from sidecar.redaction.model import Scope
from sidecar.redaction.text_values import secret_data
from sidecar.support.patterns import compile_pattern

# Nanoseconds for each match of an operator's pattern, and for each byte that `re` has to search.
_PER_MATCH: Final = 1000
_PER_BYTE: Final = 20
_PER_JUDGED_BYTE: Final = 200
_SHORTEST: Final = 4
_FLAG: Final = 1  # the letter of a flag that is joined to its secret, as in -p…
# Encodings inside each other: a URL in a parameter of another, or a key in a kubeconfig in a script.
_LAYERS: Final = 3

# A single value, in which a shell would find no command of its own.
_ONE_VALUE: Final = compile_pattern(
    rf"{PRIVATE_KEY}\s*+\Z|(?:(?i:bearer|basic|token) )?(?:[^\s`;|&$]|\$(?!\())*+\Z".encode()
)


class Finder(Protocol):
    def may_find(self, json: bytes) -> bool:
        """False only if there is nothing to find in any part of this JSON text."""

    def may_find_in_strings(self, json: bytes) -> bool:
        """False only if nothing is found in any string or key of this JSON text."""

    def find(self, text: bytes, label: str = "") -> Found:
        """What is to be hidden in one string. `label` has the last names that it stands under."""


class RuleFinder:
    def __init__(self, scope: Scope, budget: CpuBudget) -> None:
        self._scope = scope
        self._budget = budget
        # A response repeats the texts of its request.
        self._remembered: dict[tuple[bytes, str], Found] = {}
        self._room = 4 << 20

    def may_find(self, json: bytes) -> bool:
        return may_need_redaction(json, self._scope)

    def may_find_in_strings(self, json: bytes) -> bool:
        return bool(self._scope.patterns) or may_hold_secrets_in_strings(json)

    def find(self, text: bytes, label: str = "") -> Found:
        found = self._remembered.get((text, label))
        if found is None:
            found = self._search(text, label, _LAYERS, True)
            if self._room >= len(text):
                self._room -= len(text) + 200
                self._remembered[text, label] = found
        return found

    def _search(self, text: bytes, label: str, layers: int, may_unpack: bool) -> Found:
        budget, patterns = self._budget, self._scope.patterns
        matches = scanner_of(patterns).all_hits(text, budget, _PER_MATCH) if patterns else []
        clues = clues_in(text, budget) if len(text) >= _SHORTEST else []
        if not clues and not matches:
            return NOTHING
        budget.spend(sum(clue not in (NAME, WORD) for clue, _, _ in clues) * len(text) * _PER_BYTE)

        named: list[Span] = []  # by a name or a format
        assignments = Assignments(text, budget)
        for clue, _, end in clues:
            if clue < NAME:
                named += spans_of_format(clue, text)
            elif clue == NAME:
                assignments.read(end - 1)
        named = _without_markers(text, merged(named + assignments.spans))
        certain = merged(named + [(start, end) for _, start, end in matches])

        kinds = {clue for clue, _, _ in clues}
        encoded: list[Found] = []  # with their spans in `text`
        settled = certain.copy()
        if WORD in kinds and layers and may_hold_base64(text):
            for run in base64_runs(text, budget, may_unpack):
                if not _covers(certain, run.span):
                    inner = self._search(run.decoded, label, layers - 1, may_unpack and not run.was_packed)
                    spans = run.before_decoding(text, inner.spans)
                    encoded.append(Found(spans, inner.secrets, inner.in_doubt or run.was_packed))
                    settled += [run.span] if run.is_text() else []
        if PERCENT in kinds and layers:
            budget.spend(text.count(b"%") * _PER_MATCH)
            inner = self._search(unquote_to_bytes(text), label, layers - 1, may_unpack)
            encoded.append(Found(before_unquoting(text, inner.spans), inner.secrets, inner.in_doubt))
        in_encodings = [span for each in encoded for span in each.spans]

        guessed = secret_data(text) if SECRET_KIND in kinds and b"kind" in text else []
        word_ends = sorted({end for clue, _, end in clues if clue == WORD})
        guessed += self._generated(text, label, word_ends, settled + in_encodings)
        guessed = [span for span in guessed if not _covers(certain, span)]

        plain = _without_markers(text, merged(certain + guessed))
        secrets = [text[start:end] for start, end in plain]
        in_doubt = bool(guessed) or not all(_ONE_VALUE.match(text, start, end) for start, end in named)
        for each in encoded:
            secrets += each.secrets
            in_doubt = in_doubt or (each.in_doubt and bool(each.spans))
        return Found(merged(plain + in_encodings), secrets, in_doubt)

    def _generated(self, text: bytes, label: str, word_ends: list[int], settled: list[Span]) -> list[Span]:
        """The words that look generated, except where an earlier rule has `settled` what they are."""
        words: list[Span] = []
        settled = merged(settled)
        for clue_end in word_ends:
            start, end = word_before(text, clue_end)
            if not (is_image_digest(text, start, end) or _covers(settled, (start, end))):
                self._budget.spend((end - start) * _PER_JUDGED_BYTE)
                words += [(start + first, start + last) for first, last in generated_in(text[start:end])]
        if not words:
            return []
        settled = merged(settled + public_data(text))
        return [
            with_padding(text, span)
            for span in words
            if not _covers(settled, (span[0] + _FLAG, span[1])) and not is_harmless(text, span, label)
        ]


def _covers(spans: list[Span], span: Span) -> bool:
    """`spans` must be merged."""
    index = bisect_left(spans, (span[0] + 1, 0))
    return index > 0 and spans[index - 1][1] >= span[1]


def _without_markers(text: bytes, spans: list[Span]) -> list[Span]:
    return [span for span in spans if text[span[0] : span[1]] != MARKER_BYTES]
