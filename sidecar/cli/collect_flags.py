"""The flags of `collect`. Those that `serve` has too mean the same."""

import argparse
import ipaddress

from sidecar.cli.shared_flags import add_listener_flags, add_output_flags, add_tls_flags, config_map_name
from sidecar.gocompat import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("serving")
    add = group.add_argument
    add_listener_flags(group, secure_port=9443)
    add_tls_flags(group)
    add(
        "--pki-dir",
        type=flags.optional_path,
        metavar="DIR",
        help="keeps the self-signed certificate, and a copy in ca.crt (default: .collector, beside the log)",
    )

    add = parser.add_argument_group("senders").add_argument
    add(
        "--client-ca-file",
        type=flags.optional_path,
        metavar="FILE",
        help="whoever has a client certificate from these CAs may send events; reloaded on change",
    )
    add(
        "--authentication-kubeconfig",
        type=flags.optional_path,
        metavar="FILE",
        help="the cluster whose listed service accounts may send events (default: the pod's own)",
    )
    add(
        "--announce",
        type=config_map_name,
        metavar="NAMESPACE/NAME",
        help="write the collector's address and certificate to this ConfigMap, for --audit-collector",
    )
    add(
        "--advertise-address",
        type=ipaddress.ip_address,
        metavar="IP",
        help="the address to announce (default: that of the Service with the ConfigMap's name)",
    )
    add(
        "--kube-apiserver-log-path",
        metavar="FILE",
        help="the log for events that no sidecar wrote, with the same limits "
        "(default: kube-apiserver.log, beside --audit-log-path)",
    )
    add_output_flags(parser)
