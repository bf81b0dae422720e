"""Where a sidecar's events go, and what its pod needs to send them there."""

from dataclasses import dataclass, field

from sidecar.install import layout
from sidecar.install.model import Json, Variable
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.handover import cluster_mounts
from sidecar.install.server import AggregatedServer
from sidecar.kube.collector import AUDIENCE

NAMES = ("collector", "webhook", "stdout", "pod")
WEBHOOK_SECRET = "audit-sidecar-webhook"

_RBAC = "rbac.authorization.k8s.io"
_TOKEN_DIR, _WEBHOOK_DIR = "/run/audit-sidecar/collector", f"{layout.CONFIG_DIR}/webhook"


@dataclass(frozen=True)
class SidecarVolume:
    """A volume that only the sidecar needs, with the place where it is mounted."""

    name: str
    path: str
    source: Json

    @property
    def writable(self) -> bool:
        return "emptyDir" in self.source


@dataclass(frozen=True, kw_only=True)
class Sending:
    note: str
    settings: dict[str, str] = field(default_factory=dict)
    env: list[Variable] = field(default_factory=list)
    volumes: list[SidecarVolume] = field(default_factory=list)
    annotations: dict[str, str] = field(default_factory=dict)  # of the pod
    resources: list[Json] = field(default_factory=list)


def plan_sending(server: AggregatedServer, choices: Choices) -> Sending:
    match choices.destination:
        case "collector":
            return _to_collector(server, choices.collector)
        case "webhook":
            return _to_webhook()
        case "stdout":
            return Sending(
                note="Events go to the sidecar's standard output.", settings={"audit-log-path": "-"}
            )
    return Sending(note="Events stay on a volume that ends with the pod, unless a log shipper reads it.")


def field_variable(name: str, path: str) -> Variable:
    return Variable(name, value_from={"fieldRef": {"fieldPath": path}})


def _to_collector(server: AggregatedServer, collector: str) -> Sending:
    namespace, _, name = collector.partition("/")
    token = {"serviceAccountToken": {"audience": AUDIENCE, "expirationSeconds": 3600, "path": "token"}}
    spool_settings, spool = _spool("audit-sidecar-collector-spool", "/var/spool/audit-sidecar-collector")
    return Sending(
        note=f"Events go to the collector {collector}, and wait in the pod until it is installed.",
        # By way of annotations, which kustomize/collector has follow a kustomization's namespace and prefix.
        annotations={"audit-sidecar/collector-namespace": namespace, "audit-sidecar/collector-name": name},
        env=[
            field_variable(
                "COLLECTOR_NAMESPACE", "metadata.annotations['audit-sidecar/collector-namespace']"
            ),
            field_variable("COLLECTOR_NAME", "metadata.annotations['audit-sidecar/collector-name']"),
        ],
        settings={
            "audit-collector": "$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)",
            "audit-collector-token-file": f"{_TOKEN_DIR}/token",
            **spool_settings,
        },
        volumes=[
            SidecarVolume("audit-sidecar-collector-token", _TOKEN_DIR, {"projected": {"sources": [token]}}),
            spool,
            *_missing_service_account(server),
        ],
        resources=[_sender_binding(server, name)],
    )


def _missing_service_account(server: AggregatedServer) -> list[SidecarVolume]:
    """The sidecar looks the collector up in the pod's cluster, even if the server never calls that one."""
    if server.pod.automount_service_account_token or cluster_mounts(server):
        return []
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3600, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
    ]
    return [
        SidecarVolume("audit-sidecar-token", layout.SERVICE_ACCOUNT_DIR, {"projected": {"sources": sources}})
    ]


def _sender_binding(server: AggregatedServer, collector: str) -> Json:
    namespace = server.namespace or "default"
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"audit-sender:{namespace}:{server.name}"},
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": f"{collector}-sender"},
        "subjects": [{"kind": "ServiceAccount", "name": server.pod.account, "namespace": namespace}],
    }


def _to_webhook() -> Sending:
    """As kustomize/webhook does it."""
    spool_settings, spool = _spool("audit-sidecar-spool", "/var/spool/audit-sidecar")
    secret = {"secret": {"secretName": WEBHOOK_SECRET, "defaultMode": 0o440}}
    return Sending(
        note=f"Events go to the webhook that the Secret {WEBHOOK_SECRET} names. Create it before you apply.",
        settings={"audit-webhook-config-file": f"{_WEBHOOK_DIR}/kubeconfig", **spool_settings},
        volumes=[SidecarVolume(WEBHOOK_SECRET, _WEBHOOK_DIR, secret), spool],
    )


def _spool(name: str, path: str) -> tuple[dict[str, str], SidecarVolume]:
    settings = {"audit-webhook-spool-dir": path, "audit-webhook-spool-maxsize": str(layout.SPOOL_MIB)}
    return settings, SidecarVolume(name, path, {"emptyDir": {"sizeLimit": f"{layout.SPOOL_VOLUME_MIB}Mi"}})
