"""A plan as a MutatingAdmissionPolicy, with which kube-apiserver patches each new pod of the server."""

import hashlib
from dataclasses import replace

import msgspec

from sidecar.install import layout
from sidecar.install.forms import cel
from sidecar.install.forms.files import config_map_generators, generated
from sidecar.install.model import Json, value_at
from sidecar.install.plan import mesh
from sidecar.install.plan.edits import Put
from sidecar.install.plan.planner import Plan
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

GROUP = "admissionregistration.k8s.io"
API_VERSIONS = {(1, 36): "v1", (1, 34): "v1beta1", (1, 32): "v1alpha1"}  # by the first release that has it
REVISION = "audit-sidecar/admission-revision"  # on the policy and its pods, so that `check` sees it in force


def policy_name(server: AggregatedServer) -> str:
    return f"{layout.SIDECAR}.{server.namespace}.{server.name}"


def api_version(release: tuple[int, int]) -> str:
    for first, version in API_VERSIONS.items():
        if release >= first:
            return f"{GROUP}/{version}"
    raise ConfigError("MutatingAdmissionPolicy needs Kubernetes 1.32 or later; use another --format")


def files(plan: Plan, release: tuple[int, int]) -> dict[str, str]:
    server = plan.server
    if not server.namespace:
        raise ConfigError(f"{server.workload} names no namespace; give --namespace")
    if others := plan.handover.object_edits:
        raise ConfigError(
            f"{server} needs a change to {others[0].kind} {others[0].name}, which a policy for pods cannot "
            "make; use another --format, or first give the port a name and make that the Service's "
            "targetPort, as docs/relay.md shows"
        )
    metadata = msgspec.structs.replace(server.workload.metadata, namespace=server.namespace)
    workload = msgspec.structs.replace(server.workload, metadata=metadata)
    plan = replace(plan, server=replace(server, workload=workload))

    revision = hashlib.sha256(msgspec.json.encode(_policy(plan))).hexdigest()[:16]
    plan = replace(plan, edits=[*plan.edits, Put(("metadata", "annotations", REVISION), revision)])
    version, name = api_version(release), policy_name(server)
    policy = {
        "apiVersion": version,
        "kind": "MutatingAdmissionPolicy",
        "metadata": {"name": name, "annotations": {REVISION: revision}},
        "spec": _policy(plan),
    }
    binding = {
        "apiVersion": version,
        "kind": "MutatingAdmissionPolicyBinding",
        "metadata": {"name": name},
        "spec": {"policyName": name},
    }
    parts = {
        "admission.yaml": (
            "Adds the sidecar to each new pod of the server. A pod that fails a condition starts without it.",
            [policy, binding],
        ),
        "resources.yaml": ("What else the sidecar needs.", plan.new_objects(standalone=True)),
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
