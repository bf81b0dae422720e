"""Redacts one event as a whole: each body by the rules, and then every part for what the others lost."""

from typing import Final

from sidecar.audit.annotations import FINGERPRINTS, REDACTED
from sidecar.audit.object_paths import spell_path
from sidecar.audit.request_info import parse_query
from sidecar.codec.cpu_budget import CpuBudget
from sidecar.codec.document import BodyDocument, omitted_on_failure
from sidecar.codec.json_text import encode, string
from sidecar.recording.job import Findings, Job, writes_one_object
from sidecar.redaction.body import BodyRedactor, RedactedSpec, hide_unnamed_values
from sidecar.redaction.clues import mentions_secrets
from sidecar.redaction.finder import Finder, RuleFinder
from sidecar.redaction.hidden import HiddenValues, hide_spans
from sidecar.redaction.model import Redaction, Scope
from sidecar.redaction.repeats import RepeatFinder
from sidecar.redaction.status import MessageRedactor, redact_messages
from sidecar.redaction.uri import hide_in_uri

_MOST_PATHS: Final = 50
_LONGEST_PATH: Final = 200


class EventRedactor:
    """Changes the `text` of each document, whose `members` stay as they were sent.

    A body that cannot be redacted gets a `problem`, which keeps it out of the event.
    """

    def __init__(self, job: Job, redaction: Redaction, scope: Scope, budget: CpuBudget) -> None:
        self._job = job
        self._redaction = redaction
        self._scope = scope
        self._budget = budget
        self._rules = RuleFinder(scope, budget)
        self._repeats = RepeatFinder([], self._rules, budget)
        self._spec_by_rules = RedactedSpec()
        self._spec_by_repeats = RedactedSpec()
        self._request = HiddenValues()
        self._status = HiddenValues()
        self._response = HiddenValues()

    def redact_objects(self, request: BodyDocument | None, response: BodyDocument | None) -> None:
        if response is not None:
            self._walk(response, self._rules, self._response)
        if request is not None:
            self._walk(request, self._rules, self._request)
            if request.text.startswith(b"[") and not request.problem:
                result = b"" if response is None or response.problem else response.text
                with omitted_on_failure(request):
                    request.text = hide_unnamed_values(request.text, result, request.reader, self._request)

    def redact_status(self, request: BodyDocument | None, status: BodyDocument) -> None:
        self.redact_objects(request, None)
        sent = self._job.request
        unread = (
            sent is not None
            and (request is None or bool(request.problem or request.cut))
            and (bool(self._scope.last_keys or self._scope.patterns) or mentions_secrets(sent.data))
        )
        with omitted_on_failure(status):
            redactor = MessageRedactor(
                self._scope, [*self._job.secrets, *self._request.values], unread, self._budget
            )
            tree = status.reader.tree(status.text)
            redact_messages(tree, redactor, self._status)
            status.text = encode(tree)
        self._walk(status, self._rules, self._response)

    def hide_repeats(
        self, request: BodyDocument | None, response: BodyDocument | None, found: Findings
    ) -> None:
        """For the bodies that the event will hold, and for its URI and user agent."""
        job = self._job
        secrets = [*job.secrets, *self._request.values, *self._status.values, *self._response.values]
        if not secrets:
            return
        for document, hidden in (request, self._request), (response, self._response):
            if document is not None:
                with omitted_on_failure(document):
                    if self._repeats.is_empty():
                        self._repeats = RepeatFinder(secrets, self._rules, self._budget)
                self._walk(document, self._repeats, hidden)
        if not self._repeats.is_empty():
            self._repeats.budget = CpuBudget()  # what is left to search is short, and cannot be left out
            found.request_uri = hide_in_uri(job.target, job.info, self._redaction, self._repeats)
            found.user_agent = self._without_repeats(job.user_agent)

    def annotate(self, request: BodyDocument | None, response: BodyDocument | None, found: Findings) -> None:
        """Says where the event has lost something, and gives the fingerprints."""
        parts = (
            ("requestObject", self._request, bool(found.request_object)),
            ("responseStatus", self._status, True),
            ("responseObject", self._response, bool(found.response_object)),
        )
        paths: list[str] = []
        count = 0
        for name, hidden, recorded in parts:
            if recorded:
                count += hidden.count()
                for path in hidden.paths(_MOST_PATHS - len(paths), self._without_repeats):
                    paths.append(spell_path([name, *path])[:_LONGEST_PATH])
        if count > len(paths):
            paths.append(f"and {count - len(paths)} more")
        if paths:
            found.annotations[REDACTED] = ", ".join(paths)

        job, key = self._job, self._job.fingerprint_key
        if (
            key
            and response
            and found.response_object
            and self._response.values
            and _took_effect(job, request)
        ):
            # A resource that only echoes what it is sent would otherwise fingerprint guesses under any uid.
            owner = [job.info.api_group, job.info.resource, string(response.metadata().get("uid"))]
            if owner[-1]:
                found.annotations[FINGERPRINTS] = self._response.fingerprints(
                    key, owner, self._without_repeats
                )

    def _walk(self, document: BodyDocument, finder: Finder, hidden: HiddenValues) -> None:
        spec = self._spec_by_rules if finder is self._rules else self._spec_by_repeats
        is_patch = document.text.startswith(b"[") and finder is self._rules
        if not document.problem and (is_patch or finder.may_find(document.text)):
            with omitted_on_failure(document):
                redactor = BodyRedactor(document.reader, self._scope, finder, hidden)
                document.text = redactor.redact(document.text, spec)

    def _without_repeats(self, text: str) -> str:
        data = text.encode()
        spans = [] if text.isalpha() else self._repeats.spans(data)
        return hide_spans(data, spans) if spans else text


def _took_effect(job: Job, request: BodyDocument | None) -> bool:
    """A fingerprint for a write that changed nothing would let its author test guesses unnoticed."""
    dry_run = "dryRun" in parse_query(job.target.partition("?")[2]) or (
        job.info.verb == "delete" and request is not None and "dryRun" in request.members
    )
    return writes_one_object(job.info) and 200 <= job.code < 300 and not dry_run
