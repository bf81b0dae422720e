"""Targets for both ends of the collector's read port."""

import io
import os
from contextlib import suppress

import msgspec
import zstandard

from sidecar.trail.folder import LocalFolder
from sidecar.trail.remote import LONGEST_REQUEST, SIDECARS, ReadPortClient, RemoteFolder, answer
from tests.tools.fuzz.target import scratch, target

SHOWN = {"audit.log": b"an event\n", "digests/1.json": b"a digest\n"}
HIDDEN = [".key", "digests/.key", "next.partial", "../key"]


class _GuardedFolder(LocalFolder):
    def read(self, name, start, length):
        assert os.path.normpath(self.path / name).startswith(f"{self.path}/"), name
        return super().read(name, start, length)


@target(
    [
        b'[1,"sidecars","",0,0]\n',
        b'[1,"sidecars","audit.log",3,100]\n',
        b'[1,"sidecars","digests/../../key",0,9]\n',
        b'[1,"sidecars","digests/.key",0,9]\n',
    ],
    b'..|/|.key|next.partial|digests|\\u0000|\\ud800|\\u002e|4611686018427387904|262145|-1|"kube-apiserver"',
)
def request(data):
    """Every request has an answer, which holds nothing but the log's own files."""
    with scratch() as root:
        (root / "log/digests").mkdir(parents=True)
        for name, content in (SHOWN | dict.fromkeys(HIDDEN, b"SECRET")).items():
            (root / "log" / name).write_bytes(content)
        response = answer({SIDECARS: _GuardedFolder(root / "log")}, data[:LONGEST_REQUEST])
    assert int.from_bytes(response[:4]) == len(response) - 4
    code, value = msgspec.msgpack.decode(zstandard.decompress(response[4:]))
    if isinstance(value, dict):
        assert value.keys() <= SHOWN.keys()
    else:
        assert not (code and value)
        assert any(value in content for content in SHOWN.values())


class _Collector(io.RawIOBase):
    """Sends these bytes, whatever it is asked."""

    def __init__(self, sent):
        self.readinto = io.BytesIO(sent).readinto

    def readable(self):
        return True

    def writable(self):
        return True

    def write(self, data):
        return len(data)


def _framed(content):
    packed = zstandard.compress(content)
    return len(packed).to_bytes(4) + packed


_ANSWERS = [msgspec.msgpack.encode(each) for each in [(0, b"an event\n"), (0, {"audit.log": 9}), (2, b"")]]


@target(_ANSWERS + [_framed(each) for each in _ANSWERS])
def response(data):
    """Whatever a collector sends, a reader gets what it asked for or an OSError."""
    for sent in data, _framed(data):

        def folder(sent=sent):
            return RemoteFolder(ReadPortClient(lambda: _Collector(sent)), SIDECARS, "collector")

        with suppress(OSError):
            assert all(type(size) is int for size in folder().sizes().values())
        with suppress(OSError):
            assert type(folder().read("audit.log", 0, 9)) is bytes
