"""The `audit-sidecar` command line.

A command is a module with `add_flags(parser)` and `run(args) -> int`. Only the chosen one is imported,
so that reading a log does not pay for Twisted.
"""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from sidecar.support import build, diagnostics
from sidecar.support.errors import ConfigError

COMMANDS = {
    "serve": "run the sidecar in front of an aggregated API server",
    "ready": "wait until the running sidecar is ready (the startup probe)",
    "drain": "tell the running sidecar that its pod is ending (the preStop hook)",
    "collect": "keep and forward the events of many sidecars",
    "demo": "show the whole flow on loopback, with no cluster",
    "overlay": "write a kustomize component for an aggregated API server",
    "check": "ask a cluster whether an installation will work, or is healthy",
    "show": "print who changed what, from audit logs",
    "state": "print objects as they were at some time, from audit logs",
    "view": "serve a page on loopback for looking through audit logs",
    "join": "merge kube-apiserver's events with the sidecar's",
    "budget": "measure what an audit policy costs",
    "verify": "prove that audit logs are whole and unchanged",
}


class _Parser(argparse.ArgumentParser):
    """Names a mistake in a line or two. argparse would bury it under `serve`'s fifty lines of usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {diagnostics.printable(message)}\nSee `{self.prog} --help`.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        parsed, rest = super().parse_known_args(args, namespace)
        if unknown := [word.partition("=")[0] for word in rest if word.startswith("--")]:
            self.error("; ".join(map(self._describe_unknown, unknown)))
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return parsed, rest

    def _describe_unknown(self, flag: str) -> str:
        from difflib import get_close_matches  # here, so that a running sidecar does not hold it

        close = get_close_matches(flag.replace("_", "-"), self._option_string_actions, n=1, cutoff=0.85)
        return f"unknown flag {flag}" + "".join(f" (did you mean {known}?)" for known in close)


def build_parser(command: str) -> argparse.ArgumentParser:
    """The parser, with the flags of `command` alone filled in."""
    parser = _Parser(
        prog="audit-sidecar", description="Complete audit Events for Kubernetes aggregated API servers."
    )
    kind = "compiled" if build.is_compiled() else "interpreted"
    version = f"%(prog)s {build.VERSION} ({kind}, Python {build.PYTHON_VERSION})"
    parser.add_argument("--version", action="version", version=version, help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == command:
            module = import_module(f"sidecar.cli.{name}")
            module.add_flags(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if os.getpid() == 1:  # as a container's first process, we would ignore a signal that has no handler
        signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    try:
        args = build_parser(argv[0]).parse_args(argv)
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
