"""What a caller tries to hide from the record, against a real server."""

import json
from urllib.parse import quote

import pytest

from sidecar.audit.annotations import CONTENT_HIDDEN, CONTENT_MISSING, OUTCOME_UNKNOWN, READ_BACK
from tests.cluster.cases.encodings import PROTOBUF, envelope, field
from tests.rig.aggregated import TYPED_GROUP_VERSION, flunder_api
from tests.rig.client import Client, bearer
from tests.rig.control_plane import token
from tests.rig.server import FLUNDERS, flunder

pytestmark = pytest.mark.cluster

EVIL = "evil.example/miner:9"
JSON_PATCH = [("Content-Type", "application/json-patch+json")]
DEVICE_CLASSES = f"/apis/{TYPED_GROUP_VERSION}/deviceclasses"
IN_PROTOBUF = [("Content-Type", f"application/{PROTOBUF}"), ("Accept", f"application/{PROTOBUF}")]


@pytest.fixture(scope="module")
def api(front, tmp_path_factory):
    with flunder_api(front, tmp_path_factory.mktemp("hiding"), policy="RequestResponse") as api:
        yield api


@pytest.fixture
def send(api):
    def request(*arguments):
        reply = client.request(*arguments)
        return reply, api.sidecar.event_for(reply)

    with Client(api.sidecar.port, headers=bearer(token("ana"))) as client:
        yield request


def test_what_is_sent_beside_an_object_hides_nothing_in_it(send):
    sent = flunder(spec={"image": EVIL})
    for query, body, headers in (
        (f"?token={quote(EVIL)}", sent, []),
        ("", sent, [("User-Agent", f"kubectl/v1.34 token={EVIL}")]),
        ("", sent | {"token": [EVIL]}, []),
    ):
        _, event = send("POST", FLUNDERS + query, body, headers)
        assert event["requestObject"]["spec"] == event["responseObject"]["spec"] == {"image": EVIL}
    _, event = send("POST", FLUNDERS, flunder(spec={"run": EVIL, "password": EVIL}))
    assert event["annotations"][CONTENT_HIDDEN] == "requestObject.spec.run, responseObject.spec.run"


def test_a_patch_shows_what_it_stored_however_it_asks_to_be_answered(send):
    send("POST", FLUNDERS, flunder("patched", {"env": [{"name": "RUN", "value": "a"}]}))
    patch = [
        {"op": "add", "path": "/spec/password", "value": EVIL},
        {"op": "move", "from": "/spec/password", "path": "/spec/run"},
        {"op": "replace", "path": "/spec/env/0/value", "value": EVIL},
    ]
    for form, query in ("PartialObjectMetadata", ""), ("Table", ""), ("Table", "?includeObject=x"):
        accept = ("Accept", f"application/json;as={form};g=meta.k8s.io;v=v1")
        _, event = send("PATCH", f"{FLUNDERS}/patched{query}", patch, [*JSON_PATCH, accept])
        if query:
            assert OUTCOME_UNKNOWN in event["annotations"]
            assert CONTENT_HIDDEN in event["annotations"]
        else:
            assert event["annotations"][READ_BACK] == "same-version"
            assert event["responseObject"]["spec"] == {"env": [{"name": "RUN", "value": EVIL}], "run": EVIL}


def test_every_stored_create_in_protobuf_has_its_content_or_a_mark(send):
    events = {}
    for number, timeout in enumerate(["30s", *(f"{500 * step}us" for step in range(1, 25))]):
        name = f"timed-{number}"
        body = envelope("DeviceClass", field(1, field(1, name)) + field(2, field(4, EVIL.replace(":", "-"))))
        events[name] = send("POST", f"{DEVICE_CLASSES}?timeout={timeout}", body, IN_PROTOBUF)[1]
    stored = {each["metadata"]["name"]: each for each in send("GET", DEVICE_CLASSES)[0].json()["items"]}

    assert events["timed-0"]["annotations"][READ_BACK] == "same-version"
    assert CONTENT_MISSING not in events["timed-0"]["annotations"]
    for name, event in events.items():
        if name in stored and event["responseStatus"]["code"] != 201:
            assert event["annotations"].keys() >= {OUTCOME_UNKNOWN, READ_BACK}, json.dumps(event)
        if event["annotations"].get(READ_BACK, "").endswith("-version"):
            assert event["responseObject"]["spec"] == stored[name]["spec"]
    print(
        [
            (n in stored, e["responseStatus"]["code"], e["annotations"].get(READ_BACK))
            for n, e in events.items()
        ]
    )
