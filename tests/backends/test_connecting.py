"""How the webhook reaches its receiver."""

import socket

import pytest
from twisted.internet.error import ConnectError, ConnectionLost
from twisted.python.failure import Failure
from twisted.web.client import RequestTransmissionFailed

from sidecar.backends.webhook.client import _explain
from sidecar.kube.client import ApiClient
from sidecar.kube.destination import Destination, parse_server
from tests.rig.pki import Authority
from tests.rig.receiver import Receiver, serving
from tests.rig.sinks import event, numbers


def deliver(rig, receiver, **cluster):
    kubeconfig = receiver.write_kubeconfig(rig.directory, cluster)
    rig.record(rig.build(f"--audit-webhook-config-file={kubeconfig}"), event(0))
    rig.run_until(lambda: receiver.events)
    return receiver.posts[0]


@pytest.fixture
def names(monkeypatch):
    """The only host names that resolve, each with its addresses."""
    known, real = {}, socket.getaddrinfo

    def resolve(host, port, *_, **__):
        flags = socket.AI_NUMERICHOST
        return [real(address, port, flags=flags)[0] for address in known.get(host, [host])]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


def test_events_reach_an_ipv6_address(rig):
    with Receiver(address="::1") as receiver:
        assert deliver(rig, receiver).headers["Host"] == f"[::1]:{receiver.port}"


def test_events_reach_a_name_with_an_underscore_at_the_address_that_answers(rig, receiver, names):
    names["log_shipper"] = ["::1", "127.0.0.1"]
    receiver.url = f"http://log_shipper:{receiver.port}/audit"
    assert deliver(rig, receiver).headers["Host"] == f"log_shipper:{receiver.port}"


@pytest.mark.parametrize(
    "error",
    [
        ConnectError(string=Failure(ConnectionLost())),
        RequestTransmissionFailed([Failure(RequestTransmissionFailed([Failure(OSError("broken"))]))]),
    ],
)
def test_a_failure_is_described_without_twisteds_traceback(error):
    peer = Destination(parse_server("http://receiver.example")[0], None, None)
    result = _explain(error, peer)
    assert result.description.startswith("cannot reach receiver.example port 80: ")
    assert ("Failure" in result.description, result.hung_up) == (False, False)


def test_delivery_resumes_within_three_seconds_of_a_replaced_collector(rig, tmp_path, monkeypatch, caplog):
    authority = Authority(tmp_path, "collector")
    announced = {"ca.crt": authority.cert_file.read_text()}
    monkeypatch.setattr(ApiClient, "get", lambda *_: {"data": announced})
    (token := tmp_path / "token").write_text("made-up")
    with socket.create_server(("127.0.0.1", 0), backlog=0) as old, socket.socket() as queued:
        queued.connect(old.getsockname())  # now it ignores connections, as a deleted pod's address does
        announced["server"] = f"https://127.0.0.1:{old.getsockname()[1]}"
        flags = [f"--audit-collector-token-file={token}", f"--authentication-kubeconfig={token}"]
        rig.record(rig.build("--audit-collector=audit/collector", *flags), event(0))
        began = rig.reactor.seconds()
        rig.run_until(lambda: caplog.text.count("the webhook is failing") == 8, speed=20)
        assert rig.reactor.seconds() - began < 8 * 3
        with Receiver(serving(authority.serving("collector.audit.svc"))) as new:
            announced["server"] = new.url
            rig.run_until(lambda: new.events)
    assert numbers(new.events) == [0]
    assert caplog.text.count("the webhook is failing") <= 9
