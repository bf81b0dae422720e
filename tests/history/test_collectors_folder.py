"""Questions to a collector's folder: kube-apiserver's events are joined in, and the digests give the gaps."""

import pytest

from tests.history.events import cart, event, lines, sidecar_event, timestamp
from tests.history.stores import closed, closed_name, write_store
from tests.rig.store import HOUR, ChainedPod, Claim

OURS = [
    sidecar_event("create", auditID="1", at=1, code=201, responseObject=cart(1, size=1)),
    sidecar_event("update", auditID="2", at=400, responseObject=cart(2, size=2)),
]
AS_ANA = {"user": "bob", "impersonatedUser": {"username": "ana"}, "took": 0.1}
THEIRS = [
    event("create", "", auditID="1", at=1, code=201, **AS_ANA),
    event("update", auditID="2", at=400, **AS_ANA),
    event("delete", at=900, user="eve", code=403),
]


@pytest.mark.parametrize(
    "question",
    [
        "show",
        "show --impersonated",
        "show --diff --name=x",
        "show --diff --audit-id=2",
        f"show --diff --user=bob --since={timestamp(400)}",
        f"show --since={timestamp(400.05)}",
        "show --diff --since=0001-01-01 --until=9999-12-31T23:59:59",
        "state --name=x",
    ],
)
def test_the_answer_is_that_of_the_joined_log(run, tmp_path, question):
    for name, events in ("log", OURS), ("kube-apiserver", THEIRS):
        write_store(tmp_path / name, {closed_name(n): closed([lines(each)]) for n, each in enumerate(events)})
    answer, expected = (run(*question.split(), log) for log in ("log", run("join", THEIRS, OURS).values))
    assert answer == expected
    assert "bob" in answer.out or "eve" in answer.out


@pytest.mark.parametrize("lost", [0, 2])
def test_a_gap_is_known_from_the_digests_whatever_is_skipped(run, tmp_path, lost):
    claim = Claim(tmp_path)
    pod = ChainedPod(claim)
    claim.post(pod.start(), pod.request(), pod.request(verb="get", code=200), pod.request())
    pod.requests(lost)
    claim.wait(5).post(pod.request(), pod.own("stop")).wait(HOUR).wait(HOUR).store.close()
    assert claim.files("reads-*")
    for question in (["--name=other"], []):
        assert ("2 events missing" in run("show", *question, claim.folder).err) == bool(lost)
    assert ("gap" in run("show", claim.folder).err) == bool(lost)
