"""Every form is written for one pod and then meets another. All must come to the same verdict."""

import copy
import json

import pytest

from sidecar.install.objects import Objects
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.planner import make_plan
from sidecar.install.plan.preconditions import first_failure
from sidecar.install.server import find_server
from tests.install import relayed
from tests.install.applying import FORM, admitted, has_sidecar, moved, prepare
from tests.install.bases import load, one, overlay, pod_of, render, server, try_build
from tests.install.shapes import (
    SHAPES,
    TOKEN_DIR,
    add_args,
    change_pod,
    change_server,
    comparable,
    mount_secret,
    with_pod_metadata,
)
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster


def sized(cpu, memory, /, **requests):
    return {"limits": {"cpu": cpu, "memory": memory}, "requests": requests}


def add_container(field="containers", **fields):
    return lambda objects: (
        pod_of(objects).setdefault(field, []).append({"name": "more", "image": "more"} | fields)
    )


def https(port):
    return [{"name": "https", "containerPort": port}]


BASES = SHAPES | {
    "a default port": server(args=["--cert-dir=/tmp"], target="https", ports=https(8443)),
    "a repeated flag": server(args=["--secure-port=1", "--secure-port=8443"]),
    "equal requests": server(resources=sized("200m", "128Mi", cpu="200m", memory="128Mi")),
    "guaranteed with an init container": server(
        resources=sized("1", "1Gi"),
        pod={"initContainers": [{"name": "first", "image": "a", "resources": sized("1", "1Gi")}]},
    ),
    "kueue": relayed.kueue(),
}

MISFITS = {
    "a client CA": ("plain", add_args("--client-ca-file=/ca")),
    "a flag in two words": ("plain", add_args("--requestheader_allowed_names", "only-this")),
    "a value in its own word": (
        "flags in command",
        change_server(command=["/adapter", "--secure-port", "6443"]),
    ),
    "no port flag": ("plain", change_server(args=["--v=2"])),
    "flags from a variable": ("plain", add_args("$(MORE)")),
    "an end of flags": ("plain", add_args("--")),
    "a shell": ("plain", change_server(command=["/bin/sh", "-c", "shop"])),
    "moved header flags": (
        "other header names",
        lambda o: pod_of(o)["containers"][0]["args"].insert(0, "--v=2"),
    ),
    "another cluster": ("plain", change_server(env=[{"name": "KUBERNETES_SERVICE_HOST", "value": "other"}])),
    "a weaker variable": ("a TLS variable", change_server(env=[{"name": "TLS_MIN_VERSION", "value": "1.2"}])),
    "envFrom": ("plain", change_server(envFrom=[{"configMapRef": {"name": "new"}}])),
    "a hand-mounted token": ("plain", mount_secret(TOKEN_DIR)),
    "a new certificate": ("plain", mount_secret("/apiserver.local.config/certificates")),
    "a new default port": ("only certificate flags", change_server(ports=[{"containerPort": 6443}])),
    "no certificate mount": ("a client CA", change_server(volumeMounts=[])),
    "a key on the node": (
        "a client CA",
        change_pod(volumes=[{"name": "certs", "hostPath": {"path": "/pki"}}]),
    ),
    "a taken port": ("plain", add_args("--metrics-address=:9441")),
    "a tcp probe": ("plain", change_server(livenessProbe={"tcpSocket": {"port": 8443}})),
    "the node's network": ("plain", change_pod(hostNetwork=True)),
    "a limit on disk": ("plain", change_server(resources={"limits": {"ephemeral-storage": "9Mi"}})),
    "a mesh": ("plain", lambda o: with_pod_metadata(o, labels={"sidecar.istio.io/inject": "true"})),
    "another container": ("plain", change_server(name="migration")),
    "fewer containers": ("among other containers", lambda o: pod_of(o)["containers"].pop()),
    "a trust flag in a new command": ("plain", change_server(command=["/shop", "--client-ca-file=/ca"])),
    "new args": ("flags in command", change_server(args=["--v=2"])),
    "flags in another order": ("a repeated flag", lambda o: pod_of(o)["containers"][0]["args"].reverse()),
    "another named port": ("a default port", change_server(ports=https(6443))),
    "a port in a script": ("plain", add_container(args=["set -e\n\nserve --port 9440\nexit"])),
    "a port of an init container": (
        "plain",
        add_container("initContainers", ports=[{"containerPort": 9441}]),
    ),
    "a subPath": (
        "a client CA",
        change_server(volumeMounts=[{"name": "certs", "mountPath": "/certs", "subPath": "other"}]),
    ),
    "off the node's network": ("the node's network", change_pod(hostNetwork=False)),
    "no token": ("plain", change_pod(automountServiceAccountToken=False)),
    "no limit on disk": ("a limit on disk", change_server(resources={})),
    "another probed port": ("tcp probes", change_server(livenessProbe={"tcpSocket": {"port": 8080}})),
    "sysctls": (
        "a low port",
        change_pod(securityContext={"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]}),
    ),
    "a proxy that is not native": (
        "a native Istio proxy",
        lambda o: with_pod_metadata(o, annotations={"sidecar.istio.io/nativeSidecar": "false"}),
    ),
    "a release that no profile knows": ("kueue", change_server(image="kueue:v0.20.0")),
    "a root server that signs its own key": ("kueue", change_server(securityContext={"runAsUser": 0})),
}
FITS = {
    "another image": ("plain", change_server(image="shop:2")),
    "other flags first": ("plain", lambda o: pod_of(o)["containers"][0]["args"].insert(0, "--v=4")),
    "a flag before two words": (
        "flags in command",
        change_server(command=["/adapter", "--v=2", "--secure-port", "8443"]),
    ),
    "a harmless command": ("plain", change_server(command=["/shop"])),
    "a harmless variable": (
        "a TLS variable",
        lambda o: pod_of(o)["containers"][0]["env"].insert(0, {"name": "A"}),
    ),
    "text that looks like YAML": (
        "plain",
        change_server(env=[{"name": "A", "value": "x:\nhostNetwork: true\ntcpSocket: {}"}]),
    ),
    "defaults written out": ("plain", change_pod(hostNetwork=False, automountServiceAccountToken=True)),
    "another container's flags": (
        "plain",
        add_container(args=["--tls-cert-file=/a"], livenessProbe={"tcpSocket": {"port": 1}}),
    ),
    "an init container": ("plain", add_container("initContainers")),
    "a further port": (
        "a default port",
        change_server(ports=[{"name": "metrics", "containerPort": 8080}, *https(8443)]),
    ),
    "another Secret": ("plain", mount_secret("/etc/database")),
    "a group": ("plain", change_pod(securityContext={"fsGroup": 7})),
    "a hook": ("plain", change_server(lifecycle={"preStop": {"exec": {"command": ["stop"]}}})),
    "limits alone": ("plain", change_server(resources=sized("1", "1Gi"))),
    "limits above requests": ("plain", change_server(resources=sized("1", "1Gi", cpu="100m"))),
    "the same equal requests": ("equal requests", change_server(image="shop:2")),
    "lower requests": (
        "equal requests",
        change_server(resources=sized("200m", "128Mi", cpu="100m", memory="64Mi")),
    ),
    "a container without limits": ("guaranteed", add_container()),
    "a container with limits": ("guaranteed", add_container(resources=sized("1", "1Gi"))),
    "two init containers": (
        "guaranteed with an init container",
        add_container("initContainers", resources=sized("1", "1Gi")),
    ),
    "an init container without limits": (
        "guaranteed with an init container",
        add_container("initContainers"),
    ),
    "a release that the profile knows": ("kueue", change_server(image="kueue:v0.19.2")),
}


@pytest.fixture(scope="module")
def written(cluster, tmp_path_factory):
    """By name, each base in a namespace of its own under its policy, and its component."""
    found, policies = {}, []
    for index, name in enumerate(dict.fromkeys(base for base, _ in (MISFITS | FITS).values())):
        objects, directory = moved(BASES[name], f"verdict-{index}"), tmp_path_factory.mktemp("verdict")
        assert overlay(directory, objects, *FORM) == 0
        policies += load((directory / "component" / "admission.yaml").read_text())
        assert overlay(directory, objects, "--image=auditor:1") == 0
        found[name] = objects, directory / "component"
    prepare(cluster, *(f"verdict-{index}" for index in range(len(found))))
    cluster.apply(*policies)
    wait_until(
        lambda: all(has_sidecar(admitted(cluster, objects)) for objects, _ in found.values()), "the policies"
    )
    return found


def complaint(base, changed):
    objects = Objects()
    objects.add(base, "the base")
    plan = make_plan(find_server(objects), Choices())
    return first_failure(plan.preconditions, one(changed, "Deployment")["spec"]["template"])


@pytest.mark.parametrize("name", MISFITS)
def test_a_pod_that_does_not_fit_is_patched_by_no_form(cluster, written, tmp_path, name):
    shape, change = MISFITS[name]
    base, component = written[shape]
    change(changed := copy.deepcopy(base))

    assert complaint(base, changed)
    assert "audit-sidecar" not in json.dumps(admitted(cluster, changed)["spec"])
    error = try_build(tmp_path, changed, component).stderr
    assert "write a component for this base" in error or "is missing for replacement source" in error


@pytest.mark.parametrize("name", FITS)
def test_a_pod_that_fits_is_patched_alike_by_every_form(cluster, written, tmp_path, name):
    shape, change = FITS[name]
    base, component = written[shape]
    change(changed := copy.deepcopy(base))

    assert not complaint(base, changed)
    built = try_build(tmp_path, changed, component)
    assert built.returncode == 0, built.stderr
    pods = [changed, load(built.stdout), render(tmp_path, changed, "--image=auditor:1")]
    by_policy, by_component, by_manifests = (comparable(admitted(cluster, each)) for each in pods)
    assert by_policy == by_manifests
    assert by_component == by_manifests
