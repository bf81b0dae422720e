"""A plan as the patched manifests themselves, which is what a Helm post-renderer writes."""

from collections.abc import Sequence

from sidecar.install import layout
from sidecar.install.forms.files import new_objects
from sidecar.install.model import Json, new_object
from sidecar.install.objects import is_named
from sidecar.install.plan.edits import Edit, Put, edited
from sidecar.install.plan.plan import Plan
from sidecar.support.errors import ConfigError


def patched(documents: list[Json], plan: Plan) -> list[Json]:
    """The documents in their order, after the new objects that the pod needs."""
    server, documents = plan.server, list(documents)

    def change(kind: str, name: str, edits: Sequence[Edit]) -> None:
        found = [i for i, each in enumerate(documents) if is_named(each, kind, name, plan.namespace)]
        if len(found) != 1:
            raise ConfigError(f"expected one {kind} named {name} to patch, found {len(found)}")
        documents[found[0]] = edited(documents[found[0]], edits)

    template = edited(server.template, plan.edits)
    label = Put(("metadata", "labels", layout.LABEL), "true")
    change(server.workload.kind, server.name, [label, Put(("spec", "template"), template)])
    for name, edits in plan.service_edits.items():
        change("Service", name, edits)

    # After any Namespace, for `kubectl apply` creates objects in the order given.
    start = max((i + 1 for i, each in enumerate(documents) if each.get("kind") == "Namespace"), default=0)
    config_maps = (
        new_object(
            "v1", "ConfigMap", layout.config_map_name(server.name, config), data={f"{config}.yaml": text}
        )
        for config, text in plan.rules.items()
    )
    added = [*plan.collector, *map(plan.placed, config_maps), *map(_kept_for_old_pods, new_objects(plan))]
    return [*documents[:start], *added, *documents[start:]]


def _kept_for_old_pods(document: Json) -> Json:
    """Helm deletes objects before their pods have ended, which then still need their way to the collector."""
    keep = Put(("metadata", "annotations", "helm.sh/resource-policy"), "keep")
    return edited(document, [keep]) if "egress" in document.get("spec", {}) else document
