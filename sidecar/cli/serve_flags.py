"""The flags of `serve`."""

import argparse
import ipaddress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from sidecar.authn.model import RequestHeader
from sidecar.cli import shared_flags
from sidecar.config.memory import MIB, READ_EVENT_LIMIT, SMALLEST_LIMIT, MemoryBudget
from sidecar.config.settings import AuthenticationSettings
from sidecar.gocompat.flags import FlagSet, quantity


def authentication_settings(args: argparse.Namespace) -> AuthenticationSettings:
    lists = {name: getattr(args, f"requestheader_{name}") for name in RequestHeader.__struct_fields__}
    return shared_flags.from_flags(
        AuthenticationSettings,
        args,
        tls=shared_flags.listener_tls(args),
        requestheader={name: given for name, given in lists.items() if given is not None},
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("serving")
    add = FlagSet(group).add
    add(
        "--backend-url=URL",
        "the aggregated server, on loopback, such as https://127.0.0.1:9441",
        type=_loopback_address,
        required=True,
    )
    shared_flags.add_listener_flags(group, secure_port=443)
    add(
        "--disable-http2-serving=BOOL",
        "speak only HTTP/1.1 to callers, which takes a connection for each watch",
    )

    group = parser.add_argument_group("certificates")
    shared_flags.add_tls_flags(group)
    add = partial(FlagSet(group).add, type=Path, required=True)
    add("--pki-dir=DIR", "keeps the sidecar's own key across restarts; no other container may mount it")
    add(
        "--backend-pki-dir=DIR",
        "receives the files for the server: ca.crt, tls.crt, tls.key and sealed.kubeconfig",
    )

    _add_authentication_flags(parser)
    _add_relay_flags(parser)
    add_recording_flags(parser)
    shared_flags.add_output_flags(parser)


def _add_authentication_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "authentication",
        "As on an aggregated server. Without --requestheader-client-ca-file, the other --requestheader-* "
        "flags are ignored and all of it comes from kube-system/extension-apiserver-authentication.",
    )
    add = FlagSet(group, "--requestheader-").add
    add(
        "client-ca-file=FILE",
        "the CAs of front proxies, whose identity headers are believed; reloaded on change",
    )
    add("allowed-names=A,B", "the common names that a front proxy may have (default: any)")
    add("username-headers=A,B", "the headers that carry the user's name (default: X-Remote-User)")
    add("uid-headers=A,B", "the headers that carry the user's UID; must include X-Remote-Uid (default: none)")
    add("group-headers=A,B", "the headers that carry the user's groups (default: X-Remote-Group)")
    add("extra-headers-prefix=A,B", "the prefixes of headers that carry extras (default: X-Remote-Extra-)")
    FlagSet(group).add(
        "--client-ca-file=FILE",
        "the CAs whose certificates name their holder; reloaded on change (default: the ConfigMap's)",
    )
    add = FlagSet(group, "--authentication-").add
    add(
        "kubeconfig=FILE",
        "the cluster to read the ConfigMap from and review tokens with (default: the pod's own)",
    )
    add("skip-lookup=BOOL", "do not read the ConfigMap; tokens are still reviewed")
    add(
        "tolerate-lookup-failure=BOOL",
        "become ready even if the ConfigMap cannot be read, believing no front proxy until it can",
    )
    add("token-webhook-cache-ttl=DURATION", "how long the answer to a TokenReview is reused", default="10s")


def _add_relay_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "servers without trust flags",
        "With --api-relay-port or --proxy-client-cert-file, the server may keep its own serving certificate: "
        "give the same one as --tls-cert-file, which need not exist yet at start.",
    )
    add = FlagSet(group).add
    add(
        "--api-relay-port=PORT",
        "relay the server's API traffic on 127.0.0.1, showing it the sidecar as the front proxy",
    )
    add(
        "--tls-secret=NAMESPACE/NAME",
        "watch this Secret, and write the certificate's two files from the keys that have their names",
        type=shared_flags.config_map_name,
        default="",
    )
    add(
        "--proxy-client-cert-file=FILE",
        "a front-proxy certificate to present to the server in place of the pod's own; "
        "reloaded on change. Its key can act as any user in the whole cluster",
    )
    add("--proxy-client-key-file=FILE", "the key of --proxy-client-cert-file")
    add(
        "--front-proxy-only=BOOL",
        "pass on no identity but the front proxy's, for a server that accepts no other caller",
    )


def add_recording_flags(parser: argparse.ArgumentParser) -> None:
    add = FlagSet(parser.add_argument_group("what is recorded")).add
    add(
        "--audit-policy-file=FILE",
        "an audit.k8s.io/v1 Policy; reloaded on change (default: writes in full, reads at Metadata)",
    )
    add("--audit-redaction-file=FILE", "rules that add to or lift the built-in redaction; reloaded on change")
    add(
        "--audit-key-file=FILE",
        "an Ed25519 private key in PEM, which signs checkpoints and keys the fingerprints of secrets;"
        " or a directory that holds one or is empty (default: a key that the pod keeps in --pki-dir)",
    )
    add(
        "--audit-escrow-key-file=FILE",
        "an X25519 public key in PEM, to which whatever is hidden or cut is encrypted",
    )
    add(
        "--tolerate-invalid-config=BOOL",
        "start despite an invalid policy or redaction file, and audit at Metadata until it is mended",
    )

    add = FlagSet(parser.add_argument_group("limits")).add
    add(
        "--memory-limit=QUANTITY",
        "the container's memory limit, from which the limits on watches, bodies and queues follow",
        dest="memory",
        type=lambda text: MemoryBudget(_at_least(f"{SMALLEST_LIMIT // MIB}Mi", text)),
        default="512Mi",
    )
    add(
        "--audit-read-event-limit=QUANTITY",
        "a read or a refused request keeps its bodies only while its event stays under this size",
        type=partial(_at_least, "16Ki"),
        default=f"{READ_EVENT_LIMIT >> 10}Ki",
    )

    FlagSet(parser.add_argument_group("the trail")).add(
        "--audit-annotation=KEY=VALUE",
        "an annotation for every event, such as the cluster's name; may be repeated",
        type=_annotation,
        action="append",
        default=[],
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


def _at_least(least: str, text: str) -> int:
    if quantity(text) < quantity(least):
        raise argparse.ArgumentTypeError(f"{text} is too little; the least is {least}")
    return quantity(text)
