"""The depth of JSON text, measured and limited without decoding it and without recursion."""

import re
from typing import Final

from sidecar.support.patterns import compile_pattern

# One deeper body would cost a receiver its whole batch: Falco's parser stops at 300 levels, jq's at 256.
MAX_DEPTH: Final = 200
# Stands in for a subtree that was cut off.
CUT_MARKER: Final = "[CUT]"
QUOTED_CUT_MARKER: Final = f'"{CUT_MARKER}"'.encode()

_SHORT: Final = 4096  # text this short rarely has MAX_DEPTH brackets in all
_SQUARE: Final = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS_AND_QUOTES: Final = bytes(set(range(256)) - set(b'[]{}"'))
_STRING: Final = rb'"(?:[^"\\]++|\\.)*+"?'
_STRING_OR_BRACKETS: Final = compile_pattern(_STRING + rb"|[\[{]++|[\]}]++", re.DOTALL)
_STRING_OR_PUNCTUATION: Final = compile_pattern(_STRING + rb"|[\[\]{},]", re.DOTALL)
_STRING_OF_BRACKETS: Final = compile_pattern(rb'"[\[\]]*+"')


def may_be_too_deep(text: bytes) -> bool:
    """False only if valid JSON is at most MAX_DEPTH levels deep. Far quicker than `cut_below`."""
    if len(text) <= 2 * MAX_DEPTH:
        return False
    if len(text) <= _SHORT and text.count(b"{") + text.count(b"[") <= MAX_DEPTH:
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
