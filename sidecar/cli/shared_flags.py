"""The flags that `serve` and `collect` both have, and the settings that follow from them."""

import argparse
import ipaddress
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Final, TypeVar

from sidecar.config.settings import (
    BORROWED_SPOOL_MIB,
    LOG_BACKUPS,
    LOG_MIB,
    SPOOL_MIB,
    CollectorSettings,
    ListenerTls,
    LogSettings,
    OutputSettings,
    WebhookSettings,
    spool_mib,
)
from sidecar.gocompat.flags import FlagSet, comma_list, matching
from sidecar.support.errors import ConfigError
from sidecar.tls.suites import IGNORED_SUITES, TLS12_SUITES, TLS_VERSIONS

T = TypeVar("T")

_BATCH_EVENTS: Final = 2000
_THROTTLE_QPS: Final = 10.0
_THROTTLE_BURST: Final = 15
_VERSION: Final = "audit.k8s.io/v1"
_MODES: Final = ("batch", "blocking", "blocking-strict")
_UNUSED: Final = "accepted and unused: no event waits for a batch to fill"

# Empty text unsets the flag.
config_map_name = matching(
    r"([a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*)?", "NAMESPACE/NAME, such as kube-system/audit-collector"
)


def from_flags(settings: type[T], args: argparse.Namespace, prefix: str = "", **others: object) -> T:
    """A dataclass in which each field, but for the `others`, is the flag of the same name."""
    names = [field.name for field in fields(settings) if field.name not in others]  # type: ignore[arg-type]
    return settings(**{name: getattr(args, prefix + name) for name in names}, **others)


def listener_tls(args: argparse.Namespace) -> ListenerTls:
    return from_flags(ListenerTls, args, "tls_")


def log_settings(args: argparse.Namespace) -> LogSettings | None:
    if not args.audit_log_path:
        return None
    return from_flags(LogSettings, args, "audit_log_", output=_output_settings(args, "audit_log_"))


def webhook_settings(args: argparse.Namespace, pki_dir: Path) -> WebhookSettings | None:
    if not (args.audit_webhook_config_file or args.audit_collector):
        return None
    output = _output_settings(args, "audit_webhook_")
    batching = output.mode == "batch"
    _require_positive(args, "audit_webhook_spool_maxsize", "audit_webhook_initial_backoff")
    if batching:
        _require_positive(args, "audit_webhook_batch_max_size")
    return WebhookSettings(
        output=output,
        receiver=_collector(args, pki_dir) if args.audit_collector else args.audit_webhook_config_file,
        headers_file=args.audit_webhook_headers_file,
        spool_dir=args.audit_webhook_spool_dir or pki_dir / "spool",
        spool_maxsize=spool_mib(args.audit_webhook_spool_maxsize, bool(args.audit_webhook_spool_dir)),
        initial_backoff=args.audit_webhook_initial_backoff,
        batch_max_size=args.audit_webhook_batch_max_size or _BATCH_EVENTS,
        batch_max_bytes=args.audit_webhook_truncate_max_batch_size if output.max_event_bytes else None,
        batch_max_wait=args.audit_webhook_batch_max_wait if batching else 0.0,
        batch_throttle=_throttle(args) if batching else None,
    )


def _output_settings(args: argparse.Namespace, prefix: str) -> OutputSettings:
    event, batch = f"{prefix}truncate_max_event_size", f"{prefix}truncate_max_batch_size"
    _require_positive(args, event)
    if getattr(args, event) > getattr(args, batch):
        raise ConfigError(f"{_flag(event)} must not exceed {_flag(batch)}")
    limit = getattr(args, event) if getattr(args, f"{prefix}truncate_enabled") else 0
    return from_flags(OutputSettings, args, prefix, max_event_bytes=limit)


def _collector(args: argparse.Namespace, pki_dir: Path) -> CollectorSettings:
    token_file = args.audit_collector_token_file
    if args.audit_webhook_config_file:
        raise ConfigError(
            "--audit-collector and --audit-webhook-config-file exclude each other: "
            "let the collector forward the events, or add --audit-collector= to do without it"
        )
    if args.audit_webhook_format != "eventlist":
        raise ConfigError("--audit-collector needs --audit-webhook-format=eventlist")
    if not token_file:
        raise ConfigError("--audit-collector needs --audit-collector-token-file")
    return CollectorSettings(args.audit_collector, token_file, args.authentication_kubeconfig, pki_dir)


def _throttle(args: argparse.Namespace) -> tuple[float, int] | None:
    enabled = args.audit_webhook_batch_throttle_enable
    qps, burst = args.audit_webhook_batch_throttle_qps, args.audit_webhook_batch_throttle_burst
    # kube-apiserver throttles by default, so flags pasted from it give a rate without the switch.
    if not (enabled or (enabled is None and (qps or burst))):
        return None
    _require_positive(args, "audit_webhook_batch_throttle_qps", "audit_webhook_batch_throttle_burst")
    return qps or _THROTTLE_QPS, burst or _THROTTLE_BURST


def _require_positive(args: argparse.Namespace, *names: str) -> None:
    for name in names:
        if (value := getattr(args, name)) is not None and not value > 0:
            raise ConfigError(f"{_flag(name)} must be greater than 0, not {value}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_listener_flags(group: argparse._ArgumentGroup, secure_port: int) -> None:
    add = FlagSet(group).add
    add(
        "--bind-address=IP",
        "where both ports listen (default: every IPv4 and IPv6 address)",
        type=ipaddress.ip_address,
        default="0.0.0.0",
    )
    add("--secure-port=PORT", "the public port", default=secure_port)
    add("--admin-port=PORT", "plain HTTP /livez, /readyz and /metrics", default=9440)
    add(
        "--shutdown-timeout=DURATION",
        "how long to finish requests and flush events after SIGTERM",
        default="20s",
    )


def add_tls_flags(group: argparse._ArgumentGroup) -> None:
    add = FlagSet(group, "--tls-").add
    add(
        "cert-file=FILE",
        "the public listener's certificate, then its issuers; reloaded on change (default: self-signed)",
    )
    add("private-key-file=FILE", "the key of --tls-cert-file")
    add(
        "min-version=VERSION",
        "VersionTLS12 or VersionTLS13; older versions mean VersionTLS12",
        choices=TLS_VERSIONS,
        default="VersionTLS12",
    )
    add(
        "cipher-suites=A,B",
        "the TLS 1.2 suites to offer, by Go's names; insecure ones are never offered (default: Go's)",
        type=_cipher_suites,
    )


def _cipher_suites(text: str) -> list[str]:
    names = comma_list(text)
    for name in names:
        if name not in TLS12_SUITES and name not in IGNORED_SUITES:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of Go's names for a cipher suite")
    return names


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    _add_log_flags(parser.add_argument_group("log backend"))
    _add_webhook_flags(parser.add_argument_group("webhook backend"))


def _add_log_flags(group: argparse._ArgumentGroup) -> None:
    add = FlagSet(group, "--audit-log-").add
    add("path=FILE", "write events to this file; - is stdout", type=str)
    add("format", "legacy is one line of text without bodies", choices=("json", "legacy"), default="json")
    add(
        "mode",
        "batch and blocking both write each event before its response ends; "
        "blocking-strict also refuses a request whose arrival cannot be written",
        choices=_MODES,
        default="blocking",
    )
    add(
        "maxsize=MIB",
        "rotate the file at this size; 0 never rotates. "
        "The log takes at most maxsize x (maxbackup + 1), which is 500 MiB by default",
        default=LOG_MIB,
    )
    add("maxbackup=N", "rotated files to keep; 0 keeps all", default=LOG_BACKUPS)
    add("maxage=DAYS", "delete rotated files after this long; 0 never does", default=366)
    add("compress=BOOL", "gzip rotated files; needs room for one more file meanwhile")
    add(
        "batch-buffer-size=N",
        "events held in memory while the disk hangs or stdout is not read",
        default=10000,
    )
    add("batch-max-size=N", _UNUSED)
    add("batch-max-wait=DURATION", _UNUSED)
    add("batch-throttle-enable=BOOL", _UNUSED)
    add("batch-throttle-qps=QPS", _UNUSED)
    add("batch-throttle-burst=N", _UNUSED)
    _add_common_flags(add, "must be at least the event size; otherwise unused")


def _add_webhook_flags(group: argparse._ArgumentGroup) -> None:
    add = FlagSet(group, "--audit-webhook-").add
    add("config-file=FILE", "POST events to the server that this kubeconfig names")
    add(
        "format",
        "eventlist is kube-apiserver's, ndjson is one event to a line, and otlp is OTLP/HTTP with JSON",
        choices=("eventlist", "ndjson", "otlp"),
        default="eventlist",
    )
    add(
        "headers-file=FILE",
        "lines of `Name: value` to send with each POST, such as an API key; reloaded on change",
    )
    FlagSet(group).add(
        "--audit-collector=NAMESPACE/NAME",
        "POST events to the collector that announces itself in this ConfigMap, "
        "in place of --audit-webhook-config-file",
        type=config_map_name,
    )
    FlagSet(group).add(
        "--audit-collector-token-file=FILE",
        "a service account's token with the audience audit-collector; reloaded on change",
    )
    add(
        "mode",
        "batch never waits for the receiver; blocking holds a write's response until the receiver has its "
        "event, for up to 10s; blocking-strict also refuses a request whose arrival it has not accepted",
        choices=_MODES,
        default="batch",
    )
    add("spool-dir=DIR", "where events wait on disk for the receiver (default: spool, inside --pki-dir)")
    add(
        "spool-maxsize=MIB",
        "the most that the spool takes, an eighth of it for dead letters; when it is full, new events are "
        f"lost (default: {SPOOL_MIB}, or {BORROWED_SPOOL_MIB} inside --pki-dir)",
    )
    add(
        "initial-backoff --audit-webhook-batch-initial-backoff=DURATION",
        "the wait before the first retry; it doubles up to 10s",
        default="250ms",
    )
    add("batch-buffer-size=N", "events held in memory while the spool's disk hangs", default=10000)
    add("batch-max-size=N", "events in one POST", default=_BATCH_EVENTS)
    add("batch-max-wait=DURATION", "how long an event waits for others", default="100ms")
    add(
        "batch-throttle-enable=BOOL",
        "limit the rate of POSTs (default: only if qps or burst is given)",
        default=None,
    )
    add("batch-throttle-qps=QPS", f"POSTs a second (default: {_THROTTLE_QPS:g})")
    add("batch-throttle-burst=N", f"POSTs in a burst (default: {_THROTTLE_BURST})")
    _add_common_flags(add, "with truncation on, lowers the 4 MiB limit of one POST")


def _add_common_flags(add: Callable[..., None], batch_size_help: str) -> None:
    add("truncate-enabled=BOOL", "take the bodies out of an event that is too large")
    add("truncate-max-event-size=BYTES", "the size that is too large", default=102400)
    add("truncate-max-batch-size=BYTES", batch_size_help, default=10485760)
    add("version", "the API version of events", choices=(_VERSION,), default=_VERSION)
