"""How much of the source someone must read to follow one create."""

import os
import signal
import sys

import pytest

from tests.rig.http2 import Http2Client
from tests.rig.server import FLUNDERS, flunder
from tests.rig.sidecar import Pod

# Starts Python so that each SIGUSR1 lists the modules whose functions were called since the one before.
TRACER = """#!{python}
import itertools, os, runpy, signal, sys, threading

modules, reports = set(), itertools.count()

def trace(frame, event, _):
    if event == "call" and frame.f_globals.get("__name__", "").startswith("sidecar."):
        modules.add(frame.f_globals["__name__"])

def report(*_):
    os.write(2, f"crossed {{next(reports)}}: {{' '.join(modules)}}\\n".encode())
    modules.clear()

signal.signal(signal.SIGUSR1, report)
threading.setprofile(trace)
sys.setprofile(trace)
del sys.argv[1:3]
runpy.run_module("sidecar", run_name="__main__")
"""


@pytest.mark.skipif(os.environ.get("SIDECAR_BUILD") == "compiled", reason="compiled calls cannot be traced")
def test_a_create_crosses_at_most_forty_files_from_its_socket_to_the_disk(tmp_path):
    pod = Pod(tmp_path / "pod")
    pod.client_class = Http2Client
    pod.sidecar.python = tmp_path / "tracer"
    pod.sidecar.python.write_text(TRACER.format(python=sys.executable))
    pod.sidecar.python.chmod(0o700)
    each_time = []
    try:
        client = pod.start().aggregator()
        for number in range(10):
            assert client.request("POST", FLUNDERS, flunder()).status == 201
            pod.sidecar.process.send_signal(signal.SIGUSR1)
            each_time.append(set(pod.sidecar.wait_for_stderr(f"crossed {number}: (.*)\n")[1].split()))
    finally:
        pod.close()
    crossed = set.intersection(*each_time)  # without the timers that happened to fire
    assert {"sidecar.proxy.exchange", "sidecar.backends.log_file"} <= crossed
    assert len(crossed) <= 40, sorted(crossed)
