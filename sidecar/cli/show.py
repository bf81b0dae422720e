"""`audit-sidecar show`: who changed what."""

import argparse
from dataclasses import replace

from sidecar.cli import filter_flags, log_source
from sidecar.history.listing import Listing, View
from sidecar.history.source import Source
from sidecar.history.views.tables import JsonLines, Spreadsheet, Summary
from sidecar.history.views.timeline import Timeline
from sidecar.trail.console import Console


def add_flags(parser: argparse.ArgumentParser) -> None:
    log_source.add_flags(parser)
    add = parser.add_argument
    add("--diff", action="store_true", help="show writes, each as the change from the object's last state")
    add("--summary", action="store_true", help="count the events by user, verb and resource")
    add(
        "-o",
        "--output",
        choices=["text", "wide", "json", "csv"],
        default="text",
        help="wide adds address, pod and user agent; json prints the events themselves, one to a line",
    )
    filter_flags.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    filters = filter_flags.filters_from(args)
    with_diffs = args.diff or bool(filters.changed)
    if with_diffs and not filters.verb:
        filters = replace(filters, writes=True)
    with Console() as console:
        logs = log_source.open_logs(args, console, salvage=True)
        view: View
        if args.summary:
            view = Summary()
        elif args.output == "json":
            view = JsonLines(console)
        elif args.output == "csv":
            view = Spreadsheet(console, with_diffs)
        else:
            view = Timeline(console, wide=args.output == "wide")
        listing = Listing(Source(logs, console, args.escrow_key), filters, with_diffs, view)
        listing.show()
        if isinstance(view, Summary):
            view.print(args.output, console)
        if not listing.has_shown:
            console.tell("no events to show")
        for remark in listing.remarks():
            console.tell(remark)
    return logs.exit_status
