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
from collections.abc import Iterator
from typing import Any, NamedTuple

from sidecar.install import layout
from sidecar.install.forms import yaml_patterns
from sidecar.install.model import FieldPath, Item, Json, value_at
from sidecar.install.plan import sizing
from sidecar.install.plan.edits import AtLeast, Default, Put, edited, pointer
from sidecar.install.plan.patch import SIDECAR_PATH
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import Equals, HasWords, Matches

# kustomize/webhook and the examples require a guard, and give it the label `extended`.
SELECTOR = {"kind": "AuditSidecarGuard"}
EXTENDED = SELECTOR | {"labelSelector": "extended"}
FINISHED = SELECTOR | {"labelSelector": "finished"}
WRONG_ORDER = [{"op": "test", "path": "/<list the components of all servers first>", "value": True}]
DELETION = {"$patch": "delete", **SELECTOR, "metadata": {"name": "any"}}

TEMPLATE: FieldPath = ("spec", "template")

_SIDECAR = f"spec.template.spec.initContainers.[name=^{layout.SIDECAR}$]"
_MARK = "matched"
_REMEDY = "write a component for this base with audit-sidecar overlay"


class _Followed(NamedTuple):
    """A value that comes from the base's entry if the search matches there, and else from the fallback."""

    mark: str
    search: str
    source: FieldPath  # within the entry
    target: dict[str, str]
    path: str  # within the target


def scratch(plan: Plan) -> Json:
    name = f"{plan.server.name}.{plan.namespace}".rstrip(".")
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


def steps(plan: Plan, target: dict[str, str]) -> tuple[list[Json], list[Json], list[Json]]:
    """Replacements that copy and mark the base's pod, a patch that tests it, and replacements that follow it.

    The first replacement fails if there is no such workload.
    """
    copies = {"workload": ("spec",), "pod": TEMPLATE, "server": (*TEMPLATE, *plan.server.path)}
    marks, tests, followed = [], [], []
    for mark, search, source, holder, place in _followed(plan, target):
        marks.append(f"{search}.{mark}")
        followed.append(copy(SELECTOR, _dotted(("pods", Item(mark, _MARK), *source)), holder, place))
    for number, each in enumerate(plan.preconditions, start=1):
        message = "<" + re.sub(r"[^-\w ,']", " ", f"{number}, {each.complaint}") + f"; {_REMEDY}>"
        if isinstance(each, Equals):
            copies[message] = (*TEMPLATE, *each.path[:-1])
            tests.append(_test((message, each.path[-1]), each.value))
        else:
            marks.append(f"{_search(plan, each)}.{message}")
            tests.append(_test((message,), _MARK if isinstance(each, HasWords) or each.expected else None))
    inspection = [
        *(
            copy(target, _dotted(source), SELECTOR, f"pods.0.{field}", create=True)
            for field, source in copies.items()
        ),
        copy(SELECTOR, "mark", SELECTOR, *marks, "metadata.labels.finished", create=True),
    ]
    return inspection, tests, followed


def copy(
    source: dict[str, str], path: str, target: dict[str, str], *paths: str, create: bool = False
) -> Json:
    options = {"options": {"create": True}} if create else {}
    return {
        "source": source | {"fieldPath": path},
        "targets": [{"select": target, "fieldPaths": list(paths), **options}],
    }


def _test(path: FieldPath, value: object) -> Json:
    return {"op": "test", "path": pointer(("pods", 0, *path)), "value": value}


def _followed(plan: Plan, target: dict[str, str]) -> Iterator[_Followed]:
    def own(mark: str, path: FieldPath, pattern: str, holder: dict[str, str], place: str) -> _Followed:
        return _Followed(mark, _search(plan, Matches("", path, pattern)), _split(plan, path), holder, place)

    for edit in (each for each in plan.edits if isinstance(each, Default | AtLeast)):
        kept = yaml_patterns.at_least(edit.value) if isinstance(edit, AtLeast) else yaml_patterns.NOT_NULL
        name = str(edit.path[-1]).rpartition("/")[2]
        yield own(f"has-{name}", edit.path, kept, target, _dotted((*TEMPLATE, *edit.path)))
    for binding in (each for each in plan.resources if "subjects" in each):
        selector = {"kind": binding["kind"], "name": binding["metadata"]["name"]}
        yield own("has-account", _account_path(plan), ".+", selector, "subjects.0.name")
    guaranteed = _entries("pod", yaml_patterns.guaranteed(plan.server.pod))
    yield _Followed("is-guaranteed", guaranteed, ("resources",), target, f"{_SIDECAR}.resources")
    flag = _shutdown_flag(plan, plan.server.workload.waits_for_old_pod)
    args = value_at(edited(plan.server.template, plan.edits), (*SIDECAR_PATH, "args"))
    if plan.server.workload.kind == "Deployment" and flag in args:
        recreated = _entries("workload", "^ {2}type: Recreate$")
        yield _Followed("is-recreated", recreated, ("shutdown",), target, f"{_SIDECAR}.args.[=^{flag}$]")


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


def _search(plan: Plan, precondition: Matches | HasWords) -> str:
    field, *steps = _split(plan, precondition.path)
    if isinstance(precondition, HasWords):
        return _entries(field, yaml_patterns.having_words(tuple(steps), precondition.words))
    return _entries(field, yaml_patterns.matching(tuple(steps), precondition.pattern, precondition.times))


def _entries(field: str, pattern: str) -> str:
    """A replacement's path to the entries whose field matches: their workload, pod or server."""
    # In a path, kustomize ends a step at a dot after a bracket, and drops a backslash before a dot.
    protected = pattern.replace(r"\.", r"\x2e").replace("].", "](?:).")
    return f"pods.[{field}=(?m){protected}|^fallback:]"
