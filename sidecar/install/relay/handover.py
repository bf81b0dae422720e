"""The handover from a server without trust flags: its API traffic goes through the sidecar's relay."""

import re

import msgspec

from sidecar.install import layout
from sidecar.install.model import Mount
from sidecar.install.plan.edits import Append, Merge, Put
from sidecar.install.plan.handover import add_port, cluster_mounts, mount_for, same_mount, share, take_port
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import Matches
from sidecar.install.relay import listener
from sidecar.install.relay.certificate import run_as_owner_of_key, shared_certificate
from sidecar.install.relay.profiles import KNOWN_PROFILES, ServerProfile
from sidecar.install.relay.server_config import ServerConfig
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


def first_rules(profile: ServerProfile) -> str:
    """The text of audit rules that come before the usual ones."""
    return f"{profile.rules.rstrip()}\n{_SHARED_PORT_RULE}".lstrip()


def hand_over_by_relay(plan: Plan, profile: ServerProfile) -> None:
    server = plan.server
    if profile.refusal:
        raise ConfigError(f"{profile.name} {profile.refusal}; it cannot be audited through the API relay")
    if profile.releases:
        _require_known_release(plan, profile)
    config = ServerConfig(server, profile.config) if profile.config else None
    _refuse_other_clusters(server, config)
    certificate = shared_certificate(server, profile)
    if certificate.written_by_server and not plan.choices.openshift:  # there, all containers get one user
        run_as_owner_of_key(plan)

    take_port(plan, listener.present_port(server))
    _lead_to_relay(plan, profile, add_port(plan))
    plan.sealed = profile.callers == "front-proxy"
    plan.settings |= certificate.settings | profile.sidecar_flags
    if profile.callers != "any":
        plan.settings["front-proxy-only"] = "true"
    mounts = list(certificate.mounts)
    if config:
        plan.settings |= config.sidecar_flags()
        plan.preconditions += same_mount(server, config.mount)
        plan.copied = {config.name: {config.key: config.text}}
        if client_ca := plan.settings.get("client-ca-file"):
            mounts.append(mount_for(server, "a client CA", client_ca))
    share(plan, mounts)

    if profile.moves:
        place = f"127.0.0.1:{plan.inner_port}" if profile.loopback else f"port {plan.inner_port}"
        plan.notes.append(f"The sidecar takes port {plan.public_port}; the server moves to {place}.")
    else:
        listener.lead_to_new_port(plan)
    if not (profile.loopback or server.pod.host_network):
        listener.close_inner_port(plan, profile.moves)
    if profile.args:
        args = [listener.filled(word, plan.inner_port) for word in profile.args]
        plan.edits.append(Append((*server.path, "args"), args))
    if config and config.file.settings:
        config.mount_copy(plan, self_signed=not certificate.settings)
    if profile.note:
        plan.notes.append(profile.note)


def _require_known_release(plan: Plan, profile: ServerProfile) -> None:
    """Another release may lack a flag or a setting that the profile gives it."""
    if not re.fullmatch(profile.image_pattern, image := plan.server.container.image):
        raise ConfigError(
            f"the profile of {profile.name} holds for releases {' and '.join(profile.releases)}, "
            f"and the tag of {image} names none of them; check the entry in "
            f"{KNOWN_PROFILES} against your release, and give it to --relay-profile without `releases`"
        )
    complaint = "the server's release is not one that its profile knows"
    plan.preconditions.append(Matches(complaint, (*plan.server.path, "image"), profile.image_pattern))


def _lead_to_relay(plan: Plan, profile: ServerProfile, port: int) -> None:
    plan.settings["api-relay-port"] = str(port)
    variables = [{"name": name, "value": value} for name, value in relay_variables(port).items()]
    plan.edits += [
        Merge((*plan.server.path, "env"), variables),
        Merge((*plan.server.path, "volumeMounts"), [msgspec.to_builtins(ACCOUNT_MOUNT)]),
        Put(("metadata", "annotations", LISTENER_ANNOTATION), "loopback" if profile.loopback else "network"),
    ]
    plan.notes.append(
        "The server has no trust flags, so it will call kube-apiserver through the sidecar's relay on "
        f"127.0.0.1:{port}, which shows it the sidecar as the front proxy."
    )


def _refuse_other_clusters(server: AggregatedServer, config: ServerConfig | None) -> None:
    """The relay works only for a server that follows the in-cluster configuration, and keeps it to itself."""
    container = server.container
    words = [*container.command, *container.args]
    overrides = [word for word in words if re.fullmatch(f"--?({_OTHER_CLUSTER})(=.+)?", word)]
    if container.variable("KUBECONFIG"):
        overrides.append("KUBECONFIG")
    if config and config.setting(config.file.other_cluster_key):
        overrides.append(config.file.other_cluster_key)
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
