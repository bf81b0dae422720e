"""How much of the source someone must read to follow one create."""

import os
import signal
import sys

import pytest

from tests.rig.http2 import Http2Client
from tests.rig.server import FLUNDERS, flunder
from tests.rig.sidecar import Pod

# Starts Python so that it lists the files whose functions are called, between two SIGUSR1.
TRACER = """#!{python}
import os, runpy, signal, sys, threading

files, tracing = set(), False

def trace(frame, event, _):
    if tracing and event == "call" and frame.f_globals.get("__name__", "").startswith("sidecar."):
        files.add(frame.f_globals["__name__"])

def toggle(*_):
    global tracing
    tracing = not tracing
    os.write(2, ("tracing\\n" if tracing else f"crossed: {{' '.join(sorted(files))}}\\n").encode())

signal.signal(signal.SIGUSR1, toggle)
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
    try:
        client = pod.start().aggregator()
        for marker in "tracing", "crossed: (.*)":  # the first create opens connections and fills caches
            assert client.request("POST", FLUNDERS, flunder()).status == 201
            pod.sidecar.process.send_signal(signal.SIGUSR1)
            said = pod.sidecar.wait_for_stderr(marker)
    finally:
        pod.close()
    crossed = said[1].split()
    assert {"sidecar.proxy.exchange", "sidecar.backends.log_file"} <= set(crossed)
    assert len(crossed) <= 40, crossed
