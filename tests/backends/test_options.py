import subprocess
import sys

import pytest

from sidecar.audit.key import load_audit_key
from sidecar.support.errors import ConfigError
from tests.rig.receiver import HANG
from tests.rig.sinks import admit, event, no_room_past, numbers

# Every flag of kube-apiserver's two backends, at its default there.
UPSTREAM_LOG = """format=json maxsize=100 maxage=366 maxbackup=100 compress=false version=audit.k8s.io/v1
mode=blocking batch-buffer-size=10000 batch-max-size=1 batch-max-wait=0s batch-throttle-enable=false
batch-throttle-qps=0 batch-throttle-burst=0 truncate-enabled=false truncate-max-event-size=102400
truncate-max-batch-size=10485760"""
UPSTREAM_WEBHOOK = """initial-backoff=10s batch-initial-backoff=10s version=audit.k8s.io/v1 mode=batch
batch-buffer-size=10000 batch-max-size=400 batch-max-wait=30s batch-throttle-enable=true batch-throttle-qps=10
batch-throttle-burst=15 truncate-enabled=false truncate-max-event-size=102400
truncate-max-batch-size=10485760"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.log"


@pytest.fixture
def both(rig, receiver, log, tmp_path):
    kubeconfig = receiver.write_kubeconfig(tmp_path)
    return lambda *flags: rig.build(
        f"--audit-log-path={log}", f"--audit-webhook-config-file={kubeconfig}", *flags
    )


def test_pasted_flags_work_and_still_queue_on_disk(rig, receiver, both, log, tmp_path):
    backends = both(
        *(f"--audit-log-{flag}" for flag in UPSTREAM_LOG.split()),
        *(f"--audit-webhook-{flag}" for flag in UPSTREAM_WEBHOOK.split()),
    )
    rig.record(backends, event(0))
    [segment] = tmp_path.glob("pki/spool/v1/*.jsonl")
    assert numbers(segment.read_bytes()) == numbers(log.read_bytes()) == [0]
    assert rig.metric("audit_sidecar_spool_capacity_bytes") == 28 << 20
    rig.close(backends)
    assert numbers(receiver.events) == [0]
    assert rig.metric("apiserver_audit_event_total") == 1


@pytest.mark.parametrize("mode", ["batch", "blocking", "blocking-strict"])
def test_an_event_is_in_the_file_before_its_response_goes(rig, log, mode):
    backends = rig.build(
        f"--audit-log-path={log}", f"--audit-log-mode={mode}", "--audit-log-batch-max-size=100"
    )
    rig.record(backends, event(0))
    assert numbers(log.read_bytes()) == [0]


def test_a_full_log_and_a_hung_receiver_leave_each_other_alone(rig, receiver, both, log):
    receiver.answer = lambda post: HANG
    log.write_bytes(b"\n" * 100_000)
    backends = both()
    with no_room_past(100_000):
        rig.record(backends, event(0))
    rig.run_until(lambda: receiver.posts)
    rig.record(backends, event(1))
    assert numbers(receiver.posts[0].events) == [0]
    assert numbers(log.read_bytes().lstrip()) == [1]
    assert (rig.lost("log"), rig.lost("webhook")) == (1, 0)


def test_format_and_truncation_belong_to_one_backend(rig, receiver, both, log):
    backends = both("--audit-log-format=legacy", "--audit-webhook-truncate-enabled")
    rig.record(backends, event(0, 100_000))
    rig.record(backends, event(1, 103_000))
    rig.close(backends)
    assert log.read_text().count(" AUDIT: ") == 2
    assert ["responseObject" in each for each in receiver.events] == [True, False]


def test_an_event_that_cannot_be_made_to_fit_is_counted(rig, receiver, both, log):
    backends = both("--audit-log-truncate-enabled", "--audit-log-truncate-max-event-size=100")
    rig.record(backends, event(0, 200_000))
    rig.close(backends)
    assert (log.read_bytes(), rig.lost("truncate")) == (b"", 1)
    assert "responseObject" in receiver.events[0]


def test_a_stage_that_the_policy_omits_goes_only_to_the_strict_backend(rig, receiver, both, log):
    backends = both("--audit-log-mode=blocking-strict")
    assert backends.strict
    assert rig.result(admit(backends, event(0), omitted=True)) is True
    assert rig.result(admit(backends, event(1), omitted=False)) is True
    rig.close(backends)
    assert (numbers(log.read_bytes()), numbers(receiver.events)) == ([0, 1], [1])


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (
            "--audit-log-truncate-max-event-size=0",
            "--audit-log-truncate-max-event-size must be greater than 0",
        ),
        (
            "--audit-webhook-truncate-max-batch-size=10",
            "must not exceed --audit-webhook-truncate-max-batch-size",
        ),
        ("--audit-webhook-batch-max-size=0", "--audit-webhook-batch-max-size must be greater than 0"),
        ("--audit-webhook-batch-throttle-enable --audit-webhook-batch-throttle-qps=0", "qps must be greater"),
        ("--audit-webhook-batch-throttle-qps=nan", "qps must be greater than 0"),
        ("--audit-webhook-spool-maxsize=0", "--audit-webhook-spool-maxsize must be greater than 0"),
        ("--audit-webhook-spool-dir={log}", "--audit-webhook-spool-dir: cannot use .*: Not a directory"),
        ("--audit-webhook-config-file={log}.absent", "absent: No such file"),
        ("--audit-log-path={log.parent}", "--audit-log-path: cannot write to .*: Is a directory"),
    ],
)
def test_flags_that_cannot_work_are_refused(both, log, flags, complaint):
    with pytest.raises(ConfigError, match=complaint):
        both(*(flag.format(log=log) for flag in flags.split()))


def test_some_backend_is_required(rig, tmp_path):
    with pytest.raises(ConfigError, match="events have nowhere to go"):
        rig.build_whole([], pki_dir=tmp_path, key=load_audit_key(None, tmp_path), annotations={})


def test_a_log_alone_does_not_import_the_http_client():
    code = "import sys, sidecar.backends.setup; print('treq' in sys.modules, 'twisted.web' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]


def test_an_empty_path_is_no_path(rig, both, log, tmp_path):
    rig.record(rig.build(f"--audit-log-path={log}", "--audit-webhook-config-file="), event(0))
    rig.record(both("--audit-webhook-spool-dir="), event(1))
    [segment] = tmp_path.glob("pki/spool/v1/*.jsonl")
    assert (numbers(log.read_bytes()), numbers(segment.read_bytes())) == ([0, 1], [1])
