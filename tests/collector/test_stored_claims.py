"""Log folders that releases have written. Never regenerate them."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from sidecar.cli.main import main
from tests.rig.store import HOUR, ChainedPod, Claim

STORED = Path(__file__).with_name("stored-claims")
ROTATED = "audit.log.2027-01-02T19-24-32.399"


@pytest.fixture(params=["gzipped", "plain"])
def old_lines(request, tmp_path):
    """Lays out what release 0.2.0 kept of two pods. One had stopped, and the other was idle."""
    (folder := tmp_path / "log").mkdir()
    rotated, current = (STORED / "release-0.2.0" / f"{name}.gz" for name in (ROTATED, "audit.log"))
    (folder / "audit.log").write_bytes(gzip.decompress(current.read_bytes()))
    if request.param == "plain":
        (folder / ROTATED).write_bytes(gzip.decompress(rotated.read_bytes()))
    else:
        shutil.copy(rotated, folder)
    return gzip.decompress(rotated.read_bytes() + current.read_bytes()).splitlines(keepends=True)


def test_a_claim_of_release_0_2_0_opens_whole_and_is_older_than_the_digests(old_lines, tmp_path, capsys):
    def run(*arguments):
        return main([*arguments, str(tmp_path / "log")]), capsys.readouterr().out

    before = run("show", "--all-stages", "-o", "json")
    assert run("verify", "--running")[0] == 0
    claim = Claim(tmp_path)
    for _ in range(3):  # one file is closed each time
        status, report = run("verify")
        assert (status, "older than the digests" in report) == (0, True)
        assert run("show", "--all-stages", "-o", "json") == before
        assert set(claim.start().store.recent_lines()) == set(old_lines)
        claim.wait()
    assert sorted(claim.wait(HOUR).lines()) == sorted(old_lines)
    report = json.loads(run("verify", "-o", "json")[1])
    assert (report["verdict"], report["events"], report["olderEvents"]) == ("whole", 0, 13)
    claim.files()[0].unlink()
    assert claim.verify().verdict == "altered"


def test_a_torn_line_of_release_0_2_0_is_kept(old_lines, tmp_path):
    with (tmp_path / "log" / "audit.log").open("ab") as file:
        file.write(old_lines[0][:99])
    claim = Claim(tmp_path).wait().wait()
    assert old_lines[0][:99] + b"\n" in claim.lines()
    assert claim.verify().verdict == "whole"


def test_a_damaged_file_of_release_0_2_0_is_reported_and_set_aside(tmp_path):
    (tmp_path / "log").mkdir()
    damaged = (STORED / "release-0.2.0" / f"{ROTATED}.gz").read_bytes()[:-2000]
    (tmp_path / "log" / f"{ROTATED}.gz").write_bytes(damaged)
    claim = Claim(tmp_path).wait()
    assert [gap.detail for gap in claim.verify().gaps] == [f"{ROTATED}.gz could not be read to its end"]
    assert (claim.folder / f".{ROTATED}.gz.damaged").read_bytes() == damaged
    assert claim.lines()


def test_a_rotated_file_that_turns_up_later_is_kept_but_not_proved(tmp_path):
    claim = Claim(tmp_path).wait(HOUR)
    shutil.copy(STORED / "release-0.2.0" / f"{ROTATED}.gz", claim.folder)
    assert claim.verify().verdict == "altered"
    assert {gap.kind for gap in claim.start().wait().verify().gaps} == {"unproved"}
    assert claim.lines()


def test_digests_of_version_1_verify_and_are_continued(tmp_path):
    folder = shutil.copytree(STORED / "digests-v1", tmp_path / "log")
    (tmp_path / "pki").mkdir()
    (tmp_path / "pki" / ".digest-key-v1-4").write_bytes(bytes(range(32)))  # made up for this folder
    claim = Claim(tmp_path)
    pod = ChainedPod(claim, "shop/server-2")
    claim.post(pod.start(), pod.own("stop")).wait()
    for each, events in (STORED / "digests-v1", 18), (folder, 20):
        report = claim.verify(folder=each)
        assert [(gap.kind, gap.pod, gap.events) for gap in report.gaps] == [("loss", "shop/server-1", 3)]
        assert (report.events, [expired.user for expired in report.expired]) == (events, ["eve"])
    assert len(claim.files("digests/0*")) == 4
