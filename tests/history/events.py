"""Events for the tests of the log commands, as dicts in kube-apiserver's order of fields."""

import io
import itertools
import json
from datetime import UTC, datetime, timedelta

from sidecar.audit.annotations import CHAIN, EVENT_ID, OWN_EVENT, POD
from sidecar.audit.chain import NO_DIGEST
from sidecar.trail.decoding import decode_log

CARTS = "/apis/shop.example/v1/namespaces/a/carts"

_START = datetime(2026, 3, 4, 5, 0, tzinfo=UTC)
_serial = itertools.count()


def timestamp(seconds):
    return (_START + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def event(verb="get", name="x", *, at=0, took=0, user="ana", code=200, query="", subresource="", **fields):
    """`at` is in seconds after 05:00. `fields` replace the event's own, and None removes one."""
    in_url = "" if verb == "create" and not subresource else name
    ref = {"resource": "carts", "namespace": "a", "name": name, "apiGroup": "shop.example"}
    whole = {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "level": "RequestResponse" if "responseObject" in fields else "Metadata",
        "auditID": f"audit-{next(_serial):08}",
        "stage": "ResponseComplete",
        "requestURI": "/".join(filter(None, [CARTS, in_url, subresource])) + (query and f"?{query}"),
        "verb": verb,
        "user": {"username": user},
        "sourceIPs": ["10.0.0.9"],
        "objectRef": {key: value for key, value in (ref | {"subresource": subresource}).items() if value},
        "responseStatus": {"metadata": {}, "code": code},
        "requestReceivedTimestamp": timestamp(at),
        "stageTimestamp": timestamp(at + took),
    }
    return {key: value for key, value in (whole | fields).items() if value is not None}


def sidecar_event(*args, annotations=(), **fields):
    return event(*args, annotations={EVENT_ID: f"event-{next(_serial):08}", **dict(annotations)}, **fields)


def own_event(kind, at=0):
    """An event in which the sidecar reports on itself."""
    status = {"metadata": {}, "code": 200, "message": f"about a {kind}"}
    fields = {"stage": "ResponseStarted", "objectRef": None, "requestURI": "/", "responseStatus": status}
    return sidecar_event(kind, at=at, user="system:audit-sidecar", annotations={OWN_EVENT: kind}, **fields)


def chained(*events, pod="shop/web-0", run=1):
    """As one run of a sidecar would number them. The links have no true digests."""
    return [
        each
        | {
            "annotations": {EVENT_ID: f"event-{next(_serial):08}", POD: pod}
            | each.get("annotations", {})
            | {CHAIN: f"1:{pod.replace('/', '-')}-log:{run}:{number}:{NO_DIGEST}"}
        }
        for number, each in enumerate(events, start=1)
    ]


def write(version, verb="update", *, size, **fields):
    """A write that stores this version of a cart, by default that many seconds after 05:00."""
    return event(verb, **{"at": version, "responseObject": cart(version, size=size)} | fields)


def scale(version, replicas, **fields):
    answer = cart(version) | {"kind": "Scale", "spec": {"replicas": replicas} if replicas else {}}
    return event("patch", at=version, subresource="scale", responseObject=answer, **fields)


def cart(version=None, name="x", metadata=(), **spec):
    stored = {"uid": "uid-1", "resourceVersion": str(version)} if version else {}
    metadata = {"name": name, "namespace": "a", **stored, **dict(metadata)}
    return {"kind": "Cart", "apiVersion": "shop.example/v1", "metadata": metadata, "spec": spec}


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def lines(*events):
    return b"".join(compact(each) + b"\n" for each in events)


def decode(data, piece_bytes=2**20):
    stream, damage = io.BytesIO(data), []
    entries = decode_log(iter(lambda: stream.readline(piece_bytes), b""), damage.append)
    return [json.loads(entry.line) for entry in entries], damage
