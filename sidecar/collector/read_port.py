"""The collector's read port. It is on loopback, so the right to forward a port is the right to read.

It only hands out bytes of the logs' files. Readers search and verify them on their own machines.
"""

import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from sidecar.support.pacing import TokenBucket
from sidecar.trail.folder import Folder
from sidecar.trail.remote import LONGEST_REQUEST, answer

MAX_READERS: Final = 16
_IDLE_SECONDS: Final = 60
# All readers together get this share of a core, after a burst that is enough for most questions.
# Intake loses over twice as much, since the threads share the interpreter and its caches.
_CPU_SHARE: Final = 0.03
_BURST_MILLISECONDS: Final = 500


class ReadPort:
    """Serves each reader on a thread of its own, so that a slow reader or disk never holds up intake."""

    def __init__(self, listener: socket.socket, folders: Mapping[str, Folder]) -> None:
        self._folders = folders
        self._places = threading.Semaphore(MAX_READERS)
        self._cpu = TokenBucket(1000 * _CPU_SHARE, _BURST_MILLISECONDS)
        self._turn = threading.Lock()
        listener.setblocking(True)
        threading.Thread(target=self._accept, args=[listener], name="read port", daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            try:
                reader, _ = listener.accept()
            except OSError:
                time.sleep(1)  # descriptors have run out
                continue
            if self._places.acquire(blocking=False):
                threading.Thread(target=self._serve, args=[reader], name="reader", daemon=True).start()
            else:
                reader.close()

    def _serve(self, reader: socket.socket) -> None:
        with suppress(OSError), reader, reader.makefile("rb") as requests:
            reader.settimeout(_IDLE_SECONDS)
            reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            paid = 0.0
            while (request := requests.readline(LONGEST_REQUEST)).endswith(b"\n"):
                with self._turn:
                    time.sleep(max(self._cpu.ready_at - time.monotonic(), 0))
                    response = answer(self._folders, request)
                    spent = time.thread_time()
                    self._cpu.take(time.monotonic(), 1000 * (spent - paid))
                    paid = spent
                reader.sendall(response)
        self._places.release()
