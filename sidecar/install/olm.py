"""The objects that Operator Lifecycle Manager makes of a ClusterServiceVersion."""

from collections.abc import Iterator

import msgspec

from sidecar.install.model import Json, Metadata, Mount, Name, WorkloadSpec

KIND = "ClusterServiceVersion"

# OLM issues the serving certificate, and mounts it where k8s.io/apiserver looks by default.
_CERTIFICATE = Mount("apiservice-cert", "/apiserver.local.config/certificates")


class _Deployment(msgspec.Struct):
    name: Name
    spec: WorkloadSpec


class _Strategy(msgspec.Struct):
    deployments: list[_Deployment] = []


class _Install(msgspec.Struct):
    spec: _Strategy = msgspec.field(default_factory=_Strategy)


class _Api(msgspec.Struct, rename="camel"):
    group: str
    version: str
    deployment_name: str = ""
    container_port: int = 443


class _Apis(msgspec.Struct):
    owned: list[_Api] = []


class _Spec(msgspec.Struct):
    install: _Install = msgspec.field(default_factory=_Install)
    apiservicedefinitions: _Apis = msgspec.field(default_factory=_Apis)


class ClusterServiceVersion(msgspec.Struct):
    metadata: Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


def generated_objects(csv: ClusterServiceVersion) -> Iterator[Json]:
    """The Deployments that serve its APIs, with their Services and APIServices."""
    # An operator bundle says "placeholder", since it does not know where it will be installed.
    namespace = {} if csv.metadata.namespace in ("", "placeholder") else {"namespace": csv.metadata.namespace}
    for deployment in csv.spec.install.spec.deployments:
        apis = [api for api in csv.spec.apiservicedefinitions.owned if api.deployment_name == deployment.name]
        if not apis:
            continue
        service = {"name": f"{deployment.name.replace('.', '-')}-service", **namespace}
        _mount_certificate(deployment.spec, f"{service['name']}-cert")
        owners = [{"kind": KIND, "name": csv.metadata.name}]
        yield {
            "kind": "Deployment",
            "metadata": {"name": deployment.name, "ownerReferences": owners, **namespace},
            "spec": msgspec.to_builtins(deployment.spec),
        }
        ports = [{"port": api.container_port} for api in apis]
        selector = deployment.spec.selector.match_labels
        yield {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": service,
            "spec": {"selector": selector, "ports": ports},
        }
        for api in apis:
            reference = service | {"port": api.container_port}
            yield {
                "kind": "APIService",
                "metadata": {"name": f"{api.version}.{api.group}"},
                "spec": {"group": api.group, "version": api.version, "service": reference},
            }


def _mount_certificate(spec: WorkloadSpec, secret: str) -> None:
    pod = spec.template.spec
    pod.volumes = [volume for volume in pod.volumes if volume.get("name") != _CERTIFICATE.name]
    pod.volumes.append({"name": _CERTIFICATE.name, "secret": {"secretName": secret}})
    for container in pod.containers:
        others = [mount for mount in container.volume_mounts if mount.name != _CERTIFICATE.name]
        container.volume_mounts = [*others, _CERTIFICATE]
