"""Regular expressions over YAML as kustomize writes it: block style, sorted keys, and lists not indented.

There, the keys at depth N begin after 2N spaces or dashes, so a pattern can follow a path exactly.
"""

import re
from collections.abc import Iterator

from sidecar.install.model import Container, PodSpec
from sidecar.install.plan import sizing
from sidecar.install.plan.preconditions import EACH, PathPattern

NOT_NULL = "|[^n ].*|n[^u].*"  # a map or a list has nothing after its key

_QUOTE = """["']?"""
# How YAML may write these in a string: folded, doubled or after a backslash.
_ESCAPED = {" ": r"\s+", "'": "''?", '"': r'\x{5c}?"', "\\": r"\x{5c}+"}


def matching(path: PathPattern, pattern: str, times: int = 1) -> str:
    """At least `times` scalars at the path match the pattern."""
    if pattern.startswith(".*") and pattern != ".*":  # which may pass over the lines of a block scalar
        pattern = rf"(?:.*\n+ {{{2 * _depth(path)}}})*{pattern}"
    way = [*_way_to(path), f"{_QUOTE}(?:{pattern}){_QUOTE}$"]
    if times == 1:
        return "".join(way)
    list_depth = _depth(path[: path.index(EACH)])
    return f"{''.join(way[:list_depth])}(?:{''.join(way[list_depth:])}){{{times}}}"


def having_words(path: PathPattern, words: list[str]) -> str:
    """The list at the path holds these strings, one after the other."""
    next_item = rf"\n {{{2 * _depth(path) - 2}}}- "
    return "".join(_way_to((*path, EACH))) + next_item.join(f"{_QUOTE}{_literal(w)}{_QUOTE}$" for w in words)


def at_least(number: int) -> str:
    """The whole numbers from `number` up."""
    digits = str(number)
    greater = [
        f"{digits[:i]}[{int(digit) + 1}-9]" + r"\d" * (len(digits) - i - 1)
        for i, digit in enumerate(digits)
        if digit != "9"
    ]
    return "(" + "|".join([digits, *greater, rf"\d{{{len(digits) + 1},}}"]) + ")"


def guaranteed(planned: PodSpec) -> str:
    """A pod is Guaranteed, as far as a pattern can tell, which cannot compare requests with limits.

    Each container either has limits and no requests, or the very values that the plan found to be equal.
    """
    limits_alone = _amounts("limits", dict.fromkeys(sizing.QOS_RESOURCES, r"\S+")) + _amounts("requests", {})
    equal = [c for c in planned.all_containers if sizing.is_guaranteed([c])]
    resources = "|".join([limits_alone, *map(_same_resources, equal)])
    other_fields = r"(?:\n+ {4}.*)*"
    container = rf"\n {{2}}- .*{other_fields}\n {{4}}resources:(?:{resources})(?:\n {{4}}\S.*{other_fields})?"
    pattern = rf"^ {{2}}containers:(?:{container})+"
    if planned.init_containers:
        pattern += rf"\n(?: {{2}}\w.*\n(?:.*\n)*)? {{2}}initContainers:(?:{container})+"
    return pattern + r"(?:\n {2}\w|\z)"  # the list ends there


def _same_resources(container: Container) -> str:
    pattern = ""
    for kind, given in [("limits", container.resources.limits), ("requests", container.resources.requests)]:
        names = given.keys() & sizing.QOS_RESOURCES
        pattern += _amounts(kind, {name: _literal(str(given[name]).removesuffix(".0")) for name in names})
    return pattern


def _amounts(kind: str, patterns: dict[str, str]) -> str:
    """A container's limits or requests, with these amounts of cpu and memory and any of other resources."""
    others = r"(?:\n {8}[^cm].*)*"
    lines = (rf"\n {{8}}{name}: {_QUOTE}{patterns[name]}{_QUOTE}{others}" for name in sorted(patterns))
    return rf"(?:\n {{6}}{kind}:.*{others}{''.join(lines)})" + ("" if patterns else "?")


def _way_to(path: PathPattern) -> Iterator[str]:
    """For each key, the lines of its parent's block up to it. The last part ends where the value begins."""

    def lines_within(depth: int) -> str:
        return rf"(?:\n+[ -]{{{2 * depth}}}.*)*\n+"

    keys = [step if isinstance(step, tuple) else (str(step),) for step in path if step != EACH]
    for depth, names in enumerate(keys):
        start = f"{lines_within(depth)}[ -]{{{2 * depth}}}" if depth else "^"
        yield f"{start}(?:{'|'.join(map(_literal, names))}):"
    yield f"{lines_within(len(keys))} {{{2 * len(keys) - 2}}}- " if path[-1] == EACH else " ?"


def _depth(path: PathPattern) -> int:
    return sum(step != EACH for step in path)


def _literal(text: str) -> str:
    """In hexadecimal, punctuation means nothing to a pattern or to kustomize's path syntax."""
    return re.sub(r"[^-\w=/,:]", lambda match: _ESCAPED.get(match[0], rf"\x{{{ord(match[0]):x}}}"), text)
