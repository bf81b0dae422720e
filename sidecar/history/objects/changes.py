"""The difference between two JSON values, as the paths at which they differ."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Final

import msgspec
from msgspec import UNSET

from sidecar.audit.object_paths import spell_step
from sidecar.history.objects.model import Change
from sidecar.support.cache import Cache

# Every change repeats its path, so without these a small body could ask for a huge diff.
DEEPEST: Final = 24
_LONGEST_KEY: Final = 320

# The members by which the items of a list are told apart, if each has its own.
_ITEM_NAMES: Final = ("name", "key", "type")

_encode: Final = msgspec.json.Encoder().encode
_canonical: Final = msgspec.json.Encoder(order="sorted").encode


def changes(before: Any, after: Any, path: str = "") -> list[Change]:
    """UNSET stands for a value that is absent."""
    found: list[Change] = []
    if not _is_same(before, after):
        _collect(before, after, path, 0, found)
    for change in found:
        change.path = change.path.removeprefix(".")
    return found


def _collect(before: Any, after: Any, path: str, depth: int, found: list[Change]) -> None:
    """For two values that differ."""
    if before is UNSET:
        _add_leaves(after, path, depth, found)
    elif after is UNSET:
        removed: list[Change] = []
        _add_leaves(before, path, depth, removed)
        found += [Change(each.path, each.after) for each in removed]
    elif isinstance(before, dict) and isinstance(after, dict) and depth < DEEPEST:
        for key in before | after:
            one, other = before.get(key, UNSET), after.get(key, UNSET)
            if not _is_same(one, other):
                _collect(one, other, path + key_step(key), depth + 1, found)
    elif isinstance(before, list) and isinstance(after, list) and depth < DEEPEST:
        for step, one, other in _differing_items(before, after):
            _collect(one, other, path + step, depth + 1, found)
    else:
        found.append(Change(path, before, after))


def _add_leaves(value: Any, path: str, depth: int, found: list[Change]) -> None:
    """Adds each part of a new value. A list of plain values stays whole."""
    if isinstance(value, dict) and value and depth < DEEPEST:
        for key, member in value.items():
            if isinstance(member, (dict, list)):
                _add_leaves(member, path + key_step(key), depth + 1, found)
            else:  # a leaf, as most members are
                found.append(Change(path + key_step(key), UNSET, member))
    elif isinstance(value, list) and depth < DEEPEST and any(isinstance(item, dict) for item in value):
        for step, item in zip(item_steps(value), value, strict=True):
            _add_leaves(item, path + step, depth + 1, found)
    else:
        found.append(Change(path, UNSET, value))


def _is_same(one: Any, other: Any) -> bool:
    """Python alone finds 1 equal to true."""
    if one != other:
        return False
    if one is other or isinstance(one, str):
        return True
    # Keys are seldom in another order, so they are sorted only if the texts differ.
    return _encode(one) == _encode(other) or _canonical(one) == _canonical(other)


def _differing_items(before: list[Any], after: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    for key in _ITEM_NAMES:
        old, new = _by_key(before, key), _by_key(after, key)
        if old is None or new is None:
            continue
        if [name for name in old if name in new] == [name for name in new if name in old]:  # none has moved
            for name in old | new:
                if not _is_same(one := old.get(name, UNSET), other := new.get(name, UNSET)):
                    yield _clip(f"[{key}={name}]"), one, other
            return

    # Without the common end, one insertion would show as a change to everything after it.
    end = 0
    for one, other in zip(reversed(before), reversed(after), strict=False):
        if not _is_same(one, other):
            break
        end += 1
    pairs = zip_longest(before[: len(before) - end], after[: len(after) - end], fillvalue=UNSET)
    for index, (one, other) in enumerate(pairs):
        if not _is_same(one, other):
            yield spell_step(index), one, other


def item_steps(items: list[Any]) -> list[str]:
    """How each item of a list is written in a path: `[name=web]` if they have names, or else `[0]`."""
    for key in _ITEM_NAMES:
        if named := _by_key(items, key):
            return [_clip(f"[{key}={name}]") for name in named]
    return [spell_step(index) for index in range(len(items))]


def _by_key(items: list[Any], key: str) -> dict[str, Any] | None:
    """None unless each item has a text of its own under `key`."""
    named: dict[str, Any] = {}
    for item in items:
        name = item.get(key) if isinstance(item, dict) else None
        if not isinstance(name, str) or name in named:
            return None
        named[name] = item
    return named


def _clip(step: str) -> str:
    return step if len(step) <= _LONGEST_KEY else step[:_LONGEST_KEY] + "…"


key_step: Final = Cache[str, str](lambda key: _clip(spell_step(key))).get
