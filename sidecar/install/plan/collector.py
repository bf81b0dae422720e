"""The collector's objects, for `overlay --with-collector`. They are those of kustomize/collector."""

from importlib import resources

from sidecar.config.parsing import read_documents
from sidecar.install import layout
from sidecar.install.model import Json, value_at
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.edits import Put, edited

FILES = resources.files("sidecar.install") / "templates" / "collector"  # a symbolic link

_HOME = layout.COLLECTOR.partition("/")[0]
_POD = ("spec", "template", "spec")

# Other servers send to it, so removing the sidecar that it came with must leave it.
_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def collector_objects(choices: Choices) -> list[Json]:
    namespace = choices.collector.partition("/")[0]
    [kustomization] = _read("kustomization.yaml")
    objects = [each for name in kustomization["resources"] for each in _read(name)]
    if namespace != _HOME:
        objects.insert(0, _critical_pods_quota(namespace))
    return [edited(each, _edits(each, namespace, choices)) for each in objects]


def _read(name: str) -> list[Json]:
    return list(read_documents((FILES / name).read_bytes(), name))


def _edits(document: Json, namespace: str, choices: Choices) -> list[Put]:
    pull_secrets = value_at(choices.patch, ("spec", "imagePullSecrets"))  # since it runs the same image
    holders = [("metadata",), *(("subjects", i) for i in range(len(document.get("subjects", []))))]
    containers = range(len(value_at(document, (*_POD, "containers")) or []))
    return [
        *(Put(("metadata", "annotations", name), value) for name, value in _KEEP.items()),
        *(Put((*p, "namespace"), namespace) for p in holders if value_at(document, (*p, "namespace"))),
        *(Put((*_POD, "containers", index, "image"), choices.image) for index in containers),
        *([Put((*_POD, "imagePullSecrets"), pull_secrets)] if containers and pull_secrets else []),
    ]


def _critical_pods_quota(namespace: str) -> Json:
    """Outside kube-system, GKE admits pods of the collector's priority only under a quota that names it."""
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "audit-collector", "namespace": namespace},
        # High, so that it never holds back other critical pods in the namespace.
        "spec": {"hard": {"pods": "10k"}, "scopeSelector": {"matchExpressions": [scope]}},
    }
