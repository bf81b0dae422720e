"""How the sidecar takes a server's place, with its port, its files and its variables.

`by_flags` and the relay each return a Handover, and the planner adds the rest.
"""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from sidecar.install import layout
from sidecar.install.command_line import last
from sidecar.install.model import Item, Json, Mount, Variable, value_at
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.edits import Edit, ObjectEdits
from sidecar.install.plan.preconditions import (
    ALL_CONTAINERS,
    EACH,
    Equals,
    HasWords,
    Matches,
    Precondition,
    lacks,
    no_further,
)
from sidecar.install.server import SHELL, AggregatedServer
from sidecar.support.errors import ConfigError

# On a node, each server has a block of its own below the range of NodePorts.
_FIRST_NODE_PORT, _NODE_BLOCKS, _BLOCK_SIZE = 11000, 4750, 4

TRUST_FLAGS = (
    "secure.port|bind.address|cert.dir|client.ca.file|disable.http2.serving"
    "|(tls|requestheader|authentication)[-_]"
)
_WATCHED_FLAGS = f"{TRUST_FLAGS}|kubeconfig|master|anonymous.auth|authorization.always.allow.paths"
_WATCHED_VARIABLES = r"KUBERNETES_SERVICE_\w*|TLS_MIN_VERSION|TLS_CIPHER_SUITES|KUBECONFIG"
_ACCOUNT_MOUNT = r"(/var)?/run/secrets(/kubernetes.io(/serviceaccount(/\S*)?)?)?/?"

# The kubelet does not give these to the pod's fsGroup.
_UNOWNED_VOLUMES = ("hostPath", "nfs")


@dataclass(frozen=True, kw_only=True)
class Handover:
    public_port: int  # the sidecar's
    inner_port: int  # the server's
    admin_port: int
    added_ports: list[int]  # all that the pod did not use before
    sealed: bool  # whether the server refuses every caller but the sidecar

    # For the sidecar's container.
    settings: dict[str, str]  # its flags, by name
    mounts: list[Mount]  # of the server's volumes
    env: list[Variable]

    # For the rest of the pod, and beyond.
    edits: list[Edit]
    object_edits: list[ObjectEdits] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)  # new objects; the plan gives them their namespace

    preconditions: list[Precondition] = field(default_factory=list)  # besides those of `assumptions`
    copied: dict[str, dict[str, str]] = field(default_factory=dict)  # the data that it read, by ConfigMap
    user: int = layout.USER  # the sidecar's
    uid_header: bool = False
    probe_path: str = "/livez"  # answers without credentials; empty if nothing is known to
    first_rules: str = ""  # the text of audit rules that come before the usual ones
    notes: list[str] = field(default_factory=list)  # whole sentences for the operator

    @property
    def self_signed(self) -> bool:
        return "tls-cert-file" not in self.settings


class PortPicker:
    """Hands out ports that nothing in the pod uses, beginning with `admin` and `inner`. `picked` has all."""

    def __init__(self, server: AggregatedServer, public_port: int, choices: Choices) -> None:
        # Any number in the pod may be a port: not every listener is declared.
        mentioned = re.findall(r"\b[0-9]{1,5}\b", msgspec.json.encode(server.pod).decode())
        self._taken = {public_port, *map(int, mentioned)}
        self._reserved = {choices.inner_port}
        # Servers that share a node have different public ports, so these differ too.
        on_node = _FIRST_NODE_PORT + _BLOCK_SIZE * (public_port % _NODE_BLOCKS)
        self._first = on_node if server.pod.host_network else layout.ADMIN_PORT
        self.picked: list[int] = []
        self.admin = self.pick(choices.admin_port, "--admin-port")
        self.inner = self.pick(choices.inner_port, "--inner-port")

    def pick(self, wanted: int = 0, flag: str = "") -> int:
        """The port `wanted`, which the operator gave with `flag`, or else the first free one."""
        if wanted and (wanted < 1024 or wanted in self._taken):
            raise ConfigError(f"{flag}={wanted}: choose a port from 1024 up that the pod does not use")
        unavailable = self._taken | self._reserved
        port = wanted or next(port for port in itertools.count(self._first) if port not in unavailable)
        self._taken.add(port)
        self.picked.append(port)
        return port


def cluster_mounts(server: AggregatedServer) -> list[Mount]:
    """The server's service-account token, if it is mounted by hand."""
    return [m for m in server.container.volume_mounts if re.fullmatch(_ACCOUNT_MOUNT, m.mount_path)]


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


def assumptions(server: AggregatedServer, handover: Handover) -> Iterator[Precondition]:
    """That everything which bears on trust, and on the ports, is as the handover found it."""
    yield from _same_flags(server)
    yield from _same_variables(server, handover.env)
    for mount in handover.mounts:
        yield from same_mount(server, mount)
    mount_paths = (*server.path, "volumeMounts", EACH, "mountPath")
    yield no_further(
        "the service-account token is mounted by hand", server.template, mount_paths, _ACCOUNT_MOUNT
    )
    automount = server.pod.automount_service_account_token
    complaint = f"the service-account token is {'not ' if automount else ''}mounted automatically"
    yield Matches(complaint, ("spec", "automountServiceAccountToken"), "false", expected=not automount)
    yield from _same_ports(server, handover)
    yield from handover.preconditions


def same_mount(server: AggregatedServer, mount: Mount) -> Iterator[Precondition]:
    complaint = f"the mount of {mount.name} has changed"
    place = (*server.path, "volumeMounts", Item("mountPath", mount.mount_path))
    for path in ((*place, "name"), (*place, "subPath")):
        yield Equals(complaint, path, value_at(server.template, path))
    for kind in (*_UNOWNED_VOLUMES, "emptyDir"):
        if (volume := server.pod.volume(mount.name)) and kind not in volume:
            yield Equals(complaint, ("spec", "volumes", Item("name", mount.name), kind), None)


def _same_flags(server: AggregatedServer) -> Iterator[Precondition]:
    """Each watched flag is still there, and there are no more than there were: so exactly the same."""
    watched = [flag for flag in server.flags if re.match(_WATCHED_FLAGS, flag.name)]
    occurrences = Counter(flag.name for flag in watched)
    for flag in watched:
        complaint, paths = f"--{flag.name} has changed", [(*server.path, *place) for place in flag.places]
        words = [value_at(server.template, path) for path in paths]
        if occurrences[flag.name] == 1 and paths[0][:-1] == paths[-1][:-1]:
            yield HasWords(complaint, paths[0][:-1], words)
        else:  # only their positions show which of them wins
            yield from (Equals(complaint, path, word) for path, word in zip(paths, words, strict=True))
    for name in ("command", "args"):
        complaint = "the server has further port, certificate or trust flags"
        suspect = rf"--?({_WATCHED_FLAGS}).*|\$\(.*|--"
        yield no_further(complaint, server.template, (*server.path, name, EACH), suspect)
    yield lacks("the server is started by a shell", (*server.path, "command", EACH), SHELL)
    if server.container.command and not server.container.args:  # or else our args would replace the image's
        yield Matches("the server has no command", (*server.path, "command", EACH))


def _same_variables(server: AggregatedServer, shared: list[Variable]) -> Iterator[Precondition]:
    pod, env = server.template, (*server.path, "env")
    for variable in server.container.env:
        if variable in shared or re.fullmatch(_WATCHED_VARIABLES, variable.name):
            path = (*env, Item("name", variable.name), "value")
            yield Equals(f"{variable.name} has changed", path, value_at(pod, path))
    complaint = "the server has further KUBERNETES_SERVICE or TLS variables"
    yield no_further(complaint, pod, (*env, EACH, "name"), _WATCHED_VARIABLES)
    # Their names are not compared, since kustomize may add a hash to each.
    sources = (*server.path, "envFrom", EACH, ("configMapRef", "secretRef"), "name")
    yield no_further("the server has further envFrom sources", pod, sources)


def _same_ports(server: AggregatedServer, handover: Handover) -> Iterator[Precondition]:
    mention = rf".*\b({'|'.join(map(str, handover.added_ports))})\b.*"
    for place in [(("command", "args"), EACH), (("env", "ports"), EACH, ("value", "containerPort"))]:
        yield lacks("the sidecar's ports are taken", (*ALL_CONTAINERS, *place), mention)
    on_node = server.pod.host_network
    yield Matches(
        f"the pod {'has left' if on_node else 'uses'} hostNetwork", ("spec", "hostNetwork"), "true", on_node
    )
    if last(server.flags, "secure-port"):
        return
    # Without the flag, only the declared ports would show that the program's default has changed.
    complaint, ports = "the server's ports have changed", (*server.path, "ports")
    in_use = (handover.public_port, handover.inner_port)
    declared = [port for port in server.container.ports if port.container_port in in_use]
    for port in declared:
        if port.name:
            yield Equals(complaint, (*ports, Item("name", port.name), "containerPort"), port.container_port)
        else:
            yield Matches(complaint, (*ports, EACH, "containerPort"), str(port.container_port))
    if not declared:
        yield no_further(complaint, server.template, (*ports, EACH, "containerPort"))
