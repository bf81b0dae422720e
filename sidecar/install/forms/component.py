"""A plan as the files of a kustomize component."""

from collections.abc import Iterator
from typing import Any

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.forms import guard
from sidecar.install.forms.files import NOTICE, commented, config_map_generators, generated
from sidecar.install.model import Json, value_at
from sidecar.install.plan.collector import FILES as COLLECTOR_FILES
from sidecar.install.plan.edits import Append, Edit, Remove, edited, last_edited_container, pointer
from sidecar.install.plan.planner import Plan


def files(plan: Plan, pinned: bool) -> dict[str, str]:
    """A `pinned` component is for one namespace. Any other follows its workload to wherever that is."""
    server = plan.server
    target = {"kind": server.workload.kind, "name": server.name}
    if pinned:
        target["namespace"] = server.workload.metadata.namespace
    objects = [_with_default_subject(each) for each in plan.new_objects()] + plan.collector
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "resources": ["guard.yaml", *(["resources.yaml"] if objects else [])],
        "configMapGenerator": config_map_generators(plan, target.get("namespace", "")),
        "transformers": ["steps.yaml"],
    }
    optional = {"resources.yaml": generated("What else the sidecar needs.", *objects)} if objects else {}
    if plan.collector:
        kustomization["configurations"] = ["renaming.yaml"]
        optional["renaming.yaml"] = f"# {NOTICE}\n" + (COLLECTOR_FILES / "renaming.yaml").read_text()
    steps = [commented(comment, step) for comment, step in _steps(plan, target)]
    return {
        "kustomization.yaml": generated(f"Puts audit-sidecar in front of {server}.", kustomization),
        "sidecar.yaml": generated("The sidecar and its volumes.", _merge_patch(plan)),
        "server.yaml": generated(
            "Makes the sidecar the last init container, where the merge made it the first, and moves the\n"
            "server behind the sidecar. Its own args stay: the last occurrence of a flag wins.",
            list(_json_patch(plan)),
        ),
        "guard.yaml": generated(
            "Scratch space for steps.yaml. It is not part of the build's output.", guard.scratch(plan)
        ),
        "steps.yaml": f"# The component's steps, in order.\n# {NOTICE}\n#\n" + "---\n".join(steps),
    } | optional


def _merge_patch(plan: Plan) -> Json:
    """Needs no knowledge of the maps and lists that the base has or lacks."""
    server = plan.server
    # The merge puts the containers that it names first, so it names all up to the last that it changes.
    names = [{"name": each.name} for each in server.pod.containers[: last_edited_container(plan.edits) + 1]]
    template = edited({"metadata": {}, "spec": {"containers": names}}, filter(_merges, plan.edits))
    return {
        "apiVersion": "apps/v1",
        "kind": server.workload.kind,
        "metadata": {"name": server.name, "labels": {layout.LABEL: "true"}},
        "spec": {"template": template},
    }


def _json_patch(plan: Plan) -> Iterator[Json]:
    """What a merge cannot say."""
    init_containers = "/spec/template/spec/initContainers"
    yield {"op": "move", "from": f"{init_containers}/0", "path": f"{init_containers}/-"}
    for edit in plan.edits:
        path = pointer((*guard.TEMPLATE, *edit.path))
        if isinstance(edit, Remove):
            yield {"op": "remove", "path": path}
        elif isinstance(edit, Append) and value_at(plan.server.template, edit.path):
            yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in edit.items)
        elif isinstance(edit, Append):
            yield {"op": "add", "path": path, "value": edit.items}


def _merges(edit: Edit) -> bool:
    return not isinstance(edit, Append | Remove)


def _with_default_subject(document: Json) -> Json:
    """The last step writes the base's service account over this one."""
    if "subjects" not in document:
        return document
    return document | {"subjects": [subject | {"name": "default"} for subject in document["subjects"]]}


def _steps(plan: Plan, target: dict[str, str]) -> Iterator[tuple[str, Json]]:
    yield (
        "Fail if a component for all servers, such as the webhook, came before this one and so missed it.",
        _patch("order", guard.EXTENDED, patch=dump_yaml(guard.WRONG_ORDER)),
    )
    yield (
        "Remove the guard of any server before this one, so that later components find exactly one.",
        _patch("replace-guard", guard.FINISHED, patch=dump_yaml(guard.DELETION)),
    )
    yield (
        "Change nothing, but have the workload written in the style of YAML that the patterns below read.",
        _patch(
            "normalize", target, patch=dump_yaml([{"op": "test", "path": "/kind", "value": target["kind"]}])
        ),
    )
    for name, data in plan.handover.copied.items():
        # The value is not last, since kustomize trims a final newline off the patch.
        same = [{"value": text, "op": "test", "path": pointer(("data", key))} for key, text in data.items()]
        yield (
            "Fail if the server's configuration differs from the one that resources.yaml has a copy of.",
            _patch("configuration", target | {"kind": "ConfigMap", "name": name}, patch=dump_yaml(same)),
        )
    skips_verification = [{"op": "test", "path": "/spec/insecureSkipTLSVerify", "value": True}]
    for route in plan.server.routes if plan.handover.self_signed else []:
        name = route.api_service.metadata.name
        yield (
            "Fail if the aggregator verifies the certificate, because the sidecar signs its own.",
            _patch(name, {"kind": "APIService", "name": name}, patch=dump_yaml(skips_verification)),
        )
    yield (
        "Copy the pod into guard.yaml's first entry, and mark it with each pattern that it matches.\n"
        "Every pattern matches the second entry, since kustomize refuses one that matches nothing.",
        _replace("inspect", [*_required_objects(plan, target), *guard.inspection(plan, target)]),
    )
    yield (
        "Fail unless the marks show a base that this component fits.",
        _patch("verdict", guard.SELECTOR, patch=dump_yaml(guard.verdict(plan))),
    )
    yield "Add the sidecar.", _patch("sidecar", target, path="sidecar.yaml")
    yield "Move the server behind it.", _patch("server", target, path="server.yaml")
    for other in plan.handover.object_edits:
        operations = [{"op": "add", "path": pointer(e.path), "value": e.value} for e in other.edits]
        selector = target | {"kind": other.kind, "name": other.name}
        name = f"{other.kind.lower()}-{other.name}"
        yield (
            f"Change {other.kind} {other.name} to match.",
            _patch(name, selector, patch=dump_yaml(operations)),
        )
    yield (
        "Follow the base's fsGroup, grace period, hook, strategy, QoS class, service account and namespace.",
        _replace("keep", [*guard.followed_values(plan, target), *_namespace_copies(plan, target)]),
    )


def _required_objects(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements that fail if an object is missing, where a patch would do nothing.

    Without the policies that it adds to, our NetworkPolicy would shut the aggregator out.
    """
    required = [(other.kind, other.name) for other in plan.handover.object_edits]
    required += [("NetworkPolicy", opening.isolators[0].metadata.name) for opening in plan.openings]
    return [
        guard.copy(target | {"kind": kind, "name": name}, "kind", guard.SELECTOR, "found", create=True)
        for kind, name in required
    ]


def _namespace_copies(plan: Plan, target: dict[str, str]) -> list[Json]:
    namespace, field = plan.server.workload.metadata.namespace, "metadata.namespace"
    if "namespace" in target or not namespace:
        return []
    configs = [layout.config_map_name(plan.server.name, config) for config in layout.CONFIGS]
    copies = [(guard.SELECTOR, field), *(({"kind": "ConfigMap", "name": name}, field) for name in configs)]
    for each in plan.new_objects():
        selector = {"kind": each["kind"], "name": each["metadata"]["name"]}
        copies.append((selector, "subjects.0.namespace" if "subjects" in each else field))
    return [guard.copy(target, field, selector, path, create=True) for selector, path in copies]


def _patch(name: str, target: dict[str, str], **source: Any) -> Json:
    return _step("PatchTransformer", name, target=target, **source)


def _replace(name: str, replacements: list[Json]) -> Json:
    return _step("ReplacementTransformer", name, replacements=replacements)


def _step(kind: str, name: str, **fields: Any) -> Json:
    return {"apiVersion": "builtin", "kind": kind, "metadata": {"name": name}, **fields}
