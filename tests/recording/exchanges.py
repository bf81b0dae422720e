"""Bodies in every encoding, and an examination that gives what an event would hold."""

import gzip
import json
import os
from decimal import Decimal

import cbor2
import msgspec
import yaml

from sidecar.audit.object_paths import LAST_APPLIED as LAST_APPLIED
from sidecar.audit.request_info import parse_request
from sidecar.codec.body import Body
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.recording.findings import FindingsBuilder, Job
from sidecar.redaction.model import FingerprintKey
from sidecar.redaction.redactor import Redactor
from sidecar.redaction.rules_file import DEFAULT_REDACTION, parse_redaction

CARTS = "/apis/shop.example/v1/namespaces/a/carts"
SECRETS = "/apis/shop.example/v1/namespaces/a/tenantsecrets"
HIDDEN = "[REDACTED]"
PROTOBUF = b"application/vnd.kubernetes.protobuf"
KEY = FingerprintKey("k-1", os.urandom(32))


def cart(spec=None, **metadata):
    return {"kind": "Cart", "apiVersion": "shop.example/v1", "metadata": metadata, "spec": spec or {}}


def stored(spec=None, **metadata):
    return cart(spec, **{"name": "c-1", "uid": "u-1", "resourceVersion": "7"} | metadata)


def failure(message, *causes):
    details = {"details": {"causes": [{"field": f, "message": m} for f, m in causes]}} if causes else {}
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, **details}


def nested(depth):
    return b"[" * depth + b"]" * depth


def as_json(value):
    return Body(msgspec.json.encode(value) + b"\n", b"application/json")


def as_escaped_json(value):
    """With every character of every string written as an escape."""

    def spell(item):
        if isinstance(item, dict):
            return "{" + ",".join(f"{spell(key)} :{spell(each)}" for key, each in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ",".join(map(spell, item)) + "]"
        if isinstance(item, str):
            units = item.encode("utf-16-be").hex(" ", 2).split()
            return '"' + "".join(f"\\u{unit}" for unit in units) + '"'
        return json.dumps(item)

    return Body(spell(value).encode(), b"application/json")


def as_cbor(value):
    def convert(item):
        if isinstance(item, dict):
            return {key.encode(): convert(each) for key, each in item.items()}
        if isinstance(item, list):
            return [convert(each) for each in item]
        return item.encode() if isinstance(item, str) else item

    return Body(b"\xd9\xd9\xf7" + cbor2.dumps(convert(value)), b"application/cbor")


def gzipped(body):
    return Body(gzip.compress(body.data, 1), body.content_type, b"gzip")


ENCODINGS = {
    "json": as_json,
    "indented": lambda value: Body(json.dumps(value, indent=2).replace("\n", "\r\n").encode()),
    "spaced": lambda value: Body(json.dumps(value).encode(), b"Application/JSON; charset=utf-8"),
    "escaped": as_escaped_json,
    "gzip": lambda value: gzipped(as_json(value)),
    "yaml": lambda value: Body(yaml.dump(value, Dumper=_Dumper).encode(), b"application/yaml"),
    "cbor": as_cbor,
}


class _Dumper(yaml.CSafeDumper):
    """Quotes what might be read as something else, since PyYAML and Kubernetes differ on that."""


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if len(text) > 1 and text.isalpha() else '"'
    ),
)


def message(*fields):
    """A protobuf message from pairs of a field number and an int, str or bytes."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def envelope(kind, *fields):
    return Body(b"k8s\0" + message((1, message((1, "v1"), (2, kind))), (2, message(*fields))), PROTOBUF)


def job(
    request=None,
    response=None,
    *,
    method="POST",
    url=CARTS,
    code=201,
    record=True,
    omit=False,
    agent="",
    redaction=DEFAULT_REDACTION,
    key=KEY,
    **fields,
):
    """A body is a Body, the bytes of JSON, or a value. `record` may also be "request"."""

    def body(given):
        if given is None or isinstance(given, Body):
            return given
        return Body(given, b"application/json") if isinstance(given, bytes) else as_json(given)

    info, redactor = parse_request(method, url), Redactor(redaction)
    (target, in_target), (agent, in_agent) = redactor.uri(url, info), redactor.user_agent(agent)
    made = Job(info, code, target, agent)
    made.request, made.response = body(request), body(response)
    made.record_request, made.record_response, made.omit_managed_fields = bool(record), record is True, omit
    made.secrets, made.fingerprint_key = in_target + in_agent, key
    for name, value in fields.items():
        setattr(made, name, body(value) if name == "read_back" else value)
    return made


class Outcome:
    """Findings as a reader of the log gets them."""

    def __init__(self, found):
        self.text = msgspec.json.encode(
            [found.request_object or None, found.response_object or None, found.object_ref]
        )
        self.request, self.response, self.ref = json.loads(self.text.decode(), parse_int=Decimal)
        self.status = msgspec.to_builtins(found.response_status)
        self.omitted = {side: problem.text for side, problem in found.omitted.items()}
        self.uri, self.agent = found.request_uri, found.user_agent
        self.notes = {key.removeprefix("audit-sidecar/"): text for key, text in found.annotations.items()}
        self.identity = self.ref and tuple(self.ref.get(key) for key in ("name", "uid", "resourceVersion"))
        self.everything = repr(vars(self))
        self.originals, self.needs_read_back = found.originals, found.needs_read_back
        assert not set(self.text) & set(b"\r\n")


def examine(*bodies, rules="rules: []", **options):
    redaction = parse_redaction(rules.encode() if isinstance(rules, str) else rules, "rules.yaml")
    return Outcome(
        FindingsBuilder(job(*bodies, redaction=redaction, **options), redaction, CpuBudget()).build()
    )
