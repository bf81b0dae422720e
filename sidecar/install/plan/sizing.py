"""The sidecar's requests and limits, and the time that its pod needs to end."""

from sidecar.install import layout
from sidecar.install.model import Container, Json, PodSpec
from sidecar.kube.package import kubernetes_module
from sidecar.support.errors import ConfigError

QOS_RESOURCES = ("cpu", "memory")


def resources(pod: PodSpec, guaranteed: bool, given: Json) -> Json:
    """`given` is from the operator's patch. Our requests follow its limits, unless it has requests."""

    def patched(kind: str, ours: Json) -> Json:
        return {name: value for name, value in (ours | (given.get(kind) or {})).items() if value is not None}

    disk = {"ephemeral-storage": layout.DISK}
    limits = {"cpu": "500m" if guaranteed else "1", "memory": "512Mi"} | (disk if limits_disk(pod) else {})
    limits = patched("limits", limits)
    requests = {"cpu": "50m", "memory": "128Mi"} | disk
    for name in requests.keys() & limits.keys():
        requests[name] = limits[name] if guaranteed else min(requests[name], limits[name], key=amount)
    return {"requests": patched("requests", requests), "limits": limits}


def grace_seconds(pod: PodSpec) -> int:
    """The containers stop one after another, and share one grace period."""
    server = max(pod.termination_grace_period_seconds, layout.SERVER_STOP_SECONDS)
    return server + layout.FLUSH_SECONDS + layout.SHIPPER_SECONDS


def shutdown_timeout(pod: PodSpec, delays_next_pod: bool) -> str:
    """How long the sidecar may try to deliver its events once the server has stopped.

    Most servers stop at once, and their share of the grace period lets events wait for a collector that is
    moving. But the API comes first, so the wait is short if it keeps the next pod from starting.
    """
    return f"{layout.FLUSH_SECONDS if delays_next_pod else grace_seconds(pod) - layout.SHIPPER_SECONDS}s"


def is_guaranteed(containers: list[Container]) -> bool:
    """Whether a pod of these containers has the QoS class Guaranteed, which one more could take away."""
    return all(_requests_its_limit(c, resource) for c in containers for resource in QOS_RESOURCES)


def limits_disk(pod: PodSpec) -> bool:
    """If any container has a limit, the kubelet evicts a pod whose emptyDirs outgrow their sum."""
    return any("ephemeral-storage" in c.resources.limits for c in pod.all_containers)


def amount(quantity: str | float) -> float:
    """A quantity such as 500m or 1Gi, as a number."""
    try:
        return float(kubernetes_module("utils.quantity").parse_quantity(quantity))
    except (ValueError, ArithmeticError):
        raise ConfigError(f"{quantity!r} is not a quantity such as 500m or 1Gi") from None


def _requests_its_limit(container: Container, resource: str) -> bool:
    limit = container.resources.limits.get(resource, 0)
    request = container.resources.requests.get(resource, limit)
    return bool(limit) and (request == limit or amount(request) == amount(limit))
