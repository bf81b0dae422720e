"""The questions that several topics ask of a cluster. None of them changes it."""

from collections.abc import Iterator
from dataclasses import replace

from sidecar.install.model import Json, NetworkPolicy, Pod
from sidecar.install.objects import convert
from sidecar.install.plan.edits import Edit, Merge, Put, edited
from sidecar.install.server import AggregatedServer
from sidecar.kube.client import ApiClient, ApiError

SOURCE = "the cluster"
PERMISSIONS = "ask for the permissions in manifests/check-role.yaml"


def list_all(client: ApiClient, path: str, **query: str) -> Iterator[Json]:
    """A page at a time, since a large cluster's nodes take hundreds of megabytes."""
    while True:
        page = client.get(path, limit="250", **query)
        yield from page["items"]
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def get_if_present(client: ApiClient, path: str, absent: tuple[int, ...] = (404,)) -> Json | None:
    try:
        found: Json = client.get(path)
    except ApiError as error:
        if error.code not in absent:
            raise
        return None
    return found


def get_if_visible(client: ApiClient, path: str) -> Json | None:
    return get_if_present(client, path, absent=(403, 404))


def with_network_policies(client: ApiClient, server: AggregatedServer) -> AggregatedServer:
    listed = list_all(client, f"/apis/networking.k8s.io/v1/namespaces/{server.namespace}/networkpolicies")
    policies = [convert(item, NetworkPolicy, SOURCE) for item in listed]
    return replace(server, objects=replace(server.objects, network_policies=policies))


def serving_pods(client: ApiClient, server: AggregatedServer) -> list[Pod]:
    """The pods behind the server's Service, without those that have ended or are ending."""
    listed = list_all(
        client,
        f"/api/v1/namespaces/{server.namespace}/pods",
        labelSelector=",".join(map("=".join, server.routes[0].service.spec.selector.items())),
        fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
    )
    pods = (convert(item, Pod, SOURCE) for item in listed)
    return [pod for pod in pods if not pod.metadata.deletion_timestamp]


def dry_run_pod(client: ApiClient, server: AggregatedServer, edits: list[Edit]) -> Json:
    """What kube-apiserver would make of the workload's next pod, with these edits."""
    spec = server.workload.document["spec"]
    claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
    as_controller_would: list[Edit] = [
        Put(("metadata", "name"), ""),
        Put(("metadata", "generateName"), f"{server.name}-"),
        Put(("metadata", "namespace"), server.namespace),
        Merge(("spec", "volumes"), [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in claims]),
    ]
    pod = edited(spec["template"], [*as_controller_would, *edits])
    created: Json = client.post(f"/api/v1/namespaces/{server.namespace}/pods", pod, dryRun="All")
    return created


def account_may(client: ApiClient, server: AggregatedServer, attributes: Json, groups: bool = True) -> bool:
    """Whether RBAC allows the pod's service account what a SubjectAccessReview's `attributes` describe."""
    spec = attributes | {"user": f"system:serviceaccount:{server.namespace}:{server.pod.account}"}
    if groups:
        accounts = "system:serviceaccounts"
        spec["groups"] = [accounts, f"{accounts}:{server.namespace}", "system:authenticated"]
    review = client.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return bool(review["status"]["allowed"])
