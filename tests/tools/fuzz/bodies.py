"""Targets for bodies in each encoding."""

import json
import re
from decimal import Decimal

from sidecar.codec.body import Body
from tests.recording.exchanges import (
    ENCODINGS,
    HIDDEN,
    LAST_APPLIED,
    PROTOBUF,
    SECRETS,
    as_json,
    envelope,
    examine,
    failure,
    message,
    stored,
)
from tests.tools.fuzz.configuration import YAML_WORDS
from tests.tools.fuzz.target import target

JSON_WORDS = (
    rb'"token":|"metadata":|"managedFields":|"items":|"rows":|"kind":"Table"|"kind":"Status"|"path":|"value":'
    rb"|\u0074|\ud800|\\|\"|[[[[|]]]]|{}|null|1e999"
)
OBJECTS = [
    stored(
        {"token": "t", "n": [1, 0.5, None]}, annotations={LAST_APPLIED: '{"token":"t"}'}, managedFields=[]
    ),
    {
        "kind": "Table",
        "columnDefinitions": [{"name": "Token"}],
        "rows": [{"cells": ["t"], "object": stored()}],
    },
    failure('spec.token: Invalid value: "t": no', ("data[k]", "Invalid value: map[token:t]")),
    [{"op": "add", "path": "/data/0", "value": "t"}],
]


def _strings_under(key, value, under=False):
    """Objects are tuples of pairs here, so that a repeated key hides nothing."""
    if isinstance(value, tuple):
        return [text for name, each in value for text in _strings_under(key, each, name == key)]
    if isinstance(value, list):
        return [text for each in value for text in _strings_under(key, each, under)]
    return [value] if under and isinstance(value, str) else []


def _examined(body):
    """The result is one line of JSON with no token in it, whichever way the body is used."""
    for options in ({"code": 422, "url": SECRETS}, {"omit": True}, {}):
        outcome = examine(body, body, **options)
        assert (outcome.request is None) == ("request" in outcome.omitted)
        assert "could not be redacted" not in outcome.omitted.values()
        logged = json.loads(outcome.text, object_pairs_hook=tuple, parse_int=Decimal)
        assert set(_strings_under("token", logged)) <= {"", HIDDEN}
    return outcome


@target([as_json(each).data for each in OBJECTS] + [b'{"a":{"token":"t"} ,\n"a":"\xff\\ud800"}'], JSON_WORDS)
def json_body(data):
    """Whatever a lenient parser takes for an object is recorded, and with no secret in it, faithfully."""
    outcome = _examined(Body(data))
    _examined(Body(data, cut=True))
    try:
        sent = json.loads(data.decode(errors="replace"), parse_int=Decimal, parse_constant=int)
    except (ValueError, RecursionError):
        return
    if isinstance(sent, dict | list) and data.count(b"[") + data.count(b"{") < 200:
        assert not outcome.omitted
        untouched = not outcome.notes.keys() & {"redacted", "duplicate-keys"}
        if untouched and data.isascii() and not re.search(rb"\\u[dD]|token", data):
            assert outcome.request == sent


@target([ENCODINGS["yaml"](each).data for each in OBJECTS], YAML_WORDS)
def yaml_body(data):
    _examined(Body(data, b"application/yaml"))
    _examined(Body(data, b"application/yaml", cut=True))


@target(
    [ENCODINGS["cbor"](each).data for each in OBJECTS], b"\xd6|\xd8\x1c|\xd8\x1d|\xbf|\x9f|\xff|\x45token"
)
def cbor_body(data):
    _examined(Body(data, b"application/cbor"))


@target(
    [
        envelope(
            "Cart", (1, message((1, "x"), (8, message((1, 9))), (12, message((1, "token"), (2, "t")))))
        ).data,
        envelope("CartList", (2, message((1, message((17, message((7, message((1, "{}")))))))))).data,
        envelope("Status", (3, "no"), (5, message((4, message((2, "why")))))).data,
        envelope("DeleteOptions", (1, 0), (5, "All")).data,
    ]
)
def protobuf_body(data):
    _examined(Body(data, PROTOBUF))


@target([ENCODINGS["gzip"](OBJECTS[0]).data * 2, ENCODINGS["gzip"](OBJECTS[0]).data])
def gzip_body(data):
    _examined(Body(data, b"", b"gzip"))
    _examined(Body(data, b"", b"gzip", cut=True))
