import base64
import shutil

import pytest

from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.support.errors import ConfigError
from tests.rig.pki import Authority
from tests.rig.receiver import HANG, HANG_UP, Receiver, serving
from tests.rig.sinks import documented, event, numbers

AS_PEOPLE_WRITE_IT = """\
# The receiver's own instructions.
apiVersion: v1
kind: Config
clusters:
- name: falco
  cluster:
    server: http://127.0.0.1:9765/k8s-audit

contexts:
- context:
    cluster: falco
    user: ""
  name: default-context
current-context: default-context
preferences: {}
users: []
"""


def embedded(path):
    return base64.b64encode(path.read_bytes()).decode()


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path / "ca")


@pytest.fixture
def receiver(ca):
    with Receiver(serving(ca.serving())) as receiver:
        yield receiver


@pytest.fixture
def send(rig, receiver, ca, tmp_path):
    """Starts a webhook, by default trusting `ca`, and gives it one event."""

    def send(cluster=None, user=()):
        cluster = {"certificate-authority": ca.cert_file} if cluster is None else cluster
        kubeconfig = receiver.write_kubeconfig(tmp_path, cluster, user)
        sinks = rig.build(f"--audit-webhook-config-file={kubeconfig}", "--audit-webhook-batch-max-wait=0")
        sinks.record(event(0))
        return sinks

    return send


@pytest.mark.parametrize("text", [AS_PEOPLE_WRITE_IT, "\ufeff" + AS_PEOPLE_WRITE_IT.replace("\n", "\r\n")])
def test_a_receivers_usual_kubeconfig_loads(tmp_path, text):
    (tmp_path / "config").write_bytes(text.encode())
    assert load_kubeconfig(tmp_path / "config").current.url.geturl() == "http://127.0.0.1:9765/k8s-audit"


@pytest.mark.parametrize(
    ("edits", "target", "authorization", "warning"),
    [
        ({"http://": "http://ana:p%40ss@"}, "/k8s-audit?timeout=30s", "Basic YW5hOnBAc3M=", ""),
        ({"http://": "", "/k8s-audit": ""}, "/?timeout=30s", None, ""),
        ({"/k8s-audit": "/in/?key=a%2Fb+c&flag&x=%3D"}, "/in?key=a%2Fb+c&flag&x=%3D", None, ""),
        ({"preferences: {}": "preferences: null\nnote: x\nnote: y"}, "/k8s-audit?timeout=30s", None, ""),
        ({"    server:": "    timeout: 5\n    server:"}, "/k8s-audit?timeout=30s", None, "key 'timeout'"),
        (
            {'user: ""': "user: ana", "users: []": "users: [{name: bo, user: {token: t}}]"},
            "/k8s-audit?timeout=30s",
            None,
            "the user 'ana'",
        ),
        (
            {'user: ""': "user: ana", "users: []": "users: [{name: ana, user: {token: t}}]"},
            "/k8s-audit?timeout=30s",
            None,
            "does not begin with https://",
        ),
    ],
)
def test_what_kube_apiserver_delivers_with_works(
    rig, tmp_path, caplog, edits, target, authorization, warning
):
    with Receiver() as receiver:
        text = AS_PEOPLE_WRITE_IT.replace("9765", str(receiver.port))
        for old, new in edits.items():
            text = text.replace(old, new)
        (tmp_path / "config").write_text(text)
        rig.build(f"--audit-webhook-config-file={tmp_path / 'config'}").record(event(0))
        rig.run_until(lambda: receiver.events)
    assert (receiver.posts[0].target, receiver.posts[0].headers["Authorization"]) == (target, authorization)
    assert warning in caplog.text if warning else "ignoring" not in caplog.text


def test_an_unnamed_cluster_needs_no_context(tmp_path):
    (tmp_path / "config").write_text("clusters: [{cluster: {server: 'https://[::1]'}}]")
    destination = load_kubeconfig(tmp_path / "config").current
    assert (destination.host, destination.port) == ("::1", 443)


def test_embedded_credentials_with_an_intermediate_and_a_server_name(rig, receiver, ca, send):
    receiver.tls = serving(ca.serving("audit.example"), client_ca=ca)
    client = ca.intermediate("team").issue("sidecar")
    send(
        {"certificate-authority-data": embedded(ca.cert_file), "tls-server-name": "audit.example"},
        {"client-certificate-data": embedded(client.cert_file), "client-key-data": embedded(client.key_file)},
    )
    rig.run_until(lambda: receiver.events)
    assert receiver.posts[0].client_name == "sidecar"
    expires = rig.metric("audit_sidecar_certificate_expiry_timestamp_seconds", certificate="webhook-client")
    assert expires == pytest.approx(client.chain[0].not_valid_after_utc.timestamp(), abs=30)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({}, None),
        ({"token": "t0"}, "Bearer t0"),
        ({"token": "t0", "tokenFile": "token"}, "Bearer t1"),
        ({"username": "ana", "password": "pw"}, "Basic YW5hOnB3"),
    ],
)
def test_the_authorization_header(rig, receiver, send, tmp_path, user, header):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbft1\r\n")
    send(user=user)
    rig.run_until(lambda: receiver.events)
    assert receiver.posts[0].headers["Authorization"] == header


def test_rotated_files_are_picked_up_and_a_bad_one_is_not(rig, receiver, ca, send, tmp_path):
    def install(authority, name):
        client = authority.issue(name)
        receiver.tls = serving(authority.serving(), client_ca=authority)
        for source, target in [
            (authority.cert_file, "ca.crt"),
            (client.cert_file, "c"),
            (client.key_file, "k"),
        ]:
            shutil.copy(source, tmp_path / target)
        (tmp_path / "token").write_text(name)

    def next_post(number):
        rig.skip(1)
        rig.skip(1)
        sinks.record(event(number))
        rig.run_until(lambda: number in numbers(receiver.events))
        return receiver.posts[-1].client_name, receiver.posts[-1].headers["Authorization"]

    install(ca, "old")
    user = {"client-certificate": "c", "client-key": "k", "tokenFile": "token"}
    sinks = send({"certificate-authority": "ca.crt"}, user)
    assert next_post(1) == ("old", "Bearer old")
    install(Authority(tmp_path / "next"), "new")
    assert next_post(2) == ("new", "Bearer new")
    (tmp_path / "k").write_text("not a key")
    assert next_post(3) == ("new", "Bearer new")
    assert rig.metric("audit_sidecar_config_invalid", config="webhook-kubeconfig") == 1


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        (lambda ca, other: serving(other.serving()), "does not lead to a trusted CA"),
        (lambda ca, other: serving(ca.serving("audit.example")), "is not for 127.0.0.1"),
        (lambda ca, other: serving(ca.issue("127.0.0.1", usages=None)), "is not for 127.0.0.1"),
        (lambda ca, other: serving(ca.serving(valid=(-20, -10))), "has expired"),
        (lambda ca, other: serving(ca.issue("x", hosts=["127.0.0.1"])), "is not one for a server"),
    ],
)
def test_an_unverified_receiver_gets_nothing(rig, receiver, ca, send, tmp_path, caplog, context, cause):
    good, receiver.tls = receiver.tls, context(ca, Authority(tmp_path / "other", "other"))
    send(user={"token": "s3cret"})
    rig.run_until(
        lambda: f"TLS with 127.0.0.1 port {receiver.port} failed: its certificate {cause}" in caplog.text
    )
    assert receiver.posts == []
    assert "s3cret" not in caplog.text
    receiver.tls = good
    rig.run_until(lambda: receiver.events, speed=10)


def test_without_a_ca_the_systems_roots_apply(rig, receiver, ca, send, monkeypatch, caplog):
    sinks = send({})
    rig.run_until(lambda: "does not lead to a trusted CA" in caplog.text)
    rig.close(sinks, timeout=0)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.cert_file))
    send({})
    rig.run_until(lambda: receiver.events)


def test_verification_can_be_skipped(rig, receiver, send):
    send({"insecure-skip-tls-verify": True})
    rig.run_until(lambda: receiver.events)
    assert numbers(receiver.events) == [0]


@pytest.mark.parametrize(
    ("cluster", "user", "complaint"),
    [
        ({"server": "ftp://127.0.0.1:1/s3cret"}, {}, "server must be an ASCII URL"),
        ({"server": "https://127.0.0.1:99999/s3cret"}, {}, "server must be an ASCII URL"),
        ({"server": "https://127.0.0.1:1/s3cret\n"}, {}, "server must be an ASCII URL"),
        ({"tls-server-name": "a b"}, {}, "neither a host name nor an address"),
        ({"proxy-url": "socks5://127.0.0.1:1"}, {}, "proxy-url must be .* a SOCKS proxy is not supported"),
        ({}, {"exec": {"command": "login"}}, "exec is not supported"),
        ({}, {"auth-provider": {"name": "oidc"}}, "auth-provider is not supported"),
        ({}, {"as": "bo"}, "as is not supported"),
        ({}, {"tokenFile": "absent"}, "absent: No such file"),
        ({}, {"token": "s3cret\r\nX-More: 1"}, "expected one line"),
        ({}, {"token": "s3cret", "username": "ana"}, "exclude each other"),
        ({}, {"client-key-data": "AAAA"}, "must be given together"),
        ({}, {"client-key-data": "s3cret!"}, "client-key-data is not base64"),
        ({"certificate-authority-data": "AAAA"}, {}, "well-formed PEM"),
        ({"certificate-authority-data": "AAAA", "insecure-skip-tls-verify": True}, {}, "exclude each other"),
    ],
)
def test_what_cannot_work_is_refused_at_start(send, cluster, user, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        send(cluster, user)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("current-context: default-context", "", "current-context must name a context"),
        ("current-context: default-context", "current-context: other", "one context named 'other', found 0"),
        ("cluster: falco", "cluster: other", "one cluster named 'other', found 0"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(tmp_path, old, new, complaint):
    (tmp_path / "config").write_text(AS_PEOPLE_WRITE_IT.replace(old, new))
    with pytest.raises(ConfigError, match=complaint):
        load_kubeconfig(tmp_path / "config")


@pytest.mark.parametrize("answer", [413, HANG_UP, HANG])
def test_a_receiver_that_stops_reading_in_mid_post(rig, receiver, ca, tmp_path, answer):
    """The event is larger than the sockets' buffers, so the answer comes while it is being sent."""
    answers = [HANG] if answer == HANG else [answer] * 2
    receiver.answer_early = lambda length: length > 1 << 20 and answers and answers.pop()
    kubeconfig = receiver.write_kubeconfig(tmp_path, {"certificate-authority": ca.cert_file})
    sinks = rig.build(f"--audit-webhook-config-file={kubeconfig}")
    sinks.record(event(0, 16 << 20))
    sinks.record(event(1))
    if answer == HANG:
        rig.run_until(lambda: not answers)
        rig.skip(30)
    rig.close(sinks)
    assert numbers(receiver.events) == [0, 1]
    assert ("responseObject" in receiver.events[0]) == (answer == HANG)


@pytest.mark.parametrize(("heading", "port"), [("Falco", 9765), ("GitOps Reverser", 9444)])
def test_the_documented_kubeconfigs_load(ca, tmp_path, heading, port):
    credential = ca.issue("sidecar")
    files = {"ca.crt": ca.cert_file, "tls.crt": credential.cert_file, "tls.key": credential.key_file}
    for name, source in files.items():
        shutil.copy(source, tmp_path / name)
    (tmp_path / "kubeconfig").write_text(documented("receivers.md", heading))
    assert load_kubeconfig(tmp_path / "kubeconfig").current.port == port
