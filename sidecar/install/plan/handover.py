"""How the sidecar takes a server's place, with its port, its probes, its files and its variables.

`by_flags` and the relay each begin a plan with these parts, and the planner adds the rest.
"""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from sidecar.install import layout
from sidecar.install.model import PROBES, Item, Mount, Variable, value_at
from sidecar.install.plan.edits import Put, Remove
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import (
    ALL_CONTAINERS,
    EACH,
    Equals,
    HasWords,
    Matches,
    Precondition,
    lacks,
    no_further,
    unchanged,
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

BACKEND_MOUNT = Mount(layout.BACKEND_VOLUME, layout.BACKEND_DIR, read_only=True)  # as the server has it

# The kubelet does not give these to the pod's fsGroup.
_UNOWNED_VOLUMES = ("hostPath", "nfs")


def take_port(plan: Plan, port: int) -> None:
    """Gives the server's port to the sidecar, and finds the two that the pod then needs besides."""
    plan.public_port = port
    plan.admin_port = add_port(plan, plan.choices.admin_port, "--admin-port")
    plan.inner_port = add_port(plan, plan.choices.inner_port, "--inner-port")


def add_port(plan: Plan, wanted: int = 0, flag: str = "") -> int:
    """The port `wanted`, which the operator gave with `flag`, or else the first that nothing uses."""
    # Any number in the pod may be a port: not every listener is declared.
    mentioned = re.findall(r"\b[0-9]{1,5}\b", msgspec.json.encode(plan.server.pod).decode())
    taken = {plan.public_port, *plan.added_ports, *map(int, mentioned)}
    if wanted and (wanted < 1024 or wanted in taken):
        raise ConfigError(f"{flag}={wanted}: choose a port from 1024 up that the pod does not use")
    # Servers that share a node have different public ports, so these differ too.
    on_node = _FIRST_NODE_PORT + _BLOCK_SIZE * (plan.public_port % _NODE_BLOCKS)
    ports = itertools.count(on_node if plan.server.pod.host_network else layout.ADMIN_PORT)
    port = wanted or next(port for port in ports if port not in taken and port != plan.choices.inner_port)
    plan.added_ports.append(port)
    return port


def share(plan: Plan, mounts: list[Mount | None], variables: Iterable[str] = ()) -> None:
    """Gives the sidecar these of the server's, and whatever leads the server to kube-apiserver."""
    container, mounts = plan.server.container, [*mounts, *cluster_mounts(plan.server)]
    plan.mounts = [mount for mount in container.volume_mounts if mount in mounts]
    needed = {each.name for each in container.env if each.name.startswith("KUBERNETES_SERVICE_")}
    needed.update(variables)
    for variable in reversed(container.env):  # since a value may refer to the variables before it
        if variable.name in needed and variable is container.variable(variable.name):
            needed.update(re.findall(r"\$\(([^)]+)\)", variable.value))
            plan.env.insert(0, variable)


def replace_tcp_probes(plan: Plan) -> None:
    """Turns each tcpSocket probe of the public port, which would test only the sidecar, into a request."""
    server = plan.server
    for kind in PROBES:
        path = (*server.path, kind, "tcpSocket", "port")
        plan.preconditions.append(
            unchanged("the server's tcpSocket probes have changed", server.template, path)
        )
    # An open port never depended on etcd, and restarting the server would not mend that.
    request = {"path": f"{plan.probe_path}?exclude=etcd", "port": plan.public_port, "scheme": "HTTPS"}
    probes = server.container.tcp_probes(plan.public_port)
    for kind, probe in probes.items():
        if not plan.probe_path:
            raise ConfigError(
                f"the {kind} of {server} is a tcpSocket, which would test only the sidecar; "
                "make it an httpGet of a path that the server answers without credentials"
            )
        plan.edits.append(Remove((*server.path, kind, "tcpSocket"), probe["tcpSocket"]))
        plan.edits.append(Put((*server.path, kind, "httpGet"), request))
        if probe.get("timeoutSeconds", 1) == 1:
            plan.edits.append(Put((*server.path, kind, "timeoutSeconds"), layout.PROBE_SECONDS))
    if probes:
        plan.notes.append(
            "The server's tcpSocket probes become requests, because they would test only the sidecar."
        )


def cluster_mounts(server: AggregatedServer) -> list[Mount]:
    """The server's service-account token, if it is mounted by hand."""
    return [m for m in server.container.volume_mounts if re.fullmatch(_ACCOUNT_MOUNT, m.mount_path)]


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


def assumptions(plan: Plan) -> Iterator[Precondition]:
    """That everything which bears on trust, and on the ports, is as the handover found it."""
    server = plan.server
    yield from _same_flags(server)
    yield from _same_variables(server, plan.env)
    for mount in plan.mounts:
        yield from same_mount(server, mount)
    mount_paths = (*server.path, "volumeMounts", EACH, "mountPath")
    yield no_further(
        "the service-account token is mounted by hand", server.template, mount_paths, _ACCOUNT_MOUNT
    )
    automount = server.pod.automount_service_account_token
    complaint = f"the service-account token is {'not ' if automount else ''}mounted automatically"
    yield Matches(complaint, ("spec", "automountServiceAccountToken"), "false", expected=not automount)
    yield from _same_ports(server, plan)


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


def _same_ports(server: AggregatedServer, plan: Plan) -> Iterator[Precondition]:
    mention = rf".*\b({'|'.join(map(str, plan.added_ports))})\b.*"
    for place in [(("command", "args"), EACH), (("env", "ports"), EACH, ("value", "containerPort"))]:
        yield lacks("the sidecar's ports are taken", (*ALL_CONTAINERS, *place), mention)
    on_node = server.pod.host_network
    yield Matches(
        f"the pod {'has left' if on_node else 'uses'} hostNetwork", ("spec", "hostNetwork"), "true", on_node
    )
    if server.flags.last("secure-port"):
        return
    # Without the flag, only the declared ports would show that the program's default has changed.
    complaint, ports = "the server's ports have changed", (*server.path, "ports")
    in_use = (plan.public_port, plan.inner_port)
    declared = [port for port in server.container.ports if port.container_port in in_use]
    for port in declared:
        if port.name:
            yield Equals(complaint, (*ports, Item("name", port.name), "containerPort"), port.container_port)
        else:
            yield Matches(complaint, (*ports, EACH, "containerPort"), str(port.container_port))
    if not declared:
        yield no_further(complaint, server.template, (*ports, EACH, "containerPort"))
