"""Each way of finding a secret, and the harmless values that resemble one."""

import base64
import random
import textwrap
import uuid

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

from tests.recording.exchanges import ENCODINGS, HIDDEN, cart, examine
from tests.redaction.made_up import HEX, NAMES, TEXTS, b64, letters, private_key, provider_tokens

SECRET = "S3" + letters(18)
WEAK = ["hunter2", "letmein", "p@ss/w0rd!", "Tr0ub4dor&3", "pässwörd", "12345678", "abc"]


def logged(spec, **options):
    outcome = examine(cart(spec), **options)
    assert not outcome.omitted
    return outcome.request["spec"]


def fill(shape, value):
    if isinstance(shape, dict):
        return {key: fill(each, value) for key, each in shape.items()}
    if isinstance(shape, list):
        return [fill(each, value) for each in shape]
    return shape.replace("§", value) if isinstance(shape, str) else shape


@pytest.mark.parametrize("name", NAMES)
def test_a_name_gives_a_secret_away_wherever_it_stands(name):
    shapes = [
        {name: "§"},
        {name: ["§"]},
        {name: {"value": "§"}},
        {"name": name, "value": "§"},
        {"Key": name, "Value": "§"},
        {"args": [f"--{name}", "§", "--verbose"]},
        {"args": [f"--{name}=§"]},
        {"file": f"a: 1\n{name}: §\nb: 2\n"},
    ]
    for shape in shapes:
        for secret in SECRET, "hunter2":
            assert logged(fill(shape, secret)) == fill(shape, HIDDEN)


@pytest.mark.parametrize("text", TEXTS)
def test_a_text_loses_its_secret_and_nothing_else(text):
    for secret in SECRET, *WEAK:
        assert logged({"file": text.replace("§", secret)}) == {"file": text.replace("§", HIDDEN)}
    # Secrets that differ, and are too short to be found as repeats of each other.
    numbered = "".join(f"{part}x{n}y" for n, part in enumerate(text.split("§")))[:-3]
    assert logged({"file": numbered}) == {"file": text.replace("§", HIDDEN)}


@pytest.mark.parametrize("text", TEXTS[::5])
def test_base64_loses_the_letters_of_its_secret_and_the_rest_still_decodes(text):
    before, after = "# " + "an ordinary line " * 4, "\n---\n# another ordinary line"
    plain = f"{before}\n{text}{after}".replace("\ufeff", "")
    encoded = b64(plain.replace("§", SECRET))
    wrapped = "\n  ".join(textwrap.wrap(encoded, 76))
    in_yaml = logged({"f": f"blob: |\n  {wrapped}\nnext: 1"})["f"]
    for result in logged({"blob": encoded})["blob"], in_yaml.removeprefix("blob: |").removesuffix("next: 1"):
        kept = [base64.b64decode(part).decode() for part in result.split(HIDDEN)]
        for part, around in zip(kept, plain.split("§"), strict=True):
            assert part in around
            assert len(part) >= len(around) - 4


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("password: §\nuser: app", "correct horse battery staple"),
        ("DB_PASSWORD=§\nMODE=fast", "correct horse battery"),
        ("DB_PASSWORD=§", "a;b=c,d=e&f=g#h"),
        ("password: §\nuser: app", "first line\n  second line"),
        ("password: |\n  §\nuser: app", "first\n\n  # second: line"),
        ("password: '§'\nuser: app", "it''s"),
        ('password: "§"\nuser: app', 'a\\"b\\\\'),
        ('password: "§', "never closed\nuser: app"),
        ("password: §\nuser: app", "x" * 5000),
        ("password=§", "[a]b{c}"),
        ("password=§", "$ecret1"),
        ("password=§", "${DB_PASSWORD:-hunter2}"),
        ("password: §", '{{ .Values.password | default "hunter2" }}'),
        ("Pwd=§;Server=db", "{a;b=c}"),
        ("Server=db;Password=§;Encrypt=true", "two words"),
        ("Authorization: §\nHost: a", "Basic dTpw"),
        ("Cookie: §\nHost: a", "theme=dark; session=abc"),
        ("cli --password § -v", "-x9!abc"),
        ("the password is § now", "hunter2"),
        ("STRIPE_KEY=§", SECRET),
        ("proxy_set_header X-Api-Key §;", SECRET),
        ("https://maps.example/api?key=§&z=1", SECRET),
        ("https://§@sentry.example/1", letters(32, HEX)),
    ],
)
def test_an_awkward_secret_is_hidden_to_its_end(text, secret):
    assert logged({"file": text.replace("§", secret)}) == {"file": text.replace("§", HIDDEN)}


def test_a_yaml_alias_is_followed_to_its_anchor():
    text = "base: &shared §\ndb:\n  password: "
    assert logged({"f": text.replace("§", "abc") + "*shared"}) == {"f": text.replace("§", HIDDEN) + HIDDEN}


@pytest.mark.parametrize(
    "shape",
    [
        {"passwords": {"ana": "§"}},
        {"secrets": [{"name": "db", "stringData": {"dsn": "§"}}]},
        {"secret": {"name": "db", "data": {"dsn": "§"}}},
        {"token": {"current": "§", "expires": "never"}},
        {"headers": [{"name": "Authorization", "values": ["§"]}]},
        {"tls": {"key": "§"}},
        {"command": ["mysql", "-u", "root"], "args": ["-p§", "app"]},
        {"args": ["curl", "-u", "ci:§", "https://a.example"]},
        {"connectionString": "Server=db;Password=§"},
        {"patches": [{"op": "add", "path": "/spec/password", "value": "§"}]},
        {"jwk": {"kty": "EC", "crv": "P-256", "d": "§"}},
    ],
)
def test_what_stands_around_a_value_gives_it_away(shape):
    assert logged(fill(shape, SECRET)) == fill(shape, HIDDEN)


@pytest.mark.parametrize(("token", "secret"), provider_tokens(), ids=lambda each: each[:6])
def test_a_providers_token_is_found_under_any_name(token, secret):
    for value in token, f"use {token} until Friday", b64(token), b64(f"note = {token}"):
        outcome = examine(cart({"note": value}))
        assert HIDDEN in outcome.request["spec"]["note"]
        assert secret[-12:] not in outcome.everything
    assert logged({"note": f"use {token} until Friday"})["note"].endswith(f"{HIDDEN} until Friday")
    assert secret[-12:] not in examine(cart({token: 1}), url=f"/x?a={token}", agent=f"cli {token}").everything


@pytest.mark.parametrize(
    "form", [PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL, PrivateFormat.OpenSSH]
)
def test_a_private_key_is_hidden_and_the_certificate_beside_it_stays(form):
    key = private_key(form)
    certificate = f"-----BEGIN CERTIFICATE-----\n{letters(64)}\n-----END CERTIFICATE-----\n"
    for spelling in (
        key,
        key.replace("\n", "\r\n"),
        key.replace("\n", " "),
        b64(key),
        key.rpartition("-----END")[0],
    ):
        assert logged({"material": spelling}) == {"material": HIDDEN}
    assert logged({"bundle": certificate + key + certificate}) == {
        "bundle": f"{certificate}{HIDDEN}\n{certificate}"
    }
    assert logged({"f": f"a: |\n{textwrap.indent(key, '  ')}b: 1"}) == {"f": f"a: |\n  {HIDDEN}\nb: 1"}


@pytest.mark.parametrize(
    ("url", "shape"),
    [
        ("ext.cattle.io/v1/tokens", {"status": {"value": "§", "hash": "§", "expired": False}}),
        ("ext.cattle.io/v1/kubeconfigs", {"status": {"value": "§", "tokens": ["kubeconfig-u-1"]}}),
        ("route.openshift.io/v1/namespaces/a/routes", {"spec": {"host": "a.example", "tls": {"key": "§"}}}),
        ("oauth.openshift.io/v1/oauthclients", {"secret": "§", "additionalSecrets": ["§"]}),
        ("oauth.openshift.io/v1/oauthauthorizetokens", {"state": "§", "clientName": "console"}),
        ("clientsecret.supervisor.pinniped.dev/v1alpha1/x", {"status": {"generatedSecret": "§"}}),
        ("login.concierge.pinniped.dev/v1alpha1/x", {"status": {"credential": {"clientKeyData": "§"}}}),
    ],
)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_fields_of_real_servers(url, shape, encoding):
    answer = ENCODINGS[encoding](fill(shape, "hunter2"))
    assert examine(None, answer, url=f"/apis/{url}").response == fill(shape, HIDDEN)


@pytest.mark.parametrize(
    "target",
    [
        "/apis/build.openshift.io/v1/namespaces/a/buildconfigs/app/webhooks/§/generic",
        "/apis/build.openshift.io/v1/namespaces/webhooks/buildconfigs/webhooks/webhooks%2F§/github?a=1",
        "/apis/g/v1/namespaces/a/vms/x/exec?command=cli&command=--password&command=§&tty=true",
        "/apis/g/v1/namespaces/a/vms/x/exec?command=mysql&command=-p§",
        "/apis/g/v1/namespaces/a/vms/x/exec?command=sh&command=-c&command=cli+--token+§+-v",
        "/apis/g/v1/namespaces/a/vms/x/proxy/login?adminToken=§",
    ],
)
def test_a_uri_loses_its_secret_and_nothing_else(target):
    assert examine(url=target.replace("§", "hunter2")).uri == target.replace("§", "%5BREDACTED%5D")


DER = base64.encodebytes(random.Random(1).randbytes(900)).decode()
CA_BUNDLE = f"-----BEGIN CERTIFICATE-----\n{DER}-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("ALLOW_EMPTY_PASSWORD", each) for each in ("yes", "True", "off", "0")),
        *(
            ("DB_PASSWORD", each)
            for each in ("$(FROM_VAULT)", "${DB_PASSWORD}", "$DB_PASS", "{{ .Values.x }}")
        ),
        ("Authorization", "Bearer $(TOKEN)"),
        ("password", "<your-password>"),
        ("password", "vault:secret/data/db#password"),
        ("kubeconfig", "/etc/kubernetes/admin.conf"),
        ("token", "/var/run/secrets/kubernetes.io/serviceaccount/token"),
        ("privateKey", "./certs/server.key"),
        ("secretKey", "credentials.json"),
        *(("authorization", each) for each in ("AlwaysAllow", "Node,RBAC", "Webhook")),
        *(("auth", each) for each in ("basic", "oidc", "none")),
        *((each, "db-login") for each in ("existingSecret", "imagePullSecret", "tlsSecret", "secretName")),
        ("existingSecretPasswordKey", "postgres-password"),
        ("topologyKey", "kubernetes.io/hostname"),
        ("key", "node-role.kubernetes.io/control-plane"),
        *(
            (each, "value-1")
            for each in ("passwordPolicy", "tokenTTL", "bypass", "compass", "monkey", "author")
        ),
        *((each, letters(44)) for each in ("publicKey", "nextPageToken", "requestId")),
        ("checksum/secret", letters(64, HEX)),
        ("commit", letters(40, HEX)),
        ("uid", str(uuid.UUID(letters(32, HEX)))),
        ("image", f"oci://r.example:5000/vault-token:1.2@sha256:{letters(64, HEX)}"),
        ("image", "my-secret:1.0"),
        ("url", "https://a.example:8443/users/ana@b.example"),
        ("repository", "ssh://git@git.example:22/a.git"),
        ("role", "arn:aws:secretsmanager:eu-west-1:1:secret:db"),
        ("caBundle", b64(CA_BUNDLE)),
        ("script", b64("#!/bin/sh\necho nothing to hide\n")),
        ("maxTokens", "4096"),
    ],
)
def test_a_harmless_value_stays(name, value):
    for spec in {name: value}, {"env": [{"name": name, "value": value}]}, {"file": f"{name}: {value}\n"}:
        assert logged(spec) == spec


@pytest.mark.parametrize(
    "spec",
    [
        {"databases": {"secret": {"roles": {"admin": ["robot"]}}}},
        {"password": {"secretKeyRef": {"name": "bgp-secrets", "key": "peer"}}},
        {"volumes": [{"name": "token", "secret": {"secretName": "db", "defaultMode": 420}}]},
        {"imagePullSecrets": ["registry-login"], "secrets": [{"name": "db"}]},
        {"data": [{"secretKey": "db-login", "remoteRef": {"key": "prod/db"}}]},
        {
            "args": [
                "--password",
                "--verbose",
                "--password-file",
                "/a",
                "--no-auth",
                "run",
                "mkdir",
                "-p",
                "x",
            ]
        },
        {"ca": CA_BUNDLE},
        {"file": "name: {{ .Name }}-token\nnamespace: a\nargs: --token\nport: 80\nkey: /etc/{{ .Name }}/k"},
        {"note": "Reset the password in the console. An invalid token: try again"},
        {"file": "volumes:\n- secret:\n    secretName: db\n    items:\n    - key: password\n      path: p\n"},
        {"file": "kind: Binding\nref:\n  kind: Secret\ndata:\n  size: large\n"},
        {"file": "password:\nuser: app\ntoken=\nmode=fast\n# -----BEGIN RSA PRIVATE KEY-----\nport: 1"},
        {"script": "docker run -u 1000:1000 app; cli --password $DB_PASS; TOKEN=$(cat /run/t) run"},
    ],
)
def test_what_only_stands_near_a_secret_stays(spec):
    assert logged(spec) == spec
