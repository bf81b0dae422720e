"""Whether an installed sidecar runs, and with valid rules."""

from collections.abc import Iterator

from sidecar.audit.levels import Level
from sidecar.audit.policy import Policy
from sidecar.install import layout
from sidecar.install.checks.findings import Finding, failed, ok, unknown, warning
from sidecar.install.checks.live import Installation
from sidecar.install.forms.admission import REVISION
from sidecar.install.model import Json, Pod
from sidecar.install.plan.choices import RULE_PARSERS
from sidecar.support.errors import ConfigError


def pods(installation: Installation, before_restart: bool = False) -> Iterator[Finding]:
    """`before_restart` excuses the pods that an admission policy has not met, which no waiting would mend."""
    found = installation.serving_pods()
    if not found:
        yield failed("the Service selects no pod", "see the events of the server's workload")
    revision = installation.server.pod_metadata.annotations.get(REVISION)
    for pod in found:
        name = pod.metadata.name
        if before_restart and pod.metadata.annotations.get(REVISION) != revision:
            yield warning(f"pod {name} is older than the admission policy", "restart the server's pods")
        elif not pod.spec.sidecar:
            yield failed(
                f"pod {name} serves the API without the sidecar", "finish the rollout, or delete the pod"
            )
        else:
            yield _pod_finding(pod)


def _pod_finding(pod: Pod) -> Finding:
    name, namespace = pod.metadata.name, pod.metadata.namespace
    statuses = pod.status.get("initContainerStatuses", [])
    status: Json = next((status for status in statuses if status["name"] == layout.SIDECAR), {})
    logs = f"kubectl -n {namespace} logs {name} -c {layout.SIDECAR}"
    if not status.get("ready"):
        reason = status.get("state", {}).get("waiting", {}).get("reason") or pod.status.get("phase")
        remedy = f"read `kubectl -n {namespace} describe pod {name}` and `{logs}`"
        return failed(f"the sidecar of pod {name} is not ready ({reason})", remedy)
    if any((each["type"], each["status"]) == ("Ready", "False") for each in pod.status.get("conditions", [])):
        return failed(f"pod {name} is not ready", f"read `kubectl -n {namespace} describe pod {name}`")
    if restarts := status["restartCount"]:
        reason = status.get("lastState", {}).get("terminated", {}).get("reason", "no reason given")
        return warning(f"the sidecar of pod {name} has restarts: {restarts} ({reason})", f"read `{logs} -p`")
    return ok(f"the sidecar of pod {name} is ready")


def rules(installation: Installation) -> Iterator[Finding]:
    """Validates the policy and the redaction rules. No probe shows an invalid one: the sidecar serves on."""
    for config in layout.CONFIGS:
        if not (path := installation.public_flags.last(f"audit-{config}-file")):
            continue
        try:
            if (content := installation.read_file(path)) is None:
                yield unknown(
                    f"{path} comes from no ConfigMap", "see the metric audit_sidecar_config_invalid"
                )
                continue
            parsed = RULE_PARSERS[config](content, path)
        except (ConfigError, FileNotFoundError) as error:
            yield failed(str(error).replace("\n", "; "), f"correct the {config} ConfigMap")
        else:
            yield ok(f"{path} is valid")
            groups = installation.server.groups
            if isinstance(parsed, Policy) and not records_writes(parsed, groups):
                yield warning(
                    f"{path} records no write to {', '.join(sorted(groups))}", "add a rule that does"
                )


def records_writes(policy: Policy, groups: set[str]) -> bool:
    """Whether a rule records some write to these API groups before other rules have dropped them all."""
    undecided = {"create", "update", "patch", "delete", "deletecollection"}
    for rule in policy.rules:
        entries = [entry for entry in rule.resources or [] if entry.group in (*groups, "*")]
        if rule.non_resource_urls or (rule.resources and not entries):
            continue
        verbs = undecided.intersection(rule.verbs or undecided)
        if verbs and rule.level is not Level.NONE:
            return True
        whole = {entry.group for entry in entries if not (entry.resources or entry.resource_names)}
        covers_groups = not rule.resources or "*" in whole or groups <= whole
        if covers_groups and not (rule.users or rule.user_groups or rule.namespaces):
            undecided -= verbs
    return False
