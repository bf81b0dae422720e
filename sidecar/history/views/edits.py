"""Where two sequences of lines or words differ, in time that stays near linear.

difflib alone is quadratic. So, as in patience diff, the items that occur once on each side are matched first,
and difflib is given only the short stretches between them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Final, NamedTuple

_MOST_PAIRS: Final = 250_000


class TextEdit(NamedTuple):
    """`old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def edits(old: Sequence[str], new: Sequence[str]) -> Iterator[TextEdit]:
    old_start = new_start = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        yield from _edits_within(old, new, TextEdit(old_start, old_end, new_start, new_end))
        old_start, new_start = old_end + 1, new_end + 1


def narrowed(old: Sequence[str], new: Sequence[str], edit: TextEdit) -> TextEdit:
    """`edit` without what its two sides have in common at their start and their end."""
    old_start, old_end, new_start, new_end = edit
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    return TextEdit(old_start, old_end, new_start, new_end)


def _edits_within(old: Sequence[str], new: Sequence[str], stretch: TextEdit) -> Iterator[TextEdit]:
    old_start, old_end, new_start, new_end = stretch = narrowed(old, new, stretch)
    old_part, new_part = old[old_start:old_end], new[new_start:new_end]
    if 1 < len(old_part) * len(new_part) <= _MOST_PAIRS:
        for kind, a, b, c, d in SequenceMatcher(None, old_part, new_part).get_opcodes():
            if kind != "equal":
                yield narrowed(old, new, TextEdit(old_start + a, old_start + b, new_start + c, new_start + d))
    elif len(old_part) == len(new_part):
        for offset, (one, other) in enumerate(zip(old_part, new_part, strict=True)):
            if one != other:
                yield TextEdit(
                    old_start + offset, old_start + offset + 1, new_start + offset, new_start + offset + 1
                )
    else:
        yield stretch


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The longest chain of items that occur once on each side and in the same order, as pairs of indexes."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: index for index, item in enumerate(new) if in_new[item] == 1 == in_old[item]}
    ends: list[int] = []  # for each length, the lowest index in `new` at which such a chain ends
    # By index in `new`: the index in `old`, and the link before.
    links: dict[int, tuple[int, int | None]] = {}
    for old_index, item in enumerate(old):
        if (new_index := places.get(item)) is not None:
            length = bisect_left(ends, new_index)
            ends[length : length + 1] = [new_index]
            links[new_index] = old_index, ends[length - 1] if length else None
    chain = []
    link = ends[-1] if ends else None
    while link is not None:
        old_index, earlier = links[link]
        chain.append((old_index, link))
        link = earlier
    return chain[::-1]
