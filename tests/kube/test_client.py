import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sidecar.kube.client import ApiClient, ApiError, default_kubeconfig
from tests.rig.server import Response


@pytest.fixture
def client(api):
    return ApiClient(str(api.kubeconfig))


def test_calls_carry_the_token_the_query_and_the_body(api, client):
    api.handler = lambda request: Response(200, {"got": request.body.decode()})
    assert client.get("/api", fieldSelector="a=b") == {"got": ""}
    assert json.loads(client.post("/api", {"a": 1})["got"]) == {"a": 1}
    assert [request.target for request in api.requests] == ["/api?fieldSelector=a%3Db", "/api"]
    assert api.requests[0].values("Authorization") == ["Bearer the-sidecars-token"]


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        (Response(403, {"kind": "Status", "message": "not for you"}), 403, "GET /api: 403 not for you"),
        (Response(503, b"error trying to reach service"), 503, "503 Service Unavailable"),
        (Response(302, b"", [("Location", "/elsewhere")]), 302, "302 Found"),
        (Response(200, b"<html>"), 0, "malformed"),
        (None, 0, "Connection aborted"),
    ],
)
def test_every_failure_is_an_api_error(api, client, answer, code, message):
    api.handler = lambda request: answer
    with pytest.raises(ApiError, match=message) as raised:
        client.get("/api")
    assert raised.value.code == code
    assert len(api.requests) == 1


def test_a_server_with_another_certificate_is_told_nothing(api, client, proxy_ca):
    config = json.loads(api.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    del cluster["certificate-authority-data"]
    cluster["certificate-authority"] = str(proxy_ca.cert_file)
    api.kubeconfig.write_text(json.dumps(config))
    with pytest.raises(ApiError, match="does not lead to a trusted CA"):
        client.get("/api")
    assert not api.requests


def test_a_refused_token_is_read_again_from_its_file(api, client, tmp_path):
    token_file = tmp_path / "token"
    api.write_kubeconfig(tokenFile=str(token_file))
    api.handler = lambda request: Response(
        200 if request.values("Authorization") == [f"Bearer {token_file.read_text().strip()}"] else 401, {}
    )
    for token in ("old\n", "new\r\n"):
        token_file.write_text(token)
        assert client.get("/api") == {}


def test_a_watch_yields_events_as_they_come_and_raises_at_an_error(api, client):
    lines = [b'{"type":"ADDED",', b'"object":{}}\n', b'{"type":"ERROR","object":{"message":"too old"}}\n']
    api.handler = lambda request: Response(200, iter(lines))
    events = client.watch("/api", 60)
    assert next(events) == {"type": "ADDED", "object": {}}
    with pytest.raises(ApiError, match="too old"):
        next(events)


def test_a_watch_gives_up_on_a_silent_connection(api):
    client = ApiClient(str(api.kubeconfig), timeout=1)
    api.handler = lambda request: Response(200, iter(lambda: request.reader.read(1), b""))
    with pytest.raises(ApiError, match="timed out"):
        next(client.watch("/api", 0))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text.replace('-token"', '-token" oops'), "invalid YAML at line 1"),
        (lambda text: text.replace('"user": {', '"usr": {'), "Expected key user in"),
        (lambda text: text.replace("-token", "-token\\nmore"), "not a single line"),
        (lambda text: text.replace('"current-context": "main"', '"current-context": "x"'), "name x"),
        (lambda text: "the-sidecars-token", "not a valid kubeconfig"),
        (lambda text: "", "is empty"),
    ],
)
def test_a_bad_kubeconfig_is_explained_without_its_credentials(api, client, spoil, message):
    api.kubeconfig.write_text(spoil(api.kubeconfig.read_text()))
    with pytest.raises(ApiError, match=message) as raised:
        client.get("/api")
    assert "the-sidecars" not in str(raised.value)


def test_of_several_kubeconfigs_the_first_names_the_context_unless_one_is_given(api, tmp_path):
    second = tmp_path / "second"
    context = {"name": "other", "context": {"cluster": "here"}}
    second.write_text(json.dumps({"current-context": "other", "contexts": [context]}))
    api.handler = lambda request: Response(200, request.values("Authorization"))
    assert ApiClient(f"{api.kubeconfig}:{second}").get("/api") == ["Bearer the-sidecars-token"]
    assert ApiClient(f"{api.kubeconfig}:{second}", "other").get("/api") == []


def test_the_default_kubeconfig_is_kubectls(monkeypatch, tmp_path):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Path(default_kubeconfig()) == tmp_path / ".kube" / "config"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    assert default_kubeconfig() is None
    monkeypatch.setenv("KUBECONFIG", "a:b")
    assert default_kubeconfig() == "a:b"


def test_the_kubernetes_package_stays_off_the_start_up_path():
    script = "import sys, sidecar.authn.setup; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_only_the_parts_of_the_kubernetes_package_that_are_needed_are_imported(api):
    api.handler = lambda request: Response(200, {})
    program = """
import sys
from sidecar.kube.client import ApiClient
from sidecar.kube.package import kubernetes_module

ApiClient(sys.argv[1]).get("/api")
print("pydantic" in sys.modules)
print(type(kubernetes_module("config.kube_config").new_client_from_config(sys.argv[1])).__module__)
"""
    said = subprocess.check_output([sys.executable, "-c", program, api.kubeconfig], text=True)
    assert said.split() == ["False", "kubernetes.client.api_client"]


def test_an_expired_oidc_token_is_refreshed_and_saved(api, tmp_path):
    def answer(request):
        if request.target == "/.well-known/openid-configuration":
            return Response(200, {"token_endpoint": f"{issuer}/token"})
        if request.target == "/token":
            return Response(200, {"access_token": "a", "id_token": "new-id", "refresh_token": "new-refresh"})
        return Response(200, request.values("Authorization"))

    issuer, api.handler = f"https://127.0.0.1:{api.port}", answer
    expired = base64.urlsafe_b64encode(b'{"exp":1}').decode()
    config = {
        "idp-issuer-url": issuer,
        "idp-certificate-authority": str(tmp_path / "api" / "tls" / "ca.crt"),
        "client-id": "kubectl",
        "client-secret": "",
        "id-token": f"header.{expired}.signature",
        "refresh-token": "old-refresh",
    }
    api.write_kubeconfig(**{"auth-provider": {"name": "oidc", "config": config}})
    # A process of its own, which has imported none of the libraries that a refresh needs.
    program = "import sys, sidecar.kube.client as k; print(*k.ApiClient(sys.argv[1]).get('/api'))"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    said = subprocess.check_output([sys.executable, "-c", program, api.kubeconfig], env=environment)
    assert said == b"Bearer new-id\n"
    [user] = yaml.safe_load(api.kubeconfig.read_text())["users"]
    assert user["user"]["auth-provider"]["config"]["refresh-token"] == "new-refresh"
