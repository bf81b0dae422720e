"""The pods as the components and `overlay` write them, under a real kubelet."""

import json
import os
import secrets
import socket

import pytest

from tests.install import bases
from tests.install.bases import COMPONENTS, EXAMPLES, build, cert_manager_example, flags_of, resource
from tests.nodes.rig import servers
from tests.nodes.rig.cluster import DEADLINE
from tests.nodes.rig.images import SIDECAR
from tests.nodes.rig.servers import API, NAMESPACE, VERSION
from tests.nodes.rig.site import COLLECTOR, IMAGES, READER, site_on
from tests.rig.audit_log import of_requests
from tests.rig.client import Client, bearer
from tests.rig.control_plane import token
from tests.rig.pki import Authority
from tests.rig.receiver import Receiver
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.nodes

FAMILY = "IPv4"
SYSTEM_CRITICAL_PRIORITY = 2_000_000_000


def in_sidecar(site, *words, **options):
    target = f"-n{NAMESPACE}", "deployment/wardle-server", "-caudit-sidecar"
    return site.cluster.run("kubectl", "exec", *target, "--", *words, **options)


def check(site, *words):
    """The exit status, and the verdict and topic of each line that is not `ok`."""
    result = site.cluster.run("audit-sidecar", "check", *words, check=False)
    print(result.stdout, result.stderr)
    lines = [tuple(line.split()[:2]) for line in result.stdout.splitlines()]
    return result.returncode, [line for line in lines if line[0] != "ok"]


def event_for(site, reply):
    def found():
        return [event for event in site.collected() if event["auditID"] == reply.audit_id]

    return wait_until(found, "the request's event", DEADLINE)[-1]


def get_directly(site, pod, port, target, user):
    with Client(port, headers=bearer(token(user))) as client:
        client.connection.host = pod["status"]["podIP"]
        return site.cluster.in_network(client.get, target)


def assert_closed(site, pod, port):
    with pytest.raises(ConnectionRefusedError):
        site.cluster.in_network(socket.create_connection, (pod["status"]["podIP"], port))


@pytest.mark.parametrize("server", [servers.stand_in, servers.wardle], scope="class")
class TestTheDefaultInstall:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, cluster, server, tmp_path_factory):
        base = server(cluster)
        with site_on(cluster, tmp_path_factory.mktemp("site")) as site:
            site.install(base)
            yield site

    def test_starting_gives_no_warning_event(self, site):
        """But for the readiness of the server's pod, which has to wait for the server."""
        warnings = [
            f"{each['involvedObject']['name']}: {each['message']}"
            for each in site.cluster.items("/api/v1/events?fieldSelector=type=Warning")
            if "{audit-" in each["involvedObject"].get("fieldPath", "")  # about one of our containers
        ]
        expected = f"{site.server()['metadata']['name']}: Readiness probe failed"
        assert [each for each in warnings if not each.startswith(expected)] == []

    def test_a_create_is_in_the_collector_with_its_user_and_bodies(self, site):
        reply = site.cluster.request("POST", FLUNDERS, flunder(), user="ana")
        event = event_for(site, reply)

        assert event["user"]["username"] == "ana"
        assert event["objectRef"]["uid"] == reply.json()["metadata"]["uid"]
        assert event["requestObject"]["spec"] == event["responseObject"]["spec"] == reply.json()["spec"]

    def test_the_sidecar_is_the_build_that_was_asked_for(self, site):
        kind = os.environ.get("SIDECAR_BUILD", "interpreted")
        assert in_sidecar(site, "audit-sidecar", "--version").stdout.startswith(
            f"audit-sidecar {VERSION} ({kind}"
        )

    def test_the_collector_is_stopped_after_the_server_when_a_node_shuts_down(self, site):
        """The kubelet then stops the critical pods last."""
        collector, server = site.wait_for_collector(), site.server()
        assert collector["spec"]["priority"] >= SYSTEM_CRITICAL_PRIORITY > server["spec"]["priority"]

    def test_the_sidecar_has_no_privilege(self, site):
        status = in_sidecar(site, "cat", "/proc/1/status").stdout

        for line in "Uid:\t65532\t65532", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2":
            assert f"\n{line}" in status
        assert "Read-only file system" in in_sidecar(site, "mkdir", "/new", check=False).stderr

    def test_the_server_is_reached_only_through_the_sidecar(self, site, server):
        pod = site.server()
        inner_port = int(flags_of(pod["spec"]["containers"][0])["secure-port"])
        assert_closed(site, pod, inner_port)
        assert get_directly(site, pod, 443, FLUNDERS, "admin").status == 200

        # What a port-forward would reach.
        script = f"""if True:
            import http.client, ssl
            unverified = ssl._create_unverified_context()
            server = http.client.HTTPSConnection("127.0.0.1", {inner_port}, context=unverified)
            server.request("GET", "{FLUNDERS}", headers={dict(bearer(token("admin")))})
            print(server.getresponse().status)
        """
        assert in_sidecar(site, "python", "-c", script).stdout == "401\n"

    def test_check_finds_it_healthy(self, site):
        assert check(site, "--installed", API) == (0, [("warning", "certificate")])

    def test_the_readers_role_allows_reading_the_trail_and_nothing_else(self, site):
        name = site.create().name
        site.assert_collected_once([name])

        assert name in site.read("state").stdout
        site.assert_whole()
        for words in ["exec", COLLECTOR, "--", "true"], ["logs", COLLECTOR], ["get", "secrets"]:
            refused = site.cluster.run("kubectl", "-nkube-system", *words, user=READER, check=False)
            assert "Forbidden" in refused.stderr
        without_role = site.cluster.run("audit-sidecar", "show", "--cluster", user="bob", check=False)
        assert (without_role.returncode, without_role.stdout) == (2, "")
        assert "audit-collector-reader" in without_role.stderr

    def test_an_edit_of_the_policy_needs_no_restart(self, site):
        def level_of_a_list():
            return event_for(site, site.cluster.request("GET", f"{FLUNDERS}?limit=1"))["level"]

        assert level_of_a_list() == "Metadata"
        policy = (
            (COMPONENTS / "wardle" / "policy.yaml").read_text().replace("level: Metadata", "level: Request")
        )
        patch = json.dumps({"data": {"policy.yaml": policy}})
        site.cluster.kubectl("patch", f"-n{NAMESPACE}", "configmap/wardle-server-audit-policy", "-p", patch)
        # Any change to a pod makes the kubelet refresh its volumes, which it otherwise does once a minute.
        site.cluster.kubectl("annotate", f"-n{NAMESPACE}", "pods", "--all", "refreshed=true")

        wait_until(lambda: level_of_a_list() == "Request", "the new policy", DEADLINE)


def test_a_pod_that_ends_with_a_watch_open_gives_every_event_to_its_webhook_and_shipper(site):
    cluster = site.cluster
    address = cluster.request("GET", "/api").json()["serverAddressByClientCIDRs"][0]["serverAddress"]
    receiver = cluster.in_network(lambda: Receiver(address=address.rpartition(":")[0]).__enter__())
    try:
        kubeconfig = {"kubeconfig": receiver.write_kubeconfig(site.directory).read_text()}
        secret = resource("v1", "Secret", "audit-sidecar-webhook", NAMESPACE, stringData=kubeconfig)
        components = COMPONENTS / "wardle", COMPONENTS / "webhook", EXAMPLES / "log-shipper"
        cluster.apply(
            *build(site.directory, [*servers.stand_in(cluster), secret], *components, images=IMAGES)
        )
        site.wait_for_api()
        pod = site.server()
        with cluster.client() as watcher:
            watch = cluster.in_network(watcher.stream, f"{FLUNDERS}?watch=true")
            assert json.loads(watch.readline())["type"] == "ADDED"
            # Less than the 60 s for which an open watch would hold the server.
            cluster.kubectl("delete", f"-n{NAMESPACE}", "pod", pod["metadata"]["name"], "--timeout=50s")
    finally:
        receiver.__exit__()

    shipped = [json.loads(line) for line in site.output_of(pod, "audit-shipper").splitlines()]
    stages = [event["stage"] for event in shipped if event["auditID"] == watch.headers["Audit-Id"]]
    assert stages == ["ResponseStarted", "ResponseComplete"]
    assert shipped[-1]["verb"] == "stop"
    assert [event for event in of_requests(shipped) if event not in receiver.events] == []


def test_a_secret_stays_out_of_the_claim_and_only_the_escrow_key_reveals_it(site):
    private, public = site.directory / "escrow.pem", site.directory / "escrow-public.pem"
    site.cluster.run("openssl", "genpkey", "-algorithm", "x25519", "-out", private)
    site.cluster.run("openssl", "pkey", "-in", private, "-pubout", "-out", public)
    flags = f"--audit-escrow-key-file={public}", f"--image={SIDECAR}:{VERSION}", "--with-collector"
    site.cluster.apply(*bases.render(site.directory, servers.stand_in(site.cluster), *flags))
    site.wait_for_api()
    site.wait_for_collector()
    password = secrets.token_urlsafe()

    event_for(site, site.cluster.request("POST", FLUNDERS, flunder("a", {"password": password}), user="ana"))

    assert password not in json.dumps(site.collected()) + site.read("state").stdout
    assert password in site.read("state", f"--escrow-key={private}").stdout


def test_a_server_without_trust_flags_learns_through_the_relay_to_believe_the_sidecar(site):
    """kube-scheduler checks its callers with the library of aggregated servers, as the ConfigMap says."""
    profile = site.directory / "profile.yaml"
    listener = ["--bind-address=127.0.0.1", "--secure-port={port}"]
    listener += [
        "--leader-elect=false",
        "--tls-cert-file=/tls/tls.crt",
        "--tls-private-key-file=/tls/tls.key",
    ]
    settings = {"callers": "any", "certificate": {"folder": "/tls"}, "args": listener, "loopback": True}
    profile.write_text(json.dumps({"name": "Shop", **settings}))
    serving = Authority(site.directory).serving()
    files = {"tls.crt": serving.cert_file.read_text(), "tls.key": serving.key_file.read_text()}
    base = [
        resource("v1", "Namespace", "shop"),
        resource("v1", "Secret", "certs", "shop", stringData=files),
        *bases.delegation("shop"),
        *bases.server(
            image="localhost/kube-scheduler:1",
            command=["kube-scheduler"],
            ports=[{"name": "https", "containerPort": 8443}],
            **bases.secret_at("/tls"),
        ),
    ]
    flags = f"--relay-profile={profile}", f"--image={SIDECAR}:{VERSION}", "--with-collector"
    rendered = bases.render(site.directory, base, *flags)
    # It serves no API group, so the test calls it directly, and the best answer is 404.
    site.cluster.apply(*(each for each in rendered if each["kind"] != "APIService"))
    [pod] = site.cluster.wait_for_pods("shop")
    site.wait_for_collector()

    allowed, refused = (get_directly(site, pod, 8443, "/orders", user) for user in ("admin", "eve"))

    assert (allowed.status, refused.status) == (404, 403)
    assert 'User "eve" cannot' in refused.json()["message"]

    def recorded():  # by path, as this server answers with no Audit-Id
        events = [event for event in site.collected() if event["requestURI"] == "/orders"]
        return len(events) >= 2 and {e["user"]["username"]: e["responseStatus"]["code"] for e in events}

    assert wait_until(recorded, "both events", DEADLINE) == {"admin": 404, "eve": 403}
    assert_closed(site, pod, int(flags_of(bases.sidecar_of(rendered))["backend-url"].rpartition(":")[2]))


def as_cert_manager_would(built, ca):
    """Replaces its resources with the Secret that they ask for."""
    [wanted] = [each["spec"] for each in built if "dnsNames" in each.get("spec", {})]
    serving = ca.serving(*wanted["dnsNames"], valid=(-60, 90 * 86400))
    files = {"tls.crt": serving.cert_file.read_text(), "tls.key": serving.key_file.read_text()}
    others = [each for each in built if not each["apiVersion"].startswith("cert-manager.io/")]
    return [*others, resource("v1", "Secret", wanted["secretName"], "kube-system", stringData=files)]


def test_kubectl_top_through_the_real_metrics_server_with_a_verified_certificate(site):
    ca = Authority(site.directory / "cert-manager")
    components = [
        COMPONENTS / "metrics-server",
        COMPONENTS / "collector",
        *cert_manager_example(site.directory, ca.pem),
    ]
    built = build(site.directory, servers.metrics_server(), *components, images=IMAGES)
    site.cluster.apply(*as_cert_manager_would(built, ca))

    assert check(site, "--installed", "--wait=5m", "v1beta1.metrics.k8s.io") == (0, [])
    wait_until(lambda: site.cluster.kubectl("top", "node", "node1", check=False), "two scrapes", DEADLINE)
    reply = site.cluster.request("GET", "/apis/metrics.k8s.io/v1beta1/nodes/node1")

    event = event_for(site, reply)
    assert (event["user"]["username"], event["objectRef"]["name"]) == ("admin", "node1")
