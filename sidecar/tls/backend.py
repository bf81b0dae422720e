"""TLS toward the aggregated server: how it and the sidecar recognise each other."""

from pathlib import Path
from typing import Final

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from OpenSSL import SSL

from sidecar.config.reloading import Reloading
from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file
from sidecar.tls.certificates import EXPIRY, PresentedChain, as_presented, expiry, parse_certificates
from sidecar.tls.contexts import KeyPair, backend_context, reloading_key_pair
from sidecar.tls.pod_pki import PodPki

SERVED_CERTIFICATES: Final = "served-certificates-v1.pem"


class ServedCertificates:
    """Every certificate that the public port has served in this pod, kept in a file across restarts.

    A server that keeps its own certificate shares it with the sidecar, and is recognised by it. The two read
    a new one at different times, and some servers never do, so the earlier ones stay good.
    """

    def __init__(self, own_dir: Path) -> None:
        self._path = own_dir / SERVED_CERTIFICATES
        exists = self._path.exists()
        self._known = list(parse_certificates(self._path.read_bytes(), str(self._path))) if exists else []

    def add(self, certificate: x509.Certificate) -> None:
        if certificate not in self._known:
            self._known.append(certificate)
            try:
                ensure_file(self._path, b"".join([c.public_bytes(Encoding.PEM) for c in self._known]), 0o600)
            except OSError as error:
                raise ConfigError(f"cannot write {self._path}: {error.strerror}") from None

    def holds(self, chain: PresentedChain) -> bool:
        return chain[0] in as_presented(self._known)


def sidecar_context(
    cert_file: Path | None, key_file: Path | None, pki: PodPki, served: ServedCertificates
) -> Reloading[SSL.Context]:
    """The context with which the server believes our headers: the pod's certificate, or the operator's."""

    def build(pair: KeyPair | None) -> SSL.Context:
        if pair is not None:
            EXPIRY.labels("proxy-client").set(min(map(expiry, pair.chain)))
        return backend_context(pki.ca, pair or pki.sidecar, served.holds)

    files = {"--proxy-client-cert-file": cert_file, "--proxy-client-key-file": key_file}
    return reloading_key_pair("proxy-client-certificate", files, build)
