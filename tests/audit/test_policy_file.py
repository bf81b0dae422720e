import json
import re
from pathlib import Path

import pytest

from sidecar.audit.event import User
from sidecar.audit.levels import Level, Stage
from sidecar.audit.policy import Decision
from sidecar.audit.policy_file import DEFAULT_POLICY, EVERYTHING_AT_METADATA, parse_policy
from sidecar.audit.request_info import parse_request
from sidecar.support.errors import ConfigError

HEAD = "apiVersion: audit.k8s.io/v1\nkind: Policy\n"
MANUAL = (Path(__file__).parents[2] / "docs/policy.md").read_text()


def decide(policy, request_line):
    return policy.decide(User("ana"), parse_request(*request_line.split()))


@pytest.mark.parametrize(
    ("request_line", "level"),
    [
        *[
            (f"{method} {path}", Level.REQUEST_RESPONSE)
            for method in ("POST", "PUT", "PATCH", "DELETE")
            for path in ("/apis/g/v1/carts", "/apis/g/v1/carts/x/status", "/apis/g/v1", "/livez", "/other")
        ],
        ("POST /apis/g/v1/proxy/carts/x", Level.METADATA),
        ("OPTIONS /livez", Level.METADATA),
        ("GET /apis/g/v1/carts?watch=1", Level.METADATA),
        ("GET /metrics", Level.METADATA),
        ("GET /apisecrets", Level.METADATA),
        ("GET /apis", Level.NONE),
        ("GET /apis/g/v1", Level.NONE),
        ("GET /openapi/v3/apis/g/v1?hash=1", Level.NONE),
        ("HEAD /readyz/etcd", Level.NONE),
    ],
)
def test_the_default_policy(request_line, level):
    assert decide(DEFAULT_POLICY, request_line) == Decision(level, frozenset({Stage.REQUEST_RECEIVED}), True)


def test_the_fallback_policy_misses_nothing():
    assert decide(EVERYTHING_AT_METADATA, "GET /livez").level == Level.METADATA


def test_the_manuals_policies_load_and_the_first_is_the_default():
    default, *_ = [
        parse_policy(text.encode(), "") for text in re.findall("```yaml\n(.*?)```", MANUAL, re.DOTALL)
    ]
    assert default.rules == DEFAULT_POLICY.rules
    assert decide(default, "POST /") == decide(DEFAULT_POLICY, "POST /")


def test_json_metadata_and_empty_keys_are_accepted():
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "metadata": {"name": "p", "creationTimestamp": None},
        "omitStages": None,
        "rules": [{"level": "Request", "users": None, "verbs": [], "resources": [{"group": None}]}],
    }
    parsed = parse_policy(json.dumps(policy, indent="\t").encode(), "p.json")
    assert decide(parsed, "GET /api/v1/pods") == Decision(Level.REQUEST)
    assert decide(parsed, "GET /apis/g/v1/pods").level == Level.NONE


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{level: None, user: [a]}", "rules[1]: unknown key 'user'; did you mean 'users'?"),
        (
            "{level: None, nonResourceUrls: }",
            "rules[1]: unknown key 'nonResourceUrls'; did you mean 'nonResourceURLs'?",
        ),
        ("{level: None, resources: [{names: [a]}]}", "rules[1].resources[0]: unknown key 'names'"),
        ("{verbs: [get]}", "rules[1]: missing key 'level'"),
        ("{level: metadata}", "rules[1].level: unknown value 'metadata'; did you mean 'Metadata'?"),
        (
            "{level: None, omitStages: [Done]}",
            "rules[1].omitStages[0]: unknown value 'Done'; expected one of Req",
        ),
        ("{level: None, level: Request}", "line 5: duplicate key 'level'"),
        ("{level: None, nonResourceURLs: [livez]}", "rules[1].nonResourceURLs[0]: 'livez' must begin with /"),
        ("{level: None, nonResourceURLs: [/a*/b]}", "rules[1].nonResourceURLs[0]: '/a*/b' may have * only"),
        ("{level: None, nonResourceURLs: [/a], namespaces: [a]}", "rules[1].nonResourceURLs: cannot share"),
        (
            "{level: None, resources: [{group: apps/v1}]}",
            "rules[1].resources[0].group: 'apps/v1' is not an API",
        ),
        (
            "{level: None, resources: [{resourceNames: [x]}]}",
            "rules[1].resources[0].resourceNames: needs resources",
        ),
    ],
)
def test_a_mistake_names_the_file_the_rule_and_the_key(rule, message):
    with pytest.raises(ConfigError, match=f"^p.yaml: {re.escape(message)}"):
        parse_policy(f"{HEAD}rules:\n- level: None\n- {rule}\n".encode(), "p.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEAD}rules:", "at least one rule"),
        ("rules: [{level: None}]", "missing key 'apiVersion'"),
        ("apiVersion: audit.k8s.io/v1beta1", "apiVersion: unknown value .*did you mean 'audit.k8s.io/v1'"),
        (f"{HEAD}rules: [{{level: None, nonResourceURLs: [a, b]}}]", "'a' must begin.*\n.*'b' must begin"),
    ],
)
def test_mistakes_in_the_whole_file(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_policy(text.encode(), "p.yaml")
