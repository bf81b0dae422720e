"""Takes secrets out of a request's URI. What has none stays exactly as it was written."""

import re
from typing import Final
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from sidecar.audit.fingerprint_model import MARKER
from sidecar.audit.request_info import RequestInfo
from sidecar.codec.cpu_budget import OverBudget
from sidecar.redaction.finder import Finder
from sidecar.redaction.formats import secrets_in_arguments
from sidecar.redaction.hidden import Span, hide_spans, merged
from sidecar.redaction.model import Redaction
from sidecar.redaction.names import is_secret, kind_of

# These are credentials in a URL, though not as keys of an object.
PARAMETERS: Final = frozenset({"auth", "jwt", "sig", "signature", "x-amz-signature", "x-goog-signature"})

_SLASH: Final = re.compile("(/|%2[Ff])")
_FIELD: Final = re.compile(r"[^\[\]]+")
_SET_TERM: Final = re.compile(rb"(?<![\w./-])([\w./-]++) ++(?:not)?in *+\(([^()]*+)")


def hide_in_uri(target: str, info: RequestInfo, redaction: Redaction, finder: Finder) -> str:
    """Hides what another finder finds, such as the secrets of the bodies."""
    if "%" not in target and "+" not in target and not finder.may_find(target.encode()):
        return target
    path, mark, query = target.partition("?")
    parts = UriRedactor(redaction, finder)
    return parts.path(path, info, frozenset()) + mark + parts.query(query)


class UriRedactor:
    """Collects the `secrets` of one URI. A part for which its finder has no time is hidden whole."""

    def __init__(self, redaction: Redaction, finder: Finder) -> None:
        self._redaction = redaction
        self._finder = finder
        self.secrets: list[bytes] = []

    def path(self, path: str, info: RequestInfo, secret_segments: frozenset[int]) -> str:
        """The part that names the object is never changed."""
        pieces = _SLASH.split(path)
        segments = [index for index in range(0, len(pieces), 2) if pieces[index]]
        if info.is_resource:
            segments = segments[_naming_segments([unquote(pieces[index]) for index in segments], info) :]
        for number, index in enumerate(segments, 1):
            if number in secret_segments:
                text = unquote(pieces[index]).encode()
                pieces[index] = quote(self._hide(text, [(0, len(text))]))
        first = segments[0] if segments else len(pieces)
        rest = unquote("".join(pieces[first:])).encode()
        if spans := self._spans(rest):
            pieces[first:] = [quote(self._hide(rest, spans))]
        return "".join(pieces)

    def query(self, query: str) -> str:
        pairs = query.split("&")
        parts = [pair.partition("=") for pair in pairs]
        names = [unquote_plus(name) for name, _, _ in parts]
        values = [unquote_plus(value) for _, _, value in parts]
        # The arguments of an exec are one parameter each.
        commands = [index for index, name in enumerate(names) if name == "command"]
        in_command = secrets_in_arguments([values[index] for index in commands])
        arguments = {commands[number]: spans for number, spans in in_command.items()}
        for index, (written, equals, written_value) in enumerate(parts):
            name, text = names[index], values[index].encode()
            if name.lower() in self._redaction.kept_parameters:
                continue
            if not name.isalpha() and (spans := self._spans(name.encode())):
                written = quote_plus(self._hide(name.encode(), spans))
            # A form names its fields as in user[password] and token[0].
            if any(self._is_secret(each, values[index]) for each in _FIELD.findall(name.rpartition(";")[2])):
                spans = [(0, len(text))]
            else:
                spans = merged(self._spans(text, name) + self._in_selector(text) + arguments.get(index, []))
            pairs[index] = (
                written + equals + (quote_plus(self._hide(text, spans)) if spans else written_value)
            )
        return "&".join(pairs)

    def _is_secret(self, name: str, value: str) -> bool:
        if name.lower() in PARAMETERS or name.lower() in self._redaction.redacted_parameters:
            return value not in ("", MARKER)
        return is_secret(kind_of(name), value)

    def _in_selector(self, text: bytes) -> list[Span]:
        """The set in `token in (a,b)`, and the operator's own parameters inside a value."""
        spans = [
            term.span(2)
            for term in (_SET_TERM.finditer(text) if b"(" in text else ())
            if self._is_secret(term[1].decode(), term[2].decode())
        ]
        for parameter in self._redaction.redacted_parameters:
            inner = re.finditer(rb"(?i)(?<![\w-])%s[=!]?=([^,&]+)" % re.escape(parameter.encode()), text)
            spans += [each.span(1) for each in inner]
        return spans

    def _spans(self, text: bytes, label: str = "") -> list[Span]:
        try:
            return self._finder.find(text, label[-256:]).spans
        except OverBudget:
            return [(0, len(text))]

    def _hide(self, text: bytes, spans: list[Span]) -> str:
        self.secrets += [text[start:end] for start, end in spans]
        return hide_spans(text, spans)


def _naming_segments(segments: list[str], info: RequestInfo) -> int:
    """How many segments come before those that only the subresource gives a meaning to."""
    naming = [each for each in (info.resource, info.name, info.subresource) if each]
    start = 3 if info.api_group else 2
    ends = (at + len(naming) for at in range(start, start + 4) if segments[at : at + len(naming)] == naming)
    return next(ends, len(segments))
