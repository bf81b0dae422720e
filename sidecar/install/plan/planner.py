"""Making a plan, step by step. The forms write its edits, preconditions and notes in the order given here."""

from dataclasses import replace
from importlib import resources
from textwrap import indent

from sidecar.install.model import Item, value_at
from sidecar.install.plan import by_flags, container, mesh, network_policy, sizing
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.collector import collector_objects
from sidecar.install.plan.edits import Append
from sidecar.install.plan.handover import assumptions, replace_tcp_probes
from sidecar.install.plan.patch import SIDECAR_PATH, patched_alone, with_patch
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import EACH, Equals, Precondition, first_failure, implied_by, lacks
from sidecar.install.relay.handover import first_rules, hand_over_by_relay
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_LOW_PORT_SYSCTL = "net.ipv4.ip_unprivileged_port_start"


def make_plan(server: AggregatedServer, choices: Choices) -> Plan:
    if server.pod.sidecar:
        raise ConfigError(
            f"{server.workload} has the sidecar already; give the manifests as they are without it"
        )
    mesh.refuse_deadlock(server)
    if "openshift.io/sa.scc.uid-range" in server.namespace_metadata.annotations:
        choices = replace(choices, openshift=True)
    plan = Plan(server, choices, server.workload.metadata.namespace)
    _hand_over(plan)
    replace_tcp_probes(plan)
    network_policy.open_ways(plan)
    given = value_at(choices.patch, (*SIDECAR_PATH, "resources")) or {}
    plan.sizes = {guaranteed: sizing.resources(server.pod, guaranteed, given) for guaranteed in (True, False)}
    same_sysctls = _open_low_port(plan)
    if not server.routes:
        plan.notes.append(
            "No Service and APIService lead to it here. Before you apply, run `audit-sidecar check`."
        )
    # The sidecar's container follows from the server's edits, but is written before them.
    server_edits, plan.edits = plan.edits, []
    container.add_sidecar(plan)
    plan.edits = with_patch([*plan.edits, *server_edits], choices.patch, server.template)
    plan.preconditions = [
        *(
            Equals(f"container {i} is not {name}", ("spec", "containers", i, "name"), name)
            for i, name in enumerate(plan.edited_containers)
        ),
        *container.preconditions(server),
        *plan.preconditions,
        *mesh.preconditions(server),
        *implied_by(plan.edits, server.template),
        *same_sysctls,
    ]
    if complaint := first_failure(plan.preconditions, server.template):
        raise ConfigError(f"{server.workload} cannot be patched as asked, because {complaint}")
    if complaint := first_failure(plan.preconditions, patched_alone(server.template, choices.patch)):
        raise ConfigError(f"with --patch-file, {complaint}; make that change in the server's own manifests")
    plan.rules = _default_rules(server) | choices.rules
    plan.collector = collector_objects(choices) if choices.with_collector else []
    return plan


def _hand_over(plan: Plan) -> None:
    server = plan.server
    if server.profile:
        hand_over_by_relay(plan, server.profile)
    else:
        by_flags.hand_over(plan)
    plan.preconditions[:0] = assumptions(plan)
    if plan.self_signed:
        plan.notes.append("The sidecar signs its own certificate, as the server did.")
    if plan.sealed:
        return
    if server.pod.host_network and not plan.choices.allow_host_network:
        raise ConfigError(
            f"{server.workload} uses hostNetwork and is not sealed, so a token holder on its node could call "
            "the server's inner port without being audited; to accept that, give --allow-host-network"
        )
    plan.notes.append(
        f"The server is not sealed: whoever reaches port {plan.inner_port} can call it unaudited."
    )


def _open_low_port(plan: Plan) -> list[Precondition]:
    """Opens a port below 1024 to the non-root sidecar. A capability would not survive its exec."""
    server, port = plan.server, plan.public_port
    if port >= 1024:
        return []
    if server.pod.host_network:
        raise ConfigError(
            f"{server} listens on the node's port {port}, which the non-root sidecar cannot bind; "
            "move it to a port from 1024 up"
        )
    complaint, sysctls = "the pod's sysctls have changed", ("spec", "securityContext", "sysctls")
    path = (*sysctls, Item("name", _LOW_PORT_SYSCTL), "value")
    if (given := value_at(server.template, path)) is None:
        # Container runtimes default to 0, and another listener in the pod may rely on that.
        plan.edits.append(Append(sysctls, [{"name": _LOW_PORT_SYSCTL, "value": "0"}]))
        return [lacks(complaint, (*sysctls, EACH, "name"), _LOW_PORT_SYSCTL)]
    if not (str(given).isdecimal() and int(given) <= port):
        raise ConfigError(
            f"{server.workload} sets {_LOW_PORT_SYSCTL} above its port {port}; lower or remove it"
        )
    return [Equals(complaint, path, given)]


def _default_rules(server: AggregatedServer) -> dict[str, str]:
    read_only = server.groups and all(f".{group}".endswith(".metrics.k8s.io") for group in server.groups)
    templates = resources.files("sidecar.install") / "templates"
    policy = templates / ("read-only-policy.yaml" if read_only and not server.profile else "policy.yaml")
    first = indent(first_rules(server.profile), "  ") if server.profile else ""
    return {
        "policy": policy.read_text().replace("\nrules:\n", f"\nrules:\n{first}", 1),
        "redaction": (templates / "redaction.yaml").read_text(),
    }
