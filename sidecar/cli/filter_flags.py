"""The flags with which `show` and `state` choose events, and reveal what is hidden in them."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from sidecar.gocompat import flags
from sidecar.history.selection import Filters, parse_networks, parse_statuses
from sidecar.history.times import parse_last_instant, parse_time

T = TypeVar("T")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--escrow-key",
        type=Path,
        metavar="FILE",
        help="the private half of --audit-escrow-key-file, to reveal what the sidecar hid",
    )
    add = parser.add_argument_group(
        "filters", "An event must pass them all. In a list any one value will do, and * stands for any text."
    ).add_argument
    add("--user", **flags.LIST, help="the caller, or the user that it impersonated")
    add("--group", **flags.LIST, help="a group of either user")
    add("--impersonated", action="store_true", help="only requests made as another user")
    add(
        "--source-ip",
        **flags.LIST | {"type": _flag_type(parse_networks)},
        help="an address or a range, such as 10.0.0.0/8",
    )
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
    add(
        "--status",
        **flags.LIST | {"type": _flag_type(parse_statuses)},
        help="an HTTP status, such as 403 or 5xx",
    )
    add("--all-stages", action="store_true", help="RequestReceived events and the sidecar's checkpoints too")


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
