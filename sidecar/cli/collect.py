"""`audit-sidecar collect`: checks the flags, assembles the collector and runs it."""

import argparse
import gc
import logging
from pathlib import Path
from typing import Final

from twisted.internet.defer import Deferred
from twisted.logger import STDLibLogObserver, globalLogBeginner

from sidecar.admin.build_info import export_build_info
from sidecar.admin.port import serve_admin
from sidecar.cli.collect_flags import add_flags
from sidecar.cli.shared_flags import listener_tls, log_settings, webhook_settings
from sidecar.collector.announcing import Announcer
from sidecar.collector.certificate import load_certificate
from sidecar.collector.forwarding import Forwarder
from sidecar.collector.held_batches import HeldBatches
from sidecar.collector.intake import CollectedLog, Intake
from sidecar.collector.outputs import log_output, webhook_output
from sidecar.collector.repeats import RecentLines
from sidecar.collector.retention import Retention, largest_file_mib, log_files
from sidecar.collector.senders import SenderCheck
from sidecar.collector.server import serve_batches
from sidecar.config.memory import MIB
from sidecar.kube.own_cluster import own_cluster
from sidecar.net.listener import bind
from sidecar.net.reactor import Reactor, install_reactor
from sidecar.support import diagnostics
from sidecar.support.allocator import manage_heap
from sidecar.support.errors import ConfigError

__all__ = ["add_flags", "run"]

log: Final = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    diagnostics.log_to_stderr()
    globalLogBeginner.beginLoggingTo([STDLibLogObserver()], redirectStandardIO=False)
    reactor = install_reactor()
    manage_heap(reactor)
    log_file = _log_file(args.audit_log_path)
    _complete(args, log_file)
    api = own_cluster(args.authentication_kubeconfig, args.pki_dir)
    if not (api or args.client_ca_file):
        raise ConfigError(
            "nobody may send: outside a pod, give --client-ca-file or --authentication-kubeconfig"
        )
    if args.announce and not api:
        raise ConfigError("outside a pod, --announce needs --authentication-kubeconfig")
    senders = SenderCheck(reactor, args.client_ca_file, api)
    certificate = load_certificate(listener_tls(args), args.announce, args.pki_dir)
    certificate.follow(reactor)
    try:
        intake = _build_intake(args, reactor, log_file)
    except OSError as error:
        raise ConfigError(f"cannot use {error.filename}: {error.strerror}") from None

    public = bind(str(args.bind_address), args.secure_port, "--secure-port")
    admin = bind(str(args.bind_address), args.admin_port, "--admin-port")
    port = public.getsockname()[1]
    if args.announce and api:
        address = (str(args.advertise_address), port) if args.advertise_address else None
        Announcer(reactor, api, args.announce, address, lambda: certificate.current.ca_pem)
    reactor.addSystemEventTrigger(
        "before", "shutdown", lambda: Deferred.fromCoroutine(intake.close(args.shutdown_timeout))
    )
    reactor.callWhenRunning(log.info, "listening on port %d", port)
    reactor.callWhenRunning(log.info, "admin on port %d", admin.getsockname()[1])
    serve_batches(reactor, public, lambda: certificate.current.context, senders, intake)
    export_build_info()
    serve_admin(reactor, admin, lambda: True)
    gc.freeze()
    reactor.run()
    return 0


def _log_file(text: str | None) -> Path | None:
    """None if there is no log, or if it is a stream."""
    if not text or text in ("-", "/dev/stdout"):
        return None
    path = Path(text).absolute()
    return None if path.exists() and not path.is_file() else path


def _complete(args: argparse.Namespace, log_file: Path | None) -> None:
    """Fills in the defaults that depend on other flags."""
    if not (args.audit_log_path or args.audit_webhook_config_file or args.audit_collector):
        raise ConfigError("events have nowhere to go: give --audit-log-path or --audit-webhook-config-file")
    home = log_file.parent if log_file else args.audit_webhook_spool_dir
    args.pki_dir = args.pki_dir or (home and home / ".collector")
    if not args.pki_dir:
        raise ConfigError(
            "with no log file, give --pki-dir or --audit-webhook-spool-dir: the collector needs a folder"
        )
    if log_file:
        other = Path(args.kube_apiserver_log_path or log_file.with_name("kube-apiserver.log")).absolute()
        if other == log_file:
            raise ConfigError("--kube-apiserver-log-path must differ from --audit-log-path")
        args.kube_apiserver_log_path = str(other)


def _build_intake(args: argparse.Namespace, reactor: Reactor, log_file: Path | None) -> Intake:
    recent, recent_of_kube_apiserver = RecentLines(), RecentLines()
    if log_file:
        other_file = Path(args.kube_apiserver_log_path)
        _start_retention(args, reactor, [log_file, other_file])
        recent.recall(log_files(log_file))
        recent_of_kube_apiserver.recall(log_files(other_file))
    output = other_output = forwarder = None
    if settings := log_settings(args):
        output = other_output = log_output(settings, reactor)
        output.open()
    of_kube_apiserver = argparse.Namespace(**vars(args) | {"audit_log_path": args.kube_apiserver_log_path})
    if settings := log_settings(of_kube_apiserver):
        other_output = log_output(settings, reactor)
    if forwarding := webhook_settings(args, args.pki_dir):
        webhook = webhook_output(forwarding, reactor)
        webhook.open()
        held = HeldBatches(forwarding.spool_dir)
        forwarder = Forwarder(reactor, webhook, held, only_copy=output is None)
    return Intake(
        CollectedLog(output, recent), CollectedLog(other_output, recent_of_kube_apiserver), forwarder
    )


def _start_retention(args: argparse.Namespace, reactor: Reactor, logs: list[Path]) -> None:
    logs[0].parent.mkdir(0o750, parents=True, exist_ok=True)
    args.audit_log_maxsize = min(args.audit_log_maxsize, largest_file_mib(logs[0].parent))
    Retention(
        logs=logs,
        max_bytes=args.audit_log_maxsize * MIB,
        max_backups=args.audit_log_maxbackup,
        max_days=args.audit_log_maxage,
    ).follow(reactor)
