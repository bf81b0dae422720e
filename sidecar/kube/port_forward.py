"""A byte stream to a port of a pod, through kube-apiserver and the kubelet.

The `kubernetes` package has a client for this, but it drops a kubeconfig's impersonation and makes a TLS
connection by other rules. So ApiClient makes the request, and wsproto reads the WebSocket.
"""

import errno
import io
import os
from base64 import b64encode
from typing import Any, Final

from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Ping

from sidecar.kube.client import ApiClient

# Each message begins with its channel's number. The first message of each channel holds only the port.
_DATA: Final = 0
_ERRORS: Final = 1
_READ_BYTES: Final = 256 * 1024


class PortForward(io.RawIOBase):
    """Raises ApiError if it is refused, and OSError once it is open."""

    def __init__(self, client: ApiClient, pod_path: str, port: int) -> None:
        headers = {
            "Accept": "*/*",
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": b64encode(os.urandom(16)).decode(),
            "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
        }
        self._incoming, self._socket = client.upgrade(f"{pod_path}/portforward", headers, ports=str(port))
        self._websocket = Connection(ConnectionType.CLIENT)
        self._message, self._received = bytearray(), bytearray()
        self._begun: set[int] = set()
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._has_ended:
            raise OSError(errno.EPIPE, "the port-forward has ended")
        self._socket.sendall(self._websocket.send(BytesMessage(bytes([_DATA]) + bytes(data))))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        while not (self._received or self._has_ended):
            self._receive()
        count = min(len(buffer), len(self._received))
        buffer[:count] = self._received[:count]
        del self._received[:count]
        return count

    def _receive(self) -> None:
        self._websocket.receive_data(self._incoming.read1(_READ_BYTES) or None)
        for event in self._websocket.events():
            if isinstance(event, CloseConnection):
                self._has_ended = True
            elif isinstance(event, Ping):
                self._socket.sendall(self._websocket.send(event.response()))
            elif isinstance(event, BytesMessage):
                self._message += event.data
                if event.message_finished and self._message:
                    self._take(self._message[0], self._message[1:])
                    self._message.clear()

    def _take(self, channel: int, data: bytearray) -> None:
        if channel not in self._begun:
            self._begun.add(channel)
        elif channel == _ERRORS:
            raise OSError(errno.ECONNREFUSED, data.decode(errors="replace"))
        else:
            self._received += data
