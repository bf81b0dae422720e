"""What `overlay` makes of servers without trust flags, and what `check` says of the result."""

import json

import pytest

from sidecar.audit.event import User
from sidecar.audit.levels import Level
from sidecar.audit.policy_file import parse_policy
from sidecar.audit.request_info import parse_request
from sidecar.install.relay.profiles import known_profiles
from tests.install import relayed
from tests.install.applying import applied, check
from tests.install.bases import (
    delegation,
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
    try_build,
)
from tests.install.relayed import ACCOUNT_DIR, SERVERS

FLAGS = ["--allow-host-network", "--destination=pod"]


def named_data(objects, suffix):
    return next(each["data"] for each in objects if each["metadata"]["name"].endswith(suffix))


def admitted_ports(policy):
    entries = [entry for rule in policy["spec"]["ingress"] for entry in rule["ports"] if "port" in entry]
    return {port for e in entries for port in range(e["port"], e.get("endPort", e["port"]) + 1)}


def test_every_profile_has_a_server_here():
    groups = {one(make(), "APIService")["spec"]["group"] for make in SERVERS.values()}
    assert {profile.group for profile in known_profiles() if not profile.refusal} < groups


@pytest.mark.parametrize("make", SERVERS.values(), ids=SERVERS)
def test_the_server_is_pointed_at_the_relay_and_its_service_at_the_sidecar(tmp_path, make, capsys):
    built = render(tmp_path, make(), *FLAGS)
    args, container = serve_args(built), pod_of(built)["containers"][0]

    assert "through the sidecar's relay" in capsys.readouterr().err
    assert {v["name"]: v["value"] for v in container["env"]} == {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(args.api_relay_port),
    }
    [account] = [mount for mount in container["volumeMounts"] if mount["mountPath"] == ACCOUNT_DIR]
    assert (account["name"], account["subPath"]) == ("audit-sidecar-backend-pki", "serviceaccount")
    names = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
    target = one(built, "Service")["spec"]["ports"][0]["targetPort"]
    assert names.get(target, target) == args.secure_port != args.backend_url[1]
    mounts = pod_of(built)["initContainers"][0]["volumeMounts"]
    shared = [mount["mountPath"] for mount in mounts]
    folder = args.tls_cert_file.parent
    assert folder.parent == args.pki_dir if args.tls_secret else str(folder) in shared
    assert args.proxy_client_cert_file is None

    policy = parse_policy(named_data(built, "-policy")["policy.yaml"].encode(), "the policy")
    targets = "/validate", "/apis/a.example/v1/things"
    levels = [policy.decide(User("ana"), parse_request("POST", target)).level for target in targets]
    assert levels == [Level.NONE, Level.REQUEST_RESPONSE]


def test_flags_move_a_listener_and_only_the_front_proxy_reaches_such_a_server(tmp_path):
    built = render(tmp_path, relayed.tap())
    args = serve_args(built)
    assert pod_of(built)["containers"][0]["args"][-1] == f"-apiserver-addr=127.0.0.1:{args.backend_url[1]}"
    assert (args.front_proxy_only, args.tls_min_version) == (True, "VersionTLS13")


def test_a_copy_of_the_configuration_moves_a_listener(tmp_path):
    base = relayed.kubescape()
    built = render(tmp_path, base)
    args, original = serve_args(built), json.loads(base[0]["data"]["config.json"])
    assert base[0] in built
    assert json.loads(named_data(built, "-server-config")["config.json"]) == original | {
        "serverBindAddress": "127.0.0.1",
        "serverBindPort": str(args.backend_url[1]),
    }
    assert (args.front_proxy_only, str(args.client_ca_file)) == (False, f"{ACCOUNT_DIR}/ca.crt")


def test_a_configurable_server_without_a_certificate_gets_the_pods(tmp_path):
    built = render(tmp_path, relayed.kubescape(folder="/elsewhere"))
    config = json.loads(named_data(built, "-server-config")["config.json"])
    assert config["tlsServerCertFile"] == f"{serve_args(built).backend_pki_dir}/tls.crt"
    assert serve_args(built).tls_cert_file is None


@pytest.mark.parametrize("make", [relayed.cdi, relayed.pinniped])
def test_a_policy_closes_a_listener_that_stays_on_the_network_and_nothing_else(tmp_path, make):
    built = render(tmp_path, make())
    closed = set(range(1, 65536)) - admitted_ports(one(built, "NetworkPolicy"))
    assert closed == {serve_args(built).backend_url[1]}


def test_where_policies_isolate_the_pod_the_same_peers_reach_the_sidecar(tmp_path, capsys):
    rule = {"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": 8443}]}
    theirs = resource("networking.k8s.io/v1", "NetworkPolicy", "theirs", "shop", spec={"ingress": [rule]})
    built = render(tmp_path, [*relayed.unknown(), theirs])
    ours = next(each for each in built if each["metadata"]["name"].endswith("-ports"))
    assert ours["spec"]["ingress"] == [rule | {"ports": [{"port": serve_args(built).secure_port}]}]
    assert "Your NetworkPolicies admit port 8443" in capsys.readouterr().err


def test_an_operators_own_profile(tmp_path):
    profile = tmp_path / "profile.yaml"
    profile.write_text(
        "name: Shop\nargs: ['--listen=localhost:{port}']\ncertificate: {folder: /tls, certName: a}\n"
    )
    built = render(tmp_path, relayed.unknown(), f"--relay-profile={profile}")
    assert pod_of(built)["containers"][0]["args"] == [
        f"--listen=localhost:{serve_args(built).backend_url[1]}"
    ]
    assert str(serve_args(built).tls_cert_file) == "/tls/a"


@pytest.mark.parametrize("listed", [False, True])
def test_in_a_mounted_folder_the_copy_replaces_one_file_and_is_not_mounted_over_it(tmp_path, listed):
    base, own = relayed.pinniped(), [{"key": name, "path": name} for name in ("other", "pinniped.yaml")]
    pod_of(base)["containers"][0]["volumeMounts"] = [{"name": "config", "mountPath": "/etc/config"}]
    pod_of(base)["volumes"][0]["configMap"] |= {"items": own} if listed else {}
    pod = pod_of(render(tmp_path, base))

    [mount] = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"].startswith("/etc/")]
    assert (mount["mountPath"], mount.get("subPath")) == ("/etc/config", None)
    assert [
        source["configMap"] for source in named(pod["volumes"], mount["name"])["projected"]["sources"]
    ] == [
        {"name": "config"} | ({"items": own[:1]} if listed else {}),
        {"name": "pinniped-concierge-audit-server-config", "items": own[1:]},
    ]


def copied_config(built):
    [text] = named_data(built, "-server-config").values()
    return json.loads(text)


@pytest.mark.parametrize(
    ("make", "public", "setting"),
    [
        (relayed.kueue, 8082, lambda config: config["visibilityServer"]["bindPort"]),
        (relayed.antrea, 10349, lambda config: config["apiPort"]),
        (relayed.pinniped, 10250, lambda config: config["aggregatedAPIServerPort"]),
    ],
)
def test_the_port_that_firewalls_open_stays_wherever_the_server_can_move(tmp_path, make, public, setting):
    built = render(tmp_path, make(), *FLAGS)
    assert (serve_args(built).secure_port, serve_args(built).backend_url[1]) == (
        public,
        setting(copied_config(built)),
    )
    assert one(built, "Service") == one(make(), "Service")
    assert "args" not in pod_of(built)["containers"][0]


def test_where_it_cannot_the_port_to_open_is_named(tmp_path, capsys):
    built = render(tmp_path, relayed.cdi())
    assert f"first open port {serve_args(built).secure_port}" in capsys.readouterr().err


SUITES = ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"]
ANTREA_CA = "/var/run/antrea/antrea-controller-tls/ca.crt"


@pytest.mark.parametrize(
    ("base", "carried"),
    [
        (
            relayed.antrea(f"tlsMinVersion: VersionTLS13\nclientCAFile: {ANTREA_CA}"),
            {"client-ca-file": ANTREA_CA},
        ),
        (
            relayed.kueue(json.dumps({"tls": {"minVersion": "VersionTLS13", "cipherSuites": SUITES}})),
            {"tls-cipher-suites": ",".join(SUITES)},
        ),
        (
            relayed.pinniped(),
            {"tls-secret": "$(POD_NAMESPACE)/pinniped-concierge-api-tls-serving-certificate"},
        ),
        (relayed.kubevirt(), {}),
        (relayed.cdi(), {}),
    ],
)
def test_a_servers_tls_settings_reach_the_sidecar(tmp_path, base, carried):
    flags = flags_of(sidecar_of(render(tmp_path, base, *FLAGS)))
    assert (carried | {"tls-min-version": "VersionTLS13"}).items() <= flags.items()


@pytest.mark.cluster
def test_a_component_fails_on_a_configuration_that_it_has_no_copy_of(tmp_path):
    assert overlay(tmp_path, relayed.kueue()) == 0
    changed = relayed.kueue("tls: {minVersion: VersionTLS13}")
    assert (
        "/data/controller_manager_config.yaml" in try_build(tmp_path, changed, tmp_path / "component").stderr
    )


@pytest.mark.parametrize("moving", ["args: ['--listen=127.0.0.1:7000']", "loopback: true"])
def test_a_profile_must_move_the_listener_to_where_the_sidecar_calls(tmp_path, capsys, moving):
    (tmp_path / "profile.yaml").write_text(f"name: Shop\n{moving}\n")
    assert overlay(tmp_path, relayed.unknown(), f"--relay-profile={tmp_path}/profile.yaml") == 2
    assert "{port}" in capsys.readouterr().err


def test_a_key_that_the_server_writes_is_read_as_its_user_and_never_as_root(tmp_path, capsys):
    def running_as(**context):
        objects = relayed.kueue()
        pod_of(objects)["securityContext"] = context
        return objects

    assert sidecar_of(render(tmp_path, running_as(runAsUser=1000)))["securityContext"]["runAsUser"] == 1000
    for context in ({"runAsUser": 0}, {}):
        assert overlay(tmp_path, running_as(**context)) == 2
        assert "may write its key as root" in capsys.readouterr().err


REFUSALS = {
    "would pass on the relay's address": server(api="v1alpha1.data.packaging.carvel.dev", command=["kapp"]),
    "checks no front proxy": server(api="v1.allocation.agones.dev", command=["extensions"]),
    "has -kubeconfig, so it would not use": relayed.unknown(args=["-kubeconfig", "/etc/other"]),
    "has KUBECONFIG": relayed.unknown(env=[{"name": "KUBECONFIG", "value": "/etc/other"}]),
    "has kubeAPIServerOverride": relayed.antrea("kubeAPIServerOverride: 10.0.0.1"),
    "could pass the relay's address": relayed.unknown(args=["--advertise=$(KUBERNETES_SERVICE_HOST)"]),
    "releases 0.17 to 0.19, and the tag of kueue:v0.20.0": relayed.kueue(release="v0.20.0"),
    "the tag of kueue:v0.170.0": relayed.kueue(release="v0.170.0"),
    "without `releases`": relayed.kueue(release="latest"),
    "sets tls.curvePreferences": relayed.kueue("tls: {curvePreferences: [29]}"),
    "include ConfigMap config": relayed.kubescape()[1:],
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals(tmp_path, reason, capsys):
    assert overlay(tmp_path, REFUSALS[reason], *FLAGS) == 2
    assert reason in capsys.readouterr().err


def in_namespace(objects):
    return [resource("v1", "Namespace", "shop"), *delegation("shop"), *objects]


@pytest.mark.cluster
@pytest.mark.parametrize("make", SERVERS.values(), ids=SERVERS)
def test_kube_apiserver_accepts_the_pod_of_a_component(front, tmp_path, make):
    built = install(tmp_path, make(), *FLAGS)
    assert serve_args(built).api_relay_port == serve_args(render(tmp_path, make(), *FLAGS)).api_relay_port
    front.apply(*in_namespace([]))
    template = one(built, "Deployment")["spec"]["template"]
    pod = template | {"metadata": template["metadata"] | {"name": "trial"}}
    reply = front.request("POST", "/api/v1/namespaces/shop/pods?dryRun=All", pod)
    assert reply.status == 201, reply.body
    for container in [*reply.json()["spec"]["initContainers"], *reply.json()["spec"]["containers"]]:
        assert [mount["mountPath"] for mount in container["volumeMounts"]].count(ACCOUNT_DIR) == 1
    for policy in (each for each in built if each["kind"] == "NetworkPolicy"):
        front.kubectl("create", "--dry-run=server", "-f-", stdin=policy)


def without(kind):
    return lambda built: [each for each in built if each["kind"] != kind]


def without_variables(built):
    del pod_of(built)["containers"][0]["env"]
    return built


def reconfigured(built):
    next(each for each in built if each["metadata"]["name"] == "config")["data"]["config.json"] = "{}"
    return built


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("make", "change", "verdict", "words"),
    [
        (relayed.tap, list, "ok", "believes the sidecar alone"),
        (relayed.tap, without_variables, "FAILED", "does not use the relay"),
        (relayed.pinniped, list, "warning", "whoever may port-forward"),
        (relayed.pinniped, without("NetworkPolicy"), "FAILED", "a way around remains"),
        (relayed.antrea, list, "warning", "the node's port 14397"),
        (relayed.kubescape, reconfigured, "warning", "ConfigMap config has changed"),
    ],
)
def test_check_says_whether_a_way_around_remains(front, tmp_path, make, change, verdict, words):
    built = change(render(tmp_path, in_namespace(make()), *FLAGS))
    with applied(front, built):
        _, lines = check(front, one(built, "APIService")["metadata"]["name"])
    assert [line for line in lines if line[:2] == (verdict, "boundary") and words in line[2]], lines
