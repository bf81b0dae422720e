"""A real sidecar under load while its disk, its readers, its receiver and the process itself fail."""

import contextlib
import http.client
import json
import os
import random
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sidecar.audit.annotations import EVENT_ID, INCOMPLETE
from sidecar.audit.key import load_audit_key
from sidecar.cli.main import main
from tests.rig.audit_log import of_requests
from tests.rig.programs import program
from tests.rig.receiver import HANG
from tests.rig.server import FLUNDERS, default_handler, flunder
from tests.rig.sidecar import Pod
from tests.rig.sinks import FINAL_EVENTS, create, documented, log_lines
from tests.rig.trail import write_public_key
from tests.rig.waiting import wait_until

MIB = 1 << 20


@pytest.fixture
def webhook(receiver, tmp_path):
    return [
        f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}",
        f"--audit-webhook-spool-dir={tmp_path}/spool",
    ]


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 2 MiB, half taken by `ballast`, mounted in a namespace of its own."""
    (mount_point := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m disk "$0" && echo mounted && exec cat'
    command = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("user namespaces are not allowed here")
        disk = Path(f"/proc/{holder.pid}/root{mount_point}")
        (disk / "ballast").write_bytes(bytes(MIB))
        yield disk


@pytest.fixture
def unread_stdout(tmp_path):
    """Starts a pod that logs to stdout, and gives it with the pipe's other end."""
    os.mkfifo(tmp_path / "stdout")
    fd = os.open(tmp_path / "stdout", os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    with open(fd, "rb") as reader, contextlib.ExitStack() as stack:

        def start(*flags):
            pod = Pod(tmp_path, "--audit-log-path=-", *flags, policy=FINAL_EVENTS)
            stack.callback(pod.close)
            return pod.start(), reader

        yield start


def parse(lines):
    """The events among the lines, leaving out what a crash or a full disk has torn."""
    events = []
    for line in lines:
        with contextlib.suppress(ValueError):
            events.append(json.loads(line))
    return of_requests(events)


def event_ids(events):
    return [each["annotations"][EVENT_ID] for each in events]


def audit_ids(events):
    return [each["auditID"] for each in events]


def succeeded(replies):
    assert {reply.status for reply in replies} == {201}
    return [reply.audit_id for reply in replies]


def lost(pod, plugin):
    return pod.sidecar.metric("apiserver_audit_error_total", plugin=plugin)


def wait_until_delivered(pod):
    wait_until(lambda: pod.sidecar.metric("audit_sidecar_spool_events") == 0, "an empty spool", timeout=120)


def resident_bytes(pod):
    return 1024 * int(
        re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pod.sidecar.process.pid}/status").read_text())[1]
    )


def assert_only_recorded_writes_got_through(pod, replies, events):
    accepted = [reply.audit_id for reply in replies if reply.status == 201]
    refused = [reply for reply in replies if reply.status != 201]
    assert accepted
    assert {reply.status for reply in refused} == {500}
    assert [request.values("Audit-ID")[0] for request in pod.server.requests] == accepted
    assert set(accepted) <= {each["auditID"] for each in events if each["stage"] == "RequestReceived"}
    assert pod.sidecar.metric("apiserver_audit_requests_rejected_total") == len(refused)


@pytest.mark.slow
def test_100_000_events_outlast_an_outage_in_order_and_in_flat_memory(start_pod, receiver, webhook):
    receiver.stop()
    pod = start_pod(*webhook, "--audit-log-maxsize=0", policy="Metadata")  # two events a request
    answered = succeeded(create(pod, 5_000))
    early = resident_bytes(pod)
    answered += succeeded(create(pod, 45_000))
    assert resident_bytes(pod) - early < 12 * MIB < pod.sidecar.metric("audit_sidecar_spool_bytes") / 4
    assert pod.sidecar.metric("audit_sidecar_spool_events") > 100_000
    receiver.start()
    wait_until_delivered(pod)
    assert audit_ids(receiver.events) == [each for each in answered for _ in range(2)]
    assert event_ids(receiver.events) == event_ids(pod.sidecar.events())
    assert len(set(event_ids(receiver.events))) == 100_000
    assert lost(pod, "webhook") == 0


@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kill_9_under_load_leaves_one_event_for_each_write(start_pod, receiver, webhook, tmp_path, rounds):
    pod = start_pod(*webhook, "--audit-log-maxsize=1", "--audit-log-maxbackup=0")
    chance, answered = random.Random(9), []

    def write_until_killed(padding):
        client = pod.aggregator()
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                answered.append(client.request("POST", FLUNDERS, flunder(spec={"reference": "x" * padding})))

    for number in range(rounds):
        receiver.answer = (lambda post: 503) if number % 3 == 1 else (lambda post: 200)
        goal = len(answered) + chance.randrange(50, 500)
        with ThreadPoolExecutor(6) as pool:
            writers = pool.map(write_until_killed, [10, 10, 300, 1000, 5000, 20_000])
            try:
                wait_until(lambda goal=goal: len(answered) >= goal, "enough writes")
            finally:
                pod.sidecar.kill()
            list(writers)
        pod.sidecar.start()
    receiver.answer = lambda post: 200
    wait_until_delivered(pod)
    assert pod.sidecar.stop() == 0

    lines = log_lines(pod.sidecar.log_path)
    logged, wanted = parse(lines), set(succeeded(answered))
    in_log = event_ids(each for each in logged if each["auditID"] in wanted)
    at_receiver = event_ids(each for each in receiver.events if each["auditID"] in wanted)
    assert wanted <= set(audit_ids(logged))
    assert len(in_log) == len(set(in_log)) == len(wanted)
    assert list(dict.fromkeys(at_receiver)) == in_log
    assert sum(not line.endswith(b"}}") for line in lines) <= rounds

    at_server = {request.values("Audit-ID")[0] for request in pod.server.requests}
    assert len(logged) == len(set(audit_ids(logged)))
    for events in logged, receiver.events:
        assert at_server <= set(audit_ids(events))
        cut_short = [each for each in events if INCOMPLETE in each["annotations"]]
        assert cut_short
        assert not wanted & set(audit_ids(cut_short))
        assert {(e["user"]["username"], e["verb"], e["objectRef"]["resource"]) for e in cut_short} == {
            ("ana", "create", "flunders")
        }
    (tmp_path / "received").write_bytes(b"\n".join(post.body for post in receiver.posts))
    key = write_public_key(load_audit_key(None, pod.sidecar.pki_dir), tmp_path / "public.pem")
    assert main(["verify", f"--key={key}", str(pod.sidecar.log_path.parent), f"{tmp_path}/received"]) == 0


def test_a_create_that_a_kill_cuts_short_has_an_event_with_its_name(pod):
    killed = threading.Event()
    pod.server.handler = lambda request: killed.wait(30) and None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(pod.aggregator().request, "POST", f"{FLUNDERS}?token=hunter2hunter2", flunder("first"))
        wait_until(lambda: pod.server.requests, "the request at the server")
        pod.sidecar.kill()
        killed.set()
    [event] = pod.sidecar.start().wait_for_events()
    assert event["auditID"] == pod.server.requests[0].values("Audit-ID")[0]
    assert (event["stage"], event["responseStatus"]["code"]) == ("ResponseComplete", 500)
    assert (event["user"]["username"], event["verb"], event["objectRef"]["name"]) == (
        "ana",
        "create",
        "first",
    )
    assert INCOMPLETE in event["annotations"]
    assert "hunter2" not in event["requestURI"]


@pytest.mark.slow
def test_a_full_disk_fails_no_request_and_each_backend_counts_its_loss(
    start_pod, receiver, webhook, small_disk
):
    receiver.stop()
    log = small_disk / "audit.log"
    flags = [f"--audit-log-path={log}", f"--audit-webhook-spool-dir={small_disk}/spool"]
    pod = start_pod(*webhook, *flags, policy=FINAL_EVENTS)
    while_full = succeeded(create(pod, 300, padding=3000))
    assert pod.sidecar.admin("/readyz").status == 200
    pod.sidecar.wait_for_stderr("No space left on device")
    (small_disk / "ballast").unlink()
    afterwards = succeeded(create(pod, 20, padding=3000))
    receiver.start()
    wait_until_delivered(pod)
    for plugin, events in [("log", parse(log_lines(log))), ("webhook", receiver.events)]:
        assert len(while_full + afterwards) - len(set(event_ids(events))) == lost(pod, plugin) > 0
        assert audit_ids(events)[-20:] == afterwards


@pytest.mark.parametrize("outage", [503, HANG], ids=["failing", "hanging"])
def test_a_full_spool_fails_no_request_and_its_loss_is_counted(start_pod, receiver, webhook, outage):
    receiver.answer = lambda post: outage
    pod = start_pod(*webhook, "--audit-webhook-spool-maxsize=1", policy=FINAL_EVENTS)
    answered = succeeded(create(pod, 100, padding=10_000))
    assert pod.sidecar.admin("/readyz").status == 200
    assert audit_ids(pod.sidecar.events()) == answered
    wait_until(lambda: receiver.posts, "a POST")
    receiver.stop()
    receiver.answer = lambda post: 200
    receiver.start()
    wait_until_delivered(pod)
    assert 0 < lost(pod, "webhook") < 100
    assert list(dict.fromkeys(audit_ids(receiver.events))) == answered[: -int(lost(pod, "webhook"))]
    assert lost(pod, "log") == 0


def test_an_unread_stdout_fails_no_request_and_its_loss_is_counted(unread_stdout, receiver, webhook):
    pod, reader = unread_stdout(*webhook, "--audit-log-batch-buffer-size=20")
    answered = succeeded(create(pod, 100, padding=10_000))
    assert pod.sidecar.admin("/readyz").status == 200
    assert audit_ids(receiver.wait_for(100)) == answered
    counted = int(lost(pod, "log"))
    pod.sidecar.signal(signal.SIGTERM)
    assert 0 < counted < 100
    assert audit_ids(parse(reader)) == answered[:-counted]


@pytest.mark.slow
def test_strict_mode_with_a_full_disk(start_pod, small_disk):
    log = small_disk / "audit.log"
    pod = start_pod(f"--audit-log-path={log}", "--audit-log-mode=blocking-strict", policy=FINAL_EVENTS)
    replies = create(pod, 300, padding=3000)
    (small_disk / "ballast").unlink()
    replies += create(pod, 1)
    assert [reply.status for reply in replies[-2:]] == [500, 201]
    assert_only_recorded_writes_got_through(pod, replies, parse(log_lines(log)))


def test_strict_mode_with_an_unread_stdout(unread_stdout):
    pod, reader = unread_stdout("--audit-log-mode=blocking-strict")
    replies = create(pod, 100, padding=10_000)
    # Only what has reached the pipe counts, and not what the sidecar would flush into it later.
    in_the_pipe = os.read(reader.fileno(), 16 * MIB)
    assert_only_recorded_writes_got_through(pod, replies, parse(in_the_pipe.splitlines()))


@pytest.mark.slow  # waits out the webhook's ten seconds of patience
@pytest.mark.parametrize("outage", [503, HANG], ids=["failing", "hanging"])
def test_strict_mode_with_a_receiver_that_is_out_until_the_spool_is_full(
    start_pod, receiver, webhook, outage
):
    flags = ["--audit-webhook-mode=blocking-strict", "--audit-webhook-spool-maxsize=1"]
    pod = start_pod(*webhook, *flags, policy=FINAL_EVENTS)
    replies = create(pod, 5)
    receiver.answer = lambda post: outage
    client = pod.aggregator()
    replies += [client.request("POST", f"{FLUNDERS}?padding={'x' * 10_000}", flunder()) for _ in range(100)]
    assert lost(pod, "webhook") > 0
    assert len(pod.server.requests) == 5
    assert_only_recorded_writes_got_through(pod, replies, receiver.events)


def test_sigterm_flushes_the_queue_and_the_event_of_a_request_in_flight(start_pod, receiver, webhook):
    pod = start_pod(*webhook, "--audit-webhook-batch-max-wait=1h", policy=FINAL_EVENTS)
    answered = succeeded(create(pod, 10))
    assert receiver.posts == []
    stopped_listening = threading.Event()
    pod.server.handler = lambda request: stopped_listening.wait(30) and default_handler(request)

    def refuses_connections():
        try:
            pod.aggregator().connect().close()
        except OSError:
            return True

    with ThreadPoolExecutor(1) as pool:
        in_flight = pool.submit(create, pod, 1)
        wait_until(lambda: len(pod.server.requests) == 11, "the request at the server")
        pod.sidecar.signal(signal.SIGTERM)
        wait_until(refuses_connections, "the listener to close")
        stopped_listening.set()
    assert pod.sidecar.process.wait(30) == 0
    assert audit_ids(receiver.events) == answered + succeeded(in_flight.result())
    assert "0 events remain queued for the webhook" in pod.sidecar.stderr()


def test_sigterm_in_an_outage_says_what_is_left_for_the_next_start(start_pod, receiver, webhook):
    receiver.answer = lambda post: HANG
    pod = start_pod(*webhook, "--shutdown-timeout=1s", policy=FINAL_EVENTS)
    answered = succeeded(create(pod, 10))
    assert pod.sidecar.stop() == 0
    assert " 12 events remain queued for the webhook" in pod.sidecar.stderr()  # with start and stop
    receiver.answer = lambda post: 200
    pod.sidecar.start()
    assert audit_ids(receiver.wait_for(10)) == answered


@pytest.mark.slow
def test_rsyslog_ships_every_line_once_through_20_rotations(start_pod, tmp_path):
    pod = start_pod("--audit-log-maxsize=1", "--audit-log-maxbackup=0", policy=FINAL_EVENTS)
    log, shipped, config = pod.sidecar.log_path, tmp_path / "shipped", tmp_path / "rsyslog.conf"
    config.write_text(
        documented("receivers.md", "rsyslog")
        .replace("/var/log/audit-sidecar/audit.log", str(log))
        .replace("/var/lib/rsyslog", str(tmp_path))
        .replace("/archive/audit.jsonl", str(shipped))
    )
    shipped.touch()

    def unshipped_bytes():
        return sum(path.stat().st_size for path in log.parent.iterdir()) - shipped.stat().st_size

    command = [program("rsyslogd"), "-n", "-f", config, "-i", tmp_path / "rsyslog.pid"]
    with subprocess.Popen(command) as rsyslog:
        try:
            chance, answered = random.Random(20), []
            while len(list(log.parent.iterdir())) <= 20:
                answered += succeeded(create(pod, 1, padding=chance.choice([10, 300, 3000, 70_000])))
                # No tailer finds a file that came and went while it was not given the CPU.
                wait_until(lambda: unshipped_bytes() < MIB / 2, "rsyslog to come within half a file")
            wait_until(lambda: unshipped_bytes() <= 0, "rsyslog to catch up")
        finally:
            rsyslog.terminate()
    lines = shipped.read_bytes().splitlines()
    assert sorted(lines) == sorted(log_lines(log))
    assert sorted(audit_ids(parse(lines))) == sorted(answered)
