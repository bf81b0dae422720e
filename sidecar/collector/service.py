"""Assembles the collector, or its standby, and runs it."""

import fcntl
import gc
import logging
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Final

from twisted.internet.defer import Deferred

from sidecar.admin.port import serve_admin
from sidecar.backends.setup import open_alone
from sidecar.backends.webhook.setup import build_client
from sidecar.collector.announcing import AnchorKeeper, address_data, keep_config_map
from sidecar.collector.forwarding import Forwarder, HeldBatches
from sidecar.collector.intake import Intake, Storage
from sidecar.collector.keys import SharedKeys, load_certificate
from sidecar.collector.logs import Log, LogStorage, PlainLog, SignedLog
from sidecar.collector.monitoring import GapAlarm, export_retention
from sidecar.collector.read_port import ReadPort
from sidecar.collector.senders import SenderCheck
from sidecar.collector.server import serve_batches
from sidecar.collector.standby import BatchQueue, Standby
from sidecar.collector.store import Store
from sidecar.collector.volume import ClaimSize, DiskWatch, room_for_log
from sidecar.config.memory import MIB
from sidecar.config.settings import ListenerTls, LogSettings, WebhookSettings
from sidecar.kube.client import ApiClient
from sidecar.kube.collector import COLLECTOR, STANDBY
from sidecar.kube.own_cluster import own_cluster
from sidecar.net.listener import bind
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.trail import remote
from sidecar.trail.folder import LocalFolder

log: Final = logging.getLogger(__name__)

_KUBE_APISERVER_PART: Final = 0.1  # of the volume


@dataclass(frozen=True, kw_only=True)
class CollectSettings:
    """The flags of `collect`, by their names."""

    bind_address: str
    secure_port: int
    admin_port: int
    read_port: int | None
    shutdown_delay_duration: float
    shutdown_timeout: float
    tls: ListenerTls
    pki_dir: Path
    client_ca_file: Path | None
    authentication_kubeconfig: Path | None
    forwarder_names: Sequence[str]
    announce: str | None
    advertise_address: str | None
    standby: bool
    claim: str | None
    retention_goal_days: int
    log: LogSettings | None
    kube_apiserver_log: LogSettings | None
    webhook: WebhookSettings | None


def regular_file(log_path: str | None) -> Path | None:
    """None if there is no log, or if it is a stream."""
    if not log_path or log_path in ("-", "/dev/stdout"):
        return None
    path = Path(log_path).absolute()
    return None if path.exists() and not path.is_file() else path


def run_collector(settings: CollectSettings, reactor: Reactor) -> None:
    api = own_cluster(settings.authentication_kubeconfig, settings.pki_dir)
    if not (api or settings.client_ca_file):
        raise ConfigError(
            "nobody may send: outside a pod, give --client-ca-file or --authentication-kubeconfig"
        )
    if (settings.announce or settings.claim) and not api:
        raise ConfigError("outside a pod, --announce and --claim need --authentication-kubeconfig")
    certificate = load_certificate(settings.tls, settings.announce, settings.pki_dir)
    certificate.follow(reactor)
    try:
        settings.pki_dir.mkdir(0o700, parents=True, exist_ok=True)
        _lock(settings.pki_dir)
        keys = SharedKeys(settings.pki_dir, make=not settings.standby)
        senders = SenderCheck(reactor, settings.client_ca_file, api, settings.forwarder_names, keys)
        storage = (
            _open_standby(settings, reactor, keys) if settings.standby else _open_logs(settings, reactor, api)
        )
    except OSError as error:
        raise ConfigError(f"cannot use {error.filename}: {error.strerror}") from None
    log_file, _ = _log_files(settings)
    disk = DiskWatch(reactor, log_file.parent if log_file else settings.pki_dir)
    intake = Intake(reactor, senders, storage, disk)

    public = bind(settings.bind_address, settings.secure_port, "--secure-port")
    admin = bind(settings.bind_address, settings.admin_port, "--admin-port")
    port = public.getsockname()[1]
    if settings.read_port is not None:
        _serve_readers(settings.read_port, settings)
    if api and settings.announce:
        address = (settings.advertise_address, port) if settings.advertise_address else None
        data = partial(
            address_data, api, settings.announce, STANDBY if settings.standby else COLLECTOR, address
        )
        keep_config_map(reactor, api, settings.announce, lambda _: data(certificate.current.ca_pem))
    close = partial(intake.close, settings.shutdown_delay_duration, settings.shutdown_timeout)
    reactor.addSystemEventTrigger("before", "shutdown", lambda: Deferred.fromCoroutine(close()))
    reactor.callWhenRunning(log.info, "listening on port %d", port)
    reactor.callWhenRunning(log.info, "admin on port %d", admin.getsockname()[1])
    serve_batches(reactor, public, lambda: certificate.current.context, senders, intake, keys)
    serve_admin(reactor, admin, disk.problem)
    gc.freeze()
    reactor.run()


def _lock(directory: Path) -> None:
    """Until the process ends. A second collector would sign over the first one's digests."""
    try:
        fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConfigError(f"--pki-dir: {directory} is in use by another collector") from None
    except OSError as error:
        log.warning("cannot lock %s: %s", directory, error.strerror)


def _serve_readers(port: int, settings: CollectSettings) -> None:
    file, other_file = _log_files(settings)
    if not file:
        raise ConfigError("--read-port needs an --audit-log-path that is a file")
    folders = {remote.SIDECARS: file.parent}
    if other_file and other_file.parent != file.parent:
        folders[remote.KUBE_APISERVER] = other_file.parent
    private = [settings.pki_dir, settings.tls.private_key_file, settings.authentication_kubeconfig]
    if webhook := settings.webhook:
        credential = webhook.receiver if isinstance(webhook.receiver, Path) else webhook.receiver.token_file
        private += [webhook.spool_dir, webhook.headers_file, credential]
    for path, folder in product(filter(None, private), folders.values()):
        if _is_visible_in(path.resolve(), folder.resolve()):
            raise ConfigError(f"--read-port would hand out {path}, which is inside {folder}")
    listener = bind("127.0.0.1", port, "--read-port")
    ReadPort(listener, {name: LocalFolder(path) for name, path in folders.items()})
    log.info("reading on port %d", listener.getsockname()[1])


def _is_visible_in(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and not any(p.startswith(".") for p in path.relative_to(folder).parts)


def _log_files(settings: CollectSettings) -> list[Path | None]:
    """The sidecars' and kube-apiserver's."""
    return [regular_file(each.path) if each else None for each in (settings.log, settings.kube_apiserver_log)]


def _open_standby(settings: CollectSettings, reactor: Reactor, keys: SharedKeys) -> Storage:
    assert settings.webhook
    try:
        queue = BatchQueue(settings.webhook.spool_dir)
    except sqlite3.Error as error:
        raise ConfigError(f"cannot keep events in {settings.webhook.spool_dir}: {error}") from None
    client = build_client(settings.webhook, reactor, partial(keys.adopt, reactor), [COLLECTOR])
    return Standby(reactor, queue, settings.webhook.spool_maxsize * MIB, client)


def _open_logs(settings: CollectSettings, reactor: Reactor, api: ApiClient | None) -> Storage:
    file, other_file = _log_files(settings)
    claim = ClaimSize(reactor, api, settings.claim) if api and settings.claim else None
    spool_bytes = settings.webhook.spool_maxsize * MIB if settings.webhook else 0
    beside = other_file.name if file and other_file and file.parent == other_file.parent else ""

    def open_store(log: LogSettings, path: Path, key_dir: Path, part: float) -> Store:
        capacity = partial(room_for_log, log, path.parent, claim, spool_bytes, part)
        return Store(
            path,
            key_dir,
            capacity=capacity,
            uncovered=beside,
            max_file_bytes=log.maxsize * MIB,
            max_days=log.maxage,
        )

    ours: Log = PlainLog(None)
    if settings.log and file and _is_verbatim(settings.log):
        store = open_store(settings.log, file, settings.pki_dir, 1 - _KUBE_APISERVER_PART)
        ours = SignedLog(reactor, store)
        _monitor(store, file.parent, settings, reactor, api)
    elif settings.log:
        ours = PlainLog(open_alone(settings.log, reactor), file)

    others, theirs = ours, settings.kube_apiserver_log
    if theirs and other_file and _is_verbatim(theirs) and not beside:  # a store needs a folder of its own
        key_dir = settings.pki_dir / "kube-apiserver"
        others = SignedLog(reactor, open_store(theirs, other_file, key_dir, _KUBE_APISERVER_PART))
    elif theirs:
        others = PlainLog(open_alone(theirs, reactor), other_file)

    forwarder = None
    if settings.webhook:
        webhook, held = open_alone(settings.webhook, reactor), HeldBatches(settings.webhook.spool_dir)
        forwarder = Forwarder(reactor, webhook, held, only_copy=settings.log is None)
    return LogStorage(ours, others, forwarder)


def _is_verbatim(log: LogSettings) -> bool:
    """A line that is cut or reformatted is no longer the one that its sidecar signed."""
    return log.output.format == "json" and not log.output.max_event_bytes


def _monitor(
    store: Store, directory: Path, settings: CollectSettings, reactor: Reactor, api: ApiClient | None
) -> None:
    anchor = AnchorKeeper(store, directory)
    if api and settings.announce:
        keep_config_map(reactor, api, settings.announce, anchor.data)
    GapAlarm(reactor, lambda: store.status.gaps + anchor.gaps, api, settings.announce)
    export_retention(lambda: store.status, settings.retention_goal_days)
