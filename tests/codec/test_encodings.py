import gzip
import json
from decimal import Decimal

import cbor2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.codec.body import MAX_BODY_BYTES, Body
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.codec.json_text import (
    CUT_MARKER,
    MAX_DEPTH,
    MAX_WIDTH,
    JsonReader,
    close_beginning,
    cut_below,
    encode,
    may_be_too_deep,
)
from sidecar.http.requests import prefer_json
from tests.recording.exchanges import (
    ENCODINGS,
    HIDDEN,
    PROTOBUF,
    as_json,
    cart,
    envelope,
    examine,
    gzipped,
    message,
    nested,
    stored,
)

TOO_DEEP = "nested more than 200 levels deep"
words = st.text('ab[]{}",:\\ \né😀<', max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.just(0.25) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=12,
)


@given(values, st.sampled_from(sorted(ENCODINGS)), st.booleans())
def test_every_encoding_gives_the_same_json(value, encoding, with_secret):
    sent = cart({"value": value, "token": "t" if with_secret else None}, name="x")
    outcome = examine(ENCODINGS[encoding](sent), ENCODINGS[encoding](stored()))
    assert outcome.request == cart({"value": value, "token": HIDDEN if with_secret else None}, name="x")
    assert outcome.identity == ("c-1", "u-1", "7")


@pytest.mark.parametrize(
    "around",
    [
        b'{"spec":%b}',
        b'{"metadata":{"name":"y"},"spec":%b,"status":{"token":"t"}}',
        b'{"status":{"spec":%b}}',
        b'{"spec":"\xff","status":{"spec":%b}}',
        b'{"spec":%b,"spec":{"token":"t"}}',
        b'{"spec":%b,}',
        b'{"spec":%b\n}',
        b'{"x\\"spec":%b}',
    ],
)
def test_a_response_that_repeats_its_request_is_read_as_it_is_alone(around):
    spec = encode({"text": "long " * 1000})
    together, alone = examine(b'{"spec":%b}' % spec, around % spec), examine(None, around % spec)
    assert (together.response, together.omitted) == (alone.response, alone.omitted)


@pytest.mark.parametrize("beside", ["", ',"token":"t"', ',"token":"t","token":"u"'])
@pytest.mark.parametrize("number", ["0.10000000000000000555", "1e999", "1.0", "9" * 30, "9" * 5000], ids=len)
def test_numbers_stay_as_written(number, beside):
    assert f'"n":{number}'.encode() in examine(f'{{"spec":{{"n":{number}{beside}}}}}'.encode()).text


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (b"a\xffb", "a\ufffdb"),
        (b"\xe2\x82", "\ufffd\ufffd"),
        (rb"\ud800", "\ufffd"),
        (rb"\udc00\ud83d\ude00\ud83d", "\ufffd😀\ufffd"),
        (b"\\\\ud800\xff", "\\ud800\ufffd"),
    ],
)
def test_broken_text_is_read_as_go_reads_it(written, read):
    outcome = examine(b'{"metadata":{"name":"x"},"spec":{"note":"%s","token":"t"}}' % written, code=422)
    assert outcome.request["spec"] == {"note": read, "token": HIDDEN}
    assert outcome.ref["name"] == "x"


def test_a_repeated_key_hides_neither_a_name_nor_a_secret_nor_a_change():
    outcome = examine(
        b'{"metadata":{"name":"x"},"spec":{"token":"hunter2","admin":true},"metadata":null,"spec":{"n":1}}',
        code=409,
    )
    assert outcome.request == {"metadata": {"name": "x"}, "spec": {"token": HIDDEN, "admin": True, "n": 1}}
    assert outcome.ref["name"] == "x"
    assert outcome.notes["duplicate-keys"] == "request"


def test_an_overwritten_secret_is_not_logged():
    assert "hunter2" not in examine(b'{"spec":{"a":{"b":{"token":"hunter2"},"b":1}}}').everything


def test_yaml_is_read_as_kubernetes_reads_it():
    sent = Body(b"spec:\n  day: 2026-01-02\n  on: yes\n  n: 0o17\n", b"application/apply-patch+yaml")
    assert examine(sent).request == {"spec": {"day": "2026-01-02", "true": True, "false": 15}}


@pytest.mark.parametrize("text", [b'{"a":1}', b"{a: 1}"])
def test_an_apply_patch_may_be_json_or_flow_yaml(text):
    assert examine(Body(text, b"application/apply-patch+yaml")).request == {"a": 1}


@pytest.mark.parametrize(
    "labels", [(b"application/json; x=yaml", b""), (b"text/plain", b""), (b"", b"gzip"), (b"", b"br")]
)
def test_no_label_keeps_json_out_of_the_record(labels):
    assert examine(Body(b' {"a":"\\/"}', *labels)).request == {"a": "/"}


def test_cbor_tags_are_read_as_kubernetes_reads_them():
    tagged = {"bytes": (22, b"\xff\0"), "time": (0, "2026-01-02T03:04:05Z"), "other": (35, "(")}
    sent = cbor2.dumps({key: cbor2.CBORTag(*pair) for key, pair in tagged.items()})
    assert examine(Body(sent, b"application/cbor")).request == {
        "bytes": "/wA=",
        "time": "2026-01-02T03:04:05Z",
        "other": "(",
    }


@pytest.mark.parametrize(
    ("member", "recorded"),
    [
        (b"\x01\x02", {"1": 2}),
        (b"\x61x\xf7", {"x": None}),
        (b"\x61x\xf9\x7e\x00", {"x": None}),
        (b"\x61x\x61\xff", {"x": "\ufffd"}),
        (b"\x61x\xa1\x81\x00\x02", {"x": {"?": 2}}),
        (b"\x61x\xa1\xa1\x00\x00\x02", {"x": {"?": 2}}),
    ],
)
@pytest.mark.parametrize("length", [1, 70_000])
def test_a_cbor_field_that_json_cannot_hold_costs_no_body(member, recorded, length):
    body = Body(b"\xa2\x61a" + cbor2.dumps("." * length) + member, b"application/cbor")
    assert examine(body).request == {"a": "." * length} | recorded


@pytest.mark.parametrize("blank", [" ", "\u0085", "\u00a0", "\u3000"])
def test_a_media_type_is_trimmed_as_go_trims_it(blank):
    assert examine(Body(b"a: 1", f"application/yaml{blank}; b=c".encode())).request == {"a": 1}


def test_stacked_cbor_tags_encode_once():
    assert examine(Body(b"\xa1\x61a" + b"\xd7" * 20 + b"\x41z", b"application/cbor")).request == {"a": "7a"}


def test_cbor_shared_values_build_no_cycle():
    assert examine(Body(b"\xd8\x1c\xa1\x61a\xd8\x1d\x00", b"application/cbor")).request == {"a": 0}


def test_protobuf_gives_kind_and_metadata_and_says_that_it_is_partial():
    metadata = message(
        *[(1, "x"), (2, ""), (5, "u"), (6, "3"), (7, 0), (8, message((1, 86400))), (9, b""), (10, 0)],
        *[(11, message((1, "app"), (2, b"\xff"))), (12, message((1, "token"), (2, "t"))), (14, "f")],
        (13, message((1, "Shop"), (6, 0))),
        (17, message((1, "kubectl"), (7, message((1, '{"f:spec":{}}'))))),
    )
    outcome = examine(None, envelope("Cart", (1, metadata), (2, "opaque")))
    assert outcome.response == {
        "apiVersion": "v1",
        "kind": "Cart",
        "metadata": {
            "name": "x",
            "uid": "u",
            "resourceVersion": "3",
            "creationTimestamp": "1970-01-02T00:00:00Z",
            "deletionGracePeriodSeconds": 0,
            "labels": {"app": "\ufffd"},
            "annotations": {"token": HIDDEN},
            "ownerReferences": [{"kind": "Shop", "controller": False}],
            "finalizers": ["f"],
            "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}}],
        },
    }
    assert b'"controller":false' in outcome.text  # above, 0 would pass for it
    assert outcome.identity == ("x", "u", "3")
    assert outcome.notes["body-partial"] == "response"


def test_a_protobuf_list_names_its_items():
    listed = envelope("CartList", (1, message((2, "9"))), (2, message((1, message((1, "x"))))))
    response = examine(None, listed, method="GET", code=200).response
    assert (response["metadata"], response["items"]) == (
        {"resourceVersion": "9"},
        [{"metadata": {"name": "x"}}],
    )


@pytest.mark.parametrize("kind", ["DeleteOptions", ""])
def test_protobuf_delete_options_and_status_are_whole(kind):
    options = envelope(kind, (1, 0), (2, message((1, "u"))), (4, "Orphan"), (5, "All"))
    details = message((1, "x"), (4, message((1, "Why"), (2, "because"), (3, "spec"))), (5, 0))
    status = envelope("Status", (1, b""), (2, "Failure"), (3, "no"), (4, "Conflict"), (5, details), (6, 409))
    outcome = examine(options, status, method="DELETE", code=409)
    assert (
        outcome.request.items()
        >= {
            "gracePeriodSeconds": 0,
            "preconditions": {"uid": "u"},
            "propagationPolicy": "Orphan",
            "dryRun": ["All"],
        }.items()
    )
    assert outcome.status == {
        "metadata": {},
        "status": "Failure",
        "message": "no",
        "reason": "Conflict",
        "details": {"name": "x", "causes": [{"reason": "Why", "message": "because", "field": "spec"}]},
        "code": 409,
    }
    assert outcome.response == outcome.status | {"kind": "Status", "apiVersion": "v1"}
    assert not outcome.notes


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (Body(b'{"token":"hunter2"'), "not a valid object in JSON"),
        (Body(b'{"a":1} hunter2'), "not a valid object in JSON"),
        (Body(b'"hunter2"'), "not a valid object in JSON"),
        (Body(b"\n"), "not a valid object in JSON"),
        (Body(b"a: [hunter2", b"application/yaml"), "not a valid object in YAML"),
        (Body(b"hunter2", b"application/yaml"), "not a valid object in YAML"),
        (Body(b"\xa1\x61a", b"application/cbor"), "not a valid object in CBOR"),
        (Body(b"k8s\0\x12\x7fhunter2", PROTOBUF), "not a valid object in protobuf"),
        (Body(b"hunter2", b"text/hunter2"), "not a valid object in JSON, YAML, CBOR or protobuf"),
        (Body(gzip.compress(b"{}")[:-3], b"", b"gzip"), "not valid gzip"),
        (Body(b"\x1f\x8bhunter2hunter2", b"", b"gzip"), "not valid gzip"),
        (Body(b"\xa1\x61a" + b"\x81" * 5000 + b"\0", b"application/cbor"), TOO_DEEP),
    ],
)
def test_an_unreadable_body_is_left_out_with_a_reason_that_quotes_nothing(body, reason):
    outcome = examine(body, stored())
    assert (outcome.request, outcome.omitted) == (None, {"request": reason})
    assert (outcome.response, outcome.identity) == (stored(), ("c-1", "u-1", "7"))


def test_gzip_may_have_several_members():
    assert examine(Body(gzip.compress(b'{"a"') + gzip.compress(b":1}"), b"", b"gzip")).request == {"a": 1}


@pytest.mark.parametrize(("excess", "omitted"), [(0, {}), (1, {"response": "larger than 20 MiB"})])
def test_the_size_limit_holds_after_unpacking(excess, omitted):
    padding = MAX_BODY_BYTES - len(as_json(stored({"pad": ""})).data) + excess
    outcome = examine(None, gzipped(as_json(stored({"pad": "x" * padding}))))
    assert (outcome.omitted, outcome.identity) == (omitted, ("c-1", "u-1", "7"))


@pytest.mark.parametrize("encoding", ["json", "indented", "gzip"])
def test_the_beginning_of_a_body_still_names_the_object(encoding):
    whole = ENCODINGS[encoding](stored({"n": list(range(3000))}, labels={"name": "not-this"}))
    outcome = examine(None, Body(whole.data[:1000], whole.content_type, whole.content_encoding, cut=True))
    assert (outcome.response, outcome.omitted) == (None, {"response": "larger than 20 MiB"})
    assert (outcome.identity, outcome.notes) == (("c-1", "u-1", "7"), {})


def test_the_beginning_of_yaml_still_names_the_object():
    text = b'metadata:\n  labels:\n    name: no\n  name: x\n  resourceVersion: "7"\n  uid: u\nspec:\n  uid: "'
    assert examine(None, Body(text, b"application/yaml", cut=True)).identity == ("x", "u", "7")


def test_a_value_that_was_cut_short_is_not_taken():
    outcome = examine(None, Body(b'{"metadata":{"name":"x","uid":"u-', cut=True))
    assert outcome.identity == ("x", None, None)
    assert outcome.notes == {"object-ref-incomplete": "only the beginning of the response was captured"}


@pytest.mark.parametrize("depth", [MAX_DEPTH, 900, 9000])
@pytest.mark.parametrize("place", [b'{"spec":%s,"metadata":{%s}}', b'{"metadata":{"x":%s,%s}}'])
def test_deep_nesting_hides_no_name(place, depth):
    body = place % (nested(depth), b'"name":"x","uid":"u"')
    assert examine(body, code=409).identity == ("x", "u", None)
    outcome = examine(body, body)
    assert (outcome.omitted, outcome.identity) == ({}, ("x", "u", None))
    assert outcome.notes["body-cut"] == f"request: {TOO_DEEP}; response: {TOO_DEEP}"


@pytest.mark.parametrize("depth", [MAX_DEPTH, 9000])
def test_a_deep_subtree_is_cut_and_the_rest_is_kept(depth):
    outcome = examine(b'{"x":%s,"spec":{"admin":true,"token":"t"}}' % nested(depth))
    kept = b'%s"[CUT]"%s' % (b"[" * (MAX_DEPTH - 1), b"]" * (MAX_DEPTH - 1))
    assert outcome.request == {"x": json.loads(kept), "spec": {"admin": True, "token": HIDDEN}}


def test_the_deepest_body_that_is_allowed_is_whole():
    body = b'{"x":%s}' % nested(MAX_DEPTH - 1)
    outcome = examine(body, stored())
    assert (outcome.request, outcome.notes) == (json.loads(body), {})


def test_a_secret_at_the_deepest_level_is_redacted():
    levels = MAX_DEPTH - 1
    body = b'{"a":' * levels + b'{"token":"hunter2","pad":"%s"}' % (b"x" * 5000) + b"}" * levels
    outcome = examine(body)
    assert (outcome.omitted, outcome.text.count(HIDDEN.encode())) == ({}, 1)


def cut_tree(value, levels):
    if isinstance(value, dict | list) and not levels:
        return CUT_MARKER
    if isinstance(value, dict):
        return {key: cut_tree(each, levels - 1) for key, each in value.items()}
    return [cut_tree(each, levels - 1) for each in value] if isinstance(value, list) else value


@given(values, st.integers(0, 4))
def test_the_cut_is_exact_whatever_the_strings_hold(value, levels):
    assert json.loads(cut_below(json.dumps(value).encode(), levels)) == cut_tree(value, levels)


@given(values, words, st.integers(0, 40) | st.integers(MAX_DEPTH - 4, MAX_DEPTH + 1))
def test_the_quick_measure_of_depth_misses_nothing_and_passes_ordinary_bodies(value, word, levels):
    for _ in range(levels):
        value = [word, value]
    suspected = may_be_too_deep(json.dumps([value] * 9).encode())
    assert suspected or cut_tree([value], MAX_DEPTH) == [value]
    assert not suspected or levels > 40


@given(st.dictionaries(words, values), st.integers(0, 200))
def test_the_upper_levels_of_any_beginning_say_nothing_untrue(document, length):
    kept = json.loads(close_beginning(cut_below(json.dumps(document).encode()[:length], 1)) or b"{}")
    assert kept.items() <= cut_tree(document, 1).items()


@pytest.mark.parametrize(
    "text",
    [
        b'{"kind":"A","metadata":{"name":"x"},"spec":{"a": 1}}',
        b'{"spec":{"a":\n1},"kind":"A"}',
        b'{"spec":{"a":1},"kind":"A"} ',
        b'{"metadata":{"name":"x","unusual":1},"spec":{}}\n',
        b'{"metadata":{"name":"x"},"unusual":1}',
        b'{"metadata":[],"sp\\u0065c":1}',
    ],
)
def test_the_quick_reading_loses_no_key_and_keeps_the_order(text):
    assert repr(examine(text).request) == repr(json.loads(text, parse_int=Decimal))


@pytest.mark.parametrize(
    ("accept", "asked"),
    [
        (b"%s, */*", b"application/json,*/*"),
        (b"%s;as=Table;v=v1,application/json", b"application/json;as=Table;v=v1,application/json"),
        (b"%s", None),
        (b"%s,application/yaml", None),
        (b"%s,application/json;q=0", None),
    ],
)
def test_json_is_asked_for_only_where_the_client_takes_it(accept, asked):
    assert prefer_json(accept % PROTOBUF) == (asked or accept % PROTOBUF)


@pytest.mark.parametrize(
    "wide",
    [
        b"".join(b'"%x":0,' % n for n in range(MAX_WIDTH + 1)),
        b'"x":[%b{"token":"hunter2"}],' % (b"0," * MAX_WIDTH),
    ],
    ids=["keys", "elements"],
)
def test_what_is_too_wide_to_open_is_cut_and_the_rest_is_kept(wide):
    outcome = examine(b'{%b"spec":{"admin":true}}' % wide)
    assert (outcome.request["spec"], outcome.text.count(b"[CUT]") > 0) == ({"admin": True}, True)
    assert outcome.notes["body-cut"] == "request: more than 100,000 values side by side"
    assert "hunter2" not in outcome.everything


@given(st.lists(st.tuples(st.sampled_from("ab"), values), max_size=5))
def test_repeated_keys_merge_alike_whether_or_not_they_are_decoded(pairs):
    text = ("{" + ", ".join(f'"{key}": {json.dumps(value)}' for key, value in pairs) + "}").encode()
    reader = JsonReader(CpuBudget())
    assert json.loads(encode(reader.members(text))) == json.loads(encode(reader.tree(text)))


@pytest.mark.parametrize("depth", [150, 5000])
def test_a_long_chain_of_repeated_keys_costs_no_body(depth):
    chain = b'{"a":' * depth + b'{"%b":"%b"}' + b"}" * depth
    outcome = examine(b'{"x":%b,"x":%b,"spec":1}' % (chain % (b"p", b"p" * 10**6), chain % (b"q", b"")))
    assert (outcome.request["spec"], b"pppp" in outcome.text) == (1, depth < MAX_DEPTH)
