"""The read port gives out the logs' bytes, and nothing else."""

import errno
import os
import socket
import struct
import time

import msgspec
import pytest
import zstandard

from sidecar.collector.read_port import MAX_READERS
from sidecar.trail.folder import LocalFolder, Range
from sidecar.trail.remote import KUBE_APISERVER, ReadPortClient, RemoteFolder, answer
from tests.history.stores import read_port, remote_folder
from tests.rig.waiting import wait_until

CONTENT = os.urandom(700_000)


@pytest.fixture
def port(tmp_path):
    for name in (
        "log/audit.log",
        "log/digests/1.json",
        "log/.collector/key.pem",
        "log/a.partial",
        "pki/key.pem",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(CONTENT)
    with read_port(tmp_path / "log") as port:
        yield port


def test_a_remote_folder_reads_as_the_local_one_does(port, tmp_path):
    local, remote = LocalFolder(tmp_path / "log"), remote_folder(port)
    assert remote.sizes() == local.sizes() == {"audit.log": 700_000, "digests/1.json": 700_000}
    spans = [(0, 0), (5, 256 * 1024), (1, 2**20), (800_000, 9), *((start, 3) for start in range(300))]
    ranges = [Range("gone", 0, 9), *(Range("audit.log", *span) for span in spans)]
    assert list(remote.read_many(ranges)) == list(local.read_many(ranges))
    assert remote.read("digests/1.json", 0, 2**20) == CONTENT
    assert remote_folder(port, KUBE_APISERVER).sizes() == {}


@pytest.mark.parametrize(
    "name", ["gone", "../pki/key.pem", "digests/../../pki/key.pem", ".collector/key.pem", "a.partial", "/KEY"]
)
def test_no_name_leads_to_a_key(port, tmp_path, name):
    with pytest.raises(FileNotFoundError):
        remote_folder(port).read(name.replace("/KEY", str(tmp_path / "pki/key.pem")), 0, 100)


@pytest.mark.parametrize(
    "request_line",
    [
        b"GET / HTTP/1.1\r\n",
        b'[2,"sidecars","a",0,1]\n',
        b'[1,"sidecars","a",0,-1]\n',
        b'[1,"sidecars","a",0,99999999]\n',
        b'[1,"sidecars","a\\u0000",0,1]\n',
        b"[" * 1000 + b"\n",
    ],
)
def test_a_request_that_is_not_understood_is_refused(tmp_path, request_line):
    response = answer({"sidecars": LocalFolder(tmp_path)}, request_line)
    assert msgspec.msgpack.decode(zstandard.decompress(response[4:])) == [errno.EPROTO, b""]


def test_readers_past_the_limit_are_told_so_until_one_leaves(port):
    readers = [remote_folder(port) for _ in range(MAX_READERS)]
    for reader in readers:
        reader.sizes()
    with pytest.raises(OSError, match=r"too many readers|reset"):
        remote_folder(port).sizes()

    def is_served():
        try:
            return remote_folder(port).sizes()
        except OSError:
            return False

    readers.pop(0)
    wait_until(is_served)


def test_a_reader_that_stops_reading_holds_up_no_other(port):
    with socket.create_connection(("127.0.0.1", port)) as stuck:
        stuck.sendall(b'[1,"sidecars","audit.log",0,262144]\n' * 200)
        assert remote_folder(port).read("audit.log", 0, 10) == CONTENT[:10]


def test_readers_together_get_a_thirtieth_of_a_core_after_a_burst(port):
    remote, started = remote_folder(port), time.monotonic()
    others_before = time.process_time() - time.thread_time()
    while (spent := time.process_time() - time.thread_time() - others_before) < 0.6:
        remote.read("audit.log", 0, 700_000)
    assert spent < 0.51 + (time.monotonic() - started) / 30


@pytest.mark.parametrize(
    "packed", [b"junk", zstandard.compress(b"\x92\x00\x01"), zstandard.compress(bytes(2**27))]
)
def test_a_collector_that_answers_nonsense_gives_an_error(packed):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(struct.pack(">I", len(packed)) + packed)
        remote = RemoteFolder(ReadPortClient(lambda: socket.SocketIO(ours, "rw")), "sidecars", "collector")
        with pytest.raises(OSError, match="damaged"):
            remote.sizes()
