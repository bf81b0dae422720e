"""The sidecar's container and its volumes."""

import msgspec

from sidecar.install import layout
from sidecar.install.command_line import words
from sidecar.install.model import Container, Json, Mount, PodSpec, Variable
from sidecar.install.plan import probes, sizing
from sidecar.install.plan.choices import Choices
from sidecar.install.plan.destination import Sending, SidecarVolume, field_variable
from sidecar.install.plan.edits import Default, Edit, Merge, Put
from sidecar.install.plan.handover import Handover
from sidecar.install.plan.preconditions import ALL_CONTAINERS, EACH, Matches, Precondition, lacks
from sidecar.install.server import AggregatedServer

_KEY_DIR = f"{layout.CONFIG_DIR}/key"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
# The key is part of the pod, so that whoever may edit a ConfigMap cannot put their own in its place.
_ESCROW_KEY = "audit-sidecar/escrow-key"
_ESCROW = SidecarVolume(
    "audit-sidecar-escrow",
    f"{layout.CONFIG_DIR}/escrow",
    {
        "downwardAPI": {
            "items": [
                {"path": "key.pem", "fieldRef": {"fieldPath": f"metadata.annotations['{_ESCROW_KEY}']"}}
            ]
        }
    },
)
_OWN_VARIABLES = [
    field_variable("POD_NAME", "metadata.name"),
    field_variable("POD_NAMESPACE", "metadata.namespace"),
    field_variable("POD_IP", "status.podIP"),
    # Without a divisor kube-apiserver stores "0", which Argo CD reports as drift.
    Variable("MEMORY_LIMIT", value_from={"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}}),
]


def find_sidecar(pod: PodSpec) -> Container | None:
    return next((container for container in pod.init_containers if container.name == layout.SIDECAR), None)


def sidecar_edits(
    server: AggregatedServer, handover: Handover, sending: Sending, choices: Choices, resources: Json
) -> list[Edit]:
    """Adds the sidecar as the last init container, so that it starts after whatever prepares its files."""
    escrow = [_ESCROW] if choices.escrow_key else []
    escrow_flag = {"audit-escrow-key-file": f"{_ESCROW.path}/key.pem"} if escrow else {}
    volumes = [*_volumes(server), *escrow, *sending.volumes]
    mounts = [Mount(volume.name, volume.path, read_only=not volume.writable) for volume in volumes]
    mounts += [msgspec.structs.replace(mount, read_only=True) for mount in handover.mounts]
    variables = {variable.name: variable for variable in [*handover.env, *_OWN_VARIABLES, *sending.env]}
    container = {
        "name": layout.SIDECAR,
        "image": choices.image,
        "restartPolicy": "Always",
        "args": ["serve", *words(_settings(server, handover) | escrow_flag | sending.settings)],
        # Any of these sources may say where kube-apiserver is.
        **({"envFrom": server.container.env_from} if server.container.env_from else {}),
        "env": list(variables.values()),
        "ports": [{"name": layout.ADMIN_PORT_NAME, "containerPort": handover.admin_port}],
        **probes.of_sidecar(handover.admin_port),
        "lifecycle": {
            "preStop": {"exec": {"command": ["audit-sidecar", "drain", f"--pki-dir={layout.PKI_DIR}"]}}
        },
        "resources": resources,
        "securityContext": _security_context(None if choices.openshift else handover.user),
        # The end of a log that holds events must not be copied into the Pod's status.
        "terminationMessagePolicy": "File" if choices.destination == "stdout" else "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    return [
        _safe_to_evict(server, volumes),
        *([Put(("metadata", "annotations", _ESCROW_KEY), choices.escrow_key)] if escrow else []),
        Merge(("spec", "initContainers"), [msgspec.to_builtins(container)]),
        Merge(("spec", "volumes"), [{"name": volume.name, **volume.source} for volume in volumes]),
    ]


def preconditions(server: AggregatedServer) -> list[Precondition]:
    volumes, limits = (
        ("spec", "volumes", EACH, "name"),
        (*ALL_CONTAINERS, "resources", "limits", "ephemeral-storage"),
    )
    return [
        lacks("the pod has the sidecar already", (*ALL_CONTAINERS, "name"), layout.SIDECAR),
        lacks("the pod has the sidecar's volumes", volumes, f"{layout.SIDECAR}-.*"),
        Matches("its ephemeral-storage limits have changed", limits, expected=sizing.limits_disk(server.pod)),
    ]


def _safe_to_evict(server: AggregatedServer, volumes: list[SidecarVolume]) -> Edit:
    """Lets the cluster autoscaler evict the pod in spite of our emptyDirs, but not of the server's own."""
    own = server.pod_metadata.annotations.get(_SAFE_TO_EVICT, "").split(",")
    # kustomize/webhook may add its spool later.
    names = dict.fromkeys([*own, *(each.name for each in volumes if each.writable), "audit-sidecar-spool"])
    return (Put if any(own) else Default)(
        ("metadata", "annotations", _SAFE_TO_EVICT), ",".join(filter(None, names))
    )


def _settings(server: AggregatedServer, handover: Handover) -> dict[str, str]:
    return {
        "secure-port": str(handover.public_port),
        "admin-port": str(handover.admin_port),
        "backend-url": f"https://127.0.0.1:{handover.inner_port}",
        "pki-dir": layout.PKI_DIR,
        "backend-pki-dir": layout.BACKEND_DIR,
        **handover.settings,
        "memory-limit": "$(MEMORY_LIMIT)",
        **{f"audit-{c}-file": f"{layout.CONFIG_DIR}/{c}/{c}.yaml" for c in layout.CONFIGS},
        "tolerate-invalid-config": "true",
        "audit-key-file": _KEY_DIR,
        "audit-log-path": f"{layout.LOG_DIR}/audit.log",
        "audit-log-maxsize": str(layout.LOG_FILE_MIB),
        "audit-log-maxbackup": str(layout.LOG_BACKUPS),
        "shutdown-timeout": sizing.shutdown_timeout(server.pod, server.workload.waits_for_old_pod),
    }


def _volumes(server: AggregatedServer) -> list[SidecarVolume]:
    def in_memory(size: str) -> Json:
        return {"emptyDir": {"medium": "Memory", "sizeLimit": size}}

    key = {"secret": {"secretName": layout.KEY_SECRET, "optional": True, "defaultMode": 0o440}}
    return [
        SidecarVolume(layout.PKI_VOLUME, layout.PKI_DIR, in_memory("16Mi")),
        SidecarVolume(layout.BACKEND_VOLUME, layout.BACKEND_DIR, in_memory("1Mi")),
        SidecarVolume(
            layout.LOG_VOLUME, layout.LOG_DIR, {"emptyDir": {"sizeLimit": f"{layout.LOG_VOLUME_MIB}Mi"}}
        ),
        # Whole folders, because the kubelet never updates a subPath. Optional, because a deleted ConfigMap
        # must not keep the API from starting.
        *(
            SidecarVolume(
                f"{layout.SIDECAR}-{config}",
                f"{layout.CONFIG_DIR}/{config}",
                {"configMap": {"name": layout.config_map_name(server.name, config), "optional": True}},
            )
            for config in layout.CONFIGS
        ),
        SidecarVolume(layout.KEY_SECRET, _KEY_DIR, key),
    ]


def _security_context(user: int | None) -> Json:
    return {
        "runAsNonRoot": True,
        # OpenShift gives each namespace its own range of IDs, and refuses any other.
        **({} if user is None else {"runAsUser": user, "runAsGroup": layout.USER}),
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
