"""Measures the collector's store: the room that a write takes, and the CPU time to take it in and verify it.

python -m tests.tools.benchmark.store
"""

import argparse
import os
import random
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec

from sidecar.audit.event import Event
from sidecar.trail.folder import LocalFolder
from sidecar.trail.verify_store import verify_store
from tests.rig.collector import Collector
from tests.rig.store import DAY, HOUR, ChainedPod, Claim
from tests.tools.benchmark.logs import request

WRITES_A_DAY = 100_000
# What a claim of 10 GiB leaves after its file system, the collector's reserve and kube-apiserver's part.
DEFAULT_CAPACITY = int(9 * 0.9 * 2**30)


def small_writes(clock, count):
    """A pod's lines, checkpoints included, at the rate of WRITES_A_DAY. It moves `clock.now` on."""
    pod, chance = ChainedPod(clock), random.Random(1)
    yield pod.start()
    for number in range(count):
        while (fields := request(chance.randrange(10**7), chance)[1])["level"] == "Metadata":
            pass
        event = msgspec.json.decode(msgspec.json.encode(fields), type=Event)
        clock.now += chance.expovariate(WRITES_A_DAY / DAY)
        names = "verb", "request_uri", "object_ref", "request_object", "response_object", "source_ips"
        yield pod.request(event.user.username, **{name: getattr(event, name) for name in names})
        if number % 11 == 0:
            yield pod.own("checkpoint")
    yield pod.own("stop")


def an_hour_of_writes(directory):
    """A default claim that has been given them, and the bytes of their lines."""
    claim = Claim(directory, DEFAULT_CAPACITY)
    lines = list(small_writes(claim, WRITES_A_DAY // 24))
    return claim.post(*lines).wait(HOUR), sum(map(len, lines))


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    events = parser.parse_args().events
    with tempfile.TemporaryDirectory() as name:
        claim, plain = an_hour_of_writes(Path(name, "claim"))
        status, writes = claim.store.status, WRITES_A_DAY // 24
        print(f"A write takes {status.used_bytes / writes:.0f} bytes, of {plain / writes:,.0f} that arrive.")
        print(f"The default claim holds {status.limit_bytes / status.used_bytes / 24:.0f} days of them.")

        lines = list(small_writes(SimpleNamespace(now=time.time() - DAY), events))
        collector = Collector(Path(name, "collector"), "--audit-log-maxbackup=0").start()
        try:
            before = cpu_seconds(collector.process)
            for start in range(0, len(lines), 2000):
                assert collector.post(*lines[start : start + 2000]) == 200
            rate = len(lines) / (cpu_seconds(collector.process) - before)
            print(f"The collector takes {rate:,.0f} events a CPU-second.")
            collector.stop()
        finally:
            collector.kill()
        before = time.process_time()
        report = verify_store(LocalFolder(collector.log_path.parent))
        rate = report.events / (time.process_time() - before)
        print(f"`verify` checks {rate:,.0f} a CPU-second, and finds them {report.verdict}.")


if __name__ == "__main__":
    main()
