"""Which rule of an audit policy applies to a request (apiserver/pkg/audit/policy/checker.go).

A set of rules is an integer with one bit per rule. Each attribute of a request looks up the rules that
admit it, and the lowest bit common to all is the first match, so a long policy costs what a short one does.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, field

from sidecar.audit.event import Level, Stage, User
from sidecar.audit.request_info import RequestInfo


class Decision(Struct, frozen=True):
    level: Level
    omit_stages: frozenset[Stage] = frozenset()
    omit_managed_fields: bool = False


NOT_AUDITED = Decision(Level.NONE)


class GroupResources(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    group: str | None = None
    resources: list[str] | None = None
    resource_names: list[str] | None = None


class Rule(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """A rule as its file spells it. As in Go, a key that is null or empty is one that is absent."""

    level: Level
    users: list[str] | None = None
    user_groups: list[str] | None = None
    verbs: list[str] | None = None
    namespaces: list[str] | None = None
    resources: list[GroupResources] | None = None
    non_resource_urls: list[str] | None = field(name="nonResourceURLs", default=None)
    omit_stages: list[Stage] | None = None
    omit_managed_fields: bool | None = None


# One value for each of some attributes, and the rules that ask for those values.
ANY = None
_Pattern = tuple[str | None, ...]


class Policy:
    def __init__(
        self, rules: Sequence[Rule], omit_stages: Iterable[Stage] = (), omit_managed_fields: bool = False
    ) -> None:
        self.rules = rules
        everywhere = frozenset(omit_stages)
        self._decisions = [NOT_AUDITED] + [
            Decision(
                rule.level,
                everywhere.union(rule.omit_stages or ()),
                omit_managed_fields if rule.omit_managed_fields is None else rule.omit_managed_fields,
            )
            for rule in rules
        ]
        self._users = _index(_each(rule.users) for rule in rules)
        self._users.pop("", None)  # A request with no user matches no list of users.
        self._groups = _index(_each(rule.user_groups) for rule in rules)
        self._group_names = frozenset(self._groups)
        self._verbs = _index(_each(rule.verbs) for rule in rules)
        self._namespaces = _index(_each(rule.namespaces) for rule in rules)
        self._resources = _index(map(_resource_patterns, rules), depth=4)
        self._urls = _index(map(_url_patterns, rules))
        self._prefix_lengths = {len(url) - 1 for url in self._urls if url and url.endswith("*")}

    def decide(self, user: User, info: RequestInfo) -> Decision:
        rules = self.matching(user, info)
        return self._decisions[(rules & -rules).bit_length()]

    def matching(self, user: User, info: RequestInfo) -> int:
        """Every rule that matches, not only the first: bit n stands for `rules[n]`."""
        if info.is_resource:
            level = self._resources
            level = level.get(info.api_group) or level[ANY]
            level = level.get(info.resource) or level[ANY]
            level = level.get(info.subresource) or level[ANY]
            rules: int = level.get(info.name) or level[ANY]
            rules &= self._namespaces.get(info.namespace) or self._namespaces[ANY]
        else:
            rules = self._urls.get(info.path) or self._urls[ANY]
            for length in self._prefix_lengths:
                rules |= self._urls.get(info.path[:length] + "*", 0)
        rules &= self._verbs.get(info.verb) or self._verbs[ANY]
        rules &= self._users.get(user.username) or self._users[ANY]

        admitting = self._groups[ANY]
        if rules & admitting != rules:
            for group in self._group_names.intersection(user.groups):
                admitting |= self._groups[group]
            rules &= admitting
        return rules


def _each(values: list[str] | None) -> list[_Pattern]:
    return [(value,) for value in values] if values else [(ANY,)]


def _url_patterns(rule: Rule) -> list[_Pattern]:
    return [] if rule.resources or rule.namespaces else _each(rule.non_resource_urls)


def _resource_patterns(rule: Rule) -> Iterator[_Pattern]:
    """As (group, resource, subresource, name)."""
    if rule.non_resource_urls:
        return
    for entry in rule.resources or [GroupResources("*")]:
        group = ANY if entry.group == "*" else entry.group or ""
        for spelling in entry.resources or ["*"]:
            for resource, subresource in _meanings(spelling):
                for name in _each(entry.resource_names):
                    yield group, resource, subresource, *name


def _meanings(spelling: str) -> Iterator[_Pattern]:
    """One star at a time is a wildcard: to Kubernetes `*/*` is not everything, and `carts/` is nothing."""
    resource, slash, subresource = spelling.partition("/")
    if spelling == "*":
        yield ANY, ANY
    elif subresource or not slash:
        yield resource, ANY if subresource == "*" else subresource
        if resource == "*":
            yield ANY, subresource


def _index(patterns_by_rule: Iterable[Iterable[_Pattern]], depth: int = 1) -> Any:
    """Dictionaries nested `depth` deep, from values to the rules they admit. ANY serves all other values."""
    askers: defaultdict[_Pattern, int] = defaultdict(int)
    for number, patterns in enumerate(patterns_by_rule):
        for pattern in patterns:
            askers[pattern] |= 1 << number
    return _nest(askers, depth)


def _nest(askers: dict[_Pattern, int], depth: int) -> Any:
    if depth == 0:
        return askers.get((), 0)
    branches: dict[str | None, dict[_Pattern, int]] = {ANY: {}}
    for pattern, rules in askers.items():
        branches.setdefault(pattern[0], {})[pattern[1:]] = rules
    for branch in branches.values():
        for rest, rules in branches[ANY].items():
            branch[rest] = branch.get(rest, 0) | rules
    return {value: _nest(branch, depth - 1) for value, branch in branches.items()}
