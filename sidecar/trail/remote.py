"""Both ends of the protocol by which a collector's folders are read from afar. No sockets.

A request is a line of JSON: [version, folder, name, start, length], where an empty name asks for a listing.
An answer is four bytes of length, and then [errno, value] in MessagePack, packed with zstd. Requests may be
sent ahead of their answers, so a question takes a few round trips however many files it touches.
"""

import errno
import io
import os
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, Final

import msgspec
import zstandard

from sidecar.trail.folder import Folder, Range, is_visible

SIDECARS: Final = "sidecars"
KUBE_APISERVER: Final = "kube-apiserver"
LONGEST_REQUEST: Final = 1024

_VERSION: Final = 1
_LONGEST_RANGE: Final = 256 * 1024
_LONGEST_ANSWER: Final = 64 << 20  # a listing of half a million files
# Few enough to fit the sockets' buffers, since no answer is read until all of them are sent.
_REQUESTS_AHEAD: Final = 128
_LENGTH: Final = struct.Struct(">I")

_Start = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Length = Annotated[int, msgspec.Meta(ge=0, le=_LONGEST_RANGE)]
_decode_request: Final = msgspec.json.Decoder(tuple[int, str, str, _Start, _Length]).decode
_decode_answer: Final = msgspec.msgpack.Decoder(tuple[int, bytes | dict[str, int]]).decode


def answer(folders: Mapping[str, Folder], request: bytes) -> bytes:
    outcome: tuple[int, object]
    try:
        outcome = 0, _carry_out(folders, *_decode_request(request))
    except ValueError:
        outcome = errno.EPROTO, b""
    except OSError as error:
        outcome = error.errno or errno.EIO, b""
    packed = zstandard.compress(msgspec.msgpack.encode(outcome), level=1)
    return _LENGTH.pack(len(packed)) + packed


def _carry_out(
    folders: Mapping[str, Folder], version: int, folder: str, name: str, start: int, length: int
) -> object:
    if version != _VERSION:
        raise ValueError(version)
    if not name:
        return folders[folder].sizes() if folder in folders else {}
    if folder not in folders or not all(map(is_visible, name.split("/"))):
        raise FileNotFoundError(errno.ENOENT, name)
    return folders[folder].read(name, start, length)


class ReadPortClient:
    """A connection to a collector's read port. It connects when it must, and threads may share it."""

    def __init__(self, connect: Callable[[], io.RawIOBase]) -> None:
        self._connect = connect
        self._stream: io.BufferedRWPair | None = None
        self._lock = threading.Lock()

    def ask(self, folder: str, ranges: Sequence[Range]) -> list[tuple[int, Any]]:
        requests = b"".join(msgspec.json.encode((_VERSION, folder, *each)) + b"\n" for each in ranges)
        with self._lock:
            if self._stream:
                try:
                    return self._exchange(requests, len(ranges))
                except OSError:
                    pass  # an idle connection does not last, and asking again does no harm
            return self._exchange(requests, len(ranges))

    def _exchange(self, requests: bytes, count: int) -> list[tuple[int, Any]]:
        stream, self._stream = self._stream, None
        if not stream:
            raw = self._connect()
            stream = io.BufferedRWPair(raw, raw)
        stream.write(requests)
        stream.flush()
        answers = [_read_answer(stream) for _ in range(count)]
        self._stream = stream
        return answers


def _read_answer(stream: io.BufferedRWPair) -> tuple[int, Any]:
    """The collector may have been taken over, so its answers are bounded and checked."""
    head = stream.read(_LENGTH.size)
    if len(head) < _LENGTH.size:
        raise OSError(
            errno.ECONNRESET, "the collector hung up; it may be restarting, or have too many readers"
        )
    packed = stream.read(min(_LENGTH.unpack(head)[0], _LONGEST_ANSWER))
    try:
        with zstandard.ZstdDecompressor().stream_reader(packed) as unpacked:
            return _decode_answer(unpacked.read(min(zstandard.frame_content_size(packed), _LONGEST_ANSWER)))
    except (ValueError, zstandard.ZstdError):
        raise OSError(errno.EPROTO, "the collector's answer is damaged or cut short") from None


class RemoteFolder(Folder):
    def __init__(self, connection: ReadPortClient, folder: str, label: str) -> None:
        self._connection, self._folder, self._label = connection, folder, label

    def __str__(self) -> str:
        return self._label

    def sizes(self) -> dict[str, int]:
        [(code, sizes)] = self._connection.ask(self._folder, [Range("", 0, 0)])
        if code or not isinstance(sizes, dict):
            raise _failure(code)
        return sizes

    def read(self, name: str, start: int, length: int) -> bytes:
        [data] = self._read([Range(name, start, length)], excused=0)
        return data

    def read_many(self, ranges: Iterable[Range]) -> Iterator[bytes]:
        return self._read(ranges, excused=errno.ENOENT)

    def _read(self, ranges: Iterable[Range], excused: int) -> Iterator[bytes]:
        pieces = (piece for each in ranges for piece in _pieces(each))
        parts: list[bytes] = []
        while batch := list(islice(pieces, _REQUESTS_AHEAD)):
            answers = self._connection.ask(self._folder, [piece for piece, _ in batch])
            for (_, is_last), (code, data) in zip(batch, answers, strict=True):
                if code not in (0, excused) or not isinstance(data, bytes):
                    raise _failure(code)
                parts.append(data)
                if is_last:
                    yield b"".join(parts)
                    parts.clear()


def _pieces(whole: Range) -> Iterator[tuple[Range, bool]]:
    """The ranges to ask for, each with whether it is the last."""
    for offset in range(0, whole.length or 1, _LONGEST_RANGE):
        left = whole.length - offset
        yield Range(whole.name, whole.start + offset, min(left, _LONGEST_RANGE)), left <= _LONGEST_RANGE


def _failure(code: int) -> OSError:
    if code in (0, errno.EPROTO) or code not in errno.errorcode:
        return OSError(errno.EPROTO, "the collector and this command are of different releases")
    return OSError(code, os.strerror(code))
