"""`audit-sidecar drain`: the preStop hook.

A native sidecar gets its SIGTERM only after the server has exited, and an open watch holds the server for a
minute. The request travels by a socket in --pki-dir, which only the sidecar's own container can reach.
"""

import argparse
import contextlib
import socket
from pathlib import Path

from sidecar.support.errors import ConfigError

_SOCKET = "drain.sock"  # used from within its directory, since a socket's path may be only 108 bytes long
_TIMEOUT_SECONDS = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pki-dir", type=Path, required=True, metavar="DIR", help="the same as `serve` has")


def run(args: argparse.Namespace) -> int:
    """Returns once the sidecar has ended its watches, which it signals by hanging up."""
    try:
        with socket.socket(socket.AF_UNIX) as sock, contextlib.chdir(args.pki_dir):
            sock.settimeout(_TIMEOUT_SECONDS)
            sock.connect(_SOCKET)
            sock.recv(1)
    except OSError as error:
        raise ConfigError(f"no sidecar answers in {args.pki_dir}: {error.strerror or error}") from None
    return 0


def bind(pki_dir: Path) -> socket.socket:
    (pki_dir / _SOCKET).unlink(missing_ok=True)
    sock = socket.socket(socket.AF_UNIX)
    with contextlib.chdir(pki_dir):
        sock.bind(_SOCKET)
    sock.listen()
    sock.setblocking(False)
    return sock
