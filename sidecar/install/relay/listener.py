"""Leading callers to the sidecar when the server's listener cannot move, or cannot leave the network."""

from sidecar.install import layout
from sidecar.install.model import Json, Service, value_at
from sidecar.install.objects import same_namespace
from sidecar.install.plan.edits import Append, Put, Remove
from sidecar.install.plan.network_policy import Isolation, allowing
from sidecar.install.plan.plan import Plan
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


def lead_to_new_port(plan: Plan) -> None:
    """The server keeps its port, whose names, readiness probe and Services go to the sidecar's.

    A Service that uses a name then reaches each pod in the right place, during a rollout too.
    """
    server, old, new = plan.server, plan.public_port, plan.inner_port
    plan.public_port, plan.inner_port = new, old
    for index, port in enumerate(server.container.ports):
        if port.container_port == old and port.name:
            plan.edits.append(Remove((*server.path, "ports", index, "name"), port.name))
            plan.edits.append(Append((*server.path, "ports"), [{"name": port.name, "containerPort": new}]))
    if value_at(server.container.readiness_probe, ("httpGet", "port")) == old:
        plan.edits.append(Put((*server.path, "readinessProbe", "httpGet", "port"), new))
    for service in _services(server):  # those of webhooks included
        places = [i for i, port in enumerate(service.spec.ports) if (port.target_port or port.port) == old]
        if edits := [Put(("spec", "ports", index, "targetPort"), new) for index in places]:
            plan.service_edits[service.metadata.name] = edits
    plan.notes.append(f"The server stays on port {old}, and its Service leads to the sidecar on {new}.")
    plan.notes.append(
        f"If a firewall stands between kube-apiserver and the pod, first open port {new} in it."
    )
    if plan.service_edits:
        plan.notes.append("The API is down from the change of the Service until the first new pod is ready.")


def close_inner_port(plan: Plan, has_moved: bool) -> None:
    """With a NetworkPolicy that admits everything but the server's own port.

    Policies can only allow. If others isolate the pod already, this one opens the sidecar's port as they did.
    """
    ingress, port = Isolation(plan.server, "ingress"), plan.inner_port
    rules: list[Json] = []
    if not ingress.by:
        rules = [{"ports": _all_ports_but(plan.server, port, plan.public_port)}]
        plan.notes.append(f"A NetworkPolicy closes port {port}, if your network enforces policies.")
    elif admitting := ingress.admitting(port):
        rules = [] if has_moved else [rule | {"ports": [{"port": plan.public_port}]} for rule in admitting]
        plan.notes.append(
            f"Your NetworkPolicies admit port {port}. Close it, since it leads around the sidecar."
        )
    if rules:
        plan.resources.append(allowing(plan.server, f"{layout.SIDECAR}-ports", {"ingress": rules}))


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
