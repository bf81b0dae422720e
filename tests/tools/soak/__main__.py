"""Runs the sidecar and the collector in a real cluster, under mixed load and one disturbance after another.

    python -m tests.tools.soak                               # 20 minutes, with 5,000 watches
    python -m tests.tools.soak --minutes=1 --watches=100     # the short form, as in the cluster tests
    python -m tests.tools.soak --nodes                       # the default install on real nodes: see nodes.py

It runs the sidecar that is installed beside this Python, and needs Linux, etcd, kube-apiserver and kubectl.
The exit status says whether every check passed.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sidecar.trail.blocks import unpacked
from tests.rig.aggregated import flunder_api
from tests.rig.collector import Collector
from tests.rig.control_plane import ControlPlane
from tests.rig.receiver import Receiver
from tests.rig.waiting import wait_until
from tests.tools.benchmark import usage
from tests.tools.soak import nodes
from tests.tools.soak.disturbances import Disturbances, write_soak_policy
from tests.tools.soak.load import PATIENCE, Load
from tests.tools.soak.record import COLLECTOR_LOG, RECEIVER, SIDECAR_LOG, Record, flatness, verdicts

LEAST_CYCLES = 3
OFTEN_ROTATED = ("--audit-log-maxsize=5", "--audit-log-maxbackup=0")


def soak(directory, record, seconds, watches):
    """The sidecar writes a log and sends to the collector, which writes a log and sends to the receiver."""
    key_file, public_key_file = write_key_pair(directory)
    policy_file = write_soak_policy(directory / "policy.yaml", "Metadata")
    with ExitStack() as stack:
        front = stack.enter_context(ControlPlane(directory / "front").running())
        receiver = stack.enter_context(Receiver())

        def receive(post):
            record.note_events(RECEIVER, post.body, post.events)
            receiver.posts.clear()
            receiver.events.clear()
            return 200

        receiver.answer = receive
        forwarding = f"--audit-webhook-config-file={receiver.write_kubeconfig(directory)}"
        collector = Collector(directory / "collector", forwarding, *OFTEN_ROTATED).start()
        stack.callback(collector.kill)
        flags = [
            f"--audit-policy-file={policy_file}",
            f"--audit-key-file={key_file}",
            f"--audit-webhook-config-file={collector.write_kubeconfig()}",
            f"--audit-webhook-spool-dir={directory / 'spool'}",
            *OFTEN_ROTATED,
        ]
        api = stack.enter_context(flunder_api(front, directory / "pod", *flags))
        with Load(front, record, watches, api.sidecar.port).running() as load:
            disturb(Disturbances(front, api, collector, receiver, load, policy_file, seconds / 60), seconds)

        with suppress(TimeoutError):  # the verdict will say what is missing
            wait_until(lambda: not record.unrecorded(RECEIVER), timeout=PATIENCE)
        for sink, program in ((SIDECAR_LOG, api.sidecar), (COLLECTOR_LOG, collector)):
            record.note_diagnostics(program)
            if status := program.stop():
                record.fault(f"SIGTERM gave status {status}:\n{program.stderr()[-2000:]}")
            examine_log(record, sink, program.log_path.parent, public_key_file)


def disturb(disturbances, seconds):
    """The sidecar is killed only in the first quarter and at the end, so that a leak has time to show."""
    load, record, began = disturbances.load, disturbances.record, time.monotonic()

    def take(step):
        load.await_watches()
        step()
        record.done[step.__name__] += 1

    while time.monotonic() < began + seconds or len(record.memory_mib) < LEAST_CYCLES:
        if not record.memory_mib or time.monotonic() < began + seconds / 4:
            take(disturbances.kill_sidecar)
            record.memory_mib.clear()
            record.descriptors.clear()
        for step in disturbances.cycle:
            take(step)
        load.await_watches()
        read_usage(record, disturbances.api.sidecar.process.pid, seconds / 40)
        print(
            f"{time.monotonic() - began:5.0f} s: {record.memory_mib[-1]:.1f} MiB,"
            f" {record.descriptors[-1]} descriptors, {len(record.acknowledged):,} writes,"
            f" {len(record.faults)} faults",
            file=sys.stderr,
        )
    take(disturbances.kill_sidecar)
    load.await_watches()


def read_usage(record, pid, seconds):
    readings = []
    for _ in range(9):
        time.sleep(seconds / 9)
        # Decoder processes come and go, so they count toward the peak alone.
        readings.append((usage.own_memory_mib(pid), usage.descriptors(pid)))
        record.note_memory(usage.family(pid))
    # A leak lifts the floor, while a large body in flight lifts only one reading.
    memory, descriptors = map(min, zip(*readings, strict=True))
    record.memory_mib.append(memory)
    record.descriptors.append(descriptors)


def write_key_pair(directory):
    key, paths = Ed25519PrivateKey.generate(), (directory / "key.pem", directory / "public.pem")
    paths[0].write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    paths[1].write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return paths


def examine_log(record, sink, folder, public_key_file):
    for path in sorted([*folder.glob("*.zst"), *folder.glob("audit.log*")]):
        data = b"".join(unpacked([path.read_bytes()])) if path.suffix == ".zst" else path.read_bytes()
        record.note_events(sink, data, whole_events(data))
        record.done[f"files of the {sink}"] += 1
    command = [sys.executable, "-P", "-m", "sidecar", "verify", f"--key={public_key_file}", folder]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    record.verified[sink] = result.returncode, result.stdout


def whole_events(data):
    for line in data.splitlines():
        with suppress(msgspec.DecodeError):  # a kill may tear a line; `verify` judges those
            yield msgspec.json.decode(line)


def main(argv=None):
    parser = argparse.ArgumentParser(
        prog="python -m tests.tools.soak", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    minutes_help = f"how long to go on, for at least {LEAST_CYCLES} cycles of disturbances (default: 20)"
    parser.add_argument("--minutes", type=float, default=20, help=minutes_help)
    parser.add_argument("--watches", type=int, default=5000, help="watches to keep open (default: 5000)")
    parser.add_argument("--nodes", action="store_true", help="run on real nodes, with drains and rollouts")
    args = parser.parse_args(argv)
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    directory, record = Path(tempfile.mkdtemp(prefix="soak-")), Record()
    print(f"Files are in {directory}, and stay there unless every check passes.", file=sys.stderr)
    try:
        (nodes.soak if args.nodes else soak)(directory, record, args.minutes * 60, args.watches)
    except TimeoutError as error:
        record.faults.insert(0, f"the soak ended early: {error}")
    print(*(f"{count:9,}  {what}" for what, count in sorted(record.done.items())), sep="\n")
    results = [*([] if args.nodes else flatness(record)), *verdicts(record)]
    for passed, finding in results:
        print("ok  " if passed else "FAIL", finding)
    if not all(passed for passed, _ in results):
        return 1
    shutil.rmtree(directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())
