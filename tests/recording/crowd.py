"""Callers of every costly kind, and a server that can hold ten thousand watches, around one real sidecar.

Each method of Crowd that KINDS names adds callers, and leaves them holding as much memory as they can.
"""

import gzip
import os
import queue
import re
import resource
import select
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import ngh2

from sidecar.authn.configmap import NAME
from sidecar.config.memory import MIB, MemoryBudget
from tests.proxy.wire import WATCH
from tests.recording.loads import SMALL_ALIAS_BOMB, YAML, alias_bomb, create_at_once, json_of, serve
from tests.rig import http2
from tests.rig.api import StandInApi
from tests.rig.client import Client, identity
from tests.rig.http2 import Http2Client, frame
from tests.rig.server import FLUNDERS, Response, StandInServer
from tests.rig.sidecar import Pod
from tests.rig.waiting import free_port, wait_until
from tests.tools.benchmark.usage import memory_mib, own_memory_mib

EVENT = b'{"type":"ADDED","object":"%b"}\n' % (b"x" * 200_000)
LARGE_CONFIGMAP = b'{"metadata":{"name":"large"},"data":{"a":"%b"}},' % (b"x" * 1_000_000)
LAST_CONFIGMAP = b'{"metadata":{"name":"%b","namespace":"kube-system"},"data":{}}' % NAME.encode()


class CrowdServer(StandInServer):
    """Answers watches over HTTP/2, as a Go server would, and keeps no request."""

    def __init__(self, port):
        super().__init__(port=port)
        self.outboxes = []

    def _accept(self, context):
        context.set_alpn_protocols(["h2", "http/1.1"])
        super()._accept(context)

    def answer(self, request):
        if request.method == "PRI":  # HTTP/2's preface
            return self._serve_watches(request)
        if size := re.search(r"size=(\d+)", request.target):
            return Response(200, iter([b'{"items":"', *[b"x" * 10_000] * (int(size[1]) // 10_000), b'"}']))
        if "timeout=x" in request.target:
            return Response(
                400, {"kind": "Status", "apiVersion": "v1", "message": "invalid timeout", "code": 400}
            )
        return serve(request)

    def broadcast(self, event):
        for outbox in self.outboxes:
            outbox.put(event)

    def _serve_watches(self, request):
        sock, session, watches = request.connection, ngh2.Connection(ngh2.Role.SERVER), set()
        self.outboxes.append(outbox := queue.Queue())
        session.initiate_connection({ngh2.Setting.MAX_CONCURRENT_STREAMS: 1000})
        session.receive_data(b"PRI * HTTP/2.0\r\n\r\n" + request.reader.read1())
        while True:
            for event in session.events():
                if isinstance(event, ngh2.RequestReceived):
                    watches.add(event.stream_id)
                    with suppress(ngh2.StreamProtocolError):
                        session.send_response(event.stream_id, [(b":status", b"200")])
                elif isinstance(event, ngh2.StreamClosed):
                    watches.discard(event.stream_id)
            if not outbox.empty():
                event = outbox.get()
                for watch in watches:
                    session.send_data(watch, event)
            sock.sendall(session.data_to_send())
            poll = select.poll()
            poll.register(sock, select.POLLIN)
            if sock.pending() or poll.poll(100):
                if not (data := sock.recv(65536)):
                    return
                session.receive_data(data)


def list_configmaps(_request):
    return Response(200, iter([b'{"items":[', *[LARGE_CONFIGMAP] * 30, LAST_CONFIGMAP, b"]}"]))


class Crowd(ExitStack):
    host = "127.0.0.1"

    def __init__(self, directory):
        super().__init__()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 20_000)), hard))
        api, self._relay_port = StandInApi(directory / "api"), free_port()
        api.handler = list_configmaps
        self.callback(api.stop)
        flags = f"--authentication-kubeconfig={api.kubeconfig}", f"--api-relay-port={self._relay_port}"
        rules = [{"level": "RequestResponse", "omitStages": ["RequestReceived"]}]
        self.pod = pod = Pod(directory / "pod", *flags, "--audit-log-maxsize=10000", policy=rules)
        pod.server.stop()
        pod.server = CrowdServer(pod.server.port)
        self.sidecar = pod.start().sidecar
        self.pid = self.sidecar.process.pid
        self._cap()
        self.callback(pod.close)
        self.callers = self.enter_context(ExitStack())
        self.watchers = []
        # The first request of each kind loads code, which is part of the idle size.
        assert create_at_once(pod, "ana", [json_of(1000, token="t")]) == [201]
        self.idle_mib = own_memory_mib(self.pid)

    def _cap(self):
        """The kernel holds the main process to what the decoders leave of the limit; they cap themselves.

        With MEMORY_CGROUP naming a memory cgroup in which the test may make another, that caps them together.
        """
        budget = MemoryBudget()
        resource.prlimit(self.pid, resource.RLIMIT_DATA, (budget.limit - budget.decoder_bytes,) * 2)
        if parent := os.environ.get("MEMORY_CGROUP"):
            group = Path(parent) / f"audit-sidecar-{self.pid}"
            group.mkdir()
            self.callback(wait_until, lambda: _removed(group), "the decoders to end")
            setting = group / ("memory.max" if (group / "memory.max").exists() else "memory.limit_in_bytes")
            # Memory that the process has already is not moved into the cgroup.
            setting.write_text(str(budget.limit - int(memory_mib(self.pid) * MIB)))
            (group / "cgroup.procs").write_text(str(self.pid))

    def charged_mib(self, **labels):
        return self.sidecar.metric("audit_sidecar_memory_held_bytes", **labels) / MIB

    def grown_mib(self, field="VmRSS"):
        return own_memory_mib(self.pid, field) - self.idle_mib

    def settle(self):
        """Waits until the sidecar has taken all that it is going to."""
        readings = []

        def is_still():
            readings.append(self.sidecar.metric("process_cpu_seconds_total"))
            return len(readings) > 10 and readings[-1] - readings[-2] < 0.025

        wait_until(is_still, "the sidecar to rest", timeout=120)

    def connect(self, user, reading=True):
        """As the aggregator does for `user`, or with no credentials if that is None."""
        credential = self.pod.front_proxy if user else None
        groups = ["system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"]
        client = Http2Client(self.sidecar.port, credential, identity(user, groups) if user else (), self.host)
        self.callers.enter_context(client).connect().socket.settimeout(120)
        if not reading:
            client.socket.sendall(frame(http2.SETTINGS, payload=(4).to_bytes(2) + bytes(4)))
        return client

    def _open(self, user, count, method, target, headers=(), reading=True):
        """Yields each connection with its newest streams, in batches."""
        for start in range(0, count, 100):
            if start % 900 == 0:
                client = self.connect(user, reading)
            streams = [
                client.open(method, target, headers, method == "GET") for _ in range(min(100, count - start))
            ]
            yield client, streams

    def _get(self, user, count, target, reading=True, headers=()):
        statuses = Counter()
        for client, streams in self._open(user, count, "GET", target, headers, reading):
            client.wait(lambda streams=streams: all(stream.heads for stream in streams))
            statuses.update(stream.status for stream in streams)
            if "watch" in target:
                self.watchers += [(client, stream) for stream in streams if stream.status == 200]
        return statuses

    def idle_watches(self, count, headers=()):
        return self._get("watcher", count, WATCH, headers=headers)

    def blocked_watches(self, count):
        """The aggregator has no room for any of them when a large event comes."""
        statuses = self._get("watcher", count, WATCH, reading=False)
        self.pod.server.broadcast(EVENT)
        return statuses

    def unread_lists(self, count):
        return self._get("lister", count, f"{FLUNDERS}?size=300000", reading=False)

    def unread_ends(self, count):
        """Each response is whole at once, so its request ends while its bytes still wait."""
        return self._get("reader", count, f"{FLUNDERS}?size=10000", reading=False)

    def unfinished_uploads(self, count):
        for client, streams in self._open(
            "uploader", count, "POST", FLUNDERS, [("Content-Length", "3000000")]
        ):
            for stream in streams:
                client.socket.sendall(frame(http2.DATA, 0, stream.id, bytes(16_000)) * 4)

    def anonymous_heads(self, count):
        """One emoji makes Python store the whole name at four bytes a character."""
        for start in range(0, count, 4):
            client = self.connect(None)
            for number in range(start, start + 4):
                target = f"{FLUNDERS}/%F0%9F%98%80{number}{'a' * 60_000}"
                client.open("PUT", target, [("Content-Length", "10")], end_stream=False)

    def unfinished_heads(self, count):
        for _ in range(count):
            connection = self.callers.enter_context(self.pod.client().connect())
            with suppress(OSError):
                connection.sendall(b"GET / HTTP/1.1\r\n" + b"X-Padding: %b\r\n" % (b"a" * 68) * 990)

    def relayed_lists(self, count):
        """Of 29 MiB each, all at once."""
        ends = []

        def read():
            with Client(self._relay_port) as client:
                client.connection.request("GET", "/api/v1/configmaps")
                response, end = client.connection.getresponse(), b""
                while piece := response.read(MIB):
                    end = end[-3000:] + piece[-3000:]
                ends.append(end)

        readers = [threading.Thread(target=read) for _ in range(count)]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, readers))
        assert [b"requestheader-allowed-names" in end for end in ends] == [True] * count

    def failed_bombs(self, count):
        """Few bytes that unpack to megabytes, in requests that the server fails without reading them."""
        packed = gzip.compress(b'{"a":[' + b'{"token":1},' * 1_600_000 + b"1]}")
        with self.pod.aggregator("bomber") as client:
            for body, headers in [
                (packed, {"Content-Encoding": "gzip"}),
                (SMALL_ALIAS_BOMB, YAML),
                (alias_bomb(), YAML),
            ] * count:
                assert client.request("POST", f"{FLUNDERS}?timeout=x", body, headers).status == 400


# With as many of each as killed a sidecar that counted things and not bytes.
KINDS = {
    "anonymous_heads": 680,
    "unfinished_heads": 250,
    "blocked_watches": 6500,
    "unread_lists": 5000,
    "unread_ends": 3000,
    "unfinished_uploads": 2900,
    "relayed_lists": 16,
    "failed_bombs": 27,
}


def _removed(group):
    with suppress(OSError):
        group.rmdir()
    return not group.exists()
