"""Which redaction rules apply to a resource."""

import re
from contextlib import suppress
from posixpath import normpath
from typing import Final
from urllib.parse import quote

from sidecar.audit.request_info import RequestInfo, UnparsableRequest, is_proxied, parse_request
from sidecar.redaction.model import Action, PathRule, Redaction, ResourceRule, Scope
from sidecar.redaction.paths import place_of
from sidecar.support.cache import Cache

SECRET_FIELDS: Final = ("data", "stringdata")

# A path starts at the object, wherever a response holds it.
_HOLDERS: Final = ((), ("items",), ("rows", "object"))
_ANCHOR: Final = re.compile(r"(?<!\[)\^|\$|\\[AZz]")
_LONGEST_NAME: Final = 254
# Clusternet puts the scheme and the host of the cluster before the path.
_PROXIED_PATH: Final = re.compile(r"/proxy(?:/[^/]++){0,2}?(/apis?/.*)")

# A group, a resource and a subresource.
_Resource = tuple[str, str, str]


def scope_of(redaction: Redaction, info: RequestInfo) -> Scope:
    """A request through a proxy also gets the rules of the resource that it names behind it."""
    resources: tuple[_Resource, ...] = (_resource_of(info),)
    if is_proxied(info) and (inner := _PROXIED_PATH.search(info.path)):
        with suppress(UnparsableRequest):
            resources += (_resource_of(parse_request("POST", quote(normpath(inner[1])))),)
    return _SCOPES.get((redaction, resources))


def _resource_of(info: RequestInfo) -> _Resource:
    # Callers choose these words, so long ones are kept out of the cache. No real name is that long.
    return info.api_group[:_LONGEST_NAME], info.resource[-_LONGEST_NAME:], info.subresource[:_LONGEST_NAME]


def _select(key: tuple[Redaction, tuple[_Resource, ...]]) -> Scope:
    redaction, resources = key
    rules = tuple(rule for rule in redaction.rules if any(_applies(rule, each) for each in resources))
    return _COMBINED.get((rules, resources[-1][1].endswith("secrets")))


def _applies(rule: ResourceRule, to: _Resource) -> bool:
    group, resource, subresource = to
    names = {"*", resource, f"{resource}/{subresource}", f"*/{subresource}", f"{resource}/*"}
    return rule.group in ("*", group) and not rule.resources.isdisjoint(names)


def _combine(key: tuple[tuple[ResourceRule, ...], bool]) -> Scope:
    rules, holds_secrets = key
    paths = [path for rule in rules for path in rule.paths]
    if holds_secrets:
        paths += [PathRule((field,), Action.REDACT, rank=-1) for field in SECRET_FIELDS]
    redacted = [path.steps for path in paths if path.action is Action.REDACT]
    # A Table's columns may spell a key in their own way.
    words = {b'"table"', *map(_last_word, redacted)} if redacted else set()
    patterns = tuple(pattern for rule in rules for pattern in rule.patterns)
    return Scope(
        root=place_of(
            PathRule(holder + path.steps, path.action, path.rank) for path in paths for holder in _HOLDERS
        ),
        last_keys=frozenset(steps[-1] for steps in redacted),
        path_words=tuple(sorted(words)),
        patterns=patterns,
        anchored=any(_ANCHOR.search(pattern) for pattern in patterns),
        url_segments=frozenset(number for rule in rules for number in rule.url_segments),
    )


def _last_word(steps: tuple[str, ...]) -> bytes:
    """Other characters than letters and digits may be escaped, in more than one way."""
    words: list[str] = re.findall("[a-z0-9]+", " ".join(steps))
    return words[-1].encode() if words else b""


_SCOPES: Final[Cache[tuple[Redaction, tuple[_Resource, ...]], Scope]] = Cache(_select, capacity=1 << 16)
_COMBINED: Final[Cache[tuple[tuple[ResourceRule, ...], bool], Scope]] = Cache(_combine, capacity=1 << 14)
