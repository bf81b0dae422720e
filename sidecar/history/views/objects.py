"""Objects as `state` prints them, in YAML or JSON."""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final

import msgspec

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.history.objects.model import Presence, Provenance
from sidecar.history.objects.snapshots import describe_request, object_as_it_was
from sidecar.history.objects.states import ObjectKey
from sidecar.history.reconstruction import Reconstruction
from sidecar.support.diagnostics import printable
from sidecar.trail.bodies import JsonObject
from sidecar.trail.console import Console, counted
from sidecar.trail.entry import encode_members, qualified

_MOST_DELETIONS_NAMED: Final = 10
_DEEPEST_INDENT: Final = 100
_LONGEST_KEY: Final = 120
_LONGEST_TEXT: Final = 1024
# Words that no reader of YAML takes for anything but text, and quantities such as 512Mi.
_PLAIN: Final = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z/](?:[ :]?[\w./@=,+-])*|\d+(?:m|[KMGT]i)", re.ASCII
)


def print_objects(past: Reconstruction, output: str, console: Console) -> None:
    counts: Counter[str] = Counter()
    for key, state, doubt in past.objects():
        if state.presence is not Presence.DELETED:
            content, provenance = object_as_it_was(key, state, doubt)
            counts[provenance.certainty] += 1
            _print(key, content, provenance, output, console)
            continue
        counts["deleted"] += 1
        if counts["deleted"] <= _MOST_DELETIONS_NAMED:
            console.tell(f"{_title(key)} was deleted by {describe_request(state.origin)}")
    for remark in past.remarks():
        console.tell(remark)
    shares = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    console.tell(f"{counted(counts.total(), 'object')}: {shares}" if counts else "no objects to show")


def _print(
    key: ObjectKey, content: JsonObject, provenance: Provenance, output: str, console: Console
) -> None:
    if output == "json":
        console.print_json(encode_members(content | {"auditState": provenance}))
        return
    comments = [f"{_title(key)}: {provenance.certainty}", *provenance.notes]
    console.print("\n".join(["---", *(f"# {printable(line)}" for line in comments), as_yaml(content)]))


def as_yaml(content: JsonObject) -> str:
    """libyaml takes five times as long over the same layout, so it is left the objects that need its care."""
    with suppress(_NotSimple):
        lines: list[str] = []
        _add_lines(content, "", "", lines)
        return "\n".join(lines)
    try:
        is_printable = json.dumps(content, ensure_ascii=False).isprintable()
        return dump_yaml(content, allow_unicode=is_printable).removesuffix("\n")
    except RecursionError:
        return json.dumps(content)  # which is YAML too


class _NotSimple(Exception):
    """An object is very deep, or has a fraction, or a text that is long or needs lines or escapes."""


def _add_lines(value: JsonObject | list[Any], first_indent: str, indent: str, lines: list[str]) -> None:
    if len(indent) > _DEEPEST_INDENT:
        raise _NotSimple
    if isinstance(value, list):
        for item in value:
            if item and type(item) in (dict, list):
                _add_lines(item, f"{first_indent}- ", f"{indent}  ", lines)
            else:
                lines.append(f"{first_indent}- {_scalar(item)}")
            first_indent = indent
        return
    for key, member in value.items():
        if len(key) > _LONGEST_KEY:
            raise _NotSimple
        if type(member) is str:
            lines.append(f"{first_indent}{_text(key)}: {_text(member)}")
        elif member and type(member) in (dict, list):
            lines.append(f"{first_indent}{_text(key)}:")
            inner = indent if type(member) is list else f"{indent}  "
            _add_lines(member, inner, inner, lines)
        else:
            lines.append(f"{first_indent}{_text(key)}: {_scalar(member)}")
        first_indent = indent


def _scalar(value: Any) -> str:
    if type(value) is float:
        raise _NotSimple
    return _text(value) if type(value) is str else msgspec.json.encode(value).decode()


@lru_cache(4096)
def _text(text: str) -> str:
    if len(text) > _LONGEST_TEXT:  # which also keeps the cache small
        raise _NotSimple
    if _PLAIN.fullmatch(text):
        return text
    if not text.isprintable():
        raise _NotSimple
    return "'" + text.replace("'", "''") + "'"


def _title(key: ObjectKey) -> str:
    resource = qualified(key.resource, key.api_group)
    return f"{resource} {key.namespace}/{key.name}" if key.namespace else f"{resource} {key.name}"
