"""What `overlay` does: plan the patch for an aggregated server, and write it in one of three forms."""

from dataclasses import dataclass, replace
from pathlib import Path

from sidecar.gocompat.yaml_writing import dump_yaml
from sidecar.install import layout
from sidecar.install.forms import admission, component, files, manifests
from sidecar.install.objects import Objects
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.planner import make_plan, manager_of
from sidecar.install.relay.profiles import ServerProfile
from sidecar.install.server import AggregatedServer, find_server
from sidecar.support.errors import ConfigError


@dataclass(frozen=True)
class Target:
    """Which server is meant, as far as the manifests leave that open."""

    workload: str | None = None  # NAME or NAMESPACE/NAME
    container: str | None = None
    namespace: str = ""
    profile: ServerProfile | None = None

    def find(self, objects: Objects) -> AggregatedServer:
        return find_server(objects, self.workload, self.container, self.namespace, self.profile)


def patch_manifests(objects: Objects, targets: list[Target], choices: Choices) -> tuple[str, list[str]]:
    """The patched manifests, and what to tell the operator."""
    documents, notes = objects.documents, []
    for target in targets:
        plan = make_plan(_unmanaged(target.find(objects)), choices)
        documents = manifests.patched(documents, plan)
        notes += [f"Patched {plan.server}.", *plan.notes]
        choices = replace(choices, with_collector=False)
    if choices.image == layout.SIDECAR:
        notes.append(f"Replace the image {layout.SIDECAR} with yours, or give --image.")
    return dump_yaml(*documents), notes


def write_component(objects: Objects, target: Target, choices: Choices, folder: Path) -> list[str]:
    server = _unmanaged(target.find(objects))
    plan = make_plan(server, choices)
    namesakes = sum(workload.metadata.name == server.name for workload in objects.workloads)
    named = target.namespace or "/" in (target.workload or "") or namesakes > 1
    pinned = bool(named and server.workload.metadata.namespace)
    files.write_folder(folder, component.files(plan, pinned), plan.rules, choices.rules)
    image = (
        f", and under `images:` replace {layout.SIDECAR} with your image"
        if choices.image == layout.SIDECAR
        else ""
    )
    return [f"Wrote {folder} for {server}.", *plan.notes, f"List the folder under `components:`{image}."]


def write_admission_policy(objects: Objects, target: Target, choices: Choices, folder: Path) -> list[str]:
    server = target.find(objects)
    plan = make_plan(server, choices)
    files.write_folder(folder, admission.files(plan, choices.release), plan.rules, choices.rules)
    api = server.routes[0].api_service.metadata.name if server.routes else "APISERVICE"
    return [
        f"Wrote {folder} for {server}.",
        *plan.notes,
        f"Run `kubectl apply -k {folder}`, `audit-sidecar check --wait=5m {api}`, and then "
        f"`kubectl -n {server.namespace} rollout restart {server.workload.kind.lower()}/{server.name}`.",
    ]


def _unmanaged(server: AggregatedServer) -> AggregatedServer:
    if manager := manager_of(server):
        raise ConfigError(
            f"{server.workload} is managed by {manager}, which would undo the patch; "
            "use --format=admission-policy"
        )
    return server
