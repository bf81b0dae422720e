"""`audit-sidecar collect`: its flags, and the settings that follow from them."""

import argparse
import ipaddress
from pathlib import Path

from twisted.logger import STDLibLogObserver, globalLogBeginner

from sidecar.cli.shared_flags import (
    add_listener_flags,
    add_output_flags,
    add_tls_flags,
    config_map_name,
    from_flags,
    listener_tls,
    log_settings,
    webhook_settings,
)
from sidecar.collector.service import CollectSettings, regular_file, run_collector
from sidecar.gocompat.flags import FlagSet
from sidecar.kube.collector import READ_PORT
from sidecar.net.reactor import install_reactor
from sidecar.support import diagnostics
from sidecar.support.allocator import manage_heap
from sidecar.support.errors import ConfigError


def run(args: argparse.Namespace) -> int:
    diagnostics.log_to_stderr()
    globalLogBeginner.beginLoggingTo([STDLibLogObserver()], redirectStandardIO=False)
    reactor = install_reactor()
    manage_heap(reactor)
    run_collector(_settings(args), reactor)
    return 0


def _settings(args: argparse.Namespace) -> CollectSettings:
    if not (args.audit_log_path or args.audit_webhook_config_file or args.audit_collector):
        raise ConfigError("events have nowhere to go: give --audit-log-path or --audit-webhook-config-file")
    if args.standby and (args.audit_log_path or not args.audit_collector):
        raise ConfigError("--standby needs --audit-collector, and keeps no log of its own")
    log_file, other_path = regular_file(args.audit_log_path), args.kube_apiserver_log_path
    home = log_file.parent if log_file else args.audit_webhook_spool_dir
    pki_dir = args.pki_dir or (home and home / ".collector")
    if not pki_dir:
        raise ConfigError(
            "with no log file, give --pki-dir or --audit-webhook-spool-dir: the collector needs a folder"
        )
    if log_file:
        other_path = other_path or str(log_file.with_name("kube-apiserver.log"))
        if Path(other_path).absolute() == log_file:
            raise ConfigError("--kube-apiserver-log-path must differ from --audit-log-path")
    return from_flags(
        CollectSettings,
        args,
        bind_address=str(args.bind_address),
        advertise_address=args.advertise_address and str(args.advertise_address),
        forwarder_names=args.forwarder_names or (),
        retention_goal_days=min(args.retention_goal_days, args.audit_log_maxage or args.retention_goal_days),
        tls=listener_tls(args),
        pki_dir=pki_dir,
        log=log_settings(args),
        kube_apiserver_log=log_settings(argparse.Namespace(**vars(args) | {"audit_log_path": other_path})),
        webhook=webhook_settings(args, pki_dir),
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("serving")
    add = FlagSet(group).add
    add_listener_flags(group, secure_port=9443)
    add("--read-port=PORT", f"serve the logs to --cluster on this port of 127.0.0.1; it expects {READ_PORT}")
    add(
        "--shutdown-delay-duration=DURATION",
        "how long to go on as before after SIGTERM; pods that have begun to end by then are waited for",
        default="0s",
    )
    add_tls_flags(group)
    add(
        "--pki-dir=DIR", "keeps the keys, and the certificate in ca.crt (default: .collector, beside the log)"
    )

    add = FlagSet(parser.add_argument_group("senders")).add
    add(
        "--client-ca-file=FILE",
        "whoever has a client certificate from these CAs may send events; reloaded on change",
    )
    add(
        "--authentication-kubeconfig=FILE",
        "the cluster whose listed service accounts may send events (default: the pod's own)",
    )
    add(
        "--forwarder-names=A,B",
        "senders that may pass on the events of others, by username or by the name in their certificate",
    )
    add(
        "--announce=NAMESPACE/NAME",
        "write the collector's address and certificate to this ConfigMap, for --audit-collector",
        type=config_map_name,
    )
    add(
        "--advertise-address=IP",
        "the address to announce (default: that of the Service with the ConfigMap's name)",
        type=ipaddress.ip_address,
    )

    add = FlagSet(parser.add_argument_group("storage")).add
    add(
        "--standby=BOOL",
        "take events while --audit-collector is away, keep them in the spool, and hand them on",
    )
    add(
        "--claim=NAMESPACE/NAME",
        "the PersistentVolumeClaim whose size limits the logs (default: only their volume's size does)",
        type=config_map_name,
    )
    add(
        "--retention-goal-days=DAYS", "an alert fires if writes will be deleted sooner than this", default=365
    )
    add(
        "--kube-apiserver-log-path=FILE",
        "the log for events that no sidecar wrote, with the same limits "
        "(default: kube-apiserver.log, beside --audit-log-path)",
        type=str,
    )
    add_output_flags(parser)
