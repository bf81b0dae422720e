"""Kubernetes objects, read from files or a cluster and sorted by kind."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from sidecar.config.parsing import convert_config, read_documents
from sidecar.install import olm
from sidecar.install.model import WORKLOAD_KINDS, ApiService, Json, NetworkPolicy, Service, Workload
from sidecar.support.errors import ConfigError

T = TypeVar("T")

_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


@dataclass
class Objects:
    """`documents` holds every object as it was given. The other lists hold typed views of some."""

    documents: list[Json] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    api_services: list[ApiService] = field(default_factory=list)
    network_policies: list[NetworkPolicy] = field(default_factory=list)

    def add(self, documents: Iterable[Any], source: str) -> None:
        for document in _flatten(documents, source):
            self.documents.append(document)
            self._sort(document, source)

    def find(self, kind: str, name: str, namespace: str = "") -> Json | None:
        """One of `documents`."""
        return next((each for each in self.documents if is_named(each, kind, name, namespace)), None)

    def _sort(self, document: Json, source: str) -> None:
        kind, version = document.get("kind"), document.get("apiVersion", "apps/v1")
        if kind in WORKLOAD_KINDS and version == "apps/v1":
            self.workloads.append(convert(document | {"document": document}, Workload, source))
        elif (kind, version) == ("Service", "v1"):
            self.services.append(convert(document, Service, source))
        elif kind == "APIService":
            self.api_services.append(convert(document, ApiService, source))
        elif (kind, version) == ("NetworkPolicy", "networking.k8s.io/v1"):
            self.network_policies.append(convert(document, NetworkPolicy, source))
        elif kind == olm.KIND:
            for generated in olm.generated_objects(convert(document, olm.ClusterServiceVersion, source)):
                self._sort(generated, source)


def read_objects(paths: Sequence[str]) -> Objects:
    """From files, the manifests directly inside folders, and `-` for standard input."""
    objects = Objects()
    for source, data in _contents(paths):
        objects.add(read_documents(data, source), source)
    return objects


def convert(document: Json, model: type[T], source: str) -> T:
    document = _without_nulls(document)
    what = str(document.get("kind", model.__name__))
    if isinstance(metadata := document.get("metadata"), dict) and "name" in metadata:
        what += f" {metadata['name']!r}"
    return convert_config(document, f"{source}: {what}", model)


def is_named(document: Json, kind: str, name: str, namespace: str) -> bool:
    metadata = document.get("metadata")
    return (
        isinstance(metadata, dict)
        and (document.get("kind"), metadata.get("name")) == (kind, name)
        and same_namespace(metadata.get("namespace", ""), namespace)
    )


def same_namespace(one: str, other: str) -> bool:
    """Whether two objects may be in one namespace. A manifest without one gets it when it is applied."""
    return one == other or not one or not other


def _contents(paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for path in map(Path, paths):
        if str(path) == "-":
            yield "standard input", sys.stdin.buffer.read()
        elif not path.is_dir():
            yield str(path), path.read_bytes()
        elif any((path / name).exists() for name in _KUSTOMIZATIONS):
            raise ConfigError(f"{path} is a kustomization: pipe in the output of `kubectl kustomize {path}`")
        else:
            files = sorted(file for file in path.iterdir() if file.suffix in (".yaml", ".yml", ".json"))
            yield from ((str(file), file.read_bytes()) for file in files)


def _flatten(documents: Iterable[Any], source: str) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _flatten(document["items"], source)
        elif isinstance(document, dict):
            yield document
        elif document is not None:
            raise ConfigError(f"{source}: holds a document that is not a Kubernetes object")


def _without_nulls(value: Any) -> Any:
    """To Kubernetes a null is an absent field, and Helm charts leave many."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
