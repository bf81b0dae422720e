"""A server's configuration file, and the copy of it that moves the listener.

The original stays as it is, because pods without the sidecar read it until the rollout has ended.
"""

import hashlib
import json
import posixpath
from dataclasses import dataclass

import msgspec

from sidecar.config.parsing import parse_config
from sidecar.install import layout
from sidecar.install.model import Json, Mount, value_at
from sidecar.install.plan.edits import Edit, Merge, Put, edited
from sidecar.install.relay.listener import filled
from sidecar.install.relay.profiles import ConfigFile
from sidecar.install.server import AggregatedServer
from sidecar.support.errors import ConfigError

COPIED_FROM = "audit-sidecar/copied-from"  # on the pod: the ConfigMap, its key and the digest of its text

_VOLUME = f"{layout.SIDECAR}-server-config"


@dataclass(frozen=True)
class ServerConfig:
    file: ConfigFile
    mount: Mount
    name: str  # of the ConfigMap
    key: str
    text: str
    values: Json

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

    def moved(self, server: AggregatedServer, port: int, self_signed: bool) -> tuple[Json, list[Edit]]:
        """A ConfigMap with the listener on `port`, and the edits that mount it in the original's place."""
        changes = self.file.settings | (self.file.if_self_signed if self_signed else {})
        puts = [
            Put(tuple(k.split(".")), port if v == "{portNumber}" else filled(v, port))
            for k, v in changes.items()
        ]
        values = edited(self.values, puts)
        name, key = layout.config_map_name(server.name, "server-config"), posixpath.basename(self.file.path)
        copy = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": name},
            "data": {key: json.dumps(values, indent=2) + "\n"},  # JSON is YAML too
        }
        mounts = [Mount(_VOLUME, self.mount.mount_path, self.mount.sub_path, read_only=True)]
        if self_signed:
            mounts.append(Mount(layout.BACKEND_VOLUME, layout.BACKEND_DIR, read_only=True))
        return copy, [
            Merge(("spec", "volumes"), [{"name": _VOLUME, "projected": self._projection(server, name, key)}]),
            Merge((*server.path, "volumeMounts"), msgspec.to_builtins(mounts)),
            Put(("metadata", "annotations", COPIED_FROM), f"{self.name}/{self.key}/{digest(self.text)}"),
        ]

    def _projection(self, server: AggregatedServer, copy: str, key: str) -> Json:
        """The original volume with one file replaced. runc cannot mount a file over one of a ConfigMap."""
        original = server.pod.volume(self.mount.name)["configMap"]
        path = self.mount.path_in_volume(self.file.path)
        sources = [
            {"name": copy, "items": [{"key": key, "path": path}]}
        ]  # of two with one path, the later wins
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
    source = server.pod.volume(mount.name).get("configMap") or {}
    within = mount.path_in_volume(path)
    keys = {item.get("path"): item.get("key") for item in source.get("items") or []}
    return source.get("name", ""), keys.get(within, within)


def read_config(server: AggregatedServer, file: ConfigFile) -> ServerConfig:
    name, key = config_source(server, file.path)
    text = value_at(server.objects.find("ConfigMap", name, server.namespace), ("data", key))
    if not (isinstance(text, str) and (mount := server.container.mount_of(file.path))):
        raise ConfigError(
            f"{server} is configured by {file.path}, which the manifests do not show; "
            + (f"include ConfigMap {name}" if name else "mount it from a ConfigMap")
        )
    values = parse_config(text.encode(), f"ConfigMap {name}: {key}", Json)
    return ServerConfig(file, mount, name, key, text, values)
