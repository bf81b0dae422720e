"""What manifests cannot show about an installation, so that the operator says it, in flags and files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from sidecar.audit.policy_file import parse_policy
from sidecar.install import layout
from sidecar.install.model import Json
from sidecar.redaction.rules_file import parse_redaction
from sidecar.support.errors import ConfigError

RULE_PARSERS: dict[str, Callable[[bytes, str], object]] = {
    "policy": parse_policy,
    "redaction": parse_redaction,
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """A field that holds no file's content is named after its flag of `overlay`."""

    image: str = layout.SIDECAR
    destination: str = "collector"  # one of destination.NAMES
    collector: str = layout.COLLECTOR  # NAMESPACE/NAME
    with_collector: bool = False
    rules: dict[str, str] = field(default_factory=dict)  # the text of any of layout.CONFIGS
    escrow_key: str = ""  # a public key in PEM
    patch: Json = field(default_factory=dict)  # of the pod, as patch.py reads it
    kubernetes_version: tuple[int, int] = (1, 36)
    unsealed: bool = False
    allow_host_network: bool = False
    uid_header: bool = False
    openshift: bool = False
    inner_port: int = 0  # 0 has the plan choose
    admin_port: int = 0


def read_text(path: Path, validate: Callable[[bytes, str], object] = lambda _data, _source: None) -> str:
    """`validate` is a parser, which raises ConfigError."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: save it as UTF-8") from None
    validate(text.encode(), str(path))
    return text
