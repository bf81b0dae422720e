"""How long a sender is believed, how long it is waited for, and where it goes after each answer."""

import time
from types import SimpleNamespace

import pytest
from twisted.internet.defer import Deferred
from twisted.internet.task import Clock

from sidecar.audit.annotations import OWN_EVENT, POD
from sidecar.backends.webhook.destinations import FromCollector
from sidecar.collector import senders
from sidecar.collector.batches import BatchRefused
from sidecar.collector.intake import POD_GRACE_SECONDS, StoppingPods
from sidecar.collector.keys import SharedKeys
from sidecar.collector.senders import GRACE_SECONDS, SenderCheck
from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import AUDIENCE, COLLECTOR, STANDBY
from sidecar.trail.decoding import decode_event
from sidecar.trail.digests import Sender
from tests.authn.test_tokens import Reactor
from tests.rig.collector import ours
from tests.rig.pki import Authority
from tests.rig.server import Response

ACCOUNT = "system:serviceaccount:shop:server"


@pytest.mark.parametrize(("lost", "status"), [("bound", 403), ("exists", 401), ("answers", 503)])
def test_a_sender_that_was_accepted_is_accepted_for_a_while_longer(api, tmp_path, monkeypatch, lost, status):
    reactor, account = Reactor(), {"exists": True, "bound": True, "answers": True}

    def review(request):
        user = {"username": ACCOUNT, "extra": {"authentication.kubernetes.io/pod-name": ["server-1"]}}
        token = {"authenticated": account["exists"], "audiences": [AUDIENCE], "user": user}
        answer = token if request.target.endswith("/tokenreviews") else {"allowed": account["bound"]}
        return Response(201 if account["answers"] else 500, {"status": answer})

    api.handler = review

    def caller(ticket, directory=tmp_path, make=True):
        """As a collector that has just started sees it."""
        check = SenderCheck(reactor, None, ApiClient(str(api.kubeconfig)), (), SharedKeys(directory, make))
        answer = Deferred.fromCoroutine(check.authenticate(None, b"Bearer token", ticket))
        return reactor.result(
            answer.addErrback(lambda failure: failure.check(BatchRefused) and failure.value.code)
        )

    sender, ticket = caller(None)
    assert sender == Sender(ACCOUNT, "shop/server-1")
    account[lost] = False
    reactor.advance(86400)  # another node has been up for longer
    issued = time.time()
    monkeypatch.setattr(senders, "time", SimpleNamespace(time=lambda: issued + GRACE_SECONDS - 60))
    assert caller(ticket) == (sender, b"")
    claim = ticket.partition(b".")[0]
    assert {caller(wrong) for wrong in (None, claim, claim + b".", b"A" + ticket, b"\xff.\xff")} == {status}
    (other := tmp_path / "other").mkdir()
    assert caller(claim + b".", other, make=False) == caller(ticket, other) == status
    monkeypatch.setattr(senders, "time", SimpleNamespace(time=lambda: issued + GRACE_SECONDS))
    assert caller(ticket) == status


def own_event(kind, pod):
    return [decode_event(ours(annotations={OWN_EVENT: kind, POD: pod}))]


@pytest.mark.parametrize(
    ("events", "seconds"),
    [
        ({}, 5),
        ({-20: ("stopping", "a"), -10: ("stop", "a")}, 5),
        ({-1: ("stopping", "a"), 4: ("stopping", "b"), 30: ("stop", "b"), 60: ("stop", "a")}, 60),
        ({-30: ("stopping", "a")}, POD_GRACE_SECONDS - 30),
        ({n: ("stopping", str(n)) for n in range(0, 200, 10)}, 5 + POD_GRACE_SECONDS),
    ],
    ids=["alone", "after a rollout", "in a drain", "a pod that was killed", "pods without end"],
)
def test_after_sigterm_it_outlasts_the_pods_that_are_ending(events, seconds):
    clock = Clock()
    pods, ended = StoppingPods(clock), []
    for second, event in events.items():
        clock.callLater(100 + second, pods.observe, own_event(*event))
    clock.pump([1] * 100)
    Deferred.fromCoroutine(pods.outlast(5)).addCallback(lambda _: ended.append(clock.seconds() - 100))
    clock.pump([0.25] * 800)
    assert ended == [pytest.approx(seconds, abs=0.25)]


@pytest.mark.parametrize(
    ("answers", "posts"),
    [
        ([200, 0, 202, 202, 200, 200], "c c s s s c"),
        ([200, 503, 0, 0, 200], "c c s c s"),
        ([200, 413, 400, 200], "c c c c"),
        ([200, 403, 403, 200], "c c s c"),
    ],
    ids=["away and back", "both away", "a batch is refused", "the sender is refused"],
)
def test_where_a_sidecar_posts(api, tmp_path, answers, posts):
    """The collector is `c` and the standby `s`."""
    reactor, ca = Reactor(), Authority(tmp_path, "ca").cert_file.read_text()
    data = {"server": "https://c", "ca.crt": ca, "standby-server": "https://s", "standby-ca.crt": ca}
    api.handler, token = lambda _: Response(200, {"data": data}), Reloading("token", [], lambda: b"1")
    source, made = (
        FromCollector(reactor, ApiClient(str(api.kubeconfig)), "a/b", token, None, (COLLECTOR, STANDBY)),
        [],
    )
    for status in answers:
        destination = reactor.result(Deferred.fromCoroutine(source.find()))
        made.append(destination.host)
        source.answered(status, b"", b"")
    assert made == posts.split()
