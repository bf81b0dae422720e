"""The rendered collector and a rendered server, each in its own network namespace. See install/kubelet.py."""

import contextlib
import json

import pytest
import yaml

from sidecar.cli.main import build_parser
from tests.install.applying import applied, connect
from tests.install.bases import COMPONENTS, build, one, serve_args, upstream_base, wardle
from tests.install.container import image_of, sidecar_image
from tests.install.kubelet import RunningPod
from tests.rig.programs import hand_built, program
from tests.rig.server import FLUNDERS, flunder
from tests.rig.sinks import documented
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

LOG = "/var/lib/audit-collector/log"


def test_events_outlive_both_pods_with_nothing_made_by_hand(front, tmp_path):
    images = {
        "audit-sidecar": sidecar_image(),
        "audit-collector": sidecar_image(),
        "etcd": image_of(program("etcd"), "--unsafe-no-fsync"),
        "wardle-server": image_of(
            hand_built("WARDLE_BINARY"), "--disable-admission-plugins=MutatingAdmissionPolicy"
        ),
    }
    built = build(tmp_path, upstream_base("wardle"), COMPONENTS / "collector", COMPONENTS / "wardle")

    def start(namespace, name, **options):
        pod = RunningPod(front, namespace, name, images, tmp_path / name, **options)
        stack.callback(pod.close)
        return pod

    def start_collector():
        pod = start("kube-system", "audit-collector", kind="statefulset")
        pod.start()
        pod.wait_until_ready()
        return pod

    def create(name):
        wait_until(lambda: front.request("POST", FLUNDERS, flunder(name)).status == 201, "a create")

    def run(*words):
        return collector.containers["audit-collector"].execute("audit-sidecar", *words, LOG)

    with applied(front, built), contextlib.ExitStack() as stack:
        service = front.request("GET", "/api/v1/namespaces/kube-system/services/audit-collector").json()
        server = start("wardle", "wardle-server")
        server.network.add_service(
            service["spec"]["clusterIP"], 9443, lambda: collector.network.connect(9443)
        )
        server.start()
        server.wait_until_ready()
        connect(front, built, server.network.publish(443))
        create("before-any-collector")

        collector = start_collector()
        wait_until(lambda: "before-any-collector" in run("show").stdout, "the first event", timeout=120)
        collector.stop(patience=30)
        create("between-collectors")
        collector = start_collector()
        create("at-the-end")
        server.stop(patience=60)

        shown = map(json.loads, run("show", "-ojson").stdout.splitlines())
        names = [
            each["objectRef"]["name"] for each in shown if each.get("responseStatus", {}).get("code") == 201
        ]
        assert names == ["before-any-collector", "between-collectors", "at-the-end"]
        verified = run("verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr


def test_the_documented_patch_makes_the_collector_forward(tmp_path):
    patches = yaml.safe_load(documented("collector.md", "Forwarding"))
    built = build(tmp_path, wardle(), COMPONENTS / "wardle", COMPONENTS / "collector", **patches)
    pod = one(built, "StatefulSet")["spec"]["template"]["spec"]
    words = [word for word in pod["containers"][0]["args"] if "$(" not in word]
    kubeconfig = build_parser("collect").parse_args(words).audit_webhook_config_file
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    assert mounts[str(kubeconfig.parent)] == pod["volumes"][0]["name"]


def test_senders_follow_a_collector_that_is_renamed_and_moved(tmp_path):
    components = COMPONENTS / "collector", COMPONENTS / "wardle"
    built = build(tmp_path, wardle(), *components, namespace="shop", namePrefix="eu-")
    assert one(built, "StatefulSet")["metadata"]["name"] == "eu-audit-collector"
    assert serve_args(built).audit_collector == "shop/eu-audit-collector"
