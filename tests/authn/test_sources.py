"""Which flags and which parts of the ConfigMap make up the Trust in force."""

import argparse
import time

import pytest
from prometheus_client import REGISTRY

from sidecar.authn.setup import build_authentication
from sidecar.cli.serve_flags import add_flags, authentication_settings
from sidecar.config.reloading import POLL_SECONDS
from sidecar.support.errors import ConfigError
from sidecar.tls.certificates import as_presented
from tests.rig.pki import Authority
from tests.rig.sinks import WorkerClock

CA, NAMES, CLIENT_CA = "requestheader-client-ca-file", "requestheader-allowed-names", "client-ca-file"


class Reactor(WorkerClock):
    def callFromThread(self, *_):
        raise AssertionError("no thread should have started")


@pytest.fixture
def reactor():
    return Reactor()


@pytest.fixture
def build(tmp_path, reactor, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def build(*flags):
        parser = argparse.ArgumentParser(exit_on_error=False)
        add_flags(parser)
        directories = [f"--pki-dir={tmp_path / 'own'}", f"--backend-pki-dir={tmp_path / 'backend'}"]
        args = parser.parse_args(["--backend-url=https://localhost", *directories, *flags])
        return build_authentication(authentication_settings(args), reactor)

    return build


@pytest.fixture
def kubeconfig(tmp_path):
    """The lookup starts only when the clock moves, so the tests can deliver its results themselves."""
    (tmp_path / "kubeconfig").touch()
    return f"--authentication-kubeconfig={tmp_path / 'kubeconfig'}"


@pytest.fixture
def data(proxy_ca, client_ca):
    return {
        CA: proxy_ca.pem.decode(),
        CLIENT_CA: client_ca.pem.decode(),
        NAMES: '["aggregator"]',
        "requestheader-username-headers": '["X-Remote-User","X-Who"]',
        "requestheader-group-headers": '["X-Remote-Group"]',
        "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
    }


def verdict(trust, ca, name="aggregator"):
    return trust.current.judge(as_presented(ca.issue(name).chain), time.time())


def headers(trust):
    now = trust.current
    return now.username_headers, now.uid_headers, now.group_headers, now.extra_prefixes


def invalid(config):
    return REGISTRY.get_sample_value("audit_sidecar_config_invalid", {"config": config})


def test_a_ca_file_needs_no_cluster_and_brings_the_servers_defaults(build, proxy_ca):
    identity = build(f"--{CA}={proxy_ca.cert_file}")
    assert identity.trust.current.ready
    assert verdict(identity.trust, proxy_ca, "anyone").front_proxy
    assert headers(identity.trust) == ((b"x-remote-user",), (), (b"x-remote-group",), (b"x-remote-extra-",))
    assert identity.tokens.review(b"token").failed


def test_list_flags_replace_the_default_and_add_up(build, proxy_ca):
    trust = build(
        f"--{CA}={proxy_ca.cert_file}",
        "--requestheader-username-headers=A, B",
        "--requestheader-username-headers=C",
        "--requestheader-uid-headers=X-Remote-Uid",
        "--requestheader-group-headers=",
        f"--{NAMES}=one,two",
    ).trust
    assert headers(trust) == ((b"a", b"b", b"c"), (b"x-remote-uid",), (), (b"x-remote-extra-",))
    assert [verdict(trust, proxy_ca, name).front_proxy for name in ("two", "three")] == [True, False]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        (f"--{CA}=", "nothing says which front proxy to trust"),
        (f"--{CA}=absent.crt", "absent.crt: No such file"),
        (f"--{CA}={__file__}", "test_sources.py: expected one or more"),
        (f"--{CLIENT_CA}=/dev/null", "/dev/null: expected one or more"),
        (f"--{NAMES}=a,,b", f"--{NAMES} has an empty value"),
        ("--requestheader-extra-headers-prefix= ", "prefix has an empty value"),
        ("--requestheader-uid-headers=X-Id", "must include X-Remote-Uid"),
        ("--tls-cert-file=tls.crt", "must be given together"),
        ("--tls-cipher-suites=AES128-SHA", "'AES128-SHA' is not one of Go's names"),
        ("--tls-min-version=1.3", "invalid choice"),
        ("--authentication-kubeconfig=absent", "absent is not a file"),
    ],
)
def test_mistakes_are_fatal_at_start(build, proxy_ca, flag, message):
    with pytest.raises((ConfigError, argparse.ArgumentError), match=message):
        build(f"--{CA}={proxy_ca.cert_file}", flag)


def test_a_ca_file_is_followed_and_bad_content_keeps_the_last_good(build, reactor, proxy_ca, client_ca):
    trust = build(f"--{CA}={proxy_ca.cert_file}").trust
    for content, is_invalid in ((client_ca.pem, 0), (b"", 1)):
        proxy_ca.cert_file.write_bytes(content)
        reactor.pump([POLL_SECONDS] * 2)
        assert [verdict(trust, ca).front_proxy for ca in (proxy_ca, client_ca)] == [False, True]
        assert invalid("requestheader-ca") == is_invalid


def test_without_a_ca_file_the_configmap_decides_everything(build, kubeconfig, data, proxy_ca, client_ca):
    trust = build(kubeconfig, f"--{NAMES}=ana", "--requestheader-uid-headers=X-Remote-Uid").trust
    assert not trust.current.ready
    assert not verdict(trust, proxy_ca).front_proxy
    trust.apply_configmap(data)
    assert trust.current.ready
    assert headers(trust)[:2] == ((b"x-remote-user", b"x-who"), ())
    assert [verdict(trust, proxy_ca, name).front_proxy for name in ("aggregator", "ana")] == [True, False]
    assert verdict(trust, client_ca).user.username == "aggregator"


def test_with_a_ca_file_the_configmap_gives_only_the_client_ca(
    build, kubeconfig, data, tmp_path, proxy_ca, client_ca
):
    own_ca = Authority(tmp_path, "own-ca")
    trust = build(kubeconfig, f"--{CA}={own_ca.cert_file}").trust
    assert trust.current.ready
    assert verdict(trust, client_ca).rejected
    assert verdict(trust, client_ca).user is None
    trust.apply_configmap(data)
    assert verdict(trust, client_ca).user
    assert verdict(trust, own_ca, "anyone").front_proxy
    assert not verdict(trust, proxy_ca).front_proxy
    assert headers(trust)[0] == (b"x-remote-user",)


def test_a_client_ca_file_replaces_the_configmaps(build, kubeconfig, data, tmp_path, client_ca):
    own_ca = Authority(tmp_path, "own-ca")
    trust = build(kubeconfig, f"--{CLIENT_CA}={own_ca.cert_file}").trust
    trust.apply_configmap(data)
    assert [bool(verdict(trust, ca).user) for ca in (own_ca, client_ca)] == [True, False]


def test_the_lookup_starts_only_if_something_is_missing_and_it_is_not_skipped(
    build, reactor, kubeconfig, proxy_ca
):
    def lookups():
        return [call for call in reactor.getDelayedCalls() if call.getTime() == 0]

    build(kubeconfig, f"--{CA}={proxy_ca.cert_file}", f"--{CLIENT_CA}={proxy_ca.cert_file}")
    trust = build(kubeconfig, "--authentication-skip-lookup").trust
    assert trust.current.ready
    assert not verdict(trust, proxy_ca).front_proxy
    assert not lookups()
    build(kubeconfig, f"--{CA}={proxy_ca.cert_file}")
    assert len(lookups()) == 1


@pytest.mark.parametrize("tolerate", [True, False])
def test_a_failed_lookup_means_ready_only_if_tolerated(build, kubeconfig, data, proxy_ca, tolerate):
    trust = build(kubeconfig, f"--authentication-tolerate-lookup-failure={tolerate}").trust
    assert not trust.current.ready
    trust.apply_configmap(None)
    assert trust.current.ready == tolerate
    assert not verdict(trust, proxy_ca).front_proxy
    trust.apply_configmap(data)
    assert verdict(trust, proxy_ca).front_proxy


@pytest.mark.parametrize(
    ("change", "config"),
    [
        ({CA: ""}, "requestheader-ca"),
        ({CA: "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"}, "requestheader-ca"),
        ({CLIENT_CA: "none"}, "client-ca"),
        ({NAMES: "ana"}, "requestheader-settings"),
        ({NAMES: "[]", "requestheader-group-headers": "[1]"}, "requestheader-settings"),
    ],
)
def test_bad_content_keeps_the_last_good(build, kubeconfig, data, proxy_ca, client_ca, change, config):
    trust = build(kubeconfig).trust
    for version in (data, data | change, None):
        trust.apply_configmap(version)
    assert [verdict(trust, proxy_ca, name).front_proxy for name in ("aggregator", "ana")] == [True, False]
    assert verdict(trust, client_ca).user
    assert invalid(config) == 1
    trust.apply_configmap(data)
    assert invalid(config) == 0


def test_a_ca_whose_names_never_loaded_admits_nobody(build, kubeconfig, data, proxy_ca):
    trust = build(kubeconfig).trust
    trust.apply_configmap(data | {NAMES: "aggregator"})
    assert not trust.current.ready
    assert not verdict(trust, proxy_ca).front_proxy


def test_bad_names_do_not_keep_a_withdrawn_ca_in_force(build, kubeconfig, data, tmp_path, proxy_ca):
    trust, new_ca = build(kubeconfig).trust, Authority(tmp_path, "front-proxy-ca")
    trust.apply_configmap(data)
    trust.apply_configmap(data | {CA: new_ca.pem.decode(), NAMES: "{"})
    assert [verdict(trust, ca).front_proxy for ca in (proxy_ca, new_ca)] == [False, True]


@pytest.mark.parametrize("names", ["", "[]", "null"])
def test_no_names_in_the_configmap_means_any(build, kubeconfig, data, proxy_ca, names):
    trust = build(kubeconfig).trust
    trust.apply_configmap(data | {NAMES: names})
    assert verdict(trust, proxy_ca, "anyone").front_proxy


def test_reading_the_same_configmap_again_keeps_the_trust(build, kubeconfig, data):
    trust = build(kubeconfig).trust
    trust.apply_configmap(data)
    before = trust.current
    trust.apply_configmap(dict(data))
    assert trust.current is before
