"""Takes secrets out of a Status's messages, in which the server quotes what it refused."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sidecar.bodies.credentials import MARKER, is_credential, mentions_credentials
from sidecar.bodies.effort import DECODING, Effort
from sidecar.bodies.jsontext import encode
from sidecar.bodies.paths import Verdict
from sidecar.bodies.redactor import locate
from sidecar.bodies.rules import Scope

# How apimachinery's field.Error begins. Only a string has an end that can be found with certainty.
_ECHO = re.compile(
    r"(?:(?<!\S)(?P<field>\S+): )?(?:Invalid value|Unsupported value|Duplicate value|Not found): "
    r'(?P<string>"(?:[^"\\]++|\\.)*+")?'
)
# An object, printed as JSON or by Go's %v, %+v or %#v.
_DUMP = re.compile(r'\{\\*"|\{\w++:|map\[')
_ASSIGNMENT = re.compile(r"(?<![\w-])(?P<key>[\w-]++)(?:==?|!=)(?P<value>[^\s\"'&,]+)")
# A shorter secret is replaced only where it stands as a word, lest it riddle the message.
_SHORTEST_DISTINCT = 6


class Scrubber:
    """`secrets` are the values redacted from the request. None means it had some that could not be read."""

    def __init__(self, scope: Scope, secrets: Iterable[Any] | None, effort: Effort) -> None:
        self._scope, self._effort, self._blind = scope, effort, secrets is None
        self._spellings = {spelling for secret in secrets or () for spelling in _spellings(secret)}

    def scrub(self, message: str, field: str = "") -> str:
        self._effort.spend(len(message) * DECODING)
        if self._blind:
            complaint, colon, _ = message.partition(": ")
            message = f"{complaint}: {MARKER}" if colon else message
        spellings = set(self._spellings)
        message = "".join(self._without_echoes(message, field, spellings))
        if (dump := _DUMP.search(message)) and self._may_be_secret(message[dump.start() :]):
            message = message[: dump.start()] + MARKER
        message = _ASSIGNMENT.sub(_without_credential, message)
        self._effort.spend(len(spellings) * (len(message) + 200))
        return _without(spellings, message)

    def _without_echoes(self, message: str, field: str, spellings: set[str]) -> Iterator[str]:
        """Adds what it hides to `spellings`, since the explanation that follows may repeat the value."""
        position = 0
        for echo in _ECHO.finditer(message):
            value = echo["string"]
            secret = self._is_secret(echo["field"] or field)
            if value and (secret or (_DUMP.search(value) and self._may_be_secret(value))):
                yield f'{message[position : echo.start("string")]}"{MARKER}"'
                position = echo.end()
                spellings.add(value[1:-1])
            elif secret:
                yield message[position : echo.end()] + MARKER
                return
        yield message[position:]

    def _is_secret(self, field: str) -> bool:
        steps = [a or b for a, b in re.findall(r"\[([^\[\]]*)\]|([^.\[\]]+)", field.lstrip("["))]
        key, places = locate(self._scope.root, steps)
        return any(
            place.verdict is Verdict.REDACT or (place.verdict is None and is_credential(key))
            for place in places
        )

    def _may_be_secret(self, dump: str) -> bool:
        return bool(self._scope.clues) or mentions_credentials(dump.encode())


def _without_credential(assignment: re.Match[str]) -> str:
    if not is_credential(assignment["key"]):
        return assignment[0]
    return assignment[0].removesuffix(assignment["value"]) + MARKER


def _without(spellings: set[str], message: str) -> str:
    present = sorted((each for each in spellings if each and each in message), key=len, reverse=True)
    if not present:
        return message
    patterns = (
        re.escape(each) if len(each) >= _SHORTEST_DISTINCT else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
        for each in [MARKER, *present]
    )
    scrubbed = re.sub("|".join(patterns), MARKER, message)
    re.purge()  # or its cache would hold on to the secrets
    return scrubbed


def _spellings(secret: Any) -> Iterator[str]:
    """A value as it is, in and out of base64, and each of those quoted once or twice."""
    text = secret if isinstance(secret, str) else encode(secret).decode()
    forms = [text, text.strip(), base64.b64encode(text.encode()).decode()]
    with suppress(ValueError):
        forms.append(base64.b64decode(text, validate=True).decode())
    for form in forms:
        quoted = _quote(form)
        for_html = quoted.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
        yield from (form, quoted, for_html, _quote(quoted), _quote(for_html))


def _quote(text: str) -> str:
    return encode(text)[1:-1].decode()
