"""`overlay --patch-file` and the escrow key, in every form."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from tests.install.applying import FORM, admitted, has_sidecar, moved, prepare
from tests.install.bases import (
    flags_of,
    install,
    named,
    one,
    overlay,
    pod_of,
    render,
    resource,
    serve_args,
    server,
    sidecar_of,
)
from tests.install.shapes import comparable
from tests.rig.waiting import wait_until

PATCH = """\ufeff# As an editor on Windows saves it.
metadata:
  annotations: {team.example/owner: platform}
spec:
  imagePullSecrets: [{name: registry}]
  securityContext: {fsGroup: 4000}
  tolerations: [{operator: Exists}]
  volumes:
  - {name: audit-sidecar-log, emptyDir: {sizeLimit: 600Mi}}
  initContainers:
  - name: audit-sidecar
    args: [--audit-log-truncate-enabled]
    env: [{name: HTTPS_PROXY, value: "http://proxy:3128"}]
    resources:
      limits: {cpu: 500m, memory: 384Mi}
  containers:
  - name: shop
    resources: {limits: {cpu: 300m}}
"""
KEY = X25519PrivateKey.generate()
PUBLIC_KEY = KEY.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def flag(directory, name, text):
    (directory / name).write_text(text, newline="\r\n")
    return f"--{name}={directory / name}"


def shop(cpu="100m"):
    resources = {"requests": {"cpu": cpu, "memory": "64Mi"}, "limits": {"cpu": "200m", "memory": "64Mi"}}
    return server(resources=resources, pod={"imagePullSecrets": [{"name": "own"}]})


def of_sidecar(**fields):
    return json.dumps({"spec": {"initContainers": [{"name": "audit-sidecar", **fields}]}})


def test_a_patch_is_merged_into_the_pod_and_the_sidecar(tmp_path):
    built = render(tmp_path, shop(), flag(tmp_path, "patch-file", PATCH), "--with-collector")
    pod, sidecar = pod_of(built), sidecar_of(built)

    assert pod["imagePullSecrets"] == [{"name": "own"}, {"name": "registry"}]
    assert pod["securityContext"] == {"fsGroup": 4000}
    assert named(pod["volumes"], "audit-sidecar-log")["emptyDir"] == {"sizeLimit": "600Mi"}
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": "300m", "memory": "64Mi"}
    assert serve_args(built).audit_log_truncate_enabled
    assert {"POD_NAME", "HTTPS_PROXY"} < {variable["name"] for variable in sidecar["env"]}
    assert sidecar["resources"]["limits"] == {"cpu": "500m", "memory": "384Mi"}
    collectors = [each["spec"]["template"]["spec"] for each in built if each["kind"] == "StatefulSet"]
    assert {json.dumps(each["imagePullSecrets"]) for each in collectors} == {'[{"name": "registry"}]'}


@pytest.mark.cluster
def test_every_form_gives_the_same_pod_within_a_limit_range(cluster, tmp_path):
    base = moved(shop(), "patched")
    limits = [{"type": "Container", "max": {"cpu": "500m", "memory": "384Mi"}}]
    flags = [
        flag(tmp_path, "patch-file", PATCH),
        flag(tmp_path, "audit-escrow-key-file", PUBLIC_KEY),
        "--image=auditor:1",
    ]
    prepare(cluster, "patched")
    cluster.apply(resource("v1", "LimitRange", "small", "patched", spec={"limits": limits}))
    (policy := tmp_path / "policy").mkdir()
    assert overlay(policy, base, *FORM, *flags) == 0
    cluster.kubectl("apply", "-k", policy / "component")
    wait_until(lambda: has_sidecar(admitted(cluster, base)), "the policy to take effect")

    pods = [base, install(tmp_path, base, *flags), render(tmp_path, base, *flags)]
    by_policy, by_component, by_manifests = (comparable(admitted(cluster, each)) for each in pods)
    assert by_policy == by_manifests
    assert by_component == by_manifests


@pytest.mark.parametrize(
    ("cpu", "limits", "requests"),
    [
        ("200m", {"memory": "1Gi"}, {"cpu": "500m", "memory": "1Gi"}),
        ("100m", {"memory": "100Mi", "cpu": None}, {"cpu": "50m", "memory": "100Mi"}),
    ],
)
def test_requests_follow_the_patched_limits(tmp_path, cpu, limits, requests):
    built = render(
        tmp_path, shop(cpu), flag(tmp_path, "patch-file", of_sidecar(resources={"limits": limits}))
    )
    resources = sidecar_of(built)["resources"]
    assert requests.items() <= resources["requests"].items()
    assert {name: resources["limits"].get(name) for name in limits} == limits


def test_a_patch_of_the_workload_is_taken_too_and_can_drop_what_we_add(tmp_path):
    pod = {"spec": {"containers": [{"name": "shop", "lifecycle": None}]}}
    patch = json.dumps(resource("apps/v1", "Deployment", "shop", spec={"template": pod}))
    assert (
        "lifecycle"
        not in pod_of(render(tmp_path, shop(), flag(tmp_path, "patch-file", patch)))["containers"][0]
    )


def test_a_null_cannot_take_the_sidecar_away_from_a_server_that_has_moved(tmp_path):
    patch = flag(tmp_path, "patch-file", "spec: {initContainers: null, volumes: null}")
    assert render(tmp_path, shop(), patch) == render(tmp_path, shop())


REFUSALS = {
    "unknown key 'imagePullSecrets'": "imagePullSecrets: [{name: a}]",
    "is audit-sidecar under initContainers": "spec: {containers: [{name: audit-sidecar}]}",
    "no init container but audit-sidecar": "spec: {initContainers: [{name: sidecar}]}",
    "cannot give flags": "spec: {containers: [{name: shop, args: [--client-ca-file=/ca]}]}",
    "the pod uses hostNetwork": "spec: {hostNetwork: true}",
    "TLS variables": "spec: {containers: [{name: shop, env: [{name: TLS_MIN_VERSION, value: a}]}]}",
    "cannot remove the pod's own imagePullSecrets": "spec: {imagePullSecrets: null}",
    "set priorityClassName in": "spec: {priorityClassName: high}",
    "needs its name": "spec: {imagePullSecrets: [registry]}",
    "$patch is not supported": "spec: {volumes: [{name: a, $patch: delete}]}",
    "nothing but template": "spec: {replicas: 2, template: {spec: {}}}",
    "put it in quotes": of_sidecar(env=[{"name": "A", "value": 1}]),
    "is not a quantity": of_sidecar(resources={"limits": {"memory": "lots"}}),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_patch_that_would_be_wrong_is_refused(tmp_path, capsys, reason):
    assert overlay(tmp_path, shop(), flag(tmp_path, "patch-file", REFUSALS[reason])) == 2
    assert reason in capsys.readouterr().err


def test_the_sidecar_gets_the_public_escrow_key_and_never_a_private_one(tmp_path, capsys):
    built = render(tmp_path, shop(), flag(tmp_path, "audit-escrow-key-file", PUBLIC_KEY))
    folder, _, name = flags_of(sidecar_of(built))["audit-escrow-key-file"].rpartition("/")
    [mount] = [each for each in sidecar_of(built)["volumeMounts"] if each["mountPath"] == folder]
    [item] = named(pod_of(built)["volumes"], mount["name"])["downwardAPI"]["items"]
    annotations = one(built, "Deployment")["spec"]["template"]["metadata"]["annotations"]
    assert (item["path"], annotations[item["fieldRef"]["fieldPath"].split("'")[1]]) == (name, PUBLIC_KEY)

    private = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    assert overlay(tmp_path, shop(), flag(tmp_path, "audit-escrow-key-file", private)) == 2
    assert "holds a private key" in capsys.readouterr().err
