"""The admission-policy form, in a real kube-apiserver that has MutatingAdmissionPolicy turned on."""

import copy
import json
from pathlib import Path

import pytest

from sidecar.cli import main as cli
from sidecar.install.checks.findings import Severity
from sidecar.install.checks.report import CheckResult, Question, check_one, wait_for
from sidecar.install.objects import is_named, read_objects
from sidecar.install.server import find_server
from sidecar.kube.client import ApiClient
from tests.install import relayed
from tests.install.applying import (
    FORM,
    admitted,
    applied,
    check,
    has_sidecar,
    moved,
    policy_for,
    prepare,
    report_pod,
)
from tests.install.bases import (
    delegation,
    flags_of,
    install,
    load,
    one,
    overlay,
    render,
    resource,
    save,
    server,
)
from tests.install.shapes import (
    SHAPES,
    TOKEN_DIR,
    add_args,
    change_pod,
    change_server,
    comparable,
    with_pod_metadata,
)
from tests.rig.programs import hand_built
from tests.rig.waiting import wait_until


@pytest.fixture(scope="module")
def shapes(cluster, tmp_path_factory):
    """Every shape in a namespace of its own, under its policy."""
    placed = {name: moved(objects, f"shape-{i}") for i, (name, objects) in enumerate(SHAPES.items())}
    prepare(cluster, *(f"shape-{i}" for i in range(len(placed))))
    prepare(cluster, "shape-0", account="other")
    policies = []
    for objects in placed.values():
        directory = tmp_path_factory.mktemp("shape")
        assert overlay(directory, objects, *FORM) == 0
        policies += load((directory / "component" / "admission.yaml").read_text())
    cluster.apply(*policies)
    wait_until(lambda: has_sidecar(admitted(cluster, objects)), "the last policy to take effect")
    return placed


@pytest.mark.cluster
@pytest.mark.parametrize("shape", SHAPES)
def test_the_policy_gives_the_same_pod_as_the_patched_manifests(cluster, shapes, tmp_path, shape):
    by_policy = admitted(cluster, shapes[shape])
    by_manifests = admitted(cluster, render(tmp_path, shapes[shape], "--image=auditor:1"))
    assert comparable(by_policy) == comparable(by_manifests)
    assert by_policy["status"]["qosClass"] == ("Guaranteed" if shape == "guaranteed" else "Burstable")


@pytest.mark.cluster
@pytest.mark.parametrize("name", ["tap", "kubescape", "kueue", "kubevirt", "antrea", "cdi"])
def test_a_server_without_trust_flags_gets_the_same_pod_too(cluster, tmp_path, name):
    objects = moved(relayed.cdi(target="cdi") if name == "cdi" else relayed.SERVERS[name](), f"relay-{name}")
    prepare(cluster, f"relay-{name}")
    assert overlay(tmp_path, objects, *FORM, "--allow-host-network") == 0
    cluster.kubectl("apply", "-k", tmp_path / "component")
    wait_until(lambda: has_sidecar(admitted(cluster, objects)), "the policy to take effect")
    by_manifests = admitted(cluster, render(tmp_path, objects, "--image=auditor:1", "--allow-host-network"))
    assert comparable(admitted(cluster, objects)) == comparable(by_manifests)


# Those that all forms refuse are in test_preconditions.py.
MISFITS = {
    "another account": ("plain", change_pod(serviceAccountName="other")),
    "renamed envFrom": ("envFrom", change_server(envFrom=[{"secretRef": {"name": "new"}}])),
    "other labels": ("plain", lambda o: with_pod_metadata(o, labels={"app": "other"})),
    "another namespace": ("plain", lambda o: one(o, "Deployment")["metadata"].update(namespace="shape-1")),
}


@pytest.mark.cluster
@pytest.mark.parametrize("misfit", MISFITS)
def test_any_other_pod_starts_unpatched(cluster, shapes, misfit):
    shape, change = MISFITS[misfit]
    objects = copy.deepcopy(shapes[shape])
    change(objects)
    pod = admitted(cluster, objects)
    del pod["metadata"]["managedFields"]
    assert "audit-sidecar" not in json.dumps(pod)


@pytest.mark.cluster
def test_an_upgrade_that_leaves_trust_alone_keeps_the_sidecar(cluster, shapes):
    objects = with_pod_metadata(
        copy.deepcopy(shapes["plain"]), labels={"version": "2"}, annotations={"a": "b"}
    )
    change_server(image="shop:2", args=["--v", "4", "--secure-port=8443", "--new"], env=[{"name": "A"}])(
        objects
    )
    change_pod(initContainers=[{"name": "migrate", "image": "shop:2"}], securityContext={"fsGroup": 7})(
        objects
    )

    spec = admitted(cluster, objects)["spec"]

    assert [container["name"] for container in spec["initContainers"]] == ["migrate", "audit-sidecar"]
    assert spec["securityContext"]["fsGroup"] == 7
    assert TOKEN_DIR in [mount["mountPath"] for mount in spec["initContainers"][1]["volumeMounts"]]


@pytest.mark.cluster
def test_check_follows_a_policy_through_an_upgrade_and_a_rollback(cluster, tmp_path):
    base = [resource("v1", "Namespace", "shop"), *delegation("shop"), *server()]
    upgraded = copy.deepcopy(base)
    add_args("--tls-min-version=VersionTLS13")(upgraded)

    def findings(topic):
        return [(verdict, text) for verdict, found, text in check(cluster)[1] if found == topic]

    with applied(cluster, base):
        api_service = cluster.kubectl("get", "apiservice/v1.shop.example", "-ojsonpath={.spec}").stdout
        before = admitted(cluster, base)
        with policy_for(cluster, tmp_path, base):
            path = report_pod(cluster, "shop", one(base, "Deployment")["spec"]["template"])
            assert "by the admission policy" in findings("sidecar")[0][1]
            assert [verdict for verdict, _ in findings("boundary") + findings("pods")] == ["ok", "ok"]
            cluster.request("DELETE", path)

            cluster.apply(one(upgraded, "Deployment"))
            [(verdict, text), _] = findings("sidecar")
            assert (verdict, "does not patch" in text) == ("FAILED", True)
            assert check(cluster, "--all")[0] == 1

        wait_until(lambda: not has_sidecar(admitted(cluster, base)), "the policy to go")
        assert (
            admitted(cluster, base)["spec"]["containers"][0]["args"]
            == before["spec"]["containers"][0]["args"]
        )
        assert (
            cluster.kubectl("get", "apiservice/v1.shop.example", "-ojsonpath={.spec}").stdout == api_service
        )


def cluster_service_version(namespace, **container):
    deployment = one(server(command=["/packages", "--secure-port", "5443"], **container), "Deployment")
    api = {"group": "packages.example", "version": "v1", "deploymentName": "shop", "containerPort": 5443}
    spec = {
        "install": {
            "strategy": "deployment",
            "spec": {"deployments": [{"name": "shop", "spec": deployment["spec"]}]},
        },
        "apiservicedefinitions": {"owned": [api]},
    }
    return resource(
        "operators.coreos.com/v1alpha1", "ClusterServiceVersion", "packages", namespace, spec=spec
    )


@pytest.mark.cluster
def test_the_pod_that_olm_generates_is_patched(cluster, tmp_path):
    folder = "/apiserver.local.config/certificates"
    generated = server(
        namespace="olm",
        command=["/packages", "--secure-port", "5443"],
        volumeMounts=[{"name": "apiservice-cert", "mountPath": folder}],
        pod={"volumes": [{"name": "apiservice-cert", "secret": {"secretName": "shop-service-cert"}}]},
    )
    prepare(cluster, "olm")
    with policy_for(cluster, tmp_path, [cluster_service_version("olm")], pods_of=generated):
        [sidecar] = admitted(cluster, generated)["spec"]["initContainers"]
    assert flags_of(sidecar)["tls-cert-file"] == f"{folder}/apiserver.crt"


def test_the_pod_that_olm_generates_keeps_every_field(tmp_path):
    own = {"securityContext": {"runAsUser": 1001}, "lifecycle": {"preStop": {"sleep": {"seconds": 9}}}}
    source = save(tmp_path / "csv.yaml", [cluster_service_version("olm", **own)])
    [container] = find_server(read_objects([str(source)])).template["spec"]["containers"]
    assert {key: container.get(key) for key in own} == own


def test_a_malformed_pod_in_a_cluster_service_version_is_named(tmp_path, capsys):
    assert overlay(tmp_path, [cluster_service_version("olm", volumeMounts="tls")], *FORM) == 2
    assert "volumeMounts" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["component", "manifests"])
def test_the_other_forms_point_an_olm_user_here(tmp_path, capsys, form):
    source = save(tmp_path / "csv.yaml", [cluster_service_version("olm")])
    output = [f"--output={tmp_path}/out"] if form == "component" else []
    assert cli.main(["overlay", f"--format={form}", *output, str(source)]) == 2
    assert "use --format=admission-policy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("release", "version"), [("1.32", "v1alpha1"), ("v1.35.2-eks", "v1beta1"), ("1.37", "v1")]
)
def test_the_release_picks_the_api_version(tmp_path, release, version):
    assert overlay(tmp_path, server(), *FORM, f"--kubernetes-version={release}") == 0
    policy = one(load((tmp_path / "component" / "admission.yaml").read_text()), "MutatingAdmissionPolicy")
    assert policy["apiVersion"] == f"admissionregistration.k8s.io/{version}"


@pytest.mark.parametrize(
    ("flags", "objects", "reason"),
    [
        ([*FORM, "--kubernetes-version=1.31"], server(), "1.32 or later"),
        (FORM[:2], server(), "needs --image"),
        (FORM, server(namespace=None), "give --namespace"),
    ],
)
def test_what_a_policy_cannot_do_without(tmp_path, capsys, flags, objects, reason):
    assert overlay(tmp_path, objects, *flags) == 2
    assert reason in capsys.readouterr().err


def test_its_network_policy_keeps_the_api_open_if_the_servers_own_goes(tmp_path):
    assert overlay(tmp_path, SHAPES["a NetworkPolicy"], *FORM) == 0
    added = one(load((tmp_path / "component" / "resources.yaml").read_text()), "NetworkPolicy")
    assert added["spec"]["ingress"] == [{"ports": [{"port": 9440}]}, {"ports": [{"port": 8443}]}]


@pytest.mark.cluster
def test_real_servers_get_the_same_accepted_pod_in_every_form(cluster, tmp_path):
    """$SERVER_MANIFESTS is a folder with one file of rendered manifests for each server."""
    for source in sorted(Path(hand_built("SERVER_MANIFESTS")).glob("*.yaml")):
        (directory := tmp_path / source.stem).mkdir()
        found = find_server(read_objects([str(source)]))
        if found.workload.manager:
            assert overlay(directory, load(source.read_text()), *FORM) == 0
            continue
        base = load(source.read_text())

        def deployment(objects, found=found):
            [each] = [o for o in objects if is_named(o, "Deployment", found.name, found.namespace)]
            return [each | {"metadata": each["metadata"] | {"namespace": found.namespace}}]

        prepare(cluster, found.namespace, account=found.pod.account)
        by_manifests = admitted(cluster, deployment(render(directory, base, "--image=auditor:1")))
        by_component = admitted(cluster, deployment(install(directory, base, "--image=auditor:1")))
        with policy_for(cluster, directory, base, pods_of=deployment(base)):
            by_policy = admitted(cluster, deployment(base))
        wait_until(lambda base=base: not has_sidecar(admitted(cluster, deployment(base))), "the policy to go")
        assert comparable(by_manifests) == comparable(by_component) == comparable(by_policy), source.name


@pytest.mark.cluster
def test_a_wait_ends_only_once_a_new_a_changed_or_a_deleted_policy_is_in_force(cluster, tmp_path):
    base = [resource("v1", "Namespace", "shop"), *delegation("shop"), *server()]
    client, folder = ApiClient(str(cluster.kubeconfig())), tmp_path / "component"

    def presence():
        """Nothing serves the API here, so the other topics fail."""
        findings = check_one(client, Question(before_restart=True)).reports[0][1].findings
        failed = any(f.severity is Severity.FAILED for topic, f in findings if topic in ("sidecar", "pods"))
        return CheckResult(Severity.FAILED if failed else Severity.OK, [])

    def images_after_waiting():
        assert wait_for(presence, 60, print).severity is Severity.OK
        return [each["image"] for each in admitted(cluster, base)["spec"].get("initContainers", [])]

    with applied(cluster, base):
        pod = report_pod(cluster, "shop", one(base, "Deployment")["spec"]["template"], "old")
        for image in ("auditor:1", "auditor:2"):
            assert overlay(tmp_path, base, *FORM, "--with-collector", f"--image={image}") == 0
            cluster.kubectl("apply", "-k", folder)
            assert images_after_waiting() == [image]
        assert ("FAILED", "pods") in [line[:2] for line in check(cluster, "--installed", "--wait=1s")[1]]

        cluster.kubectl("delete", "-f", folder / "admission.yaml")
        assert images_after_waiting() == []
        cluster.kubectl(
            "get", "-nkube-system", "sts/audit-collector", "clusterrolebinding/audit-sender:shop:shop"
        )
        cluster.kubectl("delete", "--ignore-not-found", "--wait=false", "-k", folder)
        cluster.request("DELETE", pod)
