"""The rendered pod, run container by container behind the real aggregator. See kubelet.py."""

import contextlib
import json
from dataclasses import dataclass

import pytest

from tests.install.applying import applied, check, connect, report_pod
from tests.install.bases import (
    COMPONENTS,
    EXAMPLES,
    build,
    cert_manager_example,
    flags_of,
    one,
    resource,
    upstream_base,
    wardle,
)
from tests.install.container import image_of, sidecar_image
from tests.install.kubelet import RunningPod
from tests.rig.aggregated import FLUNDER_CRD
from tests.rig.client import Client, bearer, identity
from tests.rig.control_plane import token
from tests.rig.pki import Authority
from tests.rig.programs import hand_built, program
from tests.rig.receiver import Receiver
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

# Stands in for Fluent Bit. It reads the log only as it stops, so it gets all of it only by stopping last.
SHIPPER = """trap 'cat $(sed -n "s/^ *path *//p" ${0#--config=}); exit' TERM; sleep infinity & wait"""
# kube-apiserver has no flags for delegated authentication.
WITHOUT_SEALING = """
for word; do shift; case $word in --authentication-*) ;; *) set -- "$@" "$word";; esac; done
exec "$0" "$@"
"""
PATIENCE = 45  # less than the 60 s for which an open watch would hold the server


@contextlib.contextmanager
def running(front, built, images, directory):
    """The pod of `built`, ready, with `service_port` leading to it as its Service would."""
    metadata = one(built, "Deployment")["metadata"]
    images = images | {"audit-sidecar": sidecar_image()}
    with (
        applied(front, built),
        contextlib.closing(
            RunningPod(front, metadata["namespace"], metadata["name"], images, directory)
        ) as pod,
    ):
        target = one(built, "Service")["spec"]["ports"][0]["targetPort"]
        pod.service_port = pod.network.publish(pod.port(pod.mains[0], target))
        yield pod


@dataclass
class Site:
    pod: RunningPod
    receiver: Receiver

    def create(self, front):
        """Creates a Flunder with kubectl, and returns it and its event."""
        created = json.loads(front.kubectl("create", "-ojson", "-f-", stdin=flunder()).stdout)
        name = created["metadata"]["name"]
        [event] = [e for e in self.pod.events(verb="create") if e["objectRef"].get("name") == name]
        return created, event


@contextlib.contextmanager
def wardle_site(front, directory, server):
    """`server` is sample-apiserver itself on upstream's manifests, or a kube-apiserver with a CRD on ours."""
    if server == "wardle":
        # A wardle newer than the front would refuse writes while it waits for this API.
        image = image_of(hand_built("WARDLE_BINARY"), "--disable-admission-plugins=MutatingAdmissionPolicy")
        base = upstream_base("wardle")
    else:
        command = [word for word in front.apiserver_command("/pod") if not word.startswith("--etcd-servers")]
        image = image_of("sh", "-c", WITHOUT_SEALING, *command, needs=[command[0], front.directory / "pki"])
        base = wardle()
    images = {
        "wardle-server": image,
        "etcd": image_of(program("etcd"), "--unsafe-no-fsync"),
        "audit-shipper": image_of("sh", "-c", SHIPPER),
    }
    with Receiver() as receiver:
        kubeconfig = receiver.write_kubeconfig(directory).read_text()
        base.append(
            resource("v1", "Secret", "audit-sidecar-webhook", "wardle", stringData={"kubeconfig": kubeconfig})
        )
        built = build(
            directory, base, COMPONENTS / "wardle", COMPONENTS / "webhook", EXAMPLES / "log-shipper"
        )
        with running(front, built, images, directory / "pod") as pod:
            pod.network.admit(receiver.port)
            pod.start()
            pod.wait_until_ready()
            if server != "wardle":
                with Client(
                    pod.service_port, front.front_proxy, identity("admin", ["system:masters"])
                ) as client:
                    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                    assert client.request("POST", definitions, FLUNDER_CRD).status == 201
            connect(front, built, pod.service_port)
            wait_until(
                lambda: front.kubectl("get", "flunders", check=False).returncode == 0, "discovery", 120
            )
            yield Site(pod, receiver)


SERVERS = ["kube-apiserver", "wardle"]


@pytest.fixture(scope="class", params=SERVERS)
def site(request, front, tmp_path_factory):
    with wardle_site(front, tmp_path_factory.mktemp("site"), request.param) as started:
        yield started


class TestARunningPod:
    def test_a_create_is_on_the_shared_volume_and_at_the_webhook(self, front, site):
        created, event = site.create(front)

        assert event["objectRef"]["uid"] == created["metadata"]["uid"]
        assert event["requestObject"]["spec"] == created["spec"]
        assert (event["user"]["username"], event["user"]["uid"]) == ("admin", "admin-uid")
        site.receiver.wait_for(lambda events: event in events)

    def test_the_sidecar_has_no_privilege(self, site):
        sidecar = site.pod.containers["audit-sidecar"]
        status = sidecar.execute("cat", "/proc/1/status").stdout

        assert "\nUid:\t65532\t65532\t" in status
        assert "\nCapEff:\t0000000000000000\n" in status
        assert "Read-only file system" in sidecar.execute("mkdir", "/new").stderr

    def test_the_server_listens_on_loopback_alone(self, site):
        with pytest.raises(ConnectionRefusedError):
            site.pod.network.connect(int(flags_of(site.pod.mains[0].spec)["secure-port"]))

    def test_a_real_server_is_sealed(self, site):
        if "kube-apiserver" in str(site.pod.mains[0].process.args):
            pytest.skip("it has no flags for delegated authentication")
        inner = int(flags_of(site.pod.mains[0].spec)["secure-port"])
        through_loopback = site.pod.network.publish(inner, address="127.0.0.1")
        for port, status in [(through_loopback, 401), (site.pod.service_port, 200)]:
            with Client(port, headers=bearer(token("admin"))) as client:
                assert client.get(FLUNDERS).status == status

    def test_a_killed_sidecar_heals_without_restarting_the_server(self, front, site):
        sidecar = site.pod.containers["audit-sidecar"]
        _, before = site.create(front)
        sidecar.kill()
        sidecar.start()
        site.pod.wait_for_probe(sidecar, "startupProbe")
        site.pod.wait_until_ready()
        wait_until(lambda: front.request("GET", FLUNDERS).status == 200, "the API", 60)

        _, after = site.create(front)
        site.receiver.wait_for(lambda events: before in events and after in events)
        assert before in site.pod.events()

    def test_an_edit_of_the_policy_needs_no_restart(self, front, site):
        def edit(text):
            patch = json.dumps({"data": {"policy.yaml": text}})
            front.kubectl("patch", "-nwardle", "configmap/wardle-server-audit-policy", "-p", patch)
            site.pod.refresh_volumes()

        def level_of_a_list():
            return site.pod.event_for(front.request("GET", FLUNDERS))["level"]

        shipped = (COMPONENTS / "wardle" / "policy.yaml").read_text()
        assert level_of_a_list() == "Metadata"
        edit(shipped.replace("level: Metadata", "level: Request"))
        wait_until(lambda: level_of_a_list() == "Request", "the new policy")

    def test_check_finds_it_healthy(self, front, site):
        path = report_pod(front, "wardle", site.pod.template)
        status, lines = check(front, "--installed")
        _, [_, listed] = check(front, "--all")
        front.request("DELETE", path)

        assert status == 0
        assert listed[2].startswith("audited ")
        assert [(verdict, topic) for verdict, topic, _ in lines if verdict != "ok"] == [
            ("warning", "certificate")
        ]


@pytest.mark.parametrize("server", SERVERS)
def test_ending_the_pod_with_a_watch_open_loses_no_event(front, tmp_path, server):
    with wardle_site(front, tmp_path, server) as site, front.client() as watcher:
        watch = watcher.stream(f"{FLUNDERS}?watch=true")
        _, create = site.create(front)
        assert json.loads(watch.readline())["type"] == "ADDED"

        site.pod.stop(PATIENCE)

        logged = site.pod.events()
        assert create in logged
        stages = [event["stage"] for event in logged if event["auditID"] == watch.headers["Audit-Id"]]
        assert stages == ["ResponseStarted", "ResponseComplete"]
        assert site.receiver.events == logged
        assert site.pod.containers["audit-shipper"].output.read_bytes() == site.pod.log_path.read_bytes()
        assert site.pod.containers["audit-sidecar"].process.returncode == 0


def as_cert_manager_would(built, ca):
    """Replaces its resources with the Secret that they ask for."""
    [wanted] = [each["spec"] for each in built if "dnsNames" in each.get("spec", {})]
    serving = ca.serving(*wanted["dnsNames"], valid=(-60, 90 * 86400))
    files = {"tls.crt": serving.cert_file.read_text(), "tls.key": serving.key_file.read_text()}
    others = [each for each in built if not each["apiVersion"].startswith("cert-manager.io/")]
    return [*others, resource("v1", "Secret", wanted["secretName"], "kube-system", stringData=files)]


def test_kubectl_top_through_the_real_metrics_server_with_a_verified_certificate(front, node, tmp_path):
    images = {
        "metrics-server": image_of(hand_built("METRICS_SERVER_BINARY")),
        "audit-shipper": image_of("sh", "-c", SHIPPER),
    }
    ca = Authority(tmp_path / "cert-manager")
    components = [
        COMPONENTS / "metrics-server",
        *cert_manager_example(tmp_path, ca.pem),
        EXAMPLES / "log-shipper",
    ]
    built = as_cert_manager_would(build(tmp_path, upstream_base("metrics-server"), *components), ca)
    endpoints = front.request("GET", f"/api/v1/nodes/{node}").json()["status"]["daemonEndpoints"]

    with running(front, built, images, tmp_path / "pod") as pod:
        pod.network.admit(endpoints["kubeletEndpoint"]["Port"])
        pod.start()
        pod.wait_until_ready()
        connect(front, built, pod.service_port)
        output = wait_until(
            lambda: front.kubectl("top", "node", node, check=False).stdout, "two scrapes", 120
        )
        path = report_pod(front, "kube-system", pod.template)
        status, lines = check(front, "--installed")
        front.request("DELETE", path)
        pod.stop(PATIENCE)

    event = [event for event in pod.events(verb="get") if event.get("objectRef", {}).get("name") == node][-1]
    assert "256Mi" in output
    assert event["user"]["username"] == "admin"
    assert event["responseObject"]["usage"]["memory"] == "256Mi"
    assert (status, {verdict for verdict, *_ in lines}) == (0, {"ok"})
