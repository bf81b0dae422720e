"""`audit-sidecar join`: who really did it."""

import argparse

from sidecar.cli.log_source import collect_garbage_seldom
from sidecar.gocompat.flags import FlagSet
from sidecar.history.joining import CLOCK_SKEW_SECONDS, join
from sidecar.trail.console import Console
from sidecar.trail.reader import LOG_HELP, Logs


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("front_log", metavar="KUBE_APISERVER_LOG", help=LOG_HELP)
    parser.add_argument(
        "logs",
        nargs="+",
        metavar="SIDECAR_LOG",
        help="likewise; more of kube-apiserver's may be among them, since events are told apart by content",
    )
    skew = f"{CLOCK_SKEW_SECONDS}s"
    FlagSet(parser).add(
        "--max-clock-skew=DURATION", "how far the two servers' clocks may differ", default=skew
    )
    parser.add_argument("-o", "--output", choices=["json"], default="json", help="events, one to a line")


def run(args: argparse.Namespace) -> int:
    collect_garbage_seldom()
    with Console() as console:
        logs = Logs([args.front_log, *args.logs], console, salvage=True)
        join(logs.one_after_another(), args.max_clock_skew, console)
    return logs.exit_status
