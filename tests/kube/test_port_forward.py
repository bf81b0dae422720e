"""A port-forward, against a stand-in for kube-apiserver and the kubelet."""

import io

import pytest
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage

from sidecar.kube.client import ApiClient
from sidecar.kube.port_forward import PortForward

SWITCHING = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
PORT = (9441).to_bytes(2, "little")


def forward(api, serve):
    """`serve(request, websocket)` runs once both channels are open."""

    def upgrade(request):
        websocket = Connection(ConnectionType.SERVER)
        openings = [websocket.send(BytesMessage(channel + PORT)) for channel in (b"\0", b"\1")]
        request.connection.sendall(SWITCHING + b"".join(openings))
        serve(request, websocket)

    api.handler = upgrade
    raw = PortForward(ApiClient(str(api.kubeconfig)), "/api/v1/namespaces/audit/pods/collector-0", 9441)
    return io.BufferedRWPair(raw, raw)


def test_bytes_go_both_ways_until_the_other_end_closes(api):
    sent = bytes(range(256)) * 4096

    def answer_reversed(request, websocket):
        received = b""
        while len(received) <= len(sent):
            websocket.receive_data(request.reader.read1(65536))
            received += b"".join(event.data for event in websocket.events())
        request.connection.sendall(websocket.send(BytesMessage(b"\0" + received[:0:-1])))

    stream = forward(api, answer_reversed)
    stream.write(sent)
    stream.flush()
    assert stream.read() == sent[::-1]


def test_a_message_on_the_channel_for_errors_is_raised(api):
    def refuse(request, websocket):
        request.connection.sendall(websocket.send(BytesMessage(b"\1nothing listens there")))

    with pytest.raises(OSError, match="nothing listens there"):
        forward(api, refuse).read(1)


def test_writing_to_a_connection_that_has_ended_is_an_os_error(api):
    stream = forward(api, lambda *_: None)
    assert stream.read() == b""
    with pytest.raises(BrokenPipeError):
        stream.write(bytes(1 << 20))
