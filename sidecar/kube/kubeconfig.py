"""Reads the webhook's kubeconfig as leniently as kube-apiserver does, but warns of what it passes over."""

import base64
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from sidecar.config.parsing import convert_config, read_documents
from sidecar.config.reloading import Reloading
from sidecar.kube.destination import Destination, basic, bearer, parse_server, proxy_from_environment
from sidecar.kube.kubeconfig_model import (
    Kubeconfig,
    KubeconfigCluster,
    KubeconfigContext,
    KubeconfigEntry,
    KubeconfigUser,
)
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import EXPIRY, expiry, parse_authorities
from sidecar.tls.client import ClientTls
from sidecar.tls.contexts import parse_key_pair

log: Final = logging.getLogger(__name__)

_UNSUPPORTED: Final = ("exec", "auth_provider", "as_", "as_uid", "as_groups", "as_user_extra")


def load_kubeconfig(path: Path) -> Reloading[Destination]:
    """Follows the kubeconfig, and the files that it names now."""
    try:
        cluster, user, _ = _select(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"--audit-webhook-config-file: {path}: {error.strerror}") from None
    mentioned = (cluster.certificate_authority, user.client_certificate, user.client_key, user.token_file)
    names = [name for name in mentioned if name]

    def parse(kubeconfig: bytes, *contents: bytes) -> Destination:
        cluster, user, ignored = _select(kubeconfig, str(path))
        for what in ignored:
            log.warning("%s: ignoring %s", path, what)
        try:
            return _destination(cluster, user, dict(zip(names, contents, strict=True)))
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None

    return Reloading("webhook-kubeconfig", [path, *(path.parent / name for name in names)], parse)


def current_cluster(path: Path) -> KubeconfigCluster:
    return _select(path.read_bytes(), str(path))[0]


def _select(data: bytes, source: str) -> tuple[KubeconfigCluster, KubeconfigUser, list[str]]:
    """The current cluster and user, and what was ignored in them.

    As in client-go, no context stands for the cluster and the user that have no name.
    """

    def find(entries: Sequence[KubeconfigEntry] | None, kind: str, name: str | None) -> KubeconfigEntry:
        found = [entry for entry in entries or () if (entry.name or "") == (name or "")]
        if len(found) > 1 or (name and not found and kind != "user"):
            raise ConfigError(f"{source}: expected one {kind} named {name or ''!r}, found {len(found)}")
        return found[0] if found else KubeconfigEntry()

    config = convert_config(next(iter(read_documents(data, source)), {}), source, Kubeconfig)
    context = find(config.contexts, "context", config.current_context).context or KubeconfigContext()
    cluster_keys = find(config.clusters, "cluster", context.cluster).cluster
    if cluster_keys is None:
        raise ConfigError(f"{source}: current-context must name a context that names a cluster")
    user_entry = find(config.users, "user", context.user)
    cluster = convert_config(cluster_keys, f"{source}: cluster", KubeconfigCluster)
    user = convert_config(user_entry.user or {}, f"{source}: user", KubeconfigUser)
    ignored = [*_stray(cluster_keys, KubeconfigCluster), *_stray(user_entry.user or {}, KubeconfigUser)]
    if context.user and not user_entry.name:
        ignored.append(f"the user {context.user!r}, which is not among the users")
    if not (cluster.server or "").lower().startswith("https://"):
        plain = KubeconfigCluster(server=cluster.server, proxy_url=cluster.proxy_url)
        if user != KubeconfigUser() or cluster.certificate_authority or cluster.certificate_authority_data:
            ignored.append("the user and the CA, because the server does not begin with https://")
        return plain, KubeconfigUser(), ignored
    return cluster, user, ignored


def _stray(keys: Mapping[str, Any], model: Any) -> list[str]:
    return [f"the unknown key {key!r}" for key in keys if key not in model.__struct_encode_fields__]


def _destination(cluster: KubeconfigCluster, user: KubeconfigUser, files: Mapping[str, bytes]) -> Destination:
    for name in _UNSUPPORTED:
        if getattr(user, name):
            raise ConfigError(f"{name.strip('_').replace('_', '-')} is not supported")
    url, authorization_in_url = parse_server(cluster.server or "")
    tls = _tls(url.hostname or "", cluster, user, files) if url.scheme == "https" else None
    destination = Destination(url, tls, _authorization(user, files) or authorization_in_url)
    source, proxy = proxy_from_environment(destination, os.environ)
    if cluster.proxy_url:
        source, proxy = "proxy-url", cluster.proxy_url
    try:
        proxy_url, proxy_authorization = parse_server(proxy) if proxy else (None, None)
    except ConfigError:
        raise ConfigError(
            f"{source} must be an http:// or https:// URL; a SOCKS proxy is not supported"
        ) from None
    if proxy_url is None:
        return destination
    # As in Go, an HTTPS proxy is verified with the receiver's CA.
    unnamed = replace(cluster, tls_server_name=None)
    proxy_tls = _tls(proxy_url.hostname or "", unnamed, user, files) if proxy_url.scheme == "https" else None
    return destination._replace(proxy=Destination(proxy_url, proxy_tls, proxy_authorization))


def _tls(
    host: str, cluster: KubeconfigCluster, user: KubeconfigUser, files: Mapping[str, bytes]
) -> ClientTls:
    ca = _pem(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data, files
    )
    chain = _pem("client-certificate", user.client_certificate, user.client_certificate_data, files)
    key = _pem("client-key", user.client_key, user.client_key_data, files)
    if (chain is None) != (key is None):
        raise ConfigError("client-certificate and client-key must be given together")
    if ca is not None and cluster.insecure_skip_tls_verify:
        raise ConfigError("certificate-authority and insecure-skip-tls-verify exclude each other")
    server_name = cluster.tls_server_name or host
    if not re.fullmatch(r"[\w.:-]+", server_name, re.ASCII):
        raise ConfigError(f"{server_name!r} is neither a host name nor an address")
    authorities = () if ca is None else parse_authorities(ca, "certificate-authority")
    pair = None if chain is None else parse_key_pair(chain, key or b"", "client-certificate", "client-key")
    if pair:
        EXPIRY.labels("webhook-client").set(min(map(expiry, pair.chain)))
    return ClientTls(server_name, authorities, pair, verify=not cluster.insecure_skip_tls_verify)


def _pem(key: str, name: str | None, data: str | None, files: Mapping[str, bytes]) -> bytes | None:
    if name and data:
        raise ConfigError(f"{key} and {key}-data exclude each other")
    if name:
        return _contents(name, files)
    try:
        return base64.b64decode("".join(data.split()), validate=True) if data else None
    except ValueError:
        raise ConfigError(f"{key}-data is not base64") from None


def _authorization(user: KubeconfigUser, files: Mapping[str, bytes]) -> bytes | None:
    if user.username or user.password:
        if user.token or user.token_file:
            raise ConfigError("a token and a username with password exclude each other")
        return basic((user.username or "").encode(), (user.password or "").encode())
    if user.token_file:
        return bearer(_contents(user.token_file, files), user.token_file)
    return bearer(user.token.encode(), "token") if user.token else None


def _contents(name: str, files: Mapping[str, bytes]) -> bytes:
    if name not in files:
        raise ConfigError(f"{name} was not named at start; restart to use it")
    return files[name]
