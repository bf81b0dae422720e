import base64
import json

import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given
from hypothesis import strategies as st

from sidecar.audit.request_info import parse_request
from sidecar.authn.configmap import NAME
from sidecar.proxy.relay_rewriting import (
    MAX_DOCUMENT_BYTES,
    ConfigMapRewriter,
    TraceFinder,
    as_json,
    may_return_configmap,
    traces_of,
)
from sidecar.tls.pod_pki import self_signed

CERTIFICATE = self_signed().chain[0]
PEM = CERTIFICATE.public_bytes(Encoding.PEM)
SYSTEM = "/api/v1/namespaces/kube-system/configmaps"


def configmap(ca, name=NAME, namespace="kube-system"):
    return {"metadata": {"name": name, "namespace": namespace}, "data": {"ca": ca, "other": "kept"}}


LOOKALIKES = [configmap("theirs", namespace="default"), configmap(NAME, name="copy")]
SHAPES = {
    "object": lambda ca: configmap(ca),
    "list": lambda ca: {"kind": "ConfigMapList", "items": [*LOOKALIKES, configmap(ca)]},
    "data first": lambda ca: {
        "items": [dict(reversed(each.items())) for each in (*LOOKALIKES, configmap(ca))]
    },
    "table": lambda ca: {
        "rows": [{"cells": [NAME], "object": configmap(ca)}, {"cells": [NAME], "object": None}]
    },
    "metadata only": lambda ca: {"metadata": configmap(ca)["metadata"]},
    "status": lambda ca: {"kind": "Status", "metadata": {}, "details": {"name": NAME}},
}


def rewritten(body, size, is_watch=False):
    rewriter = ConfigMapRewriter({"ca": "ours"}, is_watch)
    pieces = [rewriter.feed(body[at : at + size], False) for at in range(0, len(body), size)]
    return b"".join([*pieces, rewriter.feed(b"", True)])


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@given(size=st.integers(1, 500), indent=st.sampled_from([None, 2]))
def test_only_that_configmap_changes_however_the_response_is_split(shape, size, indent):
    assert json.loads(rewritten(json.dumps(shape("real"), indent=indent).encode(), size)) == shape("ours")


@given(size=st.integers(1, 700))
def test_a_watch_is_rewritten_event_by_event(size):
    def events(ca):
        return [{"type": "ADDED", "object": each} for each in [configmap(ca), *LOOKALIKES, configmap(ca)]]

    body = b"".join(json.dumps(event).encode() + b"\n" for event in events("real"))
    assert [json.loads(line) for line in rewritten(body, size, True).splitlines()] == events("ours")


def test_a_watch_event_is_passed_on_at_once_and_unchanged():
    assert ConfigMapRewriter({}, True).feed(b'{"type": "BOOKMARK"}\n{"ty', False) == b'{"type": "BOOKMARK"}\n'


def test_what_cannot_be_read_is_not_passed_on():
    with pytest.raises(ValueError, match="truncated"):
        rewritten(json.dumps(configmap("real")).encode()[:-1], 10)
    with pytest.raises(ValueError, match="larger than 32 MiB"):
        rewritten(b'{"a":"' + b" " * MAX_DOCUMENT_BYTES, 1 << 20)
    with pytest.raises(ValueError, match="not a JSON object"):
        rewritten(b"k8s\0" + NAME.encode(), 10)


def test_a_list_of_any_size_passes_without_being_held():
    def listed(ca):
        large = configmap('"[{\\' * 100_000, name="large")
        return {"kind": "ConfigMapList", "items": [*[large] * 30, configmap(ca), *[large] * 30]}

    body, rewriter, pieces = json.dumps(listed("real")).encode(), ConfigMapRewriter({"ca": "ours"}, False), []
    assert len(body) > MAX_DOCUMENT_BYTES
    for at in range(0, len(body), 65_537):
        pieces.append(rewriter.feed(body[at : at + 65_537], False))
        assert rewriter.held_bytes() < 1000
    assert json.loads(b"".join(pieces)) == listed("ours")


def test_a_table_in_a_watch_event_is_rewritten():
    def event(ca):
        return {"type": "ADDED", "object": SHAPES["table"](ca)}

    assert json.loads(rewritten(json.dumps(event("real")).encode(), 7, True)) == event("ours")


@pytest.mark.parametrize(
    ("method", "target", "expected"),
    [
        ("GET", f"{SYSTEM}/{NAME}", True),
        ("GET", f"{SYSTEM}/%65{NAME[1:]}", True),
        ("PATCH", f"{SYSTEM}/{NAME}", True),
        ("GET", f"{SYSTEM}?watch=1&fieldSelector=metadata.name%3D{NAME}", True),
        ("GET", "/api/v1/watch/namespaces/kube-system/configmaps", True),
        ("GET", "/api/v1/configmaps?labelSelector=a", True),
        ("GET", f"{SYSTEM}?fieldSelector=metadata.name%3Dother", False),
        ("POST", SYSTEM, False),
        ("GET", f"/api/v1/namespaces/default/configmaps/{NAME}", False),
        ("GET", "/apis/example.com/v1/configmaps", False),
    ],
)
def test_which_responses_are_looked_into(method, target, expected):
    assert may_return_configmap(parse_request(method, target)) == expected


def test_every_encoding_becomes_json_and_keeps_its_conversion():
    assert as_json(b"application/vnd.kubernetes.protobuf;as=Table, application/cbor") == (
        b"application/json;as=Table,application/json"
    )
    assert as_json(b"") == b"application/json"


@pytest.mark.parametrize(
    "copy",
    [
        json.dumps(PEM.decode()).encode(),
        CERTIFICATE.public_bytes(Encoding.DER),
        *(base64.b64encode(b"#" * offset + PEM) for offset in range(3)),
    ],
    ids=["JSON", "DER", "base64", "base64+1", "base64+2"],
)
@given(size=st.integers(1, 200))
def test_a_copy_of_the_ca_is_found_in_any_form_and_another_ca_is_not(copy, size):
    for certificate, expected in (CERTIFICATE, True), (self_signed().chain[0], False):
        finder = TraceFinder(traces_of(certificate))
        assert any(finder.finds_in(copy[at : at + size]) for at in range(0, len(copy), size)) == expected
