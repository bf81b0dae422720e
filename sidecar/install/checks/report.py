"""What `check` does: examine one server or all, topic by topic, and wait for a good outcome."""

import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from sidecar.install.checks import boundary, delivery, health, keys, prerequisites, presence
from sidecar.install.checks.findings import PERMISSIONS, Finding, Severity, unknown
from sidecar.install.checks.live import Installation, aggregated_apis, find_installation, installation_behind
from sidecar.install.model import ApiService, ServiceReference
from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.errors import ConfigError

_POLL_SECONDS = 1.0  # how often kube-apiserver compiles the admission policies that have changed


@dataclass(frozen=True)
class Question:
    api_service: str | None = None
    workload: str | None = None
    container: str | None = None
    expects_sidecar: bool = False
    before_restart: bool = False  # pods may be older than their admission policy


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


@dataclass(frozen=True)
class CheckResult:
    severity: Severity
    reports: list[tuple[ApiService, ServerReport]]


def check_one(client: ApiClient, question: Question) -> CheckResult:
    installation = find_installation(client, question.api_service, question.workload, question.container)
    report = _report(
        installation, list(examine(installation, question.expects_sidecar, question.before_restart))
    )
    found = {finding.severity for _, finding in report.findings}
    worst = next((each for each in (Severity.FAILED, Severity.UNKNOWN) if each in found), Severity.OK)
    return CheckResult(worst, [(route.api_service, report) for route in installation.server.routes])


def check_all(client: ApiClient, question: Question) -> CheckResult:
    """A server with several APIs is examined once."""
    apis = aggregated_apis(client)
    services = dict.fromkeys(api.spec.service for api in apis if api.spec.service)
    reports = {each: _report_behind(client, each, apis, question.before_restart) for each in services}
    states = {report.state for report in reports.values()}
    unaudited = states & {AuditState.INSTALLABLE, AuditState.NOT_INSTALLABLE}
    if AuditState.UNHEALTHY in states or (question.expects_sidecar and unaudited):
        severity = Severity.FAILED
    else:
        severity = Severity.UNKNOWN if AuditState.UNKNOWN in states else Severity.OK
    return CheckResult(severity, [(api, reports[api.spec.service]) for api in apis if api.spec.service])


def wait_for(check: Callable[[], CheckResult], seconds: float, say: Callable[[str], object]) -> CheckResult:
    """Repeats `check` until nothing has failed twice in a row, or the time is up.

    Once is not enough: a rollout may be between two pods, and another kube-apiserver may lag behind.
    It will `say` each new thing that it waits for.
    """
    deadline, passed, said = time.monotonic() + seconds, False, {""}
    while time.monotonic() + _POLL_SECONDS < deadline:
        try:
            result = check()
        except (ApiError, ConfigError) as error:  # the server's objects may be yet to come
            if isinstance(error, ApiError) and error.code in (401, 403):
                raise
            passed, problem = False, str(error)
        else:
            if passed and result.severity is not Severity.FAILED:
                return result
            findings = (finding for _, report in result.reports for _, finding in report.findings)
            passed = result.severity is not Severity.FAILED
            problem = "" if passed else next((f.fact for f in findings if f.severity is Severity.FAILED), "")
        if problem not in said:
            said.add(problem)
            say(problem)
        time.sleep(_POLL_SECONDS)
    return check()


def examine(
    installation: Installation,
    expect_sidecar: bool,
    before_restart: bool = False,
    skipped: Container[str] = (),
) -> Iterator[tuple[str, Finding]]:
    topics: dict[str, Callable[[Installation], Iterator[Finding]]] = {
        "sidecar": partial(presence.presence, expected=expect_sidecar),
        "admission": presence.admission,
        "version": prerequisites.version,
        "nodes": prerequisites.nodes,
        "trust": prerequisites.trust,
        "rbac": prerequisites.permissions,
        "certificate": keys.certificate,
        "key": keys.audit_key,
        "storage": delivery.storage,
        "api": prerequisites.availability,
    }
    if installation.sidecar:
        topics |= {
            "boundary": boundary.boundary,
            "pods": partial(health.pods, before_restart=before_restart),
            "rules": health.rules,
            "events": delivery.events,
            "losses": delivery.losses,
            "network": delivery.network,
            "disk": delivery.disk,
        }
    for name, topic in topics.items():
        try:
            yield from ((name, finding) for finding in ([] if name in skipped else topic(installation)))
        except ApiError as error:
            yield name, unknown(str(error), PERMISSIONS if error.code == 403 else "try again")


def _report(installation: Installation, findings: list[tuple[str, Finding]]) -> ServerReport:
    def first(severity: Severity, *topics: str) -> str:
        found = (f for topic, f in findings if f.severity is severity and topic in (topics or [topic]))
        return str(next(found, ""))

    flags = installation.server.flags
    own_backend = flags.last("audit-log-path") or flags.last("audit-webhook-config-file")
    if installation.sidecar or installation.admission_policy:
        reasons = {
            AuditState.UNHEALTHY: first(Severity.FAILED),
            AuditState.UNKNOWN: first(Severity.UNKNOWN),
            AuditState.AUDITED: first(Severity.OK, "events"),
        }
    elif own_backend and (policy := flags.last("audit-policy-file")):
        reasons = {AuditState.SELF_AUDITED: f"it has --audit-policy-file={policy}"}
    else:
        reasons = {
            AuditState.NOT_INSTALLABLE: first(Severity.FAILED, "sidecar", "admission", "version"),
            AuditState.INSTALLABLE: first(Severity.OK, "sidecar"),
        }
    state, reason = next(((s, why) for s, why in reasons.items() if why), (AuditState.UNKNOWN, ""))
    return ServerReport(state, reason, f"{installation.namespace}/{installation.server.name}", findings)


def _report_behind(
    client: ApiClient, service: ServiceReference, apis: list[ApiService], before_restart: bool
) -> ServerReport:
    try:
        installation = installation_behind(client, service, apis)
        # The nodes are the same for every server, and slow to list.
        findings = examine(
            installation, expect_sidecar=False, before_restart=before_restart, skipped=["nodes"]
        )
        return _report(installation, list(findings))
    except ApiError as error:
        state = AuditState.NOT_INSTALLABLE if error.code == 404 else AuditState.UNKNOWN
        return ServerReport(state, str(error))
    except ConfigError as error:
        return ServerReport(AuditState.NOT_INSTALLABLE, str(error))
