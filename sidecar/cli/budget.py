"""`audit-sidecar budget`: what a policy costs."""

import argparse
from pathlib import Path

import msgspec

from sidecar.audit.policy import Policy
from sidecar.audit.policy_file import parse_policy
from sidecar.gocompat import flags
from sidecar.history.costs import Budget, check_rules, measure
from sidecar.history.report import print_budget
from sidecar.support.errors import ConfigError
from sidecar.trail.console import Console, add_output_flag
from sidecar.trail.reader import LOG_HELP, Logs


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="*", metavar="LOG", help=LOG_HELP)
    parser.add_argument(
        "--audit-policy-file",
        metavar="FILE",
        help="replay the logs through this policy; with no LOG, only check it",
    )
    parser.add_argument(
        "--top", type=flags.count, default=10, metavar="N", help="rows in each table; 0 for all (default: 10)"
    )
    add_output_flag(parser, "json prints one document")


def run(args: argparse.Namespace) -> int:
    policy = None if args.audit_policy_file is None else _load(args.audit_policy_file)
    with Console() as console:
        if policy and not args.logs:
            budget, status = Budget(rules=check_rules(policy)), 0
        else:
            logs = Logs(args.logs, console)
            budget, status = measure(logs.one_after_another(), policy, args.top), logs.exit_status
        if args.output == "json":
            console.print_json(msgspec.json.encode(budget) + b"\n")
        else:
            print_budget(budget, args.audit_policy_file, console)
    return status


def _load(name: str) -> Policy:
    try:
        return parse_policy(Path(name).read_bytes(), name)
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {error.strerror}") from None
