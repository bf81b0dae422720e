"""What can be said of the redacted values in two states: which changed, and which only came to light."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, Final, NamedTuple

import msgspec

from sidecar.audit.fingerprint_model import MARKER, Fingerprints
from sidecar.audit.object_paths import spell_path
from sidecar.history.objects.changes import item_steps, key_step
from sidecar.history.objects.model import Change, ObjectState

_MARKER: Final = MARKER.encode()
_NO_FINGERPRINTS: Final = Fingerprints("", {})
_DEEPEST: Final = 64
_PATHS_NAMED: Final = 5


class _Redacted(NamedTuple):
    text: str
    steps: tuple[str | int, ...]
    # Of the lists above it whose items have no names. If one changes, the value may have moved.
    list_lengths: tuple[int, ...]


def compare_secrets(
    before: ObjectState, after: ObjectState, old: dict[str, Any], new: dict[str, Any]
) -> tuple[list[Change], list[str]]:
    """The changes that only fingerprints show, and notes. `old` and `new` are the states' contents."""
    if _MARKER not in before.body or _MARKER not in after.body:
        return [], []
    old_prints, new_prints = _fingerprints(before), _fingerprints(after)
    earlier = dict(_redacted_values(old))
    changed, notes = [], []
    unknown: dict[str, list[str]] = {}
    for path, value in _redacted_values(new):
        if not (was := earlier.get(path)):
            continue
        old_print = old_prints.values.get(spell_path(was.steps))
        new_print = new_prints.values.get(spell_path(value.steps))
        if not old_print or not new_print:
            unknown.setdefault("a fingerprint is missing", []).append(path)
        elif old_prints.key != new_prints.key:
            unknown.setdefault("the fingerprints were made with different keys", []).append(path)
        elif old_print == new_print:
            continue
        elif was.list_lengths != value.list_lengths:
            unknown.setdefault("its list was rearranged", []).append(path)
        elif was.text == value.text:
            changed.append(Change(path, was.text, value.text))
        else:
            notes.append(f"what is redacted in {path} changed too")
    notes += [f"cannot tell whether {list_paths(paths)} changed: {why}" for why, paths in unknown.items()]
    return changed, notes


def formerly_hidden(found: list[Change], before: ObjectState) -> list[Change]:
    """The changes that may be none, because they show what the earlier state hid: a value, or its key."""
    if _MARKER not in before.body:
        return []
    # A key or an item's name that holds the marker is always spelled in brackets.
    parents = [
        change.path.partition(MARKER)[0].rpartition("[")[0]
        for change in found
        if change.is_removal and MARKER in change.path
    ]
    parent = commonprefix(parents)  # noqa: RUF071 - these are no file paths
    return [
        change
        for change in found
        if (parents and change.path.startswith(parent)) or _may_be_revealed(change, before.hides_content)
    ]


def _may_be_revealed(change: Change, hides_content: bool) -> bool:
    if change.is_removal or change.before == change.after:
        return False
    hidden_before, hidden_after = (repr(value).count(MARKER) for value in (change.before, change.after))
    return hidden_before > (0 if hides_content else hidden_after)


def list_paths(paths: list[str]) -> str:
    more = len(paths) - _PATHS_NAMED
    return ", ".join(paths[:_PATHS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _fingerprints(state: ObjectState) -> Fingerprints:
    try:
        return msgspec.json.decode(state.fingerprints, type=Fingerprints)
    except (ValueError, RecursionError):
        return _NO_FINGERPRINTS


def _redacted_values(
    value: Any, path: str = "", steps: tuple[str | int, ...] = (), lengths: tuple[int, ...] = ()
) -> Iterator[tuple[str, _Redacted]]:
    """Each text that holds the marker, by its path as a diff writes it."""
    if isinstance(value, str):
        if MARKER in value:
            yield path.removeprefix("."), _Redacted(value, steps, lengths)
    elif len(steps) == _DEEPEST:
        return
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _redacted_values(member, path + key_step(key), (*steps, key), lengths)
    elif isinstance(value, list):
        for index, step in enumerate(item_steps(value)):
            inner_lengths = lengths if "=" in step else (*lengths, len(value))
            yield from _redacted_values(value[index], path + step, (*steps, index), inner_lengths)
