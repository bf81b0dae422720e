"""The `audit-sidecar` command line.

A command is a module with `add_flags(parser)` and `run(args) -> int`. Only the chosen one is imported,
so that reading a log does not pay for Twisted.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from sidecar import diagnostics
from sidecar.errors import ConfigError

COMMANDS = {
    "serve": ("sidecar.serve", "run the sidecar in front of an aggregated API server"),
    "drain": ("sidecar.drain", "tell the running sidecar that its pod is ending (the preStop hook)"),
    "demo": ("sidecar.demo.command", "show the whole flow on loopback, with no cluster"),
    "overlay": ("sidecar.install.overlay", "write a kustomize component for a Deployment"),
    "check": ("sidecar.install.check", "ask a cluster whether an installation will work, or is healthy"),
    "show": ("sidecar.logs.show", "print who changed what, from audit logs"),
    "join": ("sidecar.logs.join", "merge kube-apiserver's events with the sidecar's"),
    "budget": ("sidecar.logs.budget", "measure what an audit policy costs"),
}


def build_parser(command: str | None) -> argparse.ArgumentParser:
    """The parser, with the flags of `command` alone filled in."""
    parser = argparse.ArgumentParser(
        prog="audit-sidecar", description="Complete audit Events for Kubernetes aggregated API servers."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module_name, summary) in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == command:
            module = import_module(module_name)
            module.add_flags(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = build_parser(argv[0] if argv else None).parse_args(argv)
    try:
        return int(args.run(args))
    except ConfigError as error:
        for line in str(error).split("\n"):
            print(f"audit-sidecar: {diagnostics.printable(line)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # `| head` has seen enough. Python would otherwise complain while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
