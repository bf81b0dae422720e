"""The images that the nodes get. Each is the image that .ci/image built, with one layer added."""

import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.install.bases import ROOT

BUILT = ROOT / ".images" / "sidecar"
SIDECAR = "localhost/audit-sidecar"
PAUSE = "localhost/pause:1"


class Images:
    """An OCI layout in `directory`. It begins with no names, and the layers of the built image."""

    def __init__(self, directory):
        self.directory = directory
        shutil.copytree(BUILT, directory)
        self._manifest = self._read(json.loads((BUILT / "index.json").read_text())["manifests"][0])
        self._named = []

    def add(self, name, files=(), **settings):
        """`files` maps a path in the image to a Path or to a script. `settings` are as in an OCI config."""
        layer = self._write("layer.v1.tar", _archive(dict(files)))
        config = self._read(self._manifest["config"])
        config["config"] |= settings
        config["rootfs"]["diff_ids"].append(layer["digest"])  # the same, as the layer is not compressed
        config["history"].append({"created_by": name})
        manifest = self._manifest | {
            "config": self._write("config.v1+json", json.dumps(config).encode()),
            "layers": [*self._manifest["layers"], layer],
        }
        written = self._write("manifest.v1+json", json.dumps(manifest).encode())
        self._named.append(written | {"annotations": {"io.containerd.image.name": name}})
        (self.directory / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": self._named}))

    def add_program(self, name, binary, *args):
        path = f"/usr/local/bin/{Path(binary).name}"
        self.add(name, {path: Path(binary)}, Entrypoint=[path, *args], Cmd=[], User="0")

    def add_interpreted(self, name, package):
        """The sidecar's image, running the folder `package` that `install_package` made."""
        script = '#!/bin/sh\nPYTHONPATH=/package exec python -m sidecar "$@"\n'
        self.add(name, {"/package": package, "/opt/audit-sidecar/bin/audit-sidecar": script})

    def _read(self, descriptor):
        return json.loads((self.directory / "blobs" / descriptor["digest"].replace(":", "/")).read_text())

    def _write(self, kind, content):
        digest = hashlib.sha256(content).hexdigest()
        (self.directory / "blobs" / "sha256" / digest).write_bytes(content)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}


def install_package(source, target):
    """Installs the checkout at `source` without its libraries. Its command is `target/bin/audit-sidecar`."""
    flags = [
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--root-user-action=ignore",
        f"--target={target}",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    return target


def _archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for path, content in files.items():
            if isinstance(content, Path):
                archive.add(content, path)
            else:
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(content.encode()), 0o755
                archive.addfile(entry, io.BytesIO(content.encode()))
    return buffer.getvalue()
