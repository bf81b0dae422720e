"""The flags of `serve`."""

import argparse
import ipaddress
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from sidecar.authn.model import RequestHeader
from sidecar.cli import shared_flags
from sidecar.config.memory import MIB, READ_EVENT_LIMIT, SMALLEST_LIMIT, MemoryBudget
from sidecar.config.settings import AuthenticationSettings
from sidecar.gocompat import flags

_SMALLEST_READ_EVENT_LIMIT: Final = 16 << 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    _add_serving_flags(parser)
    _add_certificate_flags(parser)
    _add_authentication_flags(parser)
    _add_relay_flags(parser)
    add_recording_flags(parser)
    shared_flags.add_output_flags(parser)


def authentication_settings(args: argparse.Namespace) -> AuthenticationSettings:
    lists = {name: getattr(args, f"requestheader_{name}") for name in RequestHeader.__struct_fields__}
    return shared_flags.from_flags(
        AuthenticationSettings,
        args,
        tls=shared_flags.listener_tls(args),
        requestheader={name: given for name, given in lists.items() if given is not None},
    )


def _add_serving_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("serving")
    add = group.add_argument
    add(
        "--backend-url",
        type=_loopback_address,
        required=True,
        metavar="URL",
        help="the aggregated server, on loopback, such as https://127.0.0.1:9441",
    )
    shared_flags.add_listener_flags(group, secure_port=443)
    add(
        "--disable-http2-serving",
        **flags.SWITCH,
        default=False,
        help="speak only HTTP/1.1 to callers, which takes a connection for each watch",
    )


def _add_certificate_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("certificates")
    shared_flags.add_tls_flags(group)
    add = group.add_argument
    add(
        "--pki-dir",
        type=Path,
        required=True,
        metavar="DIR",
        help="keeps the sidecar's own key across restarts; no other container may mount it",
    )
    add(
        "--backend-pki-dir",
        type=Path,
        required=True,
        metavar="DIR",
        help="receives the files for the server: ca.crt, tls.crt, tls.key and sealed.kubeconfig",
    )


def _add_authentication_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "authentication",
        "As on an aggregated server. Without --requestheader-client-ca-file, the other --requestheader-* "
        "flags are ignored and all of it comes from kube-system/extension-apiserver-authentication.",
    ).add_argument
    add(
        "--requestheader-client-ca-file",
        type=flags.optional_path,
        metavar="FILE",
        help="the CAs of front proxies, whose identity headers are believed; reloaded on change",
    )
    for name, meaning in {
        "allowed-names": "the common names that a front proxy may have (default: any)",
        "username-headers": "the headers that carry the user's name (default: X-Remote-User)",
        "uid-headers": "the headers that carry the user's UID; must include X-Remote-Uid (default: none)",
        "group-headers": "the headers that carry the user's groups (default: X-Remote-Group)",
        "extra-headers-prefix": "the prefixes of headers that carry extras (default: X-Remote-Extra-)",
    }.items():
        add(f"--requestheader-{name}", **flags.LIST, help=meaning)
    add(
        "--client-ca-file",
        type=flags.optional_path,
        metavar="FILE",
        help="the CAs whose certificates name their holder; reloaded on change (default: the ConfigMap's)",
    )
    add(
        "--authentication-kubeconfig",
        type=flags.optional_path,
        metavar="FILE",
        help="the cluster to read the ConfigMap from and review tokens with (default: the pod's own)",
    )
    add(
        "--authentication-skip-lookup",
        **flags.SWITCH,
        default=False,
        help="do not read the ConfigMap; tokens are still reviewed",
    )
    add(
        "--authentication-tolerate-lookup-failure",
        **flags.SWITCH,
        default=False,
        help="become ready even if the ConfigMap cannot be read, believing no front proxy until it can",
    )
    add(
        "--authentication-token-webhook-cache-ttl",
        type=flags.duration,
        default="10s",
        metavar="DURATION",
        help="how long the answer to a TokenReview is reused (default: %(default)s)",
    )


def _add_relay_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "servers without trust flags",
        "With --api-relay-port or --proxy-client-cert-file, the server may keep its own serving certificate: "
        "give the same one as --tls-cert-file, which need not exist yet at start.",
    ).add_argument
    add(
        "--api-relay-port",
        type=flags.port,
        metavar="PORT",
        help="relay the server's API traffic on 127.0.0.1, showing it the sidecar as the front proxy",
    )
    add(
        "--tls-secret",
        type=shared_flags.config_map_name,
        default="",
        metavar="NAMESPACE/NAME",
        help="watch this Secret, and write the certificate's two files from the keys that have their names",
    )
    add(
        "--proxy-client-cert-file",
        type=flags.optional_path,
        metavar="FILE",
        help="a front-proxy certificate to present to the server in place of the pod's own; "
        "reloaded on change. Its key can act as any user in the whole cluster",
    )
    add(
        "--proxy-client-key-file",
        type=flags.optional_path,
        metavar="FILE",
        help="the key of --proxy-client-cert-file",
    )
    add(
        "--front-proxy-only",
        **flags.SWITCH,
        default=False,
        help="pass on no identity but the front proxy's, for a server that accepts no other caller",
    )


def add_recording_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what is recorded").add_argument
    add(
        "--audit-policy-file",
        type=flags.optional_path,
        metavar="FILE",
        help="an audit.k8s.io/v1 Policy; reloaded on change (default: writes in full, reads at Metadata)",
    )
    add(
        "--audit-redaction-file",
        type=flags.optional_path,
        metavar="FILE",
        help="rules that add to or lift the built-in redaction; reloaded on change",
    )
    add(
        "--audit-key-file",
        type=flags.optional_path,
        metavar="FILE",
        help="an Ed25519 private key in PEM, which signs checkpoints and keys the fingerprints of secrets;"
        " or a directory that holds one or is empty (default: a key that the pod keeps in --pki-dir)",
    )
    add(
        "--audit-escrow-key-file",
        type=flags.optional_path,
        metavar="FILE",
        help="an X25519 public key in PEM, to which whatever is hidden or cut is encrypted",
    )
    add(
        "--tolerate-invalid-config",
        **flags.SWITCH,
        default=False,
        help="start despite an invalid policy or redaction file, and audit at Metadata until it is mended",
    )

    add = parser.add_argument_group("limits").add_argument
    add(
        "--memory-limit",
        dest="memory",
        type=_memory_budget,
        default="512Mi",
        metavar="QUANTITY",
        help="the container's memory limit, from which the limits on watches, bodies and queues follow "
        "(default: %(default)s)",
    )
    add(
        "--audit-read-event-limit",
        type=_read_event_limit,
        default=READ_EVENT_LIMIT,
        metavar="QUANTITY",
        help="a read or a refused request keeps its bodies only while its event stays under this size "
        "(default: 256Ki)",
    )

    parser.add_argument_group("the trail").add_argument(
        "--audit-annotation",
        type=_annotation,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an annotation for every event, such as the cluster's name; may be repeated",
    )


def _annotation(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    if not text.isprintable():
        raise argparse.ArgumentTypeError(f"{text!r} has a character that is not printable")
    if key.startswith(("audit-sidecar/", "audit.k8s.io/")):
        raise argparse.ArgumentTypeError(f"{key!r} has a prefix that only the sidecar may use")
    return key, value


def _loopback_address(text: str) -> tuple[str, int]:
    """The host and port of a URL on loopback. Whoever gets the sidecar's requests can read all of them."""
    try:
        url = urlsplit(text)
        host, port = "127.0.0.1" if url.hostname == "localhost" else url.hostname or "", url.port or 443
        if url.scheme == "https" and ipaddress.ip_address(host).is_loopback and url.path in ("", "/"):
            return host, port
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is not an https URL on loopback, such as https://127.0.0.1:9441"
    )


def _read_event_limit(text: str) -> int:
    limit = flags.quantity(text)
    if limit < _SMALLEST_READ_EVENT_LIMIT:
        raise argparse.ArgumentTypeError(f"{text} is too little; the least is 16Ki")
    return limit


def _memory_budget(text: str) -> MemoryBudget:
    limit = flags.quantity(text)
    if limit < SMALLEST_LIMIT:
        raise argparse.ArgumentTypeError(f"{text} is too little; the least is {SMALLEST_LIMIT // MIB}Mi")
    return MemoryBudget(limit)
