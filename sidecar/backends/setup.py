"""Builds the write path, or one output alone, from settings."""

import base64
import math
import os
import socket
import sys
from pathlib import Path
from typing import Final

from sidecar.audit.annotations import POD, PUBLIC_KEY
from sidecar.audit.chain import ChainWriter
from sidecar.audit.key import AuditKey
from sidecar.backends.journal import Journal
from sidecar.backends.log_file import Backups, LineFile, LineStream
from sidecar.backends.losses import Losses
from sidecar.backends.output import LineStore, Output
from sidecar.backends.own_events import OwnEvents
from sidecar.backends.write_path import WritePath
from sidecar.config.memory import MIB
from sidecar.config.settings import LogSettings, WebhookSettings
from sidecar.net.event_loop import EventLoop
from sidecar.net.reactor import Reactor
from sidecar.support.clock import repeat
from sidecar.support.errors import ConfigError
from sidecar.support.ledger import Account, Ledger
from sidecar.support.threads import Readers, Worker

STATE_DIRECTORY: Final = "trail-v1"  # within --pki-dir
_TIDY_SECONDS: Final = 3600.0


def open_write_path(
    log: LogSettings | None,
    webhook: WebhookSettings | None,
    *,
    loop: EventLoop,
    memory: Account,
    pki_dir: Path,
    key: AuditKey,
    annotations: dict[str, str],
) -> WritePath:
    given = {name: settings for name, settings in (("log", log), ("webhook", webhook)) if settings}
    if not given:
        raise ConfigError(
            "events have nowhere to go: give --audit-log-path (- is stdout), --audit-collector"
            " or --audit-webhook-config-file"
        )
    reactor, state_dir = loop.reactor, pki_dir / STATE_DIRECTORY
    journal = Journal(state_dir / "journal")
    chains: dict[str, ChainWriter | None] = {}
    for name, settings in given.items():
        chained = settings.output.format != "legacy"  # such a line has no place for a link
        chains[name] = ChainWriter(state_dir / f"{name}.chain", name, key) if chained else None
    losses = Losses(chains)
    outputs = [open_output(settings, reactor, loop, memory, losses, key) for settings in given.values()]
    own = annotations | {PUBLIC_KEY: base64.b64encode(key.public_key.public_bytes_raw()).decode()}
    own_events = [OwnEvents(reactor, output, losses, own) for output in outputs]
    return WritePath(reactor, loop.before_flush, outputs, journal, losses, own_events, annotations)


def open_alone(settings: LogSettings | WebhookSettings, reactor: Reactor) -> Output:
    """An output for `Output.append`, whose caller bounds the memory."""
    return open_output(settings, reactor, reactor, Account(Ledger(0)), Losses({}))


def open_output(
    settings: LogSettings | WebhookSettings,
    reactor: Reactor,
    loop: Readers,
    memory: Account,
    losses: Losses,
    key: AuditKey | None = None,
) -> Output:
    name = "log" if isinstance(settings, LogSettings) else "webhook"
    worker = Worker(name, loop)
    if isinstance(settings, LogSettings):
        store, sender = _open_log(settings, reactor, worker), None
    else:
        # twisted.web's client costs start-up time and memory, which a log alone should not pay.
        from sidecar.backends.webhook.setup import open_sender

        on_key = key.share_fingerprint_key if key else None
        store, sender = open_sender(settings, reactor, worker, losses, on_key)
    return Output(name, settings.output, store, reactor, worker, memory, losses, sender)


def _open_log(settings: LogSettings, reactor: Reactor, worker: Worker) -> LineStore:
    path = Path(settings.path).absolute()
    store: LineStore
    try:
        if settings.path in ("-", "/dev/stdout"):
            store = LineStream(sys.stdout.fileno())
        elif path.exists() and not path.is_file():
            store = LineStream(os.open(path, os.O_RDWR))  # O_WRONLY would wait for a named pipe's reader
        else:
            backups = Backups(path, settings.maxbackup, settings.maxage, settings.compress)
            store = LineFile(path, settings.maxsize * MIB or math.inf, backups)
            backups.tidy()
            repeat(reactor, _TIDY_SECONDS, lambda: worker.run(backups.tidy))  # a quiet log's age too
    except OSError as error:
        raise ConfigError(f"--audit-log-path: cannot write to {path}: {error.strerror}") from None
    if isinstance(store, LineStream) and not settings.output.batch_buffer_size:
        raise ConfigError("--audit-log-batch-buffer-size must be greater than 0, not 0")
    return store


def pod_annotation() -> dict[str, str]:
    """A pod's host name is its own name, except on the host's network, so the downward API comes first."""
    name = os.environ.get("POD_NAME") or socket.gethostname()
    namespace = os.environ.get("POD_NAMESPACE")
    return {POD: f"{namespace}/{name}" if namespace else name}
