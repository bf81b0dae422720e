"""What `overlay` reads, decides and refuses. What kustomize makes of it is in test_components.py."""

import io
import json
import re

import pytest

from sidecar.audit.policy_file import parse_policy
from sidecar.cli import main as cli
from sidecar.install.forms.yaml_patterns import at_least
from sidecar.redaction.rules_file import parse_redaction
from tests.install.bases import (
    COMPONENTS,
    OWN,
    flags_of,
    load,
    named,
    one,
    overlay,
    pod_of,
    save,
    secret_at,
    serve_args,
    server,
    sidecar_of,
    upstream_base,
)
from tests.install.relayed import kueue

CERTIFICATE = ["--tls-cert-file=/certs/tls.crt", "--tls-private-key-file=/certs/tls.key"]


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def written(tmp_path):
    """`written(objects, *flags)` gives the patch that adds the sidecar."""

    def write(objects, *flags):
        assert overlay(tmp_path, objects, *flags) == 0
        return load((tmp_path / "component" / "sidecar.yaml").read_text())

    return write


@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize("base", [lambda name: OWN[name](), upstream_base], ids=["own", "upstream"])
def test_the_shipped_components_are_what_overlay_writes(tmp_path, name, base):
    assert overlay(tmp_path, base(name), "--uid-header") == 0
    assert files(tmp_path / "component") == files(COMPONENTS / name)


@pytest.mark.parametrize("name", OWN)
def test_the_shipped_rules_load(name):
    assert parse_policy((COMPONENTS / name / "policy.yaml").read_bytes(), "policy").rules
    parse_redaction((COMPONENTS / name / "redaction.yaml").read_bytes(), "redaction")


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["--secure-port=8443"]},
        {"args": ["--secure-port", "8443"]},
        {"args": ["--secure_port=8443"]},
        {"args": ["--secure-port=1", "--secure-port=8443"]},
        {"command": ["/shop", "--secure-port=8443"]},
        {"command": ["/shop", "--secure-port"], "args": ["8443"]},
        {"command": ["tini", "--", "/shop"], "args": ["--authentication-skip-lookup", "--secure-port=8443"]},
        {"args": ["--cert-dir=/tmp"]},
    ],
    ids=str,
)
def test_the_public_port_is_found(written, container):
    assert flags_of(sidecar_of(written(server(**container))))["secure-port"] == "8443"


def test_trust_is_carried_over_with_its_mounts_and_nothing_else(written):
    carried = {
        "tls-cert-file": "/certs/tls.crt",
        "tls-private-key-file": "/certs/tls.key",
        "client-ca-file": "/certs/clients.crt",
        "requestheader-client-ca-file": "/certs/proxy.crt",
        "requestheader-group-headers": "X-Team",
        "authentication-kubeconfig": "/certs/kubeconfig",
        "authentication-token-webhook-cache-ttl": "1m0s",
        "tls-min-version": "VersionTLS13",
        "tls-cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    }
    args = [word for name, value in carried.items() for word in (f"--{name}", value)]
    args += [
        "--requestheader-allowed-names=a",
        "--requestheader-allowed-names=b",
        "--authentication-skip-lookup",
    ]
    objects = server(args=args, env=[{"name": "DB_PASSWORD", "value": "x"}], **secret_at("/certs"))
    pod_of(objects)["containers"][0]["volumeMounts"].append({"name": "data", "mountPath": "/data"})

    patch = written(objects)
    sidecar = sidecar_of(patch)

    carried |= {"requestheader-allowed-names": "a,b", "authentication-skip-lookup": "true"}
    assert carried.items() <= flags_of(sidecar).items()
    foreign = [mount for mount in sidecar["volumeMounts"] if not mount["name"].startswith("audit-sidecar")]
    assert foreign == [{"name": "certs", "mountPath": "/certs", "readOnly": True}]
    assert "DB_PASSWORD" not in str(sidecar)
    assert serve_args(patch).requestheader_allowed_names == ["a", "b"]


def test_a_certificate_in_the_default_folder_is_served(written):
    objects = server(**secret_at("/code/apiserver.local.config/certificates"))
    flags = flags_of(sidecar_of(written(objects)))
    assert flags["tls-cert-file"] == "/code/apiserver.local.config/certificates/apiserver.crt"


def test_ports_that_the_pod_mentions_are_avoided(written):
    objects = server(args=["--secure-port=8443", "--metrics-address=:9440"], ports=[{"containerPort": 9442}])
    flags = flags_of(sidecar_of(written(objects)))
    assert (flags["admin-port"], flags["backend-url"]) == ("9441", "https://127.0.0.1:9443")


def test_the_apiservice_picks_the_workload(written):
    controller = one(server("controller"), "Deployment")
    assert one(written([controller, *server()]), "Deployment")["metadata"]["name"] == "shop"


def test_an_ambiguity_is_settled_by_flag(written):
    objects = [*server(), *server("other", api="v1.other.example")]
    objects[0]["spec"]["template"]["spec"]["containers"].append({"name": "proxy", "args": ["--cert-dir=/x"]})
    patch = written(objects, "--workload=shop", "--container=shop")
    assert pod_of(patch)["containers"][0]["name"] == "shop"


def changed(change, **fields):
    objects = server(**fields)
    change(objects)
    return objects


def verified(objects):
    one(objects, "APIService")["spec"].update(insecureSkipTLSVerify=False, caBundle="")


def with_metadata(**fields):
    return changed(lambda objects: objects[0]["metadata"].update(fields))


def with_config_volume(**source):
    objects = kueue()
    named(pod_of(objects)["volumes"], "config").update(source)
    return objects


SCRATCH = {
    "volumeMounts": [{"name": "x", "mountPath": "/certs"}],
    "pod": {"volumes": [{"name": "x", "emptyDir": {}}]},
}
BY_POD_NAME = SCRATCH | {"volumeMounts": [{"name": "x", "mountPath": "/certs", "subPathExpr": "$(POD)"}]}
HIGH_PORTS_ONLY = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "1024"}]}
REFUSALS = {
    "found no Deployment": [],
    "choose with --workload": [*server(), *server("other", api="v1.other.example")],
    "name it with --container": server(command=["virt-api", "--port", "8443"]),
    "started by a shell": server(command=["/bin/sh", "-c", "shop --secure-port=8443"]),
    "managed by Installation": with_metadata(ownerReferences=[{"kind": "Installation", "name": "default"}]),
    "add-on manager": with_metadata(labels={"addonmanager.kubernetes.io/mode": "Reconcile"}),
    "metadata.name is missing": with_metadata(name=None),
    "metadata.name: not a valid name": with_metadata(name="shop\nkind: Secret"),
    "--allow-host-network": server(api="v1alpha1.porch.kpt.dev", pod={"hostNetwork": True}),
    "--tls-sni-cert-key, which the sidecar cannot honour": server(
        args=["--cert-dir=/x", "--tls-sni-cert-key=a,b"]
    ),
    "from a variable": server(args=["--secure-port=$(PORT)"]),
    "could be any flag": server(args=["--secure-port=8443", "$(EXTRA)"]),
    "ends its flags with --": server(args=["--secure-port=8443", "--"]),
    "listens on 127.0.0.1 alone": server(args=["--secure-port=8443", "--bind-address=127.0.0.1"]),
    "not a port": server(args=["--secure-port=70000"]),
    "must name the same one": server(target=9000),
    "on no volume": server(args=["--secure-port=8443", *CERTIFICATE]),
    "empty when the sidecar starts": server(args=["--secure-port=8443", *CERTIFICATE], **SCRATCH),
    "subPathExpr": server(args=["--secure-port=8443", *CERTIFICATE], **BY_POD_NAME),
    "verifies the certificate": changed(verified),
    "above its port 443": server(
        args=["--cert-dir=/x"], target=443, pod={"securityContext": HIGH_PORTS_ONLY}
    ),
    "has the sidecar already": server(pod={"initContainers": [{"name": "audit-sidecar"}]}),
    "found a whole number; put it in quotes": server(args=["--secure-port", 8443]),
    "not a Kubernetes object": ["text"],
    "securityContext: expected a mapping": server(pod={"securityContext": "restricted"}),
    "mount it from a ConfigMap": with_config_volume(configMap="config"),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_a_refusal_names_its_reason_and_writes_nothing(tmp_path, capsys, reason):
    assert overlay(tmp_path, REFUSALS[reason]) == 2
    assert re.search(reason, capsys.readouterr().err)
    assert not (tmp_path / "component").exists()


def test_a_low_port_on_the_node_is_refused_even_with_the_opt_in(tmp_path, capsys):
    objects = server(args=["--secure-port=443"], target=443, pod={"hostNetwork": True})
    assert overlay(tmp_path, objects, "--allow-host-network") == 2
    assert "cannot bind" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["crlf and bom", "json list", "jq", "folder", "stdin", "nulls"])
def test_every_form_of_input_gives_the_same_component(tmp_path, monkeypatch, form):
    assert overlay(tmp_path, server()) == 0
    text, path = (tmp_path / "input.yaml").read_text(), tmp_path / "other"
    match form:
        case "crlf and bom":
            path.write_text(f"\ufeff# saved on Windows\n---\n\n{text}---\n", newline="\r\n")
        case "json list":
            path.write_text(json.dumps({"kind": "List", "items": server()}, indent="\t"))
        case "jq":
            noted = [
                each | {"metadata": each["metadata"] | {"annotations": {"a": "😀"}}} for each in server()
            ]
            path.write_text("\n".join(json.dumps(each, indent=2) for each in noted))
        case "folder":
            path.mkdir()
            (path / "README.md").write_text("Not a manifest.")
            for each in server():
                save(path / f"{each['kind']}.yml", [each])
        case "stdin":
            path = "-"
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        case "nulls":
            save(path, server(env=None, ports=None, pod={"volumes": None, "securityContext": None}))

    assert cli.main(["overlay", str(path), f"--output={tmp_path}/again"]) == 0
    assert files(tmp_path / "again") == files(tmp_path / "component")


@pytest.mark.parametrize("name", ["kustomization.yaml", "kustomization.yml", "Kustomization"])
def test_the_sources_of_a_kustomization_are_not_taken_for_its_output(tmp_path, capsys, name):
    save(tmp_path / "server.yaml", server())
    (tmp_path / name).write_text("resources: [server.yaml]")
    assert cli.main(["overlay", str(tmp_path), f"--output={tmp_path}/component"]) == 2
    assert "kubectl kustomize" in capsys.readouterr().err


def test_a_second_run_keeps_the_operators_rules(tmp_path):
    overlay(tmp_path, server())
    (tmp_path / "component" / "policy.yaml").write_text("mine")
    assert overlay(tmp_path, server(), "--inner-port=7000") == 0
    assert files(tmp_path / "component")["policy.yaml"] == "mine"
    assert "--secure-port=7000" in files(tmp_path / "component")["server.yaml"]


def test_someone_elses_kustomization_is_not_overwritten(tmp_path):
    (tmp_path / "component").mkdir()
    (tmp_path / "component" / "kustomization.yaml").write_text("mine")
    assert overlay(tmp_path, server()) == 2
    assert files(tmp_path / "component") == {"kustomization.yaml": "mine"}


@pytest.mark.parametrize("least", [90, 99, 150, 909])
def test_the_pattern_for_a_grace_period_matches_those_that_are_long_enough(least):
    matched = [number for number in range(2000) if re.fullmatch(at_least(least), str(number))]
    assert matched == list(range(least, 2000))


@pytest.mark.parametrize(
    ("kind", "strategy", "timeout"),
    [("Deployment", "", 80), ("Deployment", "Recreate", 20), ("StatefulSet", "", 20), ("DaemonSet", "", 20)],
)
def test_an_ending_pod_waits_long_for_the_collector_only_if_its_successor_can_start(
    written, kind, strategy, timeout
):
    workload, *others = server()
    workload["kind"] = kind
    workload["spec"] |= {"strategy": {"type": strategy}} if strategy else {}
    [patch] = written([workload, *others])
    assert f"--shutdown-timeout={timeout}s" in patch["spec"]["template"]["spec"]["initContainers"][0]["args"]
