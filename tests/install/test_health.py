"""The warning about a policy that records no writes."""

import json

import pytest

from sidecar.audit.policy_file import parse_policy
from sidecar.install.checks.health import records_writes

NOTHING, EVERYTHING = {"level": "None"}, {"level": "Metadata"}


def only(group, **more):
    return {"resources": [{"group": group, **more}]}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([EVERYTHING], True),
        ([NOTHING, EVERYTHING], False),
        ([EVERYTHING | {"verbs": ["get", "watch"]}], False),
        ([EVERYTHING | {"verbs": ["delete"]}, NOTHING], True),
        ([EVERYTHING | {"nonResourceURLs": ["*"]}], False),
        ([EVERYTHING | only("apps")], False),
        ([NOTHING | only("apps"), EVERYTHING], True),
        ([NOTHING | only("shop.example"), EVERYTHING], False),
        ([NOTHING | only("shop.example", resources=["carts"]), EVERYTHING], True),
        ([NOTHING | {"users": ["robot"]}, EVERYTHING], True),
        ([NOTHING | {"verbs": ["create"]}, EVERYTHING | {"verbs": ["create"]}], False),
    ],
    ids=str,
)
def test_whether_a_policy_records_any_write(rules, expected):
    text = json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
    assert records_writes(parse_policy(text.encode(), "policy"), {"shop.example"}) == expected
