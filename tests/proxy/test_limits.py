"""What one caller can cost the others."""

import http.client
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from itertools import takewhile
from subprocess import DEVNULL, PIPE

import pytest

from sidecar.admin import port as admin
from sidecar.proxy.admission import MAX_ANONYMOUS
from sidecar.recording.recorder import ANONYMOUS_BURST_BYTES
from tests.proxy.wire import head, read_until
from tests.rig.client import identity, read_to_end
from tests.rig.pki import Authority
from tests.rig.programs import program
from tests.rig.server import FLUNDERS, Response, default_handler, flunder
from tests.rig.waiting import wait_until
from tests.tools.benchmark.usage import memory_mib
from tests.tools.floods import FLOODS, check_availability, flooding, refusing_pod


def test_the_aggregator_may_send_a_mebibyte_of_headers_and_no_more(shared):
    groups = [f"{number:070}" for number in range(11_000)]
    reply = shared.aggregator(groups=groups).get(FLUNDERS)
    assert shared.sidecar.event_for(reply)["user"]["groups"] == [*groups, "system:authenticated"]
    reply = shared.aggregator().get(FLUNDERS, {"X-Large": "a" * (1100 * 1024)})
    assert (reply.status, reply.json()["message"]) == (431, "the request's headers are too large or too many")


def test_other_callers_may_send_far_fewer(shared):
    assert shared.client().get("/livez", {"X-Large": "a" * 70_000}).status == 200
    assert shared.client().get("/livez", {"X-Large": "a" * 100_000}).status == 431


def test_a_flood_of_strangers_evicts_only_strangers(shared):
    aggregator, before = shared.aggregator(), shared.sidecar.metric("audit_sidecar_refusals_total")
    aggregator.get(FLUNDERS)
    kept, stranger = aggregator.connection.sock, shared.client()
    with ExitStack() as stack:
        flood = [stack.enter_context(stranger.connect()) for _ in range(MAX_ANONYMOUS + 10)]
        assert shared.client().get("/livez").status == 200
        assert read_to_end(flood[0]) == b""
    assert (aggregator.get(FLUNDERS).status, aggregator.connection.sock) == (200, kept)
    assert shared.sidecar.metric("audit_sidecar_refusals_total") >= before + 10


@pytest.mark.usefixtures("either_protocol")
def test_an_aggregator_that_connects_before_its_ca_is_loaded_gets_its_limits_afterwards(pod, tmp_path):
    new_ca = Authority(tmp_path, "front-proxy-ca")
    client = pod.client(new_ca.issue("front-proxy-client"), identity("ana"))
    assert client.get(FLUNDERS).status == 401
    pod.front_proxy_ca.cert_file.write_bytes(new_ca.pem)
    wait_until(lambda: client.get(FLUNDERS).status == 200)
    client.get(FLUNDERS)  # over HTTP/2, by now it has been asked to connect again
    assert client.get(FLUNDERS, [("X-Remote-Group", f"{number:070}") for number in range(3000)]).status == 200


def test_callers_without_credentials_cannot_fill_the_log_or_hide_a_write(pod):
    pod.server.handler = lambda request: (
        Response(403) if request.method == "GET" else default_handler(request)
    )
    stranger = pod.client()
    for _ in range(300):
        stranger.get(f"{FLUNDERS}?padding={'a' * 10_000}")
    recorded = len(pod.sidecar.events())
    assert pod.sidecar.log_path.stat().st_size < ANONYMOUS_BURST_BYTES * 1.1
    assert pod.sidecar.metric("audit_sidecar_anonymous_events_dropped_total") == 300 - recorded

    padded = f"{FLUNDERS}?padding={'a' * 20_000}"
    assert pod.sidecar.event_for(pod.aggregator().get(padded))["user"]["username"] == "ana"
    assert pod.sidecar.event_for(stranger.request("POST", padded, flunder()))["responseStatus"]["code"] == 201


@pytest.mark.slow
@pytest.mark.parametrize("make", FLOODS.values(), ids=FLOODS)
def test_a_flood_costs_bounded_memory_and_no_availability_check(tmp_path, make):
    pod = refusing_pod(tmp_path)
    try:
        with flooding(pod, make):
            for _ in range(20):
                list(check_availability(pod))
            assert memory_mib(pod.sidecar.process.pid, "VmHWM") < 200
        assert pod.sidecar.logged_bugs() == []
    finally:
        pod.close()


def test_the_server_can_refuse_a_caller_without_credentials_before_its_body_comes(pod):
    pod.server.stop()
    with socket.create_server(("127.0.0.1", pod.server.port)) as listener, pod.client().connect() as caller:
        caller.sendall(head("PUT", FLUNDERS, "Content-Length: 10"))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*(pod.sidecar.backend_pki_dir / name for name in ("tls.crt", "tls.key")))
        with context.wrap_socket(listener.accept()[0], server_side=True) as server:
            read_until(server, b"\r\n\r\n")
            server.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            assert read_until(caller, b"\r\n").startswith(b"HTTP/1.1 403")


def test_callers_cannot_grow_the_metrics_labels(shared):
    for method in "PROPFIND", "PURGE":
        shared.aggregator().request(method, "/anything")
    assert shared.sidecar.metric("audit_sidecar_requests_total", verb="other", code="200") == 2
    assert b"purge" not in shared.sidecar.admin("/metrics").body


def test_a_flood_on_the_admin_port_does_not_fail_the_probes(shared):
    address = "127.0.0.1", shared.sidecar.admin_port
    with ExitStack() as stack:
        flood = [
            stack.enter_context(socket.create_connection(address, 5))
            for _ in range(2 * admin.MAX_CONNECTIONS)
        ]
        assert shared.sidecar.admin("/livez").status == 200
        assert read_to_end(flood[0]) == b""
        flood[-1].sendall(head("GET", "/livez") * 100)
        read_until(flood[-1], b"ok\n")
        assert read_to_end(flood[-1]) == b""


def test_a_stranger_cannot_keep_openssl_busy_with_key_updates(shared):
    command = [program("openssl"), "s_client", "-tls1_3", "-connect", f"127.0.0.1:{shared.sidecar.port}"]
    with subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, bufsize=0) as client:

        def updates_the_key():
            with suppress(BrokenPipeError):
                client.stdin.write(b"k\n")
            return any(line == b"KEYUPDATE\n" for line in client.stderr)

        assert 10 < sum(1 for _ in takewhile(lambda _: updates_the_key(), range(1000))) < 1000


def test_plain_http_on_the_secure_port_is_dropped(shared):
    connection = http.client.HTTPConnection("127.0.0.1", shared.sidecar.port, timeout=30)
    connection.request("GET", "/")
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        connection.getresponse()
