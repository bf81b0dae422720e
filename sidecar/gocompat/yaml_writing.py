"""Writes YAML that Go reads as it was meant.

It hands events straight to libyaml, since PyYAML's own way to them takes several times as long.
"""

import io
import re
from typing import Any, Final

import yaml

from sidecar.support.cache import Cache

MAX_DEPTH: Final = 256

# Go reads y, n, 1e3 and 0o7 as booleans and numbers, where PyYAML sees no need for quotes.
_LOOKS_TYPED: Final = re.compile(r"[yYnN]|[-+.]*[0-9][-+.\w]*(?<![im])")

_resolve: Final[Any] = yaml.resolver.Resolver().resolve
_represent: Final[Any] = yaml.representer.SafeRepresenter().represent_data

_MAPPING_START: Final = yaml.MappingStartEvent(None, None, True, flow_style=False)
_MAPPING_END: Final = yaml.MappingEndEvent()
_SEQUENCE_START: Final = yaml.SequenceStartEvent(None, None, True, flow_style=False)
_SEQUENCE_END: Final = yaml.SequenceEndEvent()


def dump_yaml(*documents: object, allow_unicode: bool = False) -> str:
    """JSON values in block style, with keys in their order, and with no aliases or folded lines.

    Raises RecursionError for more than MAX_DEPTH levels.
    """
    events: list[Any] = [yaml.StreamStartEvent()]
    for document in documents:
        events.append(yaml.DocumentStartEvent())
        _add_events(document, events, 0)
        events.append(yaml.DocumentEndEvent())
    events.append(yaml.StreamEndEvent())
    output = io.StringIO()
    yaml.emit(events, output, yaml.CSafeDumper, width=2**30, allow_unicode=allow_unicode)
    return output.getvalue()


def _add_events(value: object, events: list[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        events.append(_TEXT_EVENTS.get(value))
    elif isinstance(value, dict):
        events.append(_MAPPING_START)
        for key, member in value.items():
            _add_events(key, events, depth + 1)
            _add_events(member, events, depth + 1)
        events.append(_MAPPING_END)
    elif isinstance(value, (list, tuple)):
        events.append(_SEQUENCE_START)
        for item in value:
            _add_events(item, events, depth + 1)
        events.append(_SEQUENCE_END)
    else:
        events.append(yaml.ScalarEvent(None, None, (True, False), _represent(value).value))


def _text_event(text: str) -> object:
    style = "|" if "\n" in text else "'" if _LOOKS_TYPED.fullmatch(text) else None
    may_be_plain = _resolve(yaml.ScalarNode, text, (True, False)) == "tag:yaml.org,2002:str"
    return yaml.ScalarEvent(None, None, (may_be_plain, True), text, style=style)


_TEXT_EVENTS: Final[Cache[str, object]] = Cache(_text_event, capacity=1 << 18)
