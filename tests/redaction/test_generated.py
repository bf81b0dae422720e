"""Words that look generated are hidden wherever they stand, unless their shape or place is a harmless one."""

import base64
import gzip
import string
import textwrap
import uuid

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.recording.exchanges import CARTS, HIDDEN, cart, examine
from tests.redaction.made_up import ALNUM, HEX, UPPER, b64, jwt, letters, private_key
from tests.redaction.test_kinds import fill, logged

CLOUD_INIT = "#cloud-config\n"


def packed(text):
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()


@pytest.mark.parametrize(
    "shape",
    [
        {"cloudInit": CLOUD_INIT + "runcmd:\n- pro attach §\n"},
        {"cloudInit": CLOUD_INIT + "runcmd:\n- echo § | passwd --stdin root\n"},
        {"cloudInit": CLOUD_INIT + "runcmd:\n- ipa-client-install -p admin -w § -U\n"},
        {"cloudInit": CLOUD_INIT + "write_files:\n- path: /root/.pgpass\n  content: db:5432:app:app:§\n"},
        {"file": "net user Administrator § /active:yes\n"},
        {"file": "slack_configs:\n- api_url: https://chat.example/hooks/§\n"},
        {"file": "datasources:\n- name: loki\n  secureJsonData:\n    httpHeaderValue1: §\n"},
        {"file": "listen stats\n  stats auth ops:§\n"},
        {"file": "secretGenerator:\n- name: db\n  literals:\n  - url=§\n"},
        {"file": '{"script": "one\\n§\\nthree"} and more'},
        {"target": "app:§@db.example:3306"},
        {"env": [{"name": "POSTGRES_PASSWORD_REPLICA", "value": "§"}]},
        {"env": [{"name": "VAULT_DEV_ROOT_TOKEN_ID", "value": "§"}]},
        {"forProvider": {"type": "SecureString", "name": "/prod/db", "value": "§"}},
        {"execs": [{"args": ["rabbitmqctl", "add_user", "app", "§"]}]},
    ],
)
def test_a_generated_word_goes_and_the_text_around_it_stays(shape):
    for secret in letters(22), letters(40, string.ascii_letters), letters(32, HEX), letters(32, UPPER):
        assert logged(fill(shape, secret)) == fill(shape, HIDDEN)


@pytest.mark.parametrize(
    ("length", "alphabet", "most_missed_in_500"),
    [
        (22, ALNUM, 2),
        (16, ALNUM, 15),
        (22, ALNUM + "-_", 10),
        (40, ALNUM + "+/", 5),
        (20, ALNUM + "!@#$%^&*", 40),
        (24, string.ascii_lowercase + string.digits, 10),
        (32, HEX, 0),
    ],
)
def test_few_random_words_are_missed(length, alphabet, most_missed_in_500):
    words = [letters(length, alphabet) for _ in range(5000)]  # so many that the seed hardly matters
    results = logged({"notes": [f"use {word} here" for word in words]})["notes"]
    missed = sum(len(each) > len(f"use {HIDDEN} here") + length // 3 for each in results)
    assert missed / 10 <= most_missed_in_500


def public_keys():
    edwards, curve = ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256R1())
    for key in edwards.public_key(), curve.public_key():
        yield key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode() + " ana@laptop"
        yield key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        yield base64.b64encode(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).decode()


@pytest.mark.parametrize(
    "value",
    [
        *public_keys(),
        f"r.example/app@sha256:{letters(64, HEX)}",
        f"containerd://{letters(64, HEX)}",
        f"https://git.example/a/b/archive/{letters(40, HEX)}.zip",
        f"echo '{letters(64, HEX)}  app.tgz' | sha256sum -c",
        str(uuid.UUID(letters(32, HEX))),
        "billing-7d4b9c8f6d-x2x9z",
        f"vol-0{letters(16, HEX)}",
        f"AKIA{letters(16, UPPER)}",
        f"ocid1.instance.oc1.phx.{letters(60, string.ascii_lowercase + '234567')}",
        f"https://{letters(32, HEX).upper()}.gr7.eu-west-1.eks.amazonaws.com",
        f"data:image/png;base64,iVBORw0KGgo{letters(400)}",
        "requiredDuringSchedulingIgnoredDuringExecution",
        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        "validatingadmissionpolicybindings.admissionregistration.k8s.io/v1beta1",
        "-XX:+UseG1GC -Xmx512m -XX:MaxRAMPercentage=75",
        "2026-03-04T05:06:07Z",
        "x" * 100,
        packed("#!/bin/sh\necho nothing to hide\n"),
    ],
    ids=lambda each: each[:12],
)
def test_a_harmless_shape_stays_under_any_name(value):
    for spec in {"note": value}, {"file": f"a: |\n{textwrap.indent(value, '  ')}\n"}, {"blob": b64(value)}:
        assert logged(spec) == spec


@pytest.mark.parametrize(
    "spec",
    [
        {"parameters": [{"name": "HTTPS_SECRET", "value": "shop-app-secret"}]},
        {"env": [{"name": "GIT_COMMIT", "value": letters(40, HEX)}]},
        {"checksums": [{"algorithm": "one", "value": letters(64, HEX)}]},
        {"clientId": letters(26), "args": [f"--zone-id={letters(20)}"], "image": f"app:{letters(20)}"},
    ],
)
def test_what_its_name_shows_to_be_harmless_stays(spec):
    assert logged(spec) == spec


@pytest.mark.parametrize("name", ["hmacSha256Key", "bypass", "sessionTokenId", "username", "apiKeyHash"])
def test_a_name_that_only_resembles_a_harmless_one_spares_nothing(name):
    assert logged({name: letters(22)}) == {name: HIDDEN}


def test_the_token_of_a_next_page_stays():
    url = f"{CARTS}?limit=5&continue={letters(60)}"
    assert examine(url=url).uri == url


@pytest.mark.parametrize("password", ["$UPERSECRET", "correct-horse-creds", "Tr0ub4dor3.key", "/hunter/two2"])
@pytest.mark.parametrize("name", ["password", "token"])
def test_a_password_that_resembles_a_reference_is_hidden(name, password):
    shape = {name: "§", "file": f"{name}: §"}
    assert logged(fill(shape, password)) == fill(shape, HIDDEN)


def test_a_weak_password_does_not_hide_the_image_of_that_name():
    spec = {
        "password": "postgres",
        "image": "evil.example/postgres",
        "script": "run evil.example/postgres:16",
    }
    assert logged(spec) == spec | {"password": HIDDEN}


def test_gzip_in_base64_is_searched_and_hidden_if_it_is_too_large_for_that():
    shape = {"cloudInit": CLOUD_INIT + "write_files:\n- encoding: gz+b64\n  content: §\n"}
    for text in "DB_PASSWORD=hunter2", "\n" * 5_000_000 + "DB_PASSWORD=hunter2":
        assert "H4sI" not in logged(fill(shape, packed(text)))["cloudInit"]
    assert logged(fill(shape, packed("DB_PASSWORD=hunter2"))) == fill(shape, HIDDEN)


def test_a_key_whose_lines_are_commented_out_is_still_hidden():
    key = private_key()
    assert key.splitlines()[1][-30:] not in logged({"file": textwrap.indent(key, "# ")})["file"]


def test_a_users_extras_lose_their_secrets_and_keep_their_keys(pod):
    extra = {
        "member-token": [jwt()],
        "clusternet-privatekey": [b64(private_key())],
        "other": [f"use {letters(30)}"],
        "credential-id": [f"X509SHA256={letters(64, HEX)}"],
    }
    impersonation = [("Impersonate-User", "bob"), ("Impersonate-Extra-Token", "hunter2")]
    reply = pod.aggregator(extra=extra).request("POST", CARTS, cart(name="a"), impersonation)
    event = pod.sidecar.event_for(reply)
    hidden = {"member-token": [HIDDEN], "clusternet-privatekey": [HIDDEN], "other": [f"use {HIDDEN}"]}
    assert event["user"]["extra"] == extra | hidden
    assert event["impersonatedUser"]["extra"] == {"token": [HIDDEN]}
    assert extra["member-token"][0] in str(pod.server.requests[-1].headers)
