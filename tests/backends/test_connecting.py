"""How the webhook reaches its receiver."""

import contextlib
import os
import socket
import socketserver
import threading

import pytest
from twisted.internet.error import ConnectError, ConnectionLost
from twisted.python.failure import Failure
from twisted.web.client import RequestTransmissionFailed

from sidecar.backends.webhook.client import _explain
from sidecar.kube.destination import Destination, parse_server, proxy_from_environment
from sidecar.tls.client import ClientTls
from tests.rig.api import StandInApi
from tests.rig.pki import Authority
from tests.rig.receiver import Receiver, serving
from tests.rig.server import Response
from tests.rig.sinks import event, numbers
from tests.rig.waiting import readable


@pytest.fixture(autouse=True)
def no_proxy_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)


@pytest.fixture
def to_collector(rig, tmp_path):
    """Records an event for the collector that the given data of a ConfigMap announces."""
    (tmp_path / "token").write_text("made-up")
    api = StandInApi(tmp_path)

    def record(announced):
        api.handler = lambda request: Response(200, {"data": announced})
        flags = [
            f"--audit-collector-token-file={tmp_path}/token",
            f"--authentication-kubeconfig={api.kubeconfig}",
        ]
        rig.record(rig.build("--audit-collector=audit/collector", *flags), event(0))

    yield record
    api.stop()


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


def test_delivery_resumes_within_three_seconds_of_a_replaced_collector(rig, tmp_path, to_collector, caplog):
    authority = Authority(tmp_path, "collector")
    announced = {"ca.crt": authority.cert_file.read_text()}
    with socket.create_server(("127.0.0.1", 0), backlog=0) as old, socket.socket() as queued:
        queued.connect(old.getsockname())  # now it ignores connections, as a deleted pod's address does
        announced["server"] = f"https://127.0.0.1:{old.getsockname()[1]}"
        to_collector(announced)
        began = rig.reactor.seconds()
        rig.run_until(lambda: caplog.text.count("the webhook is failing") == 8, speed=20)
        assert rig.reactor.seconds() - began < 8 * 3
        with Receiver(serving(authority.serving("collector.audit.svc"))) as new:
            announced["server"] = new.url
            rig.run_until(lambda: new.events)
    assert numbers(new.events) == [0]
    assert caplog.text.count("the webhook is failing") <= 9


@contextlib.contextmanager
def proxy_to(receiver, tls=None, status=200):
    """An HTTP proxy that takes every request to the receiver. Gives its port, and the heads that it saw."""
    heads = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            caller = tls.wrap_socket(self.request, server_side=True) if tls else self.request
            heads.append(head := caller.recv(1 << 16))
            with caller, socket.create_connection(("127.0.0.1", receiver.port)) as upstream:
                if head.startswith(b"CONNECT"):
                    caller.sendall(b"HTTP/1.1 %d x\r\n\r\n" % status)
                else:
                    upstream.sendall(head)
                # One thread for both directions, since a TLS socket cannot be shared by two.
                with contextlib.suppress(OSError):
                    while True:
                        source = readable([caller, upstream])[0]
                        if not (data := source.recv(1 << 16)):
                            return
                        (upstream if source is caller else caller).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1], heads
        server.shutdown()


@pytest.mark.parametrize("named_by", ["proxy-url", "environment"])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_events_go_through_a_proxy(rig, tmp_path, monkeypatch, names, named_by, scheme, proxy_scheme):
    authority, secure = Authority(tmp_path), scheme == "https"
    tls = serving(authority.serving("siem.example", "127.0.0.1"))
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.cert_file))
    with (
        Receiver(tls if secure else None) as receiver,
        proxy_to(receiver, proxy_scheme == "https" and tls) as (port, heads),
    ):
        receiver.url, proxy = f"{scheme}://siem.example/audit", f"{proxy_scheme}://ana:pw@127.0.0.1:{port}"
        if named_by == "environment":
            monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy)
        post = deliver(rig, receiver, **{"proxy-url": proxy if named_by == "proxy-url" else None})
    assert heads[0].startswith(b"CONNECT siem.example:443 " if secure else b"POST http://siem.example/audit?")
    assert b"\r\nProxy-Authorization: Basic YW5hOnB3\r\n" in heads[0]
    assert ("Proxy-Authorization" in post.headers, post.headers["Host"]) == (not secure, "siem.example")


def test_a_proxy_that_refuses_is_named(rig, receiver, names, caplog):
    with proxy_to(receiver, status=407) as (port, _):
        receiver.url = "https://siem.example/audit"
        kubeconfig = receiver.write_kubeconfig(
            rig.directory, {"proxy-url": f"http://ana:pw@127.0.0.1:{port}"}
        )
        rig.record(rig.build(f"--audit-webhook-config-file={kubeconfig}"), event(0))
        rig.run_until(lambda: caplog.messages)
    assert caplog.messages[0].endswith(
        f"siem.example port 443 through the proxy 127.0.0.1 port {port}: the proxy answered 407"
    )


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("siem.example", "", False),
        ("siem.example", "*", True),
        ("siem.example", "other, SIEM.example", True),
        ("a.siem.example", "siem.example", True),
        ("notsiem.example", "siem.example", False),
        ("siem.example", ".siem.example", False),
        ("a.siem.example", "*.siem.example", True),
        ("siem.example", "siem.example:443", True),
        ("siem.example", "siem.example:80", False),
        ("10.96.0.7", "10.96.0.0/12", True),
        ("10.96.0.7", "10.0.0.0/16,fd00::/8,0.7", False),
        ("[fd00::7]", "fd00::/8", True),
        ("[fd00::7]", "[fd00::7]:443", True),
        ("localhost", "", True),
        ("127.0.0.2", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(host, no_proxy, direct):
    destination = Destination(
        parse_server(f"https://{host}")[0], ClientTls(host, (), None, verify=False), None
    )
    environment = {"https_proxy": "proxy:3128", "HTTP_PROXY": "other", "NO_PROXY": no_proxy}
    assert proxy_from_environment(destination, environment)[1] == ("" if direct else "proxy:3128")


def test_the_collector_is_never_reached_through_a_proxy(rig, tmp_path, monkeypatch, names, to_collector):
    authority, names["collector.example"] = Authority(tmp_path), ["127.0.0.1"]
    with (
        Receiver(serving(authority.serving("collector.audit.svc"))) as collector,
        proxy_to(collector) as (port, heads),
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")  # the API
        announced = {
            "ca.crt": authority.cert_file.read_text(),
            "server": f"https://collector.example:{collector.port}",
        }
        to_collector(announced)
        rig.run_until(lambda: collector.events)
    assert heads == []
