"""What kustomize builds from the components and the examples."""

import base64
import copy
import json
import os
import re
import shutil
import subprocess

import pytest

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.kube.kubeconfig import load_kubeconfig
from tests.install.bases import (
    BUILDERS,
    COMPONENTS,
    EXAMPLES,
    OWN,
    ROOT,
    build,
    cert_manager_example,
    flags_of,
    install,
    kustomize,
    load,
    metrics_server,
    named,
    one,
    overlay,
    pod_of,
    render,
    resource,
    save,
    serve_args,
    server,
    sidecar_of,
    try_build,
    upstream_base,
    wardle,
)
from tests.install.shapes import SHAPES, comparable
from tests.rig.programs import program, upstream

pytestmark = pytest.mark.cluster

METRICS_SERVER, WARDLE, WEBHOOK = (COMPONENTS / name for name in ("metrics-server", "wardle", "webhook"))
STDOUT, COLLECTOR = EXAMPLES / "stdout", COMPONENTS / "collector"
MOVED = 8  # flags that are appended to every server


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


def assert_only_adds(base, built):
    """Only the pod changes, and of its containers only the server's args, mounts and hook."""
    assert [each for each in base if each not in built] == [one(base, "Deployment")]
    added = sorted(each["kind"] for each in built if each not in base)
    assert added == ["ClusterRoleBinding", "ConfigMap", "ConfigMap", "Deployment"]
    containers = copy.deepcopy(pod_of(built)["containers"])
    for before, after in zip(pod_of(base)["containers"], containers, strict=True):
        if before != after:
            assert after["args"][: len(before.get("args", []))] == before.get("args", [])
            after["args"] = before.get("args")
            assert after.pop("lifecycle") == {"preStop": {"sleep": {"seconds": 5}}}
            after["volumeMounts"].remove(named(after["volumeMounts"], layout.BACKEND_VOLUME))
            assert {key: value for key, value in after.items() if value} == before


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("name", OWN)
def test_a_component_moves_the_server_behind_the_sidecar(tmp_path, name, builder):
    base = OWN[name]()
    images = [{"name": "audit-sidecar", "newName": "team/auditor", "newTag": "1"}]
    built = build(tmp_path, base, COMPONENTS / name, builder=builder, images=images)

    assert_only_adds(base, built)
    sidecar, moved = sidecar_of(built), flags_of(pod_of(built)["containers"][0])
    assert sidecar["image"] == "team/auditor:1"
    assert flags_of(sidecar)["secure-port"] == {"metrics-server": "10250", "wardle": "443"}[name]
    assert flags_of(sidecar)["backend-url"] == f"https://{moved['bind-address']}:{moved['secure-port']}"


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("name", OWN)
def test_a_component_builds_on_upstreams_untouched_files(tmp_path, name, builder):
    folder = upstream(name)
    sources = [folder / "base"] if name == "metrics-server" else sorted(folder.iterdir())
    for source in sources:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    components = [os.path.relpath(COMPONENTS / name, tmp_path)]
    save(
        tmp_path / "kustomization.yaml", [{"resources": [s.name for s in sources], "components": components}]
    )

    assert_only_adds(upstream_base(name), load(kustomize(tmp_path, builder).stdout))


SERVERS = SHAPES | {
    "a name that YAML could take for a number": server("1e3"),
    "no namespace": server(namespace=None),
}


@pytest.mark.parametrize("shape", SERVERS)
def test_a_written_component_builds_what_the_manifests_form_prints(tmp_path, shape):
    def parts(objects):
        for each in objects:
            if each["kind"] == "NetworkPolicy":
                each["metadata"].pop("annotations", None)  # for Helm
        others = sorted(json.dumps(each, sort_keys=True) for each in objects if each["kind"] != "Deployment")
        deployment = one(objects, "Deployment")
        return others, deployment["metadata"], comparable(deployment["spec"]["template"])

    assert parts(install(tmp_path, SERVERS[shape])) == parts(render(tmp_path, SERVERS[shape]))


def test_the_build_fails_without_the_network_policy_that_ours_adds_to(tmp_path):
    assert overlay(tmp_path, SHAPES["a NetworkPolicy"]) == 0
    assert "NetworkPolicy" in try_build(tmp_path, server(), tmp_path / "component").stderr


def test_containers_keep_their_order_and_the_sidecar_starts_last(tmp_path):
    base = server(pod={"initContainers": [{"name": "first"}, {"name": "second"}]})
    pod_of(base)["containers"][:0] = [{"name": "etcd"}, {"name": "cache"}]
    built = install(tmp_path, base)

    assert_only_adds(base, built)
    assert [each["name"] for each in pod_of(built)["initContainers"]] == ["first", "second", "audit-sidecar"]
    assert flags_of(pod_of(built)["containers"][2])["bind-address"] == "127.0.0.1"


def test_the_server_stops_reading_headers_that_the_sidecar_does_not_write(tmp_path):
    args = [
        "--requestheader-group-headers",
        "X-Team",
        "--secure-port=8443",
        "--requestheader-username-headers=Who",
    ]
    built = install(tmp_path, server(args=args))
    assert pod_of(built)["containers"][0]["args"][:-MOVED] == ["--secure-port=8443"]


@pytest.mark.parametrize("flags", [[], ["--allow-host-network"]])
def test_a_sealed_server_may_use_the_nodes_network(tmp_path, flags):
    assert pod_of(install(tmp_path, server(pod={"hostNetwork": True}), *flags))["hostNetwork"]


def test_a_low_port_is_added_to_the_pods_own_sysctls(tmp_path):
    own = {"name": "net.ipv4.tcp_syncookies", "value": "1"}
    base = server(args=["--secure-port=443"], target=443, pod={"securityContext": {"sysctls": [own]}})
    low_ports = {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
    assert pod_of(install(tmp_path, base))["securityContext"]["sysctls"] == [own, low_ports]


@pytest.mark.parametrize(
    ("own", "group", "grace"),
    [
        ({}, 65532, 90),
        ({"securityContext": {"fsGroup": 2000}, "terminationGracePeriodSeconds": 300}, 2000, 300),
        ({"securityContext": {"fsGroup": 0}, "terminationGracePeriodSeconds": 10}, 0, 90),
    ],
)
def test_the_bases_group_and_a_longer_grace_period_are_kept(tmp_path, own, group, grace):
    base = metrics_server()
    pod_of(base).update(own)
    pod = pod_of(build(tmp_path, base, METRICS_SERVER))
    assert (pod["securityContext"]["fsGroup"], pod["terminationGracePeriodSeconds"]) == (group, grace)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(("strategy", "timeout"), [("RollingUpdate", "80s"), ("Recreate", "20s")])
def test_the_shutdown_timeout_follows_the_bases_strategy(tmp_path, builder, strategy, timeout):
    base = metrics_server()
    one(base, "Deployment")["spec"]["strategy"] = {"type": strategy}
    sidecar = sidecar_of(build(tmp_path, base, METRICS_SERVER, builder=builder))
    assert [arg for arg in sidecar["args"] if "shutdown" in arg] == [f"--shutdown-timeout={timeout}"]


def test_an_empty_command_is_the_same_as_none(tmp_path):
    base = metrics_server()
    first(base)["command"] = []
    assert sidecar_of(build(tmp_path, base, METRICS_SERVER))


def test_a_base_in_another_namespace_takes_everything_along(tmp_path):
    base = metrics_server()
    one(base, "Deployment")["metadata"]["namespace"] = "monitoring"
    built = build(tmp_path, base, METRICS_SERVER, EXAMPLES / "log-shipper", namePrefix="eu-")

    config_maps = [each["metadata"] for each in built if each["kind"] == "ConfigMap"]
    mounted = [volume["configMap"]["name"] for volume in pod_of(built)["volumes"] if "configMap" in volume]
    assert sorted(mounted) == sorted(
        each["name"] for each in config_maps if each["namespace"] == "monitoring"
    )


def test_the_order_of_different_flags_does_not_matter(tmp_path):
    base = metrics_server()
    first(base)["args"] = ["--secure-port=10250", "--cert-dir=/tmp"]
    assert_only_adds(base, build(tmp_path, base, METRICS_SERVER))


def first(objects):
    return pod_of(objects)["containers"][0]


MISFITS = {
    "container 0 is not metrics-server": lambda base: pod_of(base)["containers"].insert(
        0, {"name": "proxy", "args": ["x"]}
    ),
    "nothing selected": lambda base: one(base, "Deployment")["metadata"].update(name="other"),
    "has further port": lambda base: first(base).update(command=["/ms", "--client-ca-file=/ca"]),
    "--secure-port has changed": lambda base: first(base).update(
        args=["--cert-dir=/tmp", "--secure-port=4443"]
    ),
    "further port, certificate or trust flags": lambda base: first(base)["args"].append(
        "--client-ca-file=/ca"
    ),
    "ports are taken": lambda base: first(base)["ports"].append({"containerPort": 9441}),
    "uses hostNetwork": lambda base: pod_of(base).update(hostNetwork=True),
    "ephemeral-storage": lambda base: first(base).update(resources={"limits": {"ephemeral-storage": "9Mi"}}),
    "too old": lambda base: first(base).update(image="metrics-server:v0.7.2"),
    "further KUBERNETES_SERVICE": lambda base: first(base).update(
        env=[{"name": "KUBERNETES_SERVICE_HOST", "value": "api.internal"}]
    ),
    "envFrom": lambda base: first(base).update(envFrom=[{"configMapRef": {"name": "endpoint"}}]),
    "mounted by hand": lambda base: first(base).update(
        volumeMounts=[{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]
    ),
    "not mounted automatically": lambda base: pod_of(base).update(automountServiceAccountToken=False),
    "tcpSocket": lambda base: first(base).update(livenessProbe={"tcpSocket": {"port": "https"}}),
    "Istio": lambda base: one(base, "Deployment")["spec"]["template"]["metadata"].update(
        annotations={"sidecar.istio.io/inject": "true"}
    ),
    "insecureSkipTLSVerify": lambda base: one(base, "APIService")["spec"].pop("insecureSkipTLSVerify"),
}


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("complaint", MISFITS)
def test_a_base_that_does_not_fit_fails_the_build(tmp_path, complaint, builder):
    base = metrics_server()
    MISFITS[complaint](base)
    result = try_build(tmp_path, base, METRICS_SERVER, builder=builder)
    assert result.returncode != 0
    assert complaint in result.stderr


@pytest.mark.parametrize(
    "components", [[WARDLE, WARDLE], [WEBHOOK], [WEBHOOK, WARDLE], [STDOUT, WARDLE], [METRICS_SERVER]]
)
def test_a_wrong_list_of_components_fails_the_build(tmp_path, components):
    assert try_build(tmp_path, wardle(), *components).returncode != 0


def deployments(built):
    return [[each] for each in built if each["kind"] == "Deployment"]


@pytest.mark.parametrize("builder", BUILDERS)
def test_servers_share_a_webhook_or_the_build_fails(tmp_path, builder):
    base = [*wardle(), *metrics_server()]
    built = build(tmp_path, base, WARDLE, METRICS_SERVER, WEBHOOK, builder=builder)
    assert [bool(serve_args(each).audit_webhook_config_file) for each in deployments(built)] == [True, True]

    missed = try_build(tmp_path, base, WARDLE, WEBHOOK, METRICS_SERVER, builder=builder)
    assert "list the components of all servers first" in missed.stderr


@pytest.mark.parametrize("position", range(3))
def test_servers_share_the_collector_wherever_it_is_listed(tmp_path, position):
    base = [*wardle(), *metrics_server()]
    pod_of(base[-3:])["serviceAccountName"] = "measurer"
    components = [WARDLE, METRICS_SERVER]
    components.insert(position, COLLECTOR)
    built = build(tmp_path, base, *components)

    senders = [b["subjects"] for b in built if b.get("roleRef", {}).get("name") == "audit-collector-sender"]
    assert sorted((s["namespace"], s["name"]) for [s] in senders) == [
        ("kube-system", "measurer"),
        ("wardle", "default"),
    ]
    assert {serve_args(each).audit_collector for each in deployments(built)} == {
        "kube-system/audit-collector"
    }


def test_a_collector_that_overlay_wrote_is_found_under_another_name(tmp_path):
    base = [resource("v1", "ServiceAccount", "shop", "shop"), *server(pod={"serviceAccountName": "shop"})]
    assert overlay(tmp_path, base, "--with-collector") == 0
    built = build(tmp_path, base, tmp_path / "component", namespace="audit", namePrefix="eu-")

    [binding] = [each for each in built if "audit-sender" in each["metadata"]["name"]]
    assert serve_args(built).audit_collector == "audit/eu-audit-collector"
    assert binding["roleRef"]["name"] == one(built, "ClusterRole")["metadata"]["name"]
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "eu-shop", "namespace": "audit"}]


def test_deployments_of_one_name_in_two_namespaces_each_get_their_own(tmp_path):
    west = server(namespace="west", api="v1.west.example", target=6443, args=["--secure-port=6443"])
    base = [*server(namespace="east"), *west]
    for namespace in ("east", "west"):
        (tmp_path / namespace).mkdir()
        assert overlay(tmp_path / namespace, base, f"--workload={namespace}/shop") == 0
    built = build(tmp_path, base, tmp_path / "east/component", tmp_path / "west/component")

    assert {d[0]["metadata"]["namespace"]: serve_args(d).secure_port for d in deployments(built)} == {
        "east": 8443,
        "west": 6443,
    }
    config_maps = [each["metadata"]["namespace"] for each in built if each["kind"] == "ConfigMap"]
    assert sorted(config_maps) == ["east", "east", "west", "west"]


def test_a_shipped_component_keeps_a_guaranteed_base_guaranteed(tmp_path):
    base = metrics_server()
    assert sidecar_of(build(tmp_path, base, METRICS_SERVER))["resources"]["requests"]["cpu"] == "50m"
    first(base)["resources"] = {"limits": {"cpu": "100m", "memory": "200Mi"}}
    resources = sidecar_of(build(tmp_path, base, METRICS_SERVER))["resources"]
    assert resources["limits"].items() <= resources["requests"].items()


def test_only_the_sidecar_mounts_its_key_and_only_from_memory(tmp_path):
    built = build(tmp_path, wardle(), WARDLE, WEBHOOK, EXAMPLES / "log-shipper")
    pod, sidecar = pod_of(built), sidecar_of(built)
    [volume] = [m["name"] for m in sidecar["volumeMounts"] if m["mountPath"] == flags_of(sidecar)["pki-dir"]]

    containers = pod["initContainers"] + pod["containers"]
    assert [c for c in containers if volume in (m["name"] for m in c.get("volumeMounts", []))] == [sidecar]
    assert named(pod["volumes"], volume)["emptyDir"]["medium"] == "Memory"


def test_the_log_and_the_spool_cannot_outgrow_their_volumes(tmp_path):
    built = build(tmp_path, wardle(), WARDLE, WEBHOOK)
    sidecar = sidecar_of(built)
    args = serve_args(built)
    log, spool = (
        mebibytes(named(pod_of(built)["volumes"], f"audit-sidecar-{name}")["emptyDir"]["sizeLimit"])
        for name in ("log", "spool")
    )
    assert args.audit_log_maxsize * (args.audit_log_maxbackup + 2) < log
    assert args.audit_webhook_spool_maxsize < spool
    assert log + spool < mebibytes(sidecar["resources"]["requests"]["ephemeral-storage"])


@pytest.mark.parametrize("builder", BUILDERS)
def test_the_examples_build_together(tmp_path, builder):
    built = build(
        tmp_path, metrics_server(), METRICS_SERVER, WEBHOOK, *sorted(EXAMPLES.iterdir()), builder=builder
    )
    pod = pod_of(built)
    args = serve_args(built)

    assert [each["name"] for each in pod["initContainers"]] == ["audit-shipper", "audit-sidecar"]
    assert args.audit_log_path == "-"
    assert not args.audit_collector


def test_the_cert_manager_example_serves_the_certificate_whose_ca_the_aggregator_gets(tmp_path):
    built = build(tmp_path, metrics_server(), METRICS_SERVER, *cert_manager_example(tmp_path, b"the CA"))
    spec, sidecar = one(built, "APIService")["spec"], sidecar_of(built)
    [certificate] = [each["spec"] for each in built if "dnsNames" in each.get("spec", {})]
    folder = flags_of(sidecar)["tls-cert-file"].removesuffix("/tls.crt")
    [mount] = [mount for mount in sidecar["volumeMounts"] if mount["mountPath"] == folder]

    assert named(pod_of(built)["volumes"], mount["name"])["secret"]["secretName"] == certificate["secretName"]
    assert certificate["dnsNames"] == ["{name}.{namespace}.svc".format(**spec["service"])]
    assert (base64.b64decode(spec["caBundle"]), spec.get("insecureSkipTLSVerify")) == (b"the CA", None)


def test_the_pod_monitor_finds_the_admin_port(tmp_path):
    [monitor, _] = load((ROOT / "manifests" / "pod-monitor.yaml").read_text())
    built = build(tmp_path, wardle(), WARDLE)
    labels = one(built, "Deployment")["spec"]["template"]["metadata"]["labels"]
    port = named(sidecar_of(built)["ports"], monitor["spec"]["podMetricsEndpoints"][0]["port"])

    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert str(port["containerPort"]) == flags_of(sidecar_of(built))["admin-port"]


def test_the_example_secret_is_the_one_that_the_webhook_component_reads(tmp_path):
    [secret] = load((ROOT / "manifests" / "webhook-secret.yaml").read_text())
    built = build(tmp_path, wardle(), WARDLE, WEBHOOK)
    key = flags_of(sidecar_of(built))["audit-webhook-config-file"].rpartition("/")[2]
    (tmp_path / key).write_text(secret["stringData"][key])

    assert (
        named(pod_of(built)["volumes"], "audit-sidecar-webhook")["secret"]["secretName"]
        == secret["metadata"]["name"]
    )
    assert load_kubeconfig(tmp_path / key).current.host == "receiver.example"


def manual_yaml(start):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "install.md").read_text(), re.DOTALL)
    [block] = [each for each in blocks if each.startswith(start)]
    return block


def test_the_manuals_patch_gives_the_sidecar_a_flag(tmp_path):
    (tmp_path / "patch.yaml").write_text(manual_yaml("spec:"))
    built = install(tmp_path, server(), f"--patch-file={tmp_path}/patch.yaml")
    assert sidecar_of(built)["args"][-1] == "--audit-log-truncate-enabled"


def test_the_manuals_recipe_for_argo_cd_builds_on_a_chart(tmp_path):
    chart = tmp_path / "base" / "charts" / "shop"
    (chart / "templates").mkdir(parents=True)
    save(chart / "Chart.yaml", [{"apiVersion": "v2", "name": "shop", "version": "1.0.0"}])
    save(chart / "values.yaml", [{}])
    (chart / "templates" / "server.yaml").write_text(dump_yaml(*server()))
    recipe = manual_yaml("# base/").replace("repo: REPOSITORY, ", "").replace("VERSION", "1.0.0")
    (tmp_path / "base" / "kustomization.yaml").write_text(re.sub("CHART|RELEASE|NAMESPACE", "shop", recipe))
    save(tmp_path / "kustomization.yaml", [{"resources": ["base"], "components": ["component"]}])

    def built(folder):
        command = [
            program("kustomize"),
            "build",
            "--enable-helm",
            f"--helm-command={program('helm')}",
            folder,
        ]
        return load(subprocess.check_output(command, text=True, timeout=120))

    assert overlay(tmp_path, built(tmp_path / "base")) == 0
    assert serve_args(built(tmp_path)).secure_port == 8443


def test_the_manuals_kustomization_builds_with_a_policy_of_ones_own(tmp_path):
    main, rules = manual_yaml("# kustomization.yaml"), manual_yaml("# rules/")
    site = tmp_path / "site"
    (site / "base").mkdir(parents=True)
    shutil.copytree(COMPONENTS, tmp_path / "audit-sidecar" / "kustomize")
    save(site / "base" / "server.yaml", metrics_server())
    save(site / "base" / "kustomization.yaml", [{"resources": ["server.yaml"]}])
    (site / "kustomization.yaml").write_text(main.replace("images:", "- rules\nimages:"))
    (site / "rules").mkdir()
    (site / "rules" / "kustomization.yaml").write_text(rules)
    (site / "rules" / "policy.yaml").write_text("mine")

    built = load(kustomize(site).stdout)

    [policy] = [each for each in built if each["metadata"]["name"] == "metrics-server-audit-policy"]
    assert policy["data"] == {"policy.yaml": "mine"}
    assert sidecar_of(built)["image"] == "YOUR-IMAGE:0.3.0"
