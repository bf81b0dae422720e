"""The flags that `serve` and `collect` both have, and the settings that follow from them."""

import argparse
import ipaddress
import re
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar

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
from sidecar.gocompat.flags import LIST, SWITCH, comma_list, count, duration, optional_path, port
from sidecar.support.errors import ConfigError
from sidecar.tls.suites import IGNORED_SUITES, TLS12_SUITES, TLS_VERSIONS

T = TypeVar("T")

_BATCH_EVENTS: Final = 2000
_THROTTLE_QPS: Final = 10.0
_THROTTLE_BURST: Final = 15
_VERSION: Final = "audit.k8s.io/v1"
_MODES: Final = ("batch", "blocking", "blocking-strict")
_UNUSED: Final = "accepted and unused: no event waits for a batch to fill"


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
    add = group.add_argument
    add(
        "--bind-address",
        type=ipaddress.ip_address,
        default="0.0.0.0",
        metavar="IP",
        help="where both ports listen (default: every IPv4 and IPv6 address)",
    )
    add(
        "--secure-port",
        type=port,
        default=secure_port,
        metavar="PORT",
        help="the public port (default: %(default)s)",
    )
    add(
        "--admin-port",
        type=port,
        default=9440,
        metavar="PORT",
        help="plain HTTP /livez, /readyz and /metrics (default: %(default)s)",
    )
    add(
        "--shutdown-timeout",
        type=duration,
        default="20s",
        metavar="DURATION",
        help="how long to finish requests and flush events after SIGTERM (default: %(default)s)",
    )


def add_tls_flags(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add(
        "--tls-cert-file",
        type=optional_path,
        metavar="FILE",
        help="the public listener's certificate, then its issuers; reloaded on change (default: self-signed)",
    )
    add("--tls-private-key-file", type=optional_path, metavar="FILE", help="the key of --tls-cert-file")
    add(
        "--tls-min-version",
        choices=TLS_VERSIONS,
        default="VersionTLS12",
        metavar="VERSION",
        help="VersionTLS12 or VersionTLS13; older versions mean VersionTLS12 (default: %(default)s)",
    )
    add(
        "--tls-cipher-suites",
        **LIST | {"type": _cipher_suites},
        help="the TLS 1.2 suites to offer, by Go's names; insecure ones are never offered (default: Go's)",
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
    add = partial(_add, group, "log")
    add("path", "write events to this file; - is stdout", metavar="FILE")
    add("format", "legacy is one line of text without bodies", choices=("json", "legacy"), default="json")
    add(
        "mode",
        "batch and blocking both write each event before its response ends; "
        "blocking-strict also refuses a request whose arrival cannot be written",
        choices=_MODES,
        default="blocking",
    )
    add(
        "maxsize",
        "rotate the file at this size; 0 never rotates. "
        "The log takes at most maxsize x (maxbackup + 1), which is 500 MiB by default",
        type=count,
        default=LOG_MIB,
        metavar="MIB",
    )
    add("maxbackup", "rotated files to keep; 0 keeps all", type=count, default=LOG_BACKUPS, metavar="N")
    add(
        "maxage",
        "delete rotated files after this long; 0 never does",
        type=count,
        default=366,
        metavar="DAYS",
    )
    add("compress", "gzip rotated files; needs room for one more file meanwhile", **SWITCH, default=False)
    add(
        "batch-buffer-size",
        "events held in memory while the disk hangs or stdout is not read",
        type=count,
        default=10000,
        metavar="N",
    )
    add("batch-max-size", _UNUSED, type=count, metavar="N")
    add("batch-max-wait", _UNUSED, type=duration, metavar="DURATION")
    add("batch-throttle-enable", _UNUSED, **SWITCH)
    add("batch-throttle-qps", _UNUSED, type=float, metavar="QPS")
    add("batch-throttle-burst", _UNUSED, type=count, metavar="N")
    _add_common_flags(group, "log", "must be at least the event size; otherwise unused")


def _add_webhook_flags(group: argparse._ArgumentGroup) -> None:
    add = partial(_add, group, "webhook")
    add(
        "config-file",
        "POST events to the server that this kubeconfig names",
        type=optional_path,
        metavar="FILE",
    )
    _add_receiver_flags(group)
    add(
        "mode",
        "batch never waits for the receiver; blocking holds a write's response until the receiver has its "
        "event, for up to 10s; blocking-strict also refuses a request whose arrival it has not accepted",
        choices=_MODES,
        default="batch",
    )
    add(
        "spool-dir",
        "where events wait on disk for the receiver (default: spool, inside --pki-dir)",
        type=optional_path,
        metavar="DIR",
    )
    add(
        "spool-maxsize",
        "the most that the spool takes, an eighth of it for dead letters; when it is full, new events are "
        f"lost (default: {SPOOL_MIB}, or {BORROWED_SPOOL_MIB} inside --pki-dir)",
        type=count,
        metavar="MIB",
    )
    group.add_argument(
        "--audit-webhook-initial-backoff",
        "--audit-webhook-batch-initial-backoff",
        help="the wait before the first retry; it doubles up to 10s (default: 250ms)",
        type=duration,
        default="250ms",
        metavar="DURATION",
    )
    add(
        "batch-buffer-size",
        "events held in memory while the spool's disk hangs",
        type=count,
        default=10000,
        metavar="N",
    )
    add("batch-max-size", "events in one POST", type=count, default=_BATCH_EVENTS, metavar="N")
    add(
        "batch-max-wait",
        "how long an event waits for others",
        type=duration,
        default="100ms",
        metavar="DURATION",
    )
    add("batch-throttle-enable", "limit the rate of POSTs (default: only if qps or burst is given)", **SWITCH)
    add("batch-throttle-qps", f"POSTs a second (default: {_THROTTLE_QPS:g})", type=float, metavar="QPS")
    add("batch-throttle-burst", f"POSTs in a burst (default: {_THROTTLE_BURST})", type=count, metavar="N")
    _add_common_flags(group, "webhook", "with truncation on, lowers the 4 MiB limit of one POST")


def _add_common_flags(group: argparse._ArgumentGroup, backend: str, batch_size_help: str) -> None:
    add = partial(_add, group, backend)
    add("truncate-enabled", "take the bodies out of an event that is too large", **SWITCH, default=False)
    add("truncate-max-event-size", "the size that is too large", type=count, default=102400, metavar="BYTES")
    add("truncate-max-batch-size", batch_size_help, type=count, default=10485760, metavar="BYTES")
    add("version", "the API version of events", choices=(_VERSION,), default=_VERSION)


def _add(group: argparse._ArgumentGroup, backend: str, name: str, summary: str, **settings: Any) -> None:
    default = f" (default: {settings['default']})" if settings.get("default") else ""
    group.add_argument(f"--audit-{backend}-{name}", help=summary + default, **settings)


def _add_receiver_flags(group: argparse._ArgumentGroup) -> None:
    """The webhook's flags that kube-apiserver lacks."""
    add = group.add_argument
    add(
        "--audit-webhook-format",
        choices=("eventlist", "ndjson", "otlp"),
        default="eventlist",
        help="eventlist is kube-apiserver's, ndjson is one event to a line, and otlp is OTLP/HTTP with JSON "
        "(default: %(default)s)",
    )
    add(
        "--audit-webhook-headers-file",
        type=optional_path,
        metavar="FILE",
        help="lines of `Name: value` to send with each POST, such as an API key; reloaded on change",
    )
    add(
        "--audit-collector",
        type=config_map_name,
        metavar="NAMESPACE/NAME",
        help="POST events to the collector that announces itself in this ConfigMap, "
        "in place of --audit-webhook-config-file",
    )
    add(
        "--audit-collector-token-file",
        type=optional_path,
        metavar="FILE",
        help="a service account's token with the audience audit-collector; reloaded on change",
    )


def config_map_name(text: str) -> str:
    """Empty text unsets the flag."""
    if text and not re.fullmatch(r"[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*", text):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not NAMESPACE/NAME, such as kube-system/audit-collector"
        )
    return text
