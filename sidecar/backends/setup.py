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
from sidecar.backends.losses import Losses, Unreported
from sidecar.backends.output import LineStore, Output, StoreReader
from sidecar.backends.own_events import OwnEvents
from sidecar.backends.write_path import WritePath
from sidecar.config.memory import MIB
from sidecar.config.settings import LogSettings, OutputSettings, WebhookSettings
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
    state_dir = pki_dir / STATE_DIRECTORY
    journal = Journal(state_dir / "journal")
    unreported: list[Unreported] = []
    for name, settings in ("log", log and log.output), ("webhook", webhook and webhook.output):
        if settings:
            chained = settings.format != "legacy"  # such a line has no place for a link
            unreported.append(
                Unreported(name, ChainWriter(state_dir / f"{name}.chain", name, key) if chained else None)
            )
    losses = Losses(unreported)
    chains = {each.output: each.chain for each in unreported}
    outputs = OutputOpener(loop.reactor, loop, memory, losses, chains, key).open_all(log, webhook)
    own = annotations | {PUBLIC_KEY: base64.b64encode(key.public_key.public_bytes_raw()).decode()}
    own_events = [
        OwnEvents(loop.reactor, output, unreported[index], own) for index, output in enumerate(outputs)
    ]
    return WritePath(loop.reactor, loop.before_flush, outputs, journal, losses, own_events, annotations)


def open_log(settings: LogSettings, reactor: Reactor) -> Output:
    """A log for `Output.append`, whose caller bounds the memory."""
    return OutputOpener(reactor, reactor, Account(Ledger(0)), Losses(), {}).open_log(settings)


def open_webhook(settings: WebhookSettings, reactor: Reactor) -> Output:
    """As `open_log`."""
    return OutputOpener(reactor, reactor, Account(Ledger(0)), Losses(), {}).open_webhook(settings)


def pod_annotation() -> dict[str, str]:
    """A pod's host name is its own name, except on the host's network, so the downward API comes first."""
    name = os.environ.get("POD_NAME") or socket.gethostname()
    namespace = os.environ.get("POD_NAMESPACE")
    return {POD: f"{namespace}/{name}" if namespace else name}


class OutputOpener:
    """Opens outputs that share a loop, an account of memory and a record of losses."""

    def __init__(
        self,
        reactor: Reactor,
        loop: Readers,
        memory: Account,
        losses: Losses,
        chains: dict[str, ChainWriter | None],
        key: AuditKey | None = None,
    ) -> None:
        self._reactor, self._loop, self._memory = reactor, loop, memory
        self._losses, self._chains, self._key = losses, chains, key

    def open_all(self, log: LogSettings | None, webhook: WebhookSettings | None) -> list[Output]:
        if not (log or webhook):
            raise ConfigError(
                "events have nowhere to go: give --audit-log-path (- is stdout), --audit-collector"
                " or --audit-webhook-config-file"
            )
        return ([self.open_log(log)] if log else []) + ([self.open_webhook(webhook)] if webhook else [])

    def open_log(self, settings: LogSettings) -> Output:
        path, worker = Path(settings.path).absolute(), Worker("log", self._loop)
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
                repeat(
                    self._reactor, _TIDY_SECONDS, lambda: worker.run(backups.tidy)
                )  # a quiet log's age too
        except OSError as error:
            raise ConfigError(f"--audit-log-path: cannot write to {path}: {error.strerror}") from None
        if isinstance(store, LineStream) and not settings.output.batch_buffer_size:
            raise ConfigError("--audit-log-batch-buffer-size must be greater than 0, not 0")
        return self._output("log", settings.output, store, worker, None)

    def open_webhook(self, settings: WebhookSettings) -> Output:
        # treq and twisted.web's client cost start-up time and memory, which a log alone should not pay.
        from sidecar.backends.webhook.setup import open_sender

        worker = Worker("webhook", self._loop)
        on_key = self._key.share_fingerprint_key if self._key else None
        spool, sender = open_sender(settings, self._reactor, worker, self._losses, on_key)
        return self._output("webhook", settings.output, spool, worker, sender)

    def _output(
        self,
        name: str,
        settings: OutputSettings,
        store: LineStore,
        worker: Worker,
        reader: StoreReader | None,
    ) -> Output:
        return Output(
            name,
            settings,
            store,
            clock=self._reactor,
            worker=worker,
            memory=self._memory,
            losses=self._losses,
            chain=self._chains.get(name),
            reader=reader,
        )
