"""Walks one body and replaces its secrets. Parts in which nothing can be found are never decoded."""

import re
from typing import Any, Final

from msgspec import Raw

from sidecar.audit.fingerprint_model import MARKER
from sidecar.audit.object_paths import LAST_APPLIED
from sidecar.codec.json_text import MAX_DEPTH, JsonReader, TooWide, encode, opens_with, string
from sidecar.redaction.finder import Finder, RuleFinder
from sidecar.redaction.formats import secrets_in_arguments
from sidecar.redaction.hidden import NOTHING, Found, HiddenValues, Span, Step, hide_spans, merged
from sidecar.redaction.model import Action, PathRule, Place, Scope
from sidecar.redaction.names import (
    NameKind,
    holds_value,
    is_secret,
    is_secret_number,
    is_secret_pair,
    kind_of,
    kind_of_member,
    name_within,
)
from sidecar.redaction.paths import child_of, locate, place_of, pointer_steps
from sidecar.redaction.rules import SECRET_FIELDS
from sidecar.support.patterns import compile_pattern

# Larger values are opened one level at a time, since a decoded tree takes many times its text's size.
_LARGEST_TREE: Final = 16 * 1024
# Where some string needs a search of its own, smaller parts spare most of the others that search.
_LARGEST_SEARCHED_TREE: Final = 4096
# JSON in a string may nest further than a body does.
_DEEPEST: Final = MAX_DEPTH + 50
# Compiled code is slow to look up a member of an enum that is not compiled.
_KEEP: Final = Action.KEEP
_REDACT: Final = Action.REDACT
_REDACTED: Final = Place(_REDACT)
_SECRET_ITEMS: Final = frozenset(PathRule(("items", field), _REDACT, rank=-1) for field in SECRET_FIELDS)
# These say what was written to, so a caller must not be able to hide them by calling them its password.
_IDENTITY: Final = frozenset(
    tuple(path.split("."))
    for path in (
        *("kind", "apiVersion"),
        *("metadata.name", "metadata.namespace", "metadata.uid", "metadata.resourceVersion"),
    )
)
_JSON_SCALAR: Final = compile_pattern(rb'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]++')


class RedactedSpec:
    def __init__(self) -> None:
        self.sent = Raw()
        self.redacted = Raw()
        self.hidden = HiddenValues()
        self.had_duplicates = False


class BodyRedactor:
    """Applies the rules for paths and names, and hides what `finder` finds in each string and key."""

    def __init__(self, reader: JsonReader, scope: Scope, finder: Finder, hidden: HiddenValues) -> None:
        self._finds_repeats = not isinstance(finder, RuleFinder)
        self._reader = reader
        self._scope = scope
        self._finder = finder
        self._hidden = hidden
        self._path: list[Step] = []
        self._depth_left = _DEEPEST
        self._searching = True  # false in a part where no string needs a search of its own
        self._clean_keys: set[str] = set()
        self._is_body = True  # false for JSON in a string, unless it is kubectl's copy of the object
        self._in_doubt = False  # in a part that is hidden only because a member beside it calls it a Secret

    def redact(self, top: dict[str, Raw] | list[Raw], earlier: RedactedSpec | None) -> bytes:
        """Pass the same `earlier` for both bodies, and a `spec` that is the same in both is walked once."""
        root = self._scope.root
        if isinstance(top, list):  # a JSON Patch, whose paths have no clue that could be relied on
            operations = [self._reader.tree(each) for each in top]
            return encode(self._list(operations, "", NameKind.ORDINARY, root, []))
        members = {key: self._scalar(value) for key, value in top.items()}
        if members.get("kind") == "Table" and opens_with(top.get("rows"), b"["):
            members["rows"] = self._rows(top)
        if earlier is None or not opens_with(top.get("spec"), b"{"):
            return encode(self._object(members, "", root))
        # Nothing else in an object bears on what is secret in its spec.
        if top["spec"] != earlier.sent or earlier.had_duplicates:
            earlier.sent, earlier.hidden = Raw(), HiddenValues()
            alone = BodyRedactor(self._reader, self._scope, self._finder, earlier.hidden)
            earlier.redacted = alone._object({"spec": top["spec"]}, "", root)["spec"]
            earlier.sent, earlier.had_duplicates = top["spec"], self._reader.saw_duplicates
        result = self._object(members | {"spec": None}, "", root)
        self._hidden.extend(earlier.hidden)
        return encode(result | {"spec": earlier.redacted})

    def _visit(self, value: Any, name: str, kind: NameKind, place: Place) -> Any:
        """What stands in for `value`. `name` is the one that describes it, usually its key."""
        if type(value) is str:
            return self._string(value, name, kind, place, None)
        if len(self._path) > self._depth_left:
            raise RecursionError
        if type(value) is Raw and opens_with(value, b"{["):
            return self._undecoded(value, name, kind, place)
        if type(value) is dict:
            return self._object(value, name if kind is not NameKind.ORDINARY else "", place)
        if type(value) is list:
            return self._list(value, name, kind, place, [])
        action = place.action
        if value is None or action is _KEEP:
            return value
        if action is None and kind is NameKind.ORDINARY and not self._searching:
            return value
        text = encode(value)  # a number or a boolean
        whole = [(0, len(text))]
        secret = action is _REDACT or is_secret_number(kind, text.decode())
        if secret or (self._searching and not self._finds_repeats and self._finder.find(text).spans == whole):
            return self._hide_whole(text, False)
        return value

    def _undecoded(self, raw: Raw, name: str, kind: NameKind, place: Place) -> Raw:
        singled_out = place.action is _REDACT or bool(place.pending) or kind is not NameKind.ORDINARY
        if not singled_out and not self._finder.may_find(bytes(raw)):
            return raw
        was_searching = self._searching
        if was_searching and len(raw) <= _LARGEST_TREE:
            self._searching = self._finder.may_find_in_strings(bytes(raw))
        value = self._open(raw)
        if type(value) is dict:  # called directly, since each level of a deep body must fit on the stack
            value = self._object(value, name if kind is not NameKind.ORDINARY else "", place)
        else:
            value = self._list(value, name, kind, place, [])
        self._searching = was_searching
        return Raw(encode(value))

    def _open(self, text: Raw) -> Any:
        if len(text) <= (_LARGEST_SEARCHED_TREE if self._searching else _LARGEST_TREE):
            return self._reader.tree(text)
        if opens_with(text, b"{"):
            return {key: self._scalar(value) for key, value in self._reader.members(text).items()}
        return [self._scalar(each) for each in self._reader.elements(text)]

    def _scalar(self, text: Raw) -> Any:
        if opens_with(text, b'"'):
            return string(text)
        return text if opens_with(text, b"{[") else self._reader.tree(text)

    def _string(self, value: str, name: str, kind: NameKind, place: Place, given: list[Span] | None) -> str:
        """`given` is what its neighbours have shown to be secret in it."""
        action = place.action
        if action is _KEEP or not value or value == MARKER:
            return value
        if action is _REDACT or is_secret(kind, value):
            return self._hide_whole(value.encode(), False)
        if name == LAST_APPLIED or _opens_with_bracket(value):
            copy = self._embedded(value.encode(), name)
            if copy is not None:
                return copy
        if not self._searching and not given:
            return value
        text = value.encode()
        found = self._finder.find(text, self._label()) if self._searching else NOTHING
        if given:  # which goes to the end of the argument
            before = [span for span in found.spans if span[1] <= given[0][0]]
            spans = merged(before + given)
            found = Found(spans, [text[start:end] for start, end in spans], found.in_doubt and bool(before))
        if not found.spans:
            return value
        self._hidden.add(self._path, found.secrets, found.in_doubt)
        return hide_spans(text, found.spans)

    def _hide_whole(self, text: bytes, in_doubt: bool) -> str:
        self._hidden.add(self._path, [text], in_doubt or self._in_doubt)
        return MARKER

    def _label(self) -> str:
        """The last names on the path. That of a pair, as in `env`, stands in for its `value`."""
        label = ""
        for step in self._path[-3:]:
            if isinstance(step, tuple):
                label += f" {step[1]}"
            elif isinstance(step, str) and step != "value":
                label += f" {step[-_LONGEST_NAME:]}"
        return label

    def _list(
        self, items: list[Any], name: str, kind: NameKind, place: Place, command: list[Any]
    ) -> list[Any]:
        """`command` is what precedes these items if they are a container's arguments."""
        words = [
            each if type(each) is str else str(each) if type(each) is int else "" for each in command + items
        ]
        arguments = secrets_in_arguments(words)
        in_list = bool(self._path) and isinstance(self._path[-1], int)
        if len(words) == 2 and is_secret_pair(words[0], words[1], in_list):
            arguments[1] = [(0, len(words[1].encode()))]
        for index, item in enumerate(items):
            self._path.append(index)
            if spans := arguments.get(index + len(command)):
                items[index] = self._string(words[index + len(command)], name, kind, place, spans)
            else:
                items[index] = self._visit(item, name, kind, place)
            self._path.pop()
        return items

    def _object(self, members: dict[str, Any], parent: str, place: Place) -> dict[str, Any]:
        names = MemberNames(members, parent)
        was_in_doubt = self._in_doubt
        # The server checks the kind of the object itself. Further in, a caller can write what it likes.
        unchecked = place.action is None and not (self._is_body and not self._path) and not names.under_secret
        if names.lists_secrets:  # whose items need not have a kind
            place = place_of(place.pending | _SECRET_ITEMS, place.action)
        step = self._path[-1] if self._path else ""
        if isinstance(step, int) and (own_name := names.own_name()):
            self._path[-1] = (step, own_name)
        result: dict[str, Any] = {}
        has_rules = bool(place.pending) or bool(names.secret_fields)
        for key, value in members.items():
            inner = place
            if has_rules:
                inner = child_of(place, key)
                is_secret_field = key.lower() in names.secret_fields
                if is_secret_field and inner.action is None:
                    inner = Place(_REDACT, inner.pending, inner.awaited)
                if unchecked and (inner.action is _REDACT or names.lists_secrets):
                    self._in_doubt = was_in_doubt or names.lists_secrets or is_secret_field
            shown = self._key(key, inner)
            self._path.append(shown)
            if key == "value" and "op" in members and type(members.get("path")) is str:
                value = self._patch_value(value, members["path"])
            elif key == "args" and type(value) is list and type(members.get("command")) is list:
                value = self._list(value, key, NameKind.ORDINARY, inner, members["command"])
            elif not self._identifies_object(value) or inner.action is _REDACT:
                name, kind = names.describe(key, value)
                value = self._visit(value, name, kind, inner)
            self._path.pop()
            self._in_doubt = was_in_doubt
            result[f"{shown} {len(result)}" if shown in result else shown] = value
        return result

    def _identifies_object(self, value: Any) -> bool:
        return len(self._path) <= 2 and type(value) is str and tuple(self._path) in _IDENTITY

    def _key(self, key: str, place: Place) -> str:
        """A key can hold a secret too: managedFields has one for each member of a set."""
        if not self._searching or key in self._clean_keys or place.action is _KEEP:
            return key
        # The name of a field is never hidden as a repeat, which would let a caller hide that it set it.
        text = key.encode()
        found = NOTHING if self._finds_repeats and '"' not in key else self._finder.find(text)
        if not found.spans:
            self._clean_keys.add(key)
            return key
        shown = hide_spans(text, found.spans)
        self._hidden.add([*self._path, shown], found.secrets, found.in_doubt)
        return shown

    def _patch_value(self, value: Any, pointer: str) -> Any:
        """The value of a JSON Patch's operation is judged as if it stood where the path points."""
        steps = pointer_steps(pointer)
        keys, places = locate(self._scope.root, steps)
        if steps[0]:  # the server ignores whatever comes before the first slash
            places |= locate(self._scope.root, steps[1:])[1]
        parent, name = ["", "", *keys][-2:]
        kind = kind_of(name) if kind_of(name) is not NameKind.ORDINARY else kind_of_member(parent, name)
        for place in places:
            value = self._visit(value, name, kind, place)
        return value

    def _embedded(self, text: bytes, name: str) -> str | None:
        """A string that is JSON, as where kubectl keeps a copy of the object. None if it is not."""
        if not self._finder.may_find(text):
            return None
        reader, hidden = JsonReader(self._reader.budget), HiddenValues()
        inner = BodyRedactor(reader, self._scope, self._finder, hidden)
        inner._depth_left = self._depth_left - len(self._path) - 4
        inner._is_body = name == LAST_APPLIED
        try:
            copy = inner.redact(reader.document(text), None)
        except (RecursionError, TooWide):
            return self._hide_whole(text, True)
        except ValueError:
            # Only JSON can be searched for the paths that the object itself would lose.
            has_paths = name == LAST_APPLIED and bool(self._scope.last_keys)
            return self._hide_whole(text, True) if has_paths else None
        if hidden.values:
            self._hidden.add(self._path, hidden.values, hidden.in_doubt.count() > 0)
        if reader.saw_duplicates:
            return (copy + text[len(text.rstrip()) :]).decode()
        return (_in_layout_of(text, copy) if hidden.values else text).decode()

    def _rows(self, table: dict[str, Raw]) -> list[Raw]:
        """Hides the cells that are in a column named like a secret, or repeat one from the row's object."""
        columns = self._reader.tree(table.get("columnDefinitions", Raw(b"null")))
        columns = columns if type(columns) is list else []
        titles = [str(each.get("name")) if type(each) is dict else "" for each in columns]
        # A Secret's DATA column counts its keys.
        redacted = self._scope.last_keys.difference(SECRET_FIELDS)
        place = child_of(self._scope.root, "rows")
        cell_place = child_of(place, "cells")
        rows = []
        for number, text in enumerate(self._reader.elements(table["rows"])):
            self._path, before = ["rows", number], len(self._hidden.values)
            row = self._visit(self._reader.tree(text), "", NameKind.ORDINARY, place)
            cells = row.get("cells") if type(row) is dict else None
            if type(cells) is list and cell_place.action is not _KEEP:
                secrets = set(self._hidden.values[before:])
                for index, cell in enumerate(cells):
                    title = titles[index][-253:] if index < len(titles) else ""
                    repeats = type(cell) is str and cell.encode() in secrets
                    hide = repeats or re.sub("[ _-]", "", title).lower() in redacted
                    self._path = ["rows", number, "cells", index]
                    cells[index] = self._visit(cell, title, kind_of(title), _REDACTED if hide else cell_place)
            rows.append(Raw(encode(row)))
        self._path = []
        return rows


def _opens_with_bracket(text: str) -> bool:
    """Whether it begins with `[` or `{`, after any spaces. It must not be empty."""
    text = text.lstrip(" \t\n\r\v\f") if ord(text[0]) <= 0x20 else text
    return bool(text) and ord(text[0]) in (0x5B, 0x7B)


def _in_layout_of(original: bytes, compact: bytes) -> bytes:
    """`original` with the keys and scalars of `compact`, which has the same structure."""
    scalars = iter(_JSON_SCALAR.findall(compact))
    return _JSON_SCALAR.sub(lambda _: next(scalars), original)


# The members that tell an item of a list from the others.
_OWN_NAMES: Final = ("name", "key", "Name", "Key", "header", "ParameterKey", "type")
# The members that may hold the name in a pair such as `{name: DB_PASSWORD, value: …}`.
_NAME_KEY: Final = re.compile(r".*(?:name|key)|header|type|path|field|id|k|var(?:iable)?|param(?:eter)?")
# Beside one of these, `secretKey` is the name of an entry in a Secret.
_SECRET_REFERENCES: Final = frozenset({"secretName", "existingSecret", "remoteRef"})
_PRIVATE_IN_JWK: Final = ("d", "p", "q", "dp", "dq", "qi", "k")
_LONGEST_NAME: Final = 253


class MemberNames:
    """`parent` is the name that the object stands under, if that is a suspicious one."""

    def __init__(self, members: dict[str, Any], parent: str) -> None:
        self._members = members
        self._parent = parent
        self._value_name: str | None = None

        given = members.get("kind")
        kind = given if type(given) is str else ""
        self.lists_secrets = kind.endswith("SecretList")
        # In lower case, the members beneath which everything is secret.
        self.secret_fields: tuple[str, ...] = ()
        self.under_secret = bool(parent) and parent.lower() == "secret"
        if kind.endswith("Secret") or self.under_secret:
            self.secret_fields = SECRET_FIELDS
        elif "kty" in members:
            self.secret_fields = _PRIVATE_IN_JWK

    def own_name(self) -> str:
        """What tells the object from the other items of a list, if anything does."""
        for key in _OWN_NAMES:
            given = self._members.get(key)
            if type(given) is str and given:
                return given[-_LONGEST_NAME:]
        return ""

    def describe(self, key: str, value: Any) -> tuple[str, NameKind]:
        """The name by which to judge a member, and its kind."""
        kind = kind_of(key)
        if kind is not NameKind.ORDINARY and kind is not NameKind.MAYBE_KEY:
            names_entry = key == "secretKey" and not _SECRET_REFERENCES.isdisjoint(self._members)
            return key, NameKind.MAYBE_KEY if names_entry else kind
        if holds_value(key) and (name := self._name_of_value()):
            return name, kind_of(name)
        if not self._parent or kind is NameKind.MAYBE_KEY:
            return key, kind
        if type(value) is dict or (type(value) is Raw and opens_with(value, b"{")):
            name = name_within(self._parent, key)
            return name, kind_of(name)
        return key, kind_of_member(self._parent, key)

    def _name_of_value(self) -> str:
        if self._value_name is None:
            self._value_name = name_within(self._parent, "value")
            for key, given in self._members.items():
                if type(given) is str and _NAME_KEY.fullmatch(key[-_LONGEST_NAME:].lower()):
                    kind = kind_of(given[-_LONGEST_NAME:])
                    if kind is not NameKind.ORDINARY:
                        self._value_name = given[-_LONGEST_NAME:]
                        if kind is not NameKind.MAYBE_KEY:
                            break
        return self._value_name


def hide_unnamed_values(patch: bytes, result: bytes, reader: JsonReader, hidden: HiddenValues) -> bytes:
    """`/spec/env/0/value` does not say which variable it sets. `result` is the redacted object, or empty.

    A value is hidden if it is hidden in the result, and the `value` of an item also if there is no telling.
    """
    operations = reader.tree(patch)
    tree = None
    for index, operation in enumerate(operations):
        if type(operation) is not dict or type(operation.get("path")) is not str:
            continue
        value, steps = operation.get("value"), pointer_steps(operation["path"])[1:]
        if type(value) not in (str, int, Raw) or not any(step.isdigit() for step in steps[-2:]):
            continue
        if tree is None:
            tree = reader.tree(result or b"{}")
        text = value if type(value) is str else encode(value).decode()
        outcome = _follow(tree, steps)
        unknown = outcome != value and steps[-1] == "value"
        if (outcome == MARKER or unknown) and is_secret(NameKind.PASSWORD, text):
            hidden.add([index, "value"], [text.encode()], outcome != MARKER)
            operation["value"] = MARKER
    return encode(operations)


def _follow(tree: Any, steps: list[str]) -> Any:
    for step in steps:
        if type(tree) is list and step.isdecimal() and len(step) < 10 and int(step) < len(tree):
            tree = tree[int(step)]
        elif type(tree) is dict:
            tree = tree.get(step)
        else:
            return None
    return tree
