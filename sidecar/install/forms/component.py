"""A plan as the files of a kustomize component."""

from collections.abc import Iterator
from pathlib import Path

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.forms import guard
from sidecar.install.forms.files import (
    NOTICE,
    commented,
    config_map_generators,
    generated,
    new_objects,
    write_folder,
)
from sidecar.install.model import Json, new_object, value_at
from sidecar.install.plan.collector import FILES as COLLECTOR_FILES
from sidecar.install.plan.edits import Append, Remove, edited, pointer
from sidecar.install.plan.network_policy import Isolation
from sidecar.install.plan.plan import Plan


def write(plan: Plan, folder: Path, namespace_was_named: bool) -> list[str]:
    """It follows its workload to any namespace, unless that was named or a namesake is in another one."""
    server = plan.server
    target = {"kind": server.workload.kind, "name": server.name}
    namesakes = sum(workload.metadata.name == server.name for workload in server.objects.workloads)
    if plan.namespace and (namespace_was_named or namesakes > 1):
        target["namespace"] = plan.namespace
    next_step = "List the folder under `components:`"
    if plan.choices.image == layout.SIDECAR:
        next_step += f", and under `images:` replace {layout.SIDECAR} with your image"
    return write_folder(plan, folder, _files(plan, target), f"{next_step}.")


def _files(plan: Plan, target: dict[str, str]) -> dict[str, str]:
    objects = [_with_default_subject(each) for each in new_objects(plan)] + plan.collector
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
    return {
        "kustomization.yaml": generated(f"Puts audit-sidecar in front of {plan.server}.", kustomization),
        "sidecar.yaml": generated("The sidecar and its volumes.", _merge_patch(plan)),
        "server.yaml": generated(
            "Makes the sidecar the last init container, where the merge made it the first, and moves the\n"
            "server behind the sidecar. Its own args stay: the last occurrence of a flag wins.",
            list(_json_patch(plan)),
        ),
        "guard.yaml": generated(
            "Scratch space for steps.yaml. It is not part of the build's output.", guard.scratch(plan)
        ),
        "steps.yaml": f"# The component's steps, in order.\n# {NOTICE}\n#\n"
        + "---\n".join(_steps(plan, target)),
    } | optional


def _merge_patch(plan: Plan) -> Json:
    """Needs no knowledge of the maps and lists that the base has or lacks."""
    server = plan.server
    # The merge puts the containers that it names first, so it names all up to the last that it changes.
    names = [{"name": name} for name in plan.edited_containers]
    merging = (edit for edit in plan.edits if not isinstance(edit, Append | Remove))
    template = edited({"metadata": {}, "spec": {"containers": names}}, merging)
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
            yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in edit.value)
        elif isinstance(edit, Append):
            yield {"op": "add", "path": path, "value": edit.value}


def _with_default_subject(document: Json) -> Json:
    """The last step writes the base's service account over this one."""
    if "subjects" not in document:
        return document
    return document | {"subjects": [subject | {"name": "default"} for subject in document["subjects"]]}


def _steps(plan: Plan, target: dict[str, str]) -> Iterator[str]:
    comment = (
        "Fail if a component for all servers, such as the webhook, came before this one and so missed it."
    )
    yield _patch(comment, "order", guard.EXTENDED, guard.WRONG_ORDER)
    comment = "Remove the guard of any server before this one, so that later components find exactly one."
    yield _patch(comment, "replace-guard", guard.FINISHED, guard.DELETION)
    comment = (
        "Change nothing, but have the workload written in the style of YAML that the patterns below read."
    )
    yield _patch(comment, "normalize", target, [{"op": "test", "path": "/kind", "value": target["kind"]}])
    for name, data in plan.copied.items():
        # The value is not last, since kustomize trims a final newline off the patch.
        same = [{"value": text, "op": "test", "path": pointer(("data", key))} for key, text in data.items()]
        comment = "Fail if the server's configuration differs from the one that resources.yaml has a copy of."
        yield _patch(comment, "configuration", target | {"kind": "ConfigMap", "name": name}, same)
    skips_verification = [{"op": "test", "path": "/spec/insecureSkipTLSVerify", "value": True}]
    for route in plan.server.routes if plan.self_signed else []:
        name = route.api_service.metadata.name
        comment = "Fail if the aggregator verifies the certificate, because the sidecar signs its own."
        yield _patch(comment, name, {"kind": "APIService", "name": name}, skips_verification)
    inspection, verdict, followed_values = guard.steps(plan, target)
    comment = (
        "Copy the pod into guard.yaml's first entry, and mark it with each pattern that it matches.\n"
        "Every pattern matches the second entry, since kustomize refuses one that matches nothing."
    )
    yield _replace(comment, "inspect", [*_required_objects(plan, target), *inspection])
    yield _patch(
        "Fail unless the marks show a base that this component fits.", "verdict", guard.SELECTOR, verdict
    )
    yield _patch("Add the sidecar.", "sidecar", target, "sidecar.yaml")
    yield _patch("Move the server behind it.", "server", target, "server.yaml")
    for name, edits in plan.service_edits.items():
        operations = [{"op": "add", "path": pointer(edit.path), "value": edit.value} for edit in edits]
        selector = target | {"kind": "Service", "name": name}
        yield _patch(f"Change Service {name} to match.", f"service-{name}", selector, operations)
    comment = (
        "Follow the base's fsGroup, grace period, hook, strategy, QoS class, service account and namespace."
    )
    yield _replace(comment, "keep", [*followed_values, *_namespace_copies(plan, target)])


def _required_objects(plan: Plan, target: dict[str, str]) -> list[Json]:
    """Replacements that fail if an object is missing, where a patch would do nothing.

    Without the policies that it adds to, our NetworkPolicy would shut the aggregator out.
    """
    required = [("Service", name) for name in plan.service_edits]
    required += [("NetworkPolicy", Isolation(plan.server, direction).by[0]) for direction in plan.openings]
    return [
        guard.copy(target | {"kind": kind, "name": name}, "kind", guard.SELECTOR, "found", create=True)
        for kind, name in required
    ]


def _namespace_copies(plan: Plan, target: dict[str, str]) -> list[Json]:
    if "namespace" in target or not plan.namespace:
        return []
    field = "metadata.namespace"
    configs = [layout.config_map_name(plan.server.name, config) for config in layout.CONFIGS]
    copies = [(guard.SELECTOR, field), *(({"kind": "ConfigMap", "name": name}, field) for name in configs)]
    for each in new_objects(plan):
        selector = {"kind": each["kind"], "name": each["metadata"]["name"]}
        copies.append((selector, "subjects.0.namespace" if "subjects" in each else field))
    return [guard.copy(target, field, selector, path, create=True) for selector, path in copies]


def _patch(comment: str, name: str, target: dict[str, str], patch: object) -> str:
    """`patch` is the patch itself, or the name of its file."""
    source = {"path": patch} if isinstance(patch, str) else {"patch": dump_yaml(patch)}
    return commented(comment, new_object("builtin", "PatchTransformer", name, target=target, **source))


def _replace(comment: str, name: str, replacements: list[Json]) -> str:
    return commented(
        comment, new_object("builtin", "ReplacementTransformer", name, replacements=replacements)
    )
