"""One container of a pod spec, under bubblewrap: its args, mounts, user and root, as process 1."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.install.bases import ROOT, expanded
from tests.rig.programs import program

_SYSTEM = ("/usr", "/bin", "/lib", "/lib64")


@dataclass(frozen=True)
class Image:
    """`files` maps a path in the image to one on this machine."""

    entrypoint: list[str]
    files: dict[str, str]
    path: str = "/usr/bin:/bin"


def image_of(*entrypoint, needs=()):
    """This machine's system folders, the program, and the other paths that it `needs`."""
    paths = [*_SYSTEM, entrypoint[0], *needs]
    return Image(list(entrypoint), {str(path): str(path) for path in paths if os.path.exists(path)})


def sidecar_image():
    """The built image if SIDECAR_IMAGE_ROOT names its unpacked files; otherwise this checkout."""
    if root := os.environ.get("SIDECAR_IMAGE_ROOT"):
        files = {path: root + path for path in (*_SYSTEM, "/etc/ssl", "/opt") if os.path.exists(root + path)}
        return Image(["audit-sidecar"], files, "/opt/audit-sidecar/bin:/usr/local/bin:/usr/bin:/bin")
    files = image_of(sys.prefix, needs=[sys.base_prefix, ROOT / "sidecar"]).files
    return Image(["audit-sidecar"], files, f"{sys.prefix}/bin:/usr/bin:/bin")


class Container:
    """`mounts` maps a mount path to a pair of a folder and whether it is read-only."""

    def __init__(self, spec, image, mounts, env, fs_group, network, output):
        self.spec, self.output = spec, output
        self._image, self._mounts, self._fs_group, self._network = image, mounts, fs_group, network
        self._security = spec.get("securityContext", {})
        self._env = {"PATH": image.path, **env}
        self.process = None

    def start(self):
        command = [program("bwrap"), "--die-with-parent", "--unshare-pid", "--as-pid-1", "--cap-add", "ALL"]
        command += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
        binds = {path: (source, True) for path, source in self._image.files.items()} | self._mounts
        for path, (source, read_only) in sorted(binds.items()):
            for parent in reversed(Path(path).parents[:-1]):
                command += ["--dir", parent]  # or bubblewrap makes it for root alone
            command += ["--ro-bind" if read_only else "--bind", source, path]
        if self._security.get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        reader, writer = os.pipe()
        command += ["--info-fd", str(writer), *self._as_user()]
        command += expanded(
            [*self.spec.get("command", self._image.entrypoint), *self.spec.get("args", [])], self._env
        )
        with self.output.open("ab") as log:
            self.process = self._network.inside(
                subprocess.Popen, command, env=self._env, stdout=log, stderr=log, pass_fds=[writer]
            )
        os.close(writer)
        with open(reader) as info:
            self.pid = json.load(info)["child-pid"]

    def execute(self, *words):
        """As `kubectl exec` or a hook does."""
        command = [program("nsenter"), f"--target={self.pid}", "--mount", "--pid", "--net", "--root", "--wd"]
        command += [*self._as_user(), *words]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=60)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def kill(self):
        if self.running:
            os.kill(self.pid, signal.SIGKILL)
            self.process.wait()

    def _as_user(self):
        return [
            "setpriv",
            f"--reuid={self._security.get('runAsUser', 0)}",
            f"--regid={self._security.get('runAsGroup', 0)}",
            f"--groups={self._fs_group}",
            "--inh-caps=-all",
            "--bounding-set=-all",
            "--no-new-privs",
        ]
