"""Rules that no request can reach, found by trying the policy on the requests that each rule describes."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Final

from sidecar.audit.event import User
from sidecar.audit.policy import Policy
from sidecar.audit.policy_model import GroupResources, PolicyRule
from sidecar.audit.request_info import RequestInfo

# Stands in wherever a rule takes any value. Only another rule that takes any value will match it.
_OTHER: Final = "\0"
_MOST_TRIES: Final = 10_000

_RESOURCE_VERBS: Final = (
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "proxy",
)
_URL_VERBS: Final = ("get", "head", "post", "put", "patch", "delete", "options", "connect", "trace")


def unreachable_rules(policy: Policy) -> dict[int, list[int]]:
    """For each, the rules that take its requests first. There are none if it describes no request."""
    unreachable = {}
    for number, rule in enumerate(policy.rules):
        requests, shadowing = _requests(rule), set()
        for user, info in islice(requests, _MOST_TRIES):
            matching = policy.matching_rules(user, info)
            if number in matching:
                if matching[0] == number:
                    break
                shadowing.add(matching[0])
        else:
            if next(requests, None) is None:
                unreachable[number] = sorted(shadowing)
    return unreachable


def useless_values(rule: PolicyRule) -> Iterator[str]:
    """Says which of a rule's values match nothing. Most are habits from RBAC, which has more wildcards."""
    entries = rule.resources or []
    names = [name for entry in entries for name in entry.resource_names or ()]
    literal = {"verbs": rule.verbs, "users": rule.users, "userGroups": rule.user_groups}
    for key, values in (literal | {"namespaces": rule.namespaces, "resourceNames": names}).items():
        for value in values or ():
            if "*" in value:
                advice = "leave the key out to match everything" if value == "*" else "list each value"
                yield f"{key}: {value!r} is no wildcard; {advice}"
    known_verbs = _URL_VERBS * (not entries and not rule.namespaces) + _RESOURCE_VERBS * (
        not rule.non_resource_urls
    )
    for verb in rule.verbs or ():
        if verb not in known_verbs and "*" not in verb:
            yield f"verbs: no such request has the verb {verb!r}"
    for spelling in (spelling for entry in entries for spelling in entry.resources or ()):
        if not _can_be_resource(spelling):
            yield f"resources: {spelling!r} is not of the form carts, carts/status, carts/*, */status or *"


def _can_be_resource(spelling: str) -> bool:
    """A resource's name is in lower case, and at most one of its two parts is a star."""
    parts = spelling.split("/")
    is_plain = all(part == "*" or (part and "*" not in part) for part in parts)
    return is_plain and len(parts) <= 2 and spelling != "*/*" and parts[0] == parts[0].lower()


def _requests(rule: PolicyRule) -> Iterator[tuple[User, RequestInfo]]:
    for name, group, verb in product(*map(_possible, (rule.users, rule.user_groups, rule.verbs))):
        user = User(name, groups=(group,))
        if not rule.resources and not rule.namespaces and verb in (*_URL_VERBS, _OTHER):
            for url in rule.non_resource_urls or ["*"]:
                yield user, RequestInfo(is_resource=False, path=url.replace("*", _OTHER), verb=verb)
        if not rule.non_resource_urls and verb in (*_RESOURCE_VERBS, _OTHER):
            for namespace in _possible(rule.namespaces):
                yield from ((user, info) for info in _resource_requests(rule, verb, namespace))


def _resource_requests(rule: PolicyRule, verb: str, namespace: str) -> Iterator[RequestInfo]:
    for entry in rule.resources or [GroupResources("*")]:
        spellings = filter(_can_be_resource, entry.resources or ["*"])
        for spelling, name in product(spellings, _possible(entry.resource_names)):
            resource, _, subresource = ("*/*" if spelling == "*" else spelling).partition("/")
            if name != _OTHER and (verb == "deletecollection" or (verb == "create" and not subresource)):
                continue  # the URL of such a request has no name
            group, resource, subresource = (
                _OTHER if part == "*" else part for part in (entry.group or "", resource, subresource)
            )
            yield RequestInfo(
                is_resource=True,
                path="",
                verb=verb,
                api_group=group,
                namespace=namespace,
                resource=resource,
                subresource=subresource,
                name=name,
            )


def _possible(values: list[str] | None) -> list[str]:
    return [value for value in values if "*" not in value] if values else [_OTHER]
