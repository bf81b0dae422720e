"""What the operator chose, as typed values. The fields are named after the flags in docs/flags.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

LOG_MIB: Final = 100
LOG_BACKUPS: Final = 4
SPOOL_MIB: Final = 256
BORROWED_SPOOL_MIB: Final = 32  # in --pki-dir, whose volume was not sized for a spool


@dataclass(frozen=True)
class ListenerTls:
    """--tls-*"""

    cert_file: Path | None
    private_key_file: Path | None
    min_version: str
    cipher_suites: Sequence[str] | None


@dataclass(frozen=True)
class AuthenticationSettings:
    tls: ListenerTls
    disable_http2_serving: bool
    pki_dir: Path
    backend_pki_dir: Path
    requestheader_client_ca_file: Path | None
    requestheader: dict[str, list[str]]  # the lists that were given, such as "allowed_names"
    client_ca_file: Path | None
    authentication_kubeconfig: Path | None
    authentication_skip_lookup: bool
    authentication_tolerate_lookup_failure: bool
    authentication_token_webhook_cache_ttl: float
    api_relay_port: int | None
    proxy_client_cert_file: Path | None
    proxy_client_key_file: Path | None
    front_proxy_only: bool
    tls_secret: str


@dataclass(frozen=True)
class OutputSettings:
    """What --audit-log-* and --audit-webhook-* have in common."""

    mode: str
    format: str
    batch_buffer_size: int
    max_event_bytes: int  # 0 unless truncation is on


@dataclass(frozen=True)
class LogSettings:
    """--audit-log-*"""

    output: OutputSettings
    path: str
    maxsize: int
    maxbackup: int
    maxage: int
    compress: bool


@dataclass(frozen=True)
class CollectorSettings:
    """--audit-collector*, and the cluster in which to look for it."""

    name: str
    token_file: Path
    authentication_kubeconfig: Path | None
    pki_dir: Path


@dataclass(frozen=True)
class WebhookSettings:
    """--audit-webhook-*, with the defaults that depend on other flags filled in."""

    output: OutputSettings
    receiver: Path | CollectorSettings  # the path is a kubeconfig's
    headers_file: Path | None
    spool_dir: Path
    spool_maxsize: int
    initial_backoff: float
    batch_max_size: int
    batch_max_bytes: int | None
    batch_max_wait: float
    batch_throttle: tuple[float, int] | None  # qps and burst


def spool_mib(maxsize: int | None, has_own_dir: bool) -> int:
    return maxsize or (SPOOL_MIB if has_own_dir else BORROWED_SPOOL_MIB)
