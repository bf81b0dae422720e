"""Builds the webhook's client."""

from pathlib import Path

from sidecar.backends.webhook.client import WebhookClient
from sidecar.backends.webhook.destinations import DestinationSource, FromCollector, FromKubeconfig
from sidecar.backends.webhook.formats import EventListFormat, WebhookFormat
from sidecar.backends.webhook.headers import parse_headers
from sidecar.backends.webhook.otlp import OtlpFormat
from sidecar.config.reloading import Reloading
from sidecar.config.settings import CollectorSettings, WebhookSettings
from sidecar.kube.client import in_cluster
from sidecar.kube.destination import bearer
from sidecar.kube.kubeconfig import load_kubeconfig
from sidecar.kube.own_cluster import own_cluster
from sidecar.kube.service_account import SERVICE_ACCOUNT_DIR
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError


def build_client(settings: WebhookSettings, reactor: Reactor) -> WebhookClient:
    formats = {"eventlist": EventListFormat(), "ndjson": WebhookFormat(), "otlp": OtlpFormat()}
    receiver = settings.receiver
    source = _kubeconfig(receiver, reactor) if isinstance(receiver, Path) else _collector(receiver, reactor)
    headers = _headers(settings.headers_file)
    headers.follow(reactor)
    return WebhookClient(reactor, source, formats[settings.output.format], headers)


def _kubeconfig(path: Path, reactor: Reactor) -> DestinationSource:
    destination = load_kubeconfig(path)
    destination.follow(reactor)
    return FromKubeconfig(destination)


def _collector(collector: CollectorSettings, reactor: Reactor) -> DestinationSource:
    token_file = collector.token_file
    # The token is the pod's, although the server may authenticate its callers with another cluster.
    in_pod = in_cluster() and Path(SERVICE_ACCOUNT_DIR, "token").exists()
    api = own_cluster(None if in_pod else collector.authentication_kubeconfig, collector.pki_dir)
    if api is None:
        raise ConfigError("outside a pod, --audit-collector needs --authentication-kubeconfig")
    authorization = Reloading("collector-token", [token_file], lambda data: bearer(data, str(token_file)))
    authorization.follow(reactor)
    return FromCollector(reactor, api, collector.name, authorization)


def _headers(path: Path | None) -> Reloading[dict[bytes, bytes]]:
    if path is None:
        return Reloading("webhook-headers", [], dict)
    return Reloading("webhook-headers", [path], lambda data: parse_headers(data, str(path)))
