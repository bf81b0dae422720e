"""A body as it was on the wire, and the way from any of its encodings to JSON."""

import re
import zlib
from contextlib import suppress
from typing import Final

from sidecar.codec.cpu_budget import (
    CONVERTING,
    EXPANDING,
    PER_VALUE,
    SKIMMING,
    Cause,
    CpuBudget,
    Problem,
    Unreadable,
    count_values,
)
from sidecar.codec.document import TOO_DEEP, BodyDocument, problem_of
from sidecar.codec.json_text import QUOTED_CUT_MARKER, JsonReader, close_beginning, cut_below, encode
from sidecar.gocompat import yamljson
from sidecar.gocompat.utf8 import as_text
from sidecar.gocompat.yaml.output import MAX_ALIAS_BYTES
from sidecar.support.cache import Cache
from sidecar.support.patterns import compile_pattern

# Holds on the wire and again after unpacking.
MAX_BODY_BYTES: Final = 20 << 20
# How much of a larger body is kept, to name the object from.
BEGINNING_BYTES: Final = 64 << 10

TOO_MANY_ALIASES: Final = "its aliases expand to too much"

_GZIP_MAGIC: Final = b"\x1f\x8b"
_GZIP_FORMAT: Final = 31
_GZIP_STEP_BYTES: Final = 1 << 20
_PROTOBUF_MAGIC: Final = b"k8s\0"
_YAML_ANCHOR: Final = compile_pattern(rb"&\0?[\w-]")  # the NUL is for UTF-16
_YAML_METADATA: Final = compile_pattern(rb"^metadata:\n(?:(?: .*)?\n)*+", re.MULTILINE)
_YAML_IDENTITY: Final = compile_pattern(rb"^  (?:name|namespace|uid|resourceVersion): .*\n", re.MULTILINE)


class Body:
    """A body as it was on the wire, with its raw header values (empty if absent)."""

    def __init__(
        self, data: bytes = b"", content_type: bytes = b"", content_encoding: bytes = b"", cut: bool = False
    ) -> None:
        self.data = data
        self.content_type = content_type
        self.content_encoding = content_encoding
        self.cut = cut  # `data` is only the beginning


def _encoding_named(content_type: bytes) -> str:
    """Empty if it is none of these. As mime.ParseMediaType does, this trims blanks that are not ASCII too."""
    media_type = as_text(content_type).partition(";")[0].strip().upper() or "JSON"
    return media_type[-4:] if media_type.endswith(("JSON", "YAML", "CBOR")) else ""


_ENCODINGS: Final = Cache(_encoding_named, 1 << 16)


def larger_than(limit: int) -> str:
    unit, name = (1 << 20, "MiB") if limit >= 1 << 20 else (1 << 10, "KiB")
    return f"larger than {limit / unit:.4g} {name}"


def read(
    body: Body,
    budget: CpuBudget,
    limit: int = MAX_BODY_BYTES,
    default_kind: str = "",
    known: BodyDocument | None = None,
) -> BodyDocument:
    """Raises only OverBudget.

    `default_kind` is for protobuf that does not name its kind. `known` is a body that this one may repeat.
    """
    data = body.data
    document = BodyDocument(JsonReader(budget, may_cut=True))
    try:
        # A Kubernetes server ignores a request's Content-Encoding, so the header alone proves nothing.
        if body.content_encoding and data.startswith(_GZIP_MAGIC):
            data = gunzip(data, budget, BEGINNING_BYTES if body.cut else limit, body.cut)
        if body.cut or len(data) > limit:
            raise Unreadable(larger_than(limit), Cause.TOO_LARGE)
        _load(document, data, _ENCODINGS.get(body.content_type), limit, default_kind, known)
        return document
    except zlib.error:
        problem = Problem("not valid gzip", Cause.INVALID)
    except (Unreadable, MemoryError) as error:
        problem = problem_of(error)
    unread = BodyDocument(document.reader)
    unread.problem = problem
    unread.beginning = b"" if unread.invalid else data[:BEGINNING_BYTES]
    return unread


def read_beginning(document: BodyDocument) -> None:
    """Loads the fields that name the object, from the beginning of a body that cannot be read in full."""
    beginning = document.beginning
    document.reader.budget.spend(count_values(beginning) * PER_VALUE // 2)
    with suppress(ValueError):
        if beginning.lstrip().startswith(b"{"):
            document.load(close_beginning(cut_below(beginning, 2)))
        elif block := _YAML_METADATA.search(beginning):
            lines = b"".join(_YAML_IDENTITY.findall(block[0]))[:1024]
            document.load(yamljson.to_json(b"metadata:\n" + lines, QUOTED_CUT_MARKER, 0)[0])


def _load(
    document: BodyDocument,
    data: bytes,
    encoding: str,
    limit: int,
    default_kind: str,
    known: BodyDocument | None,
) -> None:
    """What is labelled as nothing else is tried as JSON, so that no label keeps a body out of the record."""
    budget = document.reader.budget
    try:
        if data.startswith(_PROTOBUF_MAGIC):
            from sidecar.codec import protobuf  # most servers never see one, so spare its memory

            encoding = "protobuf"
            tree, whole = protobuf.load(data[len(_PROTOBUF_MAGIC) :], default_kind, budget)
            document.load(encode(tree))
            document.partial = not whole
        elif encoding == "CBOR":
            from sidecar.codec import cbor  # likewise

            document.load(encode(cbor.load(data, budget)), known)
        elif encoding == "YAML":
            _load_yaml(document, data, limit)
        else:
            document.load(data, known)
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None  # CBOR, of which a server takes only 64 levels
    except ValueError:
        expected = encoding or "JSON, YAML, CBOR or protobuf"
        raise Unreadable(f"not a valid object in {expected}", Cause.INVALID) from None


def _load_yaml(document: BodyDocument, data: bytes, limit: int) -> None:
    if data.startswith(b"{"):  # kubectl sends JSON under this label
        with suppress(ValueError):
            document.load(data)
            return
    budget, alias_bytes = document.reader.budget, min(MAX_ALIAS_BYTES, limit // 2)
    budget.spend(len(data) * CONVERTING)
    budget.spend(count_values(data) * 4 * PER_VALUE)
    if _YAML_ANCHOR.search(data) and b"*" in data:
        budget.spend(alias_bytes * EXPANDING)
    text, was_cut = yamljson.to_json(data, QUOTED_CUT_MARKER, alias_bytes)
    document.reader.cut = TOO_MANY_ALIASES if was_cut else ""
    document.ambiguous = yamljson.go_may_skip_text(data)
    document.load(text)


def gunzip(packed: bytes, budget: CpuBudget, limit: int, is_beginning: bool) -> bytes:
    """The content of all members, or more than `limit` bytes of it. Raises zlib.error."""
    pieces: list[bytes] = []
    size = 0
    stream = zlib.decompressobj(_GZIP_FORMAT)
    while size <= limit:
        piece = stream.decompress(packed, min(_GZIP_STEP_BYTES, limit + 1 - size))
        pieces.append(piece)
        size += len(piece)
        packed = stream.unused_data if stream.eof else stream.unconsumed_tail
        budget.spend((len(piece) + len(packed) // 8) * SKIMMING + PER_VALUE)
        if stream.eof and packed:
            stream = zlib.decompressobj(_GZIP_FORMAT)
        elif stream.eof or (is_beginning and not piece):
            break
        elif not piece:
            raise zlib.error("the stream ends early")
    return b"".join(pieces)
