"""The store's files, its retention, and what a kill or a full disk leaves."""

import json
import os
import random
import shutil
import subprocess
import threading
from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec import Raw

from sidecar.audit.event import ObjectRef
from sidecar.trail.digests import Anchor
from sidecar.trail.folder import LocalFolder
from sidecar.trail.verdict import GapKind
from sidecar.trail.verify_store import verify_store
from tests.history.stores import read_port, remote_folder
from tests.rig.sinks import no_room_past
from tests.rig.store import DAY, HOUR, ChainedPod, Claim
from tests.tools.benchmark.store import WRITES_A_DAY, an_hour_of_writes

MIB = 1 << 20


@pytest.fixture
def claim(tmp_path):
    return Claim(tmp_path, capacity=2 * MIB)


@pytest.fixture
def pod(claim):
    pod = ChainedPod(claim)
    claim.post(pod.start())
    return pod


def noise(size):
    """A body that packs to half its size."""
    return Raw(b'{"noise":"%b"}' % random.randbytes(size // 2).hex().encode())


def flood(claim, pod, megabytes=8, **fields):
    for _ in range(megabytes * 5):
        claim.post(*(pod.request(response_object=noise(50_000), **fields) for _ in range(4))).wait(1)


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def assert_whole(claim):
    report = claim.verify()
    assert report.gaps == []
    return report


def test_events_are_plain_lines_until_the_hour_sorts_them(claim):
    pod = ChainedPod(claim)
    shell = ObjectRef(resource="pods", name="a", subresource="exec")
    lines = [
        pod.start(),
        pod.request(),
        pod.request(code=504),
        pod.request(verb="get", code=101, object_ref=shell),
        pod.request(verb="list", code=200),
        pod.request(code=403),
        pod.request(request_uri="/apis/shop.example/v1/namespaces/a/carts?dryRun=All"),
        pod.own("checkpoint"),
        pod.own("stop"),
    ]
    claim.post(*lines).wait()
    assert (claim.folder / "audit.log").read_bytes() == b"".join(lines)
    assert assert_whole(claim).events == 9
    claim.wait(HOUR)
    assert (claim.lines("audit-*"), claim.lines("reads-*")) == (lines[:4] + lines[8:], lines[4:8])
    assert assert_whole(claim).events == 9


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs zstd")
def test_the_standard_tool_reads_a_closed_file(claim, pod):
    claim.post(*pod.requests(3)).wait(HOUR)
    assert subprocess.check_output(["zstd", "-dc", *claim.files()]) == b"".join(claim.lines())


def test_the_default_claim_holds_a_year_of_small_writes(tmp_path):
    claim, _ = an_hour_of_writes(tmp_path)
    assert claim.store.status.used_bytes * 24 * 365 < 0.9 * claim.store.status.limit_bytes
    assert assert_whole(claim).events > WRITES_A_DAY / 24


def test_only_the_next_key_is_kept_and_none_in_the_log_folder(claim):
    (before,) = claim.key_dir.iterdir()
    secret = before.read_bytes()
    with before.open("rb") as still_open:
        claim.wait(HOUR)
        assert still_open.read() == bytes(32)
    (after,) = claim.key_dir.iterdir()
    assert (after.stat().st_mode & 0o777, after.read_bytes() != secret) == (0o600, True)
    assert not any(after.read_bytes() in path.read_bytes() for path in claim.folder.rglob("*.*"))


@pytest.mark.parametrize(
    "fields",
    [{"code": 403}, {"verb": "list", "code": 200}, {"code": 201}, {"code": 500}],
    ids=["refused", "reads", "writes", "errors"],
)
def test_no_flood_pushes_out_the_writes_of_others(claim, pod, fields):
    # Bob is past his share too, but holds less than Eve.
    others = pod.requests(3) + pod.requests(100, user="bob")
    flood(claim.post(*others), pod, user="eve", **fields)
    assert set(others) <= set(claim.lines())
    assert MIB < bytes_in(claim.folder) < 2.2 * MIB  # each batch is larger than a file should be
    assert [each.user for each in assert_whole(claim).expired] in ([], ["eve"])


def test_the_many_service_accounts_of_one_namespace_do_not_push_out_the_writes_of_others(claim, pod):
    claim.post(*(others := pod.requests(3) + pod.requests(3, user="system:serviceaccount:shop:clerk")))
    for number in range(0, 800, 20):
        accounts = [f"system:serviceaccount:eve:{each}" for each in range(number, number + 20)]
        claim.post(*(pod.request(account, response_object=noise(5500)) for account in accounts)).wait(1)
    assert set(others) <= set(claim.lines())
    assert [each.user for each in assert_whole(claim).expired] == ["system:serviceaccount:eve"]
    assert claim.files("metadata-*")


def test_a_flood_does_not_hide_its_own_users_writes(claim, pod):
    flood(claim, pod, 1, user="eve")
    claim.post(pod.request(user="eve", verb="delete", audit_id="the-deed", response_object=noise(9000)))
    flood(claim, pod, user="eve")
    (deed,) = [json.loads(line) for line in claim.lines() if b"the-deed" in line]
    assert (deed["verb"], deed["objectRef"]["name"], "responseObject" in deed) == ("delete", "c", False)
    assert set(Counter(json.loads(line)["auditID"] for line in claim.lines()).values()) == {1}
    assert_whole(claim)


def test_changes_go_oldest_first_when_they_alone_fill_the_claim(claim, pod):
    lines = []
    for number in range(1200):
        lines.append(pod.request(user=f"user-{number}", response_object=noise(4000)))
        claim.post(lines[-1])
        claim.now += 1
    kept = claim.wait().lines()
    assert 500 < len(kept) < 1000
    assert kept == lines[-len(kept) :]
    report = assert_whole(claim)
    assert report.since == claim.store.status.oldest_write - 1
    assert claim.store.status.used_bytes > 0.85 * claim.store.status.limit_bytes


def test_bytes_of_others_cause_no_deletion(claim, pod):
    flood(claim, pod, 1)
    before = claim.lines()
    for path in claim.folder / ".scratch", claim.folder / "scratch", claim.folder.with_name("scratch"):
        path.write_bytes(bytes(4 * MIB))
    assert sorted(claim.wait(HOUR).lines()) == sorted(before)


def test_a_larger_claim_keeps_more_at_once(claim, pod):
    claim.capacity = 20 * MIB
    flood(claim.wait(), pod, verb="list")
    assert len(claim.lines()) == 161


def test_files_from_while_the_claims_size_was_unknown_count_once_it_is_known(tmp_path):
    claim = Claim(tmp_path, capacity=None, max_file_bytes=MIB // 4)
    pod = ChainedPod(claim)
    flood(claim.post(pod.start()), pod, verb="list")
    assert len(claim.lines()) == 161
    claim.capacity = 2 * MIB
    assert bytes_in(claim.wait().folder) < 3 * MIB
    assert_whole(claim)


def test_old_files_go_by_age_and_the_digests_stay(tmp_path):
    claim = Claim(tmp_path, max_days=2)
    pod = ChainedPod(claim)
    claim.post(pod.start(), pod.request(), pod.own("stop")).wait(HOUR).wait(2 * DAY)
    assert len(claim.lines()) == 3
    assert claim.wait().wait().lines() == []
    assert [each.events for each in assert_whole(claim).expired] == [3]
    assert len(claim.files("digests/0*")) == 3


def test_deletions_under_a_limit_that_was_just_lowered_are_reported(claim, pod):
    flood(claim, pod, 2)
    claim.capacity = MIB
    assert {gap.kind for gap in claim.wait().verify().gaps} == {GapKind.DELETED}


def test_a_batch_that_does_not_fit_leaves_nothing(claim, pod):
    before, lines = claim.lines(), pod.requests(3, padding=20_000)
    with no_room_past(30_000), pytest.raises(OSError, match="File too large"):
        claim.post(*lines)
    assert claim.lines() == before
    assert claim.post(*lines).wait().lines() == before + lines
    assert_whole(claim)


def test_a_kill_keeps_what_was_acknowledged_and_drops_what_was_torn(claim, pod):
    claim.wait().post(*(lines := pod.requests(3)))
    last = pod.own("stop")
    with (claim.folder / "audit.log").open("ab") as file:
        file.write(last[:50])
    assert claim.verify().later_events == 3
    claim.start().post(last).wait(HOUR)
    assert claim.lines()[1:] == [*lines, last]
    assert set(claim.start().store.recent_lines()) == set(claim.lines())
    assert_whole(claim)


@pytest.mark.parametrize("restart", [True, False], ids=["killed", "disk error"])
def test_a_failure_at_any_step_of_closing_deleting_or_signing_loses_nothing(tmp_path, monkeypatch, restart):
    def failing(function):
        def call(*args, **options):
            if next(calls) == failing_call:
                raise SystemExit if restart else OSError
            return function(*args, **options)

        return call

    model = Claim(tmp_path / "model", capacity=MIB // 2)
    pod = ChainedPod(model)
    flood(model.post(pod.start()), pod, 1, user="eve")
    lines = [pod.request(), pod.request(verb="get"), pod.request(user="eve", response_object=noise(200_000))]
    model.post(*lines, pod.own("stop")).store.close()
    for failing_call in count():
        directory = shutil.copytree(tmp_path / "model", tmp_path / str(failing_call))
        claim, calls = Claim(directory, capacity=MIB // 2), count()
        claim.now = model.now
        with monkeypatch.context() as patch:
            for name in "fsync", "rename", "replace", "unlink":
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                claim.wait(HOUR)
                break
            except (OSError, SystemExit):
                pass
        assert_whole(claim)
        (claim.start() if restart else claim).wait().wait(HOUR)
        assert_whole(claim)
        assert [claim.lines().count(line) for line in lines[:2]] == [1, 1]
        assert (len(list(claim.key_dir.glob(".digest*"))), claim.files(".*.partial")) == (1, [])
    assert (failing_call > 30, len(claim.files("metadata-*")) > len(model.files("metadata-*"))) == (
        True,
        True,
    )


@pytest.mark.parametrize("restart", [True, False])
def test_the_collector_does_not_sign_what_others_did_to_the_open_file(claim, pod, restart):
    claim.post(pod.request(), pod.own("stop")).wait()
    path = claim.folder / "audit.log"
    with path.open("r+b") as file:
        file.write(path.read_bytes().replace(b'"ana"', b'"bob"'))
    assert claim.verify().verdict == "altered"
    (claim.start() if restart else claim).wait(HOUR)
    assert [gap.detail for gap in claim.verify().gaps] == ["audit.log was changed by someone else"]


def test_a_line_added_while_the_collector_was_stopped_is_never_vouched_for(claim, pod):
    claim.store.close()
    with (claim.folder / "audit.log").open("ab") as file:
        file.write(pod.own("stop"))
    assert claim.verify().verdict == "altered"
    assert [gap.kind for gap in claim.start().verify().gaps] == [GapKind.UNPROVED]


def test_a_lost_key_stops_no_events_and_leaves_only_its_own_time_unproved(claim, pod):
    before = claim.post(pod.request(), pod.own("stop")).wait(HOUR).store.status.anchor
    claim.post(pod.start(), pod.own("stop")).store.close()
    shutil.rmtree(claim.key_dir)
    claim.now += 100
    assert [gap.kind for gap in claim.start().store.status.gaps] == [GapKind.UNPROVED]
    since = claim.now + 1
    assert len(claim.start().wait().post(pod.start(), pod.own("stop")).wait(HOUR).lines()) == 7
    (gap,) = claim.verify().gaps
    assert (gap.kind, "lost its signing key" in gap.detail) == ("unproved", True)
    anchors = None, claim.store.status.anchor, before, Anchor(before.first_key)
    verdicts = [claim.verify(anchor, since=since).verdict for anchor in anchors]
    assert verdicts == ["whole", "whole", "incomplete", "incomplete"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("step", [30, 600, 8 * HOUR, 400 * DAY, -30, -600, -8 * HOUR, -400 * DAY])
def test_a_collectors_clock_that_jumps_and_returns_leaves_the_trail_whole(tmp_path, step, restart):
    claim = Claim(tmp_path, age=15 * HOUR, max_file_bytes=3000)
    for _ in range(14):
        claim.wait(HOUR)
    claim.options["longest_pause"] = 60
    node = SimpleNamespace(now=claim.now)
    pod = ChainedPod(node)
    claim.start().post(pod.start())
    for change in step, -step:
        claim.now += change
        if restart:
            claim.start()
        assert claim.wait(0).store.status.gaps == []
        for _ in range(3):
            node.now += 20
            claim.post(*pod.requests(3)).wait(20)
            report = assert_whole(claim)
            assert (report.later_events, report.until <= node.now) == (0, True)
    assert (report.events, report.until) == (19, node.now)
    claim.post(pod.own("stop")).wait(HOUR)
    assert (assert_whole(claim).events, claim.files("audit.log")[0].read_bytes()) == (20, b"")


def test_a_copy_that_reads_the_draft_a_second_after_the_open_file_is_whole(claim, pod, tmp_path):
    for _ in range(6):
        copy = shutil.copytree(claim.folder, tmp_path / "copy", dirs_exist_ok=True)
        claim.post(pod.request()).now += 1
        claim.store.tick()
        shutil.copytree(claim.folder / "digests", copy / "digests", dirs_exist_ok=True)
        assert (report := claim.verify(folder=copy)).gaps == []
    assert report.events > 3


@pytest.mark.parametrize("over_port", [False, True])
def test_a_store_verifies_while_it_is_written_closed_and_pruned(claim, pod, over_port):
    def write():
        for _ in range(6):
            flood(claim, pod, 1, user="eve")
            for _ in range(30):
                claim.post(pod.own("checkpoint")).wait(120)
            flood(claim, pod, 1, verb="list")

    writer = threading.Thread(target=write)
    writer.start()
    gaps = []
    with read_port(claim.folder) as port:
        folder = remote_folder(port) if over_port else LocalFolder(claim.folder)
        while writer.is_alive():
            gaps.append(verify_store(folder, anchor=claim.store.status.anchor).gaps)
    assert len(gaps) > 3
    assert [gap.describe() for each in gaps for gap in each] == []
