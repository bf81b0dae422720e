"""A plan's edits as the CEL of a MutatingAdmissionPolicy."""

import json
from collections.abc import Iterable, Iterator

from sidecar.install.edits import (
    Append,
    AtLeast,
    Default,
    Edit,
    FieldPath,
    Merge,
    Put,
    Remove,
    pointer,
)

_ALWAYS_PRESENT = {("metadata",), ("spec",), ("spec", "containers")}


def json_patch(edits: list[Edit]) -> str:
    """One expression for all edits, so that kube-apiserver makes either all or none."""
    parents = [
        f"(!{field(path)}.hasValue() ? [{_operation('add', path, empty)}] : [])"
        for path, empty in _parents(edits).items()
    ]
    return " +\n".join([*parents, *(term for edit in edits for term in _terms(edit))])


def field(path: FieldPath) -> str:
    """An expression for a field of the pod, as an optional value."""
    steps = (f".?{step}" if str(step).isidentifier() else f"[?{literal(step)}]" for step in path)
    return "object" + "".join(steps)


def literal(value: object, indent: str = "") -> str:
    """Members of maps are wrapped in dyn(), because Kubernetes allows a literal only one type of member."""
    inner = indent + "  "
    if isinstance(value, dict):
        members = [f"{literal(key)}: dyn({literal(item, inner)})" for key, item in value.items()]
        return _enclose("{}", members, indent)
    if isinstance(value, list):
        return _enclose("[]", [literal(item, inner) for item in value], indent)
    return json.dumps(value, ensure_ascii=False)


def _enclose(brackets: str, members: list[str], indent: str) -> str:
    if len(line := ", ".join(members)) <= 80 and "\n" not in line:
        return f"{brackets[0]}{line}{brackets[1]}"
    lines = ",".join(f"\n{indent}  {member}" for member in members)
    return f"{brackets[0]}{lines}\n{indent}{brackets[1]}"


def _parents(edits: Iterable[Edit]) -> dict[FieldPath, str]:
    """The maps and lists that the edits add to, outermost first, each with its empty value."""
    parents: dict[FieldPath, str] = {}
    for edit in edits:
        for length in range(1, len(edit.path)):
            if isinstance(edit.path[length - 1], str) and isinstance(edit.path[length], str):
                parents[edit.path[:length]] = "{}"
        if isinstance(edit, Append | Merge):
            parents[edit.path] = "[]"
    return {path: empty for path, empty in parents.items() if path not in _ALWAYS_PRESENT}


def _terms(edit: Edit) -> Iterator[str]:
    """Expressions for lists of JSONPatch operations."""
    present = field(edit.path)
    match edit:
        case Put():
            yield f"[{_operation('add', edit.path, literal(edit.value))}]"
        case Default():
            yield f"[{_operation('add', edit.path, f'{present}.orValue({edit.value})')}]"
        case AtLeast():
            put = _operation("add", edit.path, str(edit.value))
            yield f"({present}.orValue(0) < {edit.value} ? [{put}] : [])"
        case Append():
            yield from (f"[{_operation('add', (*edit.path, '-'), literal(item))}]" for item in edit.items)
        case Merge():
            for item in edit.items:
                keys, key = f"{present}.orValue([]).map(each, each.{edit.key})", literal(item[edit.key])
                yield (
                    f"[{keys}.indexOf({key})].map(i, JSONPatch{{\n"
                    '  op: i < 0 ? "add" : "replace",\n'
                    f'  path: "{pointer(edit.path)}/" + (i < 0 ? "-" : string(i)),\n'
                    f"  value: {literal(item, '  ')}}})"
                )
        case Remove():
            yield f'[JSONPatch{{op: "remove", path: {literal(pointer(edit.path))}}}]'


def _operation(name: str, path: FieldPath, value: str) -> str:
    return f'JSONPatch{{op: "{name}", path: {literal(pointer(path))}, value: {value}}}'
