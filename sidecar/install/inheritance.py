"""The files and variables of the server that the sidecar needs as well."""

import posixpath
import re

from sidecar.install import layout
from sidecar.install.edits import value_at
from sidecar.install.model import Mount, Variable
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

# These patterns are in the syntax that Python and Go share, since kustomize and kube-apiserver use them too.
SERVICE_ACCOUNT_MOUNT = r"(/var)?/run/secrets(/kubernetes.io(/serviceaccount(/\S*)?)?)?/?"
WATCHED_VARIABLES = r"(KUBERNETES_SERVICE_|TLS_MIN_VERSION|TLS_CIPHER_SUITES)"

# The kubelet does not give these to the pod's fsGroup.
_UNOWNED_VOLUMES = ("hostPath", "nfs")


def cluster_mounts(server: AggregatedServer) -> list[Mount]:
    """The server's service-account token, if it is mounted by hand."""
    return [m for m in server.container.volume_mounts if re.fullmatch(SERVICE_ACCOUNT_MOUNT, m.mount_path)]


def cluster_variables(server: AggregatedServer) -> list[Variable]:
    """The server's own idea of where kube-apiserver is."""
    names = {variable.name for variable in server.container.env}
    return variables(server, {name for name in names if name.startswith("KUBERNETES_SERVICE_")})


def variables(server: AggregatedServer, names: set[str]) -> list[Variable]:
    """Those named and those that their values refer to, in the server's order."""
    needed, found = set(names), list[Variable]()
    for variable in reversed(server.container.env):
        if variable.name in needed and variable is server.container.variable(variable.name):
            needed.update(re.findall(r"\$\(([^)]+)\)", variable.value))
            found.insert(0, variable)
    return found


def variable_value(server: AggregatedServer, name: str) -> str | None:
    """Empty if the variable is unset, and None if the manifests do not show its value."""
    if variable := server.container.variable(name):
        return None if variable.value_from or "$(" in variable.value else variable.value
    for source in reversed(server.container.env_from):
        prefix, holder = str(source.get("prefix", "")), value_at(source, ("configMapRef", "name"))
        if not name.startswith(prefix):
            continue
        if not (config_map := server.objects.find("ConfigMap", holder or "", server.namespace)):
            return None
        if value := value_at(config_map, ("data", name.removeprefix(prefix))):
            return str(value)
    return ""


def mount_for(server: AggregatedServer, what: str, path: str, private: bool = False) -> Mount | None:
    """The mount through which the sidecar can read a file. `what` names it, as in `--tls-cert-file=/a`.

    A `private` file is one that only its owner may read. None stands for the service account's folder.
    """
    if posixpath.normpath(posixpath.dirname(path)) == layout.SERVICE_ACCOUNT_DIR:
        return None
    remedy = "mount it from a Secret, by an absolute path"
    if not (mount := server.container.mount_of(path)):
        raise ConfigError(
            f"{server} has {what}, which is on no volume that the sidecar could share; {remedy}"
        )
    if mount.sub_path_expr:
        raise ConfigError(f"{server} has {what}, mounted by subPathExpr; use subPath")
    volume = server.pod.volume(mount.name)
    filled = {m.name for container in server.pod.init_containers for m in container.volume_mounts}
    if "emptyDir" in volume and mount.name not in filled:
        raise ConfigError(f"{server} has {what}, on a volume that is empty when the sidecar starts; {remedy}")
    for kind in _UNOWNED_VOLUMES:
        if private and kind in volume:
            raise ConfigError(
                f"{server} has {what} on a {kind} volume, which fsGroup does not open to the non-root "
                f"sidecar; {remedy}"
            )
    return mount
