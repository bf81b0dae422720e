"""`audit-sidecar check`: ask a live cluster whether an installation will work, or is healthy.

It changes nothing in the cluster.
"""

import argparse
import json

from sidecar.install.checks import fleet
from sidecar.install.checks.cluster import PERMISSIONS
from sidecar.install.checks.findings import Severity
from sidecar.install.checks.fleet import AuditState, ServerReport
from sidecar.install.checks.live import find_installation
from sidecar.install.checks.topics import examine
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
    add("-o", "--output", choices=("text", "json"), default="text", help="json prints one document")
    add("--kubeconfig", metavar="FILE", help="as for kubectl")
    add("--context", metavar="NAME", help="as for kubectl")
    add("--workload", metavar="NAME", help="the server's workload, if the Service selects several")
    add("--container", metavar="NAME", help="the server's container, if its flags do not show which it is")


def run(args: argparse.Namespace) -> int:
    if args.all and (args.api_service or args.workload or args.container):
        raise ConfigError("--all takes no APISERVICE, --workload or --container")
    client = ApiClient(args.kubeconfig or default_kubeconfig(), args.context)
    try:
        return _check_all(client, args) if args.all else _check_one(client, args)
    except ApiError as error:
        raise ConfigError(f"{error}; {PERMISSIONS}" if error.code == 403 else str(error)) from None


def _check_one(client: ApiClient, args: argparse.Namespace) -> int:
    installation = find_installation(client, args.api_service, args.workload, args.container)
    findings = []
    for topic, finding in examine(installation, args.installed):
        findings.append((topic, finding))
        if args.output == "text":
            print(f"{finding.severity.value:<8}{topic:<12}{printable(str(finding))}", flush=True)
    if args.output == "json":
        report = fleet.report(installation, findings)
        _print_json([(route.api_service, report) for route in installation.server.routes])
    severities = {finding.severity for _, finding in findings}
    return 1 if Severity.FAILED in severities else 3 if Severity.UNKNOWN in severities else 0


def _check_all(client: ApiClient, args: argparse.Namespace) -> int:
    reports = list(fleet.survey(client))
    if args.output == "json":
        _print_json(reports)
    else:
        rows = [[api.metadata.name, r.workload or "-", r.state.value, r.reason] for api, r in reports]
        print(*table_lines([["API", "WORKLOAD", "STATE", "REASON"], *rows]), sep="\n")
    states = {report.state for _, report in reports}
    unaudited = {AuditState.INSTALLABLE, AuditState.NOT_INSTALLABLE}
    if AuditState.UNHEALTHY in states or (args.installed and states & unaudited):
        return 1
    return 3 if AuditState.UNKNOWN in states else 0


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
