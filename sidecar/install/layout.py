"""The names, paths and sizes of what the sidecar adds to a pod."""

from sidecar.kube import own_cluster
from sidecar.tls.pod_pki import SEALED_KUBECONFIG

SIDECAR = "audit-sidecar"  # the container, its image, and the name in its client certificate
LABEL = "audit-sidecar/enabled"
SERVER_LABEL = "audit-sidecar/server"  # the workload's name, which outlasts its pods

PKI_VOLUME, PKI_DIR = "audit-sidecar-pki", "/run/audit-sidecar/pki"
BACKEND_VOLUME, BACKEND_DIR = "audit-sidecar-backend-pki", "/run/audit-sidecar/backend-pki"
LOG_VOLUME, LOG_DIR = "audit-sidecar-log", "/var/log/audit-sidecar"
CONFIG_DIR = "/etc/audit-sidecar"
CONFIGS = ("policy", "redaction")
KEY_SECRET = "audit-sidecar-key"
SERVICE_ACCOUNT_DIR = own_cluster.SERVICE_ACCOUNT_DIR

COLLECTOR = "kube-system/audit-collector"

USER = 65532  # as in the Dockerfile
ADMIN_PORT, ADMIN_PORT_NAME = 9440, "audit-admin"

# The spare room is for compressing a backup, and for a shipper that still holds a deleted one.
LOG_FILE_MIB, LOG_BACKUPS, LOG_VOLUME_MIB = 50, 4, 400
SPOOL_MIB, SPOOL_VOLUME_MIB = 256, 320
DISK = "1Gi"  # for the log, the spool and the container's own output

SERVER_STOP_SECONDS = 60  # k8s.io/apiserver waits this long for open requests
PAUSE_SECONDS = 5  # for which an ending pod's server goes on serving
PROBE_SECONDS = 5  # for which the kubelet waits for an answer
FLUSH_SECONDS, SHIPPER_SECONDS = 20, 10

UID_FLAG = {"requestheader-uid-headers": "X-Remote-Uid"}  # for servers built on Kubernetes 1.33 or later

# With these the server knows no cluster that could approve a token, and no CA of client certificates.
SEALING_FLAGS = {
    "authentication-skip-lookup": "true",
    "authentication-kubeconfig": f"{BACKEND_DIR}/{SEALED_KUBECONFIG}",
}
NO_CLIENT_CA = {"client-ca-file": ""}


def server_flags(inner_port: int | str) -> dict[str, str]:
    """What moves the server to loopback and makes the sidecar its only front proxy."""
    return {
        "bind-address": "127.0.0.1",
        "secure-port": str(inner_port),
        "requestheader-client-ca-file": f"{BACKEND_DIR}/ca.crt",
        "requestheader-allowed-names": SIDECAR,
        "tls-cert-file": f"{BACKEND_DIR}/tls.crt",
        "tls-private-key-file": f"{BACKEND_DIR}/tls.key",
    }


def config_map_name(workload: str, config: str) -> str:
    return f"{workload}-audit-{config}"


def server_label(workload: str) -> dict[str, str]:
    return {SERVER_LABEL: workload[:63].rstrip("-.")}
