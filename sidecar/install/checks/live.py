"""An aggregated server as a live cluster has it, found from its APIService."""

import base64
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from sidecar.audit.event import SERVICE_ACCOUNT_PREFIX
from sidecar.install.command_line import Flags
from sidecar.install.forms import admission
from sidecar.install.model import (
    WORKLOAD_KINDS,
    ApiService,
    Container,
    Json,
    Mount,
    NetworkPolicy,
    Pod,
    ServiceReference,
    value_at,
)
from sidecar.install.objects import Objects, convert
from sidecar.install.plan.edits import Edit, Merge, Put, edited
from sidecar.install.plan.network_policy import Isolation
from sidecar.install.relay.server_config import config_source
from sidecar.install.server import AggregatedServer, find_server, routes_to
from sidecar.kube.client import ApiClient, ApiError
from sidecar.support.errors import ConfigError

_SOURCE = "the cluster"


@dataclass
class Installation:
    """A server with the sidecar or, before that is installed, without. No method changes the cluster.

    Under an `admission_policy`, which is a name, the server has the pod that kube-apiserver makes of it.
    """

    client: ApiClient
    server: AggregatedServer
    admission_policy: str = ""
    policy_lags: bool = False  # kube-apiserver has yet to follow a change to the policy, or its deletion

    def __post_init__(self) -> None:
        self.namespace, self.sidecar = self.server.namespace, self.server.pod.sidecar
        # The container whose certificate and trust the aggregator meets.
        self.public_container = self.sidecar or self.server.container
        self.public_flags = _filled_flags(self.public_container, self.server.pod_metadata.annotations)

    def get_if_visible(self, resource: str, name: str) -> Any:
        """An object in the server's namespace."""
        return get_if_visible(self.client, _path(self.namespace, resource, name))

    def other_mounters(self, mount: Mount) -> list[str]:
        """The names of the containers that share a volume with the public one."""
        others = (each for each in self.server.pod.all_containers if each != self.public_container)
        return [each.name for each in others if mount.name in (m.name for m in each.volume_mounts)]

    def isolation(self) -> dict[str, Isolation]:
        """By direction."""
        listed = list_all(
            self.client, f"/apis/networking.k8s.io/v1/namespaces/{self.namespace}/networkpolicies"
        )
        self.server.objects.network_policies = [convert(item, NetworkPolicy, _SOURCE) for item in listed]
        return {direction: Isolation(self.server, direction) for direction in ("ingress", "egress")}

    def serving_pods(self) -> list[Pod]:
        """The pods behind the server's Service, without those that have ended or are ending."""
        listed = list_all(
            self.client,
            _path(self.namespace, "pods"),
            labelSelector=",".join(map("=".join, self.server.routes[0].service.spec.selector.items())),
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
        )
        pods = (convert(item, Pod, _SOURCE) for item in listed)
        return [pod for pod in pods if not pod.metadata.deletion_timestamp]

    def dry_run_pod(self, edits: list[Edit]) -> Pod:
        """What kube-apiserver would make of the workload's next pod, with these edits."""
        spec = self.server.workload.document["spec"]
        claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
        as_controller_would = [
            Put(("metadata", "name"), ""),
            Put(("metadata", "generateName"), f"{self.server.name}-"),
            Put(("metadata", "namespace"), self.namespace),
            Merge(
                ("spec", "volumes"), [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in claims]
            ),
        ]
        pod = edited(spec["template"], [*as_controller_would, *edits])
        return convert(self.client.post(_path(self.namespace, "pods"), pod, dryRun="All"), Pod, _SOURCE)

    def account_may(self, attributes: Json, groups: bool = True) -> bool:
        """Whether RBAC allows the pod's account what a SubjectAccessReview's `attributes` describe."""
        spec = attributes | {"user": f"{SERVICE_ACCOUNT_PREFIX}{self.namespace}:{self.server.pod.account}"}
        if groups:
            accounts = "system:serviceaccounts"
            spec["groups"] = [accounts, f"{accounts}:{self.namespace}", "system:authenticated"]
        review = self.client.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])

    def read_file(self, path: str) -> bytes | None:
        """A file of the public container, from its ConfigMap or Secret. None if it comes from elsewhere."""
        secret = self.public_flags.last("tls-secret").rpartition("/")[2]
        if secret and path == self.public_flags.last("tls-cert-file"):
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
        keys = {item["path"]: item["key"] for item in source.get("items", [{"path": name, "key": name}])}
        if name not in keys:
            return None
        path = _path(self.namespace, f"{kind.lower()}s", source.get("secretName") or source["name"])
        text: str = value_at(get_if_present(self.client, path), ("data", keys[name])) or ""
        return base64.b64decode(text) if kind == "secret" else text.encode()


def _filled_flags(container: Container, annotations: dict[str, str]) -> Flags:
    """With the variables filled in whose values the pod shows."""
    fields = {f"metadata.annotations['{name}']": value for name, value in annotations.items()}
    known = {
        v.name: v.value or fields.get(value_at(v.value_from, ("fieldRef", "fieldPath")))
        for v in container.env
    }
    return Flags(
        replace(flag, value=re.sub(r"\$\((\w+)\)", lambda name: known.get(name[1]) or name[0], flag.value))
        for flag in container.flags
    )


def aggregated_apis(client: ApiClient) -> list[ApiService]:
    listed = list_all(client, "/apis/apiregistration.k8s.io/v1/apiservices")
    return [convert(item, ApiService, _SOURCE) for item in listed if item["spec"].get("service")]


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
    installation = Installation(client, server)
    config = server.profile and server.profile.config
    if config and (name := config_source(server, config.path)[0]):
        objects.add([installation.get_if_visible("configmaps", name)], _SOURCE)
    return installation if installation.sidecar else _under_admission(installation)


def _under_admission(plain: Installation) -> Installation:
    server, name = plain.server, admission.policy_name(plain.server)
    paths = [
        f"/apis/{admission.GROUP}/{v}/mutatingadmissionpolicies/{name}"
        for v in admission.API_VERSIONS.values()
    ]
    try:
        policy = next(filter(None, (get_if_present(plain.client, path) for path in paths)), None)
    except ApiError as error:
        if error.code != 403:
            raise
        return plain
    admitted = _admitted_pod(plain, has_policy=bool(policy))
    in_force = admitted.metadata.annotations.get(admission.REVISION) if admitted else None
    if not policy:
        return replace(plain, policy_lags=bool(in_force))
    if not (admitted and admitted.spec.sidecar):
        return replace(plain, admission_policy=name)
    spec = msgspec.structs.replace(server.workload.spec, template=admitted)
    server = replace(server, workload=msgspec.structs.replace(server.workload, spec=spec))
    lags = in_force != value_at(policy, ("metadata", "annotations", admission.REVISION))
    return Installation(plain.client, server, name, lags)


def _objects_around(client: ApiClient, service: ServiceReference, apis: list[ApiService]) -> Objects:
    namespace, objects = service.namespace, Objects(api_services=apis)
    objects.add([client.get(_path(namespace, "services", service.name))], _SOURCE)
    for kind in WORKLOAD_KINDS:
        listed = list_all(client, f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s")
        objects.add((item | {"kind": kind} for item in listed), _SOURCE)
    objects.workloads = [workload for workload in objects.workloads if routes_to(objects, workload)]
    if not objects.workloads:
        raise ConfigError(
            f"Service {namespace}/{service.name} selects no Deployment, DaemonSet or StatefulSet, "
            "so its server runs somewhere else"
        )
    # Its labels and annotations show Istio and OpenShift.
    objects.add([get_if_visible(client, f"/api/v1/namespaces/{namespace}")], _SOURCE)
    return objects


def _admitted_pod(installation: Installation, has_policy: bool) -> Pod | None:
    """The next pod if a dry run shows it, and otherwise the newest."""
    try:
        return installation.dry_run_pod([])
    except ApiError:
        running = installation.serving_pods() if has_policy else []
        pods = (pod for pod in running if len(pod.spec.containers) > installation.server.index)
        return max(pods, key=lambda pod: pod.metadata.creation_timestamp, default=None)


def list_all(client: ApiClient, path: str, **query: str) -> Iterator[Json]:
    """A page at a time, since a large cluster's nodes take hundreds of megabytes."""
    while True:
        page = client.get(path, limit="250", **query)
        yield from page["items"]
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def get_if_present(client: ApiClient, path: str, absent: tuple[int, ...] = (404,)) -> Any:
    try:
        return client.get(path)
    except ApiError as error:
        if error.code not in absent:
            raise
        return None


get_if_visible = partial(get_if_present, absent=(403, 404))


def _path(namespace: str, resource: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/{resource}/{quote(name, safe='')}".rstrip("/")
