"""An aggregated server as a live cluster has it, found from its APIService."""

import base64
import posixpath
import re
from dataclasses import dataclass, replace
from urllib.parse import quote

import msgspec

from sidecar.install.checks import cluster
from sidecar.install.command_line import Flag, last, parse_flags
from sidecar.install.forms import admission
from sidecar.install.model import WORKLOAD_KINDS, ApiService, Container, Json, Pod, ServiceReference, value_at
from sidecar.install.objects import Objects, convert
from sidecar.install.plan.container import find_sidecar
from sidecar.install.relay.server_config import config_source
from sidecar.install.server import AggregatedServer, find_server, routes_to
from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.errors import ConfigError


@dataclass(frozen=True)
class Installation:
    """A server with the sidecar or, before that is installed, without.

    Under an `admission_policy`, which is a name, the server has the pod that kube-apiserver makes of it.
    """

    client: ApiClient
    server: AggregatedServer
    admission_policy: str = ""
    policy_lags: bool = False  # kube-apiserver has yet to follow a change to the policy, or its deletion

    @property
    def namespace(self) -> str:
        return self.server.namespace

    @property
    def sidecar(self) -> Container | None:
        return find_sidecar(self.server.pod)

    @property
    def public_container(self) -> Container:
        """The one whose certificate and trust the aggregator meets."""
        return self.sidecar or self.server.container

    @property
    def public_flags(self) -> list[Flag]:
        """With the variables filled in whose values the pod shows."""
        annotations = self.server.pod_metadata.annotations
        fields = {f"metadata.annotations['{name}']": value for name, value in annotations.items()}
        known = {
            variable.name: variable.value
            or fields.get(value_at(variable.value_from, ("fieldRef", "fieldPath")))
            for variable in self.public_container.env
        }
        return [
            replace(
                flag, value=re.sub(r"\$\((\w+)\)", lambda name: known.get(name[1]) or name[0], flag.value)
            )
            for flag in parse_flags(self.public_container)
        ]

    def read_file(self, path: str) -> bytes | None:
        """A file of the public container, from its ConfigMap or Secret. None if it comes from elsewhere."""
        secret = last(self.public_flags, "tls-secret").rpartition("/")[2]
        if secret and path == last(self.public_flags, "tls-cert-file"):
            if content := self._read_key("secret", {"name": secret}, posixpath.basename(path)):
                return content
            raise FileNotFoundError(f"Secret {secret} does not supply {path}")
        if not (mount := self.public_container.mount_of(path)):
            return None
        name = mount.path_in_volume(path)
        volume = self.server.pod.volume(mount.name)
        sources = volume.get("projected", {}).get("sources", [volume])
        contents = [
            self._read_key(kind, source[kind], name)
            for source in sources
            for kind in ("configMap", "secret")
            if kind in source
        ]
        if contents and not any(contents):
            raise FileNotFoundError(f"volume {mount.name} does not supply {path}")
        return next(filter(None, contents), None)

    def _read_key(self, kind: str, source: Json, name: str) -> bytes | None:
        keys = (
            [item["key"] for item in source["items"] if item["path"] == name] if "items" in source else [name]
        )
        if not keys:
            return None
        holder = quote(source.get("secretName") or source["name"], safe="")
        path = f"/api/v1/namespaces/{self.namespace}/{kind.lower()}s/{holder}"
        text: str = (cluster.get_if_present(self.client, path) or {}).get("data", {}).get(keys[0], "")
        return base64.b64decode(text) if kind == "secret" else text.encode()


def aggregated_apis(client: ApiClient) -> list[ApiService]:
    listed = cluster.list_all(client, "/apis/apiregistration.k8s.io/v1/apiservices")
    return [convert(item, ApiService, cluster.SOURCE) for item in listed if item["spec"].get("service")]


def find_installation(
    client: ApiClient, name: str | None, workload_name: str | None, container_name: str | None
) -> Installation:
    apis = aggregated_apis(client)
    references = {api.spec.service for api in apis if name in (None, api.metadata.name)}
    if len(references) != 1 or not (reference := references.pop()):
        wanted = f"no aggregated APIService is named {name}" if name else "name an APIService, or give --all"
        names = ", ".join(api.metadata.name for api in apis)
        raise ConfigError(f"{wanted}; the cluster has {names or 'none that leads to a Service'}")
    return installation_behind(client, reference, apis, workload_name, container_name)


def installation_behind(
    client: ApiClient,
    service: ServiceReference,
    apis: list[ApiService],
    workload_name: str | None = None,
    container_name: str | None = None,
) -> Installation:
    objects = _objects_around(client, service, apis)
    server = find_server(objects, workload_name, container_name)
    if server.profile and server.profile.config:
        name = quote(config_source(server, server.profile.config.path)[0], safe="")
        path = f"/api/v1/namespaces/{service.namespace}/configmaps/{name}"
        objects.add([cluster.get_if_visible(client, path)] if name else [], cluster.SOURCE)
    return Installation(client, server) if find_sidecar(server.pod) else _under_admission(client, server)


def _under_admission(client: ApiClient, server: AggregatedServer) -> Installation:
    name = admission.policy_name(server)
    paths = [
        f"/apis/{admission.GROUP}/{v}/mutatingadmissionpolicies/{name}"
        for v in admission.API_VERSIONS.values()
    ]
    try:
        policy = next(filter(None, (cluster.get_if_present(client, path) for path in paths)), None)
    except ApiError as error:
        if error.code != 403:
            raise
        return Installation(client, server)
    admitted = _admitted_pod(client, server, has_policy=bool(policy))
    in_force = admitted.metadata.annotations.get(admission.REVISION) if admitted else None
    if not policy:
        return Installation(client, server, policy_lags=bool(in_force))
    if not (admitted and find_sidecar(admitted.spec)):
        return Installation(client, server, name)
    spec = msgspec.structs.replace(server.workload.spec, template=admitted)
    server = replace(server, workload=msgspec.structs.replace(server.workload, spec=spec))
    return Installation(
        client, server, name, in_force != value_at(policy, ("metadata", "annotations", admission.REVISION))
    )


def _objects_around(client: ApiClient, service: ServiceReference, apis: list[ApiService]) -> Objects:
    namespace, objects = service.namespace, Objects(api_services=apis)
    objects.add([client.get(f"/api/v1/namespaces/{namespace}/services/{service.name}")], cluster.SOURCE)
    for kind in WORKLOAD_KINDS:
        listed = cluster.list_all(client, f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s")
        objects.add((item | {"kind": kind} for item in listed), cluster.SOURCE)
    objects.workloads = [workload for workload in objects.workloads if routes_to(objects, workload)]
    if not objects.workloads:
        raise ConfigError(
            f"Service {namespace}/{service.name} selects no Deployment, DaemonSet or StatefulSet, "
            "so its server runs somewhere else"
        )
    # Its labels and annotations show Istio and OpenShift.
    objects.add([cluster.get_if_visible(client, f"/api/v1/namespaces/{namespace}")], cluster.SOURCE)
    return objects


def _admitted_pod(client: ApiClient, server: AggregatedServer, has_policy: bool) -> Pod | None:
    """The next pod if a dry run shows it, and otherwise the newest."""
    try:
        return convert(cluster.dry_run_pod(client, server, []), Pod, cluster.SOURCE)
    except ApiError:
        running = cluster.serving_pods(client, server) if has_policy else []
        pods = (pod for pod in running if len(pod.spec.containers) > server.index)
        return max(pods, key=lambda pod: pod.metadata.creation_timestamp, default=None)
