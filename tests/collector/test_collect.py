"""The collector as a process, over TLS."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sidecar.collector.batches import MAX_BATCH_BYTES
from sidecar.collector.logs import RecentLines
from tests.rig.client import Client, bearer, receive
from tests.rig.collector import Collector, event_list, ours, theirs
from tests.rig.pki import CLIENT_AUTH, Authority
from tests.rig.sinks import create, numbers
from tests.rig.waiting import wait_until
from tests.tls.unusual_chains import CASES


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    collector = Collector(tmp_path_factory.mktemp("collector")).start()
    yield collector
    collector.kill()
    assert collector.logged_bugs() == []


def test_lines_are_kept_as_they_came_and_once(collector):
    odd = ours(1).replace(b'"padding":""', b'"n": 1.10, "s":"\\u0041\\/"')
    before = collector.lines()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: collector.post(ours(0), odd, odd, theirs(0)), range(4))) == {200}
    assert collector.lines() == [*before, ours(0), odd]
    assert collector.kube_apiserver_log.read_bytes().count(theirs(0)) == 1


def test_another_event_under_a_known_id_is_no_repeat(collector):
    assert collector.post(ours(2)) == collector.post(ours(2, verb="delete")) == 200
    assert collector.lines()[-2:] == [ours(2), ours(2, verb="delete")]


def test_an_indented_list_in_chunks_becomes_lines(collector):
    body = json.dumps(json.loads(event_list([ours(3)])), indent=2).replace("\n", "\r\n").encode()
    with Client(collector.port, collector.credential) as client:
        client.connection.request("POST", "/any/path?timeout=30s", iter([body[:9], body[9:]]))
        assert receive(client.connection).status == 200
        assert client.request("POST", "/", event_list([])).status == 200
    assert collector.lines()[-1] == ours(3)


@pytest.mark.parametrize(
    "patch", [b'"\\ud800"', b'"\xff"', b"[" * 5000 + b"]" * 5000], ids=["half", "bytes", "deep"]
)
def test_a_patch_that_only_go_reads_does_not_spoil_kube_apiservers_batch(collector, patch):
    bystander = theirs(len(patch))
    odd = theirs(99).replace(b'"verb"', b'"requestObject":{"a":%b},"verb"' % patch)
    assert collector.post(odd, bystander) == 200
    *_, first, second = collector.kube_apiserver_log.read_bytes().splitlines(keepends=True)
    assert (b'"audit-99"' in first, second) == (True, bystander)


@pytest.mark.parametrize(
    ("method", "body", "status"),
    [
        ("POST", b"", 400),
        ("POST", ours(4), 400),
        ("POST", event_list([ours(4), b"{}"]), 400),
        ("POST", event_list([ours(4), b"7"]), 400),
        ("POST", event_list([ours(4)])[:-9], 400),
        ("PUT", event_list([ours(4)]), 405),
    ],
    ids=["empty", "bare event", "no event", "number", "cut", "PUT"],
)
def test_nothing_of_a_bad_batch_is_kept(collector, method, body, status):
    with Client(collector.port, collector.credential) as client:
        assert client.request(method, "/", body).status == status
    assert ours(4) not in collector.lines()


def test_a_batch_past_the_limit_is_refused_and_the_next_is_taken(collector):
    with Client(collector.port, collector.credential) as client:
        assert client.request("POST", "/", b" " * (MAX_BATCH_BYTES + 1)).status == 413
        assert client.request("POST", "/", event_list([])).status == 200


def test_nobody_else_can_write(collector, tmp_path):
    strangers = [
        Client(collector.port),
        Client(collector.port, headers=bearer("a-token")),
        Client(collector.port, Authority(tmp_path, "senders").issue("sender")),
        Client(collector.port, collector.ca.issue("sender", valid=(-20, -10))),
        Client(collector.port, collector.ca.serving()),
    ]
    for stranger in strangers:
        with stranger:
            assert stranger.request("POST", "/", event_list([ours(5, padding=1 << 20)])).status == 401
    assert 5 not in numbers(b"".join(collector.lines()))


def test_repeats_and_the_certificate_are_remembered_across_a_kill(start_collector):
    collector = start_collector("--audit-log-maxsize=1", "--audit-log-maxbackup=0")
    batch, certificate = (
        [ours(n, padding=10_000) for n in range(150)],
        (collector.pki_dir / "ca.crt").read_bytes(),
    )
    assert collector.post(*batch) == 200
    assert collector.post(ours(150)) == 200
    assert list(collector.log_path.parent.glob("*.zst"))
    collector.restart(signal.SIGKILL)
    assert collector.post(*batch, ours(150), ours(151)) == 200
    assert collector.metric("audit_sidecar_collector_events_total", result="stored") == 1
    assert (collector.pki_dir / "ca.crt").read_bytes() == certificate


def test_a_second_collector_leaves_the_first_ones_folder_alone(collector):
    second = subprocess.run(collector.process.args, env=collector.env, capture_output=True, text=True)
    assert (second.returncode, "in use by another collector" in second.stderr) == (2, True)


def test_recent_lines_forget_only_the_oldest():
    recent, lines = RecentLines(capacity=10), [b"%d\n" % n for n in range(25)]
    for line in lines:
        recent.add(line)
    assert [line for line in lines if line in recent] == lines[10:]


def test_held_events_are_joined_and_forwarded_after_a_kill(start_collector, receiver, forward):
    receiver.stop()
    collector = start_collector(forward, "--audit-webhook-truncate-enabled")
    assert collector.post(ours(0), theirs(0, caller="root"), ours(1, padding=200_000)) == 200
    collector.kill()
    receiver.start()
    collector.start()
    events = {each["auditID"]: each for each in receiver.wait_for(2)}
    assert events["audit-0"]["user"]["username"] == "root"
    assert "responseObject" not in events["audit-1"]
    assert collector.lines() == [ours(0), ours(1, padding=200_000)]
    wait_until(lambda: not list(collector.pki_dir.glob("spool/held-v1/*.jsonl")), "the held batches to go")


def test_with_no_log_stored_batches_and_new_ones_are_forwarded_by_the_exit(
    start_collector, receiver, forward, tmp_path
):
    shutil.copytree(Path(__file__).parent / "stored", tmp_path / "spool")
    collector = start_collector(
        forward, "--audit-log-path=", f"--audit-webhook-spool-dir={tmp_path / 'spool'}"
    )
    assert collector.post(ours(8)) == 200
    assert collector.stop() == 0
    assert sorted(numbers(receiver.events)) == [7, 8]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "events have nowhere to go"),
        (["--audit-log-path=-"], "give --pki-dir"),
        (["--audit-log-path=a.log"], "nobody may send"),
        (["--audit-log-path=kube-apiserver.log"], "must differ"),
        (["--audit-log-path=a.log", "--standby"], "keeps no log of its own"),
    ],
)
def test_flags_that_cannot_work_are_refused(tmp_path, flags, complaint):
    command = [sys.executable, "-m", "sidecar", "collect", *flags]
    result = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
    assert (result.returncode, complaint in result.stderr) == (2, True)


def test_after_sigterm_it_takes_the_last_events_of_a_pod_that_is_ending(start_collector, start_pod):
    collector = start_collector("--shutdown-delay-duration=100ms")
    pod = start_pod(f"--audit-webhook-config-file={collector.write_kubeconfig()}")
    subprocess.run([sys.executable, "-m", "sidecar", "drain", f"--pki-dir={pod.sidecar.pki_dir}"], check=True)
    wait_until(lambda: b'"verb":"stopping"' in b"".join(collector.lines()), "the pod's word")
    collector.signal(signal.SIGTERM)
    collector.wait_for_stderr("waiting for the last events")
    [reply] = create(pod, 1)
    assert (pod.sidecar.stop(), collector.process.wait(30)) == (0, 0)
    assert reply.audit_id.encode() in b"".join(collector.lines())


def test_stdout_takes_both_servers_events(start_collector):
    collector = start_collector("--audit-log-path=-")
    assert collector.post(ours(0), theirs(1)) == 200
    assert (collector.stop(), collector.stdout()) == (0, ours(0) + theirs(1))


def test_with_no_log_a_full_spool_refuses_events_and_loses_none(start_collector, receiver, forward):
    receiver.stop()
    collector = start_collector(forward, "--audit-log-path=", "--audit-webhook-spool-maxsize=1")
    assert collector.post(*(ours(number, padding=100_000) for number in range(20))) == 200
    wait_until(lambda: collector.post() == 503, "a refusal")
    receiver.start()
    assert numbers(receiver.wait_for(20)) == list(range(20))
    wait_until(lambda: collector.post() == 200, "room")


def test_a_sender_may_have_a_certificate_that_go_accepts_and_strict_der_does_not(start_collector, tmp_path):
    case = CASES["an explicit critical: FALSE"](CLIENT_AUTH)
    (ca_file := tmp_path / "senders.crt").write_bytes(case.bundle)
    collector = start_collector(f"--client-ca-file={ca_file}")
    collector.credential = case.credential(tmp_path)
    assert collector.post(ours(1)) == 200
