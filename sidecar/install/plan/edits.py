"""The edits in which a plan says what changes. Every form renders these, and nothing else.

A path leads from the pod (or from another object) to a field: ("spec", "containers", 0, "args").
Maps and lists that are missing on the way are created.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sidecar.install.model import FieldPath, Json, value_at
from sidecar.support.errors import ConfigError

MERGE_KEYS = {
    **dict.fromkeys(["containers", "initContainers", "volumes", "env", "imagePullSecrets"], "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}


@dataclass(frozen=True)
class Edit:
    path: FieldPath
    value: Any


class Put(Edit):
    """Sets a field."""


class Default(Edit):
    """Sets a field, unless it has a value."""


class AtLeast(Edit):
    """Sets a number in the pod's spec, unless that is greater."""


class Append(Edit):
    """Adds items to the end of a list that Kubernetes does not merge, such as args."""


class Merge(Edit):
    """Adds items to a list that has a merge key, such as env. Each replaces an item with the same key."""

    @property
    def key(self) -> str:
        return MERGE_KEYS[str(self.path[-1])]


class Remove(Edit):
    """Removes a field or a list item, which the plan found to be `value`."""


def edited(document: Json, edits: Iterable[Edit]) -> Json:
    """A copy of `document` with the edits made, in order."""
    document = copy.deepcopy(document)
    for edit in edits:
        parent: Any = document
        for step, following in pairwise(edit.path):
            if isinstance(step, str) and parent.get(step) is None:
                parent[step] = {}
            parent = parent[step]
            if isinstance(following, str) and not isinstance(parent, dict):
                raise ConfigError(f"{step}: expected a mapping; correct the server's manifests")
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
            parent[name] = [*(present or []), *edit.value]
        case Merge():
            new = {item[edit.key]: item for item in edit.value}
            kept = [new.pop(item.get(edit.key), item) for item in present or []]
            parent[name] = [*kept, *new.values()]
        case Remove():
            del parent[name]
