"""Reads the operator's redaction file, and the built-in one in the same syntax."""

import re
from pkgutil import get_data  # importlib.resources would cost every sidecar half a MiB
from typing import Final

from sidecar.audit.list_options import is_dns_subdomain
from sidecar.config.parsing import parse_config
from sidecar.redaction.clues import scanner_of
from sidecar.redaction.model import (
    Action,
    PathRule,
    Redaction,
    RedactionFile,
    RedactOrKeep,
    ResourceRule,
    WrittenRule,
)
from sidecar.redaction.paths import parse_path
from sidecar.support.errors import ConfigError


def parse_redaction(data: bytes, source: str) -> Redaction:
    return _add_file(DEFAULT_REDACTION.rules, data, source)


def _add_file(earlier: tuple[ResourceRule, ...], data: bytes, source: str) -> Redaction:
    file = parse_config(data, source, RedactionFile)
    rules = list(earlier)
    for number, rule in enumerate(file.rules or []):
        try:
            rules.append(_checked(rule, rank=2 * len(rules)))
        except ValueError as mistake:
            raise ConfigError(f"{source}: rules[{number}]{mistake}") from None
    parameters = file.query_parameters or RedactOrKeep()
    return Redaction(
        rules=tuple(rules),
        redacted_parameters=frozenset(name.lower() for name in parameters.redact or []),
        kept_parameters=frozenset(name.lower() for name in parameters.keep or []),
    )


def _checked(rule: WrittenRule, rank: int) -> ResourceRule:
    _check_selectors(rule)
    if not (rule.redact or rule.keep or rule.patterns or rule.url_segments):
        raise ValueError(": a rule needs paths under redact or keep, or patterns, or urlSegments")
    for index, pattern in enumerate(rule.patterns or []):
        try:
            _check_pattern(pattern)
        except ValueError as complaint:
            raise ValueError(f".patterns[{index}]: {pattern!r}: {complaint}") from None
    if any(number < 1 for number in rule.url_segments or []):
        raise ValueError(".urlSegments: the first segment after the subresource is number 1")
    return ResourceRule(
        group=rule.group,
        resources=frozenset(rule.resources or ["*"]),
        paths=(*_paths(rule.redact, Action.REDACT, rank), *_paths(rule.keep, Action.KEEP, rank + 1)),
        patterns=tuple(rule.patterns or []),
        url_segments=frozenset(rule.url_segments or []),
    )


def _check_pattern(pattern: str) -> None:
    """A pattern that cannot match as it was meant would silently leave its secrets in the log."""
    if pattern.endswith(("\n", "\r")):
        raise ValueError(r"it ends with a line break; write |- in place of |, or \n to match one")
    if re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f\x85\u2028\u2029]", pattern):
        raise ValueError(
            r"it holds a control character, as YAML makes of \b in double quotes; use single quotes"
        )
    if re.fullmatch(r"/.+/[gimsux]{0,3}", pattern, re.DOTALL):
        raise ValueError("leave out the slashes around it, or write [/] to match a slash")
    if re.search(r"(?<!\\)\\\\[bdsw]", pattern, re.IGNORECASE):
        raise ValueError(
            r"only double quotes make one backslash of two; write one, or [\\] to match a backslash"
        )
    scanner_of((pattern,))


def _check_selectors(rule: WrittenRule) -> None:
    """A rule that can match no request would silently leave its secrets in the log."""
    if rule.group not in ("", "*") and not is_dns_subdomain(rule.group):
        raise ValueError(
            f".group: {rule.group!r} is not an API group, which is a lower-case DNS name with no version"
        )
    for number, resource in enumerate(rule.resources or []):
        if not all(re.fullmatch(r"\*|[a-z0-9-]+", part) for part in resource.split("/", 1)):
            raise ValueError(
                f".resources[{number}]: {resource!r} is not a resource, which is the lower-case plural"
                " that its URL has"
            )


def _paths(written: list[str] | None, action: Action, rank: int) -> list[PathRule]:
    paths = []
    for index, path in enumerate(written or []):
        try:
            paths.append(PathRule(parse_path(path), action, rank))
        except ValueError as advice:
            raise ValueError(f".{action.value}[{index}]: {path!r}: {advice}") from None
    return paths


DEFAULT_REDACTION: Final = _add_file(
    (), get_data("sidecar.redaction", "built-in.yaml") or b"", "built-in.yaml"
)
