"""`audit-sidecar view`: a page for looking through audit logs."""

import argparse

from sidecar.cli import log_source
from sidecar.cli.verify import published_anchor
from sidecar.gocompat import flags
from sidecar.history.page.judging import judge_later
from sidecar.history.page.server import PageServer
from sidecar.trail.console import Console


def add_flags(parser: argparse.ArgumentParser) -> None:
    log_source.add_flags(parser)
    parser.add_argument("--port", type=flags.port, default=0, help="on 127.0.0.1 (default: any free one)")


def run(args: argparse.Namespace) -> int:
    with Console() as console:
        collector = log_source.collector_of(args)
        logs = log_source.open_logs(args, console, salvage=True, collector=collector)
        verdict = judge_later(
            logs, args.logs, console, lambda: published_anchor(collector.published()) if collector else None
        )
        title = ", ".join(args.logs or map(str, logs.stores)) or "standard input"
        with PageServer(args.port, logs, title, verdict, console) as server:
            console.print(server.address)
            console.tell("whoever has this address can read the log; Ctrl-C ends it")
            server.serve_forever()
    return 0
