"""The costliest requests that a caller without credentials can send, from as many connections as it may hold.

`python -m tests.tools.floods` prints what each flood does to the aggregator, to probes and to memory.
"""

import itertools
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.proxy.admission import MAX_ANONYMOUS
from tests.proxy.wire import head
from tests.rig.client import Client, identity
from tests.rig.server import FLUNDERS, Response
from tests.rig.sidecar import Pod
from tests.tools.benchmark.usage import memory_mib

# Each takes a number, so that no request is the same as an earlier one.
FLOODS = {
    "long queries": lambda n: head("GET", f"{FLUNDERS}?n={n}" + "&a=%3Db" * 9_990),
    "header names": lambda n: head(
        "GET", FLUNDERS, *(f"X-Remote-Extra-{n}-{i}{'!' * 40}: a" for i in range(990))
    ),
    "pipelines": lambda n: b"GET /a HTTP/1.1\r\nHost:\r\n\r\n" * 600,
    "tiny chunks": lambda n: head("PUT", FLUNDERS, "Transfer-Encoding: chunked") + b"1\r\na\r\n" * 200_000,
    "large bodies": lambda n: head("POST", FLUNDERS, f"Content-Length: {1 << 20}") + bytes(1 << 20),
}


def refusing_pod(directory):
    """Its server keeps nothing, and lets in only those whom the sidecar vouches for, and probes."""
    pod = Pod(directory, policy="RequestResponse")
    pod.server.answer = lambda request: Response(
        200 if request.client_name or request.target == "/livez" else 403
    )
    return pod.start()


@contextmanager
def flooding(pod, make):
    """The sidecar refuses an expired certificate itself, so no slow server holds those requests back."""
    has_body = make(0).startswith((b"PUT", b"POST"))
    stranger = pod.client(None if has_body else pod.client_ca.issue("old", valid=(-99, -9)))
    done = threading.Event()
    connections = [stranger.connect() for _ in range(MAX_ANONYMOUS - 8)]
    requests = [make(number) for number in range(64)]

    def flood(connection, offset):
        with connection, suppress(OSError):
            connection.settimeout(20)
            for request in itertools.islice(itertools.cycle(requests), offset % 64, None):
                if done.is_set():
                    return
                connection.sendall(request)

    for offset, connection in enumerate(connections):
        threading.Thread(target=flood, args=(connection, offset), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def check_availability(pod):
    """As the aggregator and the kubelet do, each on a new connection. Gives the seconds that each took."""
    for credential, target in (pod.front_proxy, "/apis/wardle.example.com/v1alpha1"), (None, "/livez"):
        started = time.monotonic()
        with Client(pod.sidecar.port, credential, identity("system:kube-aggregator")) as client:
            assert client.get(target).status == 200
        yield time.monotonic() - started


if __name__ == "__main__":
    print("| Flood | Slowest availability check, s | Slowest probe, s | Peak MiB |\n|---|--:|--:|--:|")
    for name, make in FLOODS.items():
        with tempfile.TemporaryDirectory() as directory:
            pod, timings = refusing_pod(Path(directory)), []
            try:
                with flooding(pod, make):
                    until = time.monotonic() + 10
                    while time.monotonic() < until:
                        timings.append(tuple(check_availability(pod)))
                    peak = memory_mib(pod.sidecar.process.pid, "VmHWM")
            finally:
                pod.server.stop()
                pod.sidecar.kill()
        checks, probes = zip(*timings, strict=True)
        print(f"| {name} | {max(checks):.2f} | {max(probes):.2f} | {peak:.0f} |", flush=True)
