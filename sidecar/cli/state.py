"""`audit-sidecar state`: objects as they were at one time."""

import argparse

from sidecar.cli import filter_flags, log_source
from sidecar.gocompat.flags import FlagSet
from sidecar.history.reconstruction import Reconstruction
from sidecar.history.source import Source
from sidecar.history.views.objects import print_objects
from sidecar.trail.console import Console
from sidecar.trail.scratch import scratch_database


def add_flags(parser: argparse.ArgumentParser) -> None:
    log_source.add_flags(parser)
    about = "such as 2026-03-04T05:06 (UTC), or 90m ago (default: the end of the log)"
    FlagSet(parser).add("--at=TIME", about, type=filter_flags.last_instant)
    parser.add_argument(
        "-o", "--output", choices=["yaml", "json"], default="yaml", help="json prints one object to a line"
    )
    filter_flags.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    with Console() as console, scratch_database() as database:
        logs = log_source.open_logs(args, console, salvage=True)
        past = Reconstruction(
            Source(logs, console, args.escrow_key), filter_flags.filters_from(args), args.at, database
        )
        print_objects(past, args.output, console)
    return logs.exit_status
