import json
import re
from pathlib import Path
from urllib.parse import quote, unquote_plus

import pytest

from sidecar.redaction.rules_file import DEFAULT_REDACTION, parse_redaction
from sidecar.support.errors import ConfigError
from tests.recording.exchanges import CARTS, HIDDEN, LAST_APPLIED, SECRETS, cart, examine, failure
from tests.redaction.made_up import b64

MANUAL = (Path(__file__).parents[2] / "docs" / "redaction.md").read_text()
FILE = "rules:\n- group: shop.example\n  resources: [carts]\n  redact:\n  - spec.pin\n"


def hidden_paths(sent, rules, **options):
    listed = examine(sent, rules=rules, **options).notes.get("redacted", "")
    return listed.replace("requestObject.", "").replace(",", "").split()


@pytest.mark.parametrize(
    ("rule", "hidden"),
    [
        ("redact: [spec.pin]", "spec.pin spec.token"),
        ("redact: [.SPEC.Pin]", "spec.pin spec.token"),
        ("redact: [spec.cards.pin]", "spec.cards[0].pin spec.token"),
        ("redact: ['spec.cards[*].pin']", "spec.cards[0].pin spec.token"),
        ("redact: ['spec.*.pin']", "spec.cards[0].pin spec.token"),
        ("redact: ['**.pin']", "spec.pin spec.cards[0].pin spec.token"),
        ("redact: [spec.cards]", "spec.cards[0].pin spec.cards[0].brand spec.token"),
        ("redact: ['spec[\"é.b/c\"]']", 'spec.token spec["é.b/c"]'),
        ("redact: [spec.cards], keep: [spec.cards.brand]", "spec.cards[0].pin spec.token"),
        ("redact: [spec.cards.pin], keep: [spec]", "spec.cards[0].pin"),
        ("keep: [spec.token]", ""),
        ("keep: ['**']", ""),
        ("redact: [pin]", "spec.token"),
    ],
)
def test_paths(rule, hidden):
    sent = cart({"pin": 1, "cards": [{"pin": "2", "brand": "b"}], "token": "t", "é.b/c": True})
    assert hidden_paths(sent, f"rules: [{{{rule}}}]") == hidden.split()


@pytest.mark.parametrize(
    ("selector", "url", "applies"),
    [
        ("group: shop.example", CARTS, True),
        ("group: other.example", CARTS, False),
        ("group: ''", CARTS, False),
        ("resources: [carts]", f"{CARTS}/x/status", True),
        ("resources: [carts/status]", f"{CARTS}/x/status", True),
        ("resources: ['*/status']", f"{CARTS}/x/status", True),
        ("resources: [carts/status]", CARTS, False),
        ("resources: [orders]", CARTS, False),
    ],
)
def test_selectors(selector, url, applies):
    assert bool(hidden_paths({"pin": 1}, f"rules: [{{{selector}, redact: [pin]}}]", url=url)) == applies


def test_the_later_rule_wins_and_any_rule_beats_a_built_in_one():
    sent = {"pin": 1, "data": {"ca.crt": "c", "key": "k"}}
    rules = """rules: [{redact: [pin]}, {resources: [tenantsecrets], keep: [pin, 'data["ca.crt"]']}]"""
    assert hidden_paths(sent, rules, url=SECRETS) == ["data.key"]
    assert hidden_paths(sent, rules) == ["pin"]
    assert hidden_paths(sent, "rules: [{keep: [data]}]", url=SECRETS) == []


@pytest.mark.parametrize(
    "body",
    [
        {"items": [cart({"cards": [{"cardPin": "hunter2"}]})]},
        {"kind": "Table", "columnDefinitions": [{"name": "Card Pin"}], "rows": [{"cells": ["hunter2"]}]},
        [{"op": "add", "path": "/spec/cards/0/cardPin", "value": "hunter2"}],
        cart(annotations={LAST_APPLIED: '{"spec":{"cards":[{"cardPin":"hunter2"}]}}'}),
        failure('spec.cards[0].cardPin: Invalid value: "hunter2": no'),
        failure('spec: Invalid value: {"cards":[{"cardPin":"hunter2"}]}: no'),
    ],
)
def test_a_rule_reaches_every_place_its_value_can_travel(body):
    outcome = examine(None, body, rules="rules: [{redact: [spec.cards.cardPin]}]")
    assert "hunter2" not in outcome.everything
    assert HIDDEN in outcome.everything
    assert "hunter2" in examine(None, body).everything


@pytest.mark.parametrize(
    ("pattern", "sent", "logged"),
    [
        ("acme_[a-z0-9]{32}", f"use acme_{'k' * 32} now", f"use {HIDDEN} now"),
        ("acme_[a-z]+", b64("note: acme_abcdef"), b64("note: ") + HIDDEN),
        ('(?i)ticket "\\d+"', 'a Ticket "123".', f"a {HIDDEN}."),
        ("^\\d{16}$", "4111111111111111", HIDDEN),
        ("^\\d{16}$", "order 4111111111111111", "order 4111111111111111"),
    ],
)
def test_a_pattern_hides_what_it_matches_in_its_resource(pattern, sent, logged):
    rules = json.dumps({"rules": [{"resources": ["carts"], "patterns": [pattern], "keep": ["spec.open"]}]})
    outcome = examine(cart({"a": [sent], "open": sent}), url=f"{CARTS}?a={quote(sent)}", rules=rules)
    assert outcome.request["spec"] == {"a": [logged], "open": sent}
    assert unquote_plus(outcome.uri) == f"{CARTS}?a={logged}"
    assert examine(cart({"a": sent}), url=SECRETS, rules=rules).request["spec"] == {"a": sent}


def test_a_segment_of_the_url_can_be_named():
    rules = "rules: [{resources: [carts/share], urlSegments: [2]}]"
    assert examine(url=f"{CARTS}/x/share/a/b/c", rules=rules).uri == f"{CARTS}/x/share/a/%5BREDACTED%5D/c"


def test_the_built_in_table_can_be_overruled():
    answer, url = {"status": {"hash": "h"}}, "/apis/ext.cattle.io/v1/tokens"
    assert examine(None, answer, url=url, rules="rules: [{keep: [status.hash]}]").response == answer


def test_keep_reaches_json_patches():
    patch = [{"op": "add", "path": "/spec/pages/0/token", "value": "v"}]
    assert examine(patch, rules="rules: [{keep: [spec.pages.token]}]").request == patch


def test_query_parameters_can_be_added_and_lifted():
    rules = "queryParameters: {redact: [Ticket], keep: [token]}"
    assert examine(url="/?ticket=a&token=b", rules=rules).uri == "/?ticket=%5BREDACTED%5D&token=b"


@pytest.mark.parametrize(
    "saved",
    [
        FILE.replace("\n", "\r\n").encode(),
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.rstrip().encode(),
        ("# ours\n---\n" + FILE.replace("\n", "  # why\n\n") + "---\n").encode(),
        b'{\n\t"rules": [{"group": "shop.example", "resources": ["carts"], "redact": ["spec.pin"]}]\n}',
    ],
)
def test_a_file_means_the_same_however_it_was_saved(saved):
    assert parse_redaction(saved, "f") == parse_redaction(FILE.encode(), "f") != DEFAULT_REDACTION


@pytest.mark.parametrize("text", [b"rules: []", b"rules:\n# - redact: [a]\n"])
def test_a_file_may_have_no_rules(text):
    assert parse_redaction(text, "f") == DEFAULT_REDACTION


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "expected one YAML document, found none"),
        ("rules:\n\t- a", "line 2"),
        ("rules: [{redacts: [a]}]", "rules[0]: unknown key 'redacts'; did you mean 'redact'?"),
        ("rules: [{redact: a}]", "rules[0].redact: expected a list, found a string"),
        ("rules: [{redact: [a], redact: [b]}]", "duplicate key 'redact'"),
        ("rules: [{group: a}]", "rules[0]: a rule needs paths"),
        ("rules: [{group: a.b/v1, keep: [a]}]", "rules[0].group: 'a.b/v1' is not an API group"),
        ("rules: [{resources: [Cart], keep: [a]}]", "rules[0].resources[0]: 'Cart' is not a resource"),
        ("rules: [{resources: [carts.shop.example], keep: [a]}]", "is not a resource"),
        ("rules: [{keep: [a, 'a[0].b']}]", "rules[0].keep[1]: 'a[0].b': a rule covers every element"),
        ("rules: [{redact: [/spec/pin]}]", "keys joined by dots"),
        ("rules: [{redact: [spec.pin*]}]", "whole keys"),
        ("rules: [{redact: [spec..pin]}]", "cannot read it from '..pin'"),
        ("rules: [{redact: [metadata.annotations.a.b/c]}]", "a dot or a slash"),
        ("rules: [{patterns: [a, '(b']}]", "rules[0].patterns[1]: '(b': Missing close parenthesis"),
        ("rules: [{patterns: ['a*']}]", "rules[0].patterns[0]: 'a*'"),
        ('rules: [{patterns: ["\\bacme_[a-z]{8}\\b"]}]', "control character"),
        ("rules:\n- patterns:\n  - |\n    acme_[a-z]{8}\n", "ends with a line break"),
        ("rules: [{patterns: ['/acme_[a-z]{8}/i']}]", "leave out the slashes"),
        (r"rules: [{patterns: ['acme_\\d{8}']}]", "one backslash of two"),
        ("rules: [{urlSegments: [0]}]", "rules[0].urlSegments: the first segment"),
        ("rules: [{redact: ['']}]", "at least one key"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, complaint):
    with pytest.raises(ConfigError, match=f"^the-file: .*{re.escape(complaint)}"):
        parse_redaction(text.encode(), "the-file")


def test_the_example_in_the_manual_loads():
    [example] = re.findall("```yaml\n(.*?)```", MANUAL, re.DOTALL)
    assert parse_redaction(example.encode(), "f").rules
