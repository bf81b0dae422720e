"""A plan's edits as two kustomize patches: a strategic merge, and a JSON patch for what that cannot say."""

from collections.abc import Iterator

import msgspec

from sidecar.install import layout
from sidecar.install.edits import (
    Append,
    Edit,
    FieldPath,
    Merge,
    Put,
    Remove,
    edited,
    pointer,
    value_at,
)
from sidecar.install.model import Json
from sidecar.install.plan import Plan

TEMPLATE: FieldPath = ("spec", "template")


def merge_patch(plan: Plan) -> Json:
    """Needs no knowledge of the maps and lists that the base has or lacks."""
    server = plan.server
    names = [{"name": container.name} for container in server.pod.containers]
    template = edited({"metadata": {}, "spec": {"containers": names}}, filter(_merges, plan.edits))
    # Naming every container would add back any that a later base has dropped.
    template["spec"]["containers"] = [template["spec"].pop("containers")[server.index]]
    return {
        "apiVersion": "apps/v1",
        "kind": server.workload.kind,
        "metadata": {"name": server.name, "labels": {layout.LABEL: "true"}},
        "spec": {"template": template},
    }


def json_patch(plan: Plan) -> list[Json]:
    """Follows the merge, which puts the containers that it names first."""
    init_containers, containers = (
        pointer((*TEMPLATE, "spec", name)) for name in ("initContainers", "containers")
    )
    operations: list[Json] = [{"op": "move", "from": f"{init_containers}/0", "path": f"{init_containers}/-"}]
    if index := plan.server.index:
        operations.append({"op": "move", "from": f"{containers}/0", "path": f"{containers}/{index}"})
    pod = msgspec.to_builtins(plan.server.workload.spec.template)
    return operations + [op for edit in plan.edits if not _merges(edit) for op in _operations(edit, pod)]


def _merges(edit: Edit) -> bool:
    if isinstance(edit, Put):
        return all(isinstance(step, str) for step in edit.path) or "lifecycle" in edit.path
    return not isinstance(edit, Append | Remove)


def _operations(edit: Edit, pod: Json) -> Iterator[Json]:
    path = pointer((*TEMPLATE, *edit.path))
    match edit:
        case Append() if value_at(pod, edit.path):
            yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in edit.items)
        case Append() | Merge():
            yield {"op": "add", "path": path, "value": edit.items}
        case Remove():
            yield {"op": "test", "path": path, "value": edit.value}
            yield {"op": "remove", "path": path}
        case _:
            yield {"op": "add", "path": path, "value": edit.value}
