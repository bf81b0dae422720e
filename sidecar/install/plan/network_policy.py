"""The NetworkPolicies around the server's pod, and the one that opens what the sidecar needs."""

from sidecar.config.parsing import convert_config
from sidecar.install import layout
from sidecar.install.model import Json, PolicyPort, new_object
from sidecar.install.objects import same_namespace
from sidecar.install.plan.plan import Plan
from sidecar.install.server import AggregatedServer

COLLECTOR_PORT = 9443  # of its pod and the standby's
_STANDBY_SERVICE_PORT = 9444  # some networks judge a packet before its Service address is translated


class Isolation:
    """The policies that limit the pod's ingress or egress. None applies to a pod on the node's network."""

    def __init__(self, server: AggregatedServer, direction: str) -> None:
        policies = [
            policy
            for policy in ([] if server.pod.host_network else server.objects.network_policies)
            if same_namespace(policy.metadata.namespace, server.namespace)
            and policy.spec.pod_selector.selects(server.pod_metadata.labels)
            and direction.title() in policy.spec.directions
        ]
        self.by = [policy.metadata.name for policy in policies]
        self.rules: list[Json] = [rule for policy in policies for rule in getattr(policy.spec, direction)]

    def admitting(self, port: int, name: str = "") -> list[Json]:
        """The rules that let anything through to a TCP port, which may also be known by `name`."""

        def covers(entry: PolicyPort) -> bool:
            in_range = isinstance(entry.port, int) and entry.port <= port <= (entry.end_port or entry.port)
            return entry.protocol == "TCP" and (entry.port in (None, name) or in_range)

        def entries(rule: Json) -> list[PolicyPort]:
            return convert_config(rule.get("ports") or [{}], "a NetworkPolicy's ports", list[PolicyPort])

        return [rule for rule in self.rules if any(map(covers, entries(rule)))]

    def closes(self, port: int, name: str = "") -> bool:
        return bool(self.by) and not self.admitting(port, name)


def open_ways(plan: Plan) -> None:
    """Only in a direction that is closed already, since a policy closes those it names."""
    ingress, egress = Isolation(plan.server, "ingress"), Isolation(plan.server, "egress")
    if ingress.closes(plan.admin_port, layout.ADMIN_PORT_NAME):
        plan.openings["ingress"] = [{"ports": [{"port": plan.admin_port}]}]
        plan.notes.append(f"A NetworkPolicy opens the admin port, which {ingress.by[0]} closes.")
    is_open = any(not rule.get("to") for rule in egress.admitting(COLLECTOR_PORT))
    if egress.by and not is_open and plan.choices.destination == "collector":
        names = {
            "key": "app.kubernetes.io/name",
            "operator": "In",
            "values": ["audit-collector", "audit-collector-standby"],
        }
        collector = {"namespaceSelector": {}, "podSelector": {"matchExpressions": [names]}}
        ports = [{"port": COLLECTOR_PORT}, {"port": _STANDBY_SERVICE_PORT}]
        plan.openings["egress"] = [{"to": [collector], "ports": ports}]
        plan.notes.append(f"A NetworkPolicy opens the way to the collector, which {egress.by[0]} closes.")
    if egress.by and plan.choices.destination == "webhook":
        plan.notes.append(f"NetworkPolicy {egress.by[0]} limits egress. See that it allows the webhook.")


def opening_policy(plan: Plan, standalone: bool) -> list[Json]:
    """A `standalone` policy repeats the others' rules, so that it cannot cut the API off if they go."""
    rules = {
        direction: ours + (Isolation(plan.server, direction).rules if standalone else [])
        for direction, ours in plan.openings.items()
    }
    return [allowing(plan.server, layout.SIDECAR, rules)] if rules else []


def allowing(server: AggregatedServer, suffix: str, rules: dict[str, list[Json]]) -> Json:
    """A policy for the server's pods with these rules, by direction."""
    spec = {
        "podSelector": {"matchLabels": layout.server_label(server.name)},
        "policyTypes": [direction.title() for direction in rules],
        **rules,
    }
    return new_object("networking.k8s.io/v1", "NetworkPolicy", f"{server.name}-{suffix}", spec=spec)
