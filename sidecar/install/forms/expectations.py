"""What a plan assumes of its pod, as patterns over the pod's YAML. See guard.py for how they are tested.

Kustomize has sorted the keys by then. `conditions.py` says the same things in CEL.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.install import inheritance, mesh, sizing
from sidecar.install.edits import Append
from sidecar.install.plan import Plan

# metrics-server 0.7 is common, and exits on --requestheader-uid-headers.
BEFORE_UID_HEADERS = r"metrics-server:v0.[0-7]\b"
# How YAML may write these in a string: folded, doubled or after a backslash.
_ESCAPED = {" ": r"\s+", "'": "''?", '"': r'\x{5c}?"', "\\": r"\x{5c}+"}


@dataclass(frozen=True)
class Expectation:
    field: str  # of a scratch entry: workload, template, pod, server or words
    pattern: str  # is searched for in that field's YAML
    matches: bool
    complaint: str

    @property
    def mark(self) -> str:
        return f"<{self.complaint}; write a component for this base with audit-sidecar overlay>"


def expectations(plan: Plan) -> list[Expectation]:
    return [*_flags(plan), *_environment(plan), *_files(plan), *_pod(plan)]


def at_least(number: int) -> str:
    """A pattern for the whole numbers from `number` up."""
    digits = str(number)
    greater = [
        f"{digits[:i]}[{int(digit) + 1}-9]" + r"\d" * (len(digits) - i - 1)
        for i, digit in enumerate(digits)
        if digit != "9"
    ]
    return "(" + "|".join([digits, *greater, rf"\d{{{len(digits) + 1},}}"]) + ")"


def _flags(plan: Plan) -> Iterator[Expectation]:
    """Each known flag's values in order, and no more watched flags than there were: so exactly the same."""
    container, watched = plan.server.container, plan.handover.watched_flags
    for field in ("command", "args"):
        if not getattr(container, field):
            yield Expectation("server", rf"(?m)^{field}:\s+-", False, f"the server's {field} is not empty")
    known = defaultdict(list)
    for flag in plan.server.flags:
        if re.match(watched, flag.name):
            words = (getattr(container, field)[index] for field, index in flag.places)
            known[flag.name].append(r"\s+".join(f"- {_scalar(word)}" for word in words))
    for name, occurrences in known.items():
        yield Expectation("words", "(?ms)" + ".*".join(occurrences), True, f"--{name} has changed")
    suspect = rf"(--({watched})|\$\(|--$)"
    count = sum(bool(re.match(suspect, word)) for word in [*container.command, *container.args])
    complaint = "the server has further port, certificate or trust flags"
    yield _at_most(count, "words", f"""- ["']?{suspect}""", complaint)


def _environment(plan: Plan) -> Iterator[Expectation]:
    container = plan.server.container
    watched = [v for v in container.env if re.match(inheritance.WATCHED_VARIABLES, v.name)]
    for position, variable in enumerate(
        {v.name: v for v in [*watched, *plan.handover.env]}.values(), start=1
    ):
        value = rf"\s+value: {_scalar(variable.value)}" if variable.value else ""
        name = variable.name if re.fullmatch(r"\w+", variable.name) else f"variable {position}"
        yield Expectation("server", f"(?m)name: {_scalar(variable.name)}{value}", True, f"{name} has changed")
    complaint = "the server has further KUBERNETES_SERVICE or TLS variables"
    yield _at_most(len(watched), "server", f"name: {inheritance.WATCHED_VARIABLES}", complaint)
    # The names are not compared, since kustomize may add a hash to each.
    sources = r"(configMap|secret)Ref:"
    yield _at_most(len(container.env_from), "server", sources, "the server has further envFrom sources")


def _files(plan: Plan) -> Iterator[Expectation]:
    server = plan.server
    for mount in {mount.name: mount for mount in plan.handover.mounts}.values():
        path = rf"mountPath: {_scalar(mount.mount_path)}\s+(mountPropagation: \S+\s+)?"
        pattern = f"(?m){path}name: {_scalar(mount.name)}"
        name = re.sub(r"[^-\w]", "", mount.name)
        yield Expectation("server", pattern, True, f"the mount of {name} has changed")
    if plan.handover.mounts:
        unowned = sum("hostPath" in volume or "nfs" in volume for volume in server.pod.volumes)
        yield _at_most(unowned, "pod", "(hostPath|nfs):", "the pod has further hostPath or nfs volumes")
    by_hand = len(inheritance.cluster_mounts(server))
    pattern = f"mountPath: {inheritance.SERVICE_ACCOUNT_MOUNT}$"
    yield _at_most(by_hand, "server", pattern, "the service-account token is mounted by hand")
    if server.pod.automount_service_account_token:
        pattern = "automountServiceAccountToken: false"
        yield Expectation("pod", pattern, False, "the service-account token is not mounted automatically")


def _pod(plan: Plan) -> Iterator[Expectation]:
    pod, ports = plan.server.pod, "|".join(map(str, plan.handover.added_ports))
    yield Expectation("pod", rf"\b({ports})\b", False, "the sidecar's ports are taken")
    if not pod.host_network:
        yield Expectation("pod", "hostNetwork: true", False, "the pod uses hostNetwork")
    adds_sysctl = any(isinstance(edit, Append) and edit.path[-1] == "sysctls" for edit in plan.edits)
    if adds_sysctl and not pod.security_context.sysctls:
        yield Expectation("pod", "sysctls:", False, "the pod has sysctls")
    disk_limit, complaint = (
        r"limits:\s+(cpu: \S+\s+)?ephemeral-storage:",
        "the pod's ephemeral-storage limits have changed",
    )
    yield Expectation("pod", disk_limit, sizing.limits_disk(pod), complaint)
    if plan.handover.uid_header:
        yield Expectation("pod", BEFORE_UID_HEADERS, False, "the server is too old to take users' UIDs")
    tcp_probes = sum("tcpSocket" in probe for probe in plan.server.container.probes.values())
    yield _at_most(tcp_probes, "server", "tcpSocket:", "the server has further tcpSocket probes")
    if exemption := mesh.exemption(plan.server):
        pattern = f"(?m){exemption[0]}: {_scalar(exemption[1])}"
        yield Expectation("template", pattern, True, "the pod's Istio settings have changed")
    else:
        pattern = f"(?m){mesh.INJECT}: .true|{mesh.REVISION}:|name: istio-proxy$"
        yield Expectation("template", pattern, False, "the pod is in an Istio mesh")


def _at_most(count: int, field: str, pattern: str, complaint: str) -> Expectation:
    return Expectation(field, f"(?ms)({pattern}.*){{{count + 1}}}", False, complaint)


def _scalar(text: str) -> str:
    """A pattern for a string, however YAML writes it."""
    # Spelled in hexadecimal, punctuation means nothing to a pattern or to kustomize's path syntax.
    literal = re.sub(r"[^-\w=/,:]", lambda match: _ESCAPED.get(match[0], rf"\x{{{ord(match[0]):x}}}"), text)
    return f"""["']?{literal}["']?$"""
