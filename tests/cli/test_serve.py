"""Starting, reconfiguring, draining and stopping `serve`."""

import http.client
import queue
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.wire import UPGRADE, WATCH, echo_tunnel, head, read_until
from tests.rig.audit_log import write_policy
from tests.rig.client import read_to_end
from tests.rig.server import FLUNDERS, Response, default_handler, flunder
from tests.rig.waiting import wait_until

MISSPELT = [{"level": "None", "user": ["ana"]}]


def drain(pki_dir):
    command = [sys.executable, "-m", "sidecar", "drain", f"--pki-dir={pki_dir}"]
    return subprocess.run(command, capture_output=True, text=True)


def watching(*lines):
    def handler(request):
        if "watch" not in request.target:
            return default_handler(request)
        silence = queue.Queue()
        for line in lines:
            silence.put(line)
        return Response(200, iter(silence.get, None))

    return handler


def level_of_a_create(pod):
    return pod.sidecar.event_for(pod.aggregator().request("POST", FLUNDERS, flunder()))["level"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--audit-log-path=", "events have nowhere to go"),
        ("--backend-url=http://127.0.0.1:1", "is not an https URL on loopback"),
        ("--backend-url=https://192.0.2.1", "is not an https URL on loopback"),
        ("--audit-policy-file=absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_a_mistake_in_the_flags_is_named(start_pod, flag, message):
    with pytest.raises(ChildProcessError, match=f"(?s)status 2.*{message}"):
        start_pod(flag)


def test_a_port_in_use_is_named(pod, start_pod):
    with pytest.raises(ChildProcessError, match=f"--secure-port: cannot listen on port {pod.sidecar.port}"):
        start_pod(f"--secure-port={pod.sidecar.port}")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_ipv6_can_be_served(start_pod):
    pod = start_pod()
    pod.sidecar.stop()
    pod.sidecar.flags.append("--bind-address=::1")
    pod.sidecar.start(ready=False)
    with pod.aggregator().context.wrap_socket(
        socket.create_connection(("::1", pod.sidecar.port))
    ) as connection:
        connection.sendall(head("GET", FLUNDERS, "Connection: close"))
        read_to_end(connection)
    assert pod.sidecar.wait_for_events()[0]["sourceIPs"] == ["::1"]


def test_an_invalid_policy_is_fatal_at_start(start_pod):
    with pytest.raises(ChildProcessError, match=r"policy.yaml: rules\[0\].*user"):
        start_pod(policy=MISSPELT)


def test_a_tolerated_policy_audits_at_metadata_until_it_is_mended_and_then_keeps_the_last_good(start_pod):
    pod = start_pod("--tolerate-invalid-config", policy=MISSPELT)
    assert (level_of_a_create(pod), pod.sidecar.metric("audit_sidecar_config_invalid")) == ("Metadata", 1)
    write_policy(pod.policy_file, "Request")
    wait_until(lambda: level_of_a_create(pod) == "Request")
    write_policy(pod.policy_file, MISSPELT)
    wait_until(lambda: pod.sidecar.metric("audit_sidecar_config_invalid", config="policy"))
    assert level_of_a_create(pod) == "Request"


def test_no_body_is_recorded_while_the_redaction_rules_have_never_been_valid(start_pod, tmp_path):
    rules = tmp_path / "redaction.yaml"
    rules.write_text("rulez: [")
    pod = start_pod("--tolerate-invalid-config", f"--audit-redaction-file={rules}")
    assert level_of_a_create(pod) == "Metadata"
    rules.write_text("rules: []")
    wait_until(lambda: level_of_a_create(pod) == "RequestResponse")


def test_draining_ends_watches_and_goes_on_serving(start_pod):
    pod = start_pod(handler=watching(b"{}\n"))
    watch = pod.aggregator().stream(WATCH)
    assert watch.readline() == b"{}\n"
    assert drain(pod.sidecar.pki_dir).returncode == 0
    assert [event["stage"] for event in pod.sidecar.wait_for_events(2)] == [
        "ResponseStarted",
        "ResponseComplete",
    ]
    assert watch.read() == b""

    refused, served = pod.aggregator().get(WATCH), pod.aggregator().request("POST", FLUNDERS, flunder())
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert (served.status, served.headers["Connection"]) == (201, "close")


def test_a_watch_in_the_middle_of_an_event_is_not_ended_cleanly(start_pod):
    pod = start_pod(handler=watching(b'{"type":'))
    watch = pod.aggregator().stream(WATCH)
    watch.read(8)
    drain(pod.sidecar.pki_dir)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        watch.read()


def test_draining_with_no_sidecar_says_so(tmp_path):
    result = drain(tmp_path)
    assert (result.returncode, "no sidecar answers" in result.stderr) == (2, True)


def test_sigterm_finishes_writes_and_ends_watches_and_tunnels_with_their_events(start_pod):
    go_on = threading.Event()
    handlers = {
        "GET": watching(),
        "POST": echo_tunnel,
        "PUT": lambda request: go_on.wait() and Response(200, {}),
    }
    pod = start_pod(handler=lambda request: handlers[request.method](request))
    watch, tunnel = pod.aggregator().stream(WATCH), pod.aggregator().connect()
    tunnel.sendall(head("POST", f"{FLUNDERS}/a/console", *UPGRADE))
    read_until(tunnel, b"hello")
    with tunnel, ThreadPoolExecutor() as pool:
        update = pool.submit(pod.aggregator().request, "PUT", f"{FLUNDERS}/a", {})
        wait_until(lambda: len(pod.server.requests) == 3)
        pod.sidecar.process.terminate()
        assert (watch.read(), read_to_end(tunnel)) == (b"", b"")
        with pytest.raises(ConnectionRefusedError):
            pod.client().connect()
        go_on.set()
        assert update.result().status == 200
    assert pod.sidecar.process.wait(30) == 0
    ended = {
        event["verb"]: event["responseStatus"]["code"]
        for event in pod.sidecar.events(stage="ResponseComplete")
    }
    assert ended == {"watch": 200, "create": 101, "update": 200}


def test_a_request_that_outlasts_the_shutdown_timeout_is_cut_off_and_recorded(start_pod):
    pod = start_pod("--shutdown-timeout=400ms", handler=lambda request: request.reader.read() or None)
    with pod.aggregator().connect() as connection:
        connection.sendall(head("DELETE"))
        wait_until(lambda: pod.server.requests)
        assert pod.sidecar.stop() == 0
        assert read_to_end(connection).startswith(b"HTTP/1.1 503 ")
    [event] = pod.sidecar.events()
    assert event["annotations"]["audit-sidecar/incomplete"] == "the sidecar shut down"
