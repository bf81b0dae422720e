"""Profiles: what manifests do not show about a server without trust flags. See profiles.yaml."""

import re
from importlib import resources
from typing import Annotated, Literal

import msgspec

from sidecar.config.parsing import parse_config

KNOWN_PROFILES = resources.files(__package__) / "profiles.yaml"

# Such as "0.17 to 0.19". Only the last number differs, and a tag may have further ones.
_Releases = Annotated[str, msgspec.Meta(pattern=r"\A((?:[0-9]+\.)*)[0-9]{1,3} to \1[0-9]{1,3}\Z")]


class _ProfileFields(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    pass


class CertificateSource(_ProfileFields):
    """With neither `folder` nor `secret`, the certificate is in the Secret that is mounted for TLS."""

    folder: str = ""  # in the server's container
    secret: str = ""  # one that the server may watch through the API; {workload} is the workload's name
    cert_name: str = "tls.crt"
    key_name: str = "tls.key"


class ConfigFile(_ProfileFields):
    """The server's configuration, a JSON or YAML file from a ConfigMap."""

    path: str
    # Below, a dot in a setting's name leads into a map.
    settings: dict[str, str] = {}  # these move the listener to {port}, or to {portNumber} without quotes
    if_self_signed: dict[str, str] = {}  # these give a server with no certificate the pod's, from {pki}
    client_ca_key: str = ""  # the setting that names a CA of client certificates
    min_version_key: str = ""  # the settings that mean what --tls-min-version and --tls-cipher-suites do
    cipher_suites_key: str = ""
    refused_keys: list[str] = []  # settings that the sidecar cannot honour in the server's place
    other_cluster_key: str = ""  # the setting that overrides the in-cluster configuration


class ServerProfile(_ProfileFields):
    name: str
    group: str = ""  # of an APIService, by which the server is recognised
    releases: list[_Releases] = []  # those that it was checked against; if none, it holds for any
    refusal: str = ""  # why it cannot be audited
    callers: Literal["front-proxy", "any", "unknown"] = "unknown"  # whom it authenticates
    certificate: CertificateSource = msgspec.field(default_factory=CertificateSource)
    args: list[str] = []  # these move the listener to {port}
    config: ConfigFile | None = None
    loopback: bool = False  # the move also takes the listener off the network
    sidecar_flags: dict[str, str] = {}
    rules: str = ""  # the text of audit rules that come before the usual ones
    note: str = ""

    def __post_init__(self) -> None:
        moving = [*self.args, *(self.config.settings.values() if self.config else [])]
        if (moving or self.loopback) and not any(
            "{port}" in text or text == "{portNumber}" for text in moving
        ):
            raise ValueError(
                "its args or settings must move the listener to {port}, where the sidecar calls it"
            )

    @property
    def image_pattern(self) -> str:
        """Matches an image whose tag names one of `releases`, as v0.17.2 and edge-25.4.1 do."""
        known = []
        for each in self.releases:
            (head, dot, first), (_, _, last) = (end.rpartition(".") for end in each.split(" to "))
            known.append(f"{re.escape(head + dot)}({'|'.join(map(str, range(int(first), int(last) + 1)))})")
        return rf"[^@\s]*:([a-z]+-)?v?({'|'.join(known)})([-.@]\S*)?"

    @property
    def moves(self) -> bool:
        return bool(self.args or (self.config and self.config.settings))


GENERIC = ServerProfile(
    name="the server",
    note="No profile describes this server. It is assumed to read the front proxy's CA from the ConfigMap "
    "extension-apiserver-authentication, and to serve tls.crt from its Secret; if not, give --relay-profile.",
)


def known_profiles() -> list[ServerProfile]:
    return parse_config(KNOWN_PROFILES.read_bytes(), KNOWN_PROFILES.name, list[ServerProfile])
