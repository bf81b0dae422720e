"""The flags in docs/receivers.md against the limits past which each receiver loses events behind a 200."""

import json
import math
import re

import pytest
from msgspec import Raw

from sidecar.audit.annotations import POD, TRUNCATED
from sidecar.audit.event_line import encode_line
from sidecar.backends.webhook.formats import OtlpFormat
from tests.rig.receiver import Receiver
from tests.rig.sinks import ROOT, event, numbers
from tests.rig.trail import TrailPod

# By their documentation: the most bytes of an event, bytes of a POST, and events in a POST.
LIMITS = {
    "Kafka": (math.inf, 1_000_000, math.inf),  # producer.max_message_bytes
    "Loki": (256 * 1024, 4 << 20, math.inf),  # max_line_size, and its gRPC message size
    "Splunk": (None, 1_000_000, math.inf),  # the recipe's TRUNCATE
    "Datadog": (1_000_000, 5_000_000, 1000),
    "Falco": (256 * 1024, 12 << 20, math.inf),  # maxEventSize and webhookMaxBatchSize
}


def recipe_for(name):
    return re.search(rf"(?ms)^## {name}$.*?(?=^## )", (ROOT / "docs/receivers.md").read_text())[0]


def flags_in(recipe):
    return re.findall(r"(?m)^--\S+", recipe)


def backlog():
    """2,006 events, of which the last is too large for any receiver."""
    quotes = Raw(json.dumps({"doubled by escaping": '"' * 115_000}).encode())
    return [
        *(event(number, padding=0 if number < 1500 else 9000) for number in range(2000)),
        *(event(number, response_object=quotes) for number in range(2000, 2005)),
        event(2005, padding=1_200_000),
    ]


@pytest.mark.parametrize("name", LIMITS)
def test_a_recipe_delivers_a_backlog_and_large_events_within_the_limits(rig, tmp_path, name):
    recipe = recipe_for(name)
    event_bytes, post_bytes, post_events = LIMITS[name]
    event_bytes = event_bytes or int(re.search(r"TRUNCATE = (\d+)", recipe)[1])
    with Receiver() as receiver:
        receiver.stop()
        kubeconfig = f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}"
        pod = TrailPod(rig).start(kubeconfig, *flags_in(recipe)).record(*backlog())
        receiver.start()
        pod.stop()
    assert (numbers(receiver.events), rig.lost("webhook")) == (list(range(2006)), 0)
    assert numbers(each for each in receiver.events if TRUNCATED in each["annotations"]) == [2005]
    assert max(len(json.dumps(each, separators=",:")) for each in receiver.events) <= event_bytes
    assert max(len(post.body) for post in receiver.posts) <= post_bytes
    assert max(len(post.events) for post in receiver.posts) <= post_events


def test_a_body_cannot_choose_its_events_time_in_splunk():
    """Splunk reads the time after the first match of TIME_PREFIX, and bodies come before the time."""
    forged = event(request_object=Raw(b'{"stageTimestamp":"2001-01-01T00:00:00.000000Z"}'))
    prefix, line = re.search(r"TIME_PREFIX = (.*)", recipe_for("Splunk"))[1], encode_line(forged).decode()
    assert line[re.search(prefix, line).end() :].startswith(forged.stage_timestamp)


def test_each_pod_is_a_resource_of_its_own_so_that_loki_gives_it_a_stream():
    lines = b"".join(encode_line(event(annotations={POD: pod})) for pod in ("shop/a", "shop/b", "shop/a"))
    resources = json.loads(b"".join(OtlpFormat().encode(lines).pieces))["resourceLogs"]
    assert [
        (each["resource"]["attributes"][-1], len(each["scopeLogs"][0]["logRecords"])) for each in resources
    ] == [
        ({"key": "service.instance.id", "value": {"stringValue": pod}}, count)
        for pod, count in (("shop/a", 2), ("shop/b", 1))
    ]
