import json

import pytest

from sidecar.codec.body import Body
from tests.recording.exchanges import (
    CARTS,
    ENCODINGS,
    HIDDEN,
    cart,
    envelope,
    examine,
    failure,
    message,
    nested,
    stored,
)

SENT = cart(name="asked", uid="old", resourceVersion="1")
MANAGED = {"managedFields": [{"manager": "kubectl"}]}


@pytest.mark.parametrize("record", [True, False])
def test_a_successful_write_takes_its_identity_from_the_response(record):
    outcome = examine(SENT, stored(), record=record)
    assert outcome.ref == {
        "resource": "carts",
        "namespace": "a",
        "name": "c-1",
        "uid": "u-1",
        "apiGroup": "shop.example",
        "apiVersion": "v1",
        "resourceVersion": "7",
    }
    assert (outcome.request, outcome.response) == ((SENT, stored()) if record else (None, None))
    assert (outcome.status, outcome.notes) == ({"metadata": {}, "code": 201}, {})


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_the_name_in_the_url_stays(method):
    assert examine(SENT, stored(), method=method, url=f"{CARTS}/x", code=200).identity == ("x", "u-1", "7")


@pytest.mark.parametrize(("method", "url"), [("GET", f"{CARTS}/x"), ("GET", CARTS), ("DELETE", CARTS)])
def test_reads_and_collections_take_nothing_from_the_response(method, url):
    outcome = examine(None, stored(), method=method, url=url, code=200)
    assert (outcome.identity[1:], outcome.notes) == ((None, None), {})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("response", "identity"),
    [
        (stored() | {"kind": "PartialObjectMetadata"}, ("c-1", "u-1", "7")),
        ({"kind": "Table", "rows": [{"cells": ["c-1"], "object": stored()}]}, ("c-1", "u-1", "7")),
        ({"kind": "Status", "apiVersion": "v1", "details": {"name": "x", "uid": "u"}}, ("x", "u", None)),
        (stored() | {"kind": "Status"}, ("c-1", "u-1", "7")),
        (stored(resourceVersion=None), ("c-1", "u-1", None)),
    ],
)
def test_the_response_names_the_object_in_any_form(response, identity, encoding):
    outcome = examine(SENT, ENCODINGS[encoding](response), record=False)
    assert (outcome.identity, outcome.notes) == (identity, {})


def test_a_table_without_objects_gives_what_it_has_and_says_so():
    table = {
        "kind": "Table",
        "metadata": {"resourceVersion": "7"},
        "columnDefinitions": [{"name": "Name", "format": "name"}],
        "rows": [{"cells": ["c-1"], "object": None}],
    }
    outcome = examine(cart(generateName="c-"), table)
    assert outcome.identity == ("c-1", None, "7")
    assert outcome.notes == {"object-ref-incomplete": "the response carries no uid"}


@pytest.mark.parametrize(
    ("response", "why"),
    [(None, "no response body was captured"), (b"{", "response: not a valid object in JSON")],
)
def test_without_a_response_the_request_names_the_object(response, why):
    outcome = examine(SENT, response, record=False)
    assert (outcome.identity, outcome.notes) == (("asked", "old", "1"), {"object-ref-incomplete": why})


@pytest.mark.parametrize(
    ("method", "code", "complaint", "named"),
    [
        ("POST", 422, "is invalid", True),
        ("POST", 403, 'carts "asked" is forbidden: exceeded quota', True),
        ("POST", 403, 'carts is forbidden: User "ana" cannot create resource "carts"', False),
        ("POST", 429, "slow down", False),
        ("PATCH", 422, "is invalid", False),
    ],
)
def test_a_refused_write_is_named_as_the_server_would_name_it(method, code, complaint, named):
    outcome = examine(SENT, failure(complaint), method=method, code=code)
    assert outcome.identity == (("asked", "old", "1") if named else (None, None, None))


@pytest.mark.parametrize("metadata", [None, [], "x", {"name": 5, "uid": {}}])
def test_metadata_of_the_wrong_type_names_nothing(metadata):
    outcome = examine({"metadata": metadata}, code=400, omit=True)
    assert (outcome.request, outcome.identity) == ({"metadata": metadata}, (None, None, None))


@pytest.mark.parametrize("code", [401, 413, 415, 429])
def test_a_body_that_the_server_did_not_read_is_left_out(code):
    outcome = examine(SENT, code=code)
    assert (outcome.request, outcome.omitted) == (None, {"request": f"the server answered {code}"})


def test_response_status_has_only_fields_that_go_can_read():
    details = {"name": 1, "kind": "carts", "causes": [3, {"reason": "R", "x": 1}], "retryAfterSeconds": 2}
    status = {"kind": "Status", "status": "Failure", "message": [], "code": "x", "details": details}
    assert examine(None, status, code=500, record=False).status == {
        "metadata": {},
        "status": "Failure",
        "details": {"kind": "carts", "causes": [{"reason": "R"}], "retryAfterSeconds": 2},
        "code": 500,
    }


def test_a_plain_text_error_gives_only_its_code():
    outcome = examine(None, Body(b"404 page not found\n", b"text/plain"), code=404, record=False)
    assert (outcome.status, outcome.omitted) == ({"metadata": {}, "code": 404}, {})


def test_a_status_that_could_not_be_read_is_reported_at_any_level():
    outcome = examine(None, Body(b'{"kind":"Status","message":"', cut=True), code=422, record=False)
    assert outcome.omitted == {"response": "larger than 20 MiB"}


@pytest.mark.parametrize(
    ("url", "recorded"), [("/apis/a/v1", True), ("/openapi/v3", False), ("/version", False)]
)
def test_discovery_is_recorded_but_not_other_documents(url, recorded):
    outcome = examine(None, {"a": 1}, method="GET", url=url, code=200)
    assert (outcome.response, outcome.ref, outcome.omitted) == ({"a": 1} if recorded else None, None, {})


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "holder",
    [
        lambda item: item,
        lambda item: {"kind": "CartList", "items": [item, None, item]},
        lambda item: {"kind": "Table", "rows": [{"cells": [1], "object": item}, {"object": None}, {}]},
    ],
)
def test_managed_fields_are_dropped_from_objects_but_not_from_templates(holder, encoding):
    template = {"template": {"metadata": MANAGED}}
    body = ENCODINGS[encoding](holder(stored(template, **MANAGED)))
    outcome = examine(body, body, omit=True)
    assert outcome.request == outcome.response == holder(stored(template))


def test_managed_fields_stay_in_a_patch_and_unless_the_policy_omits_them():
    body = stored(**MANAGED)
    patched = examine(body, body, method="PATCH", url=f"{CARTS}/c-1", omit=True)
    assert (patched.request, patched.response) == (body, stored())
    assert examine(body, body).response == body


PROTOBUF_CART = envelope("Cart", (1, message((1, "c-1"), (5, "u-1"))), (2, "opaque"))
METADATA_ONLY = stored() | {"kind": "PartialObjectMetadata"}


@pytest.mark.parametrize(
    ("request_body", "response", "code", "marked"),
    [
        (PROTOBUF_CART, PROTOBUF_CART, 201, True),
        (PROTOBUF_CART, METADATA_ONLY, 201, True),
        (PROTOBUF_CART, {"kind": "Table", "rows": []}, 201, True),
        (PROTOBUF_CART, None, 201, True),
        (b'{"x":%s}' % nested(300), METADATA_ONLY, 201, True),
        (Body(b"{", cut=True), METADATA_ONLY, 200, True),
        (PROTOBUF_CART, stored(), 201, False),
        (SENT, METADATA_ONLY, 201, False),
        (PROTOBUF_CART, failure("is invalid"), 422, False),
        (None, METADATA_ONLY, 200, False),
    ],
)
def test_a_successful_write_with_neither_body_in_full_is_marked(request_body, response, code, marked):
    assert ("content-missing" in examine(request_body, response, code=code).notes) == marked
    assert "content-missing" not in examine(request_body, response, code=code, record=False).notes


@pytest.mark.parametrize("member", ["spec", "status", "metadata"])
def test_a_response_that_mostly_repeats_its_request_is_still_searched_and_cut(member):
    sent = stored({"text": "x" * 2000})
    with_secret = sent | {member: sent.get(member, {}) | {"token": "hunter2"}}
    assert "hunter2" not in examine(sent, with_secret).everything
    too_deep = sent | {member: sent.get(member, {}) | {"a": json.loads(nested(250))}}
    assert examine(sent, too_deep).notes == {"body-cut": "response: nested more than 200 levels deep"}


def test_a_secret_that_the_server_adds_to_annotations_that_were_sent_is_found():
    sent = cart({"text": "x" * 2000}, annotations={"owner": "ana"})
    returned = stored(sent["spec"], annotations={"owner": "ana", "token": "hunter2"})
    assert examine(sent, returned).response["metadata"]["annotations"] == {"owner": "ana", "token": HIDDEN}
