import gzip
import hashlib
import json
import random
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sidecar.audit.event_line import encode_line
from sidecar.cli.main import main
from tests.rig.sinks import event, no_room_past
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


def test_a_whole_trail_passes_and_its_history_is_told(three_runs, verify):
    status, report = verify()
    assert status == 0
    assert re.sub(r"\S+Z  |[\d.,]+ s |/\S+/", "", report).splitlines() == [
        "pod shop-1, log: 14 events in 3 runs",
        "  begins at audit.log:1, with the pod's first start",
        "  the sidecar stopped",
        "  pause of after a stop",
        "  pause of after a kill or a crash",
        "  policy changed from built-in to ffffffffffff",
        "  the sidecar stopped",
        "",
        "The trail of 14 events is whole, and its signatures are valid.",
    ]


def test_a_trail_in_the_first_format_passes(capsys):
    """Two runs, of which the first was killed. Never regenerate these files."""
    assert main(["verify", f"--key={STORED}/public.pem", f"{STORED}/audit.log"]) == 0
    assert "in 2 runs" in capsys.readouterr().out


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
        assert set(re.findall(r"FAULT \S+:(\d+)", report)) == {str(index + 1)}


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
        (lambda lines: encode_line(event(99)), "1 unchained event"),
        (lambda lines: lines[2].replace(b"ana", b"eve"), "inserted or changed"),
        (
            lambda lines: lines[8].replace(b":2:4:", b":2:5:"),
            "the next run .* says that this one ended otherwise",
        ),
        (lambda lines: lines[12].replace(b":3:4:", b":3:6:"), "the run has no end"),
        (lambda lines: lines[2].replace(b"-log:", b"-other:"), "the run has no end"),
        (lambda lines: b"not an event\n", "could not be read"),
    ],
)
def test_an_inserted_line_fails(three_runs, verify, forge, fault):
    status, report = verify(lines=[*three_runs, forge(three_runs)])
    assert status == 1
    assert re.search(fault, report)


def test_what_is_missing_is_counted(three_runs, verify):
    assert "copy.log:2: 2 events missing before" in verify(lines=three_runs[:1] + three_runs[3:])[1]
    assert "copy.log:7: 2 events cut off after" in verify(lines=three_runs[:7] + three_runs[9:])[1]
    assert "a whole run is missing" in verify(lines=three_runs[:5] + three_runs[9:])[1]
    assert "begins at" in (report := verify(lines=three_runs[7:])[1])
    assert "after 2 earlier events" in report


def test_only_the_key_tells_a_rebuilt_chain(pod, verify):
    lines = pod.start().record(*events(0, 3)).stop().lines()
    forged = rebuilt([line.replace(b"ana", b"eve") for line in lines])
    status, report = verify(lines=forged, key=False)
    assert (status, "a forger could have rebuilt it" in report) == (0, True)
    status, report = verify(lines=forged)
    assert (status, "the signature is not valid" in report) == (1, True)


def test_another_key_fails_and_both_keys_pass(rig, pod, verify):
    other = TrailPod(rig, "shop-2").start().stop()
    lines = pod.start().stop().lines() + other.lines()
    status, report = verify(lines=lines)
    assert (status, f"signed with key {other.key.id}" in report) == (1, True)
    assert verify(f"--key={other.public_key}", lines=lines)[0] == 0


def test_a_run_without_an_end_passes_only_if_it_is_said_to_be_running(pod, verify):
    pod.start().record(*events(0, 3))
    assert verify()[0] == verify("--running-pod=shop-2")[0] == 1
    assert verify("--running-pod=shop-1")[0] == 0
    status, report = verify("--running")
    assert (status, "3 events after its last checkpoint" in report) == (0, True)
    pod.rig.skip(10)
    pod.rig.run_until(lambda: len(pod.lines()) == 5)
    assert "0 events after its last checkpoint" in verify("--running")[1]


def test_a_restart_of_the_node_is_explained_with_a_way_to_go_on(pod, verify):
    pod.start().record(*events(0, 3)).kill()
    shutil.rmtree(pod.directory / "pki")
    pod.start().record(*events(3, 3)).stop()
    status, report = verify()
    assert (status, report.count("FAULT")) == (1, 1)
    assert re.search("its node has restarted.*give --running-pod=shop-1 ", report)
    status, report = verify("--running-pod=shop-1")
    assert (status, "broken off, with 3 events after its last checkpoint" in report) == (0, True)


def test_running_does_not_excuse_a_trail_without_checkpoints(pod, verify):
    pod.start().record(event(0), event(1, stage_timestamp="2026-03-04T06:00:00.000000Z"))
    assert "no checkpoint covers the last 2 events" in verify("--running")[1]
    assert verify("--running", lines=pod.lines()[1:2])[0] == 1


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
    assert (status, "The trail of 21 events is whole" in report) == (0, True)


def test_a_copy_saved_with_crlf_and_a_byte_order_mark_passes(three_runs, verify):
    assert verify(lines=[b"\xef\xbb\xbf", *(line[:-1] + b"\r\n" for line in three_runs), b"\r\n"])[0] == 0


@pytest.mark.parametrize("options", [{}, {"sort_keys": True, "separators": (",", ":")}])
def test_a_reencoded_copy_is_checked_for_gaps_only(three_runs, verify, options):
    lines = [json.dumps(json.loads(line), **options).encode() + b"\n" for line in three_runs]
    status, report = verify(lines=lines)
    assert (status, "re-encoded, so no more could be checked" in report) == (1, True)
    assert verify("--gaps-only", lines=lines)[0] == 0
    for index in 2, 8, 13:
        assert verify("--gaps-only", lines=lines[:index] + lines[index + 1 :])[0] == 1


def test_a_log_of_the_first_release_is_reported_as_unchained(verify):
    status, report = verify(lines=map(encode_line, events(0, 3)))
    assert (status, "copy.log:1: 3 unchained events" in report) == (1, True)


def test_an_empty_log_proves_nothing(verify):
    assert verify(lines=[])[0] == 1


@pytest.mark.parametrize("room", [0, 1, 5, 300])
def test_a_full_disk_leaves_a_whole_trail_that_lists_its_loss(pod, verify, room):
    pod.start().record(*events(0, 3, padding=100_000))
    with no_room_past(pod.log.stat().st_size + room):
        pod.record(*events(3, 4))
        pod.rig.skip(5)
    pod.record(event(7)).stop()
    status, report = verify()
    assert (status, "4 event(s) lost: the log: File too large" in report) == (0, True)


def test_a_loss_outlives_a_kill(pod, verify):
    pod.start().record(*events(0, 3, padding=100_000))
    with no_room_past(pod.log.stat().st_size):
        pod.record(*events(3, 4))
    pod.kill().start().stop()
    status, report = verify()
    assert (status, "4 event(s) lost" in report) == (0, True)


def test_each_backend_has_a_whole_trail_whatever_form_it_got(pod, verify, receiver, tmp_path):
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
    status, report = verify(lines=received + pod.lines())
    assert status == 0
    assert "2 event(s) refused by the receiver" in report
    assert "1 event(s) lost: the webhook: the receiver refused it in every form" in report
    assert verify(lines=[post.replace(b'"audit-1"', b'"audit-9"') for post in received])[0] == 1


def test_a_key_that_is_not_a_public_one_is_refused(pod, tmp_path, capsys):
    private = shutil.copy(pod.directory / "pki" / "audit-key-v1.pem", tmp_path)
    assert main(["verify", f"--key={private}", str(tmp_path)]) == 2
    assert "is not an Ed25519 public key" in capsys.readouterr().err


def test_text_from_a_log_cannot_act_on_the_terminal(three_runs, verify):
    assert "\x1b" not in verify(lines=[line.replace(b"shop-1", rb"\u001b[2J") for line in three_runs])[1]


def test_a_long_run_passes(tmp_path):
    pod = write_trail(tmp_path, map(event, range(3000)))
    assert main(["verify", f"--key={pod.public_key}", str(pod.log)]) == 0
