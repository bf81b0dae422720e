"""Whether the aggregator will accept the certificate that it meets, and the sidecar its audit key."""

import base64
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from sidecar.audit.key import AuditKey, key_among
from sidecar.install import layout
from sidecar.install.checks.findings import Finding, failed, ok, unknown, warning
from sidecar.install.checks.live import Installation
from sidecar.install.plan.trust_flags import certificate_in_cert_dir
from sidecar.install.relay.certificate import shared_certificate
from sidecar.install.server import AggregatedServer, Route
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import as_presented, parse_authorities, parse_certificates
from sidecar.tls.chains import server_problem

_SOON = timedelta(days=7)


def certificate(installation: Installation) -> Iterator[Finding]:
    path = installation.public_flags.last("tls-cert-file")
    if not (path or installation.sidecar):
        path = _own_certificate(installation.server)
    for route in installation.server.routes:
        name = f"APIService {route.api_service.metadata.name}"
        if route.api_service.spec.skips_verification:
            yield warning(
                f"{name} does not verify the certificate", "give it a caBundle, as docs/install.md shows"
            )
        elif not path:
            yield failed(
                f"{name} verifies a self-signed certificate", "mount one and name it in --tls-cert-file"
            )
        elif not route.api_service.spec.ca_bundle:
            yield warning(
                f"{name} has no caBundle, so only public CAs count", "set it, or see that it is injected"
            )
        else:
            yield _compare(installation, path, route)


def _own_certificate(server: AggregatedServer) -> str:
    if not server.profile:
        return certificate_in_cert_dir(server).get("tls-cert-file", "")
    try:
        return shared_certificate(server, server.profile).settings.get("tls-cert-file", "")
    except ConfigError:
        return ""


def _compare(installation: Installation, path: str, route: Route) -> Finding:
    bundle_name = f"the caBundle of {route.api_service.metadata.name}"
    host = f"{route.service.metadata.name}.{installation.namespace}.svc"
    remedy = f"issue a serving certificate for {host} from a CA in the caBundle"
    try:
        if (pem := installation.read_file(path)) is None:
            return unknown(f"{path} comes from no Secret", f"compare it with {bundle_name} yourself")
        chain = parse_certificates(pem, path)
        bundle = parse_authorities(route.api_service.spec.ca_bundle, bundle_name)
    except (ConfigError, FileNotFoundError) as error:
        return failed(str(error), remedy)
    if flaw := server_problem(bundle, as_presented(chain), host, time.time()):
        return failed(f"{path} does not pass {bundle_name}: it {flaw}", remedy)
    end = chain[0].not_valid_after_utc
    fact = f"{path} passes {bundle_name} until {end:%Y-%m-%d %H:%M} UTC"
    return warning(fact, "renew it") if end - datetime.now(UTC) < _SOON else ok(fact)


def audit_key(installation: Installation) -> Iterator[Finding]:
    """Says nothing unless there is such a Secret and the user may read it, as few should."""
    if installation.sidecar and not installation.server.pod.volume(layout.KEY_SECRET):
        return
    data = (installation.get_if_visible("secrets", layout.KEY_SECRET) or {}).get("data") or {}
    source = f"Secret {layout.KEY_SECRET}"
    try:
        key = key_among({name: base64.b64decode(text or "") for name, text in data.items()}, source)
    except ValueError as error:
        yield failed(
            f"{str(error).partition(';')[0]}, so the sidecar cannot start",
            "put in it one key from `openssl genpkey -algorithm ed25519`, or delete it",
        )
    else:
        if key:
            yield ok(f"{source} holds the audit key {AuditKey(key).id}")
