"""Building what `serve` needs to authenticate its callers and itself."""

import logging
from dataclasses import dataclass
from typing import Final

from OpenSSL import SSL

from sidecar.authn.configmap import follow_configmap
from sidecar.authn.model import RequestHeader
from sidecar.authn.serving_secret import follow_secret
from sidecar.authn.sources import CLIENT_CA, REQUESTHEADER_CA, LiveTrust
from sidecar.authn.tokens import Tokens
from sidecar.config.reloading import Reloading
from sidecar.config.settings import AuthenticationSettings
from sidecar.kube.client import ApiClient
from sidecar.kube.own_cluster import own_cluster
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.tls.backend import ServedCertificates, sidecar_context
from sidecar.tls.contexts import backend_context
from sidecar.tls.pod_pki import PodPki, ensure_pod_pki
from sidecar.tls.serving import reloading_listener_context

log = logging.getLogger(__name__)

# An aggregated server's defaults: any name, and no UID header.
_DEFAULT_REQUESTHEADER: Final = RequestHeader(
    username_headers=["X-Remote-User"],
    group_headers=["X-Remote-Group"],
    extra_headers_prefix=["X-Remote-Extra-"],
)


@dataclass(frozen=True)
class Authentication:
    """Whom the sidecar believes, and its TLS contexts toward callers and toward the server."""

    trust: LiveTrust
    serving: Reloading[SSL.Context]
    as_sidecar: Reloading[SSL.Context]
    as_nobody: SSL.Context
    tokens: Tokens
    front_proxy_only: bool
    pki: PodPki


def build_authentication(settings: AuthenticationSettings, reactor: Reactor) -> Authentication:
    client = own_cluster(settings.authentication_kubeconfig, settings.pki_dir)
    trust = _live_trust(settings, client, reactor)
    pki = ensure_pod_pki(settings.pki_dir, settings.backend_pki_dir)
    served = ServedCertificates(settings.pki_dir)
    server_keeps_certificate = (
        settings.api_relay_port is not None
        or settings.proxy_client_cert_file is not None
        or bool(settings.tls_secret)
    )
    if settings.tls_secret:
        follow_secret(reactor, client, settings.tls_secret, settings.tls)
    protocols = [b"http/1.1"] if settings.disable_http2_serving else [b"h2", b"http/1.1"]
    serving = reloading_listener_context(
        settings.tls, protocols, served if server_keeps_certificate else None
    )
    as_sidecar = sidecar_context(settings.proxy_client_cert_file, settings.proxy_client_key_file, pki, served)
    serving.follow(reactor)
    as_sidecar.follow(reactor)
    return Authentication(
        trust=trust,
        serving=serving,
        as_sidecar=as_sidecar,
        as_nobody=backend_context(pki.ca, None, served.holds),
        tokens=Tokens(reactor, client, settings.authentication_token_webhook_cache_ttl),
        front_proxy_only=settings.front_proxy_only,
        pki=pki,
    )


def _live_trust(settings: AuthenticationSettings, client: ApiClient | None, reactor: Reactor) -> LiveTrust:
    trust = LiveTrust(
        ready_without_trust=settings.authentication_skip_lookup,
        tolerate_lookup_failure=settings.authentication_tolerate_lookup_failure,
    )
    if settings.requestheader_client_ca_file:
        trust.set_requestheader(_requestheader(settings.requestheader))
        trust.follow_ca_file(REQUESTHEADER_CA, settings.requestheader_client_ca_file, reactor)
    elif settings.authentication_skip_lookup:
        log.warning("with no lookup and no --requestheader-client-ca-file, no front proxy is believed")
    elif client is None:
        raise ConfigError(
            "nothing says which front proxy to trust: outside a pod, "
            "give --requestheader-client-ca-file or --authentication-kubeconfig"
        )
    if settings.client_ca_file:
        trust.follow_ca_file(CLIENT_CA, settings.client_ca_file, reactor)
    if client and trust.needs_lookup and not settings.authentication_skip_lookup:
        follow_configmap(reactor, client, trust.apply_configmap)
    return trust


def _requestheader(given: dict[str, list[str]]) -> RequestHeader:
    lists = {}
    for field in RequestHeader.__struct_fields__:
        values = given.get(field, getattr(_DEFAULT_REQUESTHEADER, field))
        if not all(value.strip() for value in values):
            raise ConfigError(f"--requestheader-{field.replace('_', '-')} has an empty value")
        lists[field] = values if field == "allowed_names" else [value.strip() for value in values]
    if lists["uid_headers"] and "x-remote-uid" not in map(str.lower, lists["uid_headers"]):
        raise ConfigError("--requestheader-uid-headers must include X-Remote-Uid, which the aggregator sends")
    return RequestHeader(**lists)
