"""One of our events set beside the one that kube-apiserver writes for the same request."""

from typing import Any

from sidecar.support.tables import table_lines

_FROM_BODIES = {"requestObject", "responseObject", "annotations"}
_FROM_THE_OBJECT = {"name", "uid", "resourceVersion"}

# Headings, each with the paths to show beneath it.
_SHOWN = {
    "": ("user.username", "verb", "responseStatus.code"),
    "objectRef": ("resource", "namespace", "name", "uid", "resourceVersion"),
    "requestObject": ("metadata.generateName", "spec.flavor", "spec.password"),
    "responseObject": ("metadata.name", "spec.flavor", "spec.password"),
}


def as_kube_apiserver_logs(event: dict[str, Any]) -> dict[str, Any]:
    """The event that kube-apiserver writes for a create whose bodies it passes on unread."""
    reference = {key: value for key, value in event["objectRef"].items() if key not in _FROM_THE_OBJECT}
    return {key: value for key, value in event.items() if key not in _FROM_BODIES} | {"objectRef": reference}


def side_by_side(event: dict[str, Any]) -> str:
    theirs = as_kube_apiserver_logs(event)
    rows: list[tuple[str, ...]] = [("", "kube-apiserver", "audit-sidecar")]
    for heading, paths in _SHOWN.items():
        indent, prefix = ("  ", f"{heading}.") if heading else ("", "")
        rows += [(heading, "", "")] if heading else []
        rows += [(indent + path, _at(theirs, prefix + path), _at(event, prefix + path)) for path in paths]
    rows.insert(1, ("", *("-" * len(title) for title in rows[0][1:])))
    return "\n".join(table_lines(rows))


def _at(tree: Any, path: str) -> str:
    for key in path.split("."):
        if key not in tree:
            return "(missing)"
        tree = tree[key]
    return str(tree)
