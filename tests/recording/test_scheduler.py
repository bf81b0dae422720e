"""The scheduler with its real decoder processes."""

import os
import queue
import signal
from pathlib import Path

import pytest
from twisted.internet.task import Clock

from sidecar.codec.body import Body
from sidecar.config.memory import MemoryBudget
from sidecar.config.reloading import Reloading
from sidecar.proxy.exchange import RECORDING_SECONDS
from sidecar.recording.findings import Priority
from sidecar.recording.recorder import BodyLimits, priority_of
from sidecar.recording.scheduler import DEADLINE_SECONDS, IDLE_SECONDS, DecodeScheduler, FairQueue
from sidecar.redaction.rules_file import parse_redaction
from sidecar.support.ledger import Account, Ledger
from tests.recording.exchanges import (
    ENCODINGS,
    HIDDEN,
    Outcome,
    as_cbor,
    cart,
    envelope,
    examine,
    job,
    message,
    stored,
)
from tests.rig.waiting import readable, wait_until

RULES = "rules: [{resources: [carts], redact: [spec.pin]}]"
COSTLY = ENCODINGS["yaml"](cart({"pin": 1, "lines": ["some text"] * 2000}))
VERY_COSTLY = ENCODINGS["yaml"](cart({"lines": ["some text"] * 50_000}))


class Scene(Clock):
    """A scheduler, and a reactor that runs only when a test waits."""

    def __init__(self):
        super().__init__()
        redaction = Reloading("redaction", [], lambda: parse_redaction(RULES.encode(), "f"))
        self.memory = Account(Ledger(1 << 20))
        self.scheduler = DecodeScheduler(self, redaction, MemoryBudget().decoder_bytes, self.memory)
        self.from_threads = queue.Queue()

    def callFromThread(self, function, *arguments):
        self.from_threads.put((function, arguments))

    def start(self, job, user="ana", priority=Priority.WRITE):
        """A list that holds the findings once there are any."""
        result = []
        self.scheduler.decode(job, user, priority, result.append)
        return result

    def wait_for(self, result):
        while not result:
            function, arguments = self.from_threads.get(timeout=100)
            function(*arguments)
        return Outcome(*result)

    def decode(self, job, **options):
        return self.wait_for(self.start(job, **options))

    def stopped_decoder(self, priority):
        """Starts the decoder that serves this priority first, and suspends it."""
        self.decode(job(COSTLY), priority=priority)
        [decoder] = decoders()
        os.kill(decoder, signal.SIGSTOP)
        return decoder


@pytest.fixture
def scene():
    scene = Scene()
    yield scene
    scene.scheduler.close()
    assert not decoders()


def decoders():
    """This process's children that are decoders."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if parent == os.getpid() and b"decoder_process" in (process / "cmdline").read_bytes():
                found.append(int(process.name))
        except OSError:
            continue
    return found


def test_plain_json_starts_no_process_however_large(scene):
    large = stored({"lines": ["some text"] * 800_000})
    assert Outcome(*scene.start(job(large, large, url="/api/v1/things"))).response == large
    assert Outcome(*scene.start(job(method="GET", code=200))).ref["resource"] == "carts"
    assert not decoders()


def test_an_ordinary_body_in_cbor_or_protobuf_starts_no_process(scene):
    spec = {"lines": ["some text"] * 1500}
    for body in as_cbor(stored(spec)), envelope("Cart", (1, message((1, "c-1"))), (2, str(spec))):
        assert Outcome(*scene.start(job(body, body))).response["metadata"]["name"] == "c-1"
    assert not decoders()


@pytest.mark.parametrize(
    "body",
    [
        COSTLY,
        Body(b"{" + b'"a":0,' * 300_000 + b'"a":0}'),
        Body(b'{"password":[' + b",".join([b"[" + b"1," * 1900 + b"1]"] * 40) + b"]}"),
        Body(b"a: [" + b"{1.1}," * 3000 + b"]", b"application/yaml"),
        Body(b"a: &a [x, x]\nb: [*a, *a]", b"application/yaml"),
        Body(b'{"a":[' + b"[]," * 20_000, cut=True),
        Body(b'{"a":' + b"[0," * 9000 + b"0" + b"]" * 9000 + b"}"),
    ],
    ids=["yaml", "keys", "secrets", "dense yaml", "aliases", "cut", "deep"],
)
def test_a_costly_body_goes_to_a_decoder_which_finds_what_the_loop_would(scene, body):
    pending = scene.start(job(body))
    assert not pending
    assert scene.wait_for(pending).everything == examine(body, rules=RULES).everything


def test_no_resource_name_makes_a_request_build_a_scanner(scene, monkeypatch):
    monkeypatch.delattr("hyperscan.Database")
    for resource, key in ("carts", "spec"), ("unheardofsecrets", "data"):
        outcome = Outcome(*scene.start(job({key: {"pin": "1"}}, url=f"/apis/new.example/v1/{resource}")))
        assert outcome.request == {key: {"pin": HIDDEN}}


def test_users_take_turns_and_refused_requests_come_last():
    jobs = FairQueue()
    for priority, user in [(Priority.REFUSED, "eve"), (Priority.READ, "bob"), *[(Priority.WRITE, "ana")] * 3]:
        jobs.put(priority, user, user)
    assert jobs.take() == "ana"
    jobs.put(Priority.WRITE, "ivy", "ivy")
    assert list(iter(jobs.take, None)) == ["ivy", "ana", "ana", "bob", "eve"]


def test_an_ordinary_write_does_not_wait_for_the_slow_decoder(scene):
    scene.stopped_decoder(Priority.REFUSED)
    stuck = [
        scene.start(job(COSTLY, code=403), "eve", Priority.REFUSED),
        scene.start(job(None, COSTLY, method="GET", code=200), "eve", Priority.READ),
        scene.start(job(VERY_COSTLY), "eve"),
    ]
    assert scene.decode(job(COSTLY)).omitted == {}
    assert not any(stuck)


def test_a_decoder_ends_after_a_while_without_work_and_returns_for_more(scene):
    seen = set()
    for _ in range(3):
        scene.advance(IDLE_SECONDS - 1)
        scene.decode(job(COSTLY))
        seen.update(decoders())
    assert len(seen) == 1
    scene.advance(IDLE_SECONDS)
    wait_until(lambda: not decoders(), "the decoder to end")
    assert scene.decode(job(COSTLY)).omitted == {}


def kill_during_a_job(decoder):
    with open(f"/proc/{decoder}/fd/0", "rb") as its_input:
        assert readable([its_input], 60), "the job never reached the decoder"
    os.kill(decoder, signal.SIGKILL)


def test_the_quick_decoders_death_costs_nothing(scene):
    decoder = scene.stopped_decoder(Priority.WRITE)
    pending = scene.start(job(COSTLY))
    kill_during_a_job(decoder)
    assert scene.wait_for(pending).omitted == {}


def test_the_slow_decoders_death_costs_one_body_and_no_name(scene):
    decoder = scene.stopped_decoder(Priority.READ)
    first, second = (scene.start(job(COSTLY, stored()), priority=Priority.READ) for _ in range(2))
    kill_during_a_job(decoder)
    outcome = scene.wait_for(first)
    assert outcome.omitted == {"request": "the decoder stopped"}
    assert (outcome.response, outcome.identity) == (stored(), ("c-1", "u-1", "7"))
    assert scene.wait_for(second).omitted == {}


def test_each_users_queue_is_bounded_and_closing_settles_it(scene):
    scene.stopped_decoder(Priority.REFUSED)
    waiting = []
    while not (one_too_many := scene.start(job(COSTLY), "eve", Priority.REFUSED)):
        waiting.append(one_too_many)
    assert 10 < len(waiting) < 15
    another = scene.start(job(COSTLY), "bob", Priority.REFUSED)
    assert Outcome(*one_too_many).omitted == {"request": "too many bodies are waiting to be decoded"}
    scene.scheduler.close()
    for result in [*waiting, another, scene.start(job(COSTLY))]:
        assert Outcome(*result).omitted == {"request": "the decoder stopped"}
    assert scene.memory.held == 0


def test_a_write_behind_a_long_queue_has_its_event_before_its_caller_gives_up(scene):
    decoder = scene.stopped_decoder(Priority.WRITE)
    running, queued = (scene.start(job(COSTLY, stored())) for _ in range(2))
    scene.advance(DEADLINE_SECONDS - 1)
    assert running == queued == []
    scene.advance(1)
    assert DEADLINE_SECONDS < RECORDING_SECONDS
    for outcome in Outcome(*running), Outcome(*queued):
        assert (outcome.omitted, outcome.response) == (
            {"request": "it waited too long for a decoder"},
            stored(),
        )
    os.kill(decoder, signal.SIGCONT)
    assert scene.decode(job(COSTLY)).omitted == {}
    assert len(running) == len(queued) == 1


@pytest.mark.parametrize("code", [400, 403, 409, 500])
def test_a_failed_request_gets_little_of_a_decoders_time(scene, code):
    dense = job(Body(b"a: [" + b"1," * 125_000 + b"]", b"application/yaml"), code=code)
    BodyLimits(1 << 18, scene).limit_job(dense, priority := priority_of(True, code), "eve")
    outcome = scene.decode(dense, priority=priority)
    assert outcome.omitted == {"request": "takes too long to decode for a request that failed"}


@pytest.mark.slow
def test_a_body_that_exhausts_the_decoders_memory_costs_only_itself(scene):
    count = 5_000_000
    heavy = Body(b"\xa1\x61a\x9a" + count.to_bytes(4) + b"\xa0" * count, b"application/cbor")
    outcome = scene.decode(job(heavy, stored()))
    assert outcome.omitted["request"] in ("needs too much memory to decode", "the decoder stopped")
    assert outcome.response == stored()
    assert scene.decode(job(VERY_COSTLY)).omitted == {}


@pytest.mark.slow
def test_a_list_of_8_mib_is_redacted_within_the_decoders_memory(scene):
    item = stored({"pin": 1, "lines": [{"sku": "a" * 390, "count": 1}] * 10})
    outcome = scene.decode(job(None, {"items": [item] * 2050}, method="GET", code=200))
    assert len(outcome.text) > 8 * 2**20
    assert [each["spec"]["pin"] for each in outcome.response["items"]] == [HIDDEN] * 2050


@pytest.mark.slow
def test_the_largest_write_is_redacted_within_the_decoders_memory(scene):
    large = stored({"users": [{"name": f"user-{n}", "token": f"hunter2-{n}"} for n in range(68_000)]})
    outcome = scene.decode(job(large, large))
    assert (outcome.omitted, len(outcome.text) > 5 * 2**20, b"hunter2" in outcome.text) == ({}, True, False)


def repeated(unit):
    return unit * (6 * 2**20 // len(unit) + 1)


ITEM = stored({"token": "hunter2", "text": "a" * 400})
PROTOBUF_ITEM = message(
    (1, message((1, "c" * 90), (12, message((1, "token"), (2, "hunter2"))))), (2, "s" * 40)
)
LARGE_LISTS = {
    "yaml": lambda: Body(b"items:\n" + repeated(ENCODINGS["yaml"]([ITEM]).data), b"application/yaml"),
    "cbor": lambda: Body(b"\xa1\x45items\x9f" + repeated(as_cbor(ITEM).data) + b"\xff", b"application/cbor"),
    "protobuf": lambda: Body(
        b"k8s\0" + message((1, message((2, "CartList"))), (2, repeated(message((2, PROTOBUF_ITEM)))))
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoding", LARGE_LISTS)
def test_a_list_of_6_mib_is_recorded_in_the_other_encodings_too(scene, encoding):
    outcome = scene.decode(job(None, LARGE_LISTS[encoding](), method="GET", code=200))
    assert outcome.omitted == {}
    assert outcome.text.count(HIDDEN.encode()) == len(outcome.response["items"]) > 9000


def test_a_fault_of_our_own_costs_the_bodies_and_quotes_nothing(scene, caplog):
    class Broken(bytes):
        def __hash__(self):
            raise KeyError("hunter2")

    outcome = scene.decode(job(Body(b"{}", Broken(b"application/json"))))
    assert (outcome.omitted, outcome.ref["resource"]) == ({"request": "internal error"}, "carts")
    assert "content-missing" in outcome.notes
    assert "KeyError" in caplog.text
    assert "hunter2" not in caplog.text
