"""The cluster that the sidecar belongs to: the pod's own, or that of --authentication-kubeconfig."""

import base64
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from sidecar.config.reloading import Reloading
from sidecar.kube.client import ApiClient, in_cluster
from sidecar.kube.destination import parse_server
from sidecar.kube.kubeconfig import current_cluster
from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file
from sidecar.tls.certificates import Certificates, parse_authorities

SERVICE_ACCOUNT_DIR: Final = "/var/run/secrets/kubernetes.io/serviceaccount"
COPY_NAME: Final = "serviceaccount"  # within --backend-pki-dir


def own_cluster(kubeconfig: Path | None, pki_dir: Path) -> ApiClient | None:
    """None outside a pod, unless there is a kubeconfig. Call it only at start."""
    if kubeconfig is None:
        return ApiClient(None) if in_cluster() else None
    if not kubeconfig.is_file():
        raise ConfigError(f"--authentication-kubeconfig: {kubeconfig} is not a file")
    scratch_dir = pki_dir / "kubeconfig-keys"
    shutil.rmtree(scratch_dir, ignore_errors=True)  # what a killed process left behind
    return ApiClient(str(kubeconfig), scratch_dir=scratch_dir)


@dataclass(frozen=True)
class ApiEndpoint:
    host: str
    port: int
    server_name: str  # what its certificate must be for
    authorities: Reloading[Certificates]


def find_endpoint(kubeconfig: Path | None) -> ApiEndpoint:
    """The current cluster of `kubeconfig`, or else the pod's own."""
    if kubeconfig is not None:
        return _from_kubeconfig(kubeconfig)
    if not in_cluster():
        raise ConfigError("outside a pod, --api-relay-port needs --authentication-kubeconfig")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    if not port.isdecimal():
        raise ConfigError(f"KUBERNETES_SERVICE_PORT: {port!r} is not a port")
    return ApiEndpoint(host, int(port), host, _ca_file(Path(SERVICE_ACCOUNT_DIR, "ca.crt")))


def _from_kubeconfig(path: Path) -> ApiEndpoint:
    cluster = current_cluster(path)
    url, _ = parse_server(cluster.server or "")
    if url.scheme != "https" or url.path.strip("/") or cluster.proxy_url:
        raise ConfigError(f"{path}: --api-relay-port needs an https server, with no path and no proxy-url")
    if cluster.certificate_authority:
        authorities = _ca_file(path.parent / cluster.certificate_authority)
    else:
        source = f"{path}: certificate-authority-data"
        try:
            pem = base64.b64decode(cluster.certificate_authority_data or "")
        except ValueError:
            raise ConfigError(f"{source}: expected base64") from None
        authorities = Reloading("cluster-ca", [], lambda: parse_authorities(pem, source))
    host = url.hostname or ""
    return ApiEndpoint(host, url.port or 443, cluster.tls_server_name or host, authorities)


def _ca_file(path: Path) -> Reloading[Certificates]:
    return Reloading("cluster-ca", [path], lambda pem: parse_authorities(pem, str(path)))


def copy_service_account(source: Path, copy: Path, added_ca: bytes) -> Reloading[None]:
    """Keeps `copy` like `source`, except that its ca.crt ends with `added_ca`. The token goes on rotating."""
    names = [name for name in ("ca.crt", "token", "namespace") if (source / name).exists()]

    def write(*contents: bytes) -> None:
        try:
            copy.mkdir(exist_ok=True)
            for name, content in zip(names, contents, strict=True):
                ensure_file(copy / name, content + b"\n" + added_ca if name == "ca.crt" else content, 0o640)
        except OSError as error:
            raise ConfigError(f"cannot keep the server's service account in {copy}: {error}") from None

    return Reloading("service-account", [source / name for name in names], write)
