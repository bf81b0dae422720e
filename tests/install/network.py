"""A pod's network: a namespace with nothing but loopback, and relays that lead in and out of it."""

import contextlib
import ctypes
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig.programs import program

POD_IP = "10.244.0.2"  # exists only in the namespace
_CLONE_NEWNET = 0x40000000


class Network:
    """Namespaces belong to threads, so one thread stays inside and makes the pod's sockets and processes."""

    def __init__(self):
        self._thread = ThreadPoolExecutor(1)
        self._listeners = []
        assert self.inside(ctypes.CDLL(None).unshare, _CLONE_NEWNET) == 0, "cannot make a network namespace"
        for words in (["link", "set", "lo", "up"], ["address", "add", POD_IP, "dev", "lo"]):
            self.inside(subprocess.run, [program("ip"), *words], check=True)

    def inside(self, function, *args, **keywords):
        return self._thread.submit(function, *args, **keywords).result()

    def set_sysctl(self, name, value):
        assert name.startswith("net."), "only these belong to the namespace"
        self.inside(Path("/proc/sys", *name.split(".")).write_text, value)

    def connect(self, port, address=POD_IP):
        """As another pod would or, to 127.0.0.1, as `kubectl port-forward` does."""
        return self.inside(socket.create_connection, (address, port))

    def publish(self, port, address=POD_IP):
        """Returns a port on the test's loopback that leads to the pod's."""
        return self._relay(socket.create_server(("127.0.0.1", 0)), lambda: self.connect(port, address))

    def admit(self, port):
        """Lets the pod reach a port of the test's loopback, under the same address."""
        listener = self.inside(socket.create_server, ("127.0.0.1", port))
        self._relay(listener, lambda: socket.create_connection(("127.0.0.1", port)))

    def add_service(self, address, port, connect):
        """Makes a Service's address exist in this namespace alone, and lead to what `connect()` returns."""
        self.inside(subprocess.run, [program("ip"), "address", "add", address, "dev", "lo"], check=True)
        self._relay(self.inside(socket.create_server, (address, port)), connect)

    def close(self):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self._thread.shutdown()

    def _relay(self, listener, connect):
        def accept():
            with contextlib.suppress(OSError):
                while True:
                    _in_background(_splice, listener.accept()[0], connect)

        self._listeners.append(listener)
        _in_background(accept)
        return listener.getsockname()[1]


def _in_background(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _splice(near, connect):
    with contextlib.suppress(OSError, RuntimeError), near, connect() as far:  # RuntimeError: after close()
        outward = _in_background(_copy, near, far)
        _copy(far, near)
        outward.join()


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
