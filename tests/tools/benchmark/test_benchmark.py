"""The benchmark still runs, and still refuses to report on a proxy that is wrong. Nothing here is timed."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.rig.programs import program
from tests.tools.benchmark import in_cluster, overlay, traffic, usage
from tests.tools.benchmark.__main__ import PAGE, main
from tests.tools.benchmark.measure import Sample, prepared
from tests.tools.benchmark.objects import SECRET, without_managed_fields
from tests.tools.benchmark.report import Result, figures, targets, with_figures
from tests.tools.benchmark.setting import BenchmarkError, Setting
from tests.tools.benchmark.targets import TARGETS
from tests.tools.benchmark.verify import missing_events
from tests.tools.benchmark.workloads import TENFOLD, WORKLOADS, Workload


@pytest.fixture(scope="module")
def create():
    return traffic.creates(100 * traffic.KIB, secrets=True)[0]


def final_event(exchange, number, **changes):
    return {
        "auditID": f"00000000-0000-4000-a000-{number:012x}",
        "stage": "ResponseComplete",
        "requestURI": exchange.target,
        "user": {"username": exchange.caller.name, "groups": list(exchange.caller.groups)},
        "objectRef": {"name": exchange.name, "uid": exchange.uid},
        "responseStatus": {"code": 201},
        "requestObject": exchange.sent,
        "responseObject": without_managed_fields(exchange.returned),
    } | changes


def test_a_request_without_a_final_event_is_missed(create):
    events = [final_event(create, 0), final_event(create, 1, stage="RequestReceived"), final_event(create, 2)]
    assert missing_events(events, [replace(create, secrets=False)], 3) == 1


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"user": {"username": "eve", "groups": []}}, "has user 'eve'"),
        ({"objectRef": {}}, "has name ''"),
        ({"responseObject": None}, "has responseObject None"),
    ],
)
def test_an_incomplete_event_is_an_error(create, changes, complaint):
    with pytest.raises(BenchmarkError, match=complaint):
        missing_events([final_event(create, 0, **changes)], [replace(create, secrets=False)], 1)


def test_an_unredacted_event_is_an_error(create):
    with pytest.raises(BenchmarkError, match="a secret in its requestObject"):
        missing_events([final_event(create, 0)], [create], 1)


def test_redaction_may_hide_only_the_secrets(create):
    def event(*hidden):
        text = re.sub(
            "|".join([SECRET + "[0-9a-f]+", *hidden]), "[REDACTED]", json.dumps(final_event(create, 0))
        )
        return json.loads(text)

    assert missing_events([event()], [create], 1) == 0
    with pytest.raises(BenchmarkError, match="has requestObject"):
        missing_events([event("--port=")], [create], 1)


def test_the_sidecars_events_about_itself_are_passed_over(create):
    assert missing_events([final_event(create, 0, requestURI="/", auditID="started")], [create], 1) == 1


def test_writing_the_page_replaces_only_its_figures():
    page = PAGE.read_text()
    prose, _ = page.split("\n## Figures\n")
    assert with_figures(page, "new\n") == f"{prose}\n## Figures\n\nnew\n"


def test_targets_are_judged_by_the_ratio_of_medians():
    def runs(*microseconds):
        return [Sample(cpu=each / 1e6) for each in microseconds]

    tables = targets(
        {
            "create-webhook": Result("hook", {"sidecar": runs(100, 90, 900), "peer": runs(950, 960, 10)}),
            "create-log": Result("log", {"sidecar": runs(100), "nginx": runs(25)}),
            "create-log" + TENFOLD: Result("plain create", {"sidecar": runs(200)}),
            "cbor" + TENFOLD: Result("cbor", {"sidecar": runs(500)}),
        }
    )
    assert "| hook | requests per CPU-second, against peer | at least 9x | 12x | 9.50x | met |" in tables
    assert "| log | CPU, against nginx | at most 2.3x | 1.8x | 4.00x | **missed** |" in tables
    assert "| cbor | CPU, against a plain create | at most 3x | 2x | 2.50x | met |" in tables


def test_a_figure_goes_to_the_table_for_its_kind_of_work():
    def alone(title, **figures):
        return Result(title, {"sidecar": [Sample(**figures)]})

    tables = figures(
        {
            "list": alone("list", cpu=0.01, rate=50, moved_mib=10),
            "yaml": alone("small", cpu=0.001),
            "yaml" + TENFOLD: alone("large", cpu=0.004),
        }
    )
    assert [line for line in tables.splitlines() if re.match(r"#|\| [a-z]", line)] == [
        "### Streams",
        "| list | sidecar | 1,000 | 500 |",
        "### The sidecar at ten times the size",
        "| small | large | 1,000 | 4,000 | 4.00x |",
    ]


def test_usage_counts_a_worker_process_alive_and_after_its_end():
    work = "import time; held = b'x' * 2**26\nwhile time.process_time() < 0.1: pass\nprint(); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-uc', {work!r}]); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-uc", parent], **pipes) as process:

        def workers_cpu():
            return usage.cpu_seconds(process.pid) - usage.own_cpu_seconds(process.pid)

        process.stdout.readline()
        assert usage.memory_mib(process.pid, "VmHWM") > 64
        assert workers_cpu() > 0.09
        process.stdin.write(b"\n")
        process.stdout.readline()
        assert usage.memory_mib(process.pid) < 64
        assert workers_cpu() > 0.07  # now in ticks of 0.01
        process.kill()


def test_every_target_has_its_workload():
    assert {target.workload for target in TARGETS} <= {*WORKLOADS, *overlay.TRIALS, *in_cluster.TRIALS}


@pytest.mark.cluster
def test_every_kind_of_work_is_answered_and_recorded(capsys):
    for name in ("go", "nginx", "etcd", "kube-apiserver", "kubectl"):
        program(name)
    usual = [name for name in WORKLOADS if not name.endswith(TENFOLD)]
    others = ["overlay", "aggregator-20", "default-install", "idle", "server-flags"]
    assert main([*usual, *others, "--rounds=1", "--seconds=0.05"]) == 0
    tables = capsys.readouterr().out
    assert all(f"| {WORKLOADS[name].title} |" in tables for name in usual)


@pytest.mark.cluster
def test_the_rig_notices_a_request_that_reaches_the_server_as_nobody(tmp_path):
    [watch] = traffic.watches(2 * traffic.KIB, events=1)
    nameless = replace(watch, caller=replace(watch.caller, token="in place of the identity headers"))
    with (
        prepared(Setting(tmp_path, seconds=0.05), Workload("", lambda: [nameless])) as trial,
        pytest.raises(BenchmarkError, match=r'the server saw .* from ""'),
        trial.start("direct") as measure,
    ):
        measure()
