import hashlib
import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from sidecar.audit import escrow
from sidecar.support.errors import ConfigError

KEY = X25519PrivateKey.generate()
PUBLIC = KEY.public_key().public_bytes_raw()
PRIVATE_PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def public_pem(key):
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def sealed(original, recorded):
    return escrow.seal(escrow.differences(["requestObject"], original, recorded), PUBLIC)


@pytest.mark.parametrize(
    ("original", "recorded"),
    [
        (b'{"a":[1,{"token":"x"}],"b":1.10}', b'{"a":[1,{"token":"[REDACTED]"}],"b":1.10}'),
        (b'[{"value":123456}]', b'[{"value":"[REDACTED]"}]'),
        (b'{"a":{"v:x":{}}}', b'{"a":{"v:[REDACTED]":{}}}'),
        (b'{"a":[[[1]]]}', b'{"a":["[CUT]"]}'),
    ],
)
def test_a_body_is_restored_exactly(original, recorded):
    restored = escrow.restore({"requestObject": recorded}, sealed(original, recorded), KEY)
    assert restored == {"requestObject": original}


def test_its_length_shows_neither_the_size_of_the_body_nor_that_of_a_password():
    def length(password, filler):
        return len(sealed(*(json.dumps({"a": filler, "b": each}).encode() for each in (password, "-"))))

    assert length("a", "") == length("a" * 40, "x" * 9000)


def test_a_body_that_was_dropped_later_stays_absent():
    assert escrow.restore({}, sealed(b'{"a":"x"}', b'{"a":"-"}'), KEY) == {}


def test_an_escrow_that_cannot_be_opened_says_why():
    good = sealed(b'{"a":"x"}', b'{"a":"-"}')
    for annotation, key, cause in (
        (good, X25519PrivateKey.generate(), "another key"),
        (good[:-8], KEY, "damaged"),
        (good[:24], KEY, "damaged"),
        (good.replace("v1", "v2", 1), KEY, "does not know"),
    ):
        with pytest.raises(escrow.EscrowError, match=cause):
            escrow.restore({}, annotation, key)


def test_version_1_still_opens():
    event = json.loads((Path(__file__).parent / "stored-escrow-v1" / "event.json").read_text())
    key = X25519PrivateKey.from_private_bytes(hashlib.sha256(b"the key of the stored escrow").digest())
    fields = {"requestObject": json.dumps(event["requestObject"]).encode()}
    restored = escrow.restore(fields, event["annotations"]["audit-sidecar/escrow"], key)
    assert {name: json.loads(text) for name, text in restored.items()} == {
        "requestObject": {"spec": {"users": [{"password": "made-up"}]}},
        "requestURI": "/carts?token=made-up",
    }


def test_keys_are_read_as_openssl_and_windows_save_them(tmp_path):
    (tmp_path / "public").write_bytes(b"# ours\r\n" + public_pem(KEY.public_key()).replace(b"\n", b"\r\n"))
    (tmp_path / "private").write_bytes(PRIVATE_PEM)
    assert escrow.load_public_key(tmp_path / "public") == PUBLIC
    assert escrow.load_private_key(tmp_path / "private").public_key() == KEY.public_key()
    with pytest.raises(ConfigError, match="not an unencrypted X25519 private key"):
        escrow.load_private_key(tmp_path / "public")


@pytest.mark.parametrize(
    ("pem", "cause"),
    [
        (PRIVATE_PEM, "must stay out of the cluster"),
        (public_pem(Ed25519PrivateKey.generate().public_key()), "not an X25519 public key"),
        (public_pem(X25519PublicKey.from_public_bytes(bytes(32))), "not an X25519 public key"),
        (b"", "not an X25519 public key"),
    ],
    ids=["private", "ed25519", "zero", "empty"],
)
def test_a_wrong_public_key_is_refused_with_the_cause(pem, cause):
    with pytest.raises(ConfigError, match=cause):
        escrow.parse_public_key(pem, "key.pem")
