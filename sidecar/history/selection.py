"""The filters with which `show` and `state` choose events."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Final

from sidecar.audit.annotations import JOIN, OWN_EVENT
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.list_options import selected_name
from sidecar.audit.request_info import WRITE_VERBS, parse_query
from sidecar.history.objects.changes import Change
from sidecar.history.objects.diffs import Diff, Outcome
from sidecar.support.cache import Cache
from sidecar.trail.bodies import head_of, listed_items, object_name
from sidecar.trail.entry import JOINED, Entry
from sidecar.trail.index import Query

EventTest = Callable[[Entry], object]

_QUOTED_KEY: Final = re.compile(r"""\[["']([^\]]*)["']\]""")
_LIST_ITEM: Final = re.compile(r"\[[^\]]*\]")


@dataclass(frozen=True)
class Filters:
    """Each is named as its flag. In a list any one value will do, and * stands for any text."""

    user: Sequence[str] = ()
    group: Sequence[str] = ()
    impersonated: bool = False
    source_ip: Sequence[IPv4Network | IPv6Network] = ()
    verb: Sequence[str] = ()
    resource: Sequence[str] = ()
    namespace: Sequence[str] = ()
    name: Sequence[str] = ()
    uid: Sequence[str] = ()
    audit_id: Sequence[str] = ()
    changed: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    writes: bool = False
    failed: bool = False
    status: Sequence[str] = ()
    all_stages: bool = False

    @property
    def exact_names(self) -> Sequence[str]:
        return _exact(self.name)

    def query(self) -> Query:
        """Matches every event that decides which events pass."""
        if self.name and not self.resource:  # see `is_unrelated_collection`
            return Query(names=self.exact_names)
        return Query(
            since=self.since, until=self.until, audit_ids=_exact(self.audit_id), names=self.exact_names
        )


def parse_networks(text: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(each, strict=False) for each in text.split(",") if text]
    except ValueError:
        raise ValueError(f"{text!r} is not an address or a range such as 10.0.0.0/8") from None


def parse_statuses(text: str) -> list[str]:
    patterns = [each.lower().replace("x", "*") for each in text.split(",") if text]
    if not all(re.fullmatch(r"[1-5](?:\d\d|\d?\*+)", pattern) for pattern in patterns):
        raise ValueError(f"{text!r} is not a status such as 403 or 5xx")
    return patterns


def _exact(patterns: Sequence[str]) -> Sequence[str]:
    return () if any("*" in pattern for pattern in patterns) else patterns


class Selection:
    """Tests events against filters."""

    def __init__(self, filters: Filters) -> None:
        self._is_name = _any_of(filters.name) if filters.name else None
        self._is_resource = _any_of([each.partition("/")[0] for each in filters.resource])
        self._has_resource = bool(filters.resource)
        self._is_namespace = _any_of(filters.namespace) if filters.namespace else None
        self._is_by_name_alone = bool(filters.name and not filters.resource)
        self._fields = [_QUOTED_KEY.sub(r".\1", each).removeprefix(".") for each in filters.changed]
        self._is_field = _any_of([field + end for field in self._fields for end in ("", ".*", "[*")])
        self._collections: set[str] = set()  # in which an object has one of the names
        self._stages = frozenset(Stage) if filters.all_stages else FINAL_STAGES
        self._tests: list[EventTest] = [self._has_name] if filters.name else []
        self._tests += _request_tests(filters)
        self._caller_tests = _caller_tests(filters)
        self._has_unjoined = False  # among the events that pass, or would for another caller

    def passes(self, entry: Entry) -> bool:
        for test in self._tests:
            if not test(entry):
                return False
        if entry.stage not in self._stages and not _is_shown_start(entry):
            return False
        if not self._has_unjoined and entry.object_ref and entry.event_id and not entry.impersonated_user:
            self._has_unjoined = entry.annotations.get(JOIN) != JOINED
        return not self._caller_tests or all(test(entry) for test in self._caller_tests)

    def remarks(self) -> Iterator[str]:
        if self._has_unjoined:
            yield (
                "the log cannot show impersonation (kubectl --as) in events that are not joined with"
                " kube-apiserver's; see `join`"
            )

    def may_affect_selected(self, entry: Entry) -> bool:
        """The filters that are safe before diffing: they never drop a write to a selected object."""
        if self._has_resource and not any(
            self._is_resource(each.partition("/")[0]) for each in _spellings(entry)
        ):
            return False
        # The create of a Namespace is in no namespace, unlike the later writes to it.
        if self._is_namespace and entry.ref.namespace and not self._is_namespace(entry.ref.namespace):
            return False
        return not self._is_name or bool(self._has_name(entry))

    def is_unrelated_collection(self, entry: Entry) -> bool:
        """Whether a deletecollection passed `--name` only because it does not name its objects.

        That is known once all the input is read: no object in its resource and namespace had the name.
        """
        return (
            self._is_by_name_alone
            and listed_items(entry) is None
            and _collection(entry) not in self._collections
        )

    def has_changed_field(self, diff: Diff | None) -> bool:
        """Whether a diff passes `--changed`."""
        return not self._fields or bool(
            diff and diff.outcome is not Outcome.DRY_RUN and self._has_field(diff.changes)
        )

    def may_have_changed_field(self, diff: Diff) -> bool:
        return diff.outcome is Outcome.UNKNOWN or self._has_field(diff.unattributed or [])

    def _has_field(self, changes: list[Change]) -> bool:
        """A path matches with or without its list items."""
        for change in changes:
            dotted = _QUOTED_KEY.sub(r".\1", change.path).removeprefix(".")
            for path in (dotted, _LIST_ITEM.sub("", dotted)):
                if self._is_field(path) or any(
                    each.startswith((f"{path}.", f"{path}[")) for each in self._fields
                ):
                    return True
        return False

    def _has_name(self, entry: Entry) -> object:
        assert self._is_name
        if entry.verb != "deletecollection":
            if found := self._is_name(object_name(entry)):
                self._collections.add(_collection(entry))
            return found
        if (items := listed_items(entry)) is not None:
            return any(self._is_name(item.metadata.name or "") for item in items)
        only = selected_name(parse_query(entry.request_uri.partition("?")[2]))
        return not only or self._is_name(only)


def _collection(entry: Entry) -> str:
    return f"{entry.ref.api_group}/{entry.ref.resource}/{entry.ref.namespace}"


def _caller_tests(filters: Filters) -> list[EventTest]:
    """The tests whose result can change when an event is joined with kube-apiserver's."""
    tests = _pattern_tests(
        (filters.user, lambda entry: (entry.user.username, entry.acting_user.username)),
        (filters.group, lambda entry: entry.user.groups + entry.acting_user.groups),
        (filters.uid, _uids),
    )
    if filters.source_ip:
        is_inside = Cache(partial(_is_inside, filters.source_ip)).get
        tests.append(lambda entry: any(map(is_inside, entry.source_ips)))
    if filters.impersonated:
        tests.append(lambda entry: entry.impersonated_user)
    return tests


def _request_tests(filters: Filters) -> list[EventTest]:
    tests = _pattern_tests(
        ([verb.lower() for verb in filters.verb], lambda entry: (entry.verb,)),
        (filters.namespace, lambda entry: (entry.ref.namespace,)),
        (filters.resource, _spellings),
        (filters.audit_id, lambda entry: (entry.audit_id,)),
        (filters.status, lambda entry: (str(entry.code),)),
    )
    if filters.writes:
        tests.append(lambda entry: entry.verb in WRITE_VERBS)
    if filters.failed:
        tests.append(lambda entry: entry.failed)
    if since := filters.since:
        tests.append(lambda entry: entry.time >= since)
    if until := filters.until:
        tests.append(lambda entry: entry.time < until)
    return tests


def _is_shown_start(entry: Entry) -> bool:
    return entry.stage is Stage.RESPONSE_STARTED and entry.annotations.get(OWN_EVENT) != "checkpoint"


def _pattern_tests(*filters: tuple[Sequence[str], Callable[[Entry], Iterable[str]]]) -> list[EventTest]:
    """Each filter has patterns, and the values of an event of which one must match."""
    return [_has_any(patterns, values) for patterns, values in filters if patterns]


def _has_any(patterns: Sequence[str], values: Callable[[Entry], Iterable[str]]) -> EventTest:
    if not any("*" in pattern for pattern in patterns):
        wanted = frozenset(patterns)
        return lambda entry: not wanted.isdisjoint(values(entry))
    matches = _any_of(patterns)
    return lambda entry: any(map(matches, values(entry)))


def _uids(entry: Entry) -> Iterable[str]:
    heads = (
        listed_items(entry) or [] if entry.verb == "deletecollection" else [head_of(entry.response_object)]
    )
    return filter(None, [entry.ref.uid, entry.user.uid, entry.acting_user.uid, *(head.uid for head in heads)])


def _is_inside(networks: Sequence[IPv4Network | IPv6Network], text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return any(address in network for network in networks)


def _spellings(entry: Entry) -> list[str]:
    """The ways to name an event's resource: with or without its group, and its subresource."""
    if not (ref := entry.object_ref):
        return [entry.path]
    names = [ref.resource, f"{ref.resource}.{ref.api_group}"]
    return names + [f"{name}/{ref.subresource}" for name in names] if ref.subresource else names


def _any_of(patterns: Sequence[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(_regex, patterns)), re.DOTALL).fullmatch


def _regex(pattern: str) -> str:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that several stars cannot make a long name slow to refuse.
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{end}" for end in rest[-1:])
