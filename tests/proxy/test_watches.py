"""Many watches: their limit, their place among connections, and HTTP/2 toward the server."""

import queue
from contextlib import ExitStack

import pytest

from sidecar.config.memory import SMALLEST_LIMIT
from sidecar.net.tls_connection import CONNECTION_BYTES
from sidecar.proxy.admission import MAX_DIRECT_CALLERS
from tests.proxy.wire import WATCH
from tests.rig import http2
from tests.rig.client import identity
from tests.rig.http2 import Http2Client, frame
from tests.rig.server import FLUNDERS, Response, StandInServer, default_handler, flunder
from tests.rig.sidecar import Sidecar
from tests.rig.waiting import wait_until


class Watched:
    """A handler whose watches send what `events` is given, and end at None."""

    def __init__(self):
        self.events = queue.Queue()

    def __call__(self, request):
        return (
            Response(200, iter(self.events.get, None))
            if "watch" in request.target
            else default_handler(request)
        )


def connect(pod):
    return Http2Client(pod.sidecar.port, pod.front_proxy, identity("ana", ["clerks"]))


def opened(client):
    stream = client.open("GET", WATCH)
    client.wait(lambda: stream.heads)
    return stream


@pytest.mark.slow
def test_at_the_limit_new_watches_get_429_and_everything_else_goes_on(start_pod):
    pod = start_pod(f"--memory-limit={SMALLEST_LIMIT}", handler=Watched())
    with connect(pod) as client:
        watches = []
        while (refused := opened(client)).status == 200:
            watches.append(refused)
        assert 350 < len(watches) == pod.sidecar.metric("audit_sidecar_watches")
        assert (refused.status, refused.heads[0]["Retry-After"]) == (429, "1")
        assert pod.sidecar.metric("audit_sidecar_watch_capacity_used_ratio") > 0.8
        assert pod.sidecar.metric("audit_sidecar_refusals_total", reason="watches") == 1
        assert client.request("POST", FLUNDERS, flunder()).status == 201
        assert not any(watch.over for watch in watches)
        # The limit is in bytes, and the create's connection to the server has taken some too.
        for watch in watches[-3:]:
            client.cancel(watch)
        wait_until(lambda: pod.sidecar.metric("audit_sidecar_watches") == len(watches) - 3)
        assert opened(client).status == 200
        assert pod.aggregator("bob").stream(WATCH).status == 200, "only the user who holds most is refused"
    wait_until(lambda: pod.sidecar.metric("audit_sidecar_watches") <= 1)


@pytest.mark.slow
def test_a_connection_with_a_watch_is_never_closed_to_make_room(start_pod):
    pod = start_pod(handler=(watched := Watched()))
    agent = pod.client(pod.client_ca.issue("agent"))
    watch = agent.stream(WATCH)
    with ExitStack() as stack:
        for _ in range(MAX_DIRECT_CALLERS + 2):
            stack.enter_context(agent.connect())
        wait_until(lambda: pod.sidecar.metric("audit_sidecar_refusals_total", reason="connections") == 2)
    watched.events.put(b"still here\n")
    assert watch.readline() == b"still here\n"


@pytest.fixture
def h2_pod(pod, tmp_path):
    """A pod whose server speaks HTTP/2. A second sidecar, as `inner`, plays it."""
    pki, port = pod.sidecar.backend_pki_dir, pod.server.port
    pod.server.stop()
    pod.server = StandInServer(Watched())
    pod.inner = Sidecar(
        tmp_path / "inner",
        pod.server.port,
        f"--secure-port={port}",
        f"--tls-cert-file={pki}/tls.crt",
        f"--tls-private-key-file={pki}/tls.key",
        f"--requestheader-client-ca-file={pki}/ca.crt",
    ).start()
    pod.server.start(pod.inner.backend_pki_dir)
    yield pod
    pod.inner.kill()


def test_watches_share_one_connection_to_a_server_that_speaks_http2(h2_pod):
    pod, events = h2_pod, h2_pod.server.handler.events
    with connect(pod) as client:
        first, *others = [opened(client) for _ in range(20)]
        held = pod.inner.metric("audit_sidecar_memory_held_bytes", use="connections")
        assert held == (20 + 1) * CONNECTION_BYTES, "one for each watch toward the stand-in, and one for all"
        assert pod.server.requests[0].values("X-Remote-Group") == ["clerks", "system:authenticated"]

        for watch in others:
            client.cancel(watch)
        wait_until(lambda: pod.inner.metric("audit_sidecar_watches") == 1)
        for _ in range(20):  # one for each thread of the stand-in, 19 of which have lost their connections
            events.put(None)
        assert client.finish(first).status == 200


def test_a_watch_that_is_not_read_holds_back_only_its_own_stream_from_the_server(h2_pod):
    sent = []

    def endless():
        while len(sent) < 2000:
            sent.append(1)
            yield bytes(100_000)

    h2_pod.server.handler = lambda request: Response(200, endless() if not sent else iter([b"other\n"]))
    with connect(h2_pod) as client:
        stalled = client.open("GET", WATCH)
        stalled.reading = False
        client.wait(lambda: len(stalled.body) == http2.WINDOW)
        for _ in range(20):
            assert client.get(WATCH).body == b"other\n"
        assert len(sent) < 500
        stalled.reading = True
        client.socket.sendall(frame(http2.WINDOW_UPDATE, 0, stalled.id, http2.WINDOW.to_bytes(4)))
        client.wait(lambda: len(stalled.body) > 1 << 20)


def test_watches_break_off_with_their_server_and_work_again_when_it_is_back(h2_pod):
    with connect(h2_pod) as client:
        watch = opened(client)
        h2_pod.inner.kill()
        client.wait(lambda: watch.over)
        assert (watch.ended, client.get(WATCH).status) == (False, 503)
        h2_pod.inner.start()
        assert opened(client).status == 200
