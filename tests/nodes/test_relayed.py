"""Real servers without trust flags, on their own manifests, behind the sidecar and its relay."""

import base64
import contextlib
import json
import os
import secrets
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.install import bases
from tests.install.bases import pod_of, resource
from tests.nodes.rig.cluster import API_PORT, DEADLINE
from tests.nodes.rig.images import SIDECAR, Images
from tests.nodes.rig.servers import VERSION
from tests.nodes.rig.setup import FAMILIES, load
from tests.rig.client import Client
from tests.rig.pki import Authority
from tests.rig.receiver import serving
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.nodes

FAMILY = "IPv4"
INNER_PORT = 9441

KUEUE = "kueue.x-k8s.io/v1beta2"
VISIBILITY_API = "v1beta2.visibility.kueue.x-k8s.io"
PENDING = f"/apis/visibility.{KUEUE}/clusterqueues/one-cpu/pendingworkloads"

CONCIERGE = "pinniped-concierge"
LOGIN_API = "v1alpha1.login.concierge.pinniped.dev"
LOGINS = "/apis/login.concierge.pinniped.dev/v1alpha1/tokencredentialrequests"
WHO_AM_I = "/apis/identity.concierge.pinniped.dev/v1alpha1/whoamirequests"


def needs(binary):
    """Skips before a cluster is made."""
    missing = [name for name in (binary, "SERVER_MANIFESTS") if not os.environ.get(name)]
    return pytest.mark.skipif(bool(missing), reason=f"{' and '.join(missing)} must be set")


def manifests_of(site, name, program):
    """The server's objects. The nodes get the image that they name, with the server at the path `program`."""
    objects = bases.load(Path(os.environ["SERVER_MANIFESTS"], f"{name}.yaml").read_text())
    [container] = pod_of(objects)["containers"]
    container["imagePullPolicy"] = "Never"
    images = Images(site.directory / "images")
    images.add(container["image"], {program: Path(os.environ[f"{name.upper()}_BINARY"])}, User="65532:65532")
    load(site.cluster, images)

    # Server-side, as Kueue's are too large for kubectl's annotation.
    definitions = [each for each in objects if each["kind"] == "CustomResourceDefinition"]
    path = bases.save(site.directory / "definitions.yaml", definitions)
    site.cluster.kubectl("apply", "--server-side", f"-f{path}")
    site.cluster.kubectl("wait", "--for=condition=Established", f"-f{path}")
    return [each for each in objects if each not in definitions]


def install(site, objects, api):
    """The manual's steps. Returns the verdict and topic of each line of `check` that is not `ok`."""
    source = bases.save(site.directory / "server.yaml", objects)
    flags = "--format=manifests", f"--image={SIDECAR}:{VERSION}", "--with-collector"
    site.cluster.kubectl(
        "apply", "-f-", stdin=site.cluster.run("audit-sidecar", "overlay", *flags, source).stdout
    )
    report = site.cluster.run("audit-sidecar", "check", "--installed", f"--wait={DEADLINE}s", api).stdout
    print(report)
    return {tuple(line.split()[:2]) for line in report.splitlines() if not line.startswith("ok")}


def shown(site, reply):
    """The request's event, as a reader of the collector sees it."""

    def found():
        events = map(json.loads, site.read("show", "-ojson").stdout.splitlines())
        return [event for event in events if event["auditID"] == reply.audit_id]

    return wait_until(found, "the request's event", DEADLINE)[-1]


def restarts(pods):
    kinds = "initContainerStatuses", "containerStatuses"
    return sum(status["restartCount"] for pod in pods for kind in kinds for status in pod["status"][kind])


def status_around_the_sidecar(site, pod, target):
    """Calls the server's own port from inside the pod, exactly as the aggregator would call it."""
    script = f"""
import http.client, ssl, sys
open("/dev/shm/client.pem", "w").write(sys.stdin.read())
context = ssl._create_unverified_context(certfile="/dev/shm/client.pem")
server = http.client.HTTPSConnection("127.0.0.1", {INNER_PORT}, context=context)
server.request("GET", "{target}", headers={{"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}})
print(server.getresponse().status)
"""
    where = f"-n{pod['metadata']['namespace']}", pod["metadata"]["name"], "-caudit-sidecar"
    credential = site.cluster.front_proxy.cert_file.read_text()
    return int(site.cluster.kubectl("exec", "-i", *where, "--", "python", "-c", script, stdin=credential))


def queues():
    quota = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": 1}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}]}
    return [
        resource(KUEUE, "ResourceFlavor", "any"),
        resource(KUEUE, "ClusterQueue", "one-cpu", spec=spec),
        resource(KUEUE, "LocalQueue", "jobs", "default", spec={"clusterQueue": "one-cpu"}),
    ]


def submit(site, name, cpu, queue="jobs"):
    container = {"name": "job", "image": f"{SIDECAR}:{VERSION}", "command": ["true"]}
    pod = {"restartPolicy": "Never", "containers": [container | {"resources": {"requests": {"cpu": cpu}}}]}
    job = resource("batch/v1", "Job", name, "default", spec={"template": {"spec": pod}})
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": queue}
    return site.cluster.request("POST", "/apis/batch/v1/namespaces/default/jobs", job)


@needs("KUEUE_BINARY")
def test_a_running_kueue_gets_the_sidecar_and_goes_on_queueing(site):
    cluster, objects = site.cluster, manifests_of(site, "kueue", "/manager")
    cluster.apply(*objects)
    [before] = cluster.wait_for_pods("kueue-system")
    assert install(site, objects, VISIBILITY_API) == {("warning", "certificate"), ("warning", "boundary")}
    [pod] = cluster.wait_for_pods("kueue-system")
    assert pod["metadata"]["uid"] != before["metadata"]["uid"]

    # Its webhooks hold a job back and refuse a wrong one, and its controllers start the one that fits.
    cluster.apply(*queues())
    assert submit(site, "too-large", cpu="2").json()["spec"]["suspend"]
    assert "vjob.kb.io" in submit(site, "wrong", cpu="10m", queue="Not_A_Name").json()["message"]
    submit(site, "small", cpu="10m")
    cluster.kubectl("wait", "--for=condition=Complete", f"--timeout={DEADLINE}s", "job/small")

    assert cluster.request("GET", PENDING, user="ana").status == 403
    reply = cluster.request("GET", PENDING)
    [waiting] = reply.json()["items"]
    assert waiting["metadata"]["ownerReferences"][0]["name"] == "too-large"
    event = shown(site, reply)
    assert (event["user"]["username"], event["responseStatus"]["code"]) == ("admin", 200)
    assert (event["objectRef"]["name"], event["objectRef"]["subresource"]) == ("one-cpu", "pendingworkloads")

    with pytest.raises(ConnectionRefusedError):
        cluster.in_network(socket.create_connection, (pod["status"]["podIP"], INNER_PORT))
    assert status_around_the_sidecar(site, pod, PENDING) == 401
    assert restarts(cluster.pods("kueue-system")) == 0
    assert "ERROR" not in site.output_of(pod, "audit-sidecar")
    site.assert_whole()


@contextlib.contextmanager
def identity_provider(site, token, user):
    """Gives a WebhookAuthenticator for a webhook on the control plane, which knows one token."""

    class Reviews(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            review["status"] = {"authenticated": review["spec"]["token"] == token, "user": {"username": user}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
            self.end_headers()
            self.wfile.write(body)

    address, authority = FAMILIES[FAMILY].host(0), Authority(site.directory / "pki")
    with site.cluster.in_network(ThreadingHTTPServer, (address, 0), Reviews) as server:
        server.socket = serving(authority.serving(address)).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        spec = {
            "endpoint": f"https://{address}:{server.server_port}",
            "tls": {"certificateAuthorityData": base64.b64encode(authority.pem).decode()},
        }
        try:
            yield resource(
                "authentication.concierge.pinniped.dev/v1alpha1", "WebhookAuthenticator", "staff", spec=spec
            )
        finally:
            server.shutdown()


def log_in(site, token):
    """As Pinniped's own command does: with no credential but the one in the body."""
    group = "authentication.concierge.pinniped.dev"
    spec = {
        "token": token,
        "authenticator": {"apiGroup": group, "kind": "WebhookAuthenticator", "name": "staff"},
    }
    body = {
        "apiVersion": "login.concierge.pinniped.dev/v1alpha1",
        "kind": "TokenCredentialRequest",
        "spec": spec,
    }

    def attempt():
        with Client(API_PORT) as anonymous:
            reply = site.cluster.in_network(anonymous.request, "POST", LOGINS, body)
        return reply.status == 201 and "credential" in reply.json()["status"] and [reply]

    return wait_until(attempt, "a login", DEADLINE)[0]


def through_impersonation_proxy(site, credential, *words, **options):
    [issuer] = site.cluster.items("/apis/config.concierge.pinniped.dev/v1alpha1/credentialissuers")
    [proxy] = [
        each["frontend"]["impersonationProxyInfo"]
        for each in issuer["status"]["strategies"]
        if "frontend" in each
    ]
    files = {
        "certificate-authority": base64.b64decode(proxy["certificateAuthorityData"]).decode(),
        "client-certificate": credential["clientCertificateData"],
        "client-key": credential["clientKeyData"],
    }
    for name, text in files.items():
        (site.directory / name).write_text(text)
    flags = [f"--{name}={site.directory / name}" for name in files]
    return site.cluster.kubectl(
        "--kubeconfig=/dev/null", f"--server={proxy['endpoint']}", *flags, *words, **options
    )


def renew_certificate(site):
    """As Pinniped does every 25 days. Returns the seconds until the aggregator accepts the new one."""

    def ca_bundle():
        return site.cluster.kubectl("get", "apiservice", LOGIN_API, "-ojsonpath={.spec.caBundle}")

    def answers():
        return site.cluster.request("GET", LOGINS.rpartition("/")[0]).status == 200

    old, began = ca_bundle(), time.monotonic()
    site.cluster.kubectl("delete", f"-n{CONCIERGE}", "secret", f"{CONCIERGE}-api-tls-serving-certificate")
    wait_until(
        lambda: ca_bundle() != old and all(answers() for _ in range(10)), "a new certificate", DEADLINE
    )
    return time.monotonic() - began


@needs("PINNIPED_BINARY")
def test_a_new_pinniped_starts_with_the_sidecar_and_logs_users_in(site):
    cluster, objects = site.cluster, manifests_of(site, "pinniped", f"/usr/local/bin/{CONCIERGE}")
    # As on a managed cluster, it cannot get the cluster's key and uses its proxy. There is no load balancer.
    bases.one(objects, "CredentialIssuer")["spec"]["impersonationProxy"]["service"] = {"type": "ClusterIP"}
    assert install(site, objects, LOGIN_API) == {("warning", "boundary")}
    pods = cluster.wait_for_pods(CONCIERGE, count=2)

    token = secrets.token_hex()
    with identity_provider(site, token, "dana") as authenticator:
        cluster.apply(authenticator)
        reply = log_in(site, token)
    credential = reply.json()["status"]["credential"]
    event = shown(site, reply)
    assert (event["user"]["username"], event["level"]) == ("system:anonymous", "Metadata")

    answer = through_impersonation_proxy(site, credential, "create", f"--raw={WHO_AM_I}", "-f-", stdin="{}")
    assert json.loads(answer)["status"]["kubernetesUserInfo"]["user"]["username"] == "dana"
    wait_until(lambda: "dana" in [e["user"]["username"] for e in site.collected()], "dana's event", DEADLINE)
    recorded = json.dumps(site.collected())
    assert token not in recorded
    assert credential["clientKeyData"].splitlines()[1] not in recorded

    print(f"the API was back {renew_certificate(site):.1f} s after its certificate was deleted")

    assert status_around_the_sidecar(site, pods[0], "/apis/login.concierge.pinniped.dev") == 401
    assert restarts(cluster.pods(CONCIERGE)) == 0
    assert not [pod for pod in pods if "ERROR" in site.output_of(pod, "audit-sidecar")]
    site.assert_whole()
