"""Linkerd's tap and Kubescape's storage, from their charts, as pods behind the real aggregator."""

import contextlib
import json
from pathlib import Path

import pytest

from tests.install.applying import check, connect
from tests.install.bases import flags_of, load, one, render, resource, sidecar_of
from tests.install.container import image_of
from tests.install.test_pod import running
from tests.rig.client import Client, bearer, identity
from tests.rig.control_plane import token
from tests.rig.programs import hand_built

pytestmark = pytest.mark.cluster

KINDS = ("ServiceAccount", "Secret", "ConfigMap", "Service", "Deployment", "APIService")


@contextlib.contextmanager
def started(front, directory, chart, namespace, wanted, images):
    """Runs the objects of a rendered chart whose names are `wanted`."""
    objects = [
        each
        for each in load(Path(chart).read_text())
        if (each["kind"] in KINDS or "Role" in each["kind"]) and wanted(each["metadata"]["name"])
    ]
    built = render(directory, [resource("v1", "Namespace", namespace), *objects], "--destination=pod")
    # This cluster reaches a pod as localhost, which its certificate is not for.
    spec = one(built, "APIService")["spec"]
    spec |= {"insecureSkipTLSVerify": True, "caBundle": None}
    service = one(built, "Service")["spec"]
    service["ports"] = [port for port in service["ports"] if port["port"] == 443]
    with running(front, built, images, directory / "pod") as pod:
        pod.start()
        pod.wait_until_ready()
        connect(front, built, pod.service_port)
        yield pod, built


def assert_off_the_network(pod, built):
    port = int(flags_of(sidecar_of(built))["backend-url"].rpartition(":")[2])
    with pytest.raises(ConnectionRefusedError):
        pod.network.connect(port)


def test_kubescapes_storage(front, tmp_path):
    images = {"apiserver": image_of(hand_built("KUBESCAPE_STORAGE_BINARY"))}
    group_version = "spdx.softwarecomposition.kubescape.io/v1beta1"
    path = f"/apis/{group_version}/knownservers"
    sent = {"apiVersion": group_version, "kind": "KnownServer", "metadata": {"name": "shop"}}
    sent["spec"] = [{"ipBlock": "192.0.2.0/24", "server": "shop.example", "name": "Shop"}]

    def wanted(name):
        return name.startswith(("storage", "v1beta1.spdx")) or name == "ks-cloud-config"

    with started(front, tmp_path, hand_built("KUBESCAPE_MANIFESTS"), "kubescape", wanted, images) as (
        pod,
        built,
    ):
        created = front.request("POST", path, sent)
        deleted = front.request("DELETE", f"{path}/shop")
        create, delete = pod.event_for(created), pod.event_for(deleted)
        assert_off_the_network(pod, built)

    assert (created.status, deleted.status) == (201, 200)
    assert (create["user"]["username"], create["verb"], delete["verb"]) == ("admin", "create", "delete")
    assert (create["requestObject"], create["responseObject"]) == (sent, created.json())
    assert create["objectRef"]["uid"] == created.json()["metadata"]["uid"]
    assert delete["objectRef"]["name"] == "shop"


def test_linkerds_tap(front, tmp_path):
    images = {"tap": image_of(hand_built("LINKERD_TAP_BINARY"))}
    path = "/apis/tap.linkerd.io/v1alpha1/watch/namespaces/default/pods/shop/tap"

    def wanted(name):
        return "tap" in name and "injector" not in name

    with started(front, tmp_path, hand_built("LINKERD_VIZ_MANIFESTS"), "linkerd-viz", wanted, images) as (
        pod,
        built,
    ):
        # Tap asks the cluster whether the user in the headers may do this.
        with Client(pod.service_port, front.front_proxy, identity("eve", ["guests"])) as client:
            refused = client.request("POST", path, b"")
        allowed = front.request("POST", path, b"")
        with Client(pod.service_port, headers=bearer(token("admin"))) as client:
            direct = client.request("POST", path, b"")
        events = pod.wait_for_events(3, verb="watch", stage="ResponseComplete")
        assert_off_the_network(pod, built)
        _, findings = check(front, "v1alpha1.tap.linkerd.io")

    assert [event["responseStatus"]["code"] for event in events] == [403, allowed.status, 400]
    assert (refused.status, direct.status) == (403, 400)
    assert b"did not match APIServer URL" in allowed.body  # past authorization, with an empty request
    assert "no valid CN found" in json.loads(direct.body)["error"]
    assert [(e["user"]["username"], e["verb"], e["objectRef"]["subresource"]) for e in events] == [
        ("eve", "watch", "tap"),
        ("admin", "watch", "tap"),
        ("admin", "watch", "tap"),
    ]
    assert [verdict for verdict, topic, _ in findings if topic == "boundary"] == ["ok"]
