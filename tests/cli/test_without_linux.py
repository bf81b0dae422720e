"""The commands that people run on a laptop, in a Python that lacks what macOS lacks."""

import os
import subprocess
import sys

import pytest

from tests.install.bases import save, server
from tests.rig.api import StandInApi
from tests.rig.sinks import event
from tests.rig.trail import write_trail

SITECUSTOMIZE = """
import ctypes, fcntl, mmap, os, re, resource, select, signal, socket, sys, time, types
# These have a branch for macOS that cannot run here.
import multiprocessing, selectors, sysconfig, urllib.request, uuid, zoneinfo

selectors.select = types.SimpleNamespace(**vars(select))  # so that its epoll can play the part of kqueue

ONLY_LINUX = {
    fcntl: "F_[GS]ETPIPE_SZ|F_.*SEAL.*",
    mmap: "MAP_POPULATE|MADV_.*HUGE.*",
    os: "fdatasync|pipe2|posix_fa.*|sched_[gs]et.*|memfd_.*|eventfd.*|pidfd_.*|splice|copy_file_range"
    "|.*xattr|getrandom|[gs]etres[ug]id|O_(DIRECT|TMPFILE|PATH|NOATIME)",
    resource: "prlimit|RUSAGE_THREAD|RLIMIT_(MSGQUEUE|NICE|RT.*|SIGPENDING)",
    select: "epoll|EPOLL.*|POLLRDHUP",
    signal: "SIGRT.*|SIGPWR|sigtimedwait|sigwaitinfo|pidfd_.*",
    socket: "TCP_(KEEPIDLE|USER_TIMEOUT|CORK|QUICKACK|DEFER_ACCEPT|INFO)|SOCK_(NONBLOCK|CLOEXEC)"
    "|SO_(PEERCRED|MARK|PRIORITY|DOMAIN|PROTOCOL)|MSG_MORE",
    time: "CLOCK_(BOOTTIME|TAI)|pthread_getcpuclockid",
}
for module, pattern in ONLY_LINUX.items():
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
sys.platform = "darwin"


def refuse_proc(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])


sys.addaudithook(refuse_proc)
"""


@pytest.fixture
def run(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    }

    def run(*arguments, status=0):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stdout + done.stderr

    assert "TCP_KEEPIDLE" not in run("-c", "import socket; print(dir(socket))")
    return lambda *arguments, **options: run("-m", "sidecar", *map(str, arguments), **options)


def test_the_demo(run):
    assert "[REDACTED]" in run("demo")


def test_overlay_and_check(run, tmp_path):
    assert "audit-sidecar" in run("overlay", "--format=manifests", save(tmp_path / "base.yaml", server()))
    api = StandInApi(tmp_path)
    try:
        assert "not for you" in run("check", f"--kubeconfig={api.kubeconfig}", status=2)
    finally:
        api.stop()


def test_the_log_commands(run, tmp_path):
    log = write_trail(tmp_path, [event(0)]).log
    (other := tmp_path / "kube-apiserver.log").touch()
    for command in ["show", "--diff", log], ["join", other, log], ["budget", log]:
        assert "carts" in run(*command)
    run("state", log)
    assert "whole" in run("verify", log)
