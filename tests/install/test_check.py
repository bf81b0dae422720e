"""`check` against a real kube-apiserver. A wholly healthy installation is in tests/nodes."""

import base64
import contextlib
import json

import pytest

from sidecar.cli import main as cli
from sidecar.install.checks.live import find_installation
from sidecar.install.checks.report import examine
from sidecar.kube.client import ApiClient
from tests.install.applying import applied, check, report_pod
from tests.install.bases import (
    ROOT,
    delegation,
    load,
    one,
    pod_of,
    render,
    resource,
    save,
    secret_at,
    server,
    sidecar_of,
)
from tests.install.shapes import network_policy
from tests.rig.control_plane import grant
from tests.rig.pki import Authority
from tests.rig.waiting import free_port, wait_until

pytestmark = pytest.mark.cluster

API = "v1.shop.example"
HOST = "shop.shop.svc"
SERVING = ["--secure-port=8443", "--tls-cert-file=/certs/tls.crt", "--tls-private-key-file=/certs/tls.key"]


def shop(**fields):
    return [resource("v1", "Namespace", "shop"), *delegation("shop"), *server(**fields)]


def about(topic, lines):
    return [(verdict, text) for verdict, found, text in lines if found == topic]


def assert_finding(lines, topic, verdict, words):
    assert any(v == verdict and words in text for v, text in about(topic, lines)), lines
    assert all("Remedy: " in text for verdict, _, text in lines if verdict != "ok")


@pytest.fixture
def examined(front):
    """Applies objects and returns the lines of `check`."""

    def run(objects, *flags):
        with applied(front, objects):
            status, lines = check(front, API, *flags)
        assert status == 1  # at the least, nothing serves the API
        return lines

    return run


def test_before_an_install_only_the_prerequisites_are_examined(front):
    with applied(front, shop()):
        wait_until(lambda: {v for v, _ in about("rbac", check(front)[1])} == {"ok"}, "RBAC to take effect")
        _, lines = check(front)
        _, demanding = check(front, "--installed")

    assert {topic: verdict for verdict, topic, _ in lines} == {
        "sidecar": "ok",
        "admission": "ok",
        "version": "ok",
        "nodes": "ok",
        "trust": "ok",
        "rbac": "ok",
        "certificate": "warning",
        "storage": "warning",
        "api": "FAILED",
    }
    assert_finding(lines, "api", "FAILED", "is not Available")
    assert_finding(demanding, "sidecar", "FAILED", "has no sidecar")


def test_what_overlay_would_refuse_is_a_failure(examined):
    assert_finding(examined(shop(args=["--secure-port=$(PORT)"])), "sidecar", "FAILED", "from a variable")


def test_missing_bindings_are_named(examined):
    lines = examined(shop(pod={"serviceAccountName": "unbound"}))
    assert_finding(lines, "rbac", "FAILED", "extension-apiserver-authentication-reader")
    assert_finding(lines, "rbac", "FAILED", "system:auth-delegator")


def test_an_unsealed_server_is_a_warning(examined, tmp_path):
    base = shop(pod={"hostNetwork": True})
    assert_finding(examined(render(tmp_path, base)), "boundary", "ok", "the sidecar alone")
    unsealed = render(tmp_path, base, "--unsealed", "--allow-host-network")
    lines = examined(unsealed)
    assert_finding(lines, "boundary", "warning", "not sealed")
    assert_finding(lines, "boundary", "warning", "which have no sidecar")  # overlay refuses any others


CERTIFICATES = {
    "good": (lambda ca, _: ca.serving(HOST, valid=(-60, 10**7)), "ok", "passes"),
    "from an intermediate": (
        lambda ca, _: ca.intermediate("i").serving(HOST, valid=(-60, 10**7)),
        "ok",
        "passes",
    ),
    "expiring": (lambda ca, _: ca.serving(HOST), "warning", "renew it"),
    "expired": (lambda ca, _: ca.serving(HOST, valid=(-60, -30)), "FAILED", "expired"),
    "for another name": (lambda ca, _: ca.serving("shop.shop"), "FAILED", "is not for"),
    "a client's": (lambda ca, _: ca.issue(HOST, hosts=[HOST]), "FAILED", "not one for a server"),
    "from another CA": (lambda _, other: other.serving(HOST), "FAILED", "trusted CA"),
    "missing": (lambda *_: None, "FAILED", "does not supply /certs/tls.crt"),
}


@pytest.mark.parametrize("case", CERTIFICATES)
def test_the_certificate_is_compared_with_the_bundle(examined, tmp_path, case):
    issue, verdict, words = CERTIFICATES[case]
    ca, namesake = Authority(tmp_path), Authority(tmp_path)
    base = shop(args=SERVING, **secret_at("/certs", items=[{"key": "chain", "path": "tls.crt"}]))
    bundle = base64.b64encode(namesake.pem + ca.pem).decode()
    one(base, "APIService")["spec"] |= {"insecureSkipTLSVerify": False, "caBundle": bundle}
    if credential := issue(ca, Authority(tmp_path, "other")):
        base.append(
            resource("v1", "Secret", "certs", "shop", stringData={"chain": credential.cert_file.read_text()})
        )

    assert_finding(examined(render(tmp_path, base)), "certificate", verdict, words)


def append(*args):
    return lambda objects: pod_of(objects)["containers"][0]["args"].extend(args)


def edit_config(name, text):
    def edit(objects):
        [config_map] = [each for each in objects if each["metadata"]["name"] == f"shop-audit-{name}"]
        config_map["data"][f"{name}.yaml"] = text

    return edit


def share_the_key(objects):
    pod_of(objects)["containers"][0]["volumeMounts"].append({"name": "audit-sidecar-pki", "mountPath": "/k"})


DAMAGE = {
    "--bind-address is 0.0.0.0": ("boundary", append("--bind-address=0.0.0.0")),
    "--requestheader-client-ca-file is /ca": ("boundary", append("--requestheader-client-ca-file=/ca")),
    "--client-ca-file=/ca, but the sidecar": ("boundary", append("--client-ca-file=/ca")),
    "--tls-min-version=VersionTLS13, but": (
        "boundary",
        lambda o: pod_of(o)["containers"][0].update(env=[{"name": "TLS_MIN_VERSION", "value": "1.3"}]),
    ),
    "cannot honour": ("boundary", append("--tls-sni-cert-key=a,b")),
    "believe a header": ("boundary", append("--requestheader-group-headers=X-Team")),
    "leads to port 9441": (
        "boundary",
        lambda o: one(o, "Service")["spec"]["ports"][0].update(targetPort=9441),
    ),
    "mounts the sidecar's key": ("boundary", share_the_key),
    "correct the policy": ("rules", edit_config("policy", "rules: [{level: Everything}]")),
    "correct the redaction": ("rules", edit_config("redaction", "rules: 3")),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_to_an_installation_is_found(examined, tmp_path, words):
    topic, damage = DAMAGE[words]
    built = render(tmp_path, shop())
    damage(built)
    assert_finding(examined(built), topic, "FAILED", words)


@pytest.mark.parametrize(
    ("flags", "verdict", "words"),
    [
        ([], "ok", "250 MiB of volume audit-sidecar-log, which is limited to 400Mi"),
        (["--audit-log-maxsize", "100", "--audit-log-maxbackup=10"], "FAILED", "1100 MiB"),
        (["--audit-log-maxsize=80", "--audit-log-compress"], "FAILED", "480 MiB"),
        (["--audit-log-maxbackup=0"], "FAILED", "unlimited room"),
        (["--audit-webhook-config-file=/k"], "FAILED", "32 MiB of volume audit-sidecar-pki"),
        (
            ["--audit-webhook-config-file=/k", "--audit-webhook-spool-dir=/var/log/audit-sidecar/s"],
            "FAILED",
            "506",
        ),
        (["--audit-log-maxsize=$(SIZE)"], "unknown", "--audit-log-maxsize"),
    ],
)
def test_added_flags_are_held_against_the_volumes(examined, tmp_path, flags, verdict, words):
    built = render(tmp_path, shop(), "--destination=pod")
    sidecar_of(built)["args"] += flags
    assert_finding(examined(built), "disk", verdict, words)


def test_flags_that_were_carried_over_are_no_gap(examined, tmp_path):
    trust = [
        "--requestheader-client-ca-file=/certs/ca",
        "--requestheader-allowed-names=a",
        "--client-ca-file=/certs/b",
    ]
    lines = examined(render(tmp_path, shop(args=SERVING + trust, **secret_at("/certs")), "--uid-header"))
    assert [verdict for verdict, _ in about("boundary", lines) + about("rules", lines)] == ["ok"] * 3


@pytest.mark.parametrize(
    ("flags", "verdict", "words"),
    [
        (["--destination=pod"], "FAILED", "events end with the pod"),
        ([], "FAILED", "is not installed"),
        (["--with-collector"], "FAILED", "is not ready"),
        (["--destination=webhook"], "FAILED", "create the Secret"),
        (["--destination=stdout"], "ok", "standard output"),
    ],
)
def test_events_must_outlive_the_pod(examined, tmp_path, flags, verdict, words):
    assert_finding(examined(render(tmp_path, shop(), *flags)), "events", verdict, words)


def test_a_running_collector_must_accept_the_servers_account(front, tmp_path):
    def says(words):
        return words in about("events", check(front, API)[1])[0][1]

    announcement = json.dumps({"data": {"server": "https://10.0.0.9:9443", "ca.crt": "pem"}})
    ready = json.dumps({"status": {"replicas": 1, "readyReplicas": 1}})
    with applied(front, render(tmp_path, shop(), "--with-collector")):
        front.kubectl("patch", "-nkube-system", "configmap/audit-collector", "-p", announcement)
        front.kubectl("patch", "-nkube-system", "sts/audit-collector", "--subresource=status", "-p", ready)
        wait_until(lambda: says("events go to the collector"), "the binding to take effect")
        front.kubectl("delete", "clusterrolebinding/audit-sender:shop:shop")
        wait_until(lambda: says("refuses ServiceAccount default"), "the binding to go")


def test_a_network_policy_that_overlay_did_not_see_is_found(examined, tmp_path):
    policy = network_policy(ingress=[{"ports": [{"port": 8443}]}], egress=[{"ports": [{"port": 6443}]}])
    lines = examined([*render(tmp_path, shop()), policy])
    assert_finding(lines, "network", "warning", "closes port 9440")
    assert_finding(lines, "network", "FAILED", "the collector")
    assert_finding(examined(render(tmp_path, [*shop(), policy])), "network", "ok", "no NetworkPolicy")


def test_a_policy_that_records_no_writes_is_a_warning(examined, tmp_path):
    built = render(tmp_path, shop())
    rules = "rules: [{level: Metadata, verbs: [get, list]}]"
    edit_config("policy", f"apiVersion: audit.k8s.io/v1\nkind: Policy\n{rules}")(built)
    assert_finding(examined(built), "rules", "warning", "records no write to shop.example")


@pytest.mark.parametrize(
    ("most", "verdict", "words"), [("1", "ok", "admits"), ("200m", "FAILED", "maximum cpu")]
)
def test_the_patched_pod_is_tried_against_limit_ranges(examined, most, verdict, words):
    limits = resource(
        "v1", "LimitRange", "cpu", "shop", spec={"limits": [{"type": "Container", "max": {"cpu": most}}]}
    )
    assert_finding(examined([*shop(), limits]), "admission", verdict, words)


def test_a_full_quota_refuses_an_install_and_warns_of_the_next_rollout(front, tmp_path):
    quota = resource("v1", "ResourceQuota", "none", "shop", spec={"hard": {"pods": "1"}})
    full = json.dumps({"status": {"hard": {"pods": "1"}, "used": {"pods": "1"}}})
    for objects, verdict in [(shop(), "FAILED"), (render(tmp_path, shop()), "warning")]:
        with applied(front, [*objects, quota]):
            front.kubectl("patch", "-nshop", "quota/none", "--subresource=status", "-p", full)
            wait_until(lambda: "exceeded quota" in str(check(front, API)[1]), "the quota to take effect")
            assert_finding(check(front, API)[1], "admission", verdict, "exceeded quota")


def test_all_lists_every_aggregated_api_with_its_state(front, tmp_path, capsys):
    def other(name, **fields):
        return server(name, api=f"v1.{name}.example", **fields)

    own_flags = ["--secure-port=8443", "--audit-policy-file=/p", "--audit-log-path=-"]
    fleet = [
        render(tmp_path, shop()),
        other("bare"),
        other("diarist", args=own_flags),
        other("scripted", command=["sh", "-c", "run"]),
        other("remote")[1:],
    ]
    with contextlib.ExitStack() as stack:
        for objects in fleet:
            stack.enter_context(applied(front, objects))
        status, lines = check(front, "--all")
        capsys.readouterr()
        assert cli.main(["check", f"--kubeconfig={front.kubeconfig()}", "--all", "-ojson"]) == status == 1
        apis = {api["apiService"].split(".")[1]: api for api in json.loads(capsys.readouterr().out)["apis"]}

    assert {name: api["state"] for name, api in apis.items()} == {
        "shop": "unhealthy",
        "bare": "installable",
        "diarist": "self-audited",
        "scripted": "not-installable",
        "remote": "not-installable",
    }
    assert "started by a shell" in apis["scripted"]["reason"]
    assert {"topic": "boundary", "severity": "ok"}.items() <= next(
        finding for finding in apis["shop"]["findings"] if finding["topic"] == "boundary"
    ).items()
    assert [(name, rest.split()[0]) for name, _, rest in lines[1:]] == [
        (api["apiService"], api["state"]) for api in apis.values()
    ]


def kubeconfig_with(front, tmp_path, user=(), cluster=()):
    config = json.loads(front.kubeconfig().read_text())
    config["clusters"][0]["cluster"].update(cluster)
    config["users"][0]["user"] = dict(user) | ({} if "exec" in user else config["users"][0]["user"])
    return f"--kubeconfig={save(tmp_path / 'kubeconfig', [config])}"


def test_a_kubeconfigs_impersonation_is_honoured(front, tmp_path, capsys):
    assert check(front, "--all", kubeconfig_with(front, tmp_path, {"as": "zoë"}))[0] == 2
    assert 'User "zoë" cannot list' in capsys.readouterr().err
    powerful = {
        "as": "zoë",
        "as-groups": ["guests", "system:masters", "more"],
        "as-user-extra": {"a/b": ["c"]},
    }
    assert check(front, "--all", kubeconfig_with(front, tmp_path, powerful))[0] == 0


def test_a_kubeconfig_that_cannot_work_is_explained(front, tmp_path, capsys):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": str(tmp_path / "absent-plugin")}
    assert check(front, kubeconfig_with(front, tmp_path, {"exec": plugin}))[0] == 2
    assert "absent-plugin is missing or failed" in capsys.readouterr().err
    socks = {"proxy-url": f"socks5://127.0.0.1:{free_port()}"}
    assert check(front, kubeconfig_with(front, tmp_path, cluster=socks))[0] == 2
    assert "SOCKS" in capsys.readouterr().err


def test_each_pod_behind_the_service_gets_a_line(front, tmp_path):
    built = render(tmp_path, shop())
    old, new = (one(objects, "Deployment")["spec"]["template"] for objects in (shop(), built))
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    with applied(front, built), contextlib.ExitStack() as cleanup:
        assert_finding(check(front, API)[1], "pods", "FAILED", "selects no pod")
        for path in [
            report_pod(front, "shop", old, "old"),
            report_pod(front, "shop", new, "good"),
            report_pod(front, "shop", new, "hungry", restartCount=2, lastState=killed),
            report_pod(
                front, "shop", new, "stuck", ready=False, state={"waiting": {"reason": "Err\x1b[2JImage"}}
            ),
        ]:
            cleanup.callback(front.request, "DELETE", path)
        _, lines = check(front, API)

    assert_finding(lines, "pods", "FAILED", "pod old serves the API without the sidecar")
    assert_finding(lines, "pods", "ok", "pod good")
    assert_finding(lines, "pods", "warning", "2 (OOMKilled)")
    assert_finding(lines, "pods", "FAILED", "pod stuck is not ready (Err")
    assert all(text.isprintable() for *_, text in lines)


def test_the_shipped_role_is_enough_and_a_lesser_one_leaves_questions_open(front, tmp_path):
    [role] = load((ROOT / "manifests" / "check-role.yaml").read_text())
    subject = {"kind": "User", "name": "eve"}

    def unknown_topics():
        _, lines = check(front, API, user="eve")
        return [topic for verdict, topic, _ in lines if verdict == "unknown"] if lines else None

    with applied(front, [*render(tmp_path, shop()), *grant("checker", subject, role["rules"])]):
        wait_until(lambda: unknown_topics() == [], "every question to be answered")
        front.apply(*grant("checker", subject, [r for r in role["rules"] if "nodes" not in r["resources"]]))
        wait_until(lambda: unknown_topics() == ["nodes", "pods"], "two questions to stay open")


class Doctored:
    """The shared cluster, but for answers that it must not really give."""

    def __init__(self, front, ending, answer):
        self.client = ApiClient(str(front.kubeconfig()))
        self.ending, self.answer = ending, answer

    def __getattr__(self, name):
        return getattr(self.client, name)

    def get(self, path, **query):
        return self.answer(query) if path.endswith(self.ending) else self.client.get(path, **query)

    def get_text(self, path):
        return self.answer({}) if path.endswith(self.ending) else self.client.get_text(path)


def node_list(*versions):
    nodes = [{"metadata": {"name": v}, "status": {"nodeInfo": {"kubeletVersion": v}}} for v in versions]
    return lambda _: {"items": nodes, "metadata": {}}


def two_pages_of_nodes(query):
    name, version, token = ("old", "v1.28.9", "") if "continue" in query else ("new", "v1.30.0-eks-1", "more")
    node = {"metadata": {"name": name}, "status": {"nodeInfo": {"kubeletVersion": version}}}
    return {"items": [node], "metadata": {"continue": token}}


def test_clusters_that_are_too_old_or_too_trusting(front, tmp_path):
    def authentication(names, **options):
        pem = Authority(tmp_path, **options).pem.decode()
        data = {"requestheader-client-ca-file": pem, "requestheader-allowed-names": json.dumps(names)}
        return lambda _: {"data": data}

    cases = [
        ("/version", lambda _: {"gitVersion": "v1.28.15+k3s1"}, "version", "FAILED", "1.29"),
        ("/nodes", two_pages_of_nodes, "nodes", "warning", "1 of 2 kubelets, such as old's"),
        ("/nodes", node_list("v1.34.3", "v1.35.3-gke.1", "v1.35.4", "v1.35.0"), "nodes", "warning", "2 of 4"),
        ("-authentication", lambda _: {}, "trust", "FAILED", "requestheader-client-ca-file"),
        ("-authentication", authentication(["a"], valid=(-60, -30)), "trust", "FAILED", "expired"),
        ("-authentication", authentication([]), "trust", "warning", "any certificate"),
    ]
    with applied(front, shop()):
        for ending, answer, *expected in cases:
            installation = find_installation(Doctored(front, ending, answer), API, None, None)
            findings = examine(installation, expect_sidecar=False)
            assert_finding([(f.severity.value, topic, str(f)) for topic, f in findings], *expected)


def test_a_server_that_cannot_be_found_is_an_error(front, capsys):
    with applied(front, shop()):
        assert check(front, "v1.absent.example") == (2, [])
        assert check(front, API, user="eve") == (2, [])
    named_wrongly, forbidden = capsys.readouterr().err.splitlines()
    assert f"the cluster has {API}" in named_wrongly
    assert "403" in forbidden
    assert "manifests/check-role.yaml" in forbidden


def test_the_collector_needs_a_default_storage_class(examined):
    storage = resource(
        "storage.k8s.io/v1", "StorageClass", "disks", provisioner="kubernetes.io/no-provisioner"
    )
    assert_finding(examined([*shop(), storage]), "storage", "warning", "no default storage class")
    storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    assert_finding(examined([*shop(), storage]), "storage", "ok", "has a default")


def test_events_that_a_sidecar_has_lost_are_a_failure(front, tmp_path):
    def lines(count):
        sample = 'apiserver_audit_error_total{{plugin="{}"}} {}\n'
        metrics = sample.format("log", 0.0) + sample.format("webhook", count)
        metrics += 'audit_sidecar_collector_gaps_total{kind="missing"} 2.0\n'
        installation = find_installation(
            Doctored(front, ":9440/proxy/metrics", lambda _: metrics), API, None, None
        )
        return [(f.severity.value, topic, str(f)) for topic, f in examine(installation, expect_sidecar=True)]

    built = render(tmp_path, shop(), "--with-collector")
    with applied(front, built), contextlib.ExitStack() as cleanup:
        cleanup.callback(
            front.request, "DELETE", report_pod(front, "shop", one(built, "Deployment")["spec"]["template"])
        )
        front.kubectl(
            "patch", "-nshop", "pod/pod", "--subresource=status", "-p", '{"status":{"podIP":"127.0.0.1"}}'
        )
        assert about("losses", lines("0.0")) == [("ok", "the sidecar of pod pod has lost no event")]
        assert_finding(lines("448.0"), "losses", "FAILED", "has lost 448 events in its webhook backend")

        ready = json.dumps({"status": {"replicas": 1, "readyReplicas": 1}})
        front.kubectl("patch", "-nkube-system", "sts/audit-collector", "--subresource=status", "-p", ready)
        assert_finding(lines("0.0"), "losses", "warning", "has gaps: 2 (missing)")


def test_a_wait_says_once_what_it_waits_for_and_ends_with_the_failure(front, capsys):
    assert check(front, "v1.absent.example", "--wait=3s") == (2, [])
    assert capsys.readouterr().err.count("Waiting, because no aggregated APIService is named v1.absent") == 1
