"""Builds the webhook's spool, and the sender that empties it."""

import math
from collections.abc import Sequence
from pathlib import Path

from sidecar.backends.losses import Losses
from sidecar.backends.webhook.client import WebhookClient
from sidecar.backends.webhook.destinations import (
    COLLECTOR_BACKOFF_SECONDS,
    DestinationSource,
    FromCollector,
    FromKubeconfig,
    KeyListener,
)
from sidecar.backends.webhook.formats import ENVELOPE_BYTES, EventListFormat, WebhookFormat
from sidecar.backends.webhook.headers import parse_headers
from sidecar.backends.webhook.otlp import OtlpFormat
from sidecar.backends.webhook.pacing import LONGEST_BACKOFF_SECONDS, Pacing
from sidecar.backends.webhook.refusals import BatchSender, DeadLetters
from sidecar.backends.webhook.sender import Sender
from sidecar.backends.webhook.spool import MAX_SEGMENT_BYTES, Spool
from sidecar.config.memory import MIB
from sidecar.config.reloading import Reloading
from sidecar.config.settings import CollectorSettings, WebhookSettings
from sidecar.kube.client import in_cluster
from sidecar.kube.collector import COLLECTOR, STANDBY, Announcement
from sidecar.kube.destination import bearer
from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.kube.own_cluster import own_cluster
from sidecar.kube.service_account import SERVICE_ACCOUNT_DIR
from sidecar.net.reactor import Reactor
from sidecar.support.backoff import Backoff
from sidecar.support.errors import ConfigError
from sidecar.support.threads import Worker
from sidecar.support.token_bucket import TokenBucket


def open_sender(
    settings: WebhookSettings, reactor: Reactor, worker: Worker, losses: Losses, on_key: KeyListener | None
) -> tuple[Spool, Sender]:
    batches = BatchSender(build_client(settings, reactor, on_key), losses)
    directory, total = settings.spool_dir, MIB * settings.spool_maxsize
    try:
        spool = Spool(directory, total - total // 8)
    except OSError as error:
        raise ConfigError(f"--audit-webhook-spool-dir: cannot use {directory}: {error.strerror}") from None
    dead_letters = DeadLetters(directory / "dead-letters.jsonl", total // 8)
    blocking = settings.output.mode != "batch"
    return spool, Sender(reactor, worker, spool, batches, dead_letters, _pacing(settings), losses, blocking)


def _pacing(settings: WebhookSettings) -> Pacing:
    per_second, burst = settings.batch_throttle or (1.0, math.inf)
    to_collector = isinstance(settings.receiver, CollectorSettings)
    longest_backoff = COLLECTOR_BACKOFF_SECONDS if to_collector else LONGEST_BACKOFF_SECONDS
    return Pacing(
        max_events=settings.batch_max_size,
        max_bytes=(settings.batch_max_bytes or MAX_SEGMENT_BYTES) - ENVELOPE_BYTES,
        max_wait=settings.batch_max_wait,
        throttle=TokenBucket(per_second, burst),
        backoff=Backoff(settings.initial_backoff, longest_backoff),
    )


def build_client(
    settings: WebhookSettings,
    reactor: Reactor,
    on_key: KeyListener | None,
    candidates: Sequence[Announcement] = (COLLECTOR, STANDBY),
) -> WebhookClient:
    formats = {"eventlist": EventListFormat(), "ndjson": WebhookFormat(), "otlp": OtlpFormat()}
    receiver = settings.receiver
    source = (
        _kubeconfig(receiver, reactor)
        if isinstance(receiver, Path)
        else _collector(receiver, reactor, on_key, candidates)
    )
    headers = _headers(settings.headers_file)
    headers.follow(reactor)
    return WebhookClient(reactor, source, formats[settings.output.format], headers)


def _kubeconfig(path: Path, reactor: Reactor) -> DestinationSource:
    destination = load_kubeconfig(path)
    destination.follow(reactor)
    return FromKubeconfig(destination)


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


def _headers(path: Path | None) -> Reloading[dict[bytes, bytes]]:
    if path is None:
        return Reloading("webhook-headers", [], dict)
    return Reloading("webhook-headers", [path], lambda data: parse_headers(data, str(path)))
