"""Takes secrets out of a Status's messages, in which the server quotes what it refused."""

import re
from typing import Any, Final

from sidecar.audit.event import ResponseStatus
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.codec.json_text import JsonReader
from sidecar.redaction.clues import mentions_secrets
from sidecar.redaction.finder import RuleFinder
from sidecar.redaction.hidden import HiddenValues, Span, Step, hide_spans, merged
from sidecar.redaction.model import Action, Scope
from sidecar.redaction.names import NameKind, is_secret, kind_of
from sidecar.redaction.paths import locate
from sidecar.redaction.repeats import RepeatFinder
from sidecar.support.patterns import compile_pattern

# How apimachinery's field.Error begins. Only a string has an end that can be found with certainty.
_FIELD_ERROR: Final = compile_pattern(
    rb"(?:(?<!\S)(?P<field>\S++(?<=:)) )?(?:Invalid value|Unsupported value|Duplicate value|Not found): "
    rb'(?:"(?P<string>(?:[^"\\]++|\\.)*+)")?'
)
_FIELD_STEP: Final = compile_pattern(r"\[([^\[\]]*)\]|([^.\[\]]+)")
# An object, printed as JSON or by Go's %v, %+v or %#v.
_PRINTED_OBJECT: Final = compile_pattern(rb'\{(?:\s|\\++[nrt])*+\\*"|\{\w++:|map\[')
# What follows is the request as it was written, then its first bytes, perhaps in hex (transformDecodeError).
_QUOTED_REQUEST: Final = compile_pattern(
    rb"is missing in (?=')|\((?=(?:\{.{0,30}|[0-9a-f]{2,60})(?: \.\.\.)?\)\Z)", re.DOTALL
)


class MessageRedactor:
    """`sent` are the secrets of the request. `unread` says that it may have others, which are not known."""

    def __init__(self, scope: Scope, sent: list[bytes], unread: bool, budget: CpuBudget) -> None:
        self._scope = scope
        self._unread = unread
        self._had_secrets = bool(sent)
        self._budget = budget
        self._rules = RuleFinder(scope, budget)
        # A message is short and quotes on purpose, so even the shortest secret is looked for.
        self._repeats = RepeatFinder(sent, self._rules, budget, shortest=1)

    def redact(self, message: str, field: str) -> tuple[str, list[bytes]]:
        """The message, and the secrets that it alone gave away. `field` is that of its cause, if any."""
        text = message.encode()
        self._budget.spend(100 * len(text))
        spans, readable = self._invalid_values(text, field)
        secrets = [text[start:end] for start, end in spans]
        if secrets:  # the explanation that follows a value may repeat it
            spans += RepeatFinder(secrets, self._rules, self._budget, shortest=1).find(text).spans
        readable = min(readable, self._readable_length(text, spans))
        found = self._rules.find(text[:readable])
        secrets += found.secrets
        spans += found.spans + self._repeats.find(text).spans
        if readable < len(text):
            spans.append((readable, len(text)))
        return hide_spans(text, merged(spans)), secrets

    def _invalid_values(self, text: bytes, field: str) -> tuple[list[Span], int]:
        """The secret strings in validation errors, and where a secret begins whose end cannot be told."""
        spans: list[Span] = []
        for error in _FIELD_ERROR.finditer(text):
            value = error["string"]
            fields = (field[-1024:], (error["field"] or b":")[:-1].decode())
            secret = any(self._is_secret(each, value) for each in fields if each)
            if value is None:
                if secret:
                    return spans, error.end()
            elif value and (secret or (_PRINTED_OBJECT.search(value) and self._may_hold_secrets(value))):
                spans.append(error.span("string"))
        return spans, len(text)

    def _readable_length(self, text: bytes, hidden: list[Span]) -> int:
        """Where the message begins to quote something in which secrets cannot be told from the rest."""
        ends = [len(text)]
        if self._unread and b": " in text:
            ends.append(text.index(b": ") + 2)
        if self._had_secrets and (request := _QUOTED_REQUEST.search(text)):
            ends.append(request.end())
        rest = bytearray(text)
        for start, end in merged(hidden):
            rest[start:end] = bytes(end - start)
        printed = _PRINTED_OBJECT.search(bytes(rest))
        if printed and self._may_hold_secrets(text[printed.start() :]):
            ends.append(printed.start())
        return min(ends)

    def _is_secret(self, field: str, value: bytes | None) -> bool:
        _, places = locate(self._scope.root, [a or b for a, b in _FIELD_STEP.findall(field.lstrip("["))])
        kind = kind_of(field)
        if value is None:
            by_name = kind in (NameKind.PASSWORD, NameKind.SECRET)
        else:
            by_name = is_secret(kind, value.decode())
        return any(place.action is Action.REDACT or (place.action is None and by_name) for place in places)

    def _may_hold_secrets(self, printed: bytes) -> bool:
        return bool(self._scope.last_keys) or mentions_secrets(printed)


def redact_messages(status: dict[str, Any], redactor: MessageRedactor, hidden: HiddenValues) -> None:
    """Changes the message of the Status, and those of its causes, in place."""
    holders: list[tuple[list[Step], dict[str, Any]]] = [(["message"], status)]
    holders += [
        (["details", "causes", index, "message"], cause) for index, cause in enumerate(_causes(status))
    ]
    for path, holder in holders:
        strings = _strings(holder, "message", "field")
        if "message" in strings:
            holder["message"], secrets = redactor.redact(strings["message"], strings.get("field", ""))
            if holder["message"] != strings["message"]:
                hidden.add(path, secrets, False)


def response_status(text: bytes, code: int) -> ResponseStatus:
    """Only known fields of the right type: a receiver in Go refuses a whole batch over any other."""
    status = JsonReader(CpuBudget()).tree(text)  # whose redaction has paid for this
    details = None
    if type(given := status.get("details")) is dict:
        details = _strings(given, "name", "group", "kind", "uid")
        if causes := _causes(status):
            details["causes"] = [_strings(cause, "reason", "message", "field") for cause in causes]
        if type(seconds := given.get("retryAfterSeconds")) is int and 0 < seconds < 2**31:
            details["retryAfterSeconds"] = seconds
    return ResponseStatus({}, **_strings(status, "status", "message", "reason"), details=details, code=code)


def _causes(status: dict[str, Any]) -> list[dict[str, Any]]:
    match status:
        case {"details": {"causes": list(causes)}}:
            return [cause for cause in causes if type(cause) is dict]
    return []


def _strings(members: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: members[key] for key in keys if type(members.get(key)) is str and members[key]}
