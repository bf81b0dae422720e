"""`serve` as a process: steps of the wall clock, signals during start-up, and its own bugs."""

import os
import signal
import subprocess
import sys

import pytest

from tests.rig.audit_log import write_policy
from tests.rig.programs import program
from tests.rig.receiver import Receiver
from tests.rig.server import FLUNDERS, flunder
from tests.rig.waiting import wait_until

STEPPED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + int(os.readlink(os.environ["CLOCK_STEP"]))
"""


def step_clock(link, seconds):
    link.with_suffix(".new").symlink_to(str(seconds))
    link.with_suffix(".new").replace(link)


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_changes_only_timestamps(start_pod, tmp_path, step):
    (tmp_path / "sitecustomize.py").write_text(STEPPED_CLOCK)
    step_clock(link := tmp_path / "step", 0)
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Receiver() as receiver:
        webhook = f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}"
        pod = start_pod(webhook, policy="Metadata", env={"PYTHONPATH": search_path, "CLOCK_STEP": str(link)})
        client = pod.aggregator()

        def create():
            return pod.sidecar.event_for(client.request("POST", FLUNDERS, flunder()))

        before, connection = create(), client.connection.sock
        step_clock(link, step)
        write_policy(pod.policy_file, "Request")
        after = wait_until(lambda: (event := create())["level"] == "Request" and event)
        wait_until(lambda: after["auditID"] in [event["auditID"] for event in receiver.events])
    assert (after["stageTimestamp"] < before["stageTimestamp"]) == (step < 0)
    assert client.connection.sock is connection
    assert 0 <= pod.sidecar.metric("audit_sidecar_request_duration_seconds_sum") < 600


@pytest.mark.cluster
def test_as_pid_1_a_sigterm_during_start_up_is_not_lost(tmp_path):
    os.mkfifo(policy := tmp_path / "policy")  # reading it holds the start-up for as long as we like
    command = [
        *(program("unshare"), "--pid", "--fork", "--map-root-user", sys.executable, "-m", "sidecar", "serve"),
        *(f"--audit-policy-file={policy}", "--backend-url=https://127.0.0.1:1", "--audit-log-path=-"),
        *(f"--pki-dir={tmp_path}/a", f"--backend-pki-dir={tmp_path}/b"),
    ]
    with subprocess.Popen(command) as parent, policy.open("w"):
        with open(f"/proc/{parent.pid}/task/{parent.pid}/children") as children:
            os.kill(int(children.read()), signal.SIGTERM)
        assert parent.wait(30) == 128 + signal.SIGTERM
