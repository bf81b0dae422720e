"""The keys that the collector makes once and keeps in --pki-dir: for TLS, fingerprints and tickets."""

import hmac
import logging
import os
from pathlib import Path
from typing import Final, NamedTuple

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from OpenSSL import SSL

from sidecar.config.reloading import Reloading
from sidecar.config.settings import ListenerTls
from sidecar.kube.collector import server_name
from sidecar.net.reactor import Reactor
from sidecar.support.errors import ConfigError
from sidecar.support.files import ensure_file
from sidecar.support.threads import in_thread
from sidecar.tls.certificates import is_for_name
from sidecar.tls.contexts import KeyPair, reloading_key_pair
from sidecar.tls.pod_pki import self_signed
from sidecar.tls.serving import listener_context

log: Final = logging.getLogger(__name__)

_ROOT_KEY: Final = "fingerprint-key-v1"  # the root key's bytes, and nothing else
_KEY_BYTES: Final = 32
_KEY_PAIR: Final = "collector-v1.pem"  # the certificate, then its key
_CA: Final = "ca.crt"


class SharedKeys:
    """The keys that derive from a root key, which the collector makes and gives to its standby."""

    def __init__(self, directory: Path, make: bool) -> None:
        self._path = directory / _ROOT_KEY
        self.root = self._path.read_bytes() if self._path.exists() else b""
        if make and len(self.root) != _KEY_BYTES:
            self.root = os.urandom(_KEY_BYTES)
            ensure_file(self._path, self.root, 0o600)

    def adopt(self, reactor: Reactor, root: bytes) -> None:
        if root != self.root:
            self.root = root
            saved = in_thread(reactor, lambda: ensure_file(self._path, root, 0o600))
            saved.addErrback(lambda failure: log.warning("cannot save %s: %s", self._path, failure.value))

    def fingerprint_key(self, account: str) -> bytes:
        """With it and the log one can test guesses at a secret, so it goes only to its own account's pods."""
        return self.root and hmac.digest(self.root, account.encode(), "sha256")

    def ticket_mac(self, claim: bytes) -> bytes:
        """Empty while a standby has no root key. No account's name begins as the message does."""
        return self.root and hmac.digest(self.root, b"ticket " + claim, "sha256").hex().encode()


class ServingCertificate(NamedTuple):
    context: SSL.Context
    ca_pem: str  # what senders are told to trust: the last of the chain, which may be the certificate itself


def load_certificate(tls: ListenerTls, announce: str | None, pki_dir: Path) -> Reloading[ServingCertificate]:
    """The operator's, or else its own."""
    name = server_name(announce) if announce else "localhost"
    own = None if tls.cert_file or tls.private_key_file else _own_key_pair(pki_dir, name)
    chain_file, key_file = own or tls.cert_file, own or tls.private_key_file

    def build(pair: KeyPair | None) -> ServingCertificate:
        assert pair
        if announce and not is_for_name(pair.chain[0], name):
            raise ConfigError(f"{chain_file} is not a certificate for {name}, the name that senders verify")
        context = listener_context(pair, tls, [b"http/1.1"])
        return ServingCertificate(context, pair.chain[-1].public_bytes(Encoding.PEM).decode())

    files = {"--tls-cert-file": chain_file, "--tls-private-key-file": key_file}
    return reloading_key_pair("serving-certificate", files, build)


def _own_key_pair(directory: Path, name: str) -> Path:
    """It never expires and outlives the pod, because kube-apiserver reads its kubeconfig only once."""
    path = directory / _KEY_PAIR
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():
            pair = self_signed([name, "127.0.0.1", "::1"])
            certificate = pair.chain[0].public_bytes(Encoding.PEM)
            ensure_file(directory / _CA, certificate, 0o644)
            key = pair.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            ensure_file(path, certificate + key, 0o600)
    except OSError as error:
        raise ConfigError(f"--pki-dir: cannot keep a key in {directory}: {error.strerror}") from None
    return path
