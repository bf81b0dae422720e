"""A listener's TLS context, from the --tls-* flags."""

from collections.abc import Sequence

from OpenSSL import SSL

from sidecar.config.reloading import Reloading
from sidecar.config.settings import ListenerTls
from sidecar.support.errors import ConfigError
from sidecar.tls.backend import ServedCertificates
from sidecar.tls.certificates import EXPIRY, expiry
from sidecar.tls.contexts import KeyPair, reloading_key_pair, serving_context
from sidecar.tls.pod_pki import self_signed


def listener_context(pair: KeyPair, tls: ListenerTls, protocols: Sequence[bytes]) -> SSL.Context:
    try:
        context = serving_context(pair, tls.min_version, tls.cipher_suites or (), protocols)
    except SSL.Error as error:
        raise ConfigError(f"{tls.cert_file}: OpenSSL refuses to serve it: {error}") from None
    EXPIRY.labels("serving").set(min(map(expiry, pair.chain)))
    return context


def reloading_listener_context(
    tls: ListenerTls, protocols: Sequence[bytes], shared: ServedCertificates | None = None
) -> Reloading[SSL.Context]:
    """Serves --tls-cert-file, or a self-signed certificate if there is none.

    A certificate that is `shared` with the server is noted there, and may appear only once the server runs.
    """

    def build(pair: KeyPair | None) -> SSL.Context:
        if pair is not None and shared is not None:
            shared.add(pair.chain[0])
        return listener_context(pair or self_signed(), tls, protocols)

    files = {"--tls-cert-file": tls.cert_file, "--tls-private-key-file": tls.private_key_file}
    return reloading_key_pair("serving-certificate", files, build, may_appear=shared is not None)
