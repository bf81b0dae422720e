import gzip
import hashlib
import json
import random
import re
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.audit.event_line import encode_line
from sidecar.cli.main import main
from sidecar.support.clock import now
from tests.rig.sinks import event, no_room_past
from tests.rig.store import ChainedPod
from tests.rig.trail import TrailPod, write_trail

STORED = Path(__file__).with_name("stored-trail")


@pytest.fixture
def pod(rig):
    return TrailPod(rig)


@pytest.fixture
def verify(pod, tmp_path, capsys):
    """Verifies these lines, or else the pod's log. Gives the exit status and the report."""

    def verify(*flags, lines=None, key=True):
        log = pod.log.parent
        if lines is not None:
            (log := tmp_path / "copy.log").write_bytes(b"".join(lines))
        status = main(["verify", *[f"--key={pod.public_key}"] * key, *map(str, flags), str(log)])
        return status, capsys.readouterr().out

    return verify


def events(first, count, padding=0):
    return [event(number, padding) for number in range(first, first + count)]


@pytest.fixture
def three_runs(pod):
    """Lines 1 to 5 end in a stop, 6 to 9 in a kill, and 10 to 14 in a stop."""
    pod.start().record(*events(0, 3)).stop()
    pod.start().record(*events(3, 3)).kill()
    return pod.start(policy="f" * 64).record(*events(6, 3)).stop().lines()


def rebuilt(lines):
    """The lines with the links and digests that a forger without the key could give them."""
    forged = lines[:1]
    for line in lines[1:]:
        line = line[:-68] + hashlib.sha256(forged[-1]).hexdigest().encode() + line[-4:]
        if seal := re.search(rb',"audit-sidecar/seal":"\w+:(\w+):[^"]*"', line):
            line = line.replace(seal[1], hashlib.sha256(line.replace(seal[0], b"")).hexdigest().encode())
        forged.append(line)
    return forged


def test_a_whole_trail_gets_one_line(three_runs, verify):
    status, report = verify()
    assert status == 0
    assert re.fullmatch(r"The trail is whole from \S+Z to \S+Z \(14 events of 1 pod\)\.\n", report)


def test_a_trail_in_the_first_format_passes(capsys):
    """Two runs, of which the first was killed. Never regenerate these files."""
    assert main(["verify", f"--key={STORED}/public.pem", f"{STORED}/audit.log"]) == 0
    assert "(6 events of 1 pod)" in capsys.readouterr().out


@pytest.mark.parametrize("key", [True, False])
def test_removing_any_lines_but_the_first_ones_or_the_last_runs_fails(three_runs, verify, key):
    for start in range(1, 14):
        for end in range(start + 1, 15):
            status, _ = verify(lines=three_runs[:start] + three_runs[end:], key=key)
            assert status == (0 if (start, end) == (5, 14) else 1), (start, end)


@pytest.mark.parametrize("key", [True, False])
def test_a_change_in_any_line_fails_and_is_placed(three_runs, verify, key):
    for index, line in enumerate(three_runs):
        changed = line.replace(b'"username":"', b'"username":"x')
        status, report = verify(lines=[*three_runs[:index], changed, *three_runs[index + 1 :]], key=key)
        assert status == 1
        assert "The trail is altered" in report
        assert set(re.findall(r"(?:altered:|at|end with) \S+:(\d+)(?: is not|$)", report, re.M)) == {
            str(index + 1)
        }


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_byte_can_be_changed(three_runs, verify, data):
    text = bytearray(b"".join(three_runs))
    at = data.draw(st.integers(len(three_runs[0]), len(text) - 2))
    text[at] = data.draw(st.sampled_from([each for each in b'0aA"{},: \\' if each != text[at]]))
    # Only the spacing between events is not part of the trail.
    assert verify(lines=[text])[0] == 1 or (text[at] in b" ," and b"".join(three_runs)[at] == ord("\n"))


@pytest.mark.parametrize(
    ("forge", "fault"),
    [
        (lambda lines: encode_line(event(99)), "1 event not proved: from .*:15 on they are in no chain"),
        (lambda lines: lines[2].replace(b"ana", b"eve"), "has two different events"),
        (
            lambda lines: lines[8].replace(b":2:4:", b":2:5:"),
            "says that the run before did not end with",
        ),
        (lambda lines: lines[12].replace(b":3:4:", b":3:6:"), "stands after the sidecar's stop"),
        (lambda lines: lines[2].replace(b"-log:", b"-other:"), "ended unheard"),
        (lambda lines: b"not an event\n", "could not be read"),
    ],
)
def test_an_inserted_line_fails(three_runs, verify, forge, fault):
    status, report = verify(lines=[*three_runs, forge(three_runs)])
    assert status == 1
    assert re.search(fault, report)


def test_what_is_missing_is_counted(three_runs, verify):
    assert re.search(
        "2 events missing: between .*:1 and .*:2\n", verify(lines=three_runs[:1] + three_runs[3:])[1]
    )
    assert "pod shop-1: 2 events missing" in verify(lines=three_runs[:7] + three_runs[9:])[1]
    assert "pod shop-1: events missing" in verify(lines=three_runs[:5] + three_runs[9:])[1]


def test_only_the_key_tells_a_chain_that_was_signed_anew(rig, pod, verify):
    forged = TrailPod(rig, "forger").start().record(*events(0, 3)).stop().lines()
    status, report = verify(lines=forged, key=False)
    assert (status, "A forger could have rebuilt it" in report) == (0, True)
    assert verify(lines=forged)[0] == 1


@pytest.mark.parametrize("key", [True, False])
def test_a_rebuilt_chain_is_altered(pod, verify, key):
    lines = pod.start().record(*events(0, 3)).stop().lines()
    forged = rebuilt([line.replace(b"ana", b"eve") for line in lines])
    status, report = verify(lines=forged, key=key)
    assert (status, "is not valid" in report, "The trail is altered" in report) == (1, True, True)


def test_a_seal_of_the_last_release_must_at_least_be_a_signature(verify):
    lines = (STORED / "audit.log").read_bytes().splitlines(keepends=True)[3:]
    assert verify(lines=lines, key=False)[0] == 0
    forged = rebuilt([re.sub(rb"[\w+/]{86}==", b"not-a-signature", line) for line in lines])
    assert "The trail is altered" in verify(lines=forged, key=False)[1]


def test_another_key_fails_and_both_keys_pass(rig, pod, verify):
    other = TrailPod(rig, "shop-2").start().stop()
    lines = pod.start().stop().lines() + other.lines()
    status, report = verify(lines=lines)
    assert (status, f"signed with key {other.key.id}" in report) == (1, True)
    assert verify(f"--key={other.public_key}", lines=lines)[0] == verify("--pod=shop-1", lines=lines)[0] == 0


def test_a_key_that_was_added_vouches_for_the_runs_before_it(rig, pod, verify):
    added, pod.key = pod.key, TrailPod(rig, "other").key
    pod.start().record(event(0)).stop()
    pod.key = added
    assert verify()[0] == 1
    pod.start().stop()
    assert verify()[0] == 0


def test_a_run_without_an_end_passes_only_if_it_is_said_to_be_running(pod, verify):
    pod.start().record(*(event(number, stage_timestamp=now()) for number in range(3)))
    assert verify()[0] == verify("--running-pod=shop-2")[0] == 1
    assert verify("--running-pod=shop-1")[0] == 0
    status, report = verify("--running")
    assert (status, "does not vouch for 3 events after the newest signature" in report) == (0, True)
    pod.rig.skip(10)
    pod.rig.run_until(lambda: len(pod.lines()) == 5)
    assert json.loads(verify("--running", "-ojson")[1])["laterEvents"] == 0


class TestRunningExcusesNoForgery:
    """The pod began ten minutes ago, has been restarted once, and signed its log a moment ago."""

    @pytest.fixture
    def lines(self, pod):
        clock = SimpleNamespace(now=time.time() - 600)
        self.chained = chained = ChainedPod(clock)
        chained.key = pod.key
        lines = []
        for _ in range(2):
            lines.append(chained.start())
            for _ in range(3):
                clock.now += 99
                lines += [chained.request(), chained.own("checkpoint")]
        return lines

    def test_the_honest_log_is_whole(self, lines, verify):
        assert verify("--running", lines=lines)[0] == 0

    def test_a_write_after_a_signed_stop(self, lines, verify):
        status, report = verify("--running", lines=[*lines, self.chained.own("stop"), self.chained.request()])
        assert (status, "The trail is altered" in report) == (1, True)

    @pytest.mark.parametrize("kept", [1, 3, 5])
    def test_checkpoints_dropped_a_user_changed_and_the_chain_ended_early(self, lines, verify, kept):
        run = lines[7:]
        early = json.loads(run[kept - 1])["stageTimestamp"].encode()
        forged = re.sub(rb'(?<=Timestamp":")[^"]+', early, run[kept].replace(b"ana", b"eve"))
        assert verify("--running", lines=[*lines[: 7 + kept], forged])[0] == 1

    def test_a_whole_run_cut_off(self, lines, verify):
        status, report = verify("--running", lines=lines[:7])
        assert (status, "ended unheard" in report) == (1, True)
        assert verify("--running", "--until=6m", lines=lines[:7])[0] == 0

    def test_a_cut_that_idleness_could_explain_moves_the_end_of_the_proof(self, lines, verify):
        report = json.loads(verify("--running", "-ojson", lines=lines[:-2])[1])
        assert report["until"][:19] == json.loads(lines[-3])["stageTimestamp"][:19]

    def test_a_log_without_any_signature(self, lines, verify):
        assert verify("--running", lines=[self.chained.request()])[0] == 1

    def test_a_pods_head_removed_while_an_older_pod_remains(self, pod, lines, verify):
        older = ChainedPod(SimpleNamespace(now=time.time() - 700), "shop/older")
        older.key = pod.key
        others = [older.start(), older.own("stop")]
        assert verify("--running", lines=others + lines)[0] == verify("--running", lines=lines[3:])[0] == 0
        assert "3 events missing" in verify("--running", lines=others + lines[3:])[1]
        assert "3 events missing" in verify("--running", "--since=1h", lines=lines[3:])[1]
        assert "has no pod server-1" in verify("--pod=server-1", lines=others)[1]

    def test_a_pod_cut_down_to_its_stop(self, lines, verify):
        assert verify(lines=[self.chained.own("stop")])[0] == 1


def test_rotated_and_gzipped_files_pass_in_any_order(pod, verify):
    pod.start("--audit-log-maxsize=1").record(*events(0, 30, padding=100_000)).stop()
    oldest, middle = sorted(pod.log.parent.glob("audit.log.*"))
    Path(f"{oldest}.gz").write_bytes(gzip.compress(oldest.read_bytes()))
    oldest.unlink()
    assert verify()[0] == 0
    middle.unlink()
    assert "10 events missing" in verify()[1]


def test_pods_mixed_and_redelivered_pass(rig, pod, three_runs, verify):
    lines = three_runs + TrailPod(rig, "shop-2", pod.key).start().record(*events(0, 5)).stop().lines()
    lines += lines[3:17]
    random.Random(1).shuffle(lines)
    status, report = verify(lines=lines)
    assert (status, "(21 events of 2 pods)" in report) == (0, True)


def test_a_copy_saved_with_crlf_and_a_byte_order_mark_passes(three_runs, verify):
    assert verify(lines=[b"\xef\xbb\xbf", *(line[:-1] + b"\r\n" for line in three_runs), b"\r\n"])[0] == 0


@pytest.mark.parametrize("options", [{}, {"sort_keys": True, "separators": (",", ":")}])
def test_a_reencoded_copy_is_checked_for_gaps_only(three_runs, verify, options):
    lines = [json.dumps(json.loads(line), **options).encode() + b"\n" for line in three_runs]
    status, report = verify(lines=lines)
    assert (status, "re-encoded, so only gaps can be found" in report) == (1, True)
    assert verify("--gaps-only", lines=lines)[0] == 0
    for index in 2, 8, 13:
        assert verify("--gaps-only", lines=lines[:index] + lines[index + 1 :])[0] == 1


def test_a_log_of_the_first_release_is_reported_as_unchained(verify):
    status, report = verify(lines=map(encode_line, events(0, 3)))
    assert (status, "3 events not proved" in report) == (1, True)


def test_an_empty_log_proves_nothing(verify):
    assert verify(lines=[])[0] == 1


@pytest.mark.parametrize("room", [0, 1, 5, 300])
def test_a_full_disk_leaves_a_trail_that_lists_only_its_loss(pod, verify, room):
    pod.start().record(*events(0, 3, padding=100_000))
    with no_room_past(pod.log.stat().st_size + room):
        pod.record(*events(3, 4))
        pod.rig.skip(5)
    pod.record(event(7)).stop()
    status, report = verify()
    assert status == 1
    assert re.match(
        r".*: pod shop-1: 4 events lost: the log: File too large\nThe trail is incomplete", report
    )


def test_a_loss_outlives_a_kill(pod, verify):
    pod.start().record(*events(0, 3, padding=100_000))
    with no_room_past(pod.log.stat().st_size):
        pod.record(*events(3, 4))
    pod.kill().start().stop()
    status, report = verify()
    assert (status, "4 events lost" in report) == (1, True)


def test_each_backend_has_a_sound_chain_whatever_form_it_got(pod, verify, receiver, tmp_path):
    def answer(post):
        if len(post.body) > 50_000 or b'"audit-2"' in post.body:
            return 413
        received.append(post.body + b"\n")
        return 200

    received, receiver.answer = [], answer
    webhook = f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}"
    pod.start(webhook, "--audit-log-truncate-enabled", "--audit-log-truncate-max-event-size=2000")
    pod.record(event(0, 1500), event(1, 60_000), event(2), event(3))
    pod.rig.run_until(lambda: len(receiver.events) == 3)
    pod.stop()
    assert max(len(line) for line in pod.lines()) <= 2000
    gaps = json.loads(verify("-ojson", lines=received + pod.lines())[1])["gaps"]
    assert {(gap["kind"], gap["events"], gap["detail"]) for gap in gaps} == {
        ("loss", 1, "the webhook: the receiver refused it in every form")
    }
    forged = [post.replace(b'"audit-1"', b'"audit-9"') for post in received]
    assert "The trail is altered" in verify(lines=forged)[1]


def test_a_key_that_is_not_a_public_one_is_refused(pod, tmp_path, capsys):
    private = shutil.copy(pod.directory / "pki" / "audit-key-v1.pem", tmp_path)
    assert main(["verify", f"--key={private}", str(tmp_path)]) == 2
    assert "is not an Ed25519 public key" in capsys.readouterr().err


def test_text_from_a_log_cannot_act_on_the_terminal(three_runs, verify):
    assert "\x1b" not in verify(lines=[line.replace(b"shop-1", rb"\u001b[2J") for line in three_runs])[1]


def test_a_long_run_passes(tmp_path):
    pod = write_trail(tmp_path, map(event, range(3000)))
    assert main(["verify", f"--key={pod.public_key}", str(pod.log)]) == 0
