"""A server's configuration file, and the copy of it that moves the listener.

The original stays as it is, because pods without the sidecar read it until the rollout has ended.
"""

import hashlib
import json
import posixpath

import msgspec

from sidecar.config.parsing import parse_config
from sidecar.install import layout
from sidecar.install.model import Item, Json, Mount, new_object, value_at
from sidecar.install.plan.edits import Merge, Put, edited
from sidecar.install.plan.handover import BACKEND_MOUNT
from sidecar.install.plan.plan import Plan
from sidecar.install.relay.listener import filled
from sidecar.install.relay.profiles import ConfigFile
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

COPIED_FROM = "audit-sidecar/copied-from"  # on the pod: the ConfigMap, its key and the digest of its text

_VOLUME = f"{layout.SIDECAR}-server-config"


class ServerConfig:
    def __init__(self, server: AggregatedServer, file: ConfigFile) -> None:
        self.name, self.key = config_source(server, file.path)  # of the ConfigMap
        text = value_at(server.objects.find("ConfigMap", self.name, server.namespace), ("data", self.key))
        if not (isinstance(text, str) and (mount := server.container.mount_of(file.path))):
            raise ConfigError(
                f"{server} is configured by {file.path}, which the manifests do not show; "
                + (f"include ConfigMap {self.name}" if self.name else "mount it from a ConfigMap")
            )
        self.file, self.mount, self.text = file, mount, text
        self.values = parse_config(text.encode(), f"ConfigMap {self.name}: {self.key}", Json)

    def setting(self, key: str) -> str:
        """Empty if it is not set. A list has commas between its items."""
        value = value_at(self.values, tuple(key.split("."))) or ""
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)

    def sidecar_flags(self) -> dict[str, str]:
        """The server's TLS settings, which now hold at the sidecar."""
        if refused := next(filter(self.setting, self.file.refused_keys), None):
            raise ConfigError(
                f"ConfigMap {self.name} sets {refused}, which the sidecar cannot honour in its place; "
                "remove it"
            )
        flags = {
            "client-ca-file": self.setting(self.file.client_ca_key),
            "tls-min-version": self.setting(self.file.min_version_key),
            "tls-cipher-suites": self.setting(self.file.cipher_suites_key).replace(" ", ""),
        }
        return {name: value for name, value in flags.items() if value}

    def mount_copy(self, plan: Plan, self_signed: bool) -> None:
        """Puts a ConfigMap with the listener on the inner port in the original's place."""
        server, port = plan.server, plan.inner_port
        changes = self.file.settings | (self.file.if_self_signed if self_signed else {})
        puts = [
            Put(tuple(k.split(".")), port if v == "{portNumber}" else filled(v, port))
            for k, v in changes.items()
        ]
        text = json.dumps(edited(self.values, puts), indent=2) + "\n"  # JSON is YAML too
        name, key = layout.config_map_name(server.name, "server-config"), posixpath.basename(self.file.path)
        plan.resources.append(new_object("v1", "ConfigMap", name, data={key: text}))
        plan.notes.append(
            f"It reads a copy of ConfigMap {self.name}. Run overlay again whenever that changes."
        )
        mounts = [Mount(_VOLUME, self.mount.mount_path, self.mount.sub_path, read_only=True)]
        if self_signed:
            mounts.append(BACKEND_MOUNT)
        plan.edits += [
            Merge(("spec", "volumes"), [{"name": _VOLUME, "projected": self._projection(server, name, key)}]),
            Merge((*server.path, "volumeMounts"), msgspec.to_builtins(mounts)),
            Put(("metadata", "annotations", COPIED_FROM), f"{self.name}/{self.key}/{digest(self.text)}"),
        ]

    def _projection(self, server: AggregatedServer, copy: str, key: str) -> Json:
        """The original volume with one file replaced. runc cannot mount a file over one of a ConfigMap."""
        original = server.pod.volume(self.mount.name)["configMap"]
        path = self.mount.path_in_volume(self.file.path)
        # Of two sources with one path, the later wins.
        sources = [{"name": copy, "items": [{"key": key, "path": path}]}]
        if not original.get("items"):
            sources.insert(0, {"name": self.name})
        elif others := [item for item in original["items"] if item.get("path") != path]:
            sources.insert(0, {"name": self.name, "items": others})
        return {"sources": [{"configMap": source} for source in sources]}


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def config_source(server: AggregatedServer, path: str) -> tuple[str, str]:
    """The name and key of the ConfigMap behind a file. The name is empty if it comes from elsewhere."""
    if not (mount := server.container.mount_of(path)):
        return "", ""
    source, within = server.pod.volume(mount.name).get("configMap"), mount.path_in_volume(path)
    key = value_at(source, ("items", Item("path", within), "key"))
    return value_at(source, ("name",)) or "", key or within
