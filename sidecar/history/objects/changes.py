"""The difference between two JSON values, as the paths at which they differ."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Final

import msgspec
from msgspec import UNSET, Struct

from sidecar.audit.object_paths import spell_step
from sidecar.support.cache import Cache

# Every change repeats its path, so without these a small body could ask for a huge diff.
DEEPEST: Final = 24
_LONGEST_KEY: Final = 320

# The members by which the items of a list are told apart, if each has its own.
_ITEM_NAMES: Final = ("name", "key", "type")

_canonical: Final = msgspec.json.Encoder(order="sorted").encode


class Change(Struct, omit_defaults=True, gc=False):
    path: str
    before: Any = UNSET
    after: Any = UNSET

    @property
    def is_removal(self) -> bool:
        return self.after is UNSET


def changes(before: Any, after: Any, path: str = "") -> list[Change]:
    """UNSET stands for a value that is absent."""
    found: list[Change] = []
    _collect(before, after, path, 0, found)
    return found


def _collect(before: Any, after: Any, path: str, depth: int, found: list[Change]) -> None:
    if before == after and _same_types(before, after):
        return
    kind = type(after if before is UNSET else before)
    is_alike = after is UNSET or type(after) is kind
    count = len(found)
    if kind is dict and is_alike and depth < DEEPEST:
        old, new = before or {}, after or {}
        for key in old | new:
            one, other = old.get(key, UNSET), new.get(key, UNSET)
            _collect(one, other, path + key_step(key), depth + 1, found)
    elif kind is list and is_alike and depth < DEEPEST and not _is_best_whole(before, after):
        for step, one, other in _paired_items(before or [], after or []):
            _collect(one, other, path + step, depth + 1, found)
    if len(found) == count:
        found.append(Change(path.removeprefix("."), before, after))


def _same_types(one: Any, other: Any) -> bool:
    """For values that Python finds equal, as it does 1 and true."""
    return type(one) is str or _canonical(one) == _canonical(other)


def _is_best_whole(before: Any, after: Any) -> bool:
    """Whether a list of plain values was added or removed."""
    return (before is UNSET or after is UNSET) and dict not in map(type, before or after or ())


def _paired_items(before: list[Any], after: list[Any]) -> Iterator[tuple[str, Any, Any]]:
    for key in _ITEM_NAMES:
        old, new = _by_key(before, key), _by_key(after, key)
        if old is None or new is None:
            continue
        if [name for name in old if name in new] == [name for name in new if name in old]:
            for name in old | new:
                yield _clip(f"[{key}={name}]"), old.get(name, UNSET), new.get(name, UNSET)
            return

    # Without the common end, one insertion would show as a change to everything after it.
    end = 0
    for one, other in zip(reversed(before), reversed(after), strict=False):
        if one != other or not _same_types(one, other):
            break
        end += 1
    pairs = zip_longest(before[: len(before) - end], after[: len(after) - end], fillvalue=UNSET)
    for index, (one, other) in enumerate(pairs):
        yield spell_step(index), one, other


def item_steps(items: list[Any]) -> list[str]:
    """How each item of a list is written in a path: `[name=web]` if they have names, or else `[0]`."""
    for key in _ITEM_NAMES:
        if named := _by_key(items, key):
            return [_clip(f"[{key}={name}]") for name in named]
    return [spell_step(index) for index in range(len(items))]


def _by_key(items: list[Any], key: str) -> dict[str, Any] | None:
    named = {item[key]: item for item in items if isinstance(item, dict) and isinstance(item.get(key), str)}
    return named if len(named) == len(items) else None


def _clip(step: str) -> str:
    return step if len(step) <= _LONGEST_KEY else step[:_LONGEST_KEY] + "…"


def _spell_key(key: str) -> str:
    return _clip(spell_step(key))


key_step: Final = Cache(_spell_key).get
