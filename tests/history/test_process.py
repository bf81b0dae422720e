"""The commands as processes: pipes, terminals, imports and memory."""

import os
import pty
import subprocess
import sys

import pytest

from sidecar.trail import console
from tests.history.events import cart, event, lines, sidecar_event

COMMAND = [sys.executable, "-m", "sidecar"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.mark.parametrize("flags", [[], ["--diff"], ["-o", "json"]])
def test_show_prints_each_event_before_the_next_comes(flags):
    with subprocess.Popen([*COMMAND, "show", *flags], **PIPES) as process:
        for name in ("first", "second"):
            process.stdin.write(lines(event("delete", name)))
            process.stdin.flush()
            assert name.encode() in process.stdout.readline()
        assert process.communicate() == (b"", b"")
    assert process.returncode == 0


def test_a_reader_that_has_seen_enough_gets_no_complaint(tmp_path):
    (log := tmp_path / "audit.log").write_bytes(lines(*(event() for _ in range(20_000))))
    with subprocess.Popen([*COMMAND, "show", log], **PIPES) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (["show", "-ojson", "--name=y"], "cannot write the output"),
        (["show", "-ojson"], "cannot keep temporary data"),
        (["join", os.devnull], "cannot keep temporary data"),
    ],
)
def test_a_full_disk_is_named(tmp_path, command, complaint):
    large, other = (lines(event(name=name, requestObject="x" * 2**20)) for name in "xy")
    (log := tmp_path / "audit.log").write_bytes(large * 40 + other)
    with (tmp_path / "output").open("wb") as output:
        limited = ["sh", "-c", 'ulimit -f 100 && exec "$@"', "sh", *COMMAND, *command, log]
        result = subprocess.run(limited, stdout=output, stderr=subprocess.PIPE, text=True)
    assert result.stderr.startswith(f"audit-sidecar: {complaint}")
    assert result.returncode == 2


def test_neither_twisted_nor_hyperscan_is_imported():
    code = "import sys; from sidecar.cli import budget, join, show, state; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "sidecar.cli.join" in modules
    assert not {"twisted", "hyperscan"} & set(modules)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_asks_for_none(no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color}
    subprocess.run([*COMMAND, "show"], input=lines(event()), stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal_and_is_erased(run, monkeypatch, is_terminal):
    monkeypatch.setattr(console, "_FIRST_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(console, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    shown = run("budget", lines(event()) * 200).err
    assert shown == ("\rreading: 100%\x1b[K\r\x1b[K" if is_terminal else "")


PEAK_AFTER = """
import re, sys
from sidecar.cli import main as cli
from sidecar.trail import scratch
from sidecar.history.budget import tally
from sidecar.history.objects import states
scratch._CACHE_KIB, tally._KEYS_IN_MEMORY = 1024, 100
states._MEMORY_BYTES = 100_000
assert cli.main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
"""


def peak_mib_of(command, log):
    arguments = [sys.executable, "-c", PEAK_AFTER, *command, log]
    result = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(result.stderr.split()[-1]) / 1024


def test_large_events_do_not_wait_in_memory(tmp_path):
    def peak_mib(count):
        (log := tmp_path / "audit.log").write_bytes(
            lines(*(event(requestObject="x" * 2**21) for _ in range(count)))
        )
        return peak_mib_of(["show", "-ojson"], log)

    assert peak_mib(15) - peak_mib(4) < 10  # the difference is 22 MiB of log


@pytest.mark.parametrize(
    "command", [["show", "--diff"], ["join", os.devnull], ["budget"]], ids=lambda c: c[0]
)
def test_memory_does_not_grow_with_the_log(tmp_path, command):
    def peak_mib(count):
        events = (
            sidecar_event("create", f"x{n}", user=f"{n:01000}", responseObject=cart(1, text="x" * 1000))
            for n in range(count)
        )
        (log := tmp_path / "audit.log").write_bytes(lines(*events))
        return peak_mib_of(command, log)

    assert peak_mib(15_000) - peak_mib(3000) < 5  # the difference is 30 MiB of log
