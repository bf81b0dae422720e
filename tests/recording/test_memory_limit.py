"""No caller can take the sidecar past its memory limit, which the kernel enforces, or make another wait."""

import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from sidecar.config.memory import DEFAULT_LIMIT, MIB
from tests.recording.crowd import EVENT, KINDS, Crowd
from tests.recording.loads import LARGEST_BODY, YAML, alias_bomb, connect, create_at_once, json_of
from tests.rig import http2
from tests.rig.server import FLUNDERS
from tests.rig.waiting import wait_until
from tests.tools.benchmark.usage import memory_mib

pytestmark = pytest.mark.slow

FOUR_FIFTHS_MIB = DEFAULT_LIMIT / MIB * 4 / 5
# Caches, the bodies that are being decoded at this moment, and holes in the heap.
UNCHARGED_MIB = 12
# Of all YAML, one mapping with many short keys takes the most memory for its size.
DENSE_YAML = b"spec: {" + b"".join(b"k%x," % n for n in range(410_000)) + b"}"
MEDIUM_YAML = b"spec:\n" + b"".join(b"  key-%d: some value\n" % n for n in range(12_000))


@pytest.fixture
def crowd(tmp_path):
    with Crowd(tmp_path) as crowd:
        yield crowd
        assert crowd.sidecar.process.poll() is None
        assert crowd.sidecar.logged_bugs() == []
    crowd.sidecar.log_path.unlink()


class Bystander(threading.Thread):
    """Another user, who writes all the while. It also notes the peak of memory."""

    BODY = json_of(2000)

    def __init__(self, crowd):
        super().__init__()
        self.crowd, self.done = crowd, threading.Event()
        self.replies, self.slowest, self.peak_mib = [], 0, 0

    def _seconds(self):
        """Stands still while the sidecar or this test waits for a processor on a busy machine."""
        tasks = self.crowd.pid, os.getpid(), self.native_id
        waited = sum(int(Path(f"/proc/{task}/schedstat").read_text().split()[1]) for task in tasks)
        return time.monotonic() - waited / 1e9

    def run(self):
        with connect(self.crowd.pod, "bystander", "HTTP/2") as client:
            while not self.done.wait(0.5):
                started = self._seconds()
                self.replies.append(None)
                self.replies[-1] = client.request("POST", FLUNDERS, self.BODY)
                self.slowest = max(self.slowest, self._seconds() - started)
                self.peak_mib = max(self.peak_mib, memory_mib(self.crowd.pid, "VmHWM"))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.join()

    def assert_undisturbed(self, log):
        print(
            f"{len(self.replies)} writes, the slowest in {self.slowest:.2f} s; peak {self.peak_mib:.0f} MiB"
        )
        assert {reply and reply.status for reply in self.replies} == {201}
        assert self.slowest < 1
        assert self.peak_mib < FOUR_FIFTHS_MIB
        with log.open("rb") as lines:
            whole = {json.loads(line)["auditID"] for line in lines if line.count(self.BODY) == 2}
        assert whole == {reply.audit_id for reply in self.replies}


def add_callers(crowd, kind, count):
    """Gives the most that was charged meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        adding, charged = thread.submit(getattr(crowd, kind), count), [0]
        while not wait([adding], 0.1).done:
            charged.append(crowd.charged_mib())
    adding.result()
    return max(charged)


def assert_charged(crowd, most_charged=0):
    """The heap does not shrink at once, so its size is held against the most that has been charged."""
    crowd.settle()
    grown, charged = crowd.grown_mib(), max(most_charged, crowd.charged_mib())
    print(f"grown by {grown:.0f} MiB, charged {charged:.0f} MiB")
    assert grown < charged + UNCHARGED_MIB
    return charged


def assert_all_is_given_back(crowd):
    crowd.callers.close()
    crowd.pod.server.stop()
    wait_until(lambda: crowd.charged_mib() == crowd.charged_mib(use="connections") < 1, "the ledger to empty")


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_caller_is_charged_what_it_holds(crowd, kind):
    charged = assert_charged(crowd, add_callers(crowd, kind, KINDS[kind]))
    assert crowd.grown_mib("VmHWM") < charged + 3 * UNCHARGED_MIB
    assert crowd.pod.client().get("/livez").status == 201, "a probe still reaches the server"
    assert_all_is_given_back(crowd)


def test_a_random_mix_of_callers_never_holds_more_than_it_is_charged(crowd):
    chance, charged = random.Random(25), 0
    for kind in chance.sample([*KINDS, *KINDS], 2 * len(KINDS)):
        uncharged = crowd.grown_mib() - crowd.charged_mib()
        most = add_callers(crowd, kind, 1 + int(KINDS[kind] * chance.uniform(0.02, 0.15)))
        crowd.settle()
        # For each step too, since one kind's generous charge would hide what another lacks.
        assert crowd.grown_mib() - max(most, crowd.charged_mib()) < uncharged + UNCHARGED_MIB / 2, kind
        for client, stream in chance.sample(crowd.watchers, len(crowd.watchers) // 10):
            client.cancel(stream)
            crowd.watchers.remove((client, stream))
        charged = assert_charged(crowd, max(charged, most))
    assert_all_is_given_back(crowd)


def test_ten_thousand_watches_fit_and_outlast_an_aggregator_that_pauses_and_then_reads_slowly(crowd):
    # As many and as long as the aggregator sends for a pod's service account.
    extras = [(f"X-Remote-Extra-authentication.kubernetes.io%2f{n}", "x" * 36) for n in range(16)]
    assert crowd.idle_watches(10_000, extras) == {200: 10_000}
    print(f"idle {crowd.idle_mib:.0f} MiB, with the watches {memory_mib(crowd.pid):.0f} MiB")
    assert memory_mib(crowd.pid) < 160
    crowd.pod.server.broadcast(EVENT)
    charged = assert_charged(crowd)
    for client in {client for client, _ in crowd.watchers}:
        frames = iter(range(2000, -1, -1))
        client.wait(lambda frames=frames: not next(frames))
    assert_charged(crowd, charged)
    assert crowd.sidecar.metric("audit_sidecar_watches") == 10_000


def test_every_kind_at_once_and_a_hung_disk_disturb_no_other_user(crowd, tmp_path):
    log, recovered = crowd.sidecar.log_path, tmp_path / "recovered.log"
    os.mkfifo(pipe := log.with_name("pipe"))
    pipe.rename(log)
    with Bystander(crowd) as bystander:
        crowd.sidecar.wait_for_stderr("the log is stalled")
        for kind, count in KINDS.items():
            getattr(crowd, kind)(count)
        assert set(create_at_once(crowd.pod, "ivy", [MEDIUM_YAML, DENSE_YAML], YAML)) == {201}
        assert set(create_at_once(crowd.pod, "joe", [json_of(LARGEST_BODY)] * 4)) == {201}

        with connect(crowd.pod, "newcomer") as client:
            assert client.request("POST", FLUNDERS, json_of(200_000)).status == 201

    assert crowd.sidecar.metric("audit_sidecar_watches") == KINDS["blocked_watches"]
    client, watch = crowd.watchers[-1]
    client.socket.sendall(http2.frame(http2.WINDOW_UPDATE, 0, watch.id, http2.WINDOW.to_bytes(4)))
    client.wait(lambda: watch.body == EVENT)

    with log.open("rb", buffering=0) as hung, recovered.open("wb", buffering=0) as copy:
        while bystander.replies[-1].audit_id.encode() not in (piece := hung.read(MIB)):
            copy.write(piece)
        copy.write(piece)
        while b"\n" not in piece[piece.find(bystander.replies[-1].audit_id.encode()) + 1 :]:
            copy.write(piece := hung.read(MIB))
    bystander.assert_undisturbed(recovered)


def test_a_flood_of_the_costliest_bodies_fits_loses_no_event_and_the_memory_comes_back(crowd):
    pod = crowd.pod

    def read_lists():
        with connect(pod, "reader") as client:
            return {client.get(f"{FLUNDERS}?limit={size}").status for size in [200, 3000] * 10}

    assert crowd.idle_watches(5000) == {200: 5000}
    with ThreadPoolExecutor(8) as threads:
        loads = {
            threads.submit(create_at_once, pod, "ivy", [DENSE_YAML], YAML): 201,
            threads.submit(create_at_once, pod, "ana", [json_of(LARGEST_BODY)] * 100, retrying=True): 201,
            threads.submit(create_at_once, pod, "bob", [json_of(MIB, token="t")] * 40): 201,
            threads.submit(create_at_once, pod, "joe", [MEDIUM_YAML] * 10, YAML): 201,
            threads.submit(create_at_once, pod, "eve", [alias_bomb()] * 30, YAML): 403,
            threads.submit(read_lists): 200,
        }
        peak = 0
        while not all(load.done() for load in loads):
            peak = max(peak, memory_mib(crowd.pid, "VmHWM"))  # the sum of each process's own peak
            time.sleep(0.5)
        assert [set(load.result()) for load in loads] == [{code} for code in loads.values()]
    print(f"idle {crowd.idle_mib:.0f} MiB, peak {peak:.0f} MiB")
    assert peak < FOUR_FIFTHS_MIB
    assert crowd.sidecar.metric("audit_sidecar_writes_missing_content_total") == 0
    assert crowd.sidecar.metric("apiserver_audit_error_total") == 0
    assert_all_is_given_back(crowd)
    wait_until(lambda: crowd.grown_mib() < crowd.idle_mib / 2, "the memory to come back", timeout=60)
