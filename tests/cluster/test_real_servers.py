"""The sidecar in front of sample-apiserver (WARDLE_BINARY) and metrics-server (METRICS_SERVER_BINARY)."""

import json

import pytest

from sidecar.demo.comparison import as_kube_apiserver_logs
from tests.cluster.oracle import Facts, assert_equivalent
from tests.rig.aggregated import behind_sidecar, delegating_to
from tests.rig.client import Client, bearer
from tests.rig.control_plane import token
from tests.rig.programs import hand_built
from tests.rig.server import FLUNDERS, flunder

pytestmark = pytest.mark.cluster


def test_a_create_with_generate_name_is_one_complete_event(wardle, front):
    created = json.loads(front.kubectl("create", "-ojson", "-f-", stdin=flunder(), user="ana").stdout)

    [event] = wardle.sidecar.events(verb="create")
    for field in ("name", "uid", "resourceVersion"):
        assert event["objectRef"][field] == created["metadata"][field]
    assert event["requestObject"] == flunder(namespace="default")
    assert event["responseObject"] == created
    assert event["user"] == {
        "username": "ana",
        "uid": "ana-uid",
        "groups": ["clerks", "system:authenticated"],
    }
    [native] = wardle.server.wait_for_events(auditID=event["auditID"], stage="ResponseComplete")
    assert native["user"] == event["user"]

    # The demo's left column claims to be what the front logs.
    [fronts] = front.wait_for_events(auditID=event["auditID"], stage="ResponseComplete")
    assert fronts["level"] == "RequestResponse"
    for field in ("user", "verb", "objectRef", "responseStatus", "requestObject", "responseObject"):
        assert fronts.get(field) == as_kube_apiserver_logs(event).get(field)


def test_a_refused_impersonation_is_not_recorded_as_granted(wardle):
    refusals = {"ana": "cannot impersonate:user-info", "eve": "cannot impersonate-on:", "admin": ""}
    for user, refusal in refusals.items():
        with Client(wardle.sidecar.port, headers=bearer(token(user))) as client:
            reply = client.get(FLUNDERS, {"Impersonate-User": "bob", "Impersonate-Group": "clerks"})
        event = wardle.sidecar.event_for(reply)
        assert refusal.encode() in reply.body
        expected = (403, None) if refusal else (200, "bob")
        assert (reply.status, event.get("impersonatedUser", {}).get("username")) == expected


def test_wardle_still_authorizes_a_direct_caller_itself(wardle, front):
    with Client(wardle.sidecar.port, front.client_ca.issue("eve")) as client:
        reply = client.get(FLUNDERS)

    assert reply.status == 403
    assert 'User "eve"' in reply.json()["message"]
    assert wardle.sidecar.event_for(reply)["user"]["username"] == "eve"


def test_kubectl_top_is_recorded_with_the_whole_response(front, node, tmp_path):
    command = [
        hand_built("METRICS_SERVER_BINARY"),
        *delegating_to(front),
        "--metric-resolution=10s",
        "--kubelet-request-timeout=9s",
        "--kubelet-use-node-status-port",
        "--kubelet-preferred-address-types=InternalIP",
    ]
    with (
        behind_sidecar(front, tmp_path, command, policy="RequestResponse") as api,
        front.aggregate("metrics.k8s.io/v1beta1", api.sidecar.port),
    ):
        front.wait_for_discovery("nodes")
        nodes = front.kubectl("top", "nodes").stdout
        pods = front.kubectl("top", "pods").stdout
        events = api.sidecar.wait_for_events(2, verb="list", stage="ResponseComplete")
        natives = [api.server.wait_for_events(auditID=e["auditID"], stage=e["stage"])[0] for e in events]

    assert nodes.split()[-5:] == [node, "500m", "25%", "256Mi", "25%"]
    assert pods.split()[-3:] == [node, "250m", "128Mi"]
    assert [event["responseObject"]["kind"] for event in events] == ["NodeMetricsList", "PodMetricsList"]
    for event, native in zip(events, natives, strict=True):
        assert_equivalent(event, native, Facts())
