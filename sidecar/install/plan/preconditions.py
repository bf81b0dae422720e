"""What a plan assumes of its pod, as data that every form renders.

A component and an admission policy are written once, and then meet pods that have changed. On a pod that
fails a precondition the component fails the build, and the policy does not match.

Paths are those of edits.py. Patterns match a whole value, in the syntax that Python and Go share.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sidecar.install.model import FieldPath, Item, Json, value_at
from sidecar.install.plan.edits import Append, Edit, Remove

EACH = "*"  # a step to every item of a list
ALL_CONTAINERS = ("spec", ("containers", "initContainers"), EACH)

PathPattern = tuple[str | int | Item | tuple[str, ...], ...]  # a tuple among the steps is a choice of keys


@dataclass(frozen=True)
class Equals:
    """The map that holds the field exists, and the field has this scalar value, or for None has none."""

    complaint: str
    path: FieldPath
    value: str | int | None


@dataclass(frozen=True)
class Matches:
    """Whether at least `times` scalars at the path match is as `expected`. Only one list can be counted."""

    complaint: str
    path: PathPattern
    pattern: str = ".*"
    expected: bool = True
    times: int = 1


@dataclass(frozen=True)
class HasWords:
    """A list of strings holds these, one after the other."""

    complaint: str
    path: FieldPath
    words: list[str]


Precondition = Equals | Matches | HasWords


def lacks(complaint: str, path: PathPattern, pattern: str = ".*") -> Matches:
    return Matches(complaint, path, pattern, expected=False)


def no_further(complaint: str, pod: Json, path: PathPattern, pattern: str = ".*") -> Matches:
    """No more values match than in `pod`."""
    return Matches(complaint, path, pattern, expected=False, times=_count(pod, path, pattern) + 1)


def unchanged(complaint: str, pod: Json, path: FieldPath) -> Precondition:
    """The scalar is as in `pod`. If it is absent there, the maps on the way may be absent too."""
    value = value_at(pod, path)
    return lacks(complaint, path) if value is None else Equals(complaint, path, value)


def implied_by(edits: Iterable[Edit], pod: Json) -> Iterator[Precondition]:
    """A JSON patch removes by position, and must know whether a list exists in order to add to it."""
    for edit in edits:
        if isinstance(edit, Remove) and isinstance(edit.value, str):
            yield Equals(f"the server's {edit.path[3]} have moved", edit.path, edit.value)
        elif isinstance(edit, Append):
            key = list(edit.value[0])[:1] if isinstance(edit.value[0], dict) else []
            has_items = bool(value_at(pod, edit.path))
            complaint = f"the pod has {'no ' if has_items else ''}{edit.path[-1]}"
            yield Matches(complaint, (*edit.path, EACH, *key), expected=has_items)


def first_failure(preconditions: Iterable[Precondition], pod: Json) -> str:
    """The complaint of the first that does not hold, or nothing."""
    return next((each.complaint for each in preconditions if not _holds(each, pod)), "")


def _holds(precondition: Precondition, pod: Json) -> bool:
    match precondition:
        case Equals(_, path, value):
            return value_at(pod, path[:-1]) is not None and value_at(pod, path) == value
        case Matches(_, steps, pattern, expected, times):
            return (_count(pod, steps, pattern) >= times) == expected
        case HasWords(_, path, words):
            present = value_at(pod, path) or []
            return any(present[start : start + len(words)] == words for start in range(len(present)))


def _count(pod: Json, path: PathPattern, pattern: str) -> int:
    found: list[Any] = [pod]
    for step in path:
        if step == EACH:
            found = [item for each in found for item in each or []]
        else:
            keys = step if isinstance(step, tuple) else [step]
            found = [value_at(each, (key,)) for each in found for key in keys]
    texts = (str(each).lower() if isinstance(each, bool) else str(each) for each in found if each is not None)
    return sum(bool(re.fullmatch(pattern, text, re.DOTALL)) for text in texts)
