"""The collector with a real kube-apiserver: tokens, RBAC, the joined stream and the standby."""

import contextlib
import json
import signal
import time
from types import SimpleNamespace

import pytest

from sidecar.audit.annotations import FINGERPRINTS, LOST_EVENTS
from sidecar.collector.keys import SharedKeys
from sidecar.trail import digests
from sidecar.trail.folder import LocalFolder
from sidecar.trail.verdict import TrailScope
from sidecar.trail.verify_store import verify_store
from tests.install.bases import COMPONENTS
from tests.rig.client import Client, bearer
from tests.rig.collector import Collector, event_list, ours, theirs
from tests.rig.control_plane import ControlPlane, token
from tests.rig.receiver import Receiver
from tests.rig.server import FLUNDERS, GROUP_VERSION, Response, StandInServer, flunder
from tests.rig.sidecar import Pod, Sidecar
from tests.rig.sinks import create
from tests.rig.store import ChainedPod
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.cluster

NAME = "kube-system/audit-collector"
STANDBY_USER = "system:serviceaccount:kube-system:audit-collector"


class PostingControlPlane(ControlPlane):
    """kube-apiserver posts its own events to a collector, as docs/collector.md describes."""

    def __init__(self, directory, collector):
        super().__init__(directory)
        self._kubeconfig = collector.write_kubeconfig(server_name="audit-collector.kube-system.svc")

    def apiserver_command(self, etcd_prefix):
        webhook = [f"--audit-webhook-config-file={self._kubeconfig}", "--audit-webhook-batch-max-wait=1s"]
        return [*super().apiserver_command(etcd_prefix), *webhook]

    def token(self, account, namespace="default", audience=None, pod=None):
        flags = [f"--audience={audience}"] if audience else []
        if pod:
            spec = json.dumps({"spec": {"serviceAccountName": account}})
            self.kubectl("run", pod, f"-n{namespace}", "--image=none", f"--overrides={spec}")
            flags += ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]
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
            f"--forwarder-names={STANDBY_USER}",
            "--advertise-address=127.0.0.1",
            f"--authentication-kubeconfig={front.kubeconfig('eve')}",
            f"--audit-webhook-config-file={receiver.write_kubeconfig(directory)}",
        ]
        stack.callback(collector.start().kill)
        stack.enter_context(front.running())
        for file in ("collector.yaml", "standby.yaml", "rbac.yaml"):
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


def post(collector, token, *lines, headers=()):
    with Client(collector.port, headers=[*bearer(token), *headers]) as client:
        return client.request("POST", "/", event_list(lines)).status


def pod_named(front, name, account="listed"):
    """A token that is bound to a new pod, and that pod's lines."""
    token = front.token(account, audience="audit-collector", pod=name)
    return token, ChainedPod(SimpleNamespace(now=time.time()), f"default/{name}")


def test_a_sender_cannot_write_in_anothers_name(site):
    front, collector, _ = site
    (token, pod), (other_token, other) = pod_named(front, "honest"), pod_named(front, "forger")
    assert post(collector, token, pod.start()) == 200
    before, line = collector.lines(), pod.request()
    as_standby = [
        ("Audit-Sender", json.dumps({"name": "system:serviceaccount:default:listed", "pod": pod.name}))
    ]

    assert post(collector, other_token, line) == 403
    assert post(collector, other_token, line, headers=as_standby) == 403
    assert post(collector, front.token("listed", audience="audit-collector"), line) == 403
    assert post(collector, other_token, line.replace(pod.name.encode(), other.name.encode())) == 409
    assert post(collector, other_token, theirs(77)) == 403
    assert collector.lines() == before
    assert b"audit-77" not in collector.kube_apiserver_log.read_bytes()
    assert post(collector, token, line, pod.own("stop")) == 200


def test_a_loss_is_counted_and_posted_as_an_event(site):
    front, collector, _ = site
    token, pod = pod_named(front, "loser")
    loss = pod.start(), pod.own("loss", {LOST_EVENTS: "3"}, "3 event(s) lost: a full disk"), pod.own("stop")
    assert post(collector, token, *loss) == 200

    def warnings():
        events = front.request("GET", "/api/v1/namespaces/kube-system/events").json()["items"]
        return [each for each in events if "default/loser" in each["message"]]

    [event] = wait_until(warnings, "an Event")
    assert (event["type"], event["reason"], "3 events lost" in event["message"]) == (
        "Warning",
        "AuditTrailGap",
        True,
    )
    assert collector.metric("audit_sidecar_collector_gaps_total", kind="loss") == 1


def test_the_anchor_is_published_and_a_new_volume_does_not_replace_it(site, tmp_path):
    front, collector, _ = site

    def anchor():
        return (
            front.request("GET", "/api/v1/namespaces/kube-system/configmaps/audit-collector")
            .json()["data"]
            .get("anchor")
        )

    stored = (collector.log_path.parent / digests.digest_name(1)).read_bytes()
    genuine = f"{digests.parse(stored).key}:{digests.hash_of(stored)}"
    assert wait_until(anchor, "the anchor") == genuine
    impostor = Collector(tmp_path, *collector.flags).start()
    try:
        impostor.wait_for_stderr("does not continue the digests")
        assert impostor.metric("audit_sidecar_collector_gaps_total", kind="altered") == 1
        assert anchor() == genuine
    finally:
        impostor.kill()
        collector.restart().wait_for_stderr("announced https://127.0.0.1")


@contextlib.contextmanager
def sending_pod(front, directory, name, account="listed", **options):
    directory.mkdir(exist_ok=True)
    token = directory / f"{name}.token"
    token.write_text(front.token(account, audience="audit-collector", pod=name))
    flags = [f"--audit-collector={NAME}", f"--audit-collector-token-file={token}"]
    flags += [f"--authentication-kubeconfig={front.kubeconfig()}", "--authentication-skip-lookup"]
    pod = Pod(directory / name, *flags, env={"POD_NAME": name, "POD_NAMESPACE": "default"}, **options)
    with contextlib.closing(pod.start()):
        yield pod


@pytest.fixture
def standby(site, tmp_path):
    front, collector, _ = site
    token = tmp_path / "token"
    token.write_text(front.token("audit-collector", "kube-system", audience="audit-collector"))
    flags = [flag for flag in collector.flags if not flag.startswith(("--audit-webhook", "--forwarder"))]
    flags += [
        "--standby",
        "--audit-log-path=",
        f"--audit-collector={NAME}",
        f"--audit-collector-token-file={token}",
    ]
    standby = Collector(tmp_path / "standby", *flags).start()
    standby.wait_for_stderr("announced https://127.0.0.1")
    wait_until((standby.pki_dir / "fingerprint-key-v1").exists, "the collector's key")
    yield standby
    standby.kill()
    print(standby.stderr())
    assert standby.logged_bugs() == []


def test_pods_that_end_while_the_collector_is_away_lose_nothing_and_keep_their_names(site, standby, tmp_path):
    front, collector, _ = site
    began = time.time()
    with sending_pod(front, tmp_path, "old") as old:
        replies = create(old, 3)
        wait_until(lambda: replies[-1].audit_id.encode() in b"".join(collector.lines()), "delivery")
        collector.kill()
        replies += create(old, 3)
        assert old.sidecar.stop() == 0
    standby.restart(signal.SIGKILL)
    with sending_pod(front, tmp_path, "new") as new:
        replies += create(new, 3)
        wait_until(lambda: not new.sidecar.metric("audit_sidecar_spool_events"), "delivery to the standby")
        collector.start()
        while standby.metric("audit_sidecar_standby_bytes"):
            replies += create(new, 1)
        replies += create(new, 1)
        wait_until(lambda: replies[-1].audit_id.encode() in b"".join(collector.lines()), "delivery")
        standby.kill()
        replies += create(new, 1)
        assert new.sidecar.stop() == 0

    events, wanted = map(json.loads, collector.lines()), [reply.audit_id for reply in replies]
    assert [
        each["auditID"]
        for each in events
        if each["stage"] == "ResponseComplete" and each["auditID"] in wanted
    ] == wanted
    collector.restart()
    draft = digests.parse((collector.log_path.parent / digests.DRAFT).read_bytes())
    assert {chain.pod: chain.sender.pod for chain in draft.chains}["default/new"] == "default/new"
    assert (
        verify_store(
            LocalFolder(collector.log_path.parent), TrailScope(since=began, pods=["old", "new"])
        ).gaps
        == []
    )


@pytest.mark.parametrize("fate", ["restarted", "killed", "frozen"])
def test_a_pod_whose_binding_is_gone_ends_without_loss_whatever_befalls_the_collector(
    site, standby, tmp_path, fate
):
    front, collector, _ = site
    front.kubectl("create", "serviceaccount", fate, "-ndefault")
    front.bind(fate, f"--serviceaccount=default:{fate}")

    def is_kept(reply):
        return reply.audit_id.encode() in b"".join(collector.lines())

    with sending_pod(front, tmp_path, fate, account=fate) as pod:
        pod.sidecar.wait_for_stderr("fingerprint key")
        front.kubectl("delete", "clusterrolebinding", fate)
        if fate == "restarted":
            standby.kill()
            collector.restart(signal.SIGKILL)
        else:
            collector.signal(signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
        try:
            [reply] = create(pod, 1)
            assert pod.sidecar.stop() == 0
        finally:
            collector.restart(signal.SIGKILL)
    wait_until(lambda: is_kept(reply), "the write")


def test_a_servers_pods_make_the_same_fingerprints_with_a_key_that_readers_lack(site, standby, tmp_path):
    front, collector, _ = site
    front.bind("other", "--serviceaccount=default:other")
    front.kubectl("create", "serviceaccount", "other", "-ndefault")

    def echo(request):
        return Response(200, request.json())

    def fingerprints(name, *passwords, account="listed"):
        with sending_pod(front, tmp_path, name, account, handler=echo) as pod:
            pod.sidecar.wait_for_stderr("fingerprint key")
            bodies = [flunder(spec={"password": each}) | {"metadata": {"uid": "u-1"}} for each in passwords]
            replies = [pod.aggregator().request("PUT", f"{FLUNDERS}/f", body) for body in bodies]
            return [pod.sidecar.event_for(reply)["annotations"][FINGERPRINTS] for reply in replies]

    [first], [of_another_server] = fingerprints("first", "one"), fingerprints("third", "one", account="other")
    collector.kill()
    same, rotated = fingerprints("second", "one", "two")
    collector.start()
    assert first == same != rotated
    assert json.loads(first)["key"] == json.loads(rotated)["key"] != json.loads(of_another_server)["key"]
    keys = SharedKeys(collector.pki_dir, make=False)
    readable = b"".join(path.read_bytes() for path in collector.log_path.parent.rglob("*") if path.is_file())
    for key in keys.root, keys.fingerprint_key("system:serviceaccount:default:listed"):
        assert key not in readable
        assert key.hex() not in readable.decode(errors="replace") + collector.stderr()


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
