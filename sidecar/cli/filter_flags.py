"""The flags with which `show` and `state` choose events, and reveal what is hidden in them."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from sidecar.gocompat.flags import FlagSet
from sidecar.history.selection import Filters, parse_networks, parse_statuses
from sidecar.history.times import parse_last_instant, parse_time

T = TypeVar("T")


def add_flags(parser: argparse.ArgumentParser) -> None:
    about_key = "the private half of --audit-escrow-key-file, to reveal what the sidecar hid"
    FlagSet(parser).add("--escrow-key=FILE", about_key, type=Path)
    about = "An event must pass them all. In a list any one value will do, and * stands for any text."
    add = FlagSet(parser.add_argument_group("filters", about)).add
    add("--user=A,B", "the caller, or the user that it impersonated")
    add("--group=A,B", "a group of either user")
    add("--impersonated", "only requests made as another user", action="store_true")
    add("--source-ip=A,B", "an address or a range, such as 10.0.0.0/8", type=_flag_type(parse_networks))
    add("--verb=A,B", "such as create, patch or list")
    add("--resource=A,B", "such as carts, carts.shop.example or carts/status")
    add("-n --namespace=A,B", "the object's namespace")
    add("--name=A,B", "the object's name")
    add("--uid=A,B", "the object's uid, or a user's")
    add("--audit-id=A,B", "the request's auditID")
    add("--changed=A,B", "only writes that changed this field, such as spec.replicas")
    add("--since=TIME", "from this time on: 2026-03-04T05:06 (UTC), or 90m ago", type=moment)
    add("--until=TIME", "before this time", type=moment)
    add("--writes", "only requests that set out to change something", action="store_true")
    add("--failed", "only requests answered with a status of 400 or more", action="store_true")
    add("--status=A,B", "an HTTP status, such as 403 or 5xx", type=_flag_type(parse_statuses))
    add("--all-stages", "RequestReceived events and the sidecar's checkpoints too", action="store_true")


def filters_from(args: argparse.Namespace) -> Filters:
    return Filters(**{each.name: value for each in fields(Filters) if (value := getattr(args, each.name))})


def _flag_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """argparse prints only its own kind of error."""

    def parse_flag(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_flag


moment = _flag_type(parse_time)
last_instant = _flag_type(parse_last_instant)
