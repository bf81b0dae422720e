"""A collector's folder, written without a collector."""

import io
import socket
from contextlib import contextmanager

from sidecar.collector.read_port import ReadPort
from sidecar.trail.blocks import BlockWriter
from sidecar.trail.folder import LocalFolder
from sidecar.trail.remote import SIDECARS, ReadPortClient, RemoteFolder


def closed(lines):
    """The bytes of a closed file."""
    file = io.BytesIO()
    writer = BlockWriter(file)
    for line in lines:
        writer.add(line)
    writer.finish()
    return file.getvalue()


def closed_name(number, series="audit"):
    return f"{series}-2026-03-04T05-00-{number // 1000:02}.{number % 1000:03}.zst"


def write_store(path, files):
    (path / "digests").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path / name).write_bytes(content)
    return path


class _CountingStream(socket.SocketIO):
    def __init__(self, port, received):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as sock:
            self._own = sock.dup()
        super().__init__(self._own, "rw")
        self._received = received

    def readinto(self, buffer):
        self._received.append(super().readinto(buffer))
        return self._received[-1]

    def close(self):
        super().close()
        self._own.close()


def remote_folder(port, folder=SIDECARS):
    """Its `received` lists the size of each read from the socket."""
    received = []
    remote = RemoteFolder(ReadPortClient(lambda: _CountingStream(port, received)), folder, "collector")
    remote.received = received
    return remote


@contextmanager
def read_port(path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ReadPort(listener, {SIDECARS: LocalFolder(path)})
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
