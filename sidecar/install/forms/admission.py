"""A plan as a MutatingAdmissionPolicy, with which kube-apiserver patches each new pod of the server."""

import hashlib
from pathlib import Path

import msgspec

from sidecar.install import layout
from sidecar.install.forms import cel
from sidecar.install.forms.files import config_map_generators, generated, new_objects, write_folder
from sidecar.install.model import Json, new_object, value_at
from sidecar.install.plan import mesh
from sidecar.install.plan.edits import Put
from sidecar.install.plan.plan import Plan
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

GROUP = "admissionregistration.k8s.io"
API_VERSIONS = {(1, 36): "v1", (1, 34): "v1beta1", (1, 32): "v1alpha1"}  # by the first release that has it
REVISION = "audit-sidecar/admission-revision"  # on the policy and its pods, so that `check` sees it in force


def policy_name(server: AggregatedServer) -> str:
    return f"{layout.SIDECAR}.{server.namespace}.{server.name}"


def write(plan: Plan, folder: Path) -> list[str]:
    server = plan.server
    api = server.routes[0].api_service.metadata.name if server.routes else "APISERVICE"
    next_step = (
        f"Run `kubectl apply -k {folder}`, `audit-sidecar check --wait=5m {api}`, and then "
        f"`kubectl -n {server.namespace} rollout restart {server.workload.kind.lower()}/{server.name}`."
    )
    return write_folder(plan, folder, _files(plan), next_step)


def _files(plan: Plan) -> dict[str, str]:
    server = plan.server
    if not server.namespace:
        raise ConfigError(f"{server.workload} names no namespace; give --namespace")
    if services := list(plan.service_edits):
        raise ConfigError(
            f"{server} needs a change to Service {services[0]}, which a policy for pods cannot "
            "make; use another --format, or first give the port a name and make that the Service's "
            "targetPort, as docs/relay.md shows"
        )
    revision = hashlib.sha256(msgspec.json.encode(_policy(plan))).hexdigest()[:16]
    edits = [*plan.edits, Put(("metadata", "annotations", REVISION), revision)]
    plan = msgspec.structs.replace(plan, namespace=server.namespace, edits=edits)
    versions = [each for first, each in API_VERSIONS.items() if plan.choices.kubernetes_version >= first]
    if not versions:
        raise ConfigError("MutatingAdmissionPolicy needs Kubernetes 1.32 or later; use another --format")
    version, name = f"{GROUP}/{versions[0]}", policy_name(server)
    policy = new_object(version, "MutatingAdmissionPolicy", name, spec=_policy(plan))
    policy["metadata"]["annotations"] = {REVISION: revision}
    binding = new_object(version, "MutatingAdmissionPolicyBinding", name, spec={"policyName": name})
    parts = {
        "admission.yaml": (
            "Adds the sidecar to each new pod of the server. A pod that fails a condition starts without it.",
            [policy, binding],
        ),
        "resources.yaml": ("What else the sidecar needs.", new_objects(plan, standalone=True)),
        "collector.yaml": ("The collector, which other servers may send to as well.", plan.collector),
    }
    written = {file: generated(comment, *objects) for file, (comment, objects) in parts.items() if objects}
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(written),
        "configMapGenerator": config_map_generators(plan, server.namespace),
    }
    comment = (
        f"Puts audit-sidecar in front of {server}.\nTo remove it, delete admission.yaml's objects alone."
    )
    return {"kustomization.yaml": generated(comment, kustomization), **written}


def _policy(plan: Plan) -> Json:
    conditions = (f"// Fails if {each.complaint!r}.\n{cel.condition(each)}" for each in plan.preconditions)
    return {
        # The API comes first: an error in here must not keep the server's pod from being created.
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "namespaceSelector": _namespace_selector(plan.server),
            "objectSelector": _pod_selector(plan.server),
        },
        "matchConditions": [
            {"name": "is-the-server", "expression": _identity(plan.server)},
            {"name": "fits-the-plan", "expression": " &&\n".join(conditions)},
        ],
        "mutations": [
            {"patchType": "JSONPatch", "jsonPatch": {"expression": cel.json_patch(plan.edits, plan.sizes)}}
        ],
    }


def _identity(server: AggregatedServer) -> str:
    """The objects that the policy names, where kustomize would follow a new name by itself."""
    sources = [
        value_at(each, ("configMapRef", "name")) or value_at(each, ("secretRef", "name"))
        for each in server.container.env_from
    ]
    return (
        f"object.spec.?serviceAccountName.orValue('default') == {cel.literal(server.pod.account)} &&\n"
        f"{cel.field((*server.path, 'envFrom'))}.orValue([])"
        f".map(s, s.?configMapRef.or(s.?secretRef).value().name) == {cel.literal(sources)}"
    )


def _namespace_selector(server: AggregatedServer) -> Json:
    selector: Json = {"matchLabels": {"kubernetes.io/metadata.name": server.namespace}}
    if not mesh.exemption(server):
        selector["matchExpressions"] = [
            {"key": mesh.NAMESPACE_INJECTION, "operator": "NotIn", "values": ["enabled"]},
            {"key": mesh.REVISION, "operator": "DoesNotExist"},
        ]
    return selector


def _pod_selector(server: AggregatedServer) -> Json:
    """The workload's selector, which cannot change, where the labels of its pods often hold a version."""
    selector: Json = msgspec.to_builtins(server.workload.spec.selector)
    if not selector:
        raise ConfigError(
            f"{server.workload} has no selector to know its pods by; give the rendered manifests"
        )
    return selector
