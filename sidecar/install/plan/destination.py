"""Where a sidecar's events go, and what its pod needs to send them there."""

from sidecar.install import layout
from sidecar.install.model import Json, Variable, new_object
from sidecar.install.plan.edits import Put
from sidecar.install.plan.handover import cluster_mounts
from sidecar.install.plan.plan import Plan
from sidecar.install.server import AggregatedServer
from sidecar.kube.collector import AUDIENCE

NAMES = ("collector", "webhook", "stdout", "pod")
WEBHOOK_SECRET = "audit-sidecar-webhook"

_RBAC = "rbac.authorization.k8s.io"
_TOKEN_DIR, _WEBHOOK_DIR = "/run/audit-sidecar/collector", f"{layout.CONFIG_DIR}/webhook"
_TOKEN = {"expirationSeconds": 3600, "path": "token"}


def send_events(plan: Plan) -> None:
    match plan.choices.destination:
        case "collector":
            _to_collector(plan)
        case "webhook":
            _to_webhook(plan)
        case "stdout":
            plan.settings["audit-log-path"] = "-"
            plan.notes.append("Events go to the sidecar's standard output.")
        case _:
            plan.notes.append(
                "Events stay on a volume that ends with the pod, unless a log shipper reads it."
            )


def field_variable(name: str, path: str) -> Variable:
    return Variable(name, value_from={"fieldRef": {"fieldPath": path}})


def _to_collector(plan: Plan) -> None:
    server, collector = plan.server, plan.choices.collector
    namespace, _, name = collector.partition("/")
    # By way of annotations, which kustomize/collector has follow a kustomization's namespace and prefix.
    for part, value in {"namespace": namespace, "name": name}.items():
        annotation = f"audit-sidecar/collector-{part}"
        plan.edits.append(Put(("metadata", "annotations", annotation), value))
        plan.env.append(field_variable(f"COLLECTOR_{part.upper()}", f"metadata.annotations['{annotation}']"))
    plan.settings["audit-collector"] = "$(COLLECTOR_NAMESPACE)/$(COLLECTOR_NAME)"
    plan.settings["audit-collector-token-file"] = f"{_TOKEN_DIR}/token"
    token = {"serviceAccountToken": {"audience": AUDIENCE, **_TOKEN}}
    plan.add_volume("audit-sidecar-collector-token", _TOKEN_DIR, projected={"sources": [token]})
    _add_spool(plan, "audit-sidecar-collector")
    # The sidecar looks the collector up in the pod's cluster, even if the server never calls that one.
    if not (server.pod.automount_service_account_token or cluster_mounts(server)):
        sources = [{"serviceAccountToken": _TOKEN}, {"configMap": {"name": "kube-root-ca.crt"}}]
        plan.add_volume("audit-sidecar-token", layout.SERVICE_ACCOUNT_DIR, projected={"sources": sources})
    plan.resources.insert(0, _sender_binding(server, name))
    plan.notes.append(f"Events go to the collector {collector}, and wait in the pod until it is installed.")


def _sender_binding(server: AggregatedServer, collector: str) -> Json:
    namespace = server.namespace or "default"
    return new_object(f"{_RBAC}/v1", "ClusterRoleBinding", f"audit-sender:{namespace}:{server.name}") | {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": f"{collector}-sender"},
        "subjects": [{"kind": "ServiceAccount", "name": server.pod.account, "namespace": namespace}],
    }


def _to_webhook(plan: Plan) -> None:
    """As kustomize/webhook does it."""
    plan.settings["audit-webhook-config-file"] = f"{_WEBHOOK_DIR}/kubeconfig"
    plan.add_volume(WEBHOOK_SECRET, _WEBHOOK_DIR, secret={"secretName": WEBHOOK_SECRET, "defaultMode": 0o440})
    _add_spool(plan, "audit-sidecar")
    plan.notes.append(
        f"Events go to the webhook that the Secret {WEBHOOK_SECRET} names. Create it before you apply."
    )


def _add_spool(plan: Plan, name: str) -> None:
    path = f"/var/spool/{name}"
    plan.settings |= {"audit-webhook-spool-dir": path, "audit-webhook-spool-maxsize": str(layout.SPOOL_MIB)}
    plan.add_volume(f"{name}-spool", path, emptyDir={"sizeLimit": f"{layout.SPOOL_VOLUME_MIB}Mi"})
