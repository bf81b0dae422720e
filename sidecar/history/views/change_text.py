"""A change as lines for people. What did not change is shortened, and what did is always shown in full."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, Final

import msgspec
from msgspec import UNSET

from sidecar.history.objects.model import Change, Diff, Outcome
from sidecar.history.views.edits import TextEdit, edits, narrowed
from sidecar.trail.console import Style

_LONG_TEXT: Final = 200
_CONTEXT_CHARACTERS: Final = 20
_CONTEXT_LINES: Final = 2
_WORD: Final = re.compile(r"\w+|\W")
_STYLES: Final = {"+": Style.GREEN, "-": Style.RED, "~": Style.YELLOW, " ": Style.PLAIN}
_INDENT: Final = "    "  # of the lines of a text
_LISTINGS: Final = (Outcome.FIRST_SEEN, Outcome.UNKNOWN)  # of an object or a request's body

_encode: Final = msgspec.json.Encoder().encode


def describe_diff(diff: Diff) -> list[str]:
    """Each line begins with its sign."""
    lines = [f"({note})" for note in diff.notes]
    lines += _describe(diff.changes, " " if diff.outcome in _LISTINGS else "+")
    if diff.unattributed:
        lines += [f"? {line}" for line in _describe(diff.unattributed, "+")]
    return lines


def style_of(line: str) -> Style:
    """For a line of `describe_diff`."""
    return _STYLES.get(line.removeprefix(_INDENT)[0], Style.DIM)


def _describe(changes: list[Change], sign_of_new: str) -> list[str]:
    lines: list[str] = []
    for change in changes:
        path, before, after = change.path, change.before, change.after
        label = f"{path}: " if path else ""
        if before is not UNSET and after is not UNSET:
            lines += _replaced(label, before, after)
            continue
        sign, value = (sign_of_new, after) if before is UNSET else ("-", before)
        if isinstance(value, str) and _has_lines(value):
            lines.append(f"{sign} {label.rstrip()}")
            lines += [f"{_INDENT}{sign} {line}" for line in value.removesuffix("\n").split("\n")]
        else:
            lines.append(f"{sign} {label}{_encode(value).decode()}")
    return lines


def _replaced(label: str, before: Any, after: Any) -> list[str]:
    if isinstance(before, str) and isinstance(after, str):
        if before == after:
            return [f"~ {label}the redacted value changed"]
        if _has_lines(before) or _has_lines(after):
            return [f"~ {label.rstrip()}", *_changed_lines(before.split("\n"), after.split("\n"))]
    return [f"~ {label}{excerpt}" for excerpt in _changed_parts(as_json(before), as_json(after))]


def as_json(value: Any) -> str:
    return _encode(value).decode()


def shortened(text: str) -> str:
    if len(text) <= _LONG_TEXT + _CONTEXT_CHARACTERS:
        return text
    return f"{text[:_LONG_TEXT]}… ({len(text) - _LONG_TEXT:,} more characters)"


def _has_lines(text: str) -> bool:
    return "\n" in text.removesuffix("\n")


def _changed_lines(old: list[str], new: list[str]) -> Iterator[str]:
    if not old[-1] and not new[-1]:
        old, new = old[:-1], new[:-1]  # both end in a newline
    found = list(edits(old, new))
    shown_until = -1
    for edit, next_start in zip(found, [*(each.new_start for each in found[1:]), len(new)], strict=True):
        start = max(edit.new_start - _CONTEXT_LINES, shown_until, 0)
        if start > shown_until:
            yield f"{_INDENT}@ line {start + 1}"
        shown_until = min(edit.new_end + _CONTEXT_LINES, next_start)
        removed, added = old[edit.old_start : edit.old_end], new[edit.new_start : edit.new_end]
        lines = [(" ", shortened(line)) for line in new[start : edit.new_start]]
        if len(removed) == len(added) == 1 and len(added[0]) > _LONG_TEXT:
            lines += [("~", excerpt) for excerpt in _changed_parts(removed[0], added[0])]
        else:
            lines += [("-", line) for line in removed] + [("+", line) for line in added]
        lines += [(" ", shortened(line)) for line in new[edit.new_end : shown_until]]
        yield from (f"{_INDENT}{sign} {line}" for sign, line in lines)


def _changed_parts(old: str, new: str) -> Iterator[str]:
    """`old → new`. For long texts, one excerpt around each place in which they differ."""
    if max(len(old), len(new)) <= _LONG_TEXT:
        yield f"{old} → {new}"
        return
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    old_at, new_at = ([0, *accumulate(map(len, words))] for words in (old_words, new_words))
    places: list[TextEdit] = []
    for a, b, c, d in edits(old_words, new_words):
        place = narrowed(old, new, TextEdit(old_at[a], old_at[b], new_at[c], new_at[d]))
        if places and place.old_start - places[-1].old_end <= 2 * _CONTEXT_CHARACTERS:
            earlier = places.pop()
            place = place._replace(old_start=earlier.old_start, new_start=earlier.new_start)
        places.append(place)
    for old_start, old_end, new_start, new_end in places:
        yield f"{_excerpt(old, old_start, old_end)} → {_excerpt(new, new_start, new_end)}"


def _excerpt(text: str, start: int, end: int) -> str:
    start, end = max(start - _CONTEXT_CHARACTERS, 0), end + _CONTEXT_CHARACTERS
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
