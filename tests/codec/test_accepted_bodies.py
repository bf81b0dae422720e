"""Whatever a real server accepts is in the event, however it is written and whatever answer is asked for."""

import json

import pytest

from sidecar.gocompat.yamljson import go_may_skip_text
from tests.gocompat import yaml_documents
from tests.rig.aggregated import flunder_api
from tests.rig.server import FLUNDERS, GROUP_VERSION, flunder

pytestmark = pytest.mark.cluster

HEAD = f"apiVersion: {GROUP_VERSION}\nkind: Flunder\nmetadata: {{generateName: a-}}\n"
SPEC = "spec: {reference: planted}\n"
METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
YAML = {"Content-Type": "application/yaml"}


@pytest.fixture(scope="module")
def api(front, tmp_path_factory):
    with flunder_api(front, tmp_path_factory.mktemp("api"), policy="RequestResponse") as api:
        yield api


def nested(depth, inside=""):
    return "[" * depth + inside + "]" * depth


def deep_json(depth):
    head = f'"apiVersion":"{GROUP_VERSION}","kind":"Flunder","metadata":{{"generateName":"a-"}}'
    return f'{{{head},"x":{nested(depth)},"spec":{{"reference":"planted"}}}}'


DISGUISES = {
    "JSON 201 deep": (deep_json(200), True),
    "JSON 9,000 deep": (deep_json(9000), True),
    "a key with a byte order mark": (f"{HEAD}\ufeffx: 1\n{SPEC}", False),
    "a bare tag": (f'{HEAD}x: !t\ny: "!a,"\n{SPEC}', False),
    "a comma in a tag": (f"{HEAD}spec: {{reference: !t,x: planted}}\n", False),
    "a colon in brackets": (f"{HEAD}x: [a:]\n{SPEC}", False),
    "a string aliased 300 times": (f"{HEAD}x: [&a {'x' * 2000}{', *a' * 300}]\n{SPEC}", False),
    "a string aliased 9,000 times": (f"{HEAD}x: [&a {'x' * 2000}{', *a' * 9000}]\n{SPEC}", True),
    "an anchor 9,000 deep": (f"{HEAD}x: {nested(9000, '&a planted')}\nspec: {{reference: *a}}\n", True),
    "merges 300 deep": (f"{HEAD}spec: {'{<<: ' * 300}{{reference: planted}}{'}' * 300}\n", False),
    "junk after the document": (f'{HEAD}{SPEC}...\n{" " * 2000}\0"[', False),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_no_way_of_writing_a_body_keeps_its_content_out_of_the_record(front, api, name):
    text, is_cut = DISGUISES[name]
    reply = front.request("POST", FLUNDERS, text.encode(), METADATA_ONLY | ({} if text[0] == "{" else YAML))
    assert (reply.status, b"planted" in reply.body) == (201, False)
    event = api.sidecar.event_for(reply)
    assert event["requestObject"]["spec"] == api.server.event_for(reply)["requestObject"]["spec"]
    assert event["requestObject"]["spec"] == {"reference": "planted"}
    assert ("audit-sidecar/body-cut" in event["annotations"]) == is_cut
    # Even if the request is cut and the answer has only metadata, the object is read back.
    assert event["responseObject"]["spec"] == {"reference": "planted"}
    assert event["annotations"]["audit-sidecar/read-back"] == "same-version"
    assert "audit-sidecar/content-missing" not in event["annotations"]


@pytest.mark.parametrize(
    ("form", "query", "code"),
    [("Table", "?includeObject=unknown", 400), ("PartialObjectMetadataList", "", 500)],
)
def test_a_write_that_is_carried_out_and_then_answered_with_an_error_is_whole(front, api, form, query, code):
    sent = flunder(f"answered-{code}", {"reference": "x" * 300_000})
    accept = {"Accept": f"application/json;as={form};g=meta.k8s.io;v=v1"}
    reply = front.request("POST", FLUNDERS + query, sent, accept)
    assert (reply.status, front.request("GET", f"{FLUNDERS}/answered-{code}").status) == (code, 200)
    assert api.sidecar.event_for(reply)["requestObject"] == sent


def test_generated_yaml_is_recorded_as_the_server_reads_it(front, api):
    """The server keeps whatever is under `spec`, so its answer shows how it read the text."""
    accepted = {}
    for seed in range(1000):
        value = yaml_documents.value(seed).replace("\n", "\n ")
        body = f"{HEAD}spec:\n k: {value}\n".encode()
        reply = front.request("POST", f"{FLUNDERS}?dryRun=All", body, YAML)
        if reply.status == 201:
            accepted[reply.audit_id] = body, reply.json()["spec"]
    assert len(accepted) > 300
    events = {event["auditID"]: event for event in api.sidecar.events(stage="ResponseComplete")}
    for audit_id, (body, spec) in accepted.items():
        if not go_may_skip_text(body):
            recorded = events[audit_id]["requestObject"]["spec"]
            assert json.dumps(recorded, sort_keys=True) == json.dumps(spec, sort_keys=True), body
