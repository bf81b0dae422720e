"""The TLS contexts of every hop. A context that has been used cannot change, so rotation builds a new one."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cryptography import x509
from cryptography.hazmat.bindings.openssl.binding import Binding
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL, crypto

from sidecar.config.reloading import Reloading
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import MALFORMED, Certificates, PresentedChain, parse_certificates, server_chain
from sidecar.tls.suites import TLS12_SUITES, TLS13_SUITES

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
AcceptsChain = Callable[[PresentedChain], bool]
T = TypeVar("T")


class KeyPair(NamedTuple):
    chain: Certificates
    key: PrivateKey


def parse_key_pair(chain_pem: bytes, key_pem: bytes, chain_source: str, key_source: str) -> KeyPair:
    chain = parse_certificates(chain_pem, chain_source)
    try:
        # The key is the operator's own, and testing its primes would hold up every request at a rotation.
        key = load_pem_private_key(key_pem, password=None, unsafe_skip_rsa_key_validation=True)
        matches = key.public_key() == chain[0].public_key()
    except MALFORMED:
        raise ConfigError(f"{key_source}: expected a PEM private key without a passphrase") from None
    if not isinstance(key, PrivateKey):
        raise ConfigError(f"{key_source}: expected an RSA, ECDSA or Ed25519 key")
    if not matches:
        raise ConfigError(f"{key_source} is not the key of the first certificate in {chain_source}")
    return KeyPair(chain, key)


def reloading_key_pair(
    config: str,
    files: Mapping[str, Path | None],
    build: Callable[[KeyPair | None], T],
    may_appear: bool = False,
) -> Reloading[T]:
    """Follows `files`, the flags for a certificate and its key. Without them, `build` is given None.

    With `may_appear`, so it is for as long as they do not exist.
    """
    paths = [path for path in files.values() if path]
    if len(paths) == 1:
        raise ConfigError(f"{' and '.join(files)} must be given together")

    def load(*pems: bytes) -> T:
        return build(parse_key_pair(pems[0], pems[1], str(paths[0]), str(paths[1])) if pems else None)

    awaited = may_appear and not all(path.exists() for path in paths)
    return Reloading(config, paths, load, build(None) if awaited else None, awaited)


def serving_context(
    pair: KeyPair, min_version: str, suites: Sequence[str], protocols: Sequence[bytes] = (b"http/1.1",)
) -> SSL.Context:
    """The context of a listener. `min_version` and `suites` are Go's names; the first of `protocols` is best.

    It asks for a client certificate and takes any: as in Kubernetes, a bad one gets 401, not an alert.
    """
    tls12_suites = [openssl for go, openssl in TLS12_SUITES.items() if go in suites or not suites]
    only_tls13 = min_version == "VersionTLS13" or not tls12_suites
    context = _context(pair, SSL.TLS1_3_VERSION if only_tls13 else SSL.TLS1_2_VERSION)
    if tls12_suites:
        context.set_cipher_list(":".join(tls12_suites).encode())
    context.set_options(SSL.OP_CIPHER_SERVER_PREFERENCE)
    # Left alone, OpenSSL makes a client that lacks ML-KEM start over with P-384, at twice the cost.
    _offer_groups(context, b"X25519MLKEM768/X25519:P-256:P-384:P-521")
    context.set_verify(SSL.VERIFY_PEER, lambda *_: True)
    # OpenSSL would otherwise check every signature of a stranger's chain, with keys of the stranger's choice.
    context.set_verify_depth(0)
    context.set_alpn_select_callback(partial(_choose_protocol, protocols))
    return context


def backend_context(
    pod_ca: x509.Certificate, pair: KeyPair | None, also_accepts: AcceptsChain = lambda _: False
) -> SSL.Context:
    """Toward the server. The pod's CA has signed a single serving certificate, so no host name is checked."""
    context = client_context([pod_ca], pair)
    context.set_verify(SSL.VERIFY_PEER, partial(_verify, also_accepts))
    # A post-quantum key would be kept for the life of each connection, to guard a hop that nobody can tap.
    _offer_groups(context, b"X25519:P-256")
    return context


def checking_context(accepts: AcceptsChain) -> SSL.Context:
    """A client's context that leaves the whole decision on the server's chain to `accepts`."""
    context = client_context([], None)
    context.set_verify(SSL.VERIFY_PEER, partial(_verify, accepts))
    return context


def _verify(
    accepts: AcceptsChain, connection: SSL.Connection, _certificate: object, _error: int, _depth: int, ok: int
) -> bool:
    """OpenSSL calls this for each certificate that it trusts and each fault that it finds."""
    return bool(ok) or accepts(server_chain(connection))


def client_context(authorities: Certificates, pair: KeyPair | None) -> SSL.Context:
    """Trusts `authorities` alone, once the caller has turned verification on."""
    context = _context(pair, SSL.TLS1_2_VERSION)
    store = context.get_cert_store()
    assert store is not None
    store.set_flags(crypto.X509StoreFlags.PARTIAL_CHAIN)  # Go trusts an intermediate that it is given
    for authority in authorities:
        store.add_cert(crypto.X509.from_cryptography(authority))
    return context


def _context(pair: KeyPair | None, min_version: int) -> SSL.Context:
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(min_version)
    # A resumed session has lost the peer's chain, and a renegotiated one may have another peer.
    context.set_options(SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_mode(SSL.MODE_RELEASE_BUFFERS)
    context.set_tls13_ciphersuites(":".join(TLS13_SUITES).encode())
    if pair:
        context.use_certificate(pair.chain[0])
        for issuer in pair.chain[1:]:
            context.add_extra_chain_cert(issuer)
        context.use_privatekey(pair.key)
    return context


def _offer_groups(context: SSL.Context, groups: bytes) -> None:
    """pyOpenSSL's own `set_tmp_ecdh` takes a single NIST curve."""
    library: Any = Binding.lib
    if not library.SSL_CTX_set1_curves_list(context._context, groups):
        raise SSL.Error(f"this OpenSSL does not know the groups {groups.decode()}")


def _choose_protocol(preferred: Sequence[bytes], _connection: SSL.Connection, offered: list[bytes]) -> Any:
    return next((name for name in preferred if name in offered), SSL.NO_OVERLAPPING_PROTOCOLS)
