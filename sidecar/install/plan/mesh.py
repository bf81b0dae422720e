"""Whether Istio would keep the pod from starting.

Its proxy, as an ordinary container, starts only after our startup probe has passed. That probe and the
sidecar's calls to kube-apiserver go through the proxy, so each waits for the other.
"""

from collections.abc import Iterator

from sidecar.install.plan.preconditions import EACH, Matches, Precondition, lacks
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

INJECT, REVISION, NATIVE = "sidecar.istio.io/inject", "istio.io/rev", "sidecar.istio.io/nativeSidecar"
NAMESPACE_INJECTION = "istio-injection"


def exemption(server: AggregatedServer) -> tuple[str, str] | None:
    """The label or annotation, and its value, that makes the pod safe in any namespace."""
    marks = _marks(server)
    return next(
        ((key, safe) for key, safe in [(INJECT, "false"), (NATIVE, "true")] if marks.get(key) == safe), None
    )


def refuse_deadlock(server: AggregatedServer) -> None:
    marks = _marks(server)
    namespace = server.namespace_metadata.labels
    injection = namespace.get(NAMESPACE_INJECTION)
    asked = (
        injection == "enabled" or REVISION in namespace or REVISION in marks or marks.get(INJECT) == "true"
    )
    injected = asked and injection != "disabled" and not exemption(server)
    if injected or "istio-proxy" in (container.name for container in server.pod.containers):
        raise ConfigError(
            f"{server.workload} is in an Istio mesh, whose proxy and the sidecar would wait for each other; "
            f'annotate its pods with {NATIVE}: "true" (Istio 1.24 or later), or label them {INJECT}: "false"'
        )


def preconditions(server: AggregatedServer) -> Iterator[Precondition]:
    complaint, marks = "the pod is in an Istio mesh", ("metadata", ("labels", "annotations"))
    yield lacks(complaint, ("spec", "containers", EACH, "name"), "istio-proxy")
    if safe := exemption(server):
        yield Matches(complaint, (*marks, safe[0]), safe[1])
    else:
        yield lacks(complaint, (*marks, INJECT), "true")
        yield lacks(complaint, (*marks, REVISION))


def _marks(server: AggregatedServer) -> dict[str, str]:
    """The pod's labels and annotations, since Istio reads both."""
    metadata = server.pod_metadata
    return metadata.annotations | metadata.labels
