"""An HTTP/2 client that shares no code with nghttp2, and sends whatever frames it is told to.

client = Http2Client(port, credential, identity("ana"))
client.request("POST", FLUNDERS, flunder())                  # a Reply, as from Client
stream = client.open("GET", WATCH); client.wait(lambda: stream.body)
"""

import json
import socket
from dataclasses import dataclass, field
from email.message import Message
from types import SimpleNamespace

import hpack

from tests.rig.client import TIMEOUT, Reply, client_context

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM = ACK = 1
END_HEADERS = 4
FRAME_BYTES = 16384
WINDOW = 65535


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def header_frames(stream, block, end_stream):
    starts = range(0, len(block) or 1, FRAME_BYTES)
    return b"".join(
        frame(
            CONTINUATION if start else HEADERS,
            (END_STREAM if end_stream and not start else 0) | (END_HEADERS if start == starts[-1] else 0),
            stream,
            block[start : start + FRAME_BYTES],
        )
        for start in starts
    )


def pseudo_headers(method, target):
    return [(":method", method), (":scheme", "https"), (":authority", "h"), (":path", target)]


@dataclass
class Stream:
    id: int
    window: int = WINDOW
    heads: list = field(default_factory=list)  # interim ones first
    body: bytearray = field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None
    reading: bool = True  # False gives the server no more window

    @property
    def over(self):
        return self.ended or self.reset is not None

    @property
    def status(self):
        return int(self.heads[-1][":status"]) if self.heads else None

    def reply(self):
        if not self.ended:
            raise ConnectionResetError(f"the stream was reset with code {self.reset}")
        return Reply(self.status, self.heads[-1], bytes(self.body))


class Http2Client:
    """One connection, for one thread, made at its first use. `headers` go with every request."""

    def __init__(self, port, credential=None, headers=(), host="127.0.0.1"):
        self.host, self.port, self.headers, self.socket = host, port, list(headers), None
        self.context = client_context(*([credential.cert_file, credential.key_file] if credential else []))
        self.context.set_alpn_protocols(["h2"])

    @property
    def connection(self):
        """As Client has it, so that tests can tell whether a connection has been kept."""
        return SimpleNamespace(sock=self.socket)

    def connect(self):
        plain = socket.create_connection((self.host, self.port), TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = self.context.wrap_socket(plain)
        assert self.socket.selected_alpn_protocol() == "h2"
        self._reader = self.socket.makefile("rb")
        self.encoder, self._decoder = hpack.Encoder(), hpack.Decoder(1 << 21)
        self.streams, self.settings, self.goaways, self.window, self._block = {}, None, [], WINDOW, b""
        self.socket.sendall(PREFACE + frame(SETTINGS) + frame(WINDOW_UPDATE, payload=(1 << 30).to_bytes(4)))
        self.wait(lambda: self.settings is not None)
        return self

    def request(self, method, target, body=None, headers=()):
        headers = list(headers.items() if isinstance(headers, dict) else headers)
        if body is not None:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            headers.append(("Content-Length", str(len(body))))
            if not any(name.lower() == "content-type" for name, _ in headers):
                headers.append(("Content-Type", "application/json"))
        stream = self.open(method, target, headers, end_stream=not body)
        if body:
            self.send_body(stream, body)
        return self.finish(stream)

    def get(self, target, headers=()):
        return self.request("GET", target, headers=headers)

    def open(self, method, target, headers=(), end_stream=True):
        lowered = [(name.lower(), value) for name, value in [*self.headers, *headers]]
        return self.open_raw([*pseudo_headers(method, target), *lowered], end_stream)

    def open_raw(self, fields, end_stream=True):
        if self.socket is None or self.goaways:
            self.close()
            self.connect()
        stream = Stream(2 * len(self.streams) + 1)
        self.streams[stream.id] = stream
        self.socket.sendall(header_frames(stream.id, self.encoder.encode(fields, huffman=False), end_stream))
        return stream

    def send_body(self, stream, body, end_stream=True):
        """Waits for window as it must, and stops if the response ends first."""
        body = memoryview(body)
        while body and not stream.over:
            self.wait(lambda: stream.over or min(stream.window, self.window) > 0)
            size = min(len(body), FRAME_BYTES, stream.window, self.window)
            piece, body = bytes(body[:size]), body[size:]
            stream.window -= size
            self.window -= size
            self.socket.sendall(frame(DATA, END_STREAM if end_stream and not body else 0, stream.id, piece))

    def cancel(self, stream):
        self.socket.sendall(frame(RST_STREAM, 0, stream.id, (8).to_bytes(4)))

    def finish(self, stream):
        self.wait(lambda: stream.over)
        return stream.reply()

    def wait(self, condition):
        """Reads frames until `condition` holds. ConnectionError if the connection ends first."""
        while not condition():
            head = self._reader.read(9)
            if len(head) < 9:
                raise ConnectionError("the connection ended")
            payload = self._reader.read(int.from_bytes(head[:3]))
            self._handle(head[3], head[4], self.streams.get(int.from_bytes(head[5:])), payload)

    def _handle(self, kind, flags, stream, payload):
        if kind in (HEADERS, CONTINUATION):
            self._block += payload
            if flags & END_HEADERS:
                stream.heads.append(Message())
                for name, value in self._decoder.decode(self._block):
                    stream.heads[-1][name] = value
                self._block = b""
        elif kind == DATA:
            stream.body += payload
            if payload and stream.reading and not flags & END_STREAM:
                self.socket.sendall(frame(WINDOW_UPDATE, 0, stream.id, len(payload).to_bytes(4)))
        elif kind == RST_STREAM and stream:
            stream.reset = int.from_bytes(payload)
        elif kind == WINDOW_UPDATE:
            (stream or self).window += int.from_bytes(payload)
        elif kind == GOAWAY:
            self.goaways.append((int.from_bytes(payload[:4]), int.from_bytes(payload[4:8])))
        elif kind == SETTINGS and not flags & ACK:
            entries = (payload[start : start + 6] for start in range(0, len(payload), 6))
            self.settings = {int.from_bytes(entry[:2]): int.from_bytes(entry[2:]) for entry in entries}
            self.socket.sendall(frame(SETTINGS, ACK))
        if kind in (HEADERS, DATA) and flags & END_STREAM:
            stream.ended = True

    def close(self):
        if self.socket:
            self._reader.close()
            self.socket.close()
        self.socket = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
