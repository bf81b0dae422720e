"""What a real kube-apiserver makes of the built manifests."""

import json

import pytest

from sidecar.cli import main as cli
from sidecar.config.parsing import read_documents
from tests.install.applying import applied, as_list, moved, route
from tests.install.bases import (
    COMPONENTS,
    EXAMPLES,
    OWN,
    build,
    cert_manager_example,
    one,
    pod_of,
    render,
    resource,
    upstream_base,
    wardle,
)
from tests.install.shapes import SHAPES
from tests.rig.pki import Authority
from tests.rig.waiting import free_port

pytestmark = pytest.mark.cluster

BASES = pytest.mark.parametrize("find", [lambda name: OWN[name](), upstream_base], ids=["own", "upstream"])
WEBHOOK = COMPONENTS / "webhook"


@pytest.fixture(autouse=True)
def _namespace(front):
    front.apply(resource("v1", "Namespace", "wardle"))


def dry_run(front, objects):
    built_in = [each for each in objects if not each["apiVersion"].startswith("cert-manager.io/")]
    return front.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", stdin=as_list(built_in))


@BASES
@pytest.mark.parametrize("name", OWN)
def test_the_components_are_accepted(front, tmp_path, find, name):
    assert (
        "deployment.apps/" in dry_run(front, build(tmp_path, find(name), COMPONENTS / name, WEBHOOK)).stdout
    )


@pytest.mark.parametrize("example", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_each_example_is_accepted(front, tmp_path, example):
    components = [COMPONENTS / "metrics-server", WEBHOOK]
    plain, built = (build(tmp_path, OWN["metrics-server"](), *components, *more) for more in ([], [example]))
    kind = "CronJob" if example.name == "archive" else "Deployment"
    assert one(built, kind) not in plain
    assert f"{kind.lower()}." in dry_run(front, built).stdout


def test_what_the_components_add_is_restricted(front, tmp_path):
    namespace = resource("v1", "Namespace", "restricted")
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    front.apply(namespace, resource("v1", "ServiceAccount", "default", "restricted"))
    pod = pod_of(build(tmp_path, wardle(), COMPONENTS / "wardle", WEBHOOK, EXAMPLES / "log-shipper"))

    def create():
        return front.request(
            "POST", "/api/v1/namespaces/restricted/pods?dryRun=All", resource("v1", "Pod", "p", spec=pod)
        )

    refusal = create().json()["message"]
    assert "wardle-server" in refusal
    assert "audit-" not in refusal
    for container in pod["containers"]:
        container["securityContext"] = pod["initContainers"][-1]["securityContext"]
    assert create().status == 201


@BASES
@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize("how", ["--server-side=false", "--server-side=true"])
def test_removing_the_entry_rolls_back(front, tmp_path, find, name, how):
    def apply(*components):
        deployment = one(build(tmp_path, find(name), *components), "Deployment")
        return json.loads(front.kubectl("apply", how, "-ojson", "-f-", stdin=deployment).stdout)

    before = apply()
    try:
        assert apply(COMPONENTS / name, WEBHOOK)["spec"] != before["spec"]
        after = apply()
    finally:
        front.kubectl("delete", "--wait=false", "-f-", stdin=before)
    assert after["spec"] == before["spec"]
    assert after["metadata"].get("labels") == before["metadata"].get("labels")


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side=true"])
@pytest.mark.parametrize("kept", [0, 1, 2], ids=["everything", "the example", "its verification"])
def test_removing_the_cert_manager_example_rolls_the_apiservice_back(front, tmp_path, how, kept):
    base, port = OWN["metrics-server"](), free_port()
    components = [COMPONENTS / "metrics-server", *cert_manager_example(tmp_path, Authority(tmp_path).pem)]

    def apply(*listed):
        built = build(tmp_path, base, *listed)
        objects = as_list([one(built, "Deployment"), *route(built, port)])
        return json.loads(front.kubectl("apply", how, "-ojson", "-f-", stdin=objects).stdout)

    before = apply(*components[:kept])
    try:
        assert "caBundle" in one(apply(*components)["items"], "APIService")["spec"]
        after = apply(*components[:kept])
    finally:
        front.kubectl("delete", "--wait=false", "-f-", stdin=before)
    assert [each["spec"] for each in after["items"]] == [each["spec"] for each in before["items"]]


def test_overlay_reads_what_kubectl_gets(front, tmp_path):
    with applied(front, wardle()):
        listed = front.kubectl("get", "-nwardle", "deployments,services,apiservices", "-oyaml").stdout
    (tmp_path / "live.yaml").write_text(listed)

    assert cli.main(["overlay", f"{tmp_path}/live.yaml", "--uid-header", f"--output={tmp_path}/live"]) == 0
    assert build(tmp_path, wardle(), tmp_path / "live") == build(tmp_path, wardle(), COMPONENTS / "wardle")


def drift(wanted, live, path=""):
    """Where the cluster stores something other than was applied, as Argo CD and Flux would report."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        # Argo CD compares these whole, so their defaults must be written out.
        whole = {"resourceFieldRef": ["divisor"], "volumeClaimTemplates": ["apiVersion", "kind"]}
        for key in {*wanted, *whole.get(path.rpartition(".")[2], [])}:
            yield from drift(wanted.get(key), live.get(key), f"{path}.{key}")
    elif isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        for pair in zip(wanted, live, strict=True):
            yield from drift(*pair, path)
    elif wanted != live:
        yield path


def test_what_overlay_generates_is_stored_as_it_was_written(front, tmp_path):
    base = moved(SHAPES["a NetworkPolicy"], "wardle")
    built = render(tmp_path, base, "--with-collector", "--collector=wardle/audit-collector")
    generated = [each for each in built if each not in base]
    live = front.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=as_list(generated)).stdout
    assert list(drift(generated, read_documents(live.encode(), "kubectl"))) == []
