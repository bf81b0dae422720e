"""Builds the webhook's spool, and the sender that empties it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from sidecar.backends.losses import Losses
from sidecar.backends.webhook.client import TIMEOUT_SECONDS, WebhookClient
from sidecar.backends.webhook.destinations import (
    COLLECTOR_TIMEOUT_SECONDS,
    DestinationSource,
    FromCollector,
    FromKubeconfig,
    KeyListener,
)
from sidecar.backends.webhook.formats import EventListFormat, OtlpFormat, WebhookFormat
from sidecar.backends.webhook.refusals import DeadLetters
from sidecar.backends.webhook.sender import WebhookSender
from sidecar.backends.webhook.spool import Spool
from sidecar.config.memory import MIB
from sidecar.config.reloading import Reloading
from sidecar.config.settings import CollectorSettings, WebhookSettings
from sidecar.kube.client import in_cluster
from sidecar.kube.collector import COLLECTOR, STANDBY, Announcement
from sidecar.kube.destination import bearer
from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.kube.own_cluster import SERVICE_ACCOUNT_DIR, own_cluster
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.support.threads import Worker

_HEADER: Final = re.compile(r"([-!#$%&'*+.^_`|~0-9A-Za-z]+)[ \t]*:[ \t]*([ -~]+)")
_QUOTED: Final = re.compile(r"""(["'])([^"' ][^"']*)\1""")
_FRAMING: Final = ("connection", "content-encoding", "content-length", "transfer-encoding")


def open_sender(
    settings: WebhookSettings, reactor: Reactor, worker: Worker, losses: Losses, on_key: KeyListener | None
) -> tuple[Spool, WebhookSender]:
    client = build_client(settings, reactor, on_key)
    directory, total = settings.spool_dir, MIB * settings.spool_maxsize
    try:
        spool = Spool(directory, total - total // 8)
    except OSError as error:
        raise ConfigError(f"--audit-webhook-spool-dir: cannot use {directory}: {error.strerror}") from None
    dead_letters = DeadLetters(directory / "dead-letters.jsonl", total // 8)
    return spool, WebhookSender(settings, reactor, worker, spool, dead_letters, client, losses)


def build_client(
    settings: WebhookSettings,
    reactor: Reactor,
    on_key: KeyListener | None,
    candidates: Sequence[Announcement] = (COLLECTOR, STANDBY),
) -> WebhookClient:
    formats = {"eventlist": EventListFormat(), "ndjson": WebhookFormat(), "otlp": OtlpFormat()}
    receiver, path = settings.receiver, settings.headers_file
    source: DestinationSource
    if isinstance(receiver, Path):
        destination = load_kubeconfig(receiver)
        destination.follow(reactor)
        source, timeout = FromKubeconfig(destination), TIMEOUT_SECONDS
    else:
        source, timeout = _collector(receiver, reactor, on_key, candidates), COLLECTOR_TIMEOUT_SECONDS
    paths = [path] if path else []
    headers = Reloading("webhook-headers", paths, lambda data=b"": parse_headers(data, str(path)))
    headers.follow(reactor)
    return WebhookClient(reactor, source, formats[settings.output.format], headers, timeout)


def _collector(
    collector: CollectorSettings,
    reactor: Reactor,
    on_key: KeyListener | None,
    candidates: Sequence[Announcement],
) -> DestinationSource:
    token_file = collector.token_file
    # The token is the pod's, although the server may authenticate its callers with another cluster.
    in_pod = in_cluster() and Path(SERVICE_ACCOUNT_DIR, "token").exists()
    api = own_cluster(None if in_pod else collector.authentication_kubeconfig, collector.pki_dir)
    if api is None:
        raise ConfigError("outside a pod, --audit-collector needs --authentication-kubeconfig")
    authorization = Reloading("collector-token", [token_file], lambda data: bearer(data, str(token_file)))
    authorization.follow(reactor)
    return FromCollector(reactor, api, collector.name, authorization, on_key, candidates)


def parse_headers(data: bytes, source: str) -> dict[bytes, bytes]:
    """Headers by their names in lower case. Errors never quote a line, which probably holds a secret."""
    headers: dict[bytes, bytes] = {}
    for number, raw_line in enumerate(data.decode("utf-8-sig", "replace").split("\n"), start=1):
        line = raw_line.strip()
        if "\r" in line:  # or a comment would hide the headers behind it
            raise ConfigError(
                f"{source}: line {number}: expected lines that end with LF or CRLF, not with CR"
            )
        if not line or line.startswith("#"):
            continue
        match = _HEADER.fullmatch(line)
        if not match:
            raise ConfigError(f"{source}: line {number}: expected `Name: value` in ASCII")
        name = match[1].lower()
        if name in _FRAMING:
            raise ConfigError(f"{source}: line {number}: {match[1]} describes the body, and cannot be set")
        if name.encode() in headers:
            raise ConfigError(f"{source}: line {number}: {match[1]} is given twice")
        quoted = _QUOTED.fullmatch(match[2])  # as people write it in YAML or in a shell
        headers[name.encode()] = (quoted[2] if quoted else match[2]).encode()
    return headers
