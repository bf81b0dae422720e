"""JSON text that is built from the inside out, without copying the inner parts at every level."""

from typing import Any, Final

from sidecar.gocompat.yaml.values import as_json

_LONGEST_COPY: Final = 512
_MOST_PIECES: Final = 256  # in one join, which takes 80 bytes for each


class Rope:
    """Long text in parts. Short text is plain bytes instead, which take less memory."""

    def __init__(self, opening: bytes) -> None:
        self._tail = bytearray(opening)
        self._parts: list[Any] = [self._tail]  # nested lists, which Python frees without recursing
        self.size = len(opening)
        self.members: dict[str, bytes | Rope] | None = None  # of a mapping that may be merged into another

    def add(self, separator: bytes, piece: "bytes | Rope") -> None:
        self._tail += separator
        self.size += len(separator) + size_of(piece)
        if isinstance(piece, bytes):
            self._tail += piece
        else:
            self._tail = bytearray()
            self._parts += (piece._parts, self._tail)

    def close(self, closing: bytes) -> "bytes | Rope":
        self.add(b"", closing)
        return bytes(self._tail) if self.size <= _LONGEST_COPY else self

    def join(self) -> bytes:
        text = bytearray()
        pending: list[Any] = [self._parts]
        while pending:
            part = pending.pop()
            if isinstance(part, list):
                pending.extend(reversed(part))
            else:
                text += part
        return bytes(text)


Json = bytes | Rope


def size_of(piece: Json) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.size


def object_of(members: dict[str, Json]) -> Json:
    rope = Rope(b"{")
    pieces: list[bytes] = []  # that the rope has yet to get
    comma = b""
    for key, value in members.items():
        pieces.append(comma + as_json(key) + b":")
        if isinstance(value, bytes) and len(pieces) < _MOST_PIECES:
            pieces.append(value)
        else:
            rope.add(b"".join(pieces), value)
            pieces = []
        comma = b","
    return rope.close(b"".join(pieces) + b"}")
