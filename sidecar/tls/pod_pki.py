"""The pod's own CA, which lets the sidecar and the server recognise each other and nobody else.

One private file is the record: it appears whole or not at all, and the server's files are copied from it
at every start. Whenever a start is cut short or a directory is lost, the next start therefore mends it.
"""

import logging
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import Final, NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file
from sidecar.tls.certificates import MALFORMED, is_address
from sidecar.tls.contexts import KeyPair, parse_key_pair

log = logging.getLogger(__name__)

SIDECAR_NAME: Final = "audit-sidecar"
RECORD: Final = "pod-pki.pem"
SEALED_KUBECONFIG: Final = "sealed.kubeconfig"

# Nothing could renew these certificates and they die with the pod, so no clock may put them out of date.
_ALWAYS: Final = datetime(1970, 1, 1, tzinfo=UTC)
_NEVER: Final = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_LOOPBACK: Final = ("localhost", "127.0.0.1", "::1")
# A server behind the relay may dial 127.0.0.1 and still verify one of kube-apiserver's usual names.
_KUBERNETES: Final = (
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)
_SERVER_AUTH: Final = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
_CLIENT_AUTH: Final = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
_CERTIFICATE_SIGNING: Final = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
_PEM_BLOCK: Final = re.compile(rb"-----BEGIN .*?-----END [A-Z ]+-----\n", re.DOTALL)

# As a server's --authentication-kubeconfig, this makes every token review fail. Nothing can listen on port 0,
# and the pod's CA, whose key is gone, has signed no certificate for that name.
_SEALED_KUBECONFIG_TEXT: Final = b"""\
apiVersion: v1
kind: Config
current-context: sealed
contexts:
- name: sealed
  context: {cluster: sealed}
clusters:
- name: sealed
  cluster: {server: "https://127.0.0.1:0", tls-server-name: sealed.invalid, certificate-authority: ca.crt}
"""


class PodPki(NamedTuple):
    ca: x509.Certificate
    sidecar: KeyPair  # the sidecar as the server's client
    loopback: KeyPair  # for a listener on loopback: the server's, and the API relay's


class _Record(NamedTuple):
    """The PEM blocks of the record, in their order in the file."""

    sidecar_certificate: bytes
    sidecar_key: bytes
    server_certificate: bytes
    server_key: bytes
    ca: bytes


def ensure_pod_pki(own_dir: Path, backend_dir: Path) -> PodPki:
    """The PKI of an earlier start if there was one, or else a new one; either way complete on disk."""
    if own_dir.resolve().is_relative_to(backend_dir.resolve()):
        raise ConfigError("--pki-dir must lie outside --backend-pki-dir: its key lets one pose as any user")
    try:
        own_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        backend_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        record = _read_record(own_dir / RECORD) or _mint_record()
        ensure_file(own_dir / RECORD, b"".join(record), 0o600)
        # The server may run as another user, and shares only the volume's group (the pod's fsGroup).
        ensure_file(backend_dir / "tls.key", record.server_key, 0o640)
        ensure_file(backend_dir / "tls.crt", record.server_certificate, 0o640)
        ensure_file(backend_dir / "ca.crt", record.ca, 0o640)
        ensure_file(backend_dir / SEALED_KUBECONFIG, _SEALED_KUBECONFIG_TEXT, 0o640)
    except OSError as error:
        raise ConfigError(f"cannot keep the pod's PKI in {own_dir} and {backend_dir}: {error}") from None
    sidecar = parse_key_pair(record.sidecar_certificate, record.sidecar_key, RECORD, RECORD)
    loopback = parse_key_pair(record.server_certificate, record.server_key, RECORD, RECORD)
    return PodPki(x509.load_pem_x509_certificate(record.ca), sidecar, loopback)


def self_signed(hosts: Sequence[str] = _LOOPBACK) -> KeyPair:
    """A new serving certificate for these names and addresses, which is its own trust anchor."""
    key = _new_key()
    return KeyPair([_issue(SIDECAR_NAME, key, SIDECAR_NAME, key, _SERVER_AUTH, _names(hosts))], key)


def _names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host) for host in hosts]
    )


def _read_record(path: Path) -> _Record | None:
    if not path.exists():
        return None
    try:
        record = _Record(*_PEM_BLOCK.findall(path.read_bytes()))
        ca = x509.load_pem_x509_certificate(record.ca)
        for certificate, key in (record[0:2], record[2:4]):
            parse_key_pair(certificate, key, RECORD, RECORD).chain[0].verify_directly_issued_by(ca)
    except (ConfigError, InvalidSignature, *MALFORMED):
        log.warning("%s is damaged; making a new PKI, which the server will pick up from its files", path)
        return None
    return record


def _mint_record() -> _Record:
    ca_name, ca_key, sidecar_key, server_key = "audit-sidecar pod CA", _new_key(), _new_key(), _new_key()
    ca = _issue(ca_name, ca_key, ca_name, ca_key, x509.BasicConstraints(True, 0), _CERTIFICATE_SIGNING)
    sidecar = _issue(SIDECAR_NAME, sidecar_key, ca_name, ca_key, _CLIENT_AUTH)
    server = _issue("localhost", server_key, ca_name, ca_key, _SERVER_AUTH, _names(_LOOPBACK + _KUBERNETES))
    return _Record(
        sidecar.public_bytes(Encoding.PEM),
        sidecar_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        server.public_bytes(Encoding.PEM),
        server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        ca.public_bytes(Encoding.PEM),
    )


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _issue(
    name: str,
    key: ec.EllipticCurvePrivateKey,
    issuer: str,
    issuer_key: ec.EllipticCurvePrivateKey,
    *extensions: x509.ExtensionType,
) -> x509.Certificate:
    builder = x509.CertificateBuilder(
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=_ALWAYS,
        not_valid_after=_NEVER,
    )
    key_identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
    )
    for extension in (*extensions, *key_identifiers):
        builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
    return builder.sign(issuer_key, SHA256())
