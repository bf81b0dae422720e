"""Whether anything gets past a sidecar whose server believes it through the API relay."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote

from sidecar.install import network_policy
from sidecar.install.checks import cluster
from sidecar.install.checks.findings import Finding, failed, warning
from sidecar.install.checks.live import Installation
from sidecar.install.command_line import last
from sidecar.install.edits import value_at
from sidecar.install.inheritance import variable_value
from sidecar.install.relay.handover import ACCOUNT_MOUNT, LISTENER_ANNOTATION, relay_variables
from sidecar.install.relay.server_config import COPIED_FROM, digest


def relay_gaps(installation: Installation, inner_port: str, rewrite: str) -> Iterator[Finding]:
    """What `relay.handover` did and has been undone, and the ways around that it could not close."""
    server = installation.server
    for name, wanted in relay_variables(last(installation.public_flags, "api-relay-port")).items():
        if variable_value(server, name) != wanted:
            yield failed(f"the server's {name} is not {wanted}, so it does not use the relay", rewrite)
    if ACCOUNT_MOUNT not in server.container.volume_mounts:
        yield failed("the server's ca.crt lacks the pod's CA, so it cannot use the relay", rewrite)
    yield from _stale_copy(installation, rewrite)
    if not (server.profile and server.profile.callers == "front-proxy") and inner_port.isdecimal():
        yield _way_around(installation, int(inner_port))


def _stale_copy(installation: Installation, rewrite: str) -> Iterator[Finding]:
    origin = installation.server.workload.spec.template.metadata.annotations.get(COPIED_FROM, "").split("/")
    if len(origin) == 3:
        name, key, copied = origin
        path = f"/api/v1/namespaces/{installation.namespace}/configmaps/{quote(name, safe='')}"
        text = value_at(cluster.get_if_visible(installation.client, path), ("data", key))
        if text is not None and digest(text) != copied:
            yield warning(f"ConfigMap {name} has changed since the server's copy of it was made", rewrite)


def _way_around(installation: Installation, port: int) -> Finding:
    server = installation.server
    if server.pod.host_network:
        return warning(
            f"a way around remains: the server answers on the node's port {port}, unaudited",
            "close that port to the network in the node's firewall",
        )
    if server.workload.spec.template.metadata.annotations.get(LISTENER_ANNOTATION) != "loopback":
        policies = cluster.network_policies(installation.client, server.namespace)
        server = replace(server, objects=replace(server.objects, network_policies=policies))
        isolators = network_policy.isolating(server, "ingress")
        if not isolators or network_policy.admitting_rules(isolators, "ingress", port):
            return failed(
                f"a way around remains: other pods can call the server on port {port}, unaudited",
                "close that port in every NetworkPolicy that selects the pod",
            )
    return warning(
        f"the server cannot be sealed, so whoever may port-forward can call its port {port} unaudited",
        "limit who can reach into the pod",
    )
