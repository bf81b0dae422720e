"""The edits in which a plan says what changes. Every form renders these, and nothing else.

A path leads from the pod (or from another object) to a field: ("spec", "containers", 0, "args").
Maps and lists that are missing on the way are created.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.install.model import FieldPath, Json, value_at

MERGE_KEYS = {
    **dict.fromkeys(["containers", "initContainers", "volumes", "env", "imagePullSecrets"], "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}


@dataclass(frozen=True)
class Put:
    """Sets a field."""

    path: FieldPath
    value: Any


@dataclass(frozen=True)
class Default:
    """Sets a field, unless it has a value."""

    path: FieldPath
    value: Any


@dataclass(frozen=True)
class AtLeast:
    """Sets a field of the pod's spec, unless it has a greater value."""

    path: FieldPath
    value: int


@dataclass(frozen=True)
class Append:
    """Adds items to the end of a list that Kubernetes does not merge, such as args."""

    path: FieldPath
    items: Sequence[Any]


@dataclass(frozen=True)
class Merge:
    """Adds items to a list that has a merge key, such as env. Each replaces an item with the same key."""

    path: FieldPath
    items: Sequence[Json]

    @property
    def key(self) -> str:
        return MERGE_KEYS[str(self.path[-1])]


@dataclass(frozen=True)
class Remove:
    """Removes a field or a list item, which the plan found to be `value`."""

    path: FieldPath
    value: Any


Edit = Put | Default | AtLeast | Append | Merge | Remove


@dataclass(frozen=True)
class ObjectEdits:
    """Changes to another object in the server's namespace, such as its Service."""

    kind: str
    name: str
    edits: Sequence[Put]


def edited(document: Json, edits: Iterable[Edit]) -> Json:
    """A copy of `document` with the edits made, in order."""
    document = copy.deepcopy(document)
    for edit in edits:
        parent: Any = document
        for step in edit.path[:-1]:
            if isinstance(step, str) and parent.get(step) is None:
                parent[step] = {}
            parent = parent[step]
        _edit_field(parent, edit.path[-1], edit)
    return document


def pointer(path: FieldPath) -> str:
    """The path as a JSON patch spells it."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _edit_field(parent: Any, name: Any, edit: Edit) -> None:
    present = value_at(parent, (name,))
    match edit:
        case Put():
            parent[name] = edit.value
        case Default():
            parent[name] = edit.value if present is None else present
        case AtLeast():
            parent[name] = max(edit.value, present or 0)
        case Append():
            parent[name] = [*(present or []), *edit.items]
        case Merge():
            new = {item[edit.key]: item for item in edit.items}
            kept = [new.pop(item.get(edit.key), item) for item in present or []]
            parent[name] = [*kept, *new.values()]
        case Remove():
            del parent[name]


def last_edited_container(edits: Iterable[Edit]) -> int:
    """Its index in the pod's containers."""
    return max(
        e.path[2] for e in edits if e.path[:2] == ("spec", "containers") and isinstance(e.path[2], int)
    )
