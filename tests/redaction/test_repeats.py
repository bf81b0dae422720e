"""A value that is hidden in one place of an event is hidden in every place of it."""

import json
from urllib.parse import quote

import pytest

from tests.recording.exchanges import CARTS, ENCODINGS, HIDDEN, SECRETS, cart, examine, failure, stored
from tests.redaction.made_up import b64, letters, reveals

WEBHOOK = "/apis/build.openshift.io/v1/namespaces/a/buildconfigs/app/webhooks"


@pytest.mark.parametrize("secret", [letters(24), "hunter2", "letmein", 'a"b<c>\\ é/d', letters(500)])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_secret_leaves_both_bodies_the_uri_and_the_user_agent(secret, encoding):
    copies = {
        "greeting": f"hello {secret}",
        "quoted": json.dumps([f"hello {secret}"]),
        "link": f"https://a.example/{quote(secret, safe='')}",
        "encoded": b64(secret),
        "script": b64(f"#!/bin/sh\necho {secret}\n"),
    }
    outcome = examine(
        ENCODINGS[encoding](cart({"password": secret})),
        ENCODINGS[encoding](stored(copies | {"password": secret})),
        url=f"{CARTS}/c-1/share/{quote(secret, safe='')}?note={quote(secret)}",
        agent=f"cli {secret}",
    )
    assert outcome.response["spec"] == {
        "greeting": f"hello {HIDDEN}",
        "quoted": f'["hello {HIDDEN}"]',
        "link": f"https://a.example/{HIDDEN}",
        "encoded": HIDDEN,
        "script": b64("#!/bin/sh\necho ") + HIDDEN,
        "password": HIDDEN,
    }
    assert outcome.uri == f"{CARTS}/c-1/share/%5BREDACTED%5D?note=%5BREDACTED%5D"
    assert outcome.agent == f"cli {HIDDEN}"
    assert not reveals(outcome.everything, secret)


@pytest.mark.parametrize(
    "source",
    [
        {"dsn": "postgres://app:hunter2@db/app"},
        {"authorization": "Bearer hunter2"},
        {"auth": b64("ci:hunter2")},
        {"kind": "Secret", "data": {"a": b64("hunter2\n")}},
        {"userData": b64("#cloud-config\npassword: hunter2\n")},
        {"kubeconfig": "users:\n- user:\n    token: hunter2\n"},
    ],
)
def test_a_secret_inside_a_hidden_value_counts_too(source):
    assert examine(cart({"a": source, "b": "try hunter2"})).request["spec"]["b"] == f"try {HIDDEN}"


def test_a_secret_in_the_uri_leaves_the_bodies_of_a_request_that_stored_nothing():
    url = f"{WEBHOOK}/hunter2/x"
    refused = examine(cart({"a": "hunter2"}), failure("no hook hunter2"), url=url, code=403)
    read = examine(None, stored({"note": "called with hunter2"}), method="GET", url=url, code=200)
    assert "hunter2" not in refused.everything + read.everything


def test_a_secret_leaves_the_rest_of_a_request_whose_answer_is_no_stored_object():
    assert "hunter2" not in examine({"password": "hunter2", "note": "hunter2"}, {"accepted": True}).everything


def test_a_response_that_is_not_recorded_still_shows_what_is_secret_in_the_request():
    outcome = examine(cart({"initial": "hunter2"}), stored({"password": "hunter2"}), record="request")
    assert (outcome.request["spec"], outcome.notes["redacted"]) == (
        {"initial": HIDDEN},
        "requestObject.spec.initial",
    )


def test_keys_lose_a_secret_and_stay_apart():
    fields = {'v:"hunter2"': {}, 'v:"hunter3"': {"token": "t"}}
    outcome = examine(cart({"passwords": ["hunter2", "hunter3"], "fields": fields}))
    assert len(outcome.request["spec"]["fields"]) == 2
    assert "hunter" not in outcome.everything


def test_among_thousands_of_secrets_each_is_found():
    secrets = [letters(16) for _ in range(3000)]
    outcome = examine({"data": dict(enumerate(secrets)), "notes": [f"see {s}" for s in secrets]}, url=SECRETS)
    assert set(outcome.request["notes"]) == {f"see {HIDDEN}"}


@pytest.mark.parametrize(
    ("secret", "text"), [("admin", "the admin"), ("postgres", "postgresql"), ("default", "default")]
)
def test_ordinary_text_is_not_a_repeat(secret, text):
    assert examine(cart({"password": secret, "note": text})).request["spec"] == {
        "password": HIDDEN,
        "note": text,
    }


def test_a_caller_cannot_hide_which_object_it_wrote_to():
    sent = stored({"passwords": ["payroll-1", "shop.example", "u-123456"]}, name="payroll-1", uid="u-123456")
    outcome = examine(sent, sent, method="PUT", url=f"{CARTS}/payroll-1", code=200)
    assert outcome.response == sent | {"spec": {"passwords": [HIDDEN] * 3}}
    assert (outcome.uri, outcome.identity) == (f"{CARTS}/payroll-1", ("payroll-1", "u-123456", "7"))


@pytest.mark.parametrize(
    ("path", "answer", "logged"),
    [
        ("/spec/env/0/value", stored({"env": [{"name": "DB_PASSWORD", "value": "abc"}]}), HIDDEN),
        ("/spec/env/0/value", stored({"env": [{"name": "MODE", "value": "abc"}]}), "abc"),
        ("/spec/env/0/value", failure("conflict"), HIDDEN),
        ("/spec/env/0/value", None, HIDDEN),
        ("/spec/args/1", stored({"args": ["--token", "abc"]}), HIDDEN),
        ("/spec/args/1", stored({"args": ["--mode", "abc"]}), "abc"),
        ("/spec/password/value", None, HIDDEN),
    ],
)
def test_a_json_patch_is_judged_by_the_object_that_it_made(path, answer, logged):
    patch = [{"op": "replace", "path": path, "value": "abc"}]
    assert examine(patch, answer, method="PATCH", url=f"{CARTS}/c-1").request[0]["value"] == logged


@pytest.mark.parametrize("around", ["{}", "see {}", "{} and more", "aB3{}x9Z", '"{}"'])
def test_each_of_a_few_dozen_secrets_is_found_where_it_is_repeated(around):
    secrets = [f"horse-{'battery' * (number % 4)}-{number:02}" for number in range(30)]
    users = [{"password": each} for each in secrets]
    for secret in secrets[:4]:
        recorded = examine(cart({"users": users, "note": around.format(secret)})).request
        assert recorded["spec"]["note"] == around.format(HIDDEN)
