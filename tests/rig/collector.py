"""A real `audit-sidecar collect` process, and events to post to it."""

import json
import subprocess
import sys

from sidecar.audit.event import User
from sidecar.audit.event_line import encode_line
from sidecar.trail.blocks import unpacked
from tests.rig.client import Client
from tests.rig.pki import Authority
from tests.rig.sidecar import Sidecar
from tests.rig.sinks import event


def ours(number=0, padding=0, **fields):
    """A sidecar's line."""
    return encode_line(event(number, padding, **fields))


def theirs(number=0, caller=None, decision="allow", **fields):
    """kube-apiserver's line for the same request, which `caller` may have made with --as."""
    users = {"user": User(username=caller), "impersonated_user": event().user} if caller else {}
    members = json.loads(
        ours(number, annotations={"authorization.k8s.io/decision": decision}, **users | fields)
    )
    for key in ("kind", "apiVersion", "responseObject"):
        del members[key]
    return json.dumps(members, separators=(",", ":")).encode() + b"\n"


def event_list(lines):
    items = b",".join(line.rstrip(b"\n") for line in lines)
    return b'{"kind":"EventList","apiVersion":"audit.k8s.io/v1","metadata":{},"items":[%b]}' % items


class Collector(Sidecar):
    """Takes events from holders of `credential`."""

    def __init__(self, directory, *flags, python=sys.executable):
        super().__init__(directory, None, *flags, python=python)
        self.ca = Authority(directory / "authorities", "senders")
        self.credential = self.ca.issue("sender")
        self.kube_apiserver_log = self.log_path.with_name("kube-apiserver.log")

    def spawn(self):
        command = [
            *(self.python, "-m", "sidecar", "collect"),
            "--bind-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--admin-port={self.admin_port}",
            f"--pki-dir={self.pki_dir}",
            f"--client-ca-file={self.ca.cert_file}",
            f"--audit-log-path={self.log_path}",
            *self.flags,
        ]
        with (self.directory / "stdout").open("wb") as out, (self.directory / "stderr").open("wb") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=self.env)

    def post(self, *lines):
        with Client(self.port, self.credential) as client:
            return client.request("POST", "/", event_list(lines)).status

    def lines(self):
        """Those of the closed files, and then of the open one."""
        closed = sorted(self.log_path.parent.glob("*.zst"))
        text = b"".join(piece for path in closed for piece in unpacked([path.read_bytes()]))
        return (text + self.log_path.read_bytes()).splitlines(keepends=True)

    def write_kubeconfig(self, server_name=None):
        """For a sender that verifies the collector."""
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "pki/ca.crt"}
        cluster["tls-server-name"] = server_name
        user = {"client-certificate": self.credential.cert_file, "client-key": self.credential.key_file}
        path = self.directory / "kubeconfig"
        path.write_text(
            json.dumps({"clusters": [{"cluster": cluster}], "users": [{"user": user}]}, default=str)
        )
        return path
