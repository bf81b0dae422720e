"""JSON as Go reads it, decoded no further than is needed. What stays undecoded is a `Raw`.

Its depth is measured and limited on the text, without decoding it and without recursion.
"""

import itertools
import json
import re
from abc import ABCMeta
from types import GenericAlias
from typing import Any, Final

import msgspec
from msgspec import Raw

from sidecar.codec.cpu_budget import DECODING, PER_VALUE, SKIMMING, CpuBudget, Unreadable
from sidecar.codec.model import CommonKeys, CountedArray
from sidecar.gocompat.utf8 import repair_json
from sidecar.support.patterns import compile_pattern

# One deeper body would cost a receiver its whole batch: Falco's parser stops at 300 levels, jq's at 256.
MAX_DEPTH: Final = 200
# Stands in for a subtree that was cut off.
CUT_MARKER: Final = "[CUT]"
QUOTED_CUT_MARKER: Final = f'"{CUT_MARKER}"'.encode()

_SQUARE: Final = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS_AND_QUOTES: Final = bytes(set(range(256)) - set(b'[]{}"'))
_STRING: Final = rb'"(?:[^"\\]++|\\.)*+"?'
_STRING_OR_BRACKETS: Final = compile_pattern(_STRING + rb"|[\[{]++|[\]}]++", re.DOTALL)
_STRING_OR_PUNCTUATION: Final = compile_pattern(_STRING + rb"|[\[\]{},]", re.DOTALL)
_STRING_OF_BRACKETS: Final = compile_pattern(rb'"[\[\]]*+"')

Text = bytes | Raw

encode: Final = msgspec.json.Encoder().encode

_decode_members: Final = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_elements: Final = msgspec.json.Decoder(list[Raw]).decode
_decode_string: Final = msgspec.json.Decoder(str).decode
# A float would round, so such numbers stay as they were written.
_decode_tree: Final = msgspec.json.Decoder(float_hook=Raw).decode
_decode_counted: Final[Any] = msgspec.json.Decoder(CountedArray).decode

# msgspec calls a hook for each key of a type that it does not know, and a tuple passes for this one.
_NumberedKey: Final[Any] = ABCMeta("_NumberedKey", (), {})
_NumberedKey.register(tuple)
_NUMBERED_MEMBERS: Final[Any] = GenericAlias(dict, (_NumberedKey, Raw))

# Longer text can have so many values that they must be paid for before they are split apart.
_LONG: Final = 64 * 1024
# Each value that is split off takes some 500 bytes, so 3 MiB of short ones would exhaust a decoder.
MAX_WIDTH: Final = 100_000
TOO_WIDE: Final = f"more than {MAX_WIDTH:,} values side by side"


def may_be_too_deep(text: bytes) -> bool:
    """False only if valid JSON is at most MAX_DEPTH levels deep. Far quicker than `cut_below`."""
    if len(text) <= 2 * MAX_DEPTH:
        return False
    if 0x5C in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = text.translate(_SQUARE, _ALL_BUT_BRACKETS_AND_QUOTES)
    if len(marks) <= 2 * MAX_DEPTH:
        return False
    brackets = marks.translate(None, b'"')
    if len(brackets) + 2 * marks.count(b'""') != len(marks):  # some string has a bracket in it
        brackets = _STRING_OF_BRACKETS.sub(b"", marks.replace(b'""', b""))
    # No point within a stretch is deeper than its start plus all the brackets that open in it.
    depth = start = 0
    while start < len(brackets):
        length = MAX_DEPTH - depth
        if length < MAX_DEPTH // 8:
            return True
        depth += 2 * brackets.count(b"[", start, start + length) - length
        start += length
    return False


def cut_below(text: bytes, levels: int) -> bytes:
    """JSON in which each object or array that is nested more than `levels` deep is the string CUT_MARKER."""
    kept = bytearray()
    depth = start = 0
    for token in _STRING_OR_BRACKETS.finditer(text):
        begin, end = token.span()
        mark = text[begin]
        if mark in b"[{":
            if depth <= levels < depth + end - begin:
                kept += text[start : begin + levels - depth] + QUOTED_CUT_MARKER
            depth += end - begin
        elif mark in b"]}":
            if depth - (end - begin) <= levels < depth:
                start = begin + depth - levels
            depth -= end - begin
    return bytes(kept + text[start:] if depth <= levels else kept)


def close_beginning(text: bytes) -> bytes:
    """The beginning of JSON, up to its last complete value, with the open brackets closed."""
    closers = closing = b""
    end = 0
    for token in _STRING_OR_PUNCTUATION.finditer(text):
        mark = token[0]
        if mark in (b"[", b"{"):
            closers = (b"]" if mark == b"[" else b"}") + closers
        elif mark in (b"]", b"}"):
            closers = closers[1:]
            end, closing = token.end(), closers
        elif mark == b",":
            end, closing = token.start(), closers
    return text[:end] + closing


class TooWide(Unreadable):
    """An object or array has more than MAX_WIDTH values."""


class JsonReader:
    """Reads the parts of one body. Its methods raise ValueError or RecursionError, and spend the budget.

    An object or array that is too wide raises TooWide, unless the owner will heed `cut` and says `may_cut`.
    """

    def __init__(self, budget: CpuBudget, *, may_cut: bool = False) -> None:
        self.budget = budget
        self._may_cut = may_cut
        self.saw_duplicates = False
        self.cut = ""  # why some of the body has been replaced by CUT_MARKER

    def document(self, text: bytes) -> dict[str, Raw] | list[Raw]:
        """The top level of a body. Every `Raw` in it is valid JSON in valid UTF-8, on one line."""
        try:
            line = self._compact(text)
        except ValueError:
            self.budget.spend(len(text) * DECODING)
            line = self._compact(repair_json(text))
        return self.elements(line) if line.startswith(b"[") else self.members(line)

    def members(self, text: Text) -> dict[str, Raw]:
        """An object's members, with repeated keys merged. Of too many, only those that most objects have."""
        self.budget.spend(len(text) * SKIMMING)
        if len(text) <= _LONG:
            members = _decode_members(text)
            self.budget.spend(len(members) * PER_VALUE)
            # Only spaces, escapes and a repeated key make the text longer than what was read from it.
            if len(encode(members)) == len(text):
                return members
        try:
            return self._members_one_by_one(text)
        except TooWide:
            self._note_cut()
            common = msgspec.structs.asdict(msgspec.json.decode(text, type=CommonKeys))
            return {key: each for key, each in common.items() if each} | {CUT_MARKER: Raw(QUOTED_CUT_MARKER)}

    def elements(self, text: Text) -> list[Raw]:
        """An array's elements. Of too many, none."""
        self.budget.spend(len(text) * SKIMMING)
        if len(text) > _LONG and self._is_too_wide(bytes(text)):
            self._note_cut()
            return [Raw(QUOTED_CUT_MARKER)]
        elements = _decode_elements(text)
        self.budget.spend(len(elements) * PER_VALUE)
        return elements

    def tree(self, text: Text) -> Any:
        """All of `text`, decoded."""
        self.budget.spend(len(text) * DECODING)
        try:
            tree = _decode_tree(text)
            if len(encode(tree)) == len(text):
                return tree
            del tree  # it may be large, and is about to be built again
        except msgspec.ValidationError:
            pass  # an integer of thousands of digits
        return json.loads(bytes(text), object_pairs_hook=self._merge, parse_float=Raw, parse_int=_integer)

    def _compact(self, text: bytes) -> bytes:
        self.budget.spend(len(text) * SKIMMING)
        check_utf8(text)
        return msgspec.json.format(text, indent=-1)

    def _note_cut(self) -> None:
        if not self._may_cut:
            raise TooWide(TOO_WIDE)
        self.cut = TOO_WIDE

    def _is_too_wide(self, array: bytes) -> bool:
        commas = array.count(b",")
        self.budget.spend(commas * PER_VALUE // 20)
        try:
            return commas >= MAX_WIDTH and len(_decode_counted(array)) > MAX_WIDTH
        except msgspec.ValidationError:  # a number out of range stopped the count
            return True

    def _members_one_by_one(self, text: Text) -> dict[str, Raw]:
        """Pays for each key as it comes, and sees each occurrence of one that is repeated."""
        numbers = itertools.count()

        def numbered(_: type, key: str) -> tuple[str, int]:
            self.budget.spend(2 * PER_VALUE)
            number = next(numbers)
            if number >= MAX_WIDTH:
                raise TooWide(TOO_WIDE)
            return key, number

        occurrences: dict[str, list[Raw]] = {}
        for (key, _), value in msgspec.json.decode(text, type=_NUMBERED_MEMBERS, dec_hook=numbered).items():
            occurrences.setdefault(key, []).append(value)
        return {key: each[0] if len(each) == 1 else self._merged(each) for key, each in occurrences.items()}

    def _merged(self, occurrences: list[Raw]) -> Raw:
        """What `_overlay` would make of these values, without decoding them."""
        self.saw_duplicates = True
        values = [each for each in occurrences if not opens_with(each, b"n")] or occurrences
        objects = list(itertools.takewhile(lambda each: opens_with(each, b"{"), reversed(values)))
        if len(objects) < 2:
            return values[-1]
        insides = [bytes(each)[1:-1].strip() for each in reversed(objects)]
        joined = b"{" + b",".join(filter(None, insides)) + b"}"
        # Each level holds a copy, so in a long object the keys that repeat further in stay as they were sent.
        return Raw(joined if len(joined) > _LONG else encode(self.members(joined)))

    def _merge(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        if len(merged) < len(pairs):
            self.saw_duplicates = True
            merged = {}
            for key, value in pairs:
                merged[key] = _overlay(merged.get(key), value)
        return merged


def check_utf8(text: bytes) -> None:
    """Raises ValueError. msgspec does not check the text that it skips."""
    if not text.isascii():
        text.decode()


def opens_with(value: Raw | None, brackets: bytes) -> bool:
    return value is not None and memoryview(value)[0] in brackets


def string(value: Raw | None) -> str:
    """The text of a JSON string, and empty for anything else."""
    try:
        return "" if value is None else _decode_string(value)
    except msgspec.ValidationError:
        return ""


def _overlay(earlier: Any, later: Any) -> Any:
    """Go decodes a repeated key into the same struct, so what the first occurrence set takes effect too."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        for key, value in later.items():
            earlier[key] = _overlay(earlier.get(key), value)
        return earlier
    return earlier if later is None else later


def _integer(digits: str) -> int | Raw:
    return int(digits) if len(digits) < 20 else Raw(digits)
