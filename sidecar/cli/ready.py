"""`audit-sidecar ready`: the startup probe.

The kubelet reports every probe that fails as a Warning event, and an httpGet fails until Python has started.
This command waits instead, so its first run succeeds as soon as the sidecar is ready.
"""

import argparse
import contextlib
import os
import socket
import time

from sidecar.support.errors import ConfigError

_TIMEOUT_SECONDS = 25  # within the probe's own timeout, so that the event gives our reason
_POLL_SECONDS = 0.05


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--admin-port", type=int, required=True, metavar="PORT", help="on $POD_IP, or else on loopback"
    )


def run(args: argparse.Namespace) -> int:
    address = os.environ.get("POD_IP", "127.0.0.1"), args.admin_port
    deadline, answer = time.monotonic() + _TIMEOUT_SECONDS, b""
    while time.monotonic() < deadline:
        # A bare socket, because http.client takes longer to import than the rest takes to run.
        with contextlib.suppress(OSError), socket.create_connection(address, _TIMEOUT_SECONDS) as sock:
            sock.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
            answer = sock.makefile("rb").read()
        if answer.split()[1:2] == [b"200"]:
            return 0
        time.sleep(_POLL_SECONDS)
    reason = answer.partition(b"\r\n\r\n")[2].decode(errors="replace").strip()
    raise ConfigError(f"not ready: {reason or f'nothing answers on port {args.admin_port}'}")
