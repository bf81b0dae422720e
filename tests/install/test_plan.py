"""What `overlay` makes of unusual servers, as `--format=manifests` shows it."""

import io
import json

import pytest

from sidecar.cli import main as cli
from tests.install.bases import (
    POD_IP,
    flags_of,
    load,
    named,
    one,
    pod_of,
    render,
    resource,
    save,
    secret_at,
    serve_args,
    server,
    sidecar_of,
)
from tests.install.shapes import CERTIFICATE, SHAPES, TOKEN_DIR, network_policy, with_pod_metadata


@pytest.fixture
def patched(tmp_path):
    """`patched(objects or the name of a shape, *flags)`."""
    return lambda base, *flags: render(tmp_path, SHAPES[base] if isinstance(base, str) else base, *flags)


def server_of(objects):
    return pod_of(objects)["containers"][-1]


@pytest.mark.parametrize("shape", SHAPES)
def test_serve_takes_the_flags_and_every_mount_has_its_volume(patched, shape):
    built = patched(shape)
    pod, args = pod_of(built), serve_args(built)
    assert str(args.admin_port) != flags_of(server_of(built))["secure-port"]
    for container in (sidecar_of(built), server_of(built)):
        mounts = container["volumeMounts"]
        assert len({mount["mountPath"] for mount in mounts}) == len(mounts)
        assert {mount["name"] for mount in mounts} <= {volume["name"] for volume in pod["volumes"]}


def test_other_documents_pass_through_as_go_reads_them(patched):
    texts = [
        "y",
        "1e3",
        "0o7",
        "010",
        "1_0",
        "null",
        "~",
        "2001-01-01",
        " a\n b \n\n",
        "é\u2028😀\x1b",
        "<<",
        "=",
    ]
    others = [
        resource("v1", "ConfigMap", "odd", "shop", data=dict(zip(texts, reversed(texts), strict=True))),
        resource(
            "example.com/v1", "Deployment", "other", "shop", spec={"big": 2**62, "small": 1e-7, "none": None}
        ),
    ]
    built = patched([*others, *server()])
    assert [each for each in built if each in others] == others


def test_standard_input_is_the_default_and_notes_stay_off_standard_output(monkeypatch, capsys):
    text = "\n---\n".join(map(json.dumps, server()))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli.main(["overlay", "--format=manifests", "--image=team/auditor:2"]) == 0
    output = capsys.readouterr()
    assert sidecar_of(load(output.out))["image"] == "team/auditor:2"
    assert "takes port 8443" in output.err


def test_one_run_patches_several_servers(patched):
    base = [
        *server(namespace="east"),
        *server(namespace="west", api="v1.west.example"),
        *server("idle", api="v1.b"),
    ]
    built = patched(base, "--workload=east/shop", "--workload=west/shop")
    audited = [each["metadata"] for each in built if "initContainers" in json.dumps(each)]
    assert [(each["namespace"], each["name"]) for each in audited] == [("east", "shop"), ("west", "shop")]


def test_the_server_is_sealed_and_the_sidecar_keeps_its_client_ca(patched):
    built = patched("a client CA")
    sealing = {
        "authentication-skip-lookup": "true",
        "authentication-kubeconfig": "/run/audit-sidecar/backend-pki/sealed.kubeconfig",
        "client-ca-file": "",
    }
    assert sealing.items() <= flags_of(server_of(built)).items()
    assert flags_of(sidecar_of(built)).keys() & sealing == {"client-ca-file"}
    assert "authentication-kubeconfig" not in flags_of(server_of(patched("a client CA", "--unsealed")))


def test_the_sidecar_binds_the_pods_address_if_the_server_did(patched):
    built = patched("the pod's address")
    assert str(serve_args(built).bind_address) == POD_IP
    assert flags_of(server_of(built))["bind-address"] == "127.0.0.1"


def test_servers_on_one_node_get_different_ports(patched):
    def ports(public):
        built = patched(server(args=[f"--secure-port={public}"], target=public, pod={"hostNetwork": True}))
        return [public, serve_args(built).admin_port, int(flags_of(server_of(built))["secure-port"])]

    used = [port for public in (4443, 4444, 5443, 6443, 8443, 10250, 10251) for port in ports(public)]
    assert len(set(used)) == len(used)


def test_openshift_assigns_the_ids(patched):
    namespace = resource("v1", "Namespace", "shop")
    namespace["metadata"]["annotations"] = {"openshift.io/sa.scc.uid-range": "1000660000/10000"}
    for built in (patched("plain", "--openshift"), patched([namespace, *server()])):
        assert "65532" not in json.dumps(built)
        assert sidecar_of(built)["securityContext"]["runAsNonRoot"]


def test_the_sidecar_reaches_the_cluster_as_the_server_does(patched):
    sidecar = sidecar_of(patched("a hand-mounted token"))
    assert named(sidecar["env"], "KUBERNETES_SERVICE_HOST")["value"] == "api.internal"
    assert named(sidecar["volumeMounts"], "token")["mountPath"] == TOKEN_DIR
    assert sidecar_of(patched("envFrom"))["envFrom"] == server_of(SHAPES["envFrom"])["envFrom"]

    host = [{"name": "NODE", "value": "n"}, {"name": "KUBERNETES_SERVICE_HOST", "value": "$(NODE).internal"}]
    assert sidecar_of(patched(server(env=[{"name": "OTHER", "value": "x"}, *host])))["env"][:2] == host


def test_a_pod_without_a_token_gets_one_for_the_sidecar_alone(patched):
    built = patched("no token")
    assert TOKEN_DIR in json.dumps(sidecar_of(built))
    assert TOKEN_DIR not in json.dumps(server_of(built))


def test_tls_variables_become_flags(patched):
    assert flags_of(sidecar_of(patched("a TLS variable")))["tls-min-version"] == "VersionTLS13"
    settings = resource("v1", "ConfigMap", "tls", "shop", data={"MIN_VERSION": "1.3"})
    base = server(envFrom=[{"prefix": "TLS_", "configMapRef": {"name": "tls"}}])
    assert flags_of(sidecar_of(patched([settings, *base])))["tls-min-version"] == "VersionTLS13"


def test_porch_authenticates_against_the_cluster_of_its_kubeconfig(patched):
    args = ["--secure-port=8443", "--kubeconfig=/certs/other", "--authentication-kubeconfig=/certs/ignored"]
    built = patched(server(api="v1alpha1.porch.kpt.dev", args=args, **secret_at("/certs")))
    assert flags_of(sidecar_of(built))["authentication-kubeconfig"] == "/certs/other"


def test_a_name_does_not_make_a_server_porch(patched):
    args = ["--secure-port=8443", "--authentication-kubeconfig=/certs/own"]
    built = patched(server("porch", image="reg.example/porchlight/shop:1", args=args, **secret_at("/certs")))
    assert flags_of(sidecar_of(built))["authentication-kubeconfig"] == "/certs/own"


def test_a_metrics_adapter_needs_no_flag_to_be_recognised(patched):
    base = server(api="v1beta1.external.metrics.k8s.io", command=["/adapter", "--cache=true"])
    assert flags_of(server_of(patched(base)))["bind-address"] == "127.0.0.1"


def test_tcp_probes_go_through_to_the_server(patched):
    container = server_of(patched("tcp probes"))
    request = {"path": "/livez?exclude=etcd", "port": 8443, "scheme": "HTTPS"}
    assert container["livenessProbe"] == {"httpGet": request, "timeoutSeconds": 5}
    assert container["readinessProbe"] == {"httpGet": request, "timeoutSeconds": 9}

    other_port = {"tcpSocket": {"port": 8080}}
    assert server_of(patched(server(livenessProbe=other_port)))["livenessProbe"] == other_port


@pytest.mark.parametrize(
    ("policy", "opened"),
    [
        ({}, ["Ingress"]),
        ({"policyTypes": ["Egress"]}, ["Egress"]),
        ({"ingress": [{}], "egress": [{}]}, []),
        (
            {"ingress": [{"ports": [{"port": 8443}]}], "egress": [{"ports": [{"port": 53}]}]},
            ["Ingress", "Egress"],
        ),
        ({"ingress": [{"ports": [{"port": 8000, "endPort": 9999}]}]}, []),
        ({"ingress": [{"from": [{"namespaceSelector": {}}]}]}, []),
        (
            {"podSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["shop"]}]}},
            [],
        ),
        ({"podSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}, ["Ingress"]),
    ],
    ids=str,
)
def test_a_network_policy_is_added_only_for_a_direction_that_is_closed(patched, policy, opened):
    built = patched([*server(), network_policy(**policy)])
    added = [each["spec"] for each in built if each["metadata"]["name"] == "shop-audit-sidecar"]
    assert [direction for spec in added for direction in spec["policyTypes"]] == opened
    labels = one(built, "Deployment")["spec"]["template"]["metadata"]["labels"]
    assert all(spec["podSelector"]["matchLabels"].items() <= labels.items() for spec in added)


@pytest.mark.parametrize(
    ("destination", "flag"), [("collector", "audit_collector"), ("webhook", "audit_webhook_config_file")]
)
def test_the_destination_is_chosen(patched, destination, flag):
    assert getattr(serve_args(patched("plain", f"--destination={destination}")), flag)
    assert not getattr(serve_args(patched("plain", "--destination=pod")), flag)


def test_events_on_stdout_stay_out_of_the_pods_status(patched):
    built = patched("plain", "--destination=stdout")
    assert (serve_args(built).audit_log_path, sidecar_of(built)["terminationMessagePolicy"]) == ("-", "File")


def test_the_collector_can_come_along(patched):
    built = patched("plain", "--with-collector", "--image=team/auditor:2")
    pods = [each["spec"]["template"]["spec"] for each in built if each["kind"] == "StatefulSet"]
    assert [container["image"] for pod in pods for container in pod["containers"]] == ["team/auditor:2"] * 2
    binding = next(each for each in built if each["metadata"]["name"].startswith("audit-sender"))
    assert binding["roleRef"]["name"] == one(built, "ClusterRole")["metadata"]["name"]


def test_the_operators_policy_is_checked_and_used(patched, tmp_path):
    text = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata}]\n"
    (tmp_path / "mine.yaml").write_text(f"\ufeff{text}", newline="\r\n")
    built = patched("plain", f"--audit-policy-file={tmp_path}/mine.yaml")
    assert {"policy.yaml": text} in [each.get("data") for each in built]

    (tmp_path / "mine.yaml").write_text(text.replace("Metadata", "All"))
    flags = ["--format=manifests", f"--audit-policy-file={tmp_path}/mine.yaml", f"{tmp_path}/input.yaml"]
    assert cli.main(["overlay", *flags]) == 2


ON_THE_NODE = {
    "volumeMounts": [{"name": "pki", "mountPath": "/certs"}],
    "pod": {"volumes": [{"name": "pki", "hostPath": {"path": "/etc/kubernetes/pki"}}]},
}
MESHED = resource("v1", "Namespace", "shop") | {
    "metadata": {"name": "shop", "labels": {"istio-injection": "enabled"}}
}
REFUSALS = [
    ("on a hostPath volume", server(args=CERTIFICATE, **ON_THE_NODE)),
    ("add --authentication-kubeconfig", server(args=["--secure-port=8443", "--kubeconfig=/k"])),
    ("also binds its peer port", server(api="v1alpha1.proxies.clusternet.io")),
    ("status.podIP", server(args=["--secure-port=8443", "--bind-address=$(UNSET)"])),
    ("TLS_MIN_VERSION from", server(env=[{"name": "TLS_MIN_VERSION", "valueFrom": {"secretKeyRef": {}}}])),
    (
        "TLS_MIN_VERSION from",
        server(api="v3.projectcalico.org", envFrom=[{"configMapRef": {"name": "unseen"}}]),
    ),
    ("set it to 1.2 or 1.3", server(env=[{"name": "TLS_MIN_VERSION", "value": "newest"}])),
    (
        "make it an httpGet",
        server(
            args=["--secure-port=8443", "--anonymous-auth=false"], livenessProbe={"tcpSocket": {"port": 8443}}
        ),
    ),
    ("nativeSidecar", [MESHED, *server()]),
    ("nativeSidecar", with_pod_metadata(server(), labels={"istio.io/rev": "stable"})),
    ("nativeSidecar", with_pod_metadata(server(), annotations={"sidecar.istio.io/inject": "true"})),
    ("east/shop, west/shop", [*server(namespace="east"), *server(namespace="west", api="v1.west.example")]),
]


@pytest.mark.parametrize(("remedy", "objects"), REFUSALS, ids=[remedy for remedy, _ in REFUSALS])
def test_a_pod_that_would_be_wrong_is_refused_with_the_remedy(tmp_path, capsys, remedy, objects):
    assert cli.main(["overlay", "--format=manifests", str(save(tmp_path / "input.yaml", objects))]) == 2
    output = capsys.readouterr()
    assert remedy in output.err
    assert not output.out


def test_a_pod_that_opts_out_of_the_mesh_is_accepted(patched):
    base = with_pod_metadata([MESHED, *server()], labels={"sidecar.istio.io/inject": "false"})
    assert [each["kind"] for each in patched(base)][:2] == ["Namespace", "ConfigMap"]


def test_the_collector_goes_into_any_namespace_and_no_tool_prunes_it(patched):
    alone = patched("plain", "--collector=audit/audit-collector")
    built = patched("plain", "--collector=audit/audit-collector", "--with-collector")
    added = [each for each in built if each not in alone]
    assert "kube-system" not in json.dumps(built)
    assert {each["metadata"].get("namespace") for each in added} == {"audit", None}
    assert {"ResourceQuota", "StatefulSet"} < {each["kind"] for each in added}
    assert {each["metadata"]["annotations"]["helm.sh/resource-policy"] for each in added} == {"keep"}


def test_the_autoscaler_may_evict_our_volumes_and_only_those_of_the_server_that_it_could_before(patched):
    key = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
    volumes = [{"name": "cache", "emptyDir": {}}, {"name": "state", "emptyDir": {}}]
    built = patched(with_pod_metadata(server(pod={"volumes": volumes}), annotations={key: "cache"}))
    safe = one(built, "Deployment")["spec"]["template"]["metadata"]["annotations"][key].split(",")
    assert {each["name"] for each in pod_of(built)["volumes"] if "emptyDir" in each} - set(safe) == {"state"}


def test_a_server_pauses_before_it_stops_unless_that_would_keep_the_api_down(patched):
    own, recreated = {"preStop": {"exec": {"command": ["stop"]}}}, server()
    one(recreated, "Deployment")["spec"]["strategy"] = {"type": "Recreate"}
    assert server_of(patched("plain"))["lifecycle"] == {"preStop": {"sleep": {"seconds": 5}}}
    assert server_of(patched(server(lifecycle=own)))["lifecycle"] == own
    assert "lifecycle" not in server_of(patched(recreated))
    assert "lifecycle" not in server_of(patched("plain", "--kubernetes-version=1.29"))
