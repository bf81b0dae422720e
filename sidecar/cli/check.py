"""`audit-sidecar check`: ask a live cluster whether an installation will work, or is healthy.

It changes nothing in the cluster.
"""

import argparse
import json
import sys
from functools import partial

from sidecar.gocompat.flags import duration
from sidecar.install.checks.findings import PERMISSIONS, Severity
from sidecar.install.checks.report import Question, ServerReport, check_all, check_one, wait_for
from sidecar.install.model import ApiService
from sidecar.kube.client import ApiClient, ApiError, default_kubeconfig
from sidecar.support.diagnostics import printable
from sidecar.support.errors import ConfigError
from sidecar.support.tables import table_lines


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 if nothing failed, 1 if something did, 2 if the server could not be found, "
        "3 if nothing failed but something is unknown. With --all, only an unhealthy API is a failure."
    )
    add = parser.add_argument
    add(
        "api_service",
        nargs="?",
        metavar="APISERVICE",
        help="such as v1beta1.metrics.k8s.io (default: the cluster's only aggregated server)",
    )
    add("--all", action="store_true", help="list every aggregated API, and whether it is or could be audited")
    add("--installed", action="store_true", help="fail if the server, or with --all any API, is not audited")
    add(
        "--wait",
        type=duration,
        default=0,
        metavar="DURATION",
        help="wait this long for nothing to fail; without --installed, pods may be older than "
        "their admission policy",
    )
    add("-o", "--output", choices=("text", "json"), default="text", help="json prints one document")
    add("--kubeconfig", metavar="FILE", help="as for kubectl")
    add("--context", metavar="NAME", help="as for kubectl")
    add("--workload", metavar="NAME", help="the server's workload, if the Service selects several")
    add("--container", metavar="NAME", help="the server's container, if its flags do not show which it is")


def run(args: argparse.Namespace) -> int:
    if args.all and (args.api_service or args.workload or args.container):
        raise ConfigError("--all takes no APISERVICE, --workload or --container")
    client = ApiClient(args.kubeconfig or default_kubeconfig(), args.context)
    before_restart = bool(args.wait) and not args.installed
    question = Question(args.api_service, args.workload, args.container, args.installed, before_restart)
    try:
        outcome = wait_for(
            partial(check_all if args.all else check_one, client, question), args.wait, _say_waiting
        )
    except ApiError as error:
        raise ConfigError(f"{error}; {PERMISSIONS}" if error.code == 403 else str(error)) from None
    if args.output == "json":
        _print_json(outcome.reports)
    elif args.all:
        rows = [[api.metadata.name, r.workload or "-", r.state.value, r.reason] for api, r in outcome.reports]
        print(*table_lines([["API", "WORKLOAD", "STATE", "REASON"], *rows]), sep="\n")
    else:
        for topic, finding in outcome.reports[0][1].findings:
            print(f"{finding.severity.value:<8}{topic:<12}{printable(str(finding))}")
    return {Severity.FAILED: 1, Severity.UNKNOWN: 3}.get(outcome.severity, 0)


def _say_waiting(problem: str) -> None:
    print(f"Waiting, because {printable(problem)}.", file=sys.stderr)


def _print_json(reports: list[tuple[ApiService, ServerReport]]) -> None:
    apis = [
        {
            "apiService": api.metadata.name,
            "workload": report.workload,
            "state": report.state.value,
            "reason": report.reason,
            "findings": [
                {"topic": topic, "severity": f.severity.value.lower(), "fact": f.fact, "remedy": f.remedy}
                for topic, f in report.findings
            ],
        }
        for api, report in reports
    ]
    print(json.dumps({"apis": apis}, indent=2))
