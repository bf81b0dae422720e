"""Reading an operator's file into documents or a Struct, with errors that say where and what.

Kubernetes reads a file as JSON if it is JSON, and else as YAML, which is no superset of JSON: its parser
refuses surrogate pairs, long keys, and objects that follow one another as `jq` prints them.
"""

import json
import re
from typing import Any, Final, TypeVar

import msgspec
from msgspec import inspect

from sidecar.gocompat import yamljson
from sidecar.gocompat.utf8 import repair_json
from sidecar.support.errors import ConfigError

MAX_DEPTH: Final = 256  # which is also what `dump_yaml` can write again

_BLANKS: Final = re.compile(r"[ \t\r\n]*")
# An object comes as a tuple of its members, so that a repeated key shows. NaN stays text, as in YAML.
_decode_from: Final = json.JSONDecoder(object_pairs_hook=tuple, parse_constant=str).raw_decode

# What copying and pasting leaves behind, and the parser's own words do not name.
_SLIPS: Final = {
    r"^ *\t": "is indented with a tab",
    "\xa0": "has a non-breaking space",
    "^ *```": "is a Markdown fence",
    "^ *//": "is a comment, which must begin with #",
    r"\{\{": "looks like a template that was not rendered",
}

T = TypeVar("T")

_WORDS: Final = {
    "object": "a mapping",
    "array": "a list",
    "str": "a string",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "null": "nothing",
}


def read_documents(data: bytes, source: str, *, unique_keys: bool = False) -> list[Any]:
    """The file's documents as plain JSON values, without the empty ones. Raises ConfigError."""
    try:
        values = _json_objects(data) or yamljson.load_all(data, unique_keys=unique_keys)
        return [_plain(value, unique_keys, 0) for value in values if value is not None]
    except yamljson.YamlError as error:
        raise ConfigError(f"{source}: {error}{_likely_slip(data, error.line)}") from None


def _likely_slip(data: bytes, line: int) -> str:
    """A hint about the line of an error, or about the one before, since the parser may notice only later."""
    lines = data.decode(json.detect_encoding(data), "replace").split("\n")
    for number, text in list(enumerate(lines[:line], start=1))[-2:]:
        for pattern, slip in _SLIPS.items():
            if re.search(pattern, text):
                return f"; line {number} {slip}"
    return ""


def _json_objects(data: bytes) -> list[Any]:
    """The JSON objects in a file, or an empty list if the file holds anything else."""
    objects, end = [], 0
    try:
        text = repair_json(data.decode(json.detect_encoding(data)).encode()).decode()
        while text.startswith("{", start := _after_blanks(text, end)):
            value, end = _decode_from(text, start)
            objects.append(value)
    except (ValueError, RecursionError):
        return []
    return objects if start == len(text) else []


def _after_blanks(text: str, start: int) -> int:
    blanks = _BLANKS.match(text, start)
    return blanks.end() if blanks else start


def _plain(value: Any, unique_keys: bool, depth: int) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)  # kubectl takes 443.0 for a port
    if not isinstance(value, list | tuple | dict):
        return value
    if depth >= MAX_DEPTH:
        raise yamljson.YamlError("nested too deeply")
    if isinstance(value, list):
        return [_plain(item, unique_keys, depth + 1) for item in value]
    mapping = {}
    for key, item in value.items() if isinstance(value, dict) else value:
        if unique_keys and key in mapping:
            raise yamljson.YamlError(f"duplicate key {key!r}")
        mapping[key] = _plain(item, unique_keys, depth + 1)
    return mapping


def parse_config(data: bytes, source: str, model: type[T]) -> T:
    documents = read_documents(data, source, unique_keys=True)
    if len(documents) != 1:
        raise ConfigError(f"{source}: expected one YAML document, found {len(documents) or 'none'}")
    return convert_config(documents[0], source, model)


def convert_config(document: object, source: str, model: type[T]) -> T:
    try:
        return msgspec.convert(document, model)
    except msgspec.ValidationError as error:
        complaint, _, place = str(error).partition(" - at `$")
        place = place.strip(".`")
        problem = _reword(complaint, _choices(model, place))
        raise ConfigError(": ".join(filter(None, (source, place, problem)))) from None


def _reword(complaint: str, choices: list[str]) -> str:
    """msgspec's complaint in the words of someone who writes YAML."""
    if found := re.fullmatch("Object contains unknown field `(.*)`", complaint, re.DOTALL):
        return f"unknown key {found[1]!r}{_hint(found[1], choices)}"
    if found := re.fullmatch("Invalid enum value (.*)", complaint):
        return f"unknown value {found[1]}{_hint(found[1][1:-1], choices)}"
    if found := re.fullmatch("Object missing required field `(.*)`", complaint):
        return f"missing key {found[1]!r}"
    if complaint.startswith("Expected `str` matching regex"):
        return "not a valid name"
    if found := re.fullmatch(r"Expected `(\w+)(?: \| null)?`, got `(\w+)`", complaint):
        wanted, got = (_WORDS.get(word, word) for word in found.groups())
        unquoted = found[1] == "str" and found[2] in ("bool", "int", "float")
        return f"expected {wanted}, found {got}{'; put it in quotes' if unquoted else ''}"
    return complaint


def _hint(word: str, choices: list[str]) -> str:
    from difflib import get_close_matches  # here, so that a running sidecar does not hold it

    spellings = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), spellings, n=1, cutoff=0.75):
        return f"; did you mean {spellings[close[0]]!r}?"
    return f"; expected one of {', '.join(choices)}" if choices else ""


def _choices(model: type, place: str) -> list[str]:
    """The keys, or the fixed values, that `model` allows at a place such as `rules[2].level`."""
    kind = inspect.type_info(model)
    for step in re.findall(r"\[[^]]*\]|[^.[]+", place):
        if isinstance(kind, inspect.StructType):
            kind = next((field.type for field in kind.fields if field.encode_name == step), kind)
        elif isinstance(kind, inspect.CollectionType):
            kind = kind.item_type
        if isinstance(kind, inspect.UnionType):
            kind = kind.types[0]
    match kind:
        case inspect.StructType():
            return [field.encode_name for field in kind.fields]
        case inspect.EnumType():
            return [str(member.value) for member in kind.cls]
        case inspect.LiteralType():
            return [str(value) for value in kind.values]
    return []
