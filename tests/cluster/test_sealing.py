"""Real Go servers with the flags that seal them: they believe the sidecar, and no other credentials."""

import contextlib
import uuid

import pytest

from sidecar.install import layout
from sidecar.install.command_line import words
from tests.rig.aggregated import delegating_to
from tests.rig.client import Client, bearer, identity
from tests.rig.control_plane import token
from tests.rig.daemon import Daemon
from tests.rig.programs import hand_built, program
from tests.rig.sidecar import Sidecar
from tests.rig.waiting import free_port

pytestmark = pytest.mark.cluster

COMMANDS = {
    "kube-scheduler": lambda front: [program("kube-scheduler"), "--leader-elect=false"],
    "metrics-server": lambda front: [hand_built("METRICS_SERVER_BINARY")],
    "wardle": lambda front: [
        hand_built("WARDLE_BINARY"),
        f"--etcd-servers={front.etcd_url}",
        f"--etcd-prefix=/{uuid.uuid4()}",
        "--disable-admission-plugins=MutatingAdmissionPolicy",
    ],
}


@contextlib.contextmanager
def running(front, directory, name, added_flags):
    """The server has a client CA of its own, as KEDA has."""
    client_ca = f"--client-ca-file={front.client_ca.cert_file}"
    command = [*COMMANDS[name](front), *delegating_to(front), client_ca]
    with contextlib.ExitStack() as stack:
        sidecar = Sidecar(directory / "sidecar", free_port(), *front.sidecar_flags, client_ca).start()
        stack.callback(sidecar.kill)
        for word in words(layout.server_flags(sidecar.backend_port) | added_flags):
            command.append(word.replace(layout.BACKEND_DIR, str(sidecar.backend_pki_dir)))
        server = Daemon(directory / "server", *command)
        stack.callback(server.stop)
        server.wait_until_ready(sidecar.port, "/livez")
        yield sidecar


def statuses(front, port):
    """Of a scrape by an administrator's token, by an administrator's certificate, and by the aggregator."""
    callers = [
        Client(port, headers=bearer(token("admin"))),
        Client(port, front.client_ca.issue("root", groups=["system:masters"])),
        Client(port, front.front_proxy, identity("root", ["system:masters"])),
    ]
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(caller).get("/metrics").status for caller in callers]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_sealed_server_answers_only_through_the_sidecar(front, tmp_path, name):
    with running(front, tmp_path, name, layout.SEALING_FLAGS | layout.NO_CLIENT_CA) as sidecar:
        assert statuses(front, sidecar.port) == [200, 200, 200]
        assert statuses(front, sidecar.backend_port) == [401, 401, 401]
        with Client(sidecar.port, headers=bearer("junk")) as client:
            assert client.get("/metrics").status == 401


def test_a_server_that_was_installed_unsealed_keeps_working(front, tmp_path):
    with running(front, tmp_path, "kube-scheduler", {}) as sidecar:
        assert statuses(front, sidecar.port) == [200, 200, 200]
        assert statuses(front, sidecar.backend_port) == [200, 200, 401]
