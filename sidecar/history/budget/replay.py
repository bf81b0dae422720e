"""What a log would have held under another policy, rule by rule."""

from contextlib import suppress
from typing import Final

from msgspec import Raw

from sidecar.audit.annotations import BODY_OMITTED
from sidecar.audit.levels import FINAL_STAGES, Level, Stage
from sidecar.audit.policy import Decision, Policy
from sidecar.audit.request_info import WRITE_VERBS, RequestInfo, UnparsableRequest, parse_request
from sidecar.codec.document import without_managed_fields
from sidecar.config.memory import READ_EVENT_LIMIT
from sidecar.history.budget.tally import Volume, VolumeTally
from sidecar.trail.entry import Entry

NO_RULE: Final = -1

_METHODS: Final = {
    "create": "POST",
    "list": "GET",
    "watch": "GET",
    "update": "PUT",
    "deletecollection": "DELETE",
}
_VERBS_WITH_BODIES: Final = ("create", "update", "patch")
_REQUEST_KEY, _RESPONSE_KEY = len(',"requestObject":'), len(',"responseObject":')
_BARE_STATUS: Final = len(',"responseStatus":{"metadata":{},"code":200}')


class RuleUse:
    """The requests for which one rule is the first to match."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self.before, self.after, self.finished_without_bodies = Volume(), Volume(), Volume()
        self.also_matched: set[int] = set()  # the rules that match some of these requests
        self.unsized = 0  # events that would hold a body which the log lacks
        self.estimated = 0  # events at a stage that the log leaves out
        self.writes_losing_bodies = 0
        # By early stage, how many more events the finished requests imply than the log holds.
        self.shortfall = {Stage.REQUEST_RECEIVED: 0, Stage.RESPONSE_STARTED: 0}


class Replay:
    def __init__(self, policy: Policy, lost_writes: VolumeTally) -> None:
        self.policy = policy
        self.lost_writes = lost_writes
        self.uses: dict[int, RuleUse] = {}

    def add(self, entry: Entry) -> None:
        # kube-apiserver's policy sees the real caller, but the sidecar's sees whom it impersonated.
        user = entry.acting_user if entry.impersonated_user and entry.event_id else entry.user
        info = _request_info(entry)
        matching = self.policy.matching_rules(user, info)
        number = matching[0] if matching else NO_RULE
        use = self.uses.get(number)
        if use is None:
            use = self.uses[number] = RuleUse(self.policy.decide(user, info))
        use.also_matched.update(matching)

        use.before.add(len(entry.line))
        decision, stage = use.decision, entry.stage
        is_final = stage in FINAL_STAGES
        if decision.level is not Level.NONE:
            _count_stages(use, entry, info, is_final)
            if stage not in decision.omit_stages:
                _resize(use, entry, info, is_final)
                return
        if is_final and entry.verb in WRITE_VERBS:
            self.lost_writes.add(entry)

    def finish(self) -> None:
        """Adds the early stages that the policy keeps and the log lacks, at the size of a bodiless event."""
        for use in self.uses.values():
            for stage, missing in use.shortfall.items():
                if missing > 0 and stage not in use.decision.omit_stages:
                    size = use.finished_without_bodies.bytes // use.finished_without_bodies.events
                    use.estimated += missing
                    use.after.events += missing
                    use.after.bytes += missing * (size - _BARE_STATUS * (stage is Stage.REQUEST_RECEIVED))

    def shadowing(self, number: int) -> list[int]:
        """The earlier rules that took requests which this one matches too."""
        return sorted(
            first for first, use in self.uses.items() if first < number and number in use.also_matched
        )


def _request_info(entry: Entry) -> RequestInfo:
    """The request as a policy sees it: from the URL, since the objectRef may have a name from the bodies."""
    try:
        return parse_request(_METHODS.get(entry.verb) or entry.verb.upper(), entry.request_uri)
    except UnparsableRequest:
        return RequestInfo(is_resource=False, path=entry.path, verb=entry.verb)


def _count_stages(use: RuleUse, entry: Entry, info: RequestInfo, is_final: bool) -> None:
    if is_final:
        use.finished_without_bodies.add(_size_without_bodies(entry))
        use.shortfall[Stage.REQUEST_RECEIVED] += 1
        if info.long_running:
            use.shortfall[Stage.RESPONSE_STARTED] += 1
    elif entry.code != 401:  # which is a request's only event
        use.shortfall[entry.stage] -= 1


def _resize(use: RuleUse, entry: Entry, info: RequestInfo, is_final: bool) -> None:
    level, request, response = use.decision.level, entry.request_object, entry.response_object
    size = bare_size = _size_without_bodies(entry) + len(level) - len(entry.level)
    if level is Level.METADATA:
        use.writes_losing_bodies += bool(request or response) and entry.verb in WRITE_VERBS
    else:
        strip = use.decision.omit_managed_fields
        if request:
            size += _REQUEST_KEY + _body_size(request, strip and entry.verb != "patch")
        if response and level is Level.REQUEST_RESPONSE:
            size += _RESPONSE_KEY + _body_size(response, strip)
        is_limited = entry.verb not in WRITE_VERBS or 400 <= entry.code < 500
        if size > READ_EVENT_LIMIT and is_limited and entry.event_id:
            size = bare_size  # the sidecar leaves out such bodies, and kube-apiserver does not
        use.unsized += is_final and _lacks_body(entry, info, level)
    use.after.add(size)


def _lacks_body(entry: Entry, info: RequestInfo, level: Level) -> bool:
    """Whether `level` asks for a body that the event lacks, as kube-apiserver's do for proxied requests."""
    if not info.is_resource or info.long_running or entry.failed:
        return False
    if BODY_OMITTED in entry.annotations and entry.level in (level, Level.REQUEST_RESPONSE):
        return False  # it was too large or unreadable, and would be left out again
    lacks_request = entry.verb in _VERBS_WITH_BODIES and not entry.request_object
    return lacks_request or (level is Level.REQUEST_RESPONSE and not entry.response_object)


def _size_without_bodies(entry: Entry) -> int:
    request, response = len(entry.request_object), len(entry.response_object)
    return len(entry.line) - (request and request + _REQUEST_KEY) - (response and response + _RESPONSE_KEY)


def _body_size(body: Raw, omit_managed_fields: bool) -> int:
    if omit_managed_fields and b'"managedFields"' in (text := bytes(body)):
        with suppress(ValueError, RecursionError):
            return len(without_managed_fields(text))
    return len(body)
