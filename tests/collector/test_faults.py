"""Sidecars and a collector under load, killed and replaced, and a collector whose volume fills."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from msgspec import Raw

from sidecar.audit.annotations import OWN_EVENT
from tests.rig.collector import ours
from tests.rig.server import FLUNDERS, flunder
from tests.rig.sidecar import Pod
from tests.rig.sinks import numbers
from tests.rig.waiting import wait_until

pytestmark = pytest.mark.slow

USED = "audit_sidecar_collector_retention_used_ratio"


@pytest.fixture
def claim(tmp_path):
    """A volume of 16 MiB."""
    path = tmp_path / "claim"
    path.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path]).returncode:
        pytest.skip("cannot mount a small volume")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture
def collector(claim, start_collector):
    collector = start_collector(f"--audit-log-path={claim / 'log/audit.log'}", "--audit-log-maxbackup=0")
    collector.log_path = claim / "log/audit.log"
    return collector


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def verify(*logs):
    return subprocess.run([sys.executable, "-m", "sidecar", "verify", *logs], capture_output=True, text=True)


class Replica:
    """A pod that is sent creates without pause. `acknowledged` has the names of those that got 201."""

    def __init__(self, directory, kubeconfig):
        self._directory, self._kubeconfig, self._names = directory, kubeconfig, count()
        self.acknowledged = []
        self.pod = self._new_pod()

    def _new_pod(self):
        name = f"{self._directory.name}-{next(self._names)}"
        flags = ["--audit-log-path=", f"--audit-webhook-config-file={self._kubeconfig}"]
        return Pod(self._directory / name, *flags, env={"POD_NAME": name}).start()

    def write_until(self, stopping):
        while not stopping.wait(0.01):
            with contextlib.suppress(OSError, http.client.HTTPException), self.pod.aggregator() as client:
                for _ in range(20):
                    name = f"{self._directory.name}-{next(self._names)}"
                    if client.request("POST", FLUNDERS, flunder(name)).status == 201:
                        self.acknowledged.append(name)

    def wait_for_writes(self):
        wanted = len(self.acknowledged) + 60
        wait_until(lambda: len(self.acknowledged) > wanted, "more writes")

    def roll(self):
        old, self.pod = self.pod, self._new_pod()
        assert old.sidecar.stop() == 0
        old.close()
        shutil.rmtree(old.sidecar.directory)


def test_every_acknowledged_write_is_kept_once_through_kills_a_full_claim_and_a_rollout(
    collector, claim, tmp_path
):
    replicas = first, second = [Replica(tmp_path / name, collector.write_kubeconfig()) for name in ("a", "b")]
    stopping = threading.Event()
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [replica.pod.close() for replica in replicas])
        pool = stack.enter_context(ThreadPoolExecutor(3))
        stack.callback(stopping.set)
        writers = [pool.submit(replica.write_until, stopping) for replica in replicas]
        for replica in replicas:
            replica.wait_for_writes()
            collector.restart(signal.SIGKILL)
            replica.pod.sidecar.restart(signal.SIGKILL)

        fill(claim / "other")
        wait_until(
            lambda: collector.metric("audit_sidecar_collector_requests_total", code="503"), "a refusal"
        )
        first.wait_for_writes()
        (claim / "other").unlink()
        first.roll()

        collector.kill()
        second.wait_for_writes()
        ending = second.pod.sidecar
        rolling = pool.submit(second.roll)
        wait_until(lambda: second.pod.sidecar is not ending, "the new pod")
        second.wait_for_writes()
        collector.start()
        rolling.result()

        stopping.set()
        for writer, replica in zip(writers, replicas, strict=True):
            writer.result()
            assert replica.pod.sidecar.stop() == 0

    assert collector.stop() == 0
    events = map(json.loads, collector.lines())
    final = [e for e in events if e["stage"] == "ResponseComplete" and OWN_EVENT not in e["annotations"]]
    kept = Counter(each["objectRef"].get("name") for each in final)
    assert [name for name in first.acknowledged + second.acknowledged if kept[name] != 1] == []
    result = verify(collector.log_path.parent)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_oldest_writes_make_room_within_the_volume(collector, claim):
    def write(number):
        return ours(number, response_object=Raw(b'"%b"' % os.urandom(400_000).hex().encode()))

    assert collector.metric(USED) == 0
    assert [collector.post(write(number)) for number in range(60)] == [200] * 60
    collector.wait_for_stderr("deleted")
    assert shutil.disk_usage(claim).free > 2 << 20
    assert write(59)[:200] in [line[:200] for line in collector.lines()]
    expected, goal = (f"audit_sidecar_collector_retention_{name}_seconds" for name in ("expected", "goal"))
    assert collector.metric(goal) == 365 * 86400
    assert collector.metric(expected) > 0


def test_other_data_on_the_volume_erases_no_event(collector, claim):
    batch = [ours(number, padding=500_000) for number in range(6)]
    assert [collector.post(line) for line in batch] == [200] * 6
    fill(claim / "other")
    assert collector.post(ours(6, padding=500_000)) == 503
    (claim / "other").unlink()
    assert collector.post(ours(6, padding=500_000)) == 200
    assert sorted(numbers(b"".join(collector.lines()))) == list(range(7))


def test_a_collector_whose_disk_hangs_says_so_and_recovers(start_collector):
    collector = start_collector()
    os.mkfifo(pipe := collector.log_path.with_name("pipe"))
    probe = pipe.rename(pipe.with_name(".disk-probe"))
    collector.wait_for_stderr("the volume hangs")
    ready = collector.admin("/readyz")
    assert (ready.status, ready.body.startswith(b"the volume hangs")) == (503, True)
    assert (collector.admin("/livez").status, collector.post(ours())) == (200, 503)
    assert collector.metric("audit_sidecar_collector_disk_hung") == 1

    with probe.open("rb"):
        probe.unlink()
        wait_until(lambda: collector.admin("/readyz").status == 200, "readiness")
    assert collector.post(ours()) == 200
