"""The type that go-yaml gives a scalar (its resolve.go), and the key that sigs.k8s.io/yaml makes of one.

Infinities, NaN and null keys stay as text. Go refuses them only if no later duplicate key overwrites them,
so refusing them here would let a caller keep a body that the server accepts out of the record.
"""

import base64
import math
import re
from array import array
from decimal import Decimal
from typing import Any, Final

import msgspec

from sidecar.gocompat.utf8 import as_text

STANDARD_TAGS: Final = "tag:yaml.org,2002:"

_encode: Final = msgspec.json.Encoder().encode

_TYPES: Final = {
    STANDARD_TAGS + name: kind
    for name, kind in {"null": type(None), "bool": bool, "int": int, "float": float}.items()
}
_WORDS: Final[dict[str, Any]] = {
    spelling: value
    for value, words in {True: "y yes true on", False: "n no false off", None: "~ null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_IN_NUMBERS: Final = "0123456789+-._abcdefABCDEFxXoO"
_INTEGER: Final = re.compile(
    "[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})"
)
_SIGN_AFTER_PREFIX: Final = re.compile("^0b([-+])(?=[01]+$)")  # Go reads 0b-1 as -1
_FLOAT: Final = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE: Final = re.compile("(?<![0-9])_|_(?![0-9])")
_NOT_FINITE: Final = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")


def plain_value(text: str) -> object:
    """The value of a scalar with no quotes and no tag. Dates and times stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or text.lstrip(_IN_NUMBERS):
        return text
    if text[0] == "." and _STRAY_UNDERSCORE.search(text):
        return text
    digits = text.replace("_", "")
    if digits.startswith("0b"):
        digits = _SIGN_AFTER_PREFIX.sub(r"\g<1>0b", digits)
    if integer := _INTEGER.fullmatch(digits):
        value = int(digits, 8 if integer["octal"] else 0)
        if -(2**63) <= value < (2**63 if digits[0] == "+" else 2**64):
            return value
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def tagged_value(text: str, tag: str) -> object:
    """Raises ValueError, with a message that does not quote the text."""
    if tag == STANDARD_TAGS + "binary":
        try:
            return as_text(base64.b64decode(re.sub("[\r\n]", "", text), validate=True))
        except ValueError:
            raise ValueError("a !!binary value is not base64") from None
    if tag not in _TYPES or _NOT_FINITE.fullmatch(text):
        return text
    value = plain_value(text)
    if _TYPES[tag] is float and type(value) is int:
        return float(value)
    if type(value) is not _TYPES[tag]:
        raise ValueError(f"a value does not fit its tag !!{tag.removeprefix(STANDARD_TAGS)}")
    return value


def as_json(value: object) -> bytes:
    """Go's JSON encoder writes 1e3 as 1000."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return _encode(int(Decimal(repr(value))))
    return b"null" if value is None else _encode(value)


def as_key(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return _float32_text(value)
    return "null" if value is None else str(value).lower()


def _float32_text(number: float) -> str:
    """Go's strconv.FormatFloat(number, 'g', -1, 32), which is how a key such as `1.10` becomes `1.1`."""
    (single,) = array("f", [number])
    if math.isinf(single):
        return ".inf" if single > 0 else "-.inf"
    spellings = (f"{single:.{decimals}e}" for decimals in range(9))
    shortest = next(text for text in spellings if array("f", [float(text)])[0] == single)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
