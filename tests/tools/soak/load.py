"""The callers of a soak. Each repeats one step, and all but one go through the aggregator."""

import http.client
import itertools
import json
import random
import threading
import time
from contextlib import contextmanager

from tests.rig.client import Client, bearer, identity
from tests.rig.control_plane import token
from tests.rig.http2 import SETTINGS, Http2Client, frame
from tests.rig.server import GROUP_VERSION
from tests.rig.waiting import wait_until
from tests.tools.benchmark import objects
from tests.tools.benchmark.packages import package

KIB = 2**10
PATIENCE = 120
BUSY = f"/apis/{GROUP_VERSION}/namespaces/busy/flunders"
QUIET = f"/apis/{GROUP_VERSION}/namespaces/quiet/flunders"
MERGE = {"Content-Type": "application/merge-patch+json"}
JSON_PATCH = {"Content-Type": "application/json-patch+json"}
APPLY = {"Content-Type": "application/apply-patch+yaml"}
_WATCHES_PER_CONNECTION = 100  # the most that kube-apiserver allows
_LARGE_WINDOWS = frame(
    SETTINGS, payload=(4).to_bytes(2) + (1 << 30).to_bytes(4)
)  # so that none needs an update


class Unexpected(Exception):
    pass


def expect(reply, status):
    if reply.status != status:
        raise Unexpected(f"status {reply.status}, not {status}: {getattr(reply, 'body', b'')[:200]}")
    return reply


def _secret():
    return f"{objects.SECRET}{random.getrandbits(64):x}"


def object_with_secrets():
    """They stand under keys, in a URL, in arguments, in variables and in YAML files. A few get gzipped."""
    seed, size = random.getrandbits(64), random.choices([KIB, 16 * KIB, 256 * KIB], [90, 9, 1])[0]
    document = objects.flunder(seed, size, secrets=True) if seed % 5 else package(seed, size)
    document["metadata"]["namespace"] = "busy"
    document["spec"] |= {
        "database": f"postgres://shop:{_secret()}@db.shop.svc/orders",
        "args": [f"--api-token={_secret()}"],
        "env": [{"name": "DB_PASSWORD", "value": _secret()}],
    }
    return document


def ask_as_aggregator(port, credential, host="127.0.0.1"):
    """The aggregator's availability check: on a new connection, with its certificate and its own name.

    Returns the reply and the seconds of the handshake, in which the server has no part.
    """
    with Client(port, credential, identity("system:kube-aggregator", ["system:masters"]), host) as client:
        began = time.monotonic()
        client.connection.connect()
        handshake = time.monotonic() - began
        return client.get(f"/apis/{GROUP_VERSION}"), handshake


class Load:
    """`front` has the aggregator, and `port` and `host` lead to the sidecar."""

    def __init__(self, front, record, watches, port, host="127.0.0.1"):
        self.front, self.record, self._port, self._host = front, record, port, host
        self.credential = front.front_proxy
        self.beacons_seen = [0] * watches
        self._stopping = threading.Event()

    @contextmanager
    def running(self, *others):
        """`others` are further callers, as (step, pause, outages). Watches are left open."""
        record = self.record
        beacon = {"apiVersion": GROUP_VERSION, "kind": "Flunder", "metadata": {"name": "beacon"}}
        expect(self.front.request("POST", QUIET, beacon | {"spec": {"replicas": 0}}), 201)
        brief = [
            *(self._repeat(self._life_of_an_object, 0.1, record.api_down) for _ in range(4)),
            self._repeat(self._list, 0.5, record.api_down),
            self._repeat(self._beacon, max(3, len(self.beacons_seen) / 1000), record.api_down),
            self._repeat(self._availability_check, 0.25, record.server_down),
            self._repeat(self._aggregators_opinion, 1, record.api_down),
            *(self._repeat(*other) for other in others),
        ]
        for _ in range(8):
            self._repeat(self._read_slowly, 1, record.api_down)
        # Retries come at about 250 a second, which leaves a restarting server enough CPU to start.
        watches = len(self.beacons_seen)
        for first in range(0, watches, _WATCHES_PER_CONNECTION):
            self._repeat(self._watch, max(1, watches / 250), record.api_down, first)
        try:
            yield self
        finally:
            self._stopping.set()
            for thread in brief:
                thread.join()

    def await_watches(self, seconds=PATIENCE):
        """Until every watch has delivered a change made from now on."""
        last = self.record.done["beacons"]
        wait_until(lambda: min(self.beacons_seen) > last, "every watch to get the next change", seconds)

    @contextmanager
    def _noting_faults(self, step, outages):
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            excusable = isinstance(error, Unexpected | OSError | http.client.HTTPException)
            if not (excusable and (outages.since(began) or self._stopping.is_set())):
                self.record.fault(f"{step.__name__}: {error!r}")

    def _repeat(self, step, pause, outages, *args):
        def repeat():
            while not self._stopping.wait(random.uniform(0, 2 * pause)):
                with self._noting_faults(step, outages):
                    step(*args)

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        return thread

    def _life_of_an_object(self):
        """Every verb of a write, in JSON and in YAML."""
        document = object_with_secrets()
        name = document["metadata"]["name"]
        with self.front.client("ana") as client:

            def write(method, target, body, headers, status):
                reply = client.request(method, target, body, {"Accept-Encoding": "gzip"} | headers)
                self.record.acknowledged[expect(reply, status).audit_id] = name

            item = f"{BUSY}/{name}"
            write("POST", BUSY, document, {}, 201)
            write("PATCH", item, b'{"spec":{"replicas":11}}', MERGE, 200)
            write(
                "PATCH", item, [{"op": "add", "path": "/spec/password", "value": _secret()}], JSON_PATCH, 200
            )
            write("PATCH", f"{item}?fieldManager=soak&force=true", objects.as_yaml(document), APPLY, 200)
            current = expect(client.get(item), 200).json()
            current["spec"]["replicas"] = 12
            write("PUT", item, current, {}, 200)
            write("DELETE", item, None, {}, 200)
            expect(client.get(item), 404)
        self.record.done["objects created, changed and deleted"] += 1

    def _list(self):
        expect(self.front.request("GET", BUSY, user="ana"), 200).json()
        self.record.done["lists"] += 1

    def _beacon(self):
        """Every watch must get the number that this writes."""
        number = self.record.done["beacons"] + 1
        patch = json.dumps({"spec": {"replicas": number}}).encode()
        reply = expect(self.front.request("PATCH", f"{QUIET}/beacon", patch, MERGE), 200)
        self.record.acknowledged[reply.audit_id] = "beacon"
        self.record.done["beacons"] = number

    def _watch(self, first):
        """Many on one HTTP/2 connection, as client-go has them. All get every change, so they take turns."""
        numbers = range(len(self.beacons_seen))[first : first + _WATCHES_PER_CONNECTION]
        with Http2Client(self.front.port, headers=bearer(token("admin"))) as client:
            client.connect().socket.settimeout(None)
            client.socket.sendall(_LARGE_WINDOWS)
            streams = {n: client.open("GET", f"{QUIET}?watch=true&resourceVersion=0") for n in numbers}
            for number, stream in itertools.cycle(streams.items()):
                stream.reading = False
                client.wait(lambda stream=stream: stream.over or stream.body.endswith(b"\n"))
                if stream.over or stream.status != 200:
                    raise Unexpected(f"a watch with status {stream.status} ended: {stream.body[-200:]}")
                event = json.loads(stream.body.splitlines()[-1])
                stream.body.clear()
                if event["type"] != "ERROR":
                    self.beacons_seen[number] = event["object"]["spec"]["replicas"]

    def _read_slowly(self):
        """Takes a trickle of a watch on every write, until it hangs up with the rest unread."""
        with self.front.client("admin") as client:
            stream = expect(client.stream(f"{BUSY}?watch=true&resourceVersion=0"), 200)
            deadline = time.monotonic() + random.uniform(5, 90)
            while time.monotonic() < deadline and stream.read1(256):
                time.sleep(0.5)
        self.record.done["slow readers"] += 1

    def _availability_check(self):
        began = time.monotonic()
        reply, handshake = ask_as_aggregator(self._port, self.credential, self._host)
        expect(reply, 200)
        if not self.record.server_down.since(began):
            self.record.check_seconds.append((time.monotonic() - began, handshake))

    def _aggregators_opinion(self):
        condition = self.front.availability(GROUP_VERSION)
        if condition["status"] != "True":
            raise Unexpected(f"the APIService is not available: {condition}")
