"""From a body in any encoding to the top level of its JSON."""

import re
import zlib
from contextlib import suppress

from msgspec import Raw, Struct

from sidecar import yamljson
from sidecar.bodies import cbor, protobuf
from sidecar.bodies.effort import DECODING, PARSING_YAML, UNPACKING, Effort, Unreadable
from sidecar.bodies.jsontext import JsonReader, encode, upper_levels
from sidecar.bodies.model import MAX_BODY_BYTES, Body

TOO_LARGE = f"larger than {MAX_BODY_BYTES >> 20} MiB"
TOO_DEEP = "nested too deeply"
TOO_HEAVY = "needs too much memory to decode"

_PROTOBUF_MAGIC = b"k8s\0"
_GZIP_MAGIC = b"\x1f\x8b"
_CBOR_STARTS = bytes([*range(0xA0, 0xC0), 0xD9])  # a map, or the tag that says "this is CBOR"
_UNPACKING_STEP = 256 * 1024
_BEGINNING = 64 * 1024
_YAML_METADATA = re.compile(rb"^metadata:\n(?:(?: .*)?\n)*+", re.MULTILINE)
_YAML_IDENTITY = re.compile(rb"^  (?:name|namespace|uid|resourceVersion): .*\n", re.MULTILINE)


class Document(Struct, gc=False):
    """With a `problem` it cannot be recorded, and `top` has at most what could be saved of its metadata."""

    reader: JsonReader
    top: dict[str, Raw] | list[Raw]
    problem: str = ""
    partial: bool = False


def read(body: Body, effort: Effort, default_kind: str = "") -> Document:
    reader, data = JsonReader(effort), body.data
    try:
        # A Kubernetes server ignores a request's Content-Encoding, so the header alone proves nothing.
        if body.content_encoding and data.startswith(_GZIP_MAGIC):
            data = _gunzip(data, effort, body.cut)
        if body.cut or len(data) > MAX_BODY_BYTES:
            return _salvage(data[:_BEGINNING], reader, TOO_LARGE)
        try:
            return _decode(data, body.content_type, reader, default_kind)
        except (RecursionError, yamljson.TooDeep):
            effort.spend(len(data) * PARSING_YAML)
            return _salvage(data, reader, TOO_DEEP)
    except Unreadable as error:
        problem = str(error)
    except MemoryError:
        problem = TOO_HEAVY
    return _salvage(data[:_BEGINNING], reader, problem)


def _decode(data: bytes, content_type: bytes, reader: JsonReader, default_kind: str) -> Document:
    """Goes by the content where it can: the server also takes wildcards and lists as a Content-Type."""
    encoding, whole = "JSON", True
    try:
        if data.startswith(_PROTOBUF_MAGIC):
            encoding = "protobuf"
            reader.effort.spend(len(data) * DECODING)
            tree, whole = protobuf.load(data[len(_PROTOBUF_MAGIC) :], default_kind)
        elif data[0:1] in _CBOR_STARTS and b"cbor" in content_type.lower():
            encoding = "CBOR"
            reader.effort.spend(len(data) * DECODING)
            tree = cbor.load(data)
        elif b"yaml" in content_type.lower():
            encoding = "YAML"
            if data.startswith(b"{"):  # as kubectl sends it
                with suppress(ValueError):
                    return Document(reader, reader.document(data))
            reader.effort.spend(len(data) * PARSING_YAML)
            tree = yamljson.load(data)
        else:
            return Document(reader, reader.document(data))
        return Document(reader, reader.document(encode(tree)), partial=not whole)
    except yamljson.TooDeep:
        raise
    except ValueError:
        if encoding == "JSON" and content_type and b"json" not in content_type.lower():
            raise Unreadable("not an object in JSON, YAML, CBOR or protobuf") from None
        raise Unreadable(f"not a valid object in {encoding}") from None


def _gunzip(packed: bytes, effort: Effort, cut: bool) -> bytes:
    """Stops as soon as there is more than can be used."""
    pieces, room = [], _BEGINNING if cut else MAX_BODY_BYTES
    stream = zlib.decompressobj(wbits=31)
    try:
        while room >= 0:
            piece = stream.decompress(packed, _UNPACKING_STEP)
            pieces.append(piece)
            room -= len(piece)
            packed = stream.unused_data if stream.eof else stream.unconsumed_tail
            effort.spend(len(piece) * UNPACKING + len(packed) // 8 + 2000)
            if stream.eof and packed:
                stream = zlib.decompressobj(wbits=31)
            elif stream.eof or (cut and not piece):
                break
            elif not piece:
                raise Unreadable("not valid gzip")
    except zlib.error:
        raise Unreadable("not valid gzip") from None
    return b"".join(pieces)


def _salvage(data: bytes, reader: JsonReader, problem: str) -> Document:
    """Keeps the fields that name the object, from a body that cannot be read in full."""
    reader.effort = Effort(len(data) * 4 * DECODING, problem)
    top: dict[str, Raw] | list[Raw] = {}
    with suppress(ValueError, RecursionError, MemoryError, Unreadable):
        if problem.startswith("not "):
            pass  # the server could not read it either
        elif data.lstrip().startswith(b"{"):
            top = reader.document(upper_levels(data, 2))
        elif block := _YAML_METADATA.search(data):
            identity = yamljson.load(b"".join(_YAML_IDENTITY.findall(block[0]))[:4096])
            top = {"metadata": Raw(encode(identity))}
    return Document(reader, top, problem)
