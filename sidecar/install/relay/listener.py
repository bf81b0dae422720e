"""Leading callers to the sidecar when the server's listener cannot move, or cannot leave the network."""

from collections.abc import Iterator

from sidecar.install import layout
from sidecar.install.model import Json, Service, value_at
from sidecar.install.objects import same_namespace
from sidecar.install.plan import network_policy
from sidecar.install.plan.edits import Append, Edit, ObjectEdits, Put, Remove
from sidecar.install.relay.profiles import ServerProfile
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_LAST_PORT = 65535


def filled(text: str, port: int) -> str:
    """A profile's text, with its placeholders filled in."""
    return text.replace("{port}", str(port)).replace("{pki}", layout.BACKEND_DIR)


def present_port(server: AggregatedServer) -> int:
    if len(server.routed_ports) != 1:
        raise ConfigError(
            f"cannot tell which port serves the API of {server}; include its APIService and its Service"
        )
    return min(server.routed_ports)


def pod_edits(server: AggregatedServer, old_port: int, public_port: int) -> Iterator[Edit]:
    """Gives the old port's names and readiness probe to the sidecar's port.

    A Service that uses a name then reaches each pod in the right place, during a rollout too.
    """
    for index, port in enumerate(server.container.ports):
        if port.container_port == old_port and port.name:
            yield Remove((*server.path, "ports", index, "name"), port.name)
            yield Append((*server.path, "ports"), [{"name": port.name, "containerPort": public_port}])
    if value_at(server.container.readiness_probe, ("httpGet", "port")) == old_port:
        yield Put((*server.path, "readinessProbe", "httpGet", "port"), public_port)


def service_edits(server: AggregatedServer, old_port: int, public_port: int) -> list[ObjectEdits]:
    """Leads every Service that names the old port by number to the sidecar, those of webhooks included."""
    changes = []
    for service in _services(server):
        places = [
            i for i, port in enumerate(service.spec.ports) if (port.target_port or port.port) == old_port
        ]
        if edits := [Put(("spec", "ports", index, "targetPort"), public_port) for index in places]:
            changes.append(ObjectEdits("Service", service.metadata.name, edits))
    return changes


def closing_policy(
    server: AggregatedServer, profile: ServerProfile, public_port: int, inner_port: int
) -> list[Json]:
    """A NetworkPolicy that admits everything but the server's own port, if that stays on the network.

    Policies can only allow. If others isolate the pod already, this one opens the sidecar's port as they did.
    """
    if profile.loopback or server.pod.host_network:
        return []
    if not (isolators := network_policy.isolating(server, "ingress")):
        rules = [{"ports": _all_ports_but(server, inner_port, public_port)}]
    else:
        admitting = [] if profile.moves else network_policy.admitting_rules(isolators, "ingress", inner_port)
        rules = [rule | {"ports": [{"port": public_port}]} for rule in admitting]
    return network_policy.allowing(server, f"{layout.SIDECAR}-ports", {"ingress": rules}) if rules else []


def notes(
    server: AggregatedServer, profile: ServerProfile, public_port: int, inner_port: int
) -> Iterator[str]:
    if profile.moves:
        place = f"127.0.0.1:{inner_port}" if profile.loopback else f"port {inner_port}"
        yield f"The sidecar takes port {public_port}; the server moves to {place}."
    else:
        yield f"The server stays on port {inner_port}, and its Service leads to the sidecar on {public_port}."
        yield f"If a firewall stands between kube-apiserver and the pod, first open port {public_port} in it."
        if service_edits(server, inner_port, public_port):
            yield "The API is down from the change of the Service until the first new pod is ready."
    if profile.loopback or server.pod.host_network:
        return
    isolators = network_policy.isolating(server, "ingress")
    if network_policy.admitting_rules(isolators, "ingress", inner_port):
        yield f"Your NetworkPolicies admit port {inner_port}. Close it, since it leads around the sidecar."
    elif not isolators:
        yield f"A NetworkPolicy closes port {inner_port}, if your network enforces policies."


def _services(server: AggregatedServer) -> list[Service]:
    labels = server.pod_metadata.labels
    routed = [route.service for route in server.routes]
    return [
        service
        for service in server.objects.services
        if service in routed
        or (
            same_namespace(service.metadata.namespace, server.namespace)
            and service.spec.selector
            and service.spec.selector.items() <= labels.items()
        )
    ]


def _all_ports_but(server: AggregatedServer, closed: int, public_port: int) -> list[Json]:
    """The known ports are named as well as the ranges, for a network that ignores endPort."""
    known = {public_port, *(port.container_port for each in server.pod.containers for port in each.ports)}
    known |= {
        p.target_port for s in _services(server) for p in s.spec.ports if isinstance(p.target_port, int)
    }
    ranges = [(1, closed - 1), (closed + 1, _LAST_PORT)]
    return [
        *({"port": port} for port in sorted(known - {closed, 0})),
        *({"port": first, "endPort": last} for first, last in ranges if first <= last),
        {"protocol": "UDP"},
        {"protocol": "SCTP"},
    ]
