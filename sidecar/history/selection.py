"""The filters with which `show` and `state` choose events."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Final

from sidecar.audit.annotations import JOIN, OWN_EVENT
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.list_options import selected_name
from sidecar.audit.request_info import WRITE_VERBS, parse_query
from sidecar.history.objects.model import Change, Diff, Outcome
from sidecar.support.cache import Cache
from sidecar.trail.bodies import head_of, listed_items, object_name, uid_of
from sidecar.trail.entry import JOINED, Entry
from sidecar.trail.index import Query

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

    @property
    def is_by_name_alone(self) -> bool:
        return bool(self.name and not self.resource)

    def query(self) -> Query:
        """Matches every event that decides which events pass."""
        if self.is_by_name_alone:  # see `is_unrelated_collection`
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


class _Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._fullmatch = re.compile("|".join(map(_regex, patterns)), re.DOTALL).fullmatch

    def match(self, *texts: str) -> bool:
        """Whether any pattern matches any of the texts."""
        return any(self._fullmatch(text) for text in texts)


class Selection:
    """Tests events against filters."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._users, self._groups = _Patterns(filters.user), _Patterns(filters.group)
        self._uids = _Patterns(filters.uid)
        self._verbs = _Patterns([verb.lower() for verb in filters.verb])
        self._resources = _Patterns(filters.resource)
        self._main_resources = _Patterns([each.partition("/")[0] for each in filters.resource])
        self._namespaces, self._names = _Patterns(filters.namespace), _Patterns(filters.name)
        self._audit_ids, self._statuses = _Patterns(filters.audit_id), _Patterns(filters.status)
        self._is_inside = Cache(partial(_is_inside, filters.source_ip)).get
        self._fields = [_QUOTED_KEY.sub(r".\1", each).removeprefix(".") for each in filters.changed]
        self._paths = _Patterns([field + end for field in self._fields for end in ("", ".*", "[*")])
        self._collections: set[str] = set()  # in which an object has one of the names
        self._has_unjoined = False  # among the events that pass, or would for another caller

    def passes(self, entry: Entry) -> bool:
        if not self._has_request(entry):
            return False
        if not self._has_unjoined and entry.object_ref and entry.event_id and not entry.impersonated_user:
            self._has_unjoined = entry.annotations.get(JOIN) != JOINED
        return self._has_caller(entry)

    def remarks(self) -> Iterator[str]:
        if self._has_unjoined:
            yield (
                "the log cannot show impersonation (kubectl --as) in events that are not joined with"
                " kube-apiserver's; see `join`"
            )

    def may_affect_selected(self, entry: Entry) -> bool:
        """The filters that are safe before diffing: they never drop a write to a selected object."""
        filters, ref = self._filters, entry.ref
        if filters.resource and not self._main_resources.match(
            *[each.partition("/")[0] for each in _spellings(entry)]
        ):
            return False
        # The create of a Namespace is in no namespace, unlike the later writes to it.
        if filters.namespace and ref.namespace and not self._namespaces.match(ref.namespace):
            return False
        return not filters.name or self._has_name(entry)

    def is_unrelated_collection(self, entry: Entry) -> bool:
        """Whether a deletecollection passed `--name` only because it does not name its objects.

        That is known once all the input is read: no object in its resource and namespace had the name.
        """
        return (
            self._filters.is_by_name_alone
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
                if self._paths.match(path) or any(
                    each.startswith((f"{path}.", f"{path}[")) for each in self._fields
                ):
                    return True
        return False

    def _has_request(self, entry: Entry) -> bool:
        filters = self._filters
        return (
            (not filters.name or self._has_name(entry))
            and (not filters.verb or self._verbs.match(entry.verb))
            and (not filters.namespace or self._namespaces.match(entry.ref.namespace))
            and (not filters.resource or self._resources.match(*_spellings(entry)))
            and (not filters.audit_id or self._audit_ids.match(entry.audit_id))
            and (not filters.status or self._statuses.match(str(entry.code)))
            and (not filters.writes or entry.verb in WRITE_VERBS)
            and (not filters.failed or entry.failed)
            and (filters.since is None or entry.time >= filters.since)
            and (filters.until is None or entry.time < filters.until)
            and (filters.all_stages or entry.stage in FINAL_STAGES or _is_shown_start(entry))
        )

    def _has_caller(self, entry: Entry) -> bool:
        """The filters whose result can change when an event is joined with kube-apiserver's."""
        filters = self._filters
        return (
            (not filters.user or self._users.match(entry.user.username, entry.acting_user.username))
            and (not filters.group or self._groups.match(*entry.user.groups, *entry.acting_user.groups))
            and (not filters.uid or self._uids.match(*_uids(entry)))
            and (not filters.source_ip or any(map(self._is_inside, entry.source_ips)))
            and (not filters.impersonated or entry.impersonated_user is not None)
        )

    def _has_name(self, entry: Entry) -> bool:
        if entry.verb != "deletecollection":
            if found := self._names.match(object_name(entry)):
                self._collections.add(_collection(entry))
            return found
        if (items := listed_items(entry)) is not None:
            return self._names.match(*[item.metadata.name or "" for item in items])
        only = selected_name(parse_query(entry.request_uri.partition("?")[2]))
        return not only or self._names.match(only)


def _collection(entry: Entry) -> str:
    return f"{entry.ref.api_group}/{entry.ref.resource}/{entry.ref.namespace}"


def _is_shown_start(entry: Entry) -> bool:
    return entry.stage is Stage.RESPONSE_STARTED and entry.annotations.get(OWN_EVENT) != "checkpoint"


def _uids(entry: Entry) -> list[str]:
    heads = (
        listed_items(entry) or [] if entry.verb == "deletecollection" else [head_of(entry.response_object)]
    )
    uids = [entry.ref.uid, entry.user.uid, entry.acting_user.uid, *(uid_of(head) for head in heads)]
    return [uid for uid in uids if uid]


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


def _regex(pattern: str) -> str:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups, so that several stars cannot make a long name slow to refuse.
    return first + "".join(f"(?>.*?{part})" for part in rest[:-1]) + "".join(f".*{end}" for end in rest[-1:])
