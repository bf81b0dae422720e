"""A decoded body: one line of JSON with its metadata at hand, be it one object, a list or a Table."""

from typing import Any, Final

import msgspec
from msgspec import Raw

from sidecar.codec.cpu_budget import PER_VALUE, SKIMMING, Cause, CpuBudget, Problem, Unreadable, count_values
from sidecar.codec.json_text import (
    MAX_DEPTH,
    JsonReader,
    check_utf8,
    cut_below,
    encode,
    may_be_too_deep,
    opens_with,
    string,
)
from sidecar.codec.model import CommonObject

TOO_DEEP: Final = f"nested more than {MAX_DEPTH} levels deep"

_WORTH_COMPARING: Final = 512
_WORTH_SKIPPING: Final = 4096
# Stands in for a value that has been read before. It is not UTF-8, so no body can have it.
_REPEAT: Final = b'"\xff"'
# As numbers, which Python finds in bytes several times faster.
_NEWLINE: Final = 0x0A
_CARRIAGE_RETURN: Final = 0x0D

_decode_common: Final[Any] = msgspec.json.Decoder(CommonObject).decode

_STATUS_VERSIONS: Final = ("", "v1", "meta.k8s.io/v1")
_MANAGED_FIELDS: Final = "managedFields"
# The members that list objects, and the path from each element to its metadata.
_LISTED_METADATA: Final = [("items", ["metadata"]), ("rows", ["object", "metadata"])]

FAILURES: Final = (Unreadable, RecursionError, MemoryError, ValueError)


def problem_of(failure: BaseException) -> Problem:
    """For one of FAILURES. Never the message of a library, which may quote the body."""
    if isinstance(failure, Unreadable):
        return failure.problem
    if isinstance(failure, MemoryError):
        return Problem("needs too much memory to decode", Cause.OUT_OF_MEMORY)
    return Problem(TOO_DEEP if isinstance(failure, RecursionError) else "could not be redacted")


class BodyDocument:
    """A body as JSON. One with a `problem` cannot be recorded."""

    def __init__(self, reader: JsonReader) -> None:
        self.reader = reader
        self.text = b""
        self.source = b""  # the JSON as it was loaded, before anything was cut
        # Each is a Raw, except that "metadata" is a dict of them if it is an object. A list has none.
        self.members: dict[str, Any] = {}
        self._text_of_members = b""
        self.problem: Problem | None = None
        self.beginning = b""  # of a body that has a problem and may be valid
        self.partial = False  # only its kind and metadata could be read
        self.ambiguous = False  # the server may have read it differently

    @property
    def cut(self) -> str:
        """Why some subtrees have been replaced by CUT_MARKER, if any have."""
        return self.reader.cut

    @property
    def invalid(self) -> bool:
        return self.problem is not None and self.problem.cause is Cause.INVALID

    def load(self, text: bytes, known: "BodyDocument | None" = None) -> None:
        """Takes its content from JSON of any depth, which may repeat much of `known`. Raises ValueError."""
        self.source = text
        if not self._load_common(text, {} if known is None else known.members):
            self._load_any(self._upper_levels(text) if may_be_too_deep(text) else text)

    def unseen(self, known: "BodyDocument | None") -> bytes:
        """The JSON of what is not also in `known`, which has been searched and has had its depth limited.

        A response mostly repeats its request, so this spares it half of each search.
        """
        if known is None or known.problem or not self.members or len(self.text) <= _WORTH_COMPARING:
            return self.text
        return encode(_differences(self.members, known.members))

    def limit_depth(self, unseen: bytes) -> None:
        """Cuts what is too deep. Only the part that is `unseen` can be."""
        if may_be_too_deep(unseen):
            self._load_any(self._upper_levels(self.text))

    def replace(self, members: dict[str, Any]) -> None:
        self._set(members, encode(members))

    def top_level(self) -> dict[str, Raw] | list[Raw]:
        """The members or elements of `text` as it is now. It is split again only if it has been changed."""
        if self.text.startswith(b"["):
            return self.reader.elements(self.text)
        if self.text is not self._text_of_members:
            return self.reader.members(self.text)
        return {
            key: Raw(encode(each)) if isinstance(each, dict) else each for key, each in self.members.items()
        }

    def kind(self) -> str:
        return string(self.members.get("kind"))

    def metadata(self) -> dict[str, Raw]:
        metadata = self.members.get("metadata")
        return metadata if isinstance(metadata, dict) else {}

    def _load_common(self, text: bytes, known: dict[str, Any]) -> bool:
        """The quick way, which reads each byte once. It serves compact JSON that has only the usual keys."""
        self.reader.budget.spend(len(text) * SKIMMING)
        line = text[:-1] if text.endswith(b"\n") else text  # Go ends a body with a newline
        pieces = _between_repeats(line, known) if known and len(line) > _WORTH_SKIPPING else [line]
        try:
            for piece in pieces:
                check_utf8(piece)
            unread = _REPEAT.join(pieces)
            members = _decode_common(unread)
        except (ValueError, RecursionError):
            return False
        if len(pieces) > 1:
            _put_back_repeats(members, known)
        # An unknown or repeated key, or a space, makes the text longer than what was read from it.
        if _length_of_common(members) != len(line) or _NEWLINE in unread or _CARRIAGE_RETURN in unread:
            return False
        self._set(members, line)
        return True

    def _load_any(self, text: bytes) -> None:
        top = self.reader.document(text)
        members: dict[str, Any] = top if isinstance(top, dict) else {}
        if opens_with(members.get("metadata"), b"{"):
            members["metadata"] = self.reader.members(members["metadata"])
        self._set(members, encode(top))

    def _set(self, members: dict[str, Any], text: bytes) -> None:
        self.members = members
        self.text = self._text_of_members = text

    def _upper_levels(self, text: bytes) -> bytes:
        self.reader.budget.spend(count_values(text) * PER_VALUE)
        upper = cut_below(text, MAX_DEPTH)
        if upper != text:
            self.reader.cut = TOO_DEEP
        return upper


class OmittedOnFailure:
    """A context in which one of FAILURES becomes the document's `problem`."""

    def __init__(self, document: BodyDocument) -> None:
        self._document = document

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, failure: object, _traceback: object) -> bool:
        if isinstance(failure, FAILURES):
            self._document.problem = problem_of(failure)
            return True
        return False


def _between_repeats(text: bytes, known: dict[str, Any]) -> list[bytes]:
    """What is left of `text` without the long values that it has under the same key as `known`."""
    pieces, position = [], 0
    for key, value in _long_members(known):
        quoted_key = encode(key) + b":"
        found = text.find(quoted_key + bytes(memoryview(value)[:32]), position)
        start = found + len(quoted_key)
        if found >= 0 and text.startswith(memoryview(value), start):
            pieces.append(text[position:start])
            position = start + len(value)
    pieces.append(text[position:])
    return pieces


def _long_members(members: dict[str, Any]) -> list[tuple[str, Raw]]:
    """Those of the metadata too. Only the first few, since each costs a search."""
    found: list[tuple[str, Raw]] = []
    for key, value in members.items():
        if isinstance(value, dict):
            found += _long_members(value)
        elif len(value) > _WORTH_SKIPPING:
            found.append((key, value))
    return found[:4]


def _put_back_repeats(members: dict[str, Any], known: dict[str, Any]) -> None:
    for key, value in members.items():
        other = known.get(key)
        if isinstance(value, dict) and isinstance(other, dict):
            _put_back_repeats(value, other)
        elif isinstance(other, Raw) and value == Raw(_REPEAT):
            members[key] = other


def _differences(members: dict[str, Any], known: dict[str, Any]) -> dict[str, Any]:
    """The members that `known` lacks or has with another value. Metadata is compared member by member."""
    different: dict[str, Any] = {}
    for key, value in members.items():
        other = known.get(key)
        if isinstance(value, dict) and isinstance(other, dict):
            different[key] = _differences(value, other)
        elif value != other:
            different[key] = value
    return different


def _length_of_common(members: dict[str, Any]) -> int:
    """As compact JSON. Each member adds two quotes, a colon, and a comma or the closing brace."""
    length = 1 if members else 2
    for key, value in members.items():
        length += len(key) + 4 + (_length_of_common(value) if isinstance(value, dict) else len(value))
    return length


def is_status(document: BodyDocument) -> bool:
    return document.kind() == "Status" and string(document.members.get("apiVersion")) in _STATUS_VERSIONS


def is_summary(document: BodyDocument) -> bool:
    """Whether it only describes an object, as a Status, a Table and partial metadata do."""
    return document.kind() in ("Table", "PartialObjectMetadata") or is_status(document)


def described_metadata(document: BodyDocument) -> dict[str, Raw]:
    """The metadata of the object that a write answers with, in whichever form the client asked for."""
    kind = document.kind()
    if kind == "Table" and "rows" in document.members:
        return _metadata_in_table(document)
    if kind == "Status" and is_status(document):
        details = document.members.get("details", Raw(b"{}"))
        return document.reader.members(details) if opens_with(details, b"{") else {}
    return document.metadata()


def _metadata_in_table(table: BodyDocument) -> dict[str, Raw]:
    found: dict[str, Any] = {}
    match table.reader.tree(table.text):
        case {"rows": [{"object": {"metadata": dict(metadata)}}]}:
            found = metadata
        case {"rows": [{"cells": [str(name), *_]}], "columnDefinitions": [{"format": "name"}, *_]}:
            found = {"name": name, "resourceVersion": string(table.metadata().get("resourceVersion"))}
    return {key: Raw(encode(value)) for key, value in found.items()}


def drop_managed_fields(document: BodyDocument) -> None:
    """From the object, from a list's items and from a Table's rows, as the server's own audit log does."""
    members, reader = document.members, document.reader
    changed = document.metadata().pop(_MANAGED_FIELDS, None) is not None
    for key, path in _LISTED_METADATA:
        is_listing = key in members and (key == "items" or document.kind() == "Table")
        if is_listing and _may_list_managed_fields(members[key]):
            members[key] = Raw(
                encode([_without(each, path, reader) for each in reader.elements(members[key])])
            )
            changed = True
    if changed:
        document.replace(members)


def without_managed_fields(text: bytes) -> bytes:
    """The same for JSON text. Raises ValueError."""
    document = BodyDocument(JsonReader(CpuBudget(), may_cut=True))
    document.load(text)
    drop_managed_fields(document)
    return document.text


def _may_list_managed_fields(text: Raw) -> bool:
    """An escape could spell the key."""
    array = bytes(text)
    return array.startswith(b"[") and (_MANAGED_FIELDS.encode() in array or b"\\u00" in array)


def _without(text: Raw, path: list[str], reader: JsonReader) -> Raw:
    """`text` without the managed fields of the metadata to which `path` leads."""
    members = reader.members(text) if opens_with(text, b"{") else {}
    if not path:
        members.pop(_MANAGED_FIELDS, None)
    elif opens_with(members.get(path[0]), b"{"):
        members[path[0]] = _without(members[path[0]], path[1:], reader)
    else:
        return text
    return Raw(encode(members))
