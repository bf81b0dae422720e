"""Makes a component look at the base it is laid over, and fail the build on one it was not written for.

Otherwise a base with its own --client-ca-file, say, would get a sidecar that trusts the cluster's CA instead.

Kustomize has no conditions, but a replacement can pick the entries of a list by regular expression. So the
pod is copied into the first entry of a scratch list, each pattern marks the entries that it matches, and a
JSON patch tests the marks. A mark's name is the message that a failed test prints. Since a pattern that
matches nothing is an error, every pattern also matches the list's second entry, `fallback`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.install import layout, sizing
from sidecar.install.edits import AtLeast, Default, edited, pointer
from sidecar.install.forms.expectations import at_least, expectations
from sidecar.install.forms.kustomize_patches import TEMPLATE
from sidecar.install.model import Json
from sidecar.install.plan import Plan

# kustomize/webhook and the examples require a guard, and give it the label `extended`.
SELECTOR = {"kind": "AuditSidecarGuard"}
EXTENDED = SELECTOR | {"labelSelector": "extended"}
FINISHED = SELECTOR | {"labelSelector": "finished"}
WRONG_ORDER = [{"op": "test", "path": "/<list the components of all servers first>", "value": True}]
DELETION = {"$patch": "delete", **SELECTOR, "metadata": {"name": "any"}}

_POD = "spec.template.spec"
_SIDECAR = f"{_POD}.initContainers.[name=^{layout.SIDECAR}$]"
_MARK = "matched"


@dataclass(frozen=True)
class _KeptValue:
    """A value that comes from the base's entry if `pattern` matches its `field`, else from the fallback."""

    mark: str
    field: str
    pattern: str
    source: str  # within the entry
    target: dict[str, str]
    path: str  # within the target


def scratch(plan: Plan) -> Json:
    server = plan.server
    metadata = {
        "name": f"{server.name}.{server.workload.metadata.namespace}".rstrip("."),
        "annotations": {"config.kubernetes.io/local-config": "true"},
    }
    defaults = edited({}, (edit for edit in plan.edits if isinstance(edit, Default | AtLeast)))["spec"]
    fallback = {"fallback": True}
    base: Json = {
        "workload": {},
        "pod": {},
        "template": {},
        "server": {},
        "words": {field: [] for field in _word_fields(plan)},
    }
    others = dict.fromkeys(base, fallback) | {"pod": fallback | defaults | {_account_field(plan): "default"}}
    entries = [
        entry
        | {
            "resources": sizing.resources(server.pod, guaranteed=matched),
            "shutdown": f"--shutdown-timeout={sizing.shutdown_timeout(server.pod, delays_next_pod=matched)}",
        }
        for entry, matched in ((base, True), (others, False))
    ]
    guard = {
        "apiVersion": "audit-sidecar/v1",
        **SELECTOR,
        "metadata": metadata,
        "mark": _MARK,
        "pods": entries,
    }
    return plan.placed(guard)


def container_tests(plan: Plan) -> list[Json]:
    """A JSON patch."""
    path = pointer((*TEMPLATE, *plan.server.path, "name"))
    return [{"op": "test", "path": path, "value": plan.server.container.name}]


def inspection(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements that copy the base's pod and mark it. The first fails if there is no such workload."""
    server = f"{_POD}.containers.{plan.server.index}"
    parts = {"workload": "spec", "pod": _POD, "template": "spec.template", "server": server}
    parts |= {f"words.{field}": f"{server}.{field}" for field in _word_fields(plan)}
    searches = [(e.field, e.pattern, e.mark) for e in expectations(plan)]
    searches += [(kept.field, kept.pattern, kept.mark) for kept in _kept(plan, target)]
    marks = [f"pods.[{field}={pattern}|(?m)^fallback:].{mark}" for field, pattern, mark in searches]
    return [
        *(copy(target, source, SELECTOR, f"pods.0.{part}") for part, source in parts.items()),
        copy(SELECTOR, "mark", SELECTOR, *marks, "metadata.labels.finished", create=True),
    ]


def verdict(plan: Plan) -> list[Json]:
    """A JSON patch for the scratch object."""
    return [
        {"op": "test", "path": f"/pods/0/{e.mark}", "value": _MARK if e.matches else None}
        for e in expectations(plan)
    ]


def kept_values(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements to follow the patches."""
    return [
        copy(SELECTOR, f"pods.[{kept.mark}={_MARK}].{kept.source}", kept.target, kept.path)
        for kept in _kept(plan, target)
    ]


def copy(
    source: dict[str, str], path: str, target: dict[str, str], *paths: str, create: bool = False
) -> Json:
    options = {"options": {"create": True}} if create else {}
    return {
        "source": source | {"fieldPath": path},
        "targets": [{"select": target, "fieldPaths": list(paths), **options}],
    }


def _kept(plan: Plan, target: dict[str, str]) -> Iterator[_KeptValue]:
    for edit in plan.edits:
        if isinstance(edit, Default | AtLeast):
            name, path = edit.path[-1], ".".join(map(str, edit.path[1:]))
            value = at_least(edit.value) if isinstance(edit, AtLeast) else r"\d+"
            pattern = f"(?m)^ *{name}: {value}$"
            yield _KeptValue(f"keep-{name}", "pod", pattern, f"pod.{path}", target, f"{_POD}.{path}")
    for binding in (each for each in plan.resources if "subjects" in each):
        selector = {"kind": binding["kind"], "name": binding["metadata"]["name"]}
        name = _account_field(plan)
        yield _KeptValue("keep-account", "pod", f"(?m)^{name}:", f"pod.{name}", selector, "subjects.0.name")
    # A pattern cannot compare requests with limits, so a server that gains both limits counts as Guaranteed.
    if not {"cpu", "memory"} <= plan.server.container.resources.limits.keys():
        pattern = r"limits:\s+cpu: \S+\s+(ephemeral-storage: \S+\s+)?memory:"
        yield _KeptValue("keep-guaranteed", "server", pattern, "resources", target, f"{_SIDECAR}.resources")
    if plan.server.workload.kind == "Deployment":
        pattern, path = "(?m)^ {2}type: Recreate$", f"{_SIDECAR}.args.[=^--shutdown-timeout]"
        yield _KeptValue("keep-recreate", "workload", pattern, "shutdown", target, path)


def _account_field(plan: Plan) -> str:
    pod = plan.server.pod
    return "serviceAccount" if pod.service_account and not pod.service_account_name else "serviceAccountName"


def _word_fields(plan: Plan) -> list[str]:
    return [field for field in ("command", "args") if getattr(plan.server.container, field)]
