"""What the sidecar needs of a cluster, whether or not it is installed yet."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from sidecar.authn import configmap
from sidecar.install.checks.findings import Finding, failed, ok, unknown, warning
from sidecar.install.checks.live import Installation, get_if_present, list_all
from sidecar.install.model import Json
from sidecar.kube.client import ApiError
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import parse_authorities

_NATIVE_SIDECARS = (1, 29)  # when the SidecarContainers gate came to be on by default
_NEVER_RESTART = {(1, 35, patch) for patch in range(4)}
_CONFIGMAP = f"kube-system/{configmap.NAME}"


def version(installation: Installation) -> Iterator[Finding]:
    name = installation.client.get("/version")["gitVersion"]
    if release_of(name) >= _NATIVE_SIDECARS:
        yield ok(f"Kubernetes {name} runs native sidecars")
    else:
        yield failed(f"Kubernetes {name} does not run native sidecars", "upgrade to 1.29 or later")


def nodes(installation: Installation) -> Iterator[Finding]:
    listed = list_all(installation.client, "/api/v1/nodes")
    versions = {node["metadata"]["name"]: node["status"]["nodeInfo"]["kubeletVersion"] for node in listed}
    old = [name for name, kubelet in versions.items() if kubelet and release_of(kubelet) < _NATIVE_SIDECARS]
    if old:
        yield warning(
            f"{len(old)} of {len(versions)} kubelets, such as {old[0]}'s, are too old for native sidecars",
            "upgrade them to 1.29 or later, or keep the server off them",
        )
    faulty = [name for name, kubelet in versions.items() if release_of(kubelet) in _NEVER_RESTART]
    if faulty:
        yield warning(
            f"{len(faulty)} of {len(versions)} kubelets, such as {faulty[0]}'s, are 1.35.0 to 1.35.3, which "
            "never restart a crashed server beside a sidecar (kubernetes/kubernetes#137885)",
            "upgrade them to 1.35.4 or later",
        )
    if not (old or faulty):
        yield ok(f"none of {len(versions)} kubelets is older than 1.29, or has a known fault with sidecars")


def trust(installation: Installation) -> Iterator[Finding]:
    flags = installation.public_flags
    if path := flags.last("requestheader-client-ca-file"):
        yield ok(f"the aggregator is recognised by the CA in {path}")
        return
    if flags.is_on("authentication-skip-lookup"):
        yield failed(
            "with --authentication-skip-lookup and no CA file, the aggregator is not believed",
            "give --requestheader-client-ca-file",
        )
        return
    remedy = "start kube-apiserver with a current --requestheader-client-ca-file"
    found = get_if_present(installation.client, f"/api/v1/namespaces/kube-system/configmaps/{configmap.NAME}")
    data, key = (found or {}).get("data", {}), "requestheader-client-ca-file"
    try:
        authorities = parse_authorities(data.get(key, "").encode(), f"{_CONFIGMAP}: {key}")
    except ConfigError as error:
        yield failed(str(error), remedy)
        return
    if all(authority.not_valid_after_utc < datetime.now(UTC) for authority in authorities):
        yield failed(f"every requestheader CA in {_CONFIGMAP} has expired", remedy)
    elif data.get("requestheader-allowed-names", "") in ("", "[]", "null"):
        yield warning(
            f"{_CONFIGMAP} lets any certificate from the requestheader CA speak for users",
            "start kube-apiserver with --requestheader-allowed-names",
        )
    else:
        yield ok(f"{_CONFIGMAP} names the aggregator and its CA")


def permissions(installation: Installation) -> Iterator[Finding]:
    flags, namespace = installation.public_flags, installation.namespace
    if path := flags.last("authentication-kubeconfig"):
        yield unknown(
            f"the sidecar calls the cluster as the user in {path}",
            f"see that this user may create TokenReviews and watch {_CONFIGMAP}",
        )
        return
    subject = f"ServiceAccount {namespace}/{installation.server.pod.account}"

    def finding(action: str, role: str, verbs: Sequence[str] = ("list", "watch"), **where: str) -> Finding:
        if all(installation.account_may({"resourceAttributes": {"verb": verb, **where}}) for verb in verbs):
            return ok(f"{subject} may {action}")
        return failed(f"{subject} may not {action}", f"bind it to {role}")

    has_both_files = flags.last("requestheader-client-ca-file") and flags.last("client-ca-file")
    if not (has_both_files or flags.is_on("authentication-skip-lookup")):
        role = f"the Role {configmap.NAME}-reader in kube-system"
        yield finding(
            f"watch {_CONFIGMAP}", role, resource="configmaps", namespace="kube-system", name=configmap.NAME
        )
    if secret := flags.last("tls-secret").rpartition("/")[2]:
        role = "a Role that may list and watch it"
        yield finding(f"watch Secret {secret}", role, resource="secrets", namespace=namespace, name=secret)
    role = "the ClusterRole system:auth-delegator"
    yield finding("review tokens", role, ["create"], group="authentication.k8s.io", resource="tokenreviews")


def availability(installation: Installation) -> Iterator[Finding]:
    for route in installation.server.routes:
        name, spec = route.api_service.metadata.name, route.api_service.spec
        conditions = route.api_service.status.get("conditions", [])
        available: Json = next((c for c in conditions if c["type"] == "Available"), {})
        if available.get("status") != "True":
            reason = available.get("message", "it has no status yet")
            yield failed(f"APIService {name} is not Available: {reason}", "read the logs of the server's pod")
            continue
        # Before 1.36 the aggregator's probe does not verify the certificate, so Available is not enough.
        path = f"/apis/{spec.group}/{spec.version}"
        try:
            installation.client.get(path)
        except ApiError as error:
            yield failed(
                f"APIService {name} is Available, but {error}", f"`kubectl get --raw {path}` says why"
            )
        else:
            yield ok(f"APIService {name} is Available and answers through the aggregator")


def release_of(git_version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", git_version)[:3]))
