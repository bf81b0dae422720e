"""The formats and the shipper's example against real programs, which are named by environment variables."""

import contextlib
import json
import re
import socket

import pytest

from sidecar.audit.event_line import encode_line
from tests.rig.daemon import Daemon
from tests.rig.programs import hand_built
from tests.rig.receiver import Receiver
from tests.rig.sinks import ROOT, event
from tests.rig.waiting import free_port, wait_until

pytestmark = pytest.mark.slow

EVENTS = [event(n, padding=300_000 if n == 7 else 10, user_agent='é"\\\u2028') for n in range(300)]


@contextlib.contextmanager
def listening(directory, port, *command):
    def accepts():
        assert daemon.process.poll() is None, daemon.output.read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    daemon = Daemon(directory, *command)
    try:
        wait_until(accepts, "the receiver's port")
        yield daemon
    finally:
        daemon.stop()


def deliver(rig, url, format, *flags):
    kubeconfig = rig.directory / "kubeconfig"
    kubeconfig.write_text(json.dumps({"clusters": [{"cluster": {"server": url}}]}))
    backends = rig.build(
        f"--audit-webhook-config-file={kubeconfig}", f"--audit-webhook-format={format}", *flags
    )
    for each in EVENTS:
        backends.record(each)
    rig.close(backends)


def audit_ids(path):
    return [
        int(n) for n in re.findall(r'auditID\\*":\\*"audit-(\d+)', path.read_text() if path.exists() else "")
    ]


def test_an_opentelemetry_collector_makes_a_record_of_each_event(rig, tmp_path):
    port, out = free_port(), tmp_path / "out.json"
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}},
        "exporters": {"file": {"path": str(out)}},
        "service": {
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {"logs": {"receivers": ["otlp"], "exporters": ["file"]}},
        },
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with listening(tmp_path, port, hand_built("OTELCOL_BINARY"), "--config=file:config.yaml"):
        deliver(rig, f"http://127.0.0.1:{port}", "otlp")
        wait_until(lambda: 299 in audit_ids(out) and out.read_bytes().endswith(b"\n"), "the last record")
    requests = [json.loads(line) for line in out.read_bytes().splitlines()]
    records = [r for each in requests for r in each["resourceLogs"][0]["scopeLogs"][0]["logRecords"]]
    assert audit_ids(out) == list(range(300))
    assert all(json.loads(record["body"]["stringValue"])["kind"] == "Event" for record in records)
    assert "1772600767090000000" in {record["timeUnixNano"] for record in records}


@pytest.mark.parametrize(("plugin", "format"), [("http", "ndjson"), ("opentelemetry", "otlp")])
def test_fluent_bit_makes_a_record_of_each_event(rig, tmp_path, plugin, format):
    port, out = free_port(), tmp_path / "out"
    source = ["-i", plugin, "-p", "listen=127.0.0.1", "-p", f"port={port}"]
    sink = ["-o", "file", "-p", f"path={tmp_path}", "-p", "file=out"]
    with listening(tmp_path, port, hand_built("FLUENT_BIT_BINARY"), *source, *sink):
        deliver(rig, f"http://127.0.0.1:{port}", format)
        wait_until(lambda: 299 in audit_ids(out), "the last record")
    assert audit_ids(out) == list(range(300))
    assert max(line.count(b"auditID") for line in out.read_bytes().split(b"\n")) == 1


def test_the_shipper_loses_nothing_while_it_or_its_output_is_down(tmp_path):
    log, program = tmp_path / "log" / "audit.log", hand_built("FLUENT_BIT_BINARY")
    log.parent.mkdir()

    def write(numbers, then_rotate):
        with log.open("ab") as file:
            file.writelines(encode_line(EVENTS[n]) for n in numbers)
        if then_rotate:
            log.rename(f"{log}.2026-03-04T05-06-07.{numbers[-1]:03}")

    def shipped():
        return {int(re.search(r"audit-(\d+)", each["log"])[1]) for each in receiver.events}

    with Receiver() as receiver:
        config = (ROOT / "manifests/examples/log-shipper/fluent-bit.conf").read_text()
        config = config.replace("/var/log/audit-sidecar", str(log.parent))
        config = config.replace("/var/lib/audit-shipper", str(tmp_path))
        config = config.replace("[SERVICE]", "[SERVICE]\n    scheduler.base 1\n    scheduler.cap 1")
        config = config.replace("stdout", f"http\n    host 127.0.0.1\n    port {receiver.port}")
        (tmp_path / "conf").write_text(config)
        write(range(50), then_rotate=False)
        with contextlib.ExitStack() as running:
            running.callback(Daemon(tmp_path, program, "--config=conf").stop)
            wait_until(lambda: len(shipped()) == 50, "the first events")
            receiver.answer = lambda post: 503
            write(range(50, 100), then_rotate=True)
            wait_until(lambda: len(receiver.posts) > 5, "several retries")
        write(range(100, 200), then_rotate=True)
        write(range(200, 300), then_rotate=False)
        receiver.answer = lambda post: 200
        with contextlib.ExitStack() as running:
            running.callback(Daemon(tmp_path, program, "--config=conf").stop)
            wait_until(lambda: len(shipped()) == 300, "every event")
        assert len(receiver.events) == 300
