"""The filters with which `show` and `state` choose events."""

import argparse
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Final

from sidecar.audit.annotations import OWN_EVENT
from sidecar.audit.levels import FINAL_STAGES, Stage
from sidecar.audit.list_options import selected_name
from sidecar.audit.request_info import WRITE_VERBS, parse_query
from sidecar.gocompat import flags
from sidecar.history.objects.diffs import Diff, Outcome
from sidecar.support.cache import Cache
from sidecar.trail.bodies import head_of, listed_items, object_name
from sidecar.trail.entry import Entry

EventTest = Callable[[Entry], object]

_QUOTED_KEY: Final = re.compile(r"""\[["']([^\]]*)["']\]""")
_LIST_ITEM: Final = re.compile(r"\[[^\]]*\]")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "filters", "An event must pass them all. In a list any one value will do, and * stands for any text."
    ).add_argument
    add("--user", **flags.LIST, help="the caller, or the user that it impersonated")
    add("--group", **flags.LIST, help="a group of either user")
    add("--impersonated", action="store_true", help="only requests made as another user")
    add("--source-ip", **flags.LIST | {"type": _networks}, help="an address or a range, such as 10.0.0.0/8")
    add("--verb", **flags.LIST, help="such as create, patch or list")
    add("--resource", **flags.LIST, help="such as carts, carts.shop.example or carts/status")
    add("-n", "--namespace", **flags.LIST, help="the object's namespace")
    add("--name", **flags.LIST, help="the object's name")
    add("--uid", **flags.LIST, help="the object's uid, or a user's")
    add("--audit-id", **flags.LIST, help="the request's auditID")
    add("--changed", **flags.LIST, help="only writes that changed this field, such as spec.replicas")
    add("--since", type=moment, metavar="TIME", help="from this time on: 2026-03-04T05:06 (UTC), or 90m ago")
    add("--until", type=moment, metavar="TIME", help="before this time")
    add("--writes", action="store_true", help="only requests that set out to change something")
    add("--failed", action="store_true", help="only requests answered with a status of 400 or more")
    add("--status", **flags.LIST | {"type": _statuses}, help="an HTTP status, such as 403 or 5xx")
    add("--all-stages", action="store_true", help="RequestReceived events and the sidecar's checkpoints too")


def moment(text: str) -> datetime:
    try:
        if days := re.fullmatch("([0-9]+)d", text):
            return datetime.now(UTC) - timedelta(days=int(days[1]))
        if text.endswith(("h", "m", "s")):
            return datetime.now(UTC) - timedelta(seconds=flags.duration(text))
        when = datetime.fromisoformat(text)
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a time such as 2026-03-04T05:06 nor an age such as 90m or 2d"
        ) from None
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def _networks(text: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(each, strict=False) for each in flags.comma_list(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an address or a range such as 10.0.0.0/8"
        ) from None


def _statuses(text: str) -> list[str]:
    patterns = [each.lower().replace("x", "*") for each in flags.comma_list(text)]
    if not all(re.fullmatch(r"[1-5](?:\d\d|\d?\*+)", pattern) for pattern in patterns):
        raise argparse.ArgumentTypeError(f"{text!r} is not a status such as 403 or 5xx")
    return patterns


class Selection:
    """The filters of one command line."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._is_name = _any_of(args.name) if args.name else None
        self._is_resource = _any_of([each.partition("/")[0] for each in args.resource or ()])
        self._has_resource = bool(args.resource)
        self._is_namespace = _any_of(args.namespace) if args.namespace else None
        self.is_by_name_alone = bool(args.name and not args.resource)
        self._fields = [_QUOTED_KEY.sub(r".\1", each).removeprefix(".") for each in args.changed or ()]
        self._is_field = _any_of([field + end for field in self._fields for end in ("", ".*", "[*")])
        self._collections: set[str] = set()  # in which an object has one of the names
        self.tests: list[EventTest] = [self._has_name] if args.name else []
        self.tests += _event_tests(args)

    def passes(self, entry: Entry) -> bool:
        return all(test(entry) for test in self.tests)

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

    def unnamed_collection(self, entry: Entry) -> str:
        """For a deletecollection that passed `--name` without naming its objects: its resource and namespace.

        Whether it is shown depends on `holds_named_object`, which is only known when all the input is read.
        """
        return _collection(entry) if entry.verb == "deletecollection" and listed_items(entry) is None else ""

    def holds_named_object(self, collection: str) -> bool:
        return not collection or collection in self._collections

    def has_changed_field(self, diff: Diff | None) -> bool:
        """Whether a diff passes `--changed`. A path matches with or without its list items."""
        if not self._fields:
            return True
        if not diff or diff.outcome is Outcome.DRY_RUN:
            return False
        for change in diff.changes:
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


def _event_tests(args: argparse.Namespace) -> list[EventTest]:
    tests: list[EventTest] = []
    # The flags whose patterns must match one of an event's values.
    listed: list[tuple[list[str] | None, Callable[[Entry], Iterable[str]]]] = [
        (args.user, lambda entry: (entry.user.username, entry.acting_user.username)),
        (args.group, lambda entry: entry.user.groups + entry.acting_user.groups),
        ([verb.lower() for verb in args.verb or ()], lambda entry: (entry.verb,)),
        (args.namespace, lambda entry: (entry.ref.namespace,)),
        (args.resource, _spellings),
        (args.audit_id, lambda entry: (entry.audit_id,)),
        (args.status, lambda entry: (str(entry.code),)),
        (args.uid, _uids),
    ]
    tests += [_has_any(patterns, values) for patterns, values in listed if patterns]
    if args.source_ip:
        is_inside = Cache(partial(_is_inside, args.source_ip)).get
        tests.append(lambda entry: any(map(is_inside, entry.source_ips)))
    if args.impersonated:
        tests.append(lambda entry: entry.impersonated_user)
    if args.writes:
        tests.append(lambda entry: entry.verb in WRITE_VERBS)
    if args.failed:
        tests.append(lambda entry: entry.failed)
    if args.since:
        tests.append(lambda entry: entry.time >= args.since)
    if args.until:
        tests.append(lambda entry: entry.time < args.until)
    if not args.all_stages:
        tests.append(_is_shown_by_default)
    return tests


def _is_shown_by_default(entry: Entry) -> bool:
    return entry.stage in FINAL_STAGES or (
        entry.stage is Stage.RESPONSE_STARTED and entry.annotations.get(OWN_EVENT) != "checkpoint"
    )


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


def _is_inside(networks: list[IPv4Network | IPv6Network], text: str) -> bool:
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
