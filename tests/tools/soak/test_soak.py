import time
from dataclasses import replace

import pytest

from tests.tools.benchmark.objects import SECRET
from tests.tools.soak.__main__ import main
from tests.tools.soak.record import (
    COLLECTOR_LOG,
    RECEIVER,
    SIDECAR_LOG,
    SINKS,
    Outages,
    Record,
    flatness,
    verdicts,
)

HEALTHY = Record(
    acknowledged={"id": "cart"},
    sinks={sink: {"id": "cart"} for sink in SINKS},
    verified={SIDECAR_LOG: (0, ""), COLLECTOR_LOG: (0, "")},
    check_seconds=[(0.01, 0.005), (0.4, 0.1)],
    memory_mib=[60, 101, 103, 102, 104],
    descriptors=[300, 2040, 2050, 2035, 2044],
    peak_mib=(130, 100),
)


def failures(record):
    return [finding for passed, finding in [*flatness(record), *verdicts(record)] if not passed]


def test_a_healthy_record_passes():
    assert failures(HEALTHY) == []


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ({"memory_mib": [60, 101, 105, 109, 113]}, "memory in MiB: 101 early and 113 late"),
        ({"memory_mib": [60, 101]}, "memory in MiB: too few cycles"),
        ({"descriptors": [300, 2040, 2060, 2080, 2100]}, "descriptors: 2040 early and 2100 late"),
        ({"peak_mib": (257, 100)}, "peak memory: 257 MiB"),
        ({"sinks": HEALTHY.sinks | {RECEIVER: {}}}, "receiver: 1 of 1"),
        ({"sinks": HEALTHY.sinks | {SIDECAR_LOG: {"id": None}}}, "sidecar's log: 1 of 1"),
        (
            {"verified": HEALTHY.verified | {COLLECTOR_LOG: (1, "")}},
            "verify on the collector's log: status 1",
        ),
        ({"verified": {COLLECTOR_LOG: (0, "")}}, "verify on the sidecar's log: status None"),
        ({"check_seconds": [(0.1, 0), (5.2, 1)]}, "availability checks: 2 answered, the slowest in 5.20 s"),
        ({"check_seconds": []}, "availability checks: 0 answered"),
        ({"faults": ["status 503, not 257"]}, "other faults: 1"),
    ],
)
def test_each_check_can_fail(change, finding):
    [failure] = failures(replace(HEALTHY, **change))
    assert failure.startswith(finding)


def test_a_secret_or_a_repeat_in_a_log_is_a_fault():
    record, event = Record(), {"stage": "ResponseComplete", "verb": "create", "auditID": "id"}
    record.note_events(COLLECTOR_LOG, SECRET.encode(), [event, event])
    assert [fault.split(" ", 1)[1] for fault in record.faults] == [
        "a secret reached the collector's log",
        "the collector's log has two final events of id",
    ]


def test_an_outage_excuses_only_what_overlaps_it():
    outages, before = Outages(), time.monotonic()
    assert not outages.since(before)
    with outages.expected():
        assert outages.since(time.monotonic())
    assert outages.since(before)
    assert not outages.since(time.monotonic() + 1e-6)


@pytest.mark.cluster
def test_short_soak():
    assert main(["--minutes=1", "--watches=100"]) == 0
