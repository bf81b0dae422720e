import contextlib

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from OpenSSL import SSL

from sidecar.support.errors import ConfigError
from sidecar.tls.contexts import KeyPair, _offer_groups, backend_context, parse_key_pair, serving_context
from sidecar.tls.pod_pki import ensure_pod_pki, self_signed
from sidecar.tls.suites import TLS12_SUITES
from tests.authn.test_trust import bare

AES128, AES256 = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"


def handshake(client_context, server_context, session=None):
    client, server = SSL.Connection(client_context), SSL.Connection(server_context)
    client.set_connect_state()
    server.set_accept_state()
    if session:
        client.set_session(session)
    for sender, receiver in [(client, server), (server, client)] * 4:
        with contextlib.suppress(SSL.WantReadError):
            sender.recv(1)
        with contextlib.suppress(SSL.WantReadError):
            receiver.bio_write(sender.bio_read(1 << 20))
    return client, server


def caller(credential=None, version=SSL.TLS1_3_VERSION):
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_max_proto_version(version)
    if credential:
        context.use_certificate_chain_file(credential.cert_file)
        context.use_privatekey(credential.key)
    return context


def listener(min_version="VersionTLS12", suites=(), pair=None):
    return serving_context(pair or self_signed(), min_version, suites)


@pytest.mark.parametrize("version", [SSL.TLS1_2_VERSION, SSL.TLS1_3_VERSION])
def test_any_chain_arrives_whole_even_when_the_caller_tries_to_resume(proxy_ca, version):
    credential = proxy_ca.intermediate("a").intermediate("b").issue("stranger", valid=(-90, -60))
    contexts = caller(credential, version), listener()
    first, _ = handshake(*contexts)
    _, server = handshake(*contexts, first.get_session())
    leaf = server.get_peer_certificate(as_cryptography=True)
    assert [leaf, *server.get_peer_cert_chain(as_cryptography=True)] == credential.chain


def test_the_handshake_follows_a_chain_no_further_than_its_first_issuer(proxy_ca):
    credential = proxy_ca.intermediate("a").intermediate("b").intermediate("c").issue("stranger")
    _, server = handshake(caller(credential), listener())
    assert len(server.get_verified_chain()) <= 2


@pytest.mark.parametrize("groups", [b"X25519MLKEM768:X25519:P-384", b"X25519:P-256:P-384:P-521", b"P-521"])
def test_the_key_that_a_go_client_sends_first_is_the_one_used(groups):
    context = caller()
    _offer_groups(context, groups)
    first = groups.split(b":")[0].decode().lower().replace("p-521", "secp521r1")
    assert handshake(context, listener())[1].get_group_name().lower() == first


@pytest.mark.parametrize(("offered", "chosen"), [([b"h2", b"http/1.1"], b"http/1.1"), ([b"h2"], b"")])
def test_only_http11_is_agreed(offered, chosen):
    context = caller()
    context.set_alpn_protos(offered)
    assert handshake(context, listener())[0].get_alpn_proto_negotiated() == chosen


@pytest.mark.parametrize(
    "options",
    [
        {"min_version": "VersionTLS13"},
        {"suites": ["TLS_AES_128_GCM_SHA256"]},
        {"suites": ["TLS_ECDHE_ECDSA_WITH_RC4_128_SHA"]},
    ],
    ids=str,
)
def test_settings_that_leave_only_tls13(options):
    assert handshake(caller(), listener(**options))[0].get_protocol_version_name() == "TLSv1.3"
    with pytest.raises(SSL.Error, match="unsupported protocol"):
        handshake(caller(version=SSL.TLS1_2_VERSION), listener(**options))


def test_a_suite_that_was_not_named_is_refused():
    context = caller(version=SSL.TLS1_2_VERSION)
    context.set_cipher_list(TLS12_SUITES[AES128].encode())
    with pytest.raises(SSL.Error, match="no shared cipher"):
        handshake(context, listener(suites=[AES256]))


def test_each_of_gos_names_selects_the_suite_of_that_name():
    key = rsa.generate_private_key(65537, 2048)
    rsa_pair = KeyPair([bare("CN=a", key, "CN=a", key)], key)
    for name in TLS12_SUITES:
        context = caller(version=SSL.TLS1_2_VERSION)
        # OpenSSL also knows the standard names, which are Go's but for a suffix that Go once left out.
        context.set_cipher_list(name.encode() + (b"_SHA256" if name.endswith("1305") else b""))
        client, _ = handshake(context, listener(suites=[name], pair=rsa_pair if "_RSA_" in name else None))
        assert client.get_cipher_name() == TLS12_SUITES[name]


def test_only_one_backend_context_shows_our_certificate_and_both_check_the_servers(tmp_path):
    pki = ensure_pod_pki(tmp_path / "own", tmp_path / "backend")
    ensure_pod_pki(tmp_path / "other-own", tmp_path / "other")

    def server(name):
        pems = [(tmp_path / name / file).read_bytes() for file in ("tls.crt", "tls.key")]
        return listener(pair=parse_key_pair(*pems, "", ""))

    for pair, shown in ((pki.sidecar, pki.sidecar.chain[0]), (None, None)):
        context = backend_context(pki.ca, pair)
        assert handshake(context, server("backend"))[1].get_peer_certificate(as_cryptography=True) == shown
        for impostor in (server("other"), listener(pair=pki.sidecar)):
            with pytest.raises(SSL.Error, match="certificate verify failed"):
                handshake(context, impostor)


@pytest.mark.parametrize(
    "resave",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: b"# issued in May\n\n" + pem + b"\n\n",
        lambda pem: pem.rstrip(),
    ],
    ids=["CRLF", "BOM", "comment", "no last newline"],
)
def test_pem_files_are_read_as_people_save_them(proxy_ca, resave):
    serving = proxy_ca.intermediate("team").serving()
    pems = (resave(path.read_bytes()) for path in (serving.cert_file, serving.key_file))
    assert list(parse_key_pair(*pems, "", "").chain) == serving.chain


def test_mistakes_in_a_key_pair_name_the_file(proxy_ca):
    one, other = proxy_ca.serving(), proxy_ca.serving()
    certificate = one.cert_file.read_bytes()
    locked = one.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"secret"))
    for pems, message in [
        ((b"", one.key_file.read_bytes()), "CERT: expected one or more"),
        ((certificate, certificate), "KEY: expected a PEM private key"),
        ((certificate, locked), "KEY: .* without a passphrase"),
        ((certificate, other.key_file.read_bytes()), "KEY is not the key of the first certificate in CERT"),
    ]:
        with pytest.raises(ConfigError, match=message):
            parse_key_pair(*pems, "CERT", "KEY")
