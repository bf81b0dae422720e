"""The formats and the shipper's example against real programs, which are named by environment variables."""

import contextlib
import json
import re
import socket
import subprocess

import pytest

from sidecar.audit.annotations import TRUNCATED
from sidecar.audit.event_line import encode_line
from tests.backends.test_recipes import backlog, flags_in, recipe_for
from tests.rig.daemon import Daemon
from tests.rig.programs import hand_built
from tests.rig.receiver import Receiver
from tests.rig.sinks import ROOT, event
from tests.rig.trail import TrailPod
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
        wait_until(accepts, "the receiver's port", timeout=120)
        yield daemon
    finally:
        daemon.stop()


def webhook_flag(rig, url):
    kubeconfig = rig.directory / "kubeconfig"
    kubeconfig.write_text(json.dumps({"clusters": [{"cluster": {"server": url}}]}))
    return f"--audit-webhook-config-file={kubeconfig}"


def deliver(rig, url, format):
    backends = rig.build(webhook_flag(rig, url), f"--audit-webhook-format={format}")
    for each in EVENTS:
        backends.record(each)
    rig.close(backends)


def audit_ids(path):
    content = path.read_bytes() if path.exists() else b""
    return [int(n) for n in re.findall(rb'auditID\\*":\\*"audit-(\d+)', content)]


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


def kafka(directory, port):
    """One broker, with the defaults for all but its addresses and its folder."""
    java, controller = ["java", "-cp", f"{hand_built('KAFKA_LIBS')}/*"], f"127.0.0.1:{free_port()}"
    settings = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": directory,
    }
    path = directory.with_suffix(".properties")
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    subprocess.run([*java, "kafka.tools.StorageTool", "format", "-c", path, "-t", "A" * 21 + "g"], check=True)
    return listening(directory.with_name("broker"), port, *java, "kafka.Kafka", path)


def test_the_kafka_recipe_delivers_a_backlog_and_large_events_after_kafka_was_down(rig, tmp_path, caplog):
    recipe, port, broker_port = recipe_for("Kafka"), free_port(), free_port()
    config = re.search(r"(?s)```yaml\n(.*?)```", recipe)[1]
    config = config.replace("0.0.0.0:4318", f"127.0.0.1:{port}").replace(
        "kafka:9092", f"127.0.0.1:{broker_port}"
    )
    (tmp_path / "config.yaml").write_text(config)
    broker, topic = kafka(tmp_path / "kafka", broker_port), tmp_path / "kafka" / "audit-0" / f"{0:020}.log"

    with listening(tmp_path, port, hand_built("OTELCOL_BINARY"), "--config=file:config.yaml"):
        pod = TrailPod(rig).start(webhook_flag(rig, f"http://127.0.0.1:{port}"), *flags_in(recipe))
        pod.record(*backlog())
        rig.run_until(lambda: "the webhook is failing" in caplog.text, speed=3)
        with broker:
            delivered = rig.start_closing(pod.backends, timeout=180)
            wait_until(lambda: rig.reactor.iterate(0.1) or delivered.called, "the delivery", timeout=200)
    assert (sorted(set(audit_ids(topic))), rig.lost("webhook")) == (list(range(2006)), 0)
    assert topic.read_bytes().count(TRUNCATED.encode()) == audit_ids(topic).count(2005)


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
