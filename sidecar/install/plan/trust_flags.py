"""The server's certificate and trust settings, as flags for the sidecar that stands in its place.

A setting that the sidecar cannot honour is refused. Dropping it could let in someone whom the server refused.
"""

import posixpath
import re

from sidecar.install import layout
from sidecar.install.command_line import Flag, Flags
from sidecar.install.plan.handover import TRUST_FLAGS, variable_value
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

# What the sidecar sends to the server, whatever names it reads itself.
STANDARD_HEADERS = {
    "requestheader-username-headers": "X-Remote-User",
    **layout.UID_FLAG,
    "requestheader-group-headers": "X-Remote-Group",
    "requestheader-extra-headers-prefix": "X-Remote-Extra-",
}
PRIVATE_FILES = ("tls-private-key-file", "authentication-kubeconfig")
FILES = ("tls-cert-file", "client-ca-file", "requestheader-client-ca-file", *PRIVATE_FILES)
_SCALARS = (
    *FILES,
    "tls-min-version",
    "disable-http2-serving",
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "authentication-token-webhook-cache-ttl",
)
_LISTS = ("tls-cipher-suites", "requestheader-allowed-names", *STANDARD_HEADERS)
_UNDERSTOOD = (*_SCALARS, *_LISTS, "secure-port", "bind-address", "cert-dir")

_DEFAULT_CERT_DIR = "apiserver.local.config/certificates"
_TLS_VERSIONS = {"1.2": "VersionTLS12", "1.3": "VersionTLS13"}


def carried_settings(server: AggregatedServer, flags: Flags) -> dict[str, str]:
    """The sidecar's flags for the server's own `flags`, which leave out any that a plan has appended."""
    for flag in flags:
        if re.match(TRUST_FLAGS, flag.name) and flag.name not in _UNDERSTOOD:
            raise ConfigError(
                f"{server} has --{flag.name}, which the sidecar cannot honour in its place; remove it"
            )
        if flag.name in _UNDERSTOOD and flag.name != "bind-address" and "$(" in flag.value:
            raise ConfigError(f"{server} takes --{flag.name} from a variable; write its value out")
    settings = trust_settings(flags) | _from_environment(server) | _authentication_cluster(server, flags)
    if "tls-cert-file" not in settings:
        settings = certificate_in_cert_dir(server) | settings
    return {name: value for name, value in settings.items() if value}


def trust_settings(flags: Flags) -> dict[str, str]:
    """The certificate and trust flags in force, each with one value."""
    scalars = {name: value for name in _SCALARS if (value := flags.last(name))}
    return scalars | {name: ",".join(filter(None, given)) for name in _LISTS if (given := flags.values(name))}


def foreign_header_flags(flags: Flags) -> list[Flag]:
    """Those that would make the server believe, over the sidecar's certificate, a header it did not write.

    Without --requestheader-client-ca-file they have been ignored so far, and the patch adds that flag.
    """
    return [
        flag for flag in flags if flag.value.lower() != STANDARD_HEADERS.get(flag.name, flag.value).lower()
    ]


def cert_dir(server: AggregatedServer) -> str:
    return posixpath.normpath(server.flags.last("cert-dir") or _DEFAULT_CERT_DIR)


def certificate_in_cert_dir(server: AggregatedServer) -> dict[str, str]:
    """The server uses apiserver.crt in --cert-dir if it is there, and otherwise signs its own."""
    folder = cert_dir(server)
    for mount in server.container.volume_mounts:
        path = posixpath.normpath(mount.mount_path)
        # A relative folder starts at the image's working directory, which no manifest shows.
        is_folder = path == folder or path.endswith(f"/{folder}")
        if is_folder and server.pod.volume(mount.name).keys() & {"secret", "projected"}:
            return {"tls-cert-file": f"{path}/apiserver.crt", "tls-private-key-file": f"{path}/apiserver.key"}
    return {}


def overrides_authentication_kubeconfig(server: AggregatedServer) -> bool:
    """Porch replaces that flag's value with --kubeconfig's, even with an empty one."""
    return "porch.kpt.dev" in server.groups


def _authentication_cluster(server: AggregatedServer, flags: Flags) -> dict[str, str]:
    kubeconfig = flags.last("kubeconfig")
    if overrides_authentication_kubeconfig(server):
        return {"authentication-kubeconfig": kubeconfig}
    if kubeconfig and not flags.values("authentication-kubeconfig"):
        raise ConfigError(
            f"{server} has --kubeconfig, which in some servers also chooses the cluster that authenticates "
            "callers; add --authentication-kubeconfig with that cluster's file, or empty for the pod's own"
        )
    return {}


def _from_environment(server: AggregatedServer) -> dict[str, str]:
    """Calico reads its TLS settings from variables, which override its flags."""
    settings = {}
    for flag, name in {
        "tls-min-version": "TLS_MIN_VERSION",
        "tls-cipher-suites": "TLS_CIPHER_SUITES",
    }.items():
        value = variable_value(server, name)
        if value is None and (server.container.variable(name) or "projectcalico.org" in server.groups):
            raise ConfigError(f"{server} may take {name} from another object; write its value out in env")
        if value:
            settings[flag] = _TLS_VERSIONS.get(value, value.replace(" ", ""))
    if not re.fullmatch("VersionTLS1[0-3]", version := settings.get("tls-min-version", "VersionTLS12")):
        raise ConfigError(f"{server} has TLS_MIN_VERSION={version}; set it to 1.2 or 1.3")
    if server.flags.last("tls-min-version") > version:  # other programs ignore the variable
        settings.pop("tls-min-version", None)
    return settings
