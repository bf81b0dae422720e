"""The operator's `--patch-file`: a strategic merge patch for the pod, turned into further edits.

One thing differs from Kubernetes: the sidecar's `args` are appended, since a patch cannot know the others.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sidecar.config.parsing import parse_config
from sidecar.install import layout
from sidecar.install.model import FieldPath, Item, Json, Pod, value_at
from sidecar.install.objects import convert
from sidecar.install.plan.choices import read_text
from sidecar.install.plan.edits import MERGE_KEYS, AtLeast, Default, Edit, Merge, Put, edited
from sidecar.support.errors import ConfigError

SIDECAR_PATH = ("spec", "initContainers", Item("name", layout.SIDECAR))
# The plan binds the account. The classes are looked up before an admission policy runs, and must not change.
_FIXED = {"serviceAccount", "serviceAccountName", "priorityClassName", "runtimeClassName"}


def read_patch(path: Path) -> Json:
    """Takes a patch of the pod, or of a workload that holds nothing but its `spec.template`."""
    patch = parse_config(read_text(path).encode(), str(path), Json)
    if template := value_at(patch, ("spec", "template")):
        if len(patch["spec"]) > 1:
            raise ConfigError(f"{path}: only the pod can be patched, so spec may hold nothing but template")
        patch = template
    if unknown := set(patch) - {"apiVersion", "kind", "metadata", "spec"}:
        raise ConfigError(f"{path}: unknown key {min(unknown)!r}; a patch of a pod has metadata and spec")
    metadata, spec = (patch.get(key) or {} for key in ("metadata", "spec"))
    convert(
        {"metadata": metadata, "spec": {"containers": [], **spec} if isinstance(spec, dict) else spec},
        Pod,
        str(path),
    )
    _refuse_bad_structure(spec, str(path))
    if fixed := _FIXED & spec.keys():
        raise ConfigError(f"{path}: set {min(fixed)} in the server's own manifests")
    marks = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
    return {"metadata": marks, "spec": spec}


def with_patch(edits: list[Edit], patch: Json, pod: Json) -> list[Edit]:
    """The plan's edits with the patch on top. What it says about our own additions is merged into them."""
    for change in _changes(patch, (), pod):
        if isinstance(change, Merge):
            edits = _with_item(edits, change, pod)
            continue
        edits = [each for each in edits if not _gives_way(each, change.path)]
        if change.value is not None:
            edits.append(change)
        elif value_at(pod, change.path) is not None:
            raise ConfigError(f"--patch-file cannot remove the pod's own {change.path[-1]}")
    return edits


def patched_alone(pod: Json, patch: Json) -> Json:
    """The pod with the patch, but without the sidecar and whatever the patch says of it and its volumes."""
    spec = patch.get("spec", {})
    volumes = [each for each in spec.get("volumes") or [] if not each["name"].startswith(layout.SIDECAR)]
    return edited(
        pod, with_patch([], patch | {"spec": spec | {"initContainers": [], "volumes": volumes}}, pod)
    )


def _gives_way(ours: Edit, path: FieldPath) -> bool:
    """A value that we set only if the pod has none would otherwise be put back over the patch's."""
    overlaps = ours.path[: len(path)] == path[: len(ours.path)]
    return overlaps and isinstance(ours, Default | AtLeast)


def _refuse_bad_structure(value: Any, source: str, name: str = "") -> None:
    if name.startswith("$"):
        raise ConfigError(f"{source}: the directive {name} is not supported")
    if isinstance(value, dict):
        for key, member in value.items():
            _refuse_bad_structure(member, source, key)
    for item in value if isinstance(value, list) else []:
        if name in MERGE_KEYS and value_at(item, (MERGE_KEYS[name],)) is None:
            raise ConfigError(f"{source}: each item of {name} needs its {MERGE_KEYS[name]}")
        _refuse_bad_structure(item, source)


def _changes(patch: Json, path: FieldPath, pod: Json) -> Iterator[Put | Merge]:
    for name, value in patch.items():
        if isinstance(value, dict):
            yield from _changes(value, (*path, name), pod)
        elif (*path, name) == ("spec", "containers"):
            for container in value or []:
                fields = {key: member for key, member in container.items() if key != "name"}
                yield from _changes(fields, (*path, name, _position(container, pod)), pod)
        elif name in MERGE_KEYS and isinstance(value, list):
            yield from (Merge((*path, name), [item]) for item in value)
        else:
            yield Put((*path, name), value)


def _position(container: Json, pod: Json) -> int:
    name, names = container["name"], [each["name"] for each in pod["spec"]["containers"]]
    if name not in names:
        raise ConfigError(
            f"--patch-file names the container {name}, which the pod lacks; "
            f"the sidecar is {layout.SIDECAR} under initContainers"
        )
    if container.keys() & {"command", "args"}:
        raise ConfigError(f"--patch-file cannot give flags to container {name}; do that in its own manifests")
    return names.index(name)


def _with_item(edits: list[Edit], change: Merge, pod: Json) -> list[Edit]:
    [item], key = change.value, change.key
    for index, edit in enumerate(edits):
        if (
            isinstance(edit, Merge)
            and edit.path == change.path
            and any(i[key] == item[key] for i in edit.value)
        ):
            merged = replace(edit, value=_merged(list(edit.value), [item], str(edit.path[-1])))
            return [*edits[:index], merged, *edits[index + 1 :]]
    if change.path[-1] == "initContainers":
        raise ConfigError(
            f"--patch-file can change no init container but {layout.SIDECAR}, so not {item[key]}"
        )
    present = value_at(pod, (*change.path, Item(key, item[key])))
    return [*edits, replace(change, value=[_merged(present, item)])]


def _merged(present: Any, patch: Any, name: str = "") -> Any:
    if isinstance(patch, dict):
        present = present if isinstance(present, dict) else {}
        merged = present | {key: _merged(present.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(patch, list) and (key := MERGE_KEYS.get(name)):
        items = {item[key]: item for item in present or []}
        return list((items | {item[key]: _merged(items.get(item[key]), item) for item in patch}).values())
    if name == "args" and patch and patch[0] != "serve":
        return [*(present or []), *patch]
    return patch
