"""The way in to redaction: `Redactor` for what a request's head says, and `EventRedactor` for its bodies."""

from enum import Enum, auto
from functools import partial
from typing import Final

import msgspec

from sidecar.audit.annotations import CONTENT_HIDDEN, REDACTED
from sidecar.audit.event import User
from sidecar.audit.fingerprint_model import MARKER
from sidecar.audit.object_paths import spell_step
from sidecar.audit.request_info import UNKNOWN_REQUEST, RequestInfo
from sidecar.codec.cpu_budget import CpuBudget, OverBudget
from sidecar.codec.document import BodyDocument, OmittedOnFailure
from sidecar.codec.json_text import encode
from sidecar.redaction.body import BodyRedactor, RedactedSpec, hide_unnamed_values
from sidecar.redaction.clues import may_need_redaction, mentions_secrets
from sidecar.redaction.finder import Finder, RuleFinder
from sidecar.redaction.hidden import HiddenValues, Places, hide_spans, spell_place
from sidecar.redaction.model import FingerprintKey, Redaction, Scope
from sidecar.redaction.names import is_secret, kind_of
from sidecar.redaction.repeats import RepeatFinder
from sidecar.redaction.rules import scope_of
from sidecar.redaction.status import MessageRedactor, redact_messages
from sidecar.redaction.uri import UriRedactor, hide_in_uri
from sidecar.support.cache import Cache

_MOST_PATHS: Final = 50
_LONGEST_PATH: Final = 200
# A head is searched on the loop, for any caller. Past this much time, a value with a clue is hidden whole.
_HEAD_NANOSECONDS: Final = 10_000_000

# The text as the event has it, and the secrets that it has lost.
Redacted = tuple[str, tuple[bytes, ...]]


class Redactor:
    """Remembers its results, since a client sends the same few queries and one user agent again and again."""

    def __init__(self, rules: Redaction) -> None:
        self.rules = rules
        self._everywhere = scope_of(rules, UNKNOWN_REQUEST)
        self._queries: Cache[str, Redacted] = Cache(self._query, 1 << 16)
        self._agents: Cache[str, Redacted] = Cache(self._agent, 1 << 16)
        self._extras: Cache[bytes, bytes] = Cache(self._extra, 1 << 18)  # in JSON, since a dict is no key

    def uri(self, target: str, info: RequestInfo) -> Redacted:
        if info.is_resource and not info.subresource and "?" not in target:
            return target, ()
        path, mark, query = target.partition("?")
        scope = scope_of(self.rules, info)
        query, secrets = self._query(query, scope) if scope.patterns else self._queries.get(query)
        if info.subresource or not info.is_resource:
            parts = UriRedactor(self.rules, RuleFinder(scope, CpuBudget(_HEAD_NANOSECONDS)))
            path = parts.path(path, info, scope.url_segments)
            secrets = (*secrets, *parts.secrets)
        return path + mark + query, secrets

    def user_agent(self, agent: str) -> Redacted:
        return self._agents.get(agent)

    def user(self, user: User) -> User:
        """The same object, unless its extras hold a secret, as they do when Clusternet passes one on."""
        if not user.extra:
            return user
        sent = encode(user.extra)
        shown = self._extras.get(sent)
        return user if shown == sent else msgspec.structs.replace(user, extra=msgspec.json.decode(shown))

    def _extra(self, json: bytes) -> bytes:
        finder = RuleFinder(self._everywhere, CpuBudget(_HEAD_NANOSECONDS))
        extra: dict[str, list[str]] = msgspec.json.decode(json)
        return encode({key: [_extra_value(key, each, finder) for each in extra[key]] for key in extra})

    def _query(self, query: str, scope: Scope | None = None) -> Redacted:
        parts = UriRedactor(self.rules, RuleFinder(scope or self._everywhere, CpuBudget(_HEAD_NANOSECONDS)))
        return parts.query(query), tuple(parts.secrets)

    def _agent(self, agent: str) -> Redacted:
        text = agent.encode()
        found = RuleFinder(self._everywhere, CpuBudget()).find(text)
        return hide_spans(text, found.spans), tuple(found.secrets)


def _extra_value(key: str, value: str, finder: RuleFinder) -> str:
    if is_secret(kind_of(key), value):
        return MARKER
    try:
        spans = finder.find(value.encode(), key[-256:]).spans
    except OverBudget:
        return MARKER
    return hide_spans(value.encode(), spans) if spans else value


def _spell_step(repeats: RepeatFinder, step: str | int) -> str:
    return spell_step(repeats.hide(step) if isinstance(step, str) else step)


def may_hold_secrets(json: bytes, rules: Redaction, info: RequestInfo) -> bool:
    """False only if no rule would find anything in this JSON text, which then needs no EventRedactor."""
    # A list is a JSON Patch, whose paths name keys in a notation of their own.
    return json.startswith(b"[") or may_need_redaction(json, scope_of(rules, info))


class Stored(Enum):
    """What a request has left on the server. A caller must not be able to hide that as a repeat."""

    NOTHING = auto()  # so a secret from anywhere is hidden everywhere
    UNKNOWN = auto()  # only the secrets of the bodies are hidden in the bodies
    RESPONSE = auto()  # only those of the response are, and not those of a field that the server dropped


class EventRedactor:
    """Redacts each body by the rules, and then removes each secret that was found from the rest of the event.

    It changes the `text` of each document, whose `members` stay as they were sent. A body that cannot be
    redacted gets a `problem`, which keeps it out of the event. Call the methods in the order they stand in.
    """

    def __init__(
        self, rules: Redaction, info: RequestInfo, in_head: tuple[bytes, ...], budget: CpuBudget
    ) -> None:
        """`in_head` are the secrets that the URI and the user agent have lost."""
        self._rules = rules
        self._info = info
        self._scope = scope_of(rules, info)
        self._in_head = in_head
        self._budget = budget
        self._finder = RuleFinder(self._scope, budget)
        self._repeats = RepeatFinder([], self._finder, budget)
        self._steps: Cache[str | int, str] = Cache(partial(_spell_step, self._repeats))
        self._request = HiddenValues()
        self._status = HiddenValues()
        self._status_object = HiddenValues()
        self._response = HiddenValues()

    def redact_objects(self, request: BodyDocument | None, response: BodyDocument | None) -> None:
        """`response` is no Status."""
        spec = RedactedSpec()
        self._walk(response, self._finder, self._response, spec)
        self._walk(request, self._finder, self._request, spec)
        if request is not None and request.text.startswith(b"[") and not request.problem:
            result = b"" if response is None or response.problem else response.text
            with OmittedOnFailure(request):
                request.text = hide_unnamed_values(request.text, result, request.reader, self._request)

    def redact_status(self, status: BodyDocument, unread: bytes) -> None:
        """`unread` is the request's body if it could not be searched in full, as a message may quote it."""
        has_rules = bool(self._scope.last_keys or self._scope.patterns)
        may_quote_secrets = bool(unread) and (has_rules or mentions_secrets(unread))
        sent = [*self._in_head, *self._request.values]
        with OmittedOnFailure(status):
            tree = status.reader.tree(status.text)
            redactor = MessageRedactor(self._scope, sent, may_quote_secrets, self._budget)
            redact_messages(tree, redactor, self._status)
            status.text = encode(tree)
        self._walk(status, self._finder, self._status_object, None)

    def hide_repeats(
        self,
        request: BodyDocument | None,
        status: BodyDocument | None,
        response: BodyDocument | None,
        stored: Stored,
    ) -> None:
        """For the bodies that the event will hold."""
        in_bodies = self._response.values + self._request.values
        anywhere = [*in_bodies, *self._in_head, *self._status.values, *self._status_object.values]
        if stored is Stored.RESPONSE:
            secrets = self._response.values.copy()
        else:
            secrets = in_bodies if stored is Stored.UNKNOWN else anywhere
        spec = RedactedSpec()
        for document, hidden, wanted in (
            (request, self._request, secrets),
            (response, self._response, secrets),
            (status, self._status_object, anywhere),
        ):
            if document is not None and wanted:
                with OmittedOnFailure(document):
                    self._repeats.add(wanted)
                self._walk(document, self._repeats, hidden, None if document is status else spec)
        for document in request, response:  # the URI and the user agent lose every secret of the bodies
            if document is not None:
                with OmittedOnFailure(document):
                    self._repeats.add(anywhere)
        self._repeats.budget = CpuBudget()  # what is left to search is short, and cannot be left out

    def uri(self, target: str) -> str:
        if self._repeats.is_empty():
            return target
        return hide_in_uri(target, self._info, self._rules, self._repeats)

    def user_agent(self, agent: str) -> str:
        return self._repeats.hide(agent)

    def doubt_request(self) -> None:
        """For a write whose result is not on record: what only the request calls a secret is in doubt."""
        self._request.doubt_unless_among(self._response.values)

    def annotations(
        self, has_request: bool, has_response: bool, is_status: bool, stored: Stored
    ) -> dict[str, str]:
        """Says where the event has lost something. `is_status` tells what its responseObject is."""
        request = self._request if has_request else HiddenValues()
        response = (
            HiddenValues() if not has_response else self._status_object if is_status else self._response
        )
        lists = {REDACTED: self._list_paths(request.all, self._status.all, response.all)}
        if stored is not Stored.NOTHING:
            in_response = Places() if is_status else response.in_doubt
            lists[CONTENT_HIDDEN] = self._list_paths(request.in_doubt, Places(), in_response)
        return {key: paths for key, paths in lists.items() if paths}

    def fingerprints(self, key: FingerprintKey, uid: str) -> str:
        """The annotation for the response, or nothing if that has lost nothing."""
        if not self._response.values:
            return ""
        # A resource that only echoes what it is sent would otherwise fingerprint guesses under any uid.
        owner = [self._info.api_group, self._info.resource, uid]
        return self._response.fingerprints(key, owner, self._steps)

    def _list_paths(self, request: Places, status: Places, response: Places) -> str:
        paths: list[str] = []
        for name, places in (
            ("requestObject", request),
            ("responseStatus", status),
            ("responseObject", response),
        ):
            for path in list(places.first)[: _MOST_PATHS - len(paths)]:
                paths.append((name + spell_place(path, self._steps))[:_LONGEST_PATH])
        more = request.count() + status.count() + response.count() - len(paths)
        return ", ".join([*paths, f"and {more} more"] if more else paths)

    def _walk(
        self, document: BodyDocument | None, finder: Finder, hidden: HiddenValues, spec: RedactedSpec | None
    ) -> None:
        if document is None or document.problem:
            return
        if (finder is self._finder and document.text.startswith(b"[")) or finder.may_find(document.text):
            with OmittedOnFailure(document):
                redactor = BodyRedactor(document.reader, self._scope, finder, hidden)
                document.text = redactor.redact(document.top_level(), spec)
