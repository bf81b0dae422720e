"""Assembles the backends from their settings."""

import math
import os
import socket
import sys
from pathlib import Path
from typing import Final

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
from sidecar.config.memory import MIB, MemoryBudget
from sidecar.config.settings import LogSettings, WebhookSettings
from sidecar.net.reactor import Reactor
from sidecar.support.backoff import Backoff
from sidecar.support.clock import repeat
from sidecar.support.errors import ConfigError
from sidecar.support.token_bucket import TokenBucket

_TIDY_SECONDS: Final = 3600.0


_QUEUE_BYTES: Final = MemoryBudget().backend_queue_bytes


def build_backends(
    log: LogSettings | None,
    webhook: WebhookSettings | None,
    reactor: Reactor,
    queue_bytes: int = _QUEUE_BYTES,
) -> Backends:
    writers = [(open_log(log, reactor, queue_bytes), log.output)] if log else []
    writers += [(open_webhook(webhook, reactor, queue_bytes), webhook.output)] if webhook else []
    backends = [
        ConfiguredBackend(
            writer,
            strict=output.mode == "blocking-strict",
            max_event_bytes=output.max_event_bytes,
            reformat=legacy_line if output.format == "legacy" else None,
        )
        for writer, output in writers
    ]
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


def open_log(settings: LogSettings, reactor: Reactor, queue_bytes: int = _QUEUE_BYTES) -> LineWriter:
    path, events = Path(settings.path).absolute(), settings.output.batch_buffer_size
    try:
        if settings.path in ("-", "/dev/stdout"):
            fd = sys.stdout.fileno()
        elif path.exists() and not path.is_file():
            fd = os.open(path, os.O_RDWR)  # unlike O_WRONLY, does not wait for a named pipe's reader
        else:
            backups = Backups(path, settings.maxbackup, settings.maxage, settings.compress)
            file = LineFile(path, settings.maxsize * MIB or math.inf, backups)
            writer = LineWriter("log", reactor, file, max_events=events, max_bytes=queue_bytes)
            backups.tidy()
            repeat(reactor, _TIDY_SECONDS, lambda: writer.in_thread(backups.tidy))  # a quiet log's age too
            return writer
    except OSError as error:
        raise ConfigError(f"--audit-log-path: cannot write to {path}: {error.strerror}") from None
    if not events:
        raise ConfigError("--audit-log-batch-buffer-size must be greater than 0, not 0")
    return LineWriter("log", reactor, LineStream(fd), max_events=events, max_bytes=queue_bytes)


def open_webhook(settings: WebhookSettings, reactor: Reactor, queue_bytes: int = _QUEUE_BYTES) -> LineWriter:
    # treq and twisted.web's client cost start-up time and memory, which a log alone should not pay.
    from sidecar.backends.webhook.backend import Webhook
    from sidecar.backends.webhook.batch_sender import BatchSender
    from sidecar.backends.webhook.destinations import COLLECTOR_BACKOFF_SECONDS
    from sidecar.backends.webhook.formats import ENVELOPE_BYTES
    from sidecar.backends.webhook.setup import build_client

    pacing = Pacing(
        max_events=settings.batch_max_size,
        max_bytes=(settings.batch_max_bytes or MAX_SEGMENT_BYTES) - ENVELOPE_BYTES,
        max_wait=settings.batch_max_wait,
        throttle=TokenBucket(*settings.batch_throttle)
        if settings.batch_throttle
        else TokenBucket(1, math.inf),
        backoff=Backoff(
            settings.initial_backoff,
            LONGEST_BACKOFF_SECONDS if isinstance(settings.receiver, Path) else COLLECTOR_BACKOFF_SECONDS,
        ),
    )
    sender = BatchSender(build_client(settings, reactor))
    directory, total = settings.spool_dir, MIB * settings.spool_maxsize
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
        blocking=settings.output.mode != "batch",
        max_events=settings.output.batch_buffer_size,
        max_bytes=queue_bytes,
    )
