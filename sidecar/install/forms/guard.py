"""A plan's preconditions as the steps with which a kustomize component fails the build on another base.

Otherwise a base with its own --client-ca-file, say, would get a sidecar that trusts the cluster's CA instead.

Kustomize cannot print a message, so each precondition becomes a field of a scratch object, with the message
for its name, and a JSON patch tests those fields. `Equals` is tested exactly, on a copy of the map that holds
the value. A JSON patch cannot search a list, so the others need regular expressions: the pod is copied into
the first entry of a list, and a replacement marks the entries whose YAML matches. Since a pattern that
matches nothing is an error, each also matches the second entry, `fallback`.

The same marks choose between a value of the base and one of ours, where the component follows its base.
"""

import re
from dataclasses import dataclass
from typing import Any

from sidecar.install import layout
from sidecar.install.forms import yaml_patterns
from sidecar.install.model import FieldPath, Item, Json
from sidecar.install.plan import sizing
from sidecar.install.plan.edits import AtLeast, Default, Put, edited, pointer
from sidecar.install.plan.planner import Plan
from sidecar.install.plan.preconditions import Equals, HasWords, Matches, Precondition

# kustomize/webhook and the examples require a guard, and give it the label `extended`.
SELECTOR = {"kind": "AuditSidecarGuard"}
EXTENDED = SELECTOR | {"labelSelector": "extended"}
FINISHED = SELECTOR | {"labelSelector": "finished"}
WRONG_ORDER = [{"op": "test", "path": "/<list the components of all servers first>", "value": True}]
DELETION = {"$patch": "delete", **SELECTOR, "metadata": {"name": "any"}}

TEMPLATE: FieldPath = ("spec", "template")

_SIDECAR = f"spec.template.spec.initContainers.[name=^{layout.SIDECAR}$]"
_MARK = "matched"


@dataclass(frozen=True)
class _Search:
    field: str  # of an entry: workload, or a copy of its pod or of its server
    pattern: str


@dataclass(frozen=True)
class _Followed:
    """A value that comes from the base's entry if the search matches there, and else from the fallback."""

    search: _Search
    source: FieldPath  # within the entry
    target: dict[str, str]
    path: str  # within the target


def scratch(plan: Plan) -> Json:
    server = plan.server
    name = f"{server.name}.{server.workload.metadata.namespace}".rstrip(".")
    ours = [Put(_split(plan, e.path), e.value) for e in plan.edits if isinstance(e, Default | AtLeast)]
    ours.append(Put(_split(plan, _account_path(plan)), "default"))
    parts = ("workload", "pod", "server")
    entries = {
        True: {part: {} for part in parts},
        False: edited({p: {"fallback": True} for p in parts}, ours),
    }
    guard = {
        "apiVersion": "audit-sidecar/v1",
        **SELECTOR,
        "metadata": {"name": name, "annotations": {"config.kubernetes.io/local-config": "true"}},
        "mark": _MARK,
        "pods": [
            entry | {"resources": plan.sizes[matched], "shutdown": _shutdown_flag(plan, matched)}
            for matched, entry in entries.items()
        ],
    }
    return plan.placed(guard)


def inspection(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements that copy the base's pod and mark it. The first fails if there is no such workload."""
    copies = {
        "pods.0.workload": ("spec",),
        "pods.0.pod": TEMPLATE,
        "pods.0.server": (*TEMPLATE, *plan.server.path),
    }
    searches = {mark: each.search for mark, each in _followed(plan, target).items()}
    for message, each in _by_message(plan).items():
        if isinstance(each, Equals):
            copies[f"pods.0.{message}"] = (*TEMPLATE, *each.path[:-1])
        else:
            searches[message] = _search(plan, each)
    marks = [
        f"pods.[{s.field}=(?m){_protected(s.pattern)}|^fallback:].{mark}" for mark, s in searches.items()
    ]
    return [
        *(copy(target, _dotted(source), SELECTOR, field, create=True) for field, source in copies.items()),
        copy(SELECTOR, "mark", SELECTOR, *marks, "metadata.labels.finished", create=True),
    ]


def verdict(plan: Plan) -> list[Json]:
    """A JSON patch for the scratch object."""

    def test(path: FieldPath, value: object) -> Json:
        return {"op": "test", "path": pointer(("pods", 0, *path)), "value": value}

    return [
        test((message, each.path[-1]), each.value)
        if isinstance(each, Equals)
        else test((message,), _MARK if isinstance(each, HasWords) or each.expected else None)
        for message, each in _by_message(plan).items()
    ]


def followed_values(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements to come after the patches."""
    return [
        copy(SELECTOR, _dotted(("pods", Item(mark, _MARK), *each.source)), each.target, each.path)
        for mark, each in _followed(plan, target).items()
    ]


def copy(
    source: dict[str, str], path: str, target: dict[str, str], *paths: str, create: bool = False
) -> Json:
    options = {"options": {"create": True}} if create else {}
    return {
        "source": source | {"fieldPath": path},
        "targets": [{"select": target, "fieldPaths": list(paths), **options}],
    }


def _by_message(plan: Plan) -> dict[str, Precondition]:
    remedy = "write a component for this base with audit-sidecar overlay"
    return {
        "<" + re.sub(r"[^-\w ,']", " ", f"{number}, {each.complaint}") + f"; {remedy}>": each
        for number, each in enumerate(plan.preconditions, start=1)
    }


def _followed(plan: Plan, target: dict[str, str]) -> dict[str, _Followed]:
    """By the name of its mark."""

    def own(path: FieldPath, pattern: str, holder: dict[str, str], place: str) -> _Followed:
        return _Followed(_search(plan, Matches("", path, pattern)), _split(plan, path), holder, place)

    found = {}
    for edit in (each for each in plan.edits if isinstance(each, Default | AtLeast)):
        kept = yaml_patterns.at_least(edit.value) if isinstance(edit, AtLeast) else yaml_patterns.NOT_NULL
        name = str(edit.path[-1]).rpartition("/")[2]
        found[f"has-{name}"] = own(edit.path, kept, target, _dotted((*TEMPLATE, *edit.path)))
    for binding in (each for each in plan.resources if "subjects" in each):
        selector = {"kind": binding["kind"], "name": binding["metadata"]["name"]}
        found["has-account"] = own(_account_path(plan), ".+", selector, "subjects.0.name")
    guaranteed = _Search("pod", yaml_patterns.guaranteed(plan.server.pod))
    found["is-guaranteed"] = _Followed(guaranteed, ("resources",), target, f"{_SIDECAR}.resources")
    flag = _shutdown_flag(plan, plan.server.workload.waits_for_old_pod)
    if plan.server.workload.kind == "Deployment" and flag in plan.sidecar["args"]:
        recreated = _Search("workload", "^ {2}type: Recreate$")
        found["is-recreated"] = _Followed(recreated, ("shutdown",), target, f"{_SIDECAR}.args.[=^{flag}$]")
    return found


def _shutdown_flag(plan: Plan, delays_next_pod: bool) -> str:
    return f"--shutdown-timeout={sizing.shutdown_timeout(plan.server.pod, delays_next_pod)}"


def _account_path(plan: Plan) -> FieldPath:
    pod = plan.server.pod
    is_older_spelling = pod.service_account and not pod.service_account_name
    return "spec", "serviceAccount" if is_older_spelling else "serviceAccountName"


def _split(plan: Plan, path: tuple[Any, ...]) -> tuple[Any, ...]:
    """A path of the pod as one of an entry. The server has its own copy, since no pattern has indexes."""
    return ("server", *path[3:]) if path[:3] == plan.server.path else ("pod", *path)


def _dotted(path: FieldPath) -> str:
    """The path as a replacement spells it."""
    steps = (
        f"[{s.key}={s.value}]" if isinstance(s, Item) else f"[{s}]" if "." in str(s) else str(s) for s in path
    )
    return ".".join(steps)


def _protected(pattern: str) -> str:
    """In a path, kustomize ends a step at a dot after a bracket, and drops a backslash before a dot."""
    return pattern.replace(r"\.", r"\x2e").replace("].", "](?:).")


def _search(plan: Plan, precondition: Matches | HasWords) -> _Search:
    field, *steps = _split(plan, precondition.path)
    if isinstance(precondition, HasWords):
        return _Search(field, yaml_patterns.having_words(tuple(steps), precondition.words))
    return _Search(field, yaml_patterns.matching(tuple(steps), precondition.pattern, precondition.times))
