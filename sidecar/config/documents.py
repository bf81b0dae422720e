"""The documents in an operator's file, which Kubernetes reads as JSON if it is JSON, and else as YAML.

YAML is no superset of JSON. Its parser refuses surrogate pairs, long keys, and objects that follow one
another as `jq` prints them, and it folds some Unicode line breaks within strings.
"""

import json
import re
from typing import Any, Final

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
