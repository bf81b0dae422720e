import base64
import json

import pytest

from sidecar.codec.body import Body
from tests.recording.exchanges import CARTS, HIDDEN, LAST_APPLIED, SECRETS, cart, examine, failure

CREDENTIAL_KEYS = (
    "token Token password adminPassword DB_PASSWORD clientSecret client_secret privateKey api-key accessToken"
    " GITHUB_TOKEN AWS_SECRET_ACCESS_KEY example.com/token tls.key .dockerconfigjson client-key-data"
)
ORDINARY_KEYS = "secretName tokenTTL passwordPolicy publicKey key nextToken page_token secretRef data"


@pytest.mark.parametrize("key", CREDENTIAL_KEYS.split())
def test_a_value_under_a_credential_key_is_replaced_and_the_key_stays(key):
    assert examine(cart({"a": [{key: "hunter2"}]})).request == cart({"a": [{key: HIDDEN}]})


@pytest.mark.parametrize("key", ORDINARY_KEYS.split())
def test_keys_match_whole(key):
    assert examine(cart({key: "v", "token": "t"})).request == cart({key: "v", "token": HIDDEN})


@pytest.mark.parametrize(
    ("sent", "logged"),
    [
        ({"token": ["a", ["b"]]}, {"token": [HIDDEN, [HIDDEN]]}),
        ({"password": 123456}, {"password": HIDDEN}),
        ({"name": "API_TOKEN", "value": "v"}, {"name": "API_TOKEN", "value": HIDDEN}),
        ({"kind": "Secret", "data": {"a": "v"}}, {"kind": "Secret", "data": {"a": HIDDEN}}),
        ({"config": '{"a": 1, "token": "v"}\n'}, {"config": f'{{"a": 1, "token": "{HIDDEN}"}}\n'}),
        ({"token": {"secretRef": {"name": "x"}}, "secret": 5}, None),
        ({"token": "", "password": None, "requirePassword": True}, None),
        ({"name": "API_TOKEN", "valueFrom": {"secretKeyRef": {"key": "token"}}}, None),
        ({"template": '{{ index . "token" }}', "config": '{"use": "token"}'}, None),
    ],
)
def test_what_is_a_secret_and_what_only_stands_near_one(sent, logged):
    assert examine(cart(sent)).request == cart(logged or sent)


def test_secret_like_resources_lose_their_data_but_keep_its_keys():
    sent = {
        "type": "Opaque",
        "data": {"a": "YQ==", "gone": None},
        "stringData": {"b": 1},
        "spec": {"data": "x"},
    }
    logged = sent | {"data": {"a": HIDDEN, "gone": None}, "stringData": {"b": HIDDEN}}
    outcome = examine(sent, {"items": [sent]}, url=SECRETS)
    assert (outcome.request, outcome.response) == (logged, {"items": [logged]})
    assert examine(sent).request == sent


def test_a_list_of_secrets_is_known_by_its_kind_alone():
    listed = {"kind": "VaultSecretList", "items": [{"metadata": {"name": "a"}, "data": {"b": "c"}}]}
    assert examine(listed).request["items"] == [{"metadata": {"name": "a"}, "data": {"b": HIDDEN}}]


def test_an_annotation_lists_the_redacted_paths():
    sent = cart({"users": [{}, {"token": "t"}]}, annotations={"a.b/token": "t"})
    assert examine(sent, {"token": "t"}, code=400).notes["redacted"].split(", ") == [
        'requestObject.metadata.annotations["a.b/token"]',
        "requestObject.spec.users[1].token",
        "responseObject.token",
    ]


def test_the_list_of_paths_is_bounded():
    listed = examine({"data": {f"{n}{'k' * 500}": "v" for n in range(80)}}, url=SECRETS).notes["redacted"]
    assert listed.endswith(", and 30 more")
    assert len(listed) < 11_000


@pytest.mark.parametrize(
    ("url", "path", "sent", "logged"),
    [
        (CARTS, "/spec/token", "v", HIDDEN),
        (CARTS, "/spec/token/-", "v", HIDDEN),
        (CARTS, "/metadata/annotations/a.b~1token", "v", HIDDEN),
        (CARTS, "/spec/users/0", {"name": "n", "password": "v"}, {"name": "n", "password": HIDDEN}),
        (CARTS, "/spec/token/name", "v", "v"),
        (CARTS, "/data/a", "v", "v"),
        (SECRETS, "/data/0", "v", HIDDEN),
        (SECRETS, "/stringData", {"a": "v"}, {"a": HIDDEN}),
        (SECRETS, "", {"type": "t", "data": {"a": "v"}}, {"type": "t", "data": {"a": HIDDEN}}),
    ],
)
def test_a_json_patch_value_is_judged_by_its_path(url, path, sent, logged):
    def patch(value):
        return [{"op": "remove", "path": "/spec/token"}, {"op": "add", "path": path, "value": value}]

    assert examine(patch(sent), method="PATCH", url=f"{url}/x").request == patch(logged)


def test_the_directives_of_a_strategic_merge_patch_are_covered():
    outcome = examine({"$setElementOrder/data": ["v"], "$deleteFromPrimitiveList/token": ["v"]}, url=SECRETS)
    assert list(outcome.request.values()) == [[HIDDEN], [HIDDEN]]


@pytest.mark.parametrize(
    ("copy", "logged"),
    [
        ('{"data":{"a":"v"},"type":"t"}\n', f'{{"data":{{"a":"{HIDDEN}"}},"type":"t"}}\n'),
        ('{"d\\u0061ta":{"a":"v"}}', f'{{"data":{{"a":"{HIDDEN}"}}}}'),
        ('{"data":{"a":"v"},"data":{"a":""}}', '{"data":{"a":""}}'),
        ('{"data":{"a":"v"', HIDDEN),
        ('{"type": "t"}', '{"type": "t"}'),
    ],
)
def test_the_last_applied_configuration_follows_the_same_rules(copy, logged):
    outcome = examine(cart(annotations={LAST_APPLIED: copy}), url=SECRETS)
    assert outcome.request["metadata"]["annotations"] == {LAST_APPLIED: logged}


def test_table_cells_are_hidden_by_their_column_or_by_their_value():
    table = {
        "kind": "Table",
        "columnDefinitions": [{"name": name} for name in ("Name", "API Key", "Other", "Data")],
        "rows": [{"cells": ["x", "k", "v", 1], "object": {"data": {"a": "v"}}}],
    }
    assert examine(None, table, method="GET", url=SECRETS, code=200).response["rows"] == [
        {"cells": ["x", HIDDEN, HIDDEN, 1], "object": {"data": {"a": HIDDEN}}}
    ]


def test_a_large_object_is_redacted_like_a_small_one():
    def spec(secret):
        users = [{"name": f"user-{n}", "weight": 0.5} for n in range(400)]
        env = {"name": "token", "value": secret, "users": users}
        return {"users": [*users, {"password": secret}], "env": env, "token": [secret] * 1000}

    assert examine(cart(spec("hunter2"))).request == cart(spec(HIDDEN))


def scrubbed(message, request=None, **options):
    outcome = examine(request, failure(message), code=422, **options)
    assert outcome.response is None or outcome.response["message"] == outcome.status["message"]
    return outcome.status["message"]


@pytest.mark.parametrize(
    ("said", "logged"),
    [
        ('spec.token: Invalid value: "a\\"b": too short', 'spec.token: Invalid value: "#": too short'),
        ('[spec.password: Unsupported value: "v", n: Invalid value: 5]', None),
        (
            'spec.token[0]: Duplicate value: "abc": abc is taken',
            'spec.token[0]: Duplicate value: "#": # is taken',
        ),
        ("spec.token: Invalid value: []byte{0x76}: no", "spec.token: Invalid value: #"),
        (
            'patch: Invalid value: "{\\"token\\":\\"v\\"}": unknown field',
            'patch: Invalid value: "#": unknown field',
        ),
        ('patch: Invalid value: "map[spec:map[token:v]]": no', 'patch: Invalid value: "#": no'),
        ('spec: Invalid value: shop.Spec{Name:"n", Token:"v"}: no', "spec: Invalid value: shop.Spec#"),
        ('unable to parse "a=b,token=v"', 'unable to parse "a=b,token=#"'),
    ],
)
def test_a_message_loses_the_secret_that_it_quotes_though_the_request_never_held_it(said, logged):
    assert scrubbed(said) == (logged or said.replace('"v"', '"#"')).replace("#", HIDDEN)


@pytest.mark.parametrize(
    "said",
    [
        'metadata.name: Invalid value: "X": must match [a-z]{1,63}',
        'spec: Invalid value: {"size":-1}: must be positive',
        'spec.secretName: Not found: "tls"',
        "spec.token: Required value",
        "invalid token: expired",
    ],
)
def test_other_messages_are_unchanged(said):
    assert scrubbed(said, cart({"token": "hunter2"})) == said


@pytest.mark.parametrize("record", [True, False])
@pytest.mark.parametrize(
    "spell",
    [str, json.dumps, lambda s: json.dumps(json.dumps(s)), lambda s: base64.b64encode(s.encode()).decode()],
)
def test_a_value_redacted_from_the_request_is_removed_however_it_is_quoted(spell, record):
    secret = 'hunter"2\n'
    logged = scrubbed(f"denied {spell(secret)} today", cart({"token": secret}), record=record)
    assert logged.replace('"', "").replace("\\", "") == f"denied {HIDDEN} today"


def test_a_secrets_data_is_recognised_once_decoded():
    assert scrubbed("bad: hunter2", {"data": {"a": "aHVudGVyMg=="}}, url=SECRETS) == f"bad: {HIDDEN}"


def test_a_short_secret_is_removed_only_as_a_word():
    assert scrubbed("a is too weak", cart({"token": "a"})) == f"{HIDDEN} is too weak"


def test_a_cause_is_judged_by_its_field():
    cause = ("data[my key]", 'Invalid value: "v": no')
    outcome = examine(None, failure("is invalid", cause), url=SECRETS, code=422)
    assert outcome.status["details"] == outcome.response["details"]
    assert outcome.status["details"]["causes"][0]["message"] == f'Invalid value: "{HIDDEN}": no'
    assert outcome.notes["redacted"] == "responseStatus.details.causes[0].message"


def test_a_complaint_about_an_unreadable_request_is_cut_if_that_may_hold_a_secret():
    said = "error decoding YAML: cannot decode !!str `hunter2` as a !!int"
    assert (
        scrubbed(said, Body(b"token: !!int hunter2", b"application/yaml")) == f"error decoding YAML: {HIDDEN}"
    )
    assert scrubbed(said, Body(b"count: !!int hunter2", b"application/yaml")) == said


def test_a_long_message_is_searched_for_many_secrets():
    sent = cart({"token": [f"secret-{n:04}" for n in range(2000)]})
    assert scrubbed("x" * 100_000 + " secret-1234", sent) == "x" * 100_000 + f" {HIDDEN}"


@pytest.mark.parametrize(
    ("query", "logged"),
    [
        ("token[]=a&token%5B0%5D=b", "token[]=#&token%5B0%5D=#"),
        ("a=1&token=v&b=%2F", "a=1&token=#&b=%2F"),
        ("Access_Token=v;w&%74oken=v&X-Amz-Signature=v", "Access_Token=#&%74oken=#&X-Amz-Signature=#"),
        ("a=1;password=v", "a=1%3Bpassword%3D#"),
        ("fieldSelector=spec.token%3D%3Dv%2Cx%3Dy", "fieldSelector=spec.token%3D%3D#%2Cx%3Dy"),
        ("labelSelector=token+notin+(v,w),a", "labelSelector=token+notin+%28#%29%2Ca"),
        ("fieldSelector=spec.tls.key%3Dv%5C,w,a%3Db", "fieldSelector=spec.tls.key%3D#%2Ca%3Db"),
        ("command=--password%3Dv", "command=--password%3D#"),
        ("continue=abc&labelSelector=a%3Db&token&token=&secretName=x&&%zz=1", None),
    ],
)
def test_credentials_leave_the_query_and_the_rest_stays_as_written(query, logged):
    expected = (logged or query).replace("#", "%5BREDACTED%5D")
    assert examine(url=f"/a=b?{query}").uri == f"/a=b?{expected}"


@pytest.mark.parametrize(
    "echo",
    [
        "Object 'Kind' is missing in 'token: 'hunter2''s, and so on'' (746f ...)",
        "json parse error (746f6b656e3a202768756e74657232 ...)",
        'json parse error ({ "token": "hunter2 ...)',
        """cannot use "{\\n \\"token\\": \\"hunter2\\u0027s, and so on\\"}" here""",
    ],
)
def test_a_request_that_the_server_echoes_as_written_or_cut_short_is_hidden(echo):
    outcome = examine({"token": "hunter2's, and so on"}, failure(echo), code=400)
    assert "hunter2" not in outcome.everything
    assert b"hunter2".hex() not in outcome.everything


def test_a_secret_is_found_as_go_quotes_it():
    sent = cart({"env": [{"name": "DB_PASSWORD", "value": "hunter2\x01\u00a0"}]})
    outcome = examine(sent, failure(r'spec.env[0].value: Invalid value: "hunter2\x01\u00a0": no'), code=422)
    assert outcome.status["message"] == f'spec.env[0].value: Invalid value: "{HIDDEN}": no'


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        (SECRETS, [{"op": "add", "path": "ignored/data/a", "value": "hunter2"}]),
        (SECRETS, [{"op": "add", "path": "data/a", "value": "hunter2"}]),
        (SECRETS, {"op": "add", "path": "/data/a", "value": "hunter2"}),
        (CARTS, {"op": "add", "path": "/spec/token", "value": "hunter2"}),
        (CARTS, cart(annotations={LAST_APPLIED: "spec:\n  password: hunter2\n"})),
        (CARTS, cart(annotations={LAST_APPLIED: "{spec: {password: hunter2}}"})),
        (CARTS, cart({"parameters": [{"Name": "DB_PASSWORD", "Value": "hunter2"}]})),
    ],
)
def test_an_irregular_form_of_a_covered_place_is_redacted_too(url, sent):
    outcome = examine(sent, method="PATCH", url=f"{url}/a")
    assert "hunter2" not in outcome.everything
    assert HIDDEN in str(outcome.request)


@pytest.mark.parametrize(
    "said", ['spec.tls.key: Invalid value: "hunter2": no', "invalid selector: 'spec.tls.key=a\\,hunter2'"]
)
def test_a_message_about_a_key_with_a_dot_loses_its_value(said):
    assert "hunter2" not in examine(None, failure(said), code=422).everything
