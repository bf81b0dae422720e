"""Profiles: what manifests do not show about a server without trust flags. See profiles.yaml."""

from importlib import resources
from pathlib import Path
from typing import Literal

import msgspec

from sidecar.config.parsing import parse_config
from sidecar.support.errors import ConfigError


class _ProfileFields(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class CertificateSource(_ProfileFields):
    """With neither `folder` nor `secret`, the certificate is in the Secret that is mounted for TLS."""

    folder: str = ""  # in the server's container
    secret: str = ""  # one that the server reads through the API; {workload} is the workload's name
    cert_name: str = "tls.crt"
    key_name: str = "tls.key"


class ConfigFile(_ProfileFields):
    """The server's configuration, a JSON or YAML file from a ConfigMap."""

    path: str
    settings: dict[str, str] = {}  # these move the listener to {port}
    if_self_signed: dict[str, str] = {}  # these give a server with no certificate the pod's, from {pki}
    client_ca_key: str = ""  # the setting that names a CA of client certificates
    other_cluster_key: str = ""  # the setting that overrides the in-cluster configuration


class ServerProfile(_ProfileFields):
    name: str
    group: str = ""  # of an APIService, by which the server is recognised
    refusal: str = ""  # why it cannot be audited
    callers: Literal["front-proxy", "any", "unknown"] = "unknown"  # whom it authenticates
    certificate: CertificateSource = msgspec.field(default_factory=CertificateSource)
    args: list[str] = []  # these move the listener to {port}
    config: ConfigFile | None = None
    loopback: bool = False  # the move also takes the listener off the network
    sidecar_flags: dict[str, str] = {}
    rules: str = ""  # the text of audit rules that come before the usual ones
    note: str = ""

    @property
    def moves(self) -> bool:
        return bool(self.args or (self.config and self.config.settings))


GENERIC = ServerProfile(
    name="the server",
    note="No profile describes this server. It is assumed to read the front proxy's CA from the ConfigMap "
    "extension-apiserver-authentication, and to serve tls.crt from its Secret; if not, give --relay-profile.",
)


def known_profiles() -> list[ServerProfile]:
    source = resources.files(__package__) / "profiles.yaml"
    return parse_config(source.read_bytes(), source.name, list[ServerProfile])


def profile_for(groups: list[str]) -> ServerProfile | None:
    return next((profile for profile in known_profiles() if profile.group in groups), None)


def read_profile(path: Path) -> ServerProfile:
    try:
        return parse_config(path.read_bytes(), str(path), ServerProfile)
    except OSError as error:
        raise ConfigError(f"--relay-profile: {path}: {error.strerror}") from None
