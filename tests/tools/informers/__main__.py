"""Holds client-go informers through the real aggregator and the sidecar, and cuts them all off at once.

    WARDLE_BINARY=PATH python -m tests.tools.informers                   # 5,000
    WARDLE_BINARY=PATH python -m tests.tools.informers --informers=200

Writes go on throughout. None may fail or lack its event, no watch may end by itself, and the APIService must
stay available. It needs Linux, Go, etcd, kube-apiserver and kubectl. The exit status says whether all held.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

from tests.rig.aggregated import wardle_api
from tests.rig.control_plane import ControlPlane
from tests.rig.programs import hand_built, program
from tests.rig.server import FLUNDERS, GROUP_VERSION, flunder
from tests.rig.waiting import wait_until
from tests.tools.benchmark import usage

NAMESPACE = "kube-public"  # any but the writers', whose changes would each go to every informer
WATCHED = f"/apis/{GROUP_VERSION}/namespaces/{NAMESPACE}/flunders"
WRITERS = 4
PATIENCE = 180


class Informers:
    """The Go program in holder/."""

    def __init__(self, front, process, count):
        self.front, self.process, self.count = front, process, count

    def order(self, line="report"):
        self.process.stdin.write(f"{line}\n".encode())
        return json.loads(self.process.stdout.readline())

    def await_next_change(self):
        """Changes the beacon, and waits until every informer holds the new version."""
        patch = {"metadata": {"labels": {"changed": str(time.time_ns())}}}
        merge = {"Content-Type": "application/merge-patch+json"}
        changed = self.front.request("PATCH", f"{WATCHED}/beacon", patch, merge).json()
        wanted = {changed["metadata"]["resourceVersion"]: self.count}
        wait_until(lambda: self.order()["beacons"] == wanted, "every informer to see a change", PATIENCE)

    def await_watches(self, ended):
        """Waits until at least that many watches have ended, and every informer has one that works.

        An informer may need two to start: if the server cannot stream a list, it ends the first at once.
        """

        def all_watch():
            report = self.order()
            return report["ended"] >= ended and report["opened"] - report["ended"] == self.count

        wait_until(all_watch, "every informer to have a watch", PATIENCE)
        self.await_next_change()


@contextmanager
def holding(front, binary, count):
    command = [binary, front.kubeconfig("bob"), NAMESPACE, str(count)]
    with (
        binary.with_name("holder-output").open("wb") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, bufsize=0
        ) as process,
    ):
        yield Informers(front, process, count)


def keep_writing(front, stopping):
    """Creates Flunders until told to stop. Returns each outcome: a reply or an error, and its seconds."""
    outcomes = []
    with front.client("ana") as client:
        while not stopping.wait(0.05):
            began = time.monotonic()
            try:
                outcome = client.request("POST", FLUNDERS, flunder())
            except (OSError, HTTPException) as error:
                outcome = error
            outcomes.append((outcome, time.monotonic() - began))
    return outcomes


def open_and_reconnect(informers, calm_seconds):
    """Yields pairs of whether a check passed and what it found."""
    for step in ("opened", "reconnected"):
        began = time.monotonic()
        informers.await_watches(ended=informers.order("cut")["opened"] if step == "reconnected" else 0)
        seconds, ended_before = time.monotonic() - began, informers.order()["ended"]
        time.sleep(calm_seconds)
        informers.await_next_change()
        ended = informers.order()["ended"] - ended_before
        text = f"{informers.count:,} informers {step} in {seconds:.1f} s"
        yield not ended, f"{text}, and {ended} watches ended in the next {calm_seconds:g} s"


def check_writes(outcomes, sidecar):
    created = {reply.audit_id for reply, _ in outcomes if getattr(reply, "status", None) == 201}
    failures = [reply for reply, _ in outcomes if getattr(reply, "status", None) != 201]
    slowest = max(seconds for _, seconds in outcomes)
    text = f"{len(failures)} of {len(outcomes):,} writes failed, and the slowest took {slowest:.1f} s"
    yield not failures, "\n    ".join([text, *(str(getattr(each, "body", each)) for each in failures[:5])])
    missing = created - {event["auditID"] for event in sidecar.events(stage="ResponseComplete")}
    yield not missing, f"{len(missing)} writes lack their event"


def run(directory, args):
    holder = directory / "holder"
    build = [program("go"), "build", "-buildvcs=false", "-o", holder]
    subprocess.run(build, cwd=Path(__file__).with_name("holder"), check=True)
    with (
        ControlPlane(directory / "front").running() as front,
        wardle_api(front, directory / "pod", hand_built("WARDLE_BINARY")) as api,
        ThreadPoolExecutor(WRITERS) as threads,
    ):
        front.request("POST", WATCHED, flunder("beacon"))
        available, stopping = front.availability(GROUP_VERSION), threading.Event()
        writers = [threads.submit(keep_writing, front, stopping) for _ in range(WRITERS)]
        try:
            with holding(front, holder, args.informers) as informers:
                yield from open_and_reconnect(informers, args.calm_seconds)
        except TimeoutError as error:
            yield False, str(error)
        finally:
            stopping.set()
        yield from check_writes([outcome for writer in writers for outcome in writer.result()], api.sidecar)
        # The condition holds the time of its last change, so even a brief loss shows.
        condition = front.availability(GROUP_VERSION)
        yield condition == available, f"the APIService's condition: {condition}"
        pid = api.sidecar.process.pid
        peak, cpu = usage.memory_mib(pid, "VmHWM"), usage.cpu_seconds(pid)
        yield peak <= 256, f"the sidecar took {cpu:.0f} s of CPU, and at most {peak:.0f} MiB (limit 256)"


def main(argv=None):
    parser = argparse.ArgumentParser(
        prog="python -m tests.tools.informers",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("--informers", type=int, default=5000, help="how many (default: %(default)s)")
    calm_help = "how long the watches must stay open each time (default: %(default)s)"
    parser.add_argument("--calm-seconds", type=float, default=35, help=calm_help)
    args = parser.parse_args(argv)
    status = 0
    with tempfile.TemporaryDirectory(prefix="informers-") as directory:
        for passed, finding in run(Path(directory), args):
            print("ok  " if passed else "FAIL", finding, flush=True)
            status |= not passed
    return status


if __name__ == "__main__":
    sys.exit(main())
