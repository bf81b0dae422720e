"""Finding the certificate that a server keeps for itself, so that the sidecar can serve it too."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.install import layout
from sidecar.install.model import FieldPath, Mount, value_at
from sidecar.install.plan.handover import mount_for
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import unchanged
from sidecar.install.relay.profiles import CertificateSource, ServerProfile
from sidecar.install.server import AggregatedServer, tls_secret_mounts
from sidecar.support.errors import ConfigError


@dataclass(frozen=True)
class SharedCertificate:
    settings: dict[str, str]  # the sidecar's flags; none if the server will use the pod's certificate
    mounts: Sequence[Mount | None] = ()  # of the server's volumes
    written_by_server: bool = False


def shared_certificate(server: AggregatedServer, profile: ServerProfile) -> SharedCertificate:
    source = profile.certificate
    if source.secret:
        folder, name = f"{layout.PKI_DIR}/serving", source.secret.replace("{workload}", server.name)
        files = _flags(f"{folder}/{source.cert_name}", f"{folder}/{source.key_name}")
        return SharedCertificate(files | {"tls-secret": f"$(POD_NAMESPACE)/{name}"})
    folder = source.folder or _only_secret(server)
    mount = server.container.mount_of(folder)
    unverified = all(route.api_service.spec.skips_verification for route in server.routes)
    if mount is None and unverified and profile.config and profile.config.if_self_signed:
        return SharedCertificate({})
    if mount and "emptyDir" in server.pod.volume(mount.name) and source == CertificateSource(folder):
        # k8s.io/apiserver signs its own under these names, once it runs.
        return SharedCertificate(
            _flags(f"{folder}/apiserver.crt", f"{folder}/apiserver.key"), [mount], written_by_server=True
        )
    cert, key = f"{folder}/{source.cert_name}", f"{folder}/{source.key_name}"
    needed = [mount_for(server, f"the file {path}", path, private=True) for path in (cert, key)]
    return SharedCertificate(_flags(cert, key), needed)


def run_as_owner_of_key(plan: Plan) -> None:
    """A server writes its key for its own user alone."""
    server = plan.server
    contexts: list[FieldPath] = [(*server.path, "securityContext"), ("spec", "securityContext")]

    def setting(name: str) -> Any:
        given = (value_at(server.template, (*context, name)) for context in contexts)
        return next((value for value in given if value is not None), None)

    user = setting("runAsUser")
    if user == 0 or (user is None and not setting("runAsNonRoot")):
        raise ConfigError(
            f"{server} may write its key as root, and the sidecar could not read it; "
            "give it a runAsUser other than 0, or mount its certificate from a Secret"
        )
    for path in ((*context, "runAsUser") for context in contexts):
        plan.preconditions.append(unchanged("the server's user has changed", server.template, path))
    plan.user = user or layout.USER  # the user of distroless images is ours too


def _only_secret(server: AggregatedServer) -> str:
    mounts = tls_secret_mounts(server.pod, server.container)
    if len(mounts) != 1:
        raise ConfigError(f"cannot tell where {server} keeps its certificate; say so with --relay-profile")
    return mounts[0].mount_path.rstrip("/")


def _flags(cert: str, key: str) -> dict[str, str]:
    return {"tls-cert-file": cert, "tls-private-key-file": key}
