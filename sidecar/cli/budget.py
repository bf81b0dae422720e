"""`audit-sidecar budget`: what a policy costs."""

import argparse
from pathlib import Path

import msgspec

from sidecar.audit.policy_file import read_policy
from sidecar.cli import log_source
from sidecar.gocompat.flags import FlagSet
from sidecar.history.budget.costs import Budget, check_rules, measure
from sidecar.history.budget.report import print_budget
from sidecar.trail.console import Console


def add_flags(parser: argparse.ArgumentParser) -> None:
    log_source.add_flags(parser)
    add = FlagSet(parser).add
    add(
        "--audit-policy-file=FILE",
        "replay the logs through this policy; with no LOG, only check it",
        type=str,
    )
    add("--top=N", "rows in each table; 0 for all", default=10)
    parser.add_argument(
        "-o", "--output", choices=["text", "json"], default="text", help="json prints one document"
    )


def run(args: argparse.Namespace) -> int:
    policy = None if args.audit_policy_file is None else read_policy(Path(args.audit_policy_file))
    with Console() as console:
        if policy and not (args.logs or args.cluster):
            budget, status = Budget(rules=check_rules(policy)), 0
        else:
            logs = log_source.open_logs(args, console)
            budget, status = measure(logs.one_after_another(), policy, args.top), logs.exit_status
        if args.output == "json":
            console.print_json(msgspec.json.encode(budget) + b"\n")
        else:
            print_budget(budget, args.audit_policy_file, console)
    return status
