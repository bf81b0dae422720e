"""Every decision about one installation, made once. The forms only render it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import resources
from textwrap import indent

from sidecar.install import layout
from sidecar.install.model import Item, Json, value_at
from sidecar.install.plan import by_flags, container, mesh, network_policy, probes, sizing
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.collector import collector_objects
from sidecar.install.plan.destination import Sending, plan_sending
from sidecar.install.plan.edits import Append, AtLeast, Default, Edit, Put, edited, last_edited_container
from sidecar.install.plan.handover import Handover, assumptions
from sidecar.install.plan.patch import SIDECAR_PATH, patched_alone, with_patch
from sidecar.install.plan.preconditions import EACH, Equals, Precondition, first_failure, implied_by, lacks
from sidecar.install.relay.handover import hand_over_by_relay
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_LOW_PORT_SYSCTL = "net.ipv4.ip_unprivileged_port_start"


@dataclass(frozen=True, kw_only=True)
class Plan:
    server: AggregatedServer
    handover: Handover
    edits: list[Edit]  # of the pod
    preconditions: list[Precondition]
    sizes: dict[bool, Json]  # the sidecar's resources, by whether the pod is Guaranteed
    rules: dict[str, str]  # the text of each of layout.CONFIGS
    resources: list[Json]  # further objects
    openings: list[network_policy.Opening]
    collector: list[Json]  # its objects, if it is installed along with the server
    notes: list[str]

    @property
    def sidecar(self) -> Json:
        found: Json = value_at(edited(self.server.template, self.edits), SIDECAR_PATH)
        return found

    def new_objects(self, standalone: bool = False) -> list[Json]:
        """The server's own, but for its ConfigMaps. For `standalone`, see `network_policy.policy_for`."""
        objects = [*self.resources, *network_policy.policy_for(self.server, self.openings, standalone)]
        return [each if each["kind"].startswith("Cluster") else self.placed(each) for each in objects]

    def placed(self, document: Json) -> Json:
        """The object in the workload's namespace, or like it in none."""
        namespace = self.server.workload.metadata.namespace
        return document | {"metadata": document["metadata"] | ({"namespace": namespace} if namespace else {})}


def make_plan(server: AggregatedServer, choices: Choices) -> Plan:
    if container.find_sidecar(server.pod):
        raise ConfigError(
            f"{server.workload} has the sidecar already; give the manifests as they are without it"
        )
    mesh.refuse_deadlock(server)
    choices = replace(choices, openshift=choices.openshift or _is_on_openshift(server))
    profile = server.profile
    handover = (
        hand_over_by_relay(server, profile, choices) if profile else by_flags.hand_over(server, choices)
    )
    if server.pod.host_network and not (handover.sealed or choices.allow_host_network):
        raise ConfigError(
            f"{server.workload} uses hostNetwork and is not sealed, so a token holder on its node could call "
            "the server's inner port without being audited; to accept that, give --allow-host-network"
        )
    sending = plan_sending(server, choices)
    openings = list(network_policy.openings(server, handover.admin_port, choices))
    pod, given = server.pod, value_at(choices.patch, (*SIDECAR_PATH, "resources")) or {}
    sizes = {guaranteed: sizing.resources(pod, guaranteed, given) for guaranteed in (True, False)}
    size = sizes[sizing.is_guaranteed(pod.all_containers)]
    port_edits, port_preconditions = _open_low_port(server, handover.public_port)
    edits = [
        *_pod_edits(server, sending, choices),
        *container.sidecar_edits(server, handover, sending, choices, size),
        *handover.edits,
        *probes.server_edits(server, handover),
        *port_edits,
    ]
    edits = with_patch(edits, choices.patch, server.template)
    preconditions = [*_preconditions(server, handover, edits), *port_preconditions]
    if complaint := first_failure(preconditions, server.template):
        raise ConfigError(f"{server.workload} cannot be patched as asked, because {complaint}")
    if complaint := first_failure(preconditions, patched_alone(server.template, choices.patch)):
        raise ConfigError(f"with --patch-file, {complaint}; make that change in the server's own manifests")
    return Plan(
        server=server,
        handover=handover,
        edits=edits,
        preconditions=preconditions,
        sizes=sizes,
        rules=_default_rules(server, handover) | choices.rules,
        resources=[*sending.resources, *handover.resources],
        openings=openings,
        collector=collector_objects(choices) if choices.with_collector else [],
        notes=[*handover.notes, *_notes(server, handover, openings, choices), sending.note],
    )


def manager_of(server: AggregatedServer) -> str:
    """Whatever would undo a change to the workload. Empty if nothing is known to."""
    metadata = server.workload.metadata
    if metadata.labels.get("addonmanager.kubernetes.io/mode") == "Reconcile":
        return "the cluster's add-on manager"
    return next((f"{owner.kind} {owner.name}" for owner in metadata.owner_references), "")


def _is_on_openshift(server: AggregatedServer) -> bool:
    return "openshift.io/sa.scc.uid-range" in server.namespace_metadata.annotations


def _pod_edits(server: AggregatedServer, sending: Sending, choices: Choices) -> Iterator[Edit]:
    for name, value in {layout.LABEL: "true", **layout.server_label(server.name)}.items():
        yield Put(("metadata", "labels", name), value)
    for name, value in sending.annotations.items():
        yield Put(("metadata", "annotations", name), value)
    yield AtLeast(("spec", "terminationGracePeriodSeconds"), sizing.grace_seconds(server.pod))
    # Containers share files through this group. OpenShift assigns one itself.
    if not choices.openshift:
        yield Default(("spec", "securityContext", "fsGroup"), layout.USER)
    # Keeps the server up until the sidecar's own hook has sent the aggregator to another pod. Otherwise the
    # aggregator stays connected to a sidecar that can only answer 503. Kubernetes 1.29 has no such action.
    if choices.release >= (1, 30) and not server.workload.waits_for_old_pod:
        yield Default((*server.path, "lifecycle", "preStop"), {"sleep": {"seconds": layout.PAUSE_SECONDS}})


def _preconditions(server: AggregatedServer, handover: Handover, edits: list[Edit]) -> Iterator[Precondition]:
    for index, name in enumerate(c.name for c in server.pod.containers[: last_edited_container(edits) + 1]):
        yield Equals(f"container {index} is not {name}", ("spec", "containers", index, "name"), name)
    yield from container.preconditions(server)
    yield from assumptions(server, handover)
    yield from probes.preconditions(server)
    yield from mesh.preconditions(server)
    yield from implied_by(edits, server.template)


def _open_low_port(server: AggregatedServer, port: int) -> tuple[list[Edit], list[Precondition]]:
    """Opens a port below 1024 to the non-root sidecar. A capability would not survive its exec."""
    if port >= 1024:
        return [], []
    if server.pod.host_network:
        raise ConfigError(
            f"{server} listens on the node's port {port}, which the non-root sidecar cannot bind; "
            "move it to a port from 1024 up"
        )
    complaint, sysctls = "the pod's sysctls have changed", ("spec", "securityContext", "sysctls")
    path = (*sysctls, Item("name", _LOW_PORT_SYSCTL), "value")
    if (given := value_at(server.template, path)) is None:
        # Container runtimes default to 0, and another listener in the pod may rely on that.
        edit = Append(sysctls, [{"name": _LOW_PORT_SYSCTL, "value": "0"}])
        return [edit], [lacks(complaint, (*sysctls, EACH, "name"), _LOW_PORT_SYSCTL)]
    if not (str(given).isdecimal() and int(given) <= port):
        raise ConfigError(
            f"{server.workload} sets {_LOW_PORT_SYSCTL} above its port {port}; lower or remove it"
        )
    return [], [Equals(complaint, path, given)]


def _default_rules(server: AggregatedServer, handover: Handover) -> dict[str, str]:
    read_only = server.groups and all(f".{group}".endswith(".metrics.k8s.io") for group in server.groups)
    templates = resources.files("sidecar.install") / "templates"
    policy = templates / ("read-only-policy.yaml" if read_only and not server.profile else "policy.yaml")
    first_rules = f"\nrules:\n{indent(handover.first_rules, '  ')}"
    return {
        "policy": policy.read_text().replace("\nrules:\n", first_rules, 1),
        "redaction": (templates / "redaction.yaml").read_text(),
    }


def _notes(
    server: AggregatedServer, handover: Handover, openings: list[network_policy.Opening], choices: Choices
) -> Iterator[str]:
    if handover.self_signed:
        yield "The sidecar signs its own certificate, as the server did."
    if not handover.sealed:
        yield f"The server is not sealed: whoever reaches port {handover.inner_port} can call it unaudited."
    if probes.server_edits(server, handover):
        yield "The server's tcpSocket probes become requests, because they would test only the sidecar."
    for opening in openings:
        way = "the admin port" if opening.direction == "ingress" else "the way to the collector"
        yield f"A NetworkPolicy opens {way}, which {opening.isolators[0].metadata.name} closes."
    if choices.destination == "webhook" and (closed := network_policy.isolating(server, "egress")):
        yield f"NetworkPolicy {closed[0].metadata.name} limits egress. See that it allows the webhook."
    if not server.routes:
        yield "No Service and APIService lead to it here. Before you apply, run `audit-sidecar check`."
