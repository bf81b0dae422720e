"""Real Go servers with no trust flags, which learn through the API relay to believe the sidecar.

kube-scheduler comes with the control plane, and checks its callers with the library of aggregated servers.
"""

import contextlib
import json
import re
import signal
import sys
import uuid

import pytest

from sidecar.authn.configmap import NAME
from sidecar.kube.own_cluster import COPY_NAME
from tests.authn.test_serve_identity import CLAIM, IMPOSTORS
from tests.rig.client import Client, bearer
from tests.rig.control_plane import token
from tests.rig.daemon import Daemon
from tests.rig.programs import hand_built, program
from tests.rig.server import FLUNDERS, GROUP_VERSION, flunder
from tests.rig.sidecar import Sidecar
from tests.rig.waiting import free_port, wait_until

pytestmark = pytest.mark.cluster

CONFIGMAPS = "/api/v1/namespaces/kube-system/configmaps"
CA = "requestheader-client-ca-file"
BY_NAME = f"fieldSelector=metadata.name%3D{NAME}"


def in_pod(account, api_port):
    """The start of a command that has `account` as its service account, and the API at `api_port`."""
    return [
        *(program("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/run"),
        *("--ro-bind", str(account), "/run/secrets/kubernetes.io/serviceaccount"),
        *("--setenv", "KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        *("--setenv", "KUBERNETES_SERVICE_PORT", str(api_port)),
    ]


@contextlib.contextmanager
def behind_relay(front, directory, *command):
    """Runs a server that makes its own certificate and is told nothing about trust. Gives its sidecar."""
    account, certificates, python = directory / "account", directory / "certificates", directory / "python"
    account.mkdir()
    (account / "ca.crt").write_bytes(front.serving_ca.pem)
    (account / "token").write_text(token("admin"))
    python.write_text(f'#!/bin/sh\nexec {" ".join(in_pod(account, front.port))} {sys.executable} "$@"\n')
    python.chmod(0o755)
    name = "kube-scheduler" if command[0].endswith("kube-scheduler") else "apiserver"
    port, relay_port = free_port(), free_port()
    flags = [
        f"--api-relay-port={relay_port}",
        f"--tls-cert-file={certificates}/{name}.crt",
        f"--tls-private-key-file={certificates}/{name}.key",
    ]
    with contextlib.ExitStack() as stack:
        sidecar = Sidecar(directory / "sidecar", port, *flags, python=str(python)).start()
        stack.callback(sidecar.kill)
        sidecar.relay_port = relay_port
        server = Daemon(
            directory / "server",
            *in_pod(sidecar.backend_pki_dir / COPY_NAME, relay_port),
            *command,
            *("--bind-address=127.0.0.1", f"--secure-port={port}", f"--cert-dir={certificates}"),
        )
        stack.callback(server.stop)
        server.wait_until_ready(sidecar.port)
        yield sidecar


@pytest.fixture(scope="module")
def sidecar(front, tmp_path_factory):
    command = program("kube-scheduler"), "--leader-elect=false"
    with behind_relay(front, tmp_path_factory.mktemp("scheduler"), *command) as sidecar:
        wait_until(lambda: known_as(sidecar.port, front.front_proxy, ROOT) == "root", "trust in the sidecar")
        yield sidecar


ROOT = [header for header in CLAIM if header[0] != "X-Remote-Group"]


def known_as(port, credential=None, headers=()):
    """Whom the server takes the caller for, going by its refusal. None for a 401."""
    with Client(port, credential, headers) as client:
        reply = client.get("/metrics")
    return None if reply.status == 401 else re.search('User "(.*?)"', reply.json()["message"])[1]


def test_the_server_believes_the_sidecar_and_no_longer_the_aggregator(front, sidecar):
    assert known_as(sidecar.port, front.front_proxy, ROOT) == "root"
    assert known_as(sidecar.backend_port, front.front_proxy, ROOT) is None


@pytest.mark.parametrize(("credential", "username"), IMPOSTORS.values(), ids=IMPOSTORS)
def test_nobody_else_can_assert_an_identity(front, sidecar, tmp_path, credential, username):
    assert known_as(sidecar.port, credential(front, tmp_path), CLAIM) == username


def test_a_token_holder_is_known_and_a_junk_token_is_not(sidecar):
    assert known_as(sidecar.port, headers=[*CLAIM, *bearer(token("eve"))]) == "eve"
    assert known_as(sidecar.port, headers=[*CLAIM, *bearer("junk")]) is None


@pytest.mark.parametrize("encoding", ["json", "yaml", "vnd.kubernetes.protobuf", "cbor"])
@pytest.mark.parametrize(
    "target",
    [
        f"{CONFIGMAPS}/{NAME}?pretty=true",
        f"{CONFIGMAPS}?{BY_NAME}",
        "/api/v1/configmaps",
        f"{CONFIGMAPS}?watch=true&resourceVersion=0",
        f"{CONFIGMAPS}?{BY_NAME}&watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&resourceVersion=0",
    ],
    ids=["get", "list", "list of all", "watch", "streaming list"],
)
def test_every_way_to_read_the_configmap_shows_the_pods_ca(sidecar, target, encoding):
    pod_ca = json.dumps({CA: (sidecar.backend_pki_dir / "ca.crt").read_text()}, separators=",:")[1:-1]
    with Client(sidecar.relay_port, headers=bearer(token("admin"))) as client:
        lines = client.stream(target, {"Accept": f"application/{encoding}"})
        assert pod_ca in next(
            line for line in map(bytes.decode, lines) if f'"{CA}"' in line or '"Status"' in line
        )


def test_writing_the_configmap_back_is_refused(front, sidecar):
    with Client(sidecar.relay_port, headers=bearer(token("admin"))) as client:
        assert (
            client.request("PUT", f"{CONFIGMAPS}/{NAME}", client.get(f"{CONFIGMAPS}/{NAME}").json()).status
            == 403
        )
    assert (
        front.request("GET", f"{CONFIGMAPS}/{NAME}").json()["data"][CA] == front.front_proxy_ca.pem.decode()
    )


def test_the_server_carries_on_after_the_sidecar_is_killed(front, sidecar):
    sidecar.restart(signal.SIGKILL)
    # A user whom it has not met, so that it has to ask the API through the new relay.
    assert known_as(sidecar.port, front.front_proxy, [("X-Remote-User", "newcomer")]) == "newcomer"


def test_wardle_with_no_trust_flags(front, tmp_path):
    command = [
        hand_built("WARDLE_BINARY"),
        f"--etcd-servers={front.etcd_url}",
        f"--etcd-prefix=/{uuid.uuid4()}",
        "--disable-admission-plugins=MutatingAdmissionPolicy",
    ]
    with behind_relay(front, tmp_path, *command) as sidecar, front.aggregate(GROUP_VERSION, sidecar.port):
        reply = front.request("POST", FLUNDERS, flunder(), user="ana")
        event = sidecar.event_for(reply)
    assert (reply.status, event["user"]["username"]) == (201, "ana")
    assert event["objectRef"]["uid"] == reply.json()["metadata"]["uid"]
