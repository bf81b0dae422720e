"""Chained trails, written in this process by the sidecar's own backends."""

import json
import shutil

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sidecar.audit.annotations import OWN_EVENT, POD, POLICY_HASH
from sidecar.audit.key import load_audit_key
from tests.rig.sinks import Rig


class TrailPod:
    """A pod's files, in which `start` begins one run after another."""

    def __init__(self, rig, name="shop-1", key=None):
        self.rig, self.name = rig, name
        self.directory = rig.directory / name
        self.log = self.directory / "log" / "audit.log"
        self.key = key or load_audit_key(None, self.directory / "pki")
        self.public_key = write_public_key(self.key, rig.directory / f"{name}.pem")

    def start(self, *flags, policy="built-in"):
        self.backends = self.rig.build_whole(
            [f"--audit-log-path={self.log}", *flags],
            pki_dir=self.directory / "pki",
            key=self.key,
            annotations={POD: self.name},
        )
        self.backends.start({POLICY_HASH: policy})
        return self

    def record(self, *events):
        self.rig.record(self.backends, *events)
        return self

    def stop(self):
        self.rig.close(self.backends)
        return self

    def kill(self):
        """Leaves the files as they are at this moment."""
        copy = shutil.copytree(self.directory, self.directory.with_name("copy"))
        self.stop()
        shutil.rmtree(self.directory)
        copy.rename(self.directory)
        return self

    def lines(self):
        return self.log.read_bytes().splitlines(keepends=True)


def write_public_key(key, path):
    path.write_bytes(key.public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return path


def write_trail(directory, events):
    """One whole run with these Events. Returns the pod, which has a `log` and a `public_key`."""
    rig = Rig(directory)
    pod = TrailPod(rig).start("--audit-log-maxsize=0")
    for number, event in enumerate(events):
        pod.record(event) if number % 100 == 0 else pod.backends.record(event)
    rig.close(pod.backends)
    rig.stop()
    return pod


def own_events(lines, kind=None):
    """The sidecar's own events among lines that may be torn."""
    events = [
        json.loads(line) for line in lines if OWN_EVENT.encode() in line and line.rstrip().endswith(b"}}")
    ]
    return [event for event in events if kind in (None, event["annotations"][OWN_EVENT])]
