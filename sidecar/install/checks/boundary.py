"""Whether anything gets past an installed sidecar."""

from collections.abc import Iterator

from sidecar.install import layout
from sidecar.install.checks.findings import Finding, failed, ok, refused, warning
from sidecar.install.checks.live import Installation
from sidecar.install.command_line import Flags
from sidecar.install.model import value_at
from sidecar.install.plan import trust_flags
from sidecar.install.plan.handover import variable_value
from sidecar.install.relay.handover import ACCOUNT_MOUNT, LISTENER_ANNOTATION, relay_variables
from sidecar.install.relay.server_config import COPIED_FROM, digest
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_REWRITE = "run `audit-sidecar overlay` again on the server's own manifests, which have no sidecar, and apply"


def boundary(installation: Installation) -> Iterator[Finding]:
    server, flags = installation.server, installation.public_flags
    inner_port = flags.last("backend-url").rstrip("/").rpartition(":")[2]
    gaps = [
        *(
            _relay_gaps(installation, inner_port)
            if flags.last("api-relay-port")
            else _handover_gaps(server, flags, inner_port)
        ),
        *_public_port_gaps(server, flags),
        *_ways_to_the_key(installation),
    ]
    yield from gaps or [ok("the server believes the sidecar alone")]


def _handover_gaps(server: AggregatedServer, sidecar_flags: Flags, inner_port: str) -> Iterator[Finding]:
    """What `by_flags` did to the server, and has been undone."""
    for name, wanted in layout.server_flags(inner_port).items():
        # Allowed names add up, and the pod's CA has signed no other client.
        if name != "requestheader-allowed-names" and (given := server.flags.last(name)) != wanted:
            yield failed(f"the server's --{name} is {given or 'unset'}, not {wanted}", _REWRITE)
    for flag in trust_flags.foreign_header_flags(server.flags):
        yield failed(f"the server's {flag} makes it believe a header that the sidecar passes on", _REWRITE)
    yield from _wider_trust(server, sidecar_flags)

    sealing = layout.SEALING_FLAGS | layout.NO_CLIENT_CA
    cannot_be_sealed = trust_flags.overrides_authentication_kubeconfig(server)
    if cannot_be_sealed or any(server.flags.last(name) != value for name, value in sealing.items()):
        way = "on the node, through hostNetwork," if server.pod.host_network else "who may port-forward"
        yield warning(
            f"the server is not sealed, so a token holder {way} can call 127.0.0.1:{inner_port} unaudited",
            "limit who can reach into the pod" if cannot_be_sealed else f"{_REWRITE}; leave out --unsealed",
        )


def _wider_trust(server: AggregatedServer, sidecar_flags: Flags) -> Iterator[Finding]:
    """A setting that the server got after the plan was made never reached the sidecar."""
    appended = layout.server_flags(0) | layout.UID_FLAG | layout.SEALING_FLAGS | layout.NO_CLIENT_CA
    own_flags = Flags(flag for flag in server.flags if appended.get(flag.name) != flag.value)
    try:
        own = trust_flags.carried_settings(server, own_flags)
    except ConfigError as error:
        yield refused(error)
        return
    carried = trust_flags.trust_settings(sidecar_flags)
    for name, value in own.items():
        # The sidecar may serve another certificate, and the server keeps only the standard header names.
        if name.startswith(("tls-cert", "tls-private")) or name in trust_flags.STANDARD_HEADERS:
            continue
        if carried.get(name) != value:
            yield failed(
                f"the server has --{name}={value}, but the sidecar in front of it does not", _REWRITE
            )


def _public_port_gaps(server: AggregatedServer, sidecar_flags: Flags) -> Iterator[Finding]:
    public_port = sidecar_flags.last("secure-port")
    for port in server.routed_ports:
        if str(port) != public_port:
            yield failed(
                f"the Service leads to port {port}", f"point it at the sidecar's port, {public_port}"
            )
        for kind in server.container.tcp_probes(port):
            yield warning(f"the server's {kind} is a tcpSocket, which tests only the sidecar", _REWRITE)


def _ways_to_the_key(installation: Installation) -> Iterator[Finding]:
    if mount := installation.public_container.mount_of(installation.public_flags.last("pki-dir")):
        for name in installation.other_mounters(mount):
            yield failed(
                f"container {name} mounts the sidecar's key, with which it can pose as any user",
                f"remove its mount of {mount.name}",
            )


def _relay_gaps(installation: Installation, inner_port: str) -> Iterator[Finding]:
    """What `relay.handover` did and has been undone, and the ways around that it could not close."""
    server = installation.server
    for name, wanted in relay_variables(installation.public_flags.last("api-relay-port")).items():
        if variable_value(server, name) != wanted:
            yield failed(f"the server's {name} is not {wanted}, so it does not use the relay", _REWRITE)
    if ACCOUNT_MOUNT not in server.container.volume_mounts:
        yield failed("the server's ca.crt lacks the pod's CA, so it cannot use the relay", _REWRITE)
    yield from _stale_copy(installation)
    if not (server.profile and server.profile.callers == "front-proxy") and inner_port.isdecimal():
        yield _way_around(installation, int(inner_port))


def _stale_copy(installation: Installation) -> Iterator[Finding]:
    origin = installation.server.pod_metadata.annotations.get(COPIED_FROM, "").split("/")
    if len(origin) == 3:
        name, key, copied = origin
        text = value_at(installation.get_if_visible("configmaps", name), ("data", key))
        if text is not None and digest(text) != copied:
            yield warning(f"ConfigMap {name} has changed since the server's copy of it was made", _REWRITE)


def _way_around(installation: Installation, port: int) -> Finding:
    server = installation.server
    if server.pod.host_network:
        return warning(
            f"a way around remains: the server answers on the node's port {port}, unaudited",
            "close that port to the network in the node's firewall",
        )
    on_network = server.pod_metadata.annotations.get(LISTENER_ANNOTATION) != "loopback"
    if on_network and not installation.isolation()["ingress"].closes(port):
        return failed(
            f"a way around remains: other pods can call the server on port {port}, unaudited",
            "close that port in every NetworkPolicy that selects the pod",
        )
    return warning(
        f"the server cannot be sealed, so whoever may port-forward can call its port {port} unaudited",
        "limit who can reach into the pod",
    )
