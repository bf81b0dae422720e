"""The fields of Kubernetes objects that an installation depends on."""

import posixpath
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from sidecar.install.command_line import Flags, parse_flags
from sidecar.install.layout import SIDECAR

# Names end up in file comments, patch paths and URLs. The core API has an APIService named "v1.".
Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][-a-z0-9.]*\Z")]
Json = dict[str, Any]

WORKLOAD_KINDS = ("Deployment", "DaemonSet", "StatefulSet")
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")


@dataclass(frozen=True)
class Item:
    """A step of a path to the first item of a list that has this value under this key."""

    key: str
    value: str


FieldPath = tuple[str | int | Item, ...]


def value_at(document: Any, path: FieldPath) -> Any:
    """None if there is no such field."""
    for step in path:
        try:
            if isinstance(step, Item):
                document = next((each for each in document if each.get(step.key) == step.value), None)
            else:
                document = document[step]
        except (LookupError, TypeError):
            return None
    return document


def new_object(api_version: str, kind: str, name: str, **fields: Any) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


class _Fields(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Owner(_Fields):
    kind: str
    name: str


class Metadata(_Fields):
    name: Name = ""
    namespace: Name = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []
    creation_timestamp: str = ""
    deletion_timestamp: str = ""


class Mount(_Fields):
    name: str
    mount_path: str
    sub_path: str = ""
    sub_path_expr: str = ""
    read_only: bool = False

    def path_in_volume(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.sub_path, posixpath.relpath(path, self.mount_path)))


class Port(_Fields):
    container_port: int
    name: str = ""


class Variable(_Fields):
    name: str
    value: str = ""
    value_from: Json = {}


class Resources(_Fields):
    requests: dict[str, str | float] = {}
    limits: dict[str, str | float] = {}


class Container(_Fields):
    name: Name
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[Json] = []
    ports: list[Port] = []
    volume_mounts: list[Mount] = []
    startup_probe: Json = {}
    liveness_probe: Json = {}
    readiness_probe: Json = {}
    resources: Resources = msgspec.field(default_factory=Resources)

    @property
    def flags(self) -> Flags:
        return parse_flags(self.command, self.args)

    def tcp_probes(self, port: int) -> dict[str, Json]:
        """Those that only connect to the port, by their field's name."""
        probes = zip(PROBES, (self.startup_probe, self.liveness_probe, self.readiness_probe), strict=True)
        return {kind: p for kind, p in probes if self.port_number(value_at(p, ("tcpSocket", "port"))) == port}

    def variable(self, name: str) -> Variable | None:
        return next((variable for variable in reversed(self.env) if variable.name == name), None)

    def port_number(self, port: object) -> int:
        """A port given by number or by name. 0 if the container has none of that name."""
        named = (each.container_port for each in reversed(self.ports) if each.name == port)
        return port if isinstance(port, int) else next(named, 0)

    def mount_of(self, path: str) -> Mount | None:
        """The innermost mount that holds `path`."""
        inside = f"{posixpath.normpath(path)}/"
        covering = (
            m for m in self.volume_mounts if inside.startswith(f"{posixpath.normpath(m.mount_path)}/")
        )
        return max(covering, key=lambda mount: len(mount.mount_path), default=None)


class PodSpec(_Fields):
    containers: list[Container]
    init_containers: list[Container] = []
    volumes: list[Json] = []
    host_network: bool = False
    service_account_name: str = ""
    service_account: str = ""  # the older spelling
    automount_service_account_token: bool = True
    termination_grace_period_seconds: int = 30

    @property
    def all_containers(self) -> list[Container]:
        return [*self.containers, *self.init_containers]

    @property
    def sidecar(self) -> Container | None:
        return next((container for container in self.init_containers if container.name == SIDECAR), None)

    @property
    def account(self) -> str:
        return self.service_account_name or self.service_account or "default"

    def volume(self, name: str) -> Json:
        return next((volume for volume in self.volumes if volume.get("name") == name), {})


class Pod(_Fields):
    spec: PodSpec
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    status: Json = {}


class Requirement(_Fields):
    key: str
    operator: str
    values: list[str] = []

    def holds(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(_Fields):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []

    def selects(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.holds(labels) for requirement in self.match_expressions
        )


class WorkloadSpec(_Fields):
    template: Pod
    strategy: Json = {}
    selector: LabelSelector = msgspec.field(default_factory=LabelSelector)


class Workload(_Fields):
    kind: str
    metadata: Metadata
    spec: WorkloadSpec
    document: Json = {}  # all of it, for the fields that have no model

    def __post_init__(self) -> None:
        if not self.metadata.name:  # a patch aimed at no name would hit every workload
            raise ValueError("metadata.name is missing")

    @property
    def pod(self) -> PodSpec:
        return self.spec.template.spec

    @property
    def waits_for_old_pod(self) -> bool:
        """Whether a pod's replacement starts only once that pod has ended."""
        return self.kind != "Deployment" or self.spec.strategy.get("type") == "Recreate"

    @property
    def manager(self) -> str:
        """Whatever would undo a change to it. Empty if nothing is known to."""
        if self.metadata.labels.get("addonmanager.kubernetes.io/mode") == "Reconcile":
            return "the cluster's add-on manager"
        return next((f"{owner.kind} {owner.name}" for owner in self.metadata.owner_references), "")

    def __str__(self) -> str:
        return f"{self.kind} {self.metadata.name}"


class ServicePort(_Fields):
    port: int
    target_port: int | str = 0


class ServiceSpec(_Fields):
    selector: dict[str, str] = {}
    ports: list[ServicePort] = []


class Service(_Fields):
    metadata: Metadata
    spec: ServiceSpec


class ServiceReference(msgspec.Struct, frozen=True):
    name: Name
    namespace: Name = ""
    port: int = 443


class ApiServiceSpec(_Fields):
    group: str = ""
    version: str = ""
    service: ServiceReference | None = None
    ca_bundle: bytes = b""
    skips_verification: bool = msgspec.field(default=False, name="insecureSkipTLSVerify")


class ApiService(_Fields):
    metadata: Metadata
    spec: ApiServiceSpec
    status: Json = {}


class PolicyPort(_Fields):
    protocol: str = "TCP"
    port: int | str | None = None
    end_port: int = 0


class NetworkPolicySpec(_Fields):
    pod_selector: LabelSelector = msgspec.field(default_factory=LabelSelector)
    policy_types: list[str] = []
    ingress: list[Json] = []
    egress: list[Json] = []

    @property
    def directions(self) -> list[str]:
        return self.policy_types or (["Ingress", "Egress"] if self.egress else ["Ingress"])


class NetworkPolicy(_Fields):
    metadata: Metadata
    spec: NetworkPolicySpec = msgspec.field(default_factory=NetworkPolicySpec)
