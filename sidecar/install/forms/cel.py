"""A plan's edits and preconditions as the CEL of a MutatingAdmissionPolicy."""

import json
from collections.abc import Iterable, Iterator

from sidecar.install.model import FieldPath, Item, Json
from sidecar.install.plan.edits import Append, AtLeast, Default, Edit, Merge, Put, Remove, pointer
from sidecar.install.plan.preconditions import EACH, Equals, HasWords, Matches, PathPattern, Precondition
from sidecar.install.plan.sizing import QOS_RESOURCES

_ALWAYS_PRESENT = {("metadata",), ("spec",), ("spec", "containers")}


def json_patch(edits: list[Edit], sizes: dict[bool, Json]) -> str:
    """One expression for all edits, so that kube-apiserver makes either all or none."""
    parents = [
        f"(!{field(path)}.hasValue() ? [{_operation('add', path, empty)}] : [])"
        for path, empty in _parents(edits).items()
    ]
    return " +\n".join([*parents, *(term for edit in edits for term in _terms(edit)), _sizing(sizes)])


def condition(precondition: Precondition) -> str:
    match precondition:
        case Equals(_, path, value):
            if value in (None, ""):  # kube-apiserver drops an empty string
                return f"{field(path[:-1])}.hasValue() && !{field(path)}.hasValue()"
            return f"{field(path)} == optional.of({literal(value)})"
        case HasWords(_, path, words):  # joined by NUL, which no word can hold
            joined = "\0".join(["", *words, ""])
            return f"([''] + {field(path)}.orValue([]) + ['']).join('\\x00').contains({literal(joined)})"
        case Matches(_, steps, pattern, expected, times):
            return f"{'' if expected else '!'}({_search('object', steps, pattern, times)})"


def field(path: PathPattern, root: str = "object") -> str:
    """An expression for a field of the pod, as an optional value."""
    for step in path:
        if isinstance(step, Item):
            root += f".orValue([]).filter(each, each.?{step.key} == optional.of({literal(step.value)}))[?0]"
        else:
            root += f".?{step}" if str(step).isidentifier() else f"[?{literal(step)}]"
    return root


def _search(root: str, steps: PathPattern, pattern: str, times: int = 1) -> str:
    """Whether at least `times` values match."""
    for at, step in enumerate(steps):
        before, after = steps[:at], steps[at + 1 :]
        if isinstance(step, tuple):
            return " || ".join(_search(root, (*before, key, *after), pattern) for key in step)
        if step == EACH:
            item, items = f"item{len(after)}", f"{field(before, root)}.orValue([])"
            # kube-apiserver has added its own mount by now, unless the pod has one.
            if before[-1] == "volumeMounts":
                items += ".filter(each, !each.name.startsWith('kube-api-access-'))"
            return f"size({items}.filter({item}, {_search(item, after, pattern)})) >= {times}"
    matches = f".matches({literal(f'(?s)^(?:{pattern})$')})"
    return f"{field(steps, root)}.optMap(v, string(v){matches}).orValue(false)" if steps else root + matches


def _sizing(sizes: dict[bool, Json]) -> str:
    """As `sizing.is_guaranteed`. By now kube-apiserver has copied each limit to a missing request."""
    init_containers = "object.spec.?initContainers.orValue([])"
    return (
        '[JSONPatch{op: "add",\n'
        f'  path: "/spec/initContainers/" + string(size({init_containers})) + "/resources",\n'
        f"  value: (object.spec.containers + {init_containers}).all(c,\n"
        f"    {literal(list(QOS_RESOURCES))}.all(r, c.?resources.?limits[?r].hasValue() &&\n"
        "      quantity(c.resources.limits[r]).compareTo(quantity(c.resources.requests[r])) == 0))\n"
        f"  ? {literal(sizes[True], '  ')}\n  : {literal(sizes[False], '  ')}}}]"
    )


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
            yield f"({present}.hasValue() ? [] : [{_operation('add', edit.path, literal(edit.value))}])"
        case AtLeast():
            put = _operation("add", edit.path, str(edit.value))
            yield f"({present}.orValue(0) < {edit.value} ? [{put}] : [])"
        case Append():
            yield from (f"[{_operation('add', (*edit.path, '-'), literal(item))}]" for item in edit.value)
        case Merge():
            for item in edit.value:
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
