"""Kubernetes' CBOR encoding as JSON values.

A server with compiled-in types skips an unknown field without judging what is in it. So whatever is well
formed is read here, or such a field would keep an accepted body out of the record.
"""

import base64
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Final

import cbor2
from msgspec import Raw

from sidecar.codec.cpu_budget import CONVERTING, DECODING, CpuBudget
from sidecar.codec.json_text import encode
from sidecar.gocompat.utf8 import as_text

_MAX_DEPTH: Final = 400
# A decoded tree takes many times the size of its CBOR.
_LARGEST_TREE: Final = 64 * 1024
# Numbers and strings begin with these. Arrays, maps and tags, which cost more, begin with the others.
_LOW_BYTES: Final = bytes(range(0x80))
_BINARY_AS_TEXT: Final[dict[int, Callable[[bytes], bytes]]] = {
    21: lambda data: base64.urlsafe_b64encode(data).rstrip(b"="),
    22: base64.b64encode,
    23: lambda data: data.hex().encode(),
}


def _untag(tag: int, value: Any, _immutable: bool) -> Any:
    # The result is not bytes, or a stack of these tags would double its size with each.
    return _BINARY_AS_TEXT[tag](value).decode() if tag in _BINARY_AS_TEXT and type(value) is bytes else value


class _EveryTag(Mapping[int, Any]):
    """Stands in for cbor2's own decoders, which would build dates, regular expressions and cycles."""

    def __getitem__(self, tag: int) -> Any:
        return partial(_untag, tag)

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 0


def load(data: bytes, budget: CpuBudget) -> Any:
    """Plain values, some of which may be JSON in a Raw. Raises ValueError or RecursionError."""
    budget.spend(len(data) * DECODING)
    budget.spend(len(data.translate(None, _LOW_BYTES)) * (CONVERTING - DECODING))
    try:
        return _plain(
            cbor2.loads(
                data,
                semantic_decoders=_EveryTag(),
                object_hook=_object if len(data) > _LARGEST_TREE else None,
                str_errors="replace",
                max_depth=_MAX_DEPTH,
            )
        )
    except cbor2.CBORDecodeError as error:
        if isinstance(error.__cause__, MemoryError):
            raise MemoryError from None
        raise RecursionError if "nesting depth" in str(error) else ValueError from None


class _Json:
    """A finished map. Unlike a Raw it can be hashed, which it must be if it is itself a key."""

    def __init__(self, text: bytes) -> None:
        self.text = text


def _object(members: Any, _immutable: bool) -> _Json:
    """Each map becomes JSON as soon as it is complete, so that no tree of the whole body is ever held."""
    return _Json(encode(_plain(dict(members))))


def _plain(value: object) -> object:
    """A value that JSON can hold. Kubernetes writes text as byte strings."""
    if isinstance(value, bytes):
        return as_text(value)
    if isinstance(value, dict):
        members = {}
        for key, member in value.items():  # a comprehension would take more of the stack
            members[_key(key)] = _plain(member)
        return members
    if isinstance(value, (str, int)):
        return value
    if isinstance(value, _Json):
        return Raw(value.text)
    if isinstance(value, list) or type(value) is tuple:
        return [_plain(each) for each in value]
    return value if isinstance(value, float) and math.isfinite(value) else None


def _key(key: object) -> str:
    plain = _plain(key)
    if isinstance(plain, str):
        return plain
    # As text inside further keys, a map or an array would double in size at each level.
    return "?" if isinstance(key, (_Json, cbor2.frozendict, tuple)) else encode(plain).decode()
