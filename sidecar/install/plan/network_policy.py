"""The NetworkPolicies around the server's pod, and the one that opens what the sidecar needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.config.parsing import convert_config
from sidecar.install import layout
from sidecar.install.model import Json, NetworkPolicy, PolicyPort
from sidecar.install.objects import same_namespace
from sidecar.install.plan.choices import Choices
from sidecar.install.server import AggregatedServer

COLLECTOR_PORT = 9443  # of its pod and the standby's
_STANDBY_SERVICE_PORT = 9444  # some networks judge a packet before its Service address is translated


@dataclass(frozen=True)
class Opening:
    """Rules for one direction, in which `isolators` refuse whatever they do not list."""

    direction: str  # ingress or egress
    isolators: list[NetworkPolicy]
    rules: list[Json]


def isolating(server: AggregatedServer, direction: str) -> list[NetworkPolicy]:
    """The policies that limit the pod's ingress or egress. None applies to a pod on the node's network."""
    if server.pod.host_network:
        return []
    labels = server.pod_metadata.labels
    return [
        policy
        for policy in server.objects.network_policies
        if same_namespace(policy.metadata.namespace, server.namespace)
        and policy.spec.pod_selector.selects(labels)
        and direction.title() in policy.spec.directions
    ]


def admitting_rules(policies: list[NetworkPolicy], direction: str, port: int, name: str = "") -> list[Json]:
    """The rules that let anything through to a TCP port, which may also be known by `name`."""

    def covers(entry: PolicyPort) -> bool:
        in_range = isinstance(entry.port, int) and entry.port <= port <= (entry.end_port or entry.port)
        return entry.protocol == "TCP" and (entry.port in (None, name) or in_range)

    def entries(rule: Json) -> list[PolicyPort]:
        return convert_config(rule.get("ports") or [{}], "a NetworkPolicy's ports", list[PolicyPort])

    return [rule for rule in _rules_of(policies, direction) if any(map(covers, entries(rule)))]


def _rules_of(policies: list[NetworkPolicy], direction: str) -> list[Json]:
    return [rule for policy in policies for rule in getattr(policy.spec, direction)]


def openings(server: AggregatedServer, admin_port: int, choices: Choices) -> Iterator[Opening]:
    """What to open. Only in a direction that is closed already, since a policy closes those it names."""
    ingress = isolating(server, "ingress")
    if ingress and not admitting_rules(ingress, "ingress", admin_port, layout.ADMIN_PORT_NAME):
        yield Opening("ingress", ingress, [{"ports": [{"port": admin_port}]}])
    egress = isolating(server, "egress")
    is_open = any(not rule.get("to") for rule in admitting_rules(egress, "egress", COLLECTOR_PORT))
    if egress and not is_open and choices.destination == "collector":
        names = {
            "key": "app.kubernetes.io/name",
            "operator": "In",
            "values": ["audit-collector", "audit-collector-standby"],
        }
        collector = {"namespaceSelector": {}, "podSelector": {"matchExpressions": [names]}}
        ports = [{"port": COLLECTOR_PORT}, {"port": _STANDBY_SERVICE_PORT}]
        yield Opening("egress", egress, [{"to": [collector], "ports": ports}])


def policy_for(server: AggregatedServer, needed: list[Opening], standalone: bool = False) -> list[Json]:
    """A `standalone` policy repeats the others' rules, so that it cannot cut the API off if they go."""
    rules = {
        each.direction: each.rules + (_rules_of(each.isolators, each.direction) if standalone else [])
        for each in needed
    }
    return allowing(server, layout.SIDECAR, rules) if needed else []


def allowing(server: AggregatedServer, suffix: str, rules: dict[str, list[Json]]) -> list[Json]:
    """A policy for the server's pods with these rules, by direction."""
    spec = {
        "podSelector": {"matchLabels": layout.server_label(server.name)},
        "policyTypes": [direction.title() for direction in rules],
        **rules,
    }
    metadata = {"name": f"{server.name}-{suffix}"}
    return [
        {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}
    ]
