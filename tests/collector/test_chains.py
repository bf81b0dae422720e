"""What the collector finds in the chains that it is sent, as `verify` then reports it."""

import copy
import json
import random
from types import SimpleNamespace

import pytest

from sidecar.audit.annotations import LOST_EVENTS, REPLACED
from sidecar.audit.chain import digest, link_of
from sidecar.cli import log_source
from sidecar.cli.main import main
from sidecar.collector.chains import PATIENCE_SECONDS, ForeignChain
from sidecar.collector.logs import RecentLines
from sidecar.support.clock import whole_seconds
from sidecar.trail.digests import Sender
from tests.history.stores import read_port, remote_folder
from tests.rig.collector import ours
from tests.rig.store import DAY, HOUR, SENDER, ChainedPod, Claim


@pytest.fixture
def claim(tmp_path):
    return Claim(tmp_path).wait(HOUR)


@pytest.fixture
def pod(claim):
    return ChainedPod(claim)


def gaps(claim, **scope):
    return [(gap.kind, gap.pod, gap.events) for gap in claim.verify(**scope).gaps]


def three_runs(pod):
    """The first is stopped, the second killed, and the third stopped."""
    lines = [pod.start(), *pod.requests(3), pod.own("stop"), pod.start(), *pod.requests(3)]
    return [*lines, pod.start(), *pod.requests(3), pod.own("stop")]


def test_a_live_pod_is_whole_up_to_when_it_was_last_heard(claim, pod):
    claim.post(pod.start(), pod.request())
    for _ in range(40):
        claim.wait(120).post(pod.own("checkpoint"))
    report = claim.wait(100).verify()
    assert (report.verdict, report.until, report.pods) == ("whole", claim.now - 100, [pod.name])


def test_a_digest_names_each_sender_with_its_key_and_place(claim, pod):
    claim.post(start := pod.start(), *pod.requests(2)).wait(HOUR)
    (chain,) = json.loads(claim.files("digests/0*")[-1].read_bytes())["digest"]["chains"]
    assert (chain["sender"], chain["parts"][0]["last"]) == ({"name": SENDER.name}, [1, 3])
    assert chain["key"] == json.loads(start)["annotations"]["audit-sidecar/public-key"]


@pytest.mark.parametrize("seed", range(10))
def test_lines_in_any_order_with_repeats_and_kills_of_the_collector_end_whole(claim, pod, seed):
    lines, chance = three_runs(pod), random.Random(seed)
    lines += chance.sample(lines, 4)
    chance.shuffle(lines)
    for line in lines:
        if line not in RecentLines(claim.store.recent_lines()):
            claim.post(line)
        claim.start() if chance.random() < 0.3 else claim.wait(chance.choice([0, 5, 400]))
    assert gaps(claim.wait(DAY)) == []


@pytest.mark.parametrize("lost", range(14))
def test_any_line_that_never_arrives_is_found(claim, pod, lost):
    lines = three_runs(pod)
    claim.post(*lines[:lost], *lines[lost + 1 :])
    assert claim.wait().verify().until <= claim.now - 2
    kind, events = ("silence", 0) if lost == 13 else ("missing", 0 if lost in (5, 9) else 1)
    assert gaps(claim.wait(PATIENCE_SECONDS)) == [(kind, pod.name, events)]
    assert claim.store.status.gaps == claim.verify().gaps
    assert gaps(claim.wait(DAY).start().wait(40 * HOUR)) == [(kind, pod.name, events)]


def test_ten_minutes_without_the_collector_and_a_rollout_end_whole(claim, pod):
    claim.post(pod.start()).store.close()
    claim.now += 600
    newer = ChainedPod(claim, "shop/server-2")
    held = [*pod.requests(5), pod.own("stop"), newer.start(), *newer.requests(5)]
    claim.start().post(newer.request())
    assert (gaps(claim.wait(200)), claim.store.status.gaps) == ([], [])
    assert gaps(claim.post(*held, newer.own("stop")).wait(DAY)) == []


def test_a_pod_that_ended_while_the_collector_was_away_is_never_vouched_for(claim, pod):
    claim.post(pod.start(), *pod.requests(207)).store.close()
    heard = claim.now
    claim.now += 600
    assert claim.start().wait().verify().until == heard
    (gap,) = claim.wait(PATIENCE_SECONDS).verify().gaps
    assert (gap.kind, gap.pod, gap.start, gap.end) == ("silence", pod.name, heard, heard + 900)
    assert claim.start().verify().gaps == [gap]


def test_a_pod_whose_key_is_replaced_is_whole(claim, pod):
    claim.post(pod.start(), pod.own("stop"))
    pod.key = ChainedPod(claim).key
    assert gaps(claim.post(pod.start(), pod.own("stop")).wait(HOUR)) == []


def test_an_idle_pod_of_the_last_release_is_not_silent(claim):
    pod = ChainedPod(claim, names_key=False)
    pod.start()  # before the upgrade
    assert gaps(claim.post(pod.request(), pod.own("checkpoint")).wait(DAY)) == []
    assert gaps(claim.post(pod.request()).wait(HOUR)) == [("silence", pod.name, 0)]


def test_a_chain_may_have_begun_before_the_store(tmp_path):
    claim = Claim(tmp_path)
    pod = ChainedPod(claim)
    pod.start()
    assert gaps(claim.post(pod.request(), pod.own("stop")).wait(DAY)) == []


def test_a_line_that_was_changed_on_its_way_is_altered(claim, pod):
    claim.post(pod.start(), pod.request().replace(b'"ana"', b'"bob"'), pod.own("stop"))
    assert gaps(claim.wait()) == [("altered", pod.name, 1)]


def test_a_seal_by_another_key_is_altered(claim, pod):
    claim.post(pod.start())
    pod.key = ChainedPod(claim).key
    assert gaps(claim.post(pod.own("stop")).wait()) == [("altered", pod.name, 1)]


@pytest.mark.parametrize("end", ["another forged checkpoint", "a true one", "a repeat", "nothing"])
def test_a_forged_checkpoint_is_found_whatever_ends_its_batch(claim, pod, end):
    claim.post(start := pod.start())
    forger = copy.copy(pod)
    forger.key = ChainedPod(claim).key
    lines = [forger.own("checkpoint")]
    pod.request()
    ends = {"another forged checkpoint": [forger.own("checkpoint")], "a true one": [pod.own("checkpoint")]}
    lines += (ends | {"a repeat": [start], "nothing": []})[end]
    assert claim.post(*lines).wait().verify().verdict == "altered"


def test_lines_in_no_chain_are_not_proved(claim):
    assert gaps(claim.post(ours(0), ours(1)).wait()) == [("unproved", "", 2)]


def test_a_chain_belongs_to_its_first_sender_and_pod(claim, pod):
    claim.post(pod.start(), sender=Sender(SENDER.name, pod.name)).wait().start()
    line = pod.request()
    with pytest.raises(ForeignChain):
        claim.post(line, sender=Sender("system:serviceaccount:other:server"))
    for sender in SENDER, Sender(SENDER.name, "shop/server-2"):
        with pytest.raises(ForeignChain):
            claim.post(line.replace(b"server-1", b"server-2"), sender=sender)
    assert len(claim.lines()) == 1


def test_a_host_that_is_renamed_goes_on_with_its_chain(claim, pod):
    claim.post(pod.start(), pod.own("stop"), sender=Sender("host"))
    pod.name = "renamed"
    assert (
        gaps(claim.post(pod.start(), pod.own("stop"), sender=Sender("host")).wait(), pods=["renamed"]) == []
    )


@pytest.mark.parametrize("place", [1, 3, 4, 5, 9])
def test_a_line_at_a_place_that_is_used_is_never_whole(claim, pod, place):
    """The fifth place is after the end of a run that was killed."""
    claim.post(pod.start(), *pod.requests(min(place, 4) - 1))
    forger = copy.copy(pod)
    claim.post(*pod.requests(4 - min(place, 4)), pod.start(), pod.own("stop"))
    forged = forger.requests(max(place - 3, 1), user="eve")[-1]
    assert gaps(claim.post(forged).wait()) == [("unproved", pod.name, 1)]
    assert gaps(claim.start().wait(DAY).wait(DAY)) == [("unproved", pod.name, 1)]


def test_a_repeat_of_the_last_lines_is_whole_however_late_and_in_whatever_batches(claim, pod):
    lines = [pod.start(), *pod.requests(5)]
    claim.post(*lines).wait(HOUR).post(lines[2]).wait().start().post(*lines[3:5])
    assert gaps(claim.post(lines[5], pod.own("stop")).wait(DAY)) == []


def test_a_repeat_does_not_cover_up_a_changed_line(claim, pod):
    lines = [pod.start(), *pod.requests(3), pod.own("stop")]
    claim.post(*lines).post(lines[1].replace(b'"ana"', b'"eve"'), *lines[2:])
    assert gaps(claim.wait()) == [("unproved", pod.name, 1)]


@pytest.mark.parametrize("sent_smaller", [True, False])
def test_a_refused_line_leaves_no_hole(claim, pod, sent_smaller):
    start, large, after = pod.start(), pod.request(padding=9), pod.request()
    smaller = [large.replace(b'"padding"', b'"p"')] * sent_smaller
    notice = pod.own("loss", {REPLACED: f"{link_of(large)}/{digest(large)}/{''.join(map(digest, smaller))}"})
    assert gaps(claim.post(start, *smaller, after, notice, pod.own("stop")).wait(HOUR)) == []


def test_a_sender_cannot_swell_the_digests(claim, pod):
    lines = [pod.start(), *pod.requests(4000)]
    claim.post(*lines[::2]).wait(HOUR)
    assert claim.files("digests/0*")[-1].stat().st_size < 20_000
    assert sum(events for _, _, events in gaps(claim)) == 2000


def test_a_sender_of_endless_new_chains_does_not_push_out_the_chains_of_others(claim, pod):
    claim.post(pod.start())
    for name in ["shop/one"] * 100 + [f"shop/{number}" for number in range(2100)]:
        line = ChainedPod(claim, name).request()
        claim.post(line, sender=Sender("eve"))
    claim.post(pod.own("stop")).wait(HOUR)
    assert len(json.loads(claim.files("digests/0*")[-1].read_bytes())["digest"]["chains"]) == 2000
    assert [gap for gap in gaps(claim) if gap[1] == pod.name] == []


def test_a_cluster_is_held_against_its_published_anchor(claim, tmp_path, monkeypatch, capsys):
    published = {}
    with read_port(claim.folder) as port:
        collector = SimpleNamespace(log=remote_folder(port), published=lambda: published)
        monkeypatch.setattr(log_source, "collector_of", lambda args: collector)
        assert main(["verify", "--cluster"]) == 2
        for store, status in (claim.store, 0), (Claim(tmp_path / "another").store, 1):
            published["anchor"] = str(store.status.anchor)
            assert main(["verify", "--cluster"]) == status
    assert "the digests were made anew" in capsys.readouterr().out


def test_the_command_says_which_when_and_how_many_and_judges_a_part(claim, pod, capsys):
    def verify(*flags):
        return main(["verify", str(claim.folder), *flags]), capsys.readouterr().out

    other, began = ChainedPod(claim, "shop/server-2"), claim.now
    claim.post(pod.start(), other.start(), other.own("stop")).wait(60)
    claim.post(pod.own("loss", {LOST_EVENTS: "719"}, "719 event(s) lost: the spool is full"), pod.own("stop"))
    claim.wait(HOUR)
    status, text = verify()
    assert (status, text.splitlines()) == (
        1,
        [
            f"{whole_seconds(began)} to {whole_seconds(began + 60)}:"
            " pod shop/server-1: 719 events lost: the spool is full",
            f"The trail is incomplete from {whole_seconds(began - HOUR)} to {whole_seconds(claim.now)}"
            " (5 events of 2 pods).",
            f"Anchor: {claim.store.status.anchor}",
        ],
    )
    report = json.loads(verify("-o", "json")[1])
    assert (report["verdict"], report["gaps"][0]["events"]) == ("incomplete", 719)
    for flag in (
        f"--since={whole_seconds(began + 61)}",
        f"--until={whole_seconds(began - 1)}",
        "--pod=server-2",
    ):
        assert verify(flag)[0] == 0
    assert "(2 events of 1 pod)" in verify("--pod=server-2")[1]
    assert "(3 events of" in verify(f"--until={whole_seconds(began + 1)}")[1]
    assert "has no pod server-3" in verify("--pod=server-3")[1]
    assert "the newest digest is older than that" in verify("--pod=server-2", "--until=1h")[1]
    assert "not proved yet" in verify(f"--since={whole_seconds(claim.now + 1)}")[1]
    assert "the proof begins at" in verify("--until=2020-01-01")[1]
    assert verify("--pod=server-2", f"--anchor={claim.store.status.anchor}")[0] == 0
    assert "is altered" in verify(f"--anchor={'A' * 43}=")[1]
