"""The handover from a server without trust flags: its API traffic goes through the sidecar's relay."""

import re
from collections.abc import Iterator

import msgspec

from sidecar.install import layout
from sidecar.install.model import Json, Mount
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.edits import Append, Edit, Merge, Put
from sidecar.install.plan.handover import (
    Handover,
    PortPicker,
    cluster_mounts,
    cluster_variables,
    mount_for,
    same_mount,
)
from sidecar.install.plan.preconditions import Matches, Precondition
from sidecar.install.relay import listener
from sidecar.install.relay.certificate import owner_of_key, shared_certificate
from sidecar.install.relay.profiles import KNOWN_PROFILES, ServerProfile
from sidecar.install.relay.server_config import ServerConfig, read_config
from sidecar.install.server import AggregatedServer
from sidecar.kube.own_cluster import COPY_NAME
from sidecar.support.errors import ConfigError

# The server's service account, as the sidecar keeps it with the pod's CA added.
ACCOUNT_MOUNT = Mount(layout.BACKEND_VOLUME, layout.SERVICE_ACCOUNT_DIR, COPY_NAME, read_only=True)
LISTENER_ANNOTATION = "audit-sidecar/server-listens-on"  # loopback or network, for `check`

_OTHER_CLUSTER = "kubeconfig|master"
_SHARED_PORT_RULE = """\
# Admission calls share the port, and are not writes to the API.
- level: None
  verbs: [post]
  nonResourceURLs: ["*"]
"""


def relay_variables(port: int | str) -> dict[str, str]:
    return {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(port)}


def hand_over_by_relay(server: AggregatedServer, profile: ServerProfile, choices: Choices) -> Handover:
    if profile.refusal:
        raise ConfigError(f"{profile.name} {profile.refusal}; it cannot be audited through the API relay")
    preconditions = list(_known_release(server, profile))
    config = read_config(server, profile.config) if profile.config else None
    _refuse_other_clusters(server, config)
    certificate = shared_certificate(server, profile)

    user = layout.USER
    if certificate.written_by_server and not choices.openshift:  # there, all containers get one user
        user, same_user = owner_of_key(server)
        preconditions += same_user

    old_port = listener.present_port(server)
    ports = PortPicker(server, old_port, choices)
    relay_port = ports.pick()
    public_port, inner_port = (old_port, ports.inner) if profile.moves else (ports.inner, old_port)

    settings = {"api-relay-port": str(relay_port), **certificate.settings, **profile.sidecar_flags}
    mounts = [*certificate.mounts, *cluster_mounts(server)]
    if profile.callers != "any":
        settings["front-proxy-only"] = "true"
    if config:
        settings |= config.sidecar_flags()
        preconditions += same_mount(server, config.mount)
        if client_ca := settings.get("client-ca-file"):
            mounts += filter(None, [mount_for(server, "a client CA", client_ca)])

    edits = _relay_edits(server, profile, relay_port)
    objects: list[Json] = listener.closing_policy(server, profile, public_port, inner_port)
    notes = [
        "The server has no trust flags, so it will call kube-apiserver through the sidecar's relay on "
        f"127.0.0.1:{relay_port}, which shows it the sidecar as the front proxy.",
        *listener.notes(server, profile, public_port, inner_port),
    ]
    if profile.args:
        edits.append(Append((*server.path, "args"), [listener.filled(a, inner_port) for a in profile.args]))
    if config and config.file.settings:
        copy, copy_edits = config.moved(server, inner_port, self_signed=not certificate.settings)
        objects.append(copy)
        edits += copy_edits
        notes.append(f"It reads a copy of ConfigMap {config.name}. Run overlay again whenever that changes.")
    if not profile.moves:
        edits += listener.pod_edits(server, old_port, public_port)
    return Handover(
        public_port=public_port,
        inner_port=inner_port,
        admin_port=ports.admin,
        added_ports=ports.picked,
        sealed=profile.callers == "front-proxy",
        settings=settings,
        mounts=[mount for mount in server.container.volume_mounts if mount in mounts],
        env=cluster_variables(server),
        edits=edits,
        object_edits=[] if profile.moves else listener.service_edits(server, old_port, public_port),
        resources=objects,
        preconditions=preconditions,
        copied={config.name: {config.key: config.text}} if config else {},
        user=user,
        probe_path="",
        first_rules=f"{profile.rules.rstrip()}\n{_SHARED_PORT_RULE}".lstrip(),
        notes=[*notes, *filter(None, [profile.note])],
    )


def _known_release(server: AggregatedServer, profile: ServerProfile) -> Iterator[Precondition]:
    """Another release may lack a flag or a setting that the profile gives it."""
    if not profile.releases:
        return
    if not re.fullmatch(profile.image_pattern, server.container.image):
        raise ConfigError(
            f"the profile of {profile.name} holds for releases {' and '.join(profile.releases)}, "
            f"and the tag of {server.container.image} names none of them; check the entry in "
            f"{KNOWN_PROFILES} against your release, and give it to --relay-profile without `releases`"
        )
    yield Matches(
        "the server's release is not one that its profile knows",
        (*server.path, "image"),
        profile.image_pattern,
    )


def _relay_edits(server: AggregatedServer, profile: ServerProfile, relay_port: int) -> list[Edit]:
    variables = [{"name": name, "value": value} for name, value in relay_variables(relay_port).items()]
    return [
        Merge((*server.path, "env"), variables),
        Merge((*server.path, "volumeMounts"), [msgspec.to_builtins(ACCOUNT_MOUNT)]),
        Put(("metadata", "annotations", LISTENER_ANNOTATION), "loopback" if profile.loopback else "network"),
    ]


def _refuse_other_clusters(server: AggregatedServer, config: ServerConfig | None) -> None:
    """The relay works only for a server that follows the in-cluster configuration, and keeps it to itself."""
    container = server.container
    words = [*container.command, *container.args]
    overrides = [
        *(word for word in words if re.fullmatch(f"--?({_OTHER_CLUSTER})(=.+)?", word)),
        *(["KUBECONFIG"] if container.variable("KUBECONFIG") else []),
        *(
            [config.file.other_cluster_key]
            if config and config.setting(config.file.other_cluster_key)
            else []
        ),
    ]
    if overrides:
        raise ConfigError(
            f"{server} has {overrides[0].partition('=')[0]}, so it would not use the in-cluster "
            "configuration that leads to the relay; remove it"
        )
    paths = [mount.mount_path for mount in cluster_mounts(server)]
    if paths != [layout.SERVICE_ACCOUNT_DIR] and (paths or not server.pod.automount_service_account_token):
        raise ConfigError(
            f"{server} has no in-cluster configuration of the usual kind; "
            f"mount its service account as one folder at {layout.SERVICE_ACCOUNT_DIR}"
        )
    if any("$(KUBERNETES_SERVICE_" in text for text in [*words, *(each.value for each in container.env)]):
        raise ConfigError(
            f"{server} copies KUBERNETES_SERVICE_HOST or _PORT into its settings, and could pass the relay's "
            "address on to others; write the real address there"
        )
