"""Checks the flags as a whole, and assembles the backends that they ask for."""

import math
import os
import socket
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, Final

from sidecar.audit.annotations import POD
from sidecar.backends.configured import ConfiguredBackend
from sidecar.backends.fanout import Backends
from sidecar.backends.line_writer import LineWriter
from sidecar.backends.log.backups import Backups
from sidecar.backends.log.legacy import legacy_line
from sidecar.backends.log.line_file import LineFile
from sidecar.backends.log.stream import LineStream
from sidecar.backends.webhook.dead_letters import DeadLetters
from sidecar.backends.webhook.pacing import LONGEST_BACKOFF_SECONDS, Pacing
from sidecar.backends.webhook.spool import MAX_SEGMENT_BYTES, Spool
from sidecar.config.backend_flags import BATCH_EVENTS, THROTTLE_BURST, THROTTLE_QPS, spool_mib
from sidecar.config.memory import MIB, MemoryBudget
from sidecar.net.reactor import Reactor
from sidecar.support.backoff import Backoff
from sidecar.support.clock import repeat
from sidecar.support.errors import ConfigError
from sidecar.support.token_bucket import TokenBucket

_TIDY_SECONDS: Final = 3600.0


def build_backends(args: Namespace, reactor: Reactor) -> Backends:
    backends = []
    if args.audit_log_path:
        flags = _BackendFlags(args, "log")
        reformat = legacy_line if flags.get("format") == "legacy" else None
        writer = open_log(args, reactor)
        backends.append(
            ConfiguredBackend(
                writer, strict=flags.strict, max_event_bytes=flags.max_event_bytes, reformat=reformat
            )
        )
    if args.audit_webhook_config_file or args.audit_collector:
        flags = _BackendFlags(args, "webhook")
        writer = open_webhook(args, reactor, args.pki_dir / "spool")
        backends.append(ConfiguredBackend(writer, strict=flags.strict, max_event_bytes=flags.max_event_bytes))
    if not backends:
        raise ConfigError(
            "events have nowhere to go: give --audit-log-path (- is stdout), --audit-collector"
            " or --audit-webhook-config-file"
        )
    return Backends(reactor, backends)


def pod_annotation() -> dict[str, str]:
    """A pod's host name is its own name, except on the host's network, so the downward API comes first."""
    name = os.environ.get("POD_NAME") or socket.gethostname()
    namespace = os.environ.get("POD_NAMESPACE")
    return {POD: f"{namespace}/{name}" if namespace else name}


def open_log(args: Namespace, reactor: Reactor) -> LineWriter:
    flags = _BackendFlags(args, "log")
    path = Path(flags.get("path")).absolute()
    try:
        if flags.get("path") in ("-", "/dev/stdout"):
            fd = sys.stdout.fileno()
        elif path.exists() and not path.is_file():
            fd = os.open(path, os.O_RDWR)  # unlike O_WRONLY, does not wait for a named pipe's reader
        else:
            return _open_log_file(path, flags, reactor)
    except OSError as error:
        raise ConfigError(f"--audit-log-path: cannot write to {path}: {error.strerror}") from None
    flags.require_positive("batch_buffer_size")
    return LineWriter(
        "log", reactor, LineStream(fd), max_events=flags.queue_events, max_bytes=flags.queue_bytes
    )


def open_webhook(args: Namespace, reactor: Reactor, default_spool_dir: Path) -> LineWriter:
    # treq and twisted.web's client cost start-up time and memory, which a log alone should not pay.
    from sidecar.backends.webhook.backend import Webhook
    from sidecar.backends.webhook.batch_sender import BatchSender
    from sidecar.backends.webhook.destinations import COLLECTOR_BACKOFF_SECONDS
    from sidecar.backends.webhook.formats import ENVELOPE_BYTES
    from sidecar.backends.webhook.setup import build_client

    flags = _BackendFlags(args, "webhook")
    flags.require_positive("spool_maxsize", "initial_backoff")
    batch_bytes = flags.get("truncate_max_batch_size") if flags.max_event_bytes else MAX_SEGMENT_BYTES
    longest_backoff = COLLECTOR_BACKOFF_SECONDS if args.audit_collector else LONGEST_BACKOFF_SECONDS
    pacing = _pacing(flags, batch_bytes - ENVELOPE_BYTES, longest_backoff)
    sender = BatchSender(build_client(args, reactor))
    directory = flags.get("spool_dir") or default_spool_dir
    total = MIB * spool_mib(flags.get("spool_maxsize"), bool(flags.get("spool_dir")))
    try:
        spool = Spool(directory, total - total // 8)
    except OSError as error:
        raise ConfigError(f"--audit-webhook-spool-dir: cannot use {directory}: {error.strerror}") from None
    return Webhook(
        reactor,
        spool,
        sender,
        DeadLetters(directory / "dead-letters.jsonl", total // 8),
        pacing,
        blocking=flags.get("mode") != "batch",
        max_events=flags.queue_events,
        max_bytes=flags.queue_bytes,
    )


class _BackendFlags:
    """One backend's flags, by their names without the prefix."""

    def __init__(self, args: Namespace, backend: str) -> None:
        self._args, self._backend = args, backend
        self.require_positive("truncate_max_event_size")
        if self.get("truncate_max_event_size") > self.get("truncate_max_batch_size"):
            event, batch = self._spell("truncate_max_event_size"), self._spell("truncate_max_batch_size")
            raise ConfigError(f"{event} must not exceed {batch}")
        self.strict: bool = self.get("mode") == "blocking-strict"
        self.max_event_bytes: int = self.get("truncate_max_event_size") if self.get("truncate_enabled") else 0
        self.queue_events: int = self.get("batch_buffer_size")
        # Both queues hold the same objects, so each may have the whole share.
        self.queue_bytes: int = vars(args).get("memory", MemoryBudget()).backend_queue_bytes

    def get(self, name: str) -> Any:
        return getattr(self._args, f"audit_{self._backend}_{name}")

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := self.get(name)) is not None and not value > 0:
                raise ConfigError(f"{self._spell(name)} must be greater than 0, not {value}")

    def _spell(self, name: str) -> str:
        return f"--audit-{self._backend}-{name.replace('_', '-')}"


def _open_log_file(path: Path, flags: _BackendFlags, reactor: Reactor) -> LineWriter:
    backups = Backups(path, flags.get("maxbackup"), flags.get("maxage"), flags.get("compress"))
    file = LineFile(path, flags.get("maxsize") * MIB or math.inf, backups)
    writer = LineWriter("log", reactor, file, max_events=flags.queue_events, max_bytes=flags.queue_bytes)
    backups.tidy()
    repeat(reactor, _TIDY_SECONDS, lambda: writer.in_thread(backups.tidy))  # a quiet log's backups age too
    return writer


def _pacing(flags: _BackendFlags, max_bytes: int, longest_backoff: float) -> Pacing:
    batching = flags.get("mode") == "batch"
    throttle = TokenBucket(1, burst=math.inf)
    if batching:
        flags.require_positive("batch_max_size")
        enabled, qps, burst = (flags.get(f"batch_throttle_{name}") for name in ("enable", "qps", "burst"))
        # kube-apiserver throttles by default, so flags pasted from it give a rate without the switch.
        if enabled or (enabled is None and (qps or burst)):
            flags.require_positive("batch_throttle_qps", "batch_throttle_burst")
            throttle = TokenBucket(qps or THROTTLE_QPS, burst or THROTTLE_BURST)
    return Pacing(
        max_events=flags.get("batch_max_size") if batching else BATCH_EVENTS,
        max_bytes=max_bytes,
        max_wait=flags.get("batch_max_wait") if batching else 0.0,
        throttle=throttle,
        backoff=Backoff(flags.get("initial_backoff"), longest_backoff),
    )
