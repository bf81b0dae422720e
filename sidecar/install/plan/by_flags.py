"""The handover from a server that takes the flags of k8s.io/apiserver: more flags move it and seal it."""

import re
from collections.abc import Iterator

import msgspec

from sidecar.install import layout
from sidecar.install.command_line import words
from sidecar.install.model import Item, value_at
from sidecar.install.plan import trust_flags
from sidecar.install.plan.edits import Append, Merge, Remove
from sidecar.install.plan.handover import BACKEND_MOUNT, mount_for, share, take_port
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import EACH, Equals, Precondition, lacks, no_further
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

_DEFAULT_PORT = 443
_PROBE_FLAGS = ("anonymous-auth", "authorization-always-allow-paths")  # with these, /livez may be refused
# It is common, and exits on --requestheader-uid-headers.
_BEFORE_UID_HEADERS = r".*metrics-server:v0.[0-7]\b.*"


def hand_over(plan: Plan) -> None:
    server = plan.server
    _refuse_unreadable_words(server)
    _refuse_second_listener(server)
    plan.settings = trust_flags.carried_settings(server, server.flags) | _bind_address(server)
    _refuse_unshared_certificate(plan)
    mounts = [
        mount_for(server, f"--{name}={path}", path, private=name in trust_flags.PRIVATE_FILES)
        for name, path in plan.settings.items()
        if name in trust_flags.FILES
    ]
    share(plan, mounts, re.findall(r"\$\((.+)\)", plan.settings.get("bind-address", "")))
    take_port(plan, _public_port(server))
    plan.probe_path = "" if any(map(server.flags.values, _PROBE_FLAGS)) else "/livez"
    plan.notes.append(
        f"The sidecar takes port {plan.public_port}; the server moves to 127.0.0.1:{plan.inner_port}."
    )
    plan.notes += [f"The sidecar takes over {word}" for word in words(plan.settings)]
    _edit_flags(plan)
    if plan.self_signed:
        plan.preconditions += _no_certificate(server)


def _edit_flags(plan: Plan) -> None:
    """Its own args stay, since the last occurrence of a flag wins. Lists add up, so those are removed."""
    server, appended = plan.server, layout.server_flags(plan.inner_port)
    if plan.choices.uid_header or server.flags.values("requestheader-uid-headers"):
        appended |= layout.UID_FLAG
        complaint = "the server is too old to take users' UIDs"
        plan.preconditions.append(lacks(complaint, (*server.path, "image"), _BEFORE_UID_HEADERS))
    if not plan.choices.unsealed:
        appended |= layout.SEALING_FLAGS | (layout.NO_CLIENT_CA if "client-ca-file" in plan.settings else {})
        plan.sealed = not trust_flags.overrides_authentication_kubeconfig(server)
    for flag in trust_flags.foreign_header_flags(server.flags):
        plan.notes.append(f"The server loses {flag}, because the sidecar sends it the standard headers.")
        for path in ((*server.path, *place) for place in flag.places):
            plan.edits.insert(0, Remove(path, value_at(server.template, path)))  # the last word goes first
    plan.edits.append(Append((*server.path, "args"), words(appended)))
    plan.edits.append(Merge((*server.path, "volumeMounts"), [msgspec.to_builtins(BACKEND_MOUNT)]))


def _no_certificate(server: AggregatedServer) -> Iterator[Precondition]:
    # A certificate that appears in --cert-dir is one that the aggregator may verify. None is put in /tmp.
    if (folder := trust_flags.cert_dir(server)) != "/tmp":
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


def _refuse_unshared_certificate(plan: Plan) -> None:
    for route in plan.server.routes:
        if plan.self_signed and not route.api_service.spec.skips_verification:
            raise ConfigError(
                f"APIService {route.api_service.metadata.name} verifies the certificate of {plan.server}, "
                "which has none mounted for the sidecar to serve; mount one from a Secret and name it in "
                "--tls-cert-file"
            )


def _bind_address(server: AggregatedServer) -> dict[str, str]:
    """The sidecar listens where the server did, which must be where the kubelet probes it."""
    address = server.flags.last("bind-address")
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
    flag, routed = server.flags.last("secure-port"), server.routed_ports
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
