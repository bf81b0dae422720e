"""Which rule of an audit policy applies to a request (apiserver/pkg/audit/policy/checker.go).

Within this module, a set of rules is an integer with one bit for each rule. Each attribute of a request looks
up the set that it matches. The lowest bit in all of them is the first match, so a long policy is no slower.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final

from sidecar.audit.event import User
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy_model import GroupResources, PolicyRule
from sidecar.audit.request_info import RequestInfo


@dataclass(frozen=True)
class Decision:
    """What a policy asks to have recorded of one request."""

    level: Level
    omit_stages: frozenset[Stage] = frozenset()
    omit_managed_fields: bool = False


NOT_AUDITED: Final = Decision(Level.NONE)

# A pattern has one value for each of some attributes of a request. ANY in its place matches every value.
ANY: Final = None
_Pattern = tuple[str | None, ...]


class Policy:
    def __init__(
        self,
        rules: Sequence[PolicyRule],
        omit_stages: Iterable[Stage] = (),
        omit_managed_fields: bool = False,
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
        self._users = _index(_patterns(rule.users) for rule in rules)
        self._users.pop("", None)  # A request with no user matches no list of users.
        self._groups = _index(_patterns(rule.user_groups) for rule in rules)
        self._group_names = frozenset(self._groups)
        self._verbs = _index(_patterns(rule.verbs) for rule in rules)
        self._namespaces = _index(_patterns(rule.namespaces) for rule in rules)
        self._resources = _index(map(_resource_patterns, rules), depth=4)
        self._urls = _index(map(_url_patterns, rules))
        self._prefix_lengths = {len(url) - 1 for url in self._urls if url and url.endswith("*")}

    def decide(self, user: User, info: RequestInfo) -> Decision:
        rules = self._matching_set(user, info)
        return self._decisions[(rules & -rules).bit_length()]

    def matching_rules(self, user: User, info: RequestInfo) -> list[int]:
        """The index of every rule that matches, in order. The first one decides."""
        rules, indexes = self._matching_set(user, info), []
        while rules:
            indexes.append((rules & -rules).bit_length() - 1)
            rules &= rules - 1
        return indexes

    def _matching_set(self, user: User, info: RequestInfo) -> int:
        if info.is_resource:
            in_group = self._resources.get(info.api_group) or self._resources[ANY]
            in_resource = in_group.get(info.resource) or in_group[ANY]
            by_name = in_resource.get(info.subresource) or in_resource[ANY]
            rules: int = by_name.get(info.name) or by_name[ANY]
            rules &= self._namespaces.get(info.namespace) or self._namespaces[ANY]
        else:
            rules = self._urls.get(info.path) or self._urls[ANY]
            for length in self._prefix_lengths:
                rules |= self._urls.get(info.path[:length] + "*", 0)
        rules &= self._verbs.get(info.verb) or self._verbs[ANY]
        rules &= self._users.get(user.username) or self._users[ANY]

        for_groups = self._groups[ANY]
        if rules & for_groups != rules:
            for group in self._group_names.intersection(user.groups):
                for_groups |= self._groups[group]
            rules &= for_groups
        return rules


def _patterns(values: list[str] | None) -> list[_Pattern]:
    return [(value,) for value in values] if values else [(ANY,)]


def _url_patterns(rule: PolicyRule) -> list[_Pattern]:
    return [] if rule.resources or rule.namespaces else _patterns(rule.non_resource_urls)


def _resource_patterns(rule: PolicyRule) -> Iterator[_Pattern]:
    """As (group, resource, subresource, name)."""
    if rule.non_resource_urls:
        return
    for entry in rule.resources or [GroupResources("*")]:
        group = ANY if entry.group == "*" else entry.group or ""
        for spelling in entry.resources or ["*"]:
            for resource, subresource in _resource_and_subresource(spelling):
                for name in _patterns(entry.resource_names):
                    yield group, resource, subresource, *name


def _resource_and_subresource(spelling: str) -> Iterator[_Pattern]:
    """The patterns for one of `resources`. In Kubernetes, `*/*` is no wildcard and `carts/` is nothing."""
    resource, slash, subresource = spelling.partition("/")
    if spelling == "*":
        yield ANY, ANY
    elif subresource or not slash:
        yield resource, ANY if subresource == "*" else subresource
        if resource == "*":
            yield ANY, subresource


def _index(patterns_by_rule: Iterable[Iterable[_Pattern]], depth: int = 1) -> Any:
    """Dictionaries nested `depth` deep, from values to the rules they match. ANY is for all other values."""
    rules_by_pattern: defaultdict[_Pattern, int] = defaultdict(int)
    for number, patterns in enumerate(patterns_by_rule):
        for pattern in patterns:
            rules_by_pattern[pattern] |= 1 << number
    return _nest(rules_by_pattern, depth)


def _nest(rules_by_pattern: dict[_Pattern, int], depth: int) -> Any:
    if depth == 0:
        return rules_by_pattern.get((), 0)
    branches: dict[str | None, dict[_Pattern, int]] = {ANY: {}}
    for pattern, rules in rules_by_pattern.items():
        branches.setdefault(pattern[0], {})[pattern[1:]] = rules
    for branch in branches.values():
        for rest, rules in branches[ANY].items():
            branch[rest] = branch.get(rest, 0) | rules
    return {value: _nest(branch, depth - 1) for value, branch in branches.items()}
