"""`check` and the Secret with the audit key, against a real kube-apiserver."""

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.install.applying import applied, check
from tests.install.bases import render, resource, server

pytestmark = pytest.mark.cluster


def pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


GOOD = pem(ed25519.Ed25519PrivateKey.generate())
SECRETS = {
    "good": ({"key.pem": GOOD, "note": "from the vault"}, "ok", "holds the audit key"),
    "ECDSA": ({"key.pem": pem(ec.generate_private_key(ec.SECP256R1()))}, "FAILED", "not an unencrypted Ed"),
    "two keys": ({"old": GOOD, "new": GOOD}, "FAILED", "holds 2"),
    "no key": ({"key.pem": ""}, "FAILED", "holds 0"),
}


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize("case", SECRETS)
def test_a_key_with_which_the_sidecar_could_not_start_is_a_failure(front, tmp_path, case, installed):
    files, verdict, words = SECRETS[case]
    secret = resource("v1", "Secret", "audit-sidecar-key", "shop", stringData=files)
    objects = [resource("v1", "Namespace", "shop"), secret, *server()]
    with applied(front, render(tmp_path, objects) if installed else objects):
        _, lines = check(front, "v1.shop.example")
    assert [(found, words in text) for found, topic, text in lines if topic == "key"] == [(verdict, True)]
