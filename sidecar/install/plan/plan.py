"""Every decision about one installation, made once. The planner's steps add to it. Forms only render it."""

from typing import Any

import msgspec

from sidecar.install import layout
from sidecar.install.model import Json, Mount, Variable
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.edits import Edit, Put
from sidecar.install.plan.preconditions import Precondition
from sidecar.install.server import AggregatedServer


class Plan(msgspec.Struct):
    server: AggregatedServer
    choices: Choices
    namespace: str  # of the new objects: the workload's, or like it none

    public_port: int = 0  # the sidecar's
    inner_port: int = 0  # the server's
    admin_port: int = 0
    added_ports: list[int] = []  # all that the pod did not use before
    sealed: bool = False  # whether the server refuses every caller but the sidecar
    probe_path: str = ""  # one that the server is known to answer without credentials

    # The sidecar's container.
    settings: dict[str, str] = {}  # its flags, by name
    mounts: list[Mount] = []  # of the server's volumes
    volumes: list[tuple[Mount, Json]] = []  # that it brings along, each with its source
    env: list[Variable] = []
    user: int = layout.USER
    sizes: dict[bool, Json] = {}  # its resources, by whether the pod is Guaranteed

    # The pod, and beyond.
    edits: list[Edit] = []
    preconditions: list[Precondition] = []
    service_edits: dict[str, list[Put]] = {}  # by the Service's name
    copied: dict[str, dict[str, str]] = {}  # the data that it read, by ConfigMap
    rules: dict[str, str] = {}  # the text of each of layout.CONFIGS
    resources: list[Json] = []  # further objects
    openings: dict[str, list[Json]] = {}  # the NetworkPolicy rules that the sidecar needs, by direction
    collector: list[Json] = []  # its objects, if it is installed along with the server
    notes: list[str] = []  # whole sentences for the operator

    @property
    def self_signed(self) -> bool:
        return "tls-cert-file" not in self.settings

    @property
    def edited_containers(self) -> list[str]:
        """The names of the pod's containers, up to the last that is edited."""
        paths = (edit.path for edit in self.edits if edit.path[:2] == ("spec", "containers"))
        last = max(path[2] for path in paths if isinstance(path[2], int))
        return [container.name for container in self.server.pod.containers[: last + 1]]

    def add_volume(self, name: str, path: str, **source: Any) -> None:
        self.volumes.append((Mount(name, path, read_only="emptyDir" not in source), source))

    def placed(self, document: Json) -> Json:
        if not self.namespace or document["kind"].startswith("Cluster"):
            return document
        return document | {"metadata": document["metadata"] | {"namespace": self.namespace}}
