"""Keeps one very long header from ending a whole HTTP/2 connection.

nghttp2 takes a name or value of more than 64 KiB for a compression error, and closes the connection. The
aggregator passes on headers and URLs of up to 1 MiB, over a connection that all users share, so any user
could break everybody's requests. This filter shortens such a string before nghttp2 sees it, and notes the
stream, which is then refused on its own. Bytes that it cannot follow pass unchanged, for nghttp2 to refuse.
"""

from typing import Final

from sidecar.http.http2 import FRAME_BYTES

MAX_STRING_BYTES: Final = 64 * 1024

_PREFACE_BYTES: Final = 24
_FRAME_HEADER_BYTES: Final = 9
_HEADERS: Final = 1
_CONTINUATION: Final = 9
_END_STREAM: Final = 0x01
_END_HEADERS: Final = 0x04
_PADDED: Final = 0x08
_PRIORITY: Final = 0x20
# Longer than HPACK's table, so that indexing it empties the table just as the original would have.
_STAND_IN_BYTES: Final = 4097
_STAND_IN_LENGTH: Final = b"\x7f\x82\x1f"  # 4097, as HPACK writes it


class LongHeaderFilter:
    """Follows the frames of a client, and holds back a header block of several frames until it is whole."""

    def __init__(self, max_continuations: int) -> None:
        self.shortened_streams: set[int] = set()
        self._max_continuations = max_continuations
        self._rest_of_frame = _PREFACE_BYTES
        self._held = b""

    def held_bytes(self) -> int:
        return len(self._held)

    def filter(self, data: bytes) -> bytes:
        if self._held:
            data = self._held + data
        start = self._rest_of_frame
        while start + _FRAME_HEADER_BYTES <= len(data):
            end = _frame_end(data, start)
            if data[start + 3] == _HEADERS and not data[start + 4] & _END_HEADERS:
                frames = self._block_frames(data, start)
                if frames is None:
                    break
                if frames and (shorter := _shorten_frames(frames)):
                    self.shortened_streams.add(int.from_bytes(frames[0][5:9]) & 0x7FFFFFFF)
                    data = data[:start] + shorter + data[start + sum(map(len, frames)) :]
                    end = start + len(shorter)
            start = end
        self._rest_of_frame, self._held = max(start - len(data), 0), data[start:]
        return data[:start] if self._held else data

    def _block_frames(self, data: bytes, start: int) -> list[bytes] | None:
        """The frames of a header block. None if more must come, and no frames if nghttp2 will refuse it."""
        bounds = [start]
        for number in range(self._max_continuations + 1):
            if start + _FRAME_HEADER_BYTES > len(data):
                return None
            end = _frame_end(data, start)
            follows_on = (
                data[start + 3] == _CONTINUATION
                and data[start + 5 : start + 9] == data[bounds[0] + 5 : bounds[0] + 9]
            )
            if end - start > _FRAME_HEADER_BYTES + FRAME_BYTES or (number and not follows_on):
                return []
            if end > len(data):
                return None
            bounds.append(end)
            if data[start + 4] & _END_HEADERS:
                return [data[bounds[each] : bounds[each + 1]] for each in range(number + 1)]
            start = end
        return []


def _frame_end(data: bytes, start: int) -> int:
    return start + _FRAME_HEADER_BYTES + (data[start] << 16 | data[start + 1] << 8 | data[start + 2])


def _shorten_frames(frames: list[bytes]) -> bytes:
    """The frames of a header block without its long strings, or nothing if it has none."""
    flags, stream = frames[0][4], frames[0][5:9]
    first, *rest = [frame[_FRAME_HEADER_BYTES:] for frame in frames]
    if flags & _PADDED and first:
        first = first[1 : max(len(first) - first[0], 0)]
    block = b"".join([first[5:] if flags & _PRIORITY else first, *rest])
    try:
        shorter = _shorten_block(block) if len(block) > MAX_STRING_BYTES else block
    except IndexError:
        return b""
    if len(shorter) == len(block):
        return b""
    parts: list[bytes] = []
    for start in range(0, len(shorter), FRAME_BYTES):
        payload = shorter[start : start + FRAME_BYTES]
        new_flags = (0 if start else flags & _END_STREAM) | (
            _END_HEADERS if start + FRAME_BYTES >= len(shorter) else 0
        )
        parts += (
            len(payload).to_bytes(3),
            bytes([_CONTINUATION if start else _HEADERS, new_flags]),
            stream,
            payload,
        )
    return b"".join(parts)


def _shorten_block(block: bytes) -> bytes:
    """Walks the fields of RFC 7541, section 6, without decoding them. IndexError if they break off."""
    parts: list[bytes] = []
    position = kept_from = 0
    while position < len(block):
        kind = block[position]
        # Indexed; literal that is added to the table; change of the table's size; other literal.
        prefix = 0x7F if kind & 0x80 else 0x3F if kind & 0x40 else 0x1F if kind & 0x20 else 0x0F
        index, position = _read_integer(block, position, prefix)
        if prefix in (0x3F, 0x0F):
            for filler in (b"/",) if index else (b"x", b"/"):  # the name, unless it is indexed, and the value
                length, text_start = _read_integer(block, position, 0x7F)
                if length > MAX_STRING_BYTES:
                    parts += block[kept_from:position], _STAND_IN_LENGTH, filler * _STAND_IN_BYTES
                    kept_from = text_start + length
                position = text_start + length
    if position > len(block):
        raise IndexError
    return b"".join([*parts, block[kept_from:]])


def _read_integer(block: bytes, position: int, prefix: int) -> tuple[int, int]:
    """An integer of RFC 7541, section 5.1, and the position after it."""
    value = block[position] & prefix
    if value < prefix:
        return value, position + 1
    for shift in range(0, 35, 7):
        position += 1
        value += (block[position] & 0x7F) << shift
        if not block[position] & 0x80:
            return value, position + 1
    raise IndexError
