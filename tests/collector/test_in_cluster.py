"""The collector with a real kube-apiserver: tokens, RBAC and the joined stream."""

import contextlib

import pytest

from tests.install.bases import COMPONENTS
from tests.rig.client import Client, bearer
from tests.rig.collector import Collector, event_list, ours
from tests.rig.control_plane import ControlPlane, token
from tests.rig.receiver import Receiver
from tests.rig.server import FLUNDERS, GROUP_VERSION, StandInServer, flunder
from tests.rig.sidecar import Sidecar
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

NAME = "kube-system/audit-collector"


class PostingControlPlane(ControlPlane):
    """kube-apiserver posts its own events to a collector, as docs/collector.md describes."""

    def __init__(self, directory, collector):
        super().__init__(directory)
        self._kubeconfig = collector.write_kubeconfig(server_name="audit-collector.kube-system.svc")

    def apiserver_command(self, etcd_prefix):
        webhook = [f"--audit-webhook-config-file={self._kubeconfig}", "--audit-webhook-batch-max-wait=1s"]
        return [*super().apiserver_command(etcd_prefix), *webhook]

    def token(self, account, namespace="default", audience=None):
        flags = [f"--audience={audience}"] if audience else []
        return self.kubectl("create", "token", account, f"-n{namespace}", *flags).stdout.strip()

    def bind(self, name, *subject):
        self.kubectl("create", "clusterrolebinding", name, "--clusterrole=audit-collector-sender", *subject)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A cluster, and a collector that has only the component's rights there and forwards to a receiver."""
    directory = tmp_path_factory.mktemp("site")
    with contextlib.ExitStack() as stack:
        receiver = stack.enter_context(Receiver())
        collector = Collector(directory / "collector")
        front = PostingControlPlane(directory / "front", collector)
        collector.flags += [
            f"--announce={NAME}",
            "--advertise-address=127.0.0.1",
            f"--authentication-kubeconfig={front.kubeconfig('eve')}",
            f"--audit-webhook-config-file={receiver.write_kubeconfig(directory)}",
        ]
        stack.callback(collector.start().kill)
        stack.enter_context(front.running())
        for file in ("collector.yaml", "rbac.yaml"):
            front.kubectl("apply", f"-f{COMPONENTS / 'collector' / file}")
        for account in ("listed", "unlisted"):
            front.kubectl("create", "serviceaccount", account, "-ndefault")
        front.bind("listed", "--serviceaccount=default:listed")
        front.bind("all", "--group=system:serviceaccounts", "--user=ana")
        own = front.kubeconfig("collector", bearer_token=front.token("audit-collector", "kube-system"))
        collector.flags.append(f"--authentication-kubeconfig={own}")
        collector.restart().wait_for_stderr("announced https://127.0.0.1")
        yield front, collector, receiver


def test_only_a_listed_accounts_token_for_the_collector_may_write(site):
    front, collector, _ = site

    def status(token):
        with Client(collector.port, headers=bearer(token)) as client:
            return client.request("POST", "/", event_list([ours(padding=300_000)])).status

    assert status(front.token("unlisted", audience="audit-collector")) == 403
    assert status(front.token("listed")) == 401
    assert status(front.token("listed", audience="another")) == 401
    assert status(token("admin")) == status(token("ana")) == 401
    assert b'"padding"' not in b"".join(collector.lines())
    assert status(front.token("listed", audience="audit-collector")) == 200


def test_each_request_is_forwarded_once_with_its_real_caller(site, tmp_path):
    front, collector, receiver = site
    (tmp_path / "token").write_text(front.token("listed", audience="audit-collector"))
    flags = [f"--audit-collector={NAME}", f"--audit-collector-token-file={tmp_path / 'token'}"]
    server = StandInServer()
    with contextlib.ExitStack() as stack:
        sidecar = Sidecar(tmp_path, server.port, *front.sidecar_flags, *flags).start()
        stack.callback(sidecar.kill)
        server.start(sidecar.backend_pki_dir)
        stack.callback(server.stop)
        stack.enter_context(front.aggregate(GROUP_VERSION, sidecar.port))
        as_ana = {"Impersonate-User": "ana", "Impersonate-Group": "clerks"}
        replies = [front.request("POST", FLUNDERS, flunder(f"f{n}"), as_ana) for n in range(10)]
        replies.append(front.request("POST", FLUNDERS, flunder(), user="eve"))
        replies.append(front.request("GET", "/api/v1/namespaces"))
        for reply in replies:
            front.event_for(reply)
        wait_until(lambda: replies[-1].audit_id.encode() in collector.kube_apiserver_log.read_bytes(), "all")
        receiver.wait_for(lambda events: all(final(events, reply) for reply in replies))

    *creates, [refused], [other] = [final(receiver.events, reply) for reply in replies]
    assert [event["requestObject"]["metadata"]["name"] for [event] in creates] == [f"f{n}" for n in range(10)]
    # On a loaded machine, kube-apiserver's batch can miss the wait.
    joined = [event for [event] in creates if "impersonatedUser" in event]
    assert joined or collector.metric("audit_sidecar_collector_joins_total", result="late")
    for event in joined:
        assert (event["user"]["username"], event["impersonatedUser"]["username"]) == ("admin", "ana")
        assert event["annotations"]["authorization.k8s.io/decision"] == "allow"
    assert (refused["responseStatus"]["code"], other["verb"]) == (403, "list")


def final(events, reply):
    return [e for e in events if e["auditID"] == reply.audit_id and e["stage"] == "ResponseComplete"]
