"""The handover from a server that takes the flags of k8s.io/apiserver: more flags move it and seal it."""

import re
from collections.abc import Iterator

import msgspec

from sidecar.install import layout
from sidecar.install.command_line import last, values, words
from sidecar.install.model import Item, Mount, value_at
from sidecar.install.plan import trust_flags
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.edits import Append, Edit, Merge, Remove
from sidecar.install.plan.handover import (
    Handover,
    PortPicker,
    cluster_mounts,
    cluster_variables,
    mount_for,
    variables,
)
from sidecar.install.plan.preconditions import EACH, Equals, Precondition, lacks, no_further
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_DEFAULT_PORT = 443
_PROBE_FLAGS = ("anonymous-auth", "authorization-always-allow-paths")  # with these, /livez may be refused
# It is common, and exits on --requestheader-uid-headers.
_BEFORE_UID_HEADERS = r".*metrics-server:v0.[0-7]\b.*"


def hand_over(server: AggregatedServer, choices: Choices) -> Handover:
    _refuse_unreadable_words(server)
    _refuse_second_listener(server)
    settings = trust_flags.carried_settings(server, server.flags) | _bind_address(server)
    _refuse_unshared_certificate(server, settings)
    needed = [
        mount_for(server, f"--{name}={path}", path, private=name in trust_flags.PRIVATE_FILES)
        for name, path in settings.items()
        if name in trust_flags.FILES
    ]
    needed += cluster_mounts(server)
    names = {variable.name for variable in cluster_variables(server)}
    names.update(re.findall(r"\$\((.+)\)", settings.get("bind-address", "")))

    public_port = _public_port(server)
    ports = PortPicker(server, public_port, choices)

    uid_header = choices.uid_header or bool(values(server.flags, "requestheader-uid-headers"))
    appended = layout.server_flags(ports.inner) | (layout.UID_FLAG if uid_header else {})
    if choices.seal:
        appended |= layout.SEALING_FLAGS | (layout.NO_CLIENT_CA if "client-ca-file" in settings else {})
    return Handover(
        public_port=public_port,
        inner_port=ports.inner,
        admin_port=ports.admin,
        added_ports=ports.picked,
        sealed=choices.seal and not trust_flags.overrides_authentication_kubeconfig(server),
        settings=settings,
        mounts=[mount for mount in server.container.volume_mounts if mount in needed],
        env=variables(server, names),
        edits=_server_edits(server, appended),
        preconditions=list(_preconditions(server, settings, uid_header)),
        uid_header=uid_header,
        probe_path="" if any(values(server.flags, name) for name in _PROBE_FLAGS) else "/livez",
        notes=[
            f"The sidecar takes port {public_port}; the server moves to 127.0.0.1:{ports.inner}.",
            *(f"The sidecar takes over {word}" for word in words(settings)),
            *(
                f"The server loses {flag}, because the sidecar sends it the standard headers."
                for flag in trust_flags.foreign_header_flags(server.flags)
            ),
        ],
    )


def _server_edits(server: AggregatedServer, appended: dict[str, str]) -> list[Edit]:
    """Its own args stay, since the last occurrence of a flag wins. Lists add up, so those are removed."""
    foreign = [place for flag in trust_flags.foreign_header_flags(server.flags) for place in flag.places]
    backend_pki = Mount(layout.BACKEND_VOLUME, layout.BACKEND_DIR, read_only=True)
    return [
        *(
            Remove((*server.path, field, index), getattr(server.container, field)[index])
            for field, index in reversed(foreign)
        ),
        Append((*server.path, "args"), words(appended)),
        Merge((*server.path, "volumeMounts"), [msgspec.to_builtins(backend_pki)]),
    ]


def _preconditions(
    server: AggregatedServer, settings: dict[str, str], uid_header: bool
) -> Iterator[Precondition]:
    if uid_header:
        yield lacks("the server is too old to take users' UIDs", (*server.path, "image"), _BEFORE_UID_HEADERS)
    # A certificate that appears in --cert-dir is one that the aggregator may verify. None is put in /tmp.
    if "tls-cert-file" not in settings and (folder := trust_flags.cert_dir(server)) != "/tmp":
        complaint, pattern = "a certificate is mounted in --cert-dir", rf"(\S*/)?{re.escape(folder)}/?"
        yield no_further(
            complaint, server.template, (*server.path, "volumeMounts", EACH, "mountPath"), pattern
        )
        for mount in (m for m in server.container.volume_mounts if re.fullmatch(pattern, m.mount_path)):
            yield Equals(
                complaint,
                (*server.path, "volumeMounts", Item("mountPath", mount.mount_path), "name"),
                mount.name,
            )
            yield Equals(complaint, ("spec", "volumes", Item("name", mount.name), "secret"), None)


def _refuse_second_listener(server: AggregatedServer) -> None:
    if "proxies.clusternet.io" in server.groups:
        raise ConfigError(
            f"{server} also binds its peer port to --bind-address, so on loopback its "
            "other replicas could not reach it; use its own --audit-* flags"
        )


def _refuse_unreadable_words(server: AggregatedServer) -> None:
    container = server.container
    if not (container.command or container.args):
        raise ConfigError(
            f"{server} has no command or args, and adding args would replace its image's own; "
            "copy those into the manifest"
        )
    read = {place for flag in server.flags for place in flag.places}
    flags_began = False
    for field in ("command", "args"):
        for index, word in enumerate(getattr(container, field)):
            if (field, index) in read:
                flags_began = True
            elif word == "--" and flags_began:
                raise ConfigError(
                    f"{server} ends its flags with --, so it would ignore any that are appended; remove it"
                )
            elif word.startswith("$("):
                raise ConfigError(f"{server} has the argument {word}, which could be any flag; write it out")


def _refuse_unshared_certificate(server: AggregatedServer, settings: dict[str, str]) -> None:
    for route in server.routes:
        if not (route.api_service.spec.skips_verification or "tls-cert-file" in settings):
            raise ConfigError(
                f"APIService {route.api_service.metadata.name} verifies the certificate of {server}, which "
                "has none mounted for the sidecar to serve; mount one from a Secret and name it in "
                "--tls-cert-file"
            )


def _bind_address(server: AggregatedServer) -> dict[str, str]:
    """The sidecar listens where the server did, which must be where the kubelet probes it."""
    address = last(server.flags, "bind-address")
    if address in ("", "0.0.0.0", "::"):
        return {}
    reference = re.fullmatch(r"\$\((.+)\)", address)
    variable = reference and server.container.variable(reference[1])
    field = variable and value_at(variable.value_from, ("fieldRef", "fieldPath"))
    if field == "status.podIP" or (field == "status.hostIP" and server.pod.host_network):
        return {"bind-address": address}
    raise ConfigError(
        f"{server} listens on {address} alone, and the sidecar would open it to the network; "
        "remove --bind-address, or set it from a variable that holds status.podIP"
    )


def _public_port(server: AggregatedServer) -> int:
    flag, routed = last(server.flags, "secure-port"), server.routed_ports
    if flag and not (re.fullmatch("[1-9][0-9]{0,4}", flag) and int(flag) < 65536):
        raise ConfigError(f"{server} has --secure-port={flag}, which is not a port")
    # Without the flag, the program's own default is in force, which need not be the library's.
    declared = {port.container_port for port in server.container.ports}
    ports = {int(flag)} | routed if flag else routed or declared or {_DEFAULT_PORT}
    if len(ports) > 1:
        raise ConfigError(
            f"cannot tell which of the ports {sorted(ports)} serves the API of {server}; "
            "--secure-port and the Service's targetPort must name the same one"
        )
    return min(ports)
