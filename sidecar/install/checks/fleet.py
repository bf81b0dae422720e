"""The state of every aggregated API in a cluster, for `check --all`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from sidecar.install.checks.findings import Finding, Severity
from sidecar.install.checks.live import Installation, aggregated_apis, installation_behind
from sidecar.install.checks.topics import examine
from sidecar.install.command_line import last
from sidecar.install.model import ApiService, ServiceReference
from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.errors import ConfigError


class AuditState(Enum):
    AUDITED = "audited"
    UNHEALTHY = "unhealthy"  # it is meant to have the sidecar, and a finding failed
    SELF_AUDITED = "self-audited"  # by its own --audit-* flags
    INSTALLABLE = "installable"
    NOT_INSTALLABLE = "not-installable"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class ServerReport:
    state: AuditState
    reason: str
    workload: str = ""
    findings: list[tuple[str, Finding]] = field(default_factory=list)


def survey(client: ApiClient) -> Iterator[tuple[ApiService, ServerReport]]:
    """A server with several APIs is examined once."""
    apis = aggregated_apis(client)
    reports: dict[ServiceReference, ServerReport] = {}
    for api in apis:
        if service := api.spec.service:
            if service not in reports:
                reports[service] = _report_behind(client, service, apis)
            yield api, reports[service]


def report(installation: Installation, findings: list[tuple[str, Finding]]) -> ServerReport:
    def first(severity: Severity, *topics: str) -> str:
        found = (f for topic, f in findings if f.severity is severity and topic in (topics or [topic]))
        return str(next(found, ""))

    flags = installation.server.flags
    own_backend = last(flags, "audit-log-path") or last(flags, "audit-webhook-config-file")
    if installation.sidecar or installation.admission_policy:
        reasons = {
            AuditState.UNHEALTHY: first(Severity.FAILED),
            AuditState.UNKNOWN: first(Severity.UNKNOWN),
            AuditState.AUDITED: first(Severity.OK, "events"),
        }
    elif own_backend and (policy := last(flags, "audit-policy-file")):
        reasons = {AuditState.SELF_AUDITED: f"it has --audit-policy-file={policy}"}
    else:
        reasons = {
            AuditState.NOT_INSTALLABLE: first(Severity.FAILED, "sidecar", "admission", "version"),
            AuditState.INSTALLABLE: first(Severity.OK, "sidecar"),
        }
    state, reason = next(((s, why) for s, why in reasons.items() if why), (AuditState.UNKNOWN, ""))
    return ServerReport(state, reason, f"{installation.namespace}/{installation.server.name}", findings)


def _report_behind(client: ApiClient, service: ServiceReference, apis: list[ApiService]) -> ServerReport:
    try:
        installation = installation_behind(client, service, apis)
        # The nodes are the same for every server, and slow to list.
        return report(installation, list(examine(installation, expect_sidecar=False, skipped=["nodes"])))
    except ApiError as error:
        return ServerReport(
            AuditState.NOT_INSTALLABLE if error.code == 404 else AuditState.UNKNOWN, str(error)
        )
    except ConfigError as error:
        return ServerReport(AuditState.NOT_INSTALLABLE, str(error))
