"""Every verb and outcome, in plain JSON, through the aggregator."""

import json

from tests.cluster.caller import DEVICE_CLASSES
from tests.cluster.cases.case import Case, a_device_class, a_flunder, accepting, typed
from tests.cluster.oracle import (
    as_sent,
    named_as_sent,
    never_sent,
    redacted,
    refusal_as_answered,
    request_omitted,
    response_omitted,
)
from tests.rig.server import GROUP_VERSION, flunder

CHANGE = {"spec": {"reference": "changed"}}
PASSWORD = "hunter2"
MERGE = typed("merge-patch+json")
WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Origin": "https://localhost",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}


def write(name, verb, code, method, suffix, body, headers=(), **options):
    """A write to a Flunder that exists. `body` may be a function of that Flunder."""

    def act(c):
        c.send(method, c.url + suffix, body(c.existing) if callable(body) else body, headers)

    return Case(name, verb, code, act, a_flunder, **options)


def create(name, code, body, query="", headers=(), **options):
    return Case(
        name, "create", code, lambda c: c.send("POST", c.collection + query, body(c), headers), **options
    )


def read(name, verb, code, target, headers=(), method="GET", allow=()):
    """`target` is a template over the Caller `c`."""
    return Case(
        name, verb, code, lambda c: c.send(method, target.format(c=c), None, headers), a_flunder, allow
    )


def leave_a_watch(c):
    with c.front.client("ana") as client:
        # Without a version, a busy server's cache may give up on catching up, and send an error.
        response = client.stream(c.collection + "?watch=1&resourceVersion=0")
        first = json.loads(response.readline())
        assert first["type"] == "ADDED", first
        response.close()


def watch_over_websocket(c):
    with c.front.client("ana") as client, client.stream(c.collection + "?watch=1", WEBSOCKET) as response:
        assert response.status == 101
        assert response.fp.read(1) == b"\x81"  # a text frame


def stale(existing):
    return existing | {"metadata": existing["metadata"] | {"resourceVersion": "1"}}


def with_finalizer(c):
    c.create(c.flunder(finalizers=["example.com/hold"]))


CASES = [
    create("create", 201, lambda c: c.flunder()),
    create("create with generateName", 201, lambda c: flunder()),
    create("create with a uid of its own", 201, lambda c: c.flunder(uid="chosen-by-the-client")),
    create("create, dry run", 201, lambda c: flunder(), "?dryRun=All"),
    create("create answered as Table", 201, lambda c: flunder(), "", accepting("json", "Table")),
    create(
        "create answered as metadata",
        201,
        lambda c: flunder(),
        "",
        accepting("json", "PartialObjectMetadata"),
    ),
    create("create with a field that is pruned", 201, lambda c: c.flunder() | {"extra": 1}, allow=(as_sent,)),
    create(
        "create, 400 strict",
        400,
        lambda c: c.flunder() | {"extra": 1},
        "?fieldValidation=Strict",
        allow=(as_sent, named_as_sent),
    ),
    create("create, 400 wrong namespace", 400, lambda c: c.flunder(namespace="elsewhere")),
    create("create with a password", 201, lambda c: c.flunder({"password": PASSWORD}), allow=(redacted,)),
    create(
        "create, 422 that echoes a password",
        422,
        lambda c: c.flunder({"password": f"{PASSWORD} !"}),
        allow=(redacted,),
    ),
    create("create, 409", 409, lambda c: c.flunder(), given=a_flunder),
    create("create, 413", 413, lambda c: c.flunder({"reference": "x" * 3 * 2**20}), allow=(request_omitted,)),
    create("create, 415", 415, lambda c: c.flunder(), "", typed("xml"), allow=(request_omitted,)),
    create("create, 422", 422, lambda c: c.flunder({"referenceType": "Unheard"})),
    Case(
        "create, 403",
        "create",
        403,
        lambda c: c.send("POST", c.collection, c.flunder(), user="bob"),
        allow=(as_sent,),
    ),
    Case("create, cluster-scoped", "create", 201, lambda c: c.send("POST", DEVICE_CLASSES, c.device_class())),
    write("update", "update", 200, "PUT", "", lambda old: old | CHANGE),
    write("update that changes nothing", "update", 200, "PUT", "", lambda old: old),
    write("update, 409", "update", 409, "PUT", "", stale),
    write("update status", "update", 200, "PUT", "/status", lambda old: old | {"status": {"ready": True}}),
    write("merge patch", "patch", 200, "PATCH", "", CHANGE, MERGE),
    write("merge patch, dry run", "patch", 200, "PATCH", "?dryRun=All", CHANGE, MERGE),
    write(
        "merge patch of managedFields",
        "patch",
        200,
        "PATCH",
        "",
        {"metadata": {"managedFields": [{}]}},
        MERGE,
    ),
    write("patch status", "patch", 200, "PATCH", "/status", {"status": {"ready": True}}, MERGE),
    write("patch scale", "patch", 200, "PATCH", "/scale", {"spec": {"replicas": 3}}, MERGE),
    write("patch, 404", "patch", 404, "PATCH", "-absent", CHANGE, MERGE),
    write(
        "JSON patch",
        "patch",
        200,
        "PATCH",
        "",
        [{"op": "remove", "path": "/spec/reference"}],
        typed("json-patch+json"),
    ),
    write(
        "JSON patch, 422",
        "patch",
        422,
        "PATCH",
        "",
        [{"op": "remove", "path": "/no"}],
        typed("json-patch+json"),
    ),
    Case(
        "strategic merge patch",
        "patch",
        200,
        lambda c: c.send(
            "PATCH", c.typed_url, {"metadata": {"labels": {"a": "b"}}}, typed("strategic-merge-patch+json")
        ),
        a_device_class,
    ),
    Case(
        "apply that creates",
        "patch",
        201,
        lambda c: c.send("PATCH", c.url + "?fieldManager=m", c.flunder(), typed("apply-patch+yaml")),
    ),
    Case(
        "apply, 409",
        "patch",
        409,
        lambda c: c.send("PATCH", c.url + "?fieldManager=m", c.flunder() | CHANGE, typed("apply-patch+yaml")),
        a_flunder,
    ),
    write("delete", "delete", 200, "DELETE", "", None),
    write("delete with options", "delete", 200, "DELETE", "", {"gracePeriodSeconds": 0, "dryRun": ["All"]}),
    write("delete with options in the query", "delete", 200, "DELETE", "?gracePeriodSeconds=0", None),
    write("delete, 404", "delete", 404, "DELETE", "-absent", None),
    write("delete, 409", "delete", 409, "DELETE", "", {"preconditions": {"uid": "another"}}),
    Case("delete held by a finalizer", "delete", 200, lambda c: c.send("DELETE", c.url), with_finalizer),
    Case("deletecollection", "deletecollection", 200, lambda c: c.send("DELETE", c.collection), a_flunder),
    Case(
        "deletecollection with options",
        "deletecollection",
        200,
        lambda c: c.send("DELETE", c.collection + "?labelSelector=a%3Db", {"propagationPolicy": "Orphan"}),
    ),
    read("get", "get", 200, "{c.url}"),
    read("get status", "get", 200, "{c.url}/status"),
    read("get as Table", "get", 200, "{c.url}", accepting("json", "Table")),
    read("get, 404", "get", 404, "{c.url}-absent"),
    read("get a name that needs escaping", "get", 404, "{c.url}%20%C3%A9%22%3C"),
    read("get an unknown resource", "get", 404, "{c.collection}-unknown/x", allow=(response_omitted,)),
    read("get, 406", "get", 406, "{c.url}", accepting("xml"), allow=(refusal_as_answered,)),
    read("HEAD", "get", 200, "{c.url}", method="HEAD", allow=(never_sent,)),
    read("list", "list", 200, "{c.collection}"),
    read(
        "list with a watch=false that only Go can read",
        "list",
        200,
        "{c.collection}?watch=fal%C5%BFe&timeoutSeconds=1",
    ),
    read(
        "list across namespaces",
        "list",
        200,
        f"/apis/{GROUP_VERSION}/flunders?limit=1&fieldSelector=metadata.name%3D{{c.name}}",
    ),
    read("list by name", "list", 200, "{c.collection}?fieldSelector=metadata.name%3D{c.name}"),
    read("list as Table", "list", 200, "{c.collection}?includeObject=Object", accepting("json", "Table")),
    read("list as metadata", "list", 200, "{c.collection}", accepting("json", "PartialObjectMetadataList")),
    read("list with a bad selector", "list", 400, "{c.collection}?labelSelector=%21%21"),
    read(
        "watch", "watch", 200, "{c.collection}?watch&timeoutSeconds=1&fieldSelector=metadata.name%3D{c.name}"
    ),
    read("watch by the old path", "watch", 200, f"/apis/{GROUP_VERSION}/watch/flunders?timeoutSeconds=1"),
    Case("watch, 403", "watch", 403, lambda c: c.send("GET", c.collection + "?watch=1", user="bob")),
    Case("watch that the client leaves", "watch", 200, leave_a_watch, a_flunder),
    Case("watch over WebSocket", "watch", 101, watch_over_websocket, a_flunder),
    read("discovery", "get", 200, f"/apis/{GROUP_VERSION}"),
    read("OpenAPI", "get", 200, f"/openapi/v3/apis/{GROUP_VERSION}"),
]
