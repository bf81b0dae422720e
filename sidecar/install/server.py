"""Finding the aggregated server among manifests: its workload, container, APIServices and public port."""

import re
from dataclasses import dataclass

from sidecar.install.model import ApiService, Container, Json, Metadata, Mount, PodSpec, Service, Workload
from sidecar.install.objects import Objects, convert, same_namespace
from sidecar.install.relay.profiles import GENERIC, ServerProfile, known_profiles
from sidecar.support.errors import ConfigError

SHELL = r"(\S*/)?(a|ba|da|z)?sh"

# Flags that show a program to be built on k8s.io/apiserver. Many others have --tls-* and --client-ca-file.
_LIBRARY_FLAG = re.compile(
    r"secure-port|cert-dir|etcd-servers|(requestheader|authentication|authorization|audit-(log|policy|webhook))-.*"
)
_ADAPTER_GROUPS = ("custom.metrics.k8s.io", "external.metrics.k8s.io")


@dataclass(frozen=True)
class Route:
    """How the aggregator reaches a workload. `target_port` is a number or a name; 0 if unknown."""

    api_service: ApiService
    service: Service
    target_port: int | str


@dataclass
class AggregatedServer:
    objects: Objects  # everything that it was found among
    workload: Workload
    index: int  # in the pod's containers
    routes: list[Route]
    namespace: str  # empty if nothing says which it is
    profile: ServerProfile | None  # for a server without trust flags

    def __post_init__(self) -> None:
        self.name = self.workload.metadata.name
        self.pod = self.workload.pod
        self.pod_metadata = self.workload.spec.template.metadata
        # The pod as it was given, to which the paths of edits and preconditions refer.
        self.template: Json = self.workload.document["spec"]["template"]
        self.container = self.pod.containers[self.index]
        self.path = "spec", "containers", self.index  # of the container, within the pod
        self.flags = self.container.flags
        # A server is recognised by its API groups alone. Names and images prove nothing.
        self.groups = {route.api_service.spec.group for route in self.routes}
        # The pod's ports that the APIServices lead to.
        ports = {c.port_number(route.target_port) for route in self.routes for c in self.pod.containers}
        self.routed_ports = ports - {0}

    @property
    def namespace_metadata(self) -> Metadata:
        """Empty unless its Namespace is among the objects."""
        found = self.objects.find("Namespace", self.namespace)
        return convert(found["metadata"], Metadata, "its Namespace") if found else Metadata()

    def __str__(self) -> str:
        return f"container {self.container.name} of {self.workload}"


def find_server(
    objects: Objects,
    workload_name: str | None = None,
    container_name: str | None = None,
    namespace: str = "",
    profile: ServerProfile | None = None,
) -> AggregatedServer:
    """`workload_name` is NAME or NAMESPACE/NAME. `namespace` also holds for objects that name none."""
    given_namespace, _, name = (workload_name or "").rpartition("/")
    namespace = given_namespace or namespace
    workload = _choose_workload(objects, name, namespace)
    routes = routes_to(objects, workload)
    references = (route.api_service.spec.service for route in routes)
    known = [workload.metadata.namespace, namespace, *(each.namespace for each in references if each)]
    profile = profile or _profile_of(workload, routes, container_name)
    # Metrics adapters share a library that has the flags, even where the manifests give none.
    is_adapter = any(route.api_service.spec.group in _ADAPTER_GROUPS for route in routes)
    by_port = bool(profile) or (is_adapter and len(workload.pod.containers) == 1)
    index = workload.pod.containers.index(_choose_container(workload, container_name, routes, by_port))
    return AggregatedServer(objects, workload, index, routes, next(filter(None, known), ""), profile)


def routes_to(objects: Objects, workload: Workload) -> list[Route]:
    labels = workload.spec.template.metadata.labels
    services = [
        service
        for service in objects.services
        if same_namespace(service.metadata.namespace, workload.metadata.namespace)
        and service.spec.selector.items() <= labels.items()
        # Sources that kustomize has yet to label have no selector.
        and (service.spec.selector or not labels)
    ]
    return [
        Route(api_service, service, _target_port(service, reference.port))
        for api_service in objects.api_services
        if (reference := api_service.spec.service)
        for service in services
        if service.metadata.name == reference.name
        and same_namespace(service.metadata.namespace, reference.namespace)
    ]


def _choose_workload(objects: Objects, name: str, namespace: str) -> Workload:
    candidates = [
        workload
        for workload in objects.workloads
        if name in ("", workload.metadata.name) and same_namespace(workload.metadata.namespace, namespace)
    ]
    if not candidates:
        wanted = (f" named {name}" if name else "") + (f" in namespace {namespace}" if namespace else "")
        raise ConfigError(f"found no Deployment, DaemonSet or StatefulSet{wanted}")
    candidates = (
        [workload for workload in candidates if routes_to(objects, workload)]
        or [workload for workload in candidates if any(map(_has_library_flags, workload.pod.containers))]
        or candidates
    )
    if len(candidates) > 1:
        names = (f"{w.metadata.namespace}/{w.metadata.name}".lstrip("/") for w in candidates)
        raise ConfigError(f"choose with --workload among: {', '.join(names)}")
    return candidates[0]


def tls_secret_mounts(pod: PodSpec, container: Container) -> list[Mount]:
    """The mounts of Secrets whose names or paths speak of certificates."""
    secrets = [mount for mount in container.volume_mounts if "secret" in pod.volume(mount.name)]
    return [mount for mount in secrets if re.search("tls|cert", f"{mount.name} {mount.mount_path}")]


def _profile_of(workload: Workload, routes: list[Route], container_name: str | None) -> ServerProfile | None:
    """None for a server that takes the flags of k8s.io/apiserver, or of which too little is known."""
    pod = workload.pod
    relayed = any(each.flags.last("api-relay-port") for each in pod.init_containers)
    if not relayed and any(map(_has_library_flags, pod.containers)):
        return None
    groups = {route.api_service.spec.group for route in routes}
    if known := next((profile for profile in known_profiles() if profile.group in groups), None):
        return known
    if not relayed and (container_name or not routes or any(map(_has_certificate_flags, pod.containers))):
        return None
    return GENERIC if relayed or any(tls_secret_mounts(pod, each) for each in pod.containers) else None


def _choose_container(workload: Workload, name: str | None, routes: list[Route], by_port: bool) -> Container:
    """The one with that name, or else the one that the routes lead to `by_port`, or whose flags show it."""
    containers, targets = workload.pod.containers, {route.target_port for route in routes}
    if name:
        if not (chosen := [each for each in containers if each.name == name]):
            raise ConfigError(f"{workload} has no container named {name}")
    elif by_port:
        declaring = [c for c in containers if any(targets & {p.name, p.container_port} for p in c.ports)]
        chosen = declaring or containers
    elif not (chosen := list(filter(_has_library_flags, containers))) and routes:
        chosen = list(filter(_has_certificate_flags, containers))
    if len(chosen) > 1 or (by_port and not chosen):
        raise ConfigError(f"choose with --container among: {', '.join(each.name for each in chosen)}")
    for container in chosen or containers:
        if any(re.fullmatch(SHELL, word) for word in container.command):
            raise ConfigError(
                f"container {container.name} of {workload} is started by a shell, which hides its flags; "
                "run the program itself in command and args"
            )
    if not chosen:
        raise ConfigError(
            f"no container of {workload} has a flag of k8s.io/apiserver, such as --secure-port, and it is no "
            "server that the relay has a profile for; if it takes --requestheader-client-ca-file, "
            "name it with --container, and otherwise describe it with --relay-profile"
        )
    return chosen[0]


def _has_library_flags(container: Container) -> bool:
    return any(_LIBRARY_FLAG.fullmatch(flag.name) for flag in container.flags)


def _has_certificate_flags(container: Container) -> bool:
    """Behind an APIService, this pair of names is evidence enough of k8s.io/apiserver."""
    return all(map(container.flags.last, ("tls-cert-file", "tls-private-key-file")))


def _target_port(service: Service, number: int) -> int | str:
    return next((port.target_port or number for port in service.spec.ports if port.port == number), 0)
