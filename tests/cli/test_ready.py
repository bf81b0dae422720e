"""The startup probe, which must succeed at its first run however early that is, and the readiness probe."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

from sidecar.cli import main as cli
from sidecar.cli import ready
from tests.rig.api import StandInApi
from tests.rig.waiting import free_port


def test_it_outlasts_a_closed_port_and_a_503(monkeypatch):
    codes, port, refused = [503, 200], free_port(), threading.Event()
    monkeypatch.setattr(ready.time, "sleep", lambda _: (refused.set(), threading.Event().wait(0.05)))

    class Admin(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(codes.pop(0) if self.path == "/readyz" else 404)
            self.end_headers()

    with ThreadPoolExecutor() as pool:
        probe = pool.submit(cli.main, ["ready", f"--admin-port={port}"])
        assert refused.wait(30)
        with HTTPServer(("127.0.0.1", port), Admin) as admin:
            admin.timeout = 30
            admin.handle_request()
            admin.handle_request()
        assert (probe.result(), codes) == (0, [])


def test_it_gives_up_with_the_reason(monkeypatch, capsys):
    monkeypatch.setattr(ready, "_TIMEOUT_SECONDS", 0.1)
    assert cli.main(["ready", f"--admin-port={free_port()}"]) == 2
    assert "nothing answers" in capsys.readouterr().err


def test_the_pod_is_ready_only_while_the_sidecar_can_reach_its_server(start_pod, tmp_path):
    assert start_pod().sidecar.admin("/readyz/server").status == 200

    impostor = StandInApi(tmp_path)  # its certificate is not one that the sidecar knows
    pods = [start_pod(f"--backend-url=https://127.0.0.1:{port}") for port in (free_port(), impostor.port)]
    with ThreadPoolExecutor() as pool:
        closed, foreign = pool.map(lambda pod: pod.sidecar.admin("/readyz/server"), pods)
    impostor.stop()
    assert (closed.status, foreign.status) == (503, 503)
    assert b"refused" in closed.body
    assert b"certificate verify failed" in foreign.body
