"""The API relay of a running sidecar, in front of a stand-in kube-apiserver."""

import base64
import json
import queue
import shutil
import signal
import socket
import ssl
import subprocess

import pytest

from sidecar.authn.configmap import NAME
from sidecar.config.reloading import POLL_SECONDS
from sidecar.kube.own_cluster import copy_service_account
from tests.rig.api import StandInApi
from tests.rig.client import Client, bearer
from tests.rig.pki import Authority
from tests.rig.server import FLUNDERS, Response, StandInServer
from tests.rig.sidecar import Pod
from tests.rig.sinks import WorkerClock
from tests.rig.waiting import free_port, wait_until

CONFIGMAPS = "/api/v1/namespaces/kube-system/configmaps"
CA = "requestheader-client-ca-file"
CONFIGMAP = {"metadata": {"name": NAME, "namespace": "kube-system"}, "data": {CA: "the cluster's"}}


def relay_flags(api, port):
    return f"--authentication-kubeconfig={api.kubeconfig}", f"--api-relay-port={port}"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    api, port = StandInApi(tmp_path_factory.mktemp("api")), free_port()
    pod = Pod(tmp_path_factory.mktemp("pod"), *relay_flags(api, port)).start()
    yield api, pod, port
    pod.close()
    api.stop()


@pytest.fixture
def upstream(shared):
    shared[0].requests.clear()
    return shared[0]


@pytest.fixture
def sidecar(shared):
    return shared[1].sidecar


@pytest.fixture
def pod_ca(sidecar):
    return (sidecar.backend_pki_dir / "ca.crt").read_text()


@pytest.fixture
def server(shared, pod_ca):
    """The server's client of the API, which verifies the relay by the pod's CA."""
    with Client(shared[2], headers=bearer("the-servers-token")) as client:
        client.context.load_verify_locations(cadata=pod_ca)
        client.context.verify_mode, client.context.check_hostname = ssl.CERT_REQUIRED, True
        yield client


def test_a_request_goes_through_with_its_own_credentials_and_no_record(upstream, server, sidecar):
    upstream.handler = lambda request: Response(201, request.body, [("Content-Type", "application/x-any")])
    body, headers = bytes(range(256)) * 4096, {"Impersonate-User": "bob", "Accept": "application/cbor"}
    reply = server.request("POST", "/api/v1/namespaces/a/secrets?dryRun=All", body, headers)

    assert (reply.status, reply.body, reply.headers["Content-Type"]) == (201, body, "application/x-any")
    [request] = upstream.requests
    assert (request.target, request.client_name) == ("/api/v1/namespaces/a/secrets?dryRun=All", None)
    assert request.values("Authorization") == ["Bearer the-servers-token"]
    assert request.values("Host") == [f"127.0.0.1:{upstream.port}"]
    assert {name: request.values(name)[0] for name in headers} == headers
    assert sidecar.metric("audit_sidecar_relay_requests_total", code="201") == 1
    assert sidecar.metric("audit_sidecar_requests_total", code="201") == 0
    assert sidecar.events(verb="create") == []
    assert "the-servers-token" not in sidecar.stderr()


def test_a_request_without_credentials_gets_none(upstream, shared):
    upstream.handler = lambda request: Response(200, request.values("Authorization"))
    with Client(shared[2]) as client:
        assert client.get("/api").json() == []


def test_it_listens_on_one_loopback_address(shared):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", shared[2]))


def test_the_configmap_is_asked_for_as_plain_json_and_names_the_sidecar(upstream, server, pod_ca):
    upstream.handler = lambda request: Response(200, CONFIGMAP)
    asked = {"Accept": "application/vnd.kubernetes.protobuf", "Accept-Encoding": "gzip"}
    data = server.get(f"{CONFIGMAPS}/{NAME}", asked).json()["data"]
    assert (data[CA], data["requestheader-allowed-names"]) == (pod_ca, '["audit-sidecar"]')
    assert [upstream.requests[0].values(name) for name in asked] == [["application/json"], []]


def test_a_watch_is_rewritten_as_it_comes_and_outlives_a_drain(upstream, server, sidecar, pod_ca):
    lines = queue.Queue()
    upstream.handler = lambda request: Response(200, iter(lines.get, None))
    watch = server.stream(f"{CONFIGMAPS}?watch=true")
    for _ in range(2):
        lines.put(json.dumps({"type": "MODIFIED", "object": CONFIGMAP}).encode() + b"\n")
        assert json.loads(watch.readline())["object"]["data"][CA] == pod_ca
        subprocess.run([sidecar.python, "-m", "sidecar", "drain", f"--pki-dir={sidecar.pki_dir}"], check=True)
    lines.put(None)
    assert watch.read() == b""


@pytest.mark.parametrize(
    "answer",
    [
        Response(200, json.dumps(CONFIGMAP).encode()[:-1]),
        Response(200, b"k8s\x00the cluster's", [("Content-Type", "application/vnd.kubernetes.protobuf")]),
    ],
    ids=["cut short", "protobuf"],
)
def test_a_configmap_that_cannot_be_rewritten_is_withheld(upstream, server, answer):
    upstream.handler = lambda request: answer
    reply = server.get(f"{CONFIGMAPS}/{NAME}")
    assert (reply.status, b"the cluster's" in reply.body) == (503, False)


def test_a_refusal_of_the_configmap_comes_through(upstream, server):
    upstream.handler = lambda request: Response(403, b"not for you", [])
    reply = server.get(f"{CONFIGMAPS}/{NAME}")
    assert (reply.status, reply.body) == (403, b"not for you")


@pytest.mark.parametrize("padding", [0, 300_000])
def test_the_pods_ca_is_never_written_to_the_cluster(upstream, server, pod_ca, padding):
    body = {"padding": "x" * padding, "data": {"ca.crt": base64.b64encode(pod_ca.encode()).decode()}}
    reply = server.request("PUT", "/api/v1/namespaces/a/secrets/b", body)
    assert (reply.status, upstream.requests) == (403, [])
    assert "this pod's own CA" in reply.json()["message"]


def test_an_upgrade_becomes_a_tunnel(upstream, server):
    def echo(request):
        request.connection.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
        request.connection.sendall(request.reader.read(4).upper())

    upstream.handler, server.context.check_hostname = echo, False
    with server.connect() as tunnel, tunnel.makefile("rb") as reader:
        head = "POST /api/v1/namespaces/a/pods/b/exec HTTP/1.1\r\nHost: a\r\n"
        tunnel.sendall(f"{head}Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n".encode())
        assert b" 101 " in b"".join(iter(reader.readline, b"\r\n"))
        tunnel.sendall(b"ping")
        assert reader.read() == b"PING"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"server": "https://localhost:{port}"}, None),
        ({"tls-server-name": "another.example"}, "is not for another.example"),
        ({"certificate-authority": "other.crt"}, "does not lead to a trusted CA"),
    ],
    ids=["by name", "another name", "another CA"],
)
def test_kube_apiserver_is_verified(api, start_pod, proxy_ca, change, problem):
    shutil.copy(proxy_ca.cert_file, api.kubeconfig.with_name("other.crt"))
    config, port = json.loads(api.kubeconfig.read_text()), free_port()
    config["clusters"][0]["cluster"] |= {key: value.format(port=api.port) for key, value in change.items()}
    api.kubeconfig.write_text(json.dumps(config))
    pod = start_pod(*relay_flags(api, port))
    with Client(port, headers=bearer("the-servers-token")) as client:
        assert client.get("/api").status == (503 if problem else 403)
    assert len(api.requests) == (0 if problem else 1)
    if problem:
        pod.sidecar.wait_for_stderr(problem)


def test_the_servers_folder_has_both_cas_and_follows_the_token(tmp_path):
    source, copy, clock = tmp_path / "source", tmp_path / "copy", WorkerClock()
    source.mkdir()
    for name in ("ca.crt", "namespace", "token"):
        (source / name).write_text(f"first {name}")
    copy_service_account(source, copy, b"pod CA").follow(clock)
    (source / "token").write_text("second token")
    wait_until(lambda: clock.advance(POLL_SECONDS) or (copy / "token").read_text() == "second token")
    assert {path.name: path.read_text() for path in copy.iterdir()} == {
        "ca.crt": "first ca.crt\npod CA",
        "namespace": "first namespace",
        "token": "second token",
    }


def test_a_server_is_known_by_the_certificate_that_it_makes_later_and_keeps(api, tmp_path):
    own, ca = tmp_path / "own", Authority(tmp_path)
    files = f"--tls-cert-file={own}/tls.crt", f"--tls-private-key-file={own}/tls.key"
    pod = Pod(tmp_path / "pod", *relay_flags(api, free_port()), *files)

    def publish(credential, directory=own):
        directory.mkdir(exist_ok=True)
        shutil.copy(pod.sidecar.backend_pki_dir / "ca.crt", directory)
        shutil.copy(credential.cert_file, directory / "tls.crt")
        shutil.copy(credential.key_file, directory / "tls.key")
        return directory

    pod.sidecar.start()
    try:
        pod.server.start(publish(ca.serving("api.shop.svc")))
        wait_until(lambda: pod.aggregator().get(FLUNDERS).status == 200)
        publish(ca.serving("api.shop.svc"))
        pod.sidecar.restart(signal.SIGKILL)
        assert pod.aggregator().get(FLUNDERS).status == pod.client().get("/healthz").status == 200

        pod.server.stop()
        pod.server = StandInServer(port=pod.server.port)
        pod.server.start(publish(ca.serving("api.shop.svc"), tmp_path / "never-served"))
        assert (pod.aggregator().get(FLUNDERS).status, pod.server.requests) == (503, [])
    finally:
        pod.close()


def test_a_certificate_is_served_as_soon_as_its_secret_has_it(api, tmp_path):
    changes, ca, own = queue.Queue(), Authority(tmp_path), tmp_path / "own"

    def secrets(request):
        if not request.target.startswith("/api/v1/namespaces/shop/secrets?"):
            return api.review(request)
        if "watch=" in request.target:
            return Response(200, iter(changes.get, None))
        return Response(200, {"metadata": {"resourceVersion": "1"}, "items": []})

    def change(kind, **contents):
        data = {key: base64.b64encode(content).decode() for key, content in contents.items()}
        changes.put(json.dumps({"type": kind, "object": {"data": data}}).encode() + b"\n")

    def renew():
        new = ca.serving("api.shop.svc")
        change("ADDED", chain=new.cert_file.read_bytes(), key=new.key_file.read_bytes(), other=b"a CA's key")
        address = "127.0.0.1", pod.sidecar.port
        wait_until(
            lambda: ssl.get_server_certificate(address) == new.cert_file.read_text(), "the certificate"
        )

    api.handler = secrets
    files = f"--tls-cert-file={own}/chain", f"--tls-private-key-file={own}/key", "--tls-secret=shop/serving"
    pod = Pod(tmp_path / "pod", *relay_flags(api, free_port()), *files).start()
    try:
        renew()
        change("MODIFIED", chain=b"without its key")
        pod.sidecar.wait_for_stderr("Secret shop/serving has no key key")
        change("DELETED")
        renew()
        assert sorted(path.name for path in own.iterdir()) == ["chain", "key"]
        assert "ERROR" not in pod.sidecar.stderr()
    finally:
        changes.put(None)
        pod.close()


def test_a_certificate_that_the_operator_brings_is_presented_and_rotates(tmp_path, proxy_ca):
    first, second = proxy_ca.issue("first"), proxy_ca.issue("second")
    files = f"--proxy-client-cert-file={first.cert_file}", f"--proxy-client-key-file={first.key_file}"
    pod = Pod(tmp_path / "pod", *files, "--front-proxy-only")
    pod.sidecar.start()
    try:
        trusting = shutil.copytree(pod.sidecar.backend_pki_dir, tmp_path / "server")
        shutil.copy(proxy_ca.cert_file, trusting / "ca.crt")
        pod.server.start(trusting)
        pod.server.handler = lambda request: Response(
            200, [request.client_name, *request.values("X-Remote-User")]
        )
        client = pod.aggregator("ana")
        assert client.get(FLUNDERS).json() == ["first", "ana"]
        assert pod.client(pod.client_ca.issue("carol")).get(FLUNDERS).json() == [None]

        shutil.copy(second.cert_file, first.cert_file)
        shutil.copy(second.key_file, first.key_file)
        wait_until(lambda: client.get(FLUNDERS).json() == ["second", "ana"])
    finally:
        pod.close()


@pytest.mark.parametrize("name", ["kubernetes.default.svc", "kubernetes.default.svc.cluster.local"])
def test_a_server_may_verify_the_names_of_kube_apiserver(shared, pod_ca, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=pod_ca)
    with context.wrap_socket(socket.create_connection(("127.0.0.1", shared[2])), server_hostname=name) as tls:
        assert ("DNS", name) in tls.getpeercert()["subjectAltName"]
