"""Whether events outlive the pod: where they go, and whether the network and the volumes let them."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sidecar.config.settings import LOG_BACKUPS, LOG_MIB, spool_mib
from sidecar.gocompat.flags import quantity
from sidecar.install import layout
from sidecar.install.checks.findings import PERMISSIONS, Finding, Severity, failed, ok, unknown, warning
from sidecar.install.checks.live import Installation, get_if_present, get_if_visible
from sidecar.install.command_line import Flags
from sidecar.install.model import value_at
from sidecar.install.plan import network_policy
from sidecar.kube import collector
from sidecar.kube.client import ApiClient, ApiError

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_LOST, _GAPS = "apiserver_audit_error_total", "audit_sidecar_collector_gaps_total"


def events(installation: Installation) -> Iterator[Finding]:
    if missing := _missing_kubeconfig(installation):
        yield failed(f"{missing}, so no new pod can start", "create the Secret that names the webhook")
        return
    others = [ok(f"events {way}") for way in _other_ways_out(installation)]
    yield from others
    if name := installation.public_flags.last("audit-collector"):
        finding = _collector(installation, name)
        yield replace(finding, severity=Severity.WARNING) if others and finding.remedy else finding
    elif not others:
        yield failed("events end with the pod", "send them to the collector, as docs/install.md shows")


def storage(installation: Installation) -> Iterator[Finding]:
    """Whether a collector that does not run yet can get its volume."""
    client = installation.client
    name = installation.public_flags.last("audit-collector") if installation.sidecar else layout.COLLECTOR
    found = name and get_if_visible(client, _stateful_set_path(name))
    claim_class = ("spec", "volumeClaimTemplates", 0, "spec", "storageClassName")
    if not name or value_at(found, ("status", "readyReplicas")) or value_at(found, claim_class) is not None:
        return
    if (classes := get_if_visible(client, "/apis/storage.k8s.io/v1/storageclasses")) is None:
        yield warning("the storage classes were not examined", PERMISSIONS)
    elif any(value_at(each, ("metadata", "annotations", _IS_DEFAULT)) == "true" for each in classes["items"]):
        yield ok("the cluster has a default storage class for the collector's claim")
    else:
        yield warning(
            "the cluster has no default storage class, so the collector's claim would stay Pending",
            f"annotate a StorageClass with {_IS_DEFAULT}=true, or choose another destination",
        )


def losses(installation: Installation) -> Iterator[Finding]:
    """What the running sidecars count as lost, and the gaps that the collector sees where pods have ended."""
    client, flags = installation.client, installation.public_flags
    port = flags.last("admin-port") or layout.ADMIN_PORT
    try:
        for pod in installation.serving_pods():
            if pod.spec.sidecar and pod.status.get("podIP"):
                name, namespace = pod.metadata.name, pod.metadata.namespace
                lost = _counts(client, namespace, f"{name}:{port}", _LOST)
                remedy = f"mend what `kubectl -n {namespace} logs {name} -c {layout.SIDECAR}` shows"
                for plugin, count in lost.items():
                    yield failed(
                        f"the sidecar of pod {name} has lost {count} events in its {plugin} backend", remedy
                    )
                if not lost:
                    yield ok(f"the sidecar of pod {name} has lost no event")
        name = flags.last("audit-collector")
        if name and value_at(get_if_visible(client, _stateful_set_path(name)), ("status", "readyReplicas")):
            namespace, _, short_name = name.partition("/")
            gaps = _counts(client, namespace, f"{short_name}-0:{layout.ADMIN_PORT}", _GAPS)
            # They stay in the trail, so a failure would never pass again.
            for kind, count in gaps.items():
                yield warning(
                    f"the collector's trail has gaps: {count} ({kind})",
                    "run `audit-sidecar verify --cluster`",
                )
    except ApiError as error:
        yield warning(f"lost events were not counted: {error}", f"see the metrics {_LOST} and {_GAPS}")


def _counts(client: ApiClient, namespace: str, pod_and_port: str, metric: str) -> dict[str, int]:
    """The samples above zero, by their one label."""
    text = client.get_text(f"/api/v1/namespaces/{namespace}/pods/{pod_and_port}/proxy/metrics")
    samples = re.findall(
        rf'^{metric}{{\w+="([^"]*)"}} ([1-9][0-9]*(?:\.[0-9]+)?(?:e\+[0-9]{{2}})?)$', text, re.MULTILINE
    )
    return {label: int(float(count)) for label, count in samples}


def network(installation: Installation) -> Iterator[Finding]:
    server, flags, isolation = installation.server, installation.public_flags, installation.isolation()
    names = {p.container_port: p.name for c in server.pod.all_containers for p in c.ports}
    needs = [("ingress", port, "the API", failed) for port in server.routed_ports]
    if (admin_port := flags.last("admin-port") or str(layout.ADMIN_PORT)).isdecimal():
        needs.append(("ingress", int(admin_port), "the sidecar's metrics", warning))
    if flags.last("audit-collector"):
        needs.append(("egress", network_policy.COLLECTOR_PORT, "the collector", failed))
    closed = [
        report(
            f"NetworkPolicy {isolation[way].by[0]} closes port {port}, and with it the way to {what}",
            f"allow that {way}, as `audit-sidecar overlay` does when it is given the policy",
        )
        for way, port, what, report in needs
        if isolation[way].closes(port, names.get(port, ""))
    ]
    yield from closed or [ok("no NetworkPolicy closes a port that the sidecar needs")]


def _missing_kubeconfig(installation: Installation) -> str:
    try:
        installation.read_file(installation.public_flags.last("audit-webhook-config-file"))
    except FileNotFoundError as error:
        return str(error)
    except ApiError as error:
        if error.code != 403:  # few may read Secrets, and `pods` shows the same fault
            raise
    return ""


def _other_ways_out(installation: Installation) -> Iterator[str]:
    flags, pod, sidecar = installation.public_flags, installation.server.pod, installation.public_container
    if path := flags.last("audit-webhook-config-file"):
        yield f"go to the webhook in {path}"
    if (path := flags.last("audit-log-path")) == "-":
        yield "go to standard output, for the node's log agent"
    elif path and (mount := sidecar.mount_of(path)):
        if not pod.volume(mount.name).keys() & {"emptyDir", "ephemeral"}:
            yield f"are on the volume {mount.name}, which outlives the pod"
        for name in installation.other_mounters(mount):
            yield f"are on a volume that container {name} reads"


def _collector(installation: Installation, name: str) -> Finding:
    client, (namespace, _, short_name) = installation.client, name.partition("/")
    stateful_set = get_if_present(client, _stateful_set_path(name))
    if not stateful_set:
        return failed(
            f"events end with the pod, because the collector {name} is not installed",
            "add kustomize/collector, or choose another destination",
        )
    config_map = get_if_present(client, collector.object_path("configmaps", name))
    keys = collector.COLLECTOR
    announced = all(value_at(config_map, ("data", key)) for key in (keys.server_key, keys.ca_key))
    if not (announced and value_at(stateful_set, ("status", "readyReplicas"))):
        return failed(
            f"events wait in the pod, because the collector {name} is not ready",
            f"read `kubectl -n {namespace} describe pod {short_name}-0`",
        )
    sending = {"nonResourceAttributes": {"verb": "post", "path": collector.SENDER_PATH}}
    if not installation.account_may(sending, groups=False):
        return failed(
            f"the collector {name} refuses ServiceAccount {installation.server.pod.account}",
            f"bind it to the ClusterRole {short_name}-sender",
        )
    return ok(f"events go to the collector {name}")


def _stateful_set_path(collector_name: str) -> str:
    namespace, _, name = collector_name.partition("/")
    return f"/apis/apps/v1/namespaces/{namespace}/statefulsets/{name}"


def disk(installation: Installation) -> Iterator[Finding]:
    """Whether the log and the spool fit their volumes, since an overgrown emptyDir gets its pod evicted."""
    try:
        sizes = list(_largest_sizes(installation.public_flags))
    except ValueError as error:
        yield unknown(f"the sidecar's {error}", "write out a valid value")
        return
    needs: defaultdict[str, float] = defaultdict(float)
    for path, mebibytes in sizes:
        if mount := installation.public_container.mount_of(path):
            needs[mount.name] += mebibytes
    for name, need in needs.items():
        if limit := installation.server.pod.volume(name).get("emptyDir", {}).get("sizeLimit"):
            amount = "unlimited room" if math.isinf(need) else f"{need:.0f} MiB"
            fact = f"events may take {amount} of volume {name}, which is limited to {limit}"
            remedy = "raise its sizeLimit, or lower the maxsize and maxbackup flags"
            yield ok(fact) if need * 2**20 <= quantity(limit) else failed(fact, remedy)


def _largest_sizes(flags: Flags) -> Iterator[tuple[str, float]]:
    """Each place that events are written to, and the most MiB that they take there."""

    def number(name: str, default: int) -> int:
        if not (text := flags.last(name) or str(default)).isdecimal():
            raise ValueError(f"--{name} is {text!r}, which is not a whole number")
        return int(text)

    if path := flags.last("audit-log-path"):
        backups = number("audit-log-maxbackup", LOG_BACKUPS) or math.inf
        files = 1 + backups + flags.is_on("audit-log-compress")
        yield path, (number("audit-log-maxsize", LOG_MIB) or math.inf) * files
    if flags.last("audit-webhook-config-file") or flags.last("audit-collector"):
        own = flags.last("audit-webhook-spool-dir")
        yield own or flags.last("pki-dir"), spool_mib(number("audit-webhook-spool-maxsize", 0), bool(own))
