"""The costliest batches, under the memory limit of the collector's pod, which the kernel enforces."""

import contextlib
import resource

import pytest
import yaml

from sidecar.collector.batches import MAX_BATCH_BYTES, MAX_DECODED_VALUES
from sidecar.config.memory import MIB
from sidecar.gocompat.flags import quantity
from tests.install.bases import COMPONENTS
from tests.rig.client import Client
from tests.rig.collector import Collector, event_list, ours, theirs
from tests.tools.benchmark.usage import memory_mib

pytestmark = pytest.mark.slow

*_, STATEFUL_SET = yaml.safe_load_all((COMPONENTS / "collector/collector.yaml").read_text())
LIMIT = quantity(STATEFUL_SET["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"])
LARGE = 60 * MIB
EMOJI = "\N{GRINNING FACE}".encode()


def repeated(text, size=LARGE):
    return text * (size // len(text))


def with_groups(groups, number=0):
    return ours(number).replace(b'"clerks",', groups)


def with_body(body, make=ours):
    return make().replace(b'"verb"', b'"requestObject":%b,"verb"' % body)


BATCHES = {
    "tiny items": (lambda: [repeated(b"0,") + b"0"], 400),
    "empty objects": (lambda: [repeated(b"{},") + b"{}"], 400),
    "the beginnings of events": (lambda: [repeated(b'{"level":"None","stage":"Panic"},') + b"{}"], 400),
    "13 million groups": (lambda: [with_groups(b'"ab",' * 13_000_000)], 413),
    "many events with many groups": (lambda: [with_groups(b'"ab",' * 10_000)] * 1200, 413),
    "as many groups as may be": (lambda: [with_groups(b'"ab",' * (MAX_DECODED_VALUES - 100))], 200),
    "a wide character in a long name": (lambda: [with_groups(b'"%b%b",' % (EMOJI, repeated(b"x")))], 413),
    "tiny values in a body": (lambda: [with_body(b"[%b0]" % repeated(b"0,"))], 200),
    "a wide character in a long body": (lambda: [with_body(b'"%b%b"' % (EMOJI, repeated(b"x")))], 200),
    "bytes to repair": (lambda: [with_body(b'"%b"' % repeated(b"\xff" * 999 + b","), theirs)], 413),
    "escapes to repair": (lambda: [with_body(b'"\\ud800%b"' % repeated(b"\\\\"), theirs)], 413),
    "nesting to cut": (lambda: [with_body(b"[" * 5000 + repeated(b"[],") + b"0" + b"]" * 5000)], 400),
}


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    """One sender holds all the unfinished uploads that it can."""
    collector = Collector(tmp_path_factory.mktemp("collector"), "--audit-log-maxbackup=0").start()
    resource.prlimit(collector.process.pid, resource.RLIMIT_DATA, (LIMIT, LIMIT))
    with contextlib.ExitStack() as stack:
        stack.callback(collector.kill)
        for _ in range(4):
            connection = stack.enter_context(Client(collector.port, collector.ca.issue("hoarder")).connect())
            connection.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % MAX_BATCH_BYTES)
            connection.sendall(b" " * (MAX_BATCH_BYTES - 1))
        yield collector
    assert collector.logged_bugs() == []


@pytest.mark.parametrize("name", BATCHES)
def test_no_batch_gets_it_killed_and_unfinished_uploads_keep_no_other_sender_out(collector, name):
    lines, status = BATCHES[name]
    with Client(collector.port, collector.credential) as client:
        answer = client.request("POST", "/", event_list(lines()))
    assert answer.status == status
    assert collector.post(ours(len(name))) == 200
    assert memory_mib(collector.process.pid, "VmHWM") * MIB < LIMIT * 4 // 5


def test_the_sender_that_holds_most_is_the_one_refused(collector):
    with Client(collector.port, collector.ca.issue("hoarder")) as client:
        assert client.request("POST", "/", event_list([ours(padding=8 * MIB)])).status == 503
