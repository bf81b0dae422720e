"""The objects that Operator Lifecycle Manager makes of a ClusterServiceVersion."""

from collections.abc import Iterator

import msgspec

from sidecar.install.model import Json, Metadata, Name, WorkloadSpec, value_at

KIND = "ClusterServiceVersion"

# OLM issues the serving certificate, and mounts it where k8s.io/apiserver looks by default.
_CERTIFICATE = {"name": "apiservice-cert", "mountPath": "/apiserver.local.config/certificates"}


class _Deployment(msgspec.Struct):
    name: Name
    spec: Json  # all of it, since edits and preconditions also refer to fields that have no model

    def __post_init__(self) -> None:
        msgspec.convert(self.spec, WorkloadSpec)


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
        _mount_certificate(deployment.spec["template"]["spec"], f"{service['name']}-cert")
        owners = [{"kind": KIND, "name": csv.metadata.name}]
        yield {
            "kind": "Deployment",
            "metadata": {"name": deployment.name, "ownerReferences": owners, **namespace},
            "spec": deployment.spec,
        }
        ports = [{"port": api.container_port} for api in apis]
        selector = value_at(deployment.spec, ("selector", "matchLabels")) or {}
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


def _mount_certificate(pod: Json, secret: str) -> None:
    _put(pod, "volumes", {"name": _CERTIFICATE["name"], "secret": {"secretName": secret}})
    for container in pod["containers"]:
        _put(container, "volumeMounts", _CERTIFICATE)


def _put(holder: Json, key: str, item: Json) -> None:
    """At the end of that list, in place of any item with the same name."""
    holder[key] = [*(each for each in holder.get(key, []) if each.get("name") != item["name"]), item]
