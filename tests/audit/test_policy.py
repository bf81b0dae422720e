import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.audit.event import User
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision, Policy
from sidecar.audit.policy_model import GroupResources, PolicyRule
from sidecar.audit.request_info import RequestInfo, parse_request

ANA = User("ana", groups=("clerks",))


@pytest.mark.parametrize(
    ("spelling", "matched"),
    [
        ("*", ["carts/x", "carts/x/status", "tills/x/status"]),
        ("carts", ["carts/x"]),
        ("carts/status", ["carts/x/status"]),
        ("carts/*", ["carts/x", "carts/x/status"]),
        ("*/status", ["carts/x/status", "tills/x/status"]),
        ("*/*", []),
        ("carts/", []),
    ],
)
def test_resource_spellings(spelling, matched):
    policy = Policy([PolicyRule(Level.METADATA, resources=[GroupResources("g", [spelling])])])
    paths = ["carts/x", "carts/x/status", "tills/x/status"]
    assert [
        path for path in paths if policy.matching_rules(ANA, parse_request("GET", f"/apis/g/v1/{path}"))
    ] == matched


def test_a_rule_adds_to_the_omitted_stages_and_overrides_managed_fields():
    policy = Policy(
        [
            PolicyRule(Level.REQUEST, verbs=["get"], omit_stages=[Stage.PANIC], omit_managed_fields=False),
            PolicyRule(Level.METADATA),
        ],
        omit_stages=[Stage.REQUEST_RECEIVED],
        omit_managed_fields=True,
    )
    get, post = (policy.decide(ANA, parse_request(method, "/")) for method in ("GET", "POST"))
    assert get == Decision(Level.REQUEST, frozenset({Stage.REQUEST_RECEIVED, Stage.PANIC}), False)
    assert post == Decision(Level.METADATA, frozenset({Stage.REQUEST_RECEIVED}), True)


def plainly_matches(rule, user, info):
    """The rules of matching, one condition after another and with no index."""

    def entry_matches(entry):
        names = {"*", f"{info.resource}/*"}
        names |= (
            {f"{info.resource}/{info.subresource}", f"*/{info.subresource}"}
            if info.subresource
            else {info.resource}
        )
        return (
            (entry.group or "") in ("*", info.api_group)
            and (not entry.resources or bool(names & set(entry.resources)))
            and (not entry.resource_names or info.name in entry.resource_names)
        )

    def url_matches(url):
        return info.path.startswith(url[:-1]) if url.endswith("*") else info.path == url

    conditions = [
        (rule.users, lambda name: user.username and name == user.username),
        (rule.user_groups, lambda group: group in user.groups),
        (rule.verbs, lambda verb: verb == info.verb),
        (rule.namespaces, lambda namespace: info.is_resource and namespace == info.namespace),
        (rule.resources, lambda entry: info.is_resource and entry_matches(entry)),
        (rule.non_resource_urls, lambda url: not info.is_resource and url_matches(url)),
    ]
    return all(any(map(test, values)) for values, test in conditions if values)


def some(*values):
    return st.none() | st.lists(st.sampled_from(values), max_size=2)


WORD = st.sampled_from(["a", "b", "*", ""])
ENTRIES = st.builds(
    GroupResources,
    st.none() | WORD,
    some("*", "a", "b", "", "a/*", "*/*", "*/b", "a/b", "a/", "*/", "/b", "a/b/*"),
    some("a", "*", ""),
)
WHO = {
    "level": st.sampled_from(Level),
    "users": some("a", "*", ""),
    "user_groups": some("a", "b"),
    "verbs": some("a", "*"),
}
RULES = st.builds(
    PolicyRule, **WHO, non_resource_urls=some("*", "/*", "/a", "/a*", "/a/*", "/a/b")
) | st.builds(PolicyRule, **WHO, namespaces=some("a", ""), resources=st.lists(ENTRIES, max_size=2))
USERS = st.builds(User, WORD, groups=st.lists(WORD, max_size=2).map(tuple))
REQUESTS = st.builds(RequestInfo, st.just(True), st.just("/a"), *[WORD] * 7) | st.builds(
    RequestInfo, st.just(False), st.sampled_from(["/", "/a", "/ab", "/a/", "/a/b", "/a*", "*"]), WORD
)


@settings(max_examples=300)
@given(st.lists(RULES, max_size=6), st.lists(st.tuples(USERS, REQUESTS), min_size=8, max_size=8))
def test_the_index_agrees_with_plain_matching(rules, requests):
    policy = Policy(rules)
    for user, info in requests:
        matching = [number for number, rule in enumerate(rules) if plainly_matches(rule, user, info)]
        assert policy.matching_rules(user, info) == matching
        assert policy.decide(user, info).level == (rules[matching[0]].level if matching else Level.NONE)
