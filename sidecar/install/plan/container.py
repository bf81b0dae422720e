"""The sidecar's container, its volumes, and what it needs of the pod."""

import msgspec

from sidecar.install import layout
from sidecar.install.command_line import words
from sidecar.install.model import Json, Variable
from sidecar.install.plan import sizing
from sidecar.install.plan.destination import field_variable, send_events
from sidecar.install.plan.edits import AtLeast, Default, Merge, Put
from sidecar.install.plan.plan import Plan
from sidecar.install.plan.preconditions import ALL_CONTAINERS, EACH, Matches, Precondition, lacks
from sidecar.install.server import AggregatedServer

_KEY_DIR = f"{layout.CONFIG_DIR}/key"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
# The key is part of the pod, so that whoever may edit a ConfigMap cannot put their own in its place.
_ESCROW_KEY = "audit-sidecar/escrow-key"
_OWN_VARIABLES = [
    field_variable("POD_NAME", "metadata.name"),
    field_variable("POD_NAMESPACE", "metadata.namespace"),
    field_variable("POD_IP", "status.podIP"),
    # Without a divisor kube-apiserver stores "0", which Argo CD reports as drift.
    Variable("MEMORY_LIMIT", value_from={"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}}),
]


def add_sidecar(plan: Plan) -> None:
    """As the last init container, so that it starts after whatever prepares its files."""
    for name, value in {layout.LABEL: "true", **layout.server_label(plan.server.name)}.items():
        plan.edits.append(Put(("metadata", "labels", name), value))
    plan.settings = _settings(plan)
    plan.env += _OWN_VARIABLES
    _add_volumes(plan)
    send_events(plan)
    _prepare_pod(plan)
    plan.edits.append(Merge(("spec", "initContainers"), [msgspec.to_builtins(_container(plan))]))
    volumes = [{"name": mount.name, **source} for mount, source in plan.volumes]
    plan.edits.append(Merge(("spec", "volumes"), volumes))


def _container(plan: Plan) -> Json:
    server, choices = plan.server, plan.choices
    shared = [msgspec.structs.replace(mount, read_only=True) for mount in plan.mounts]
    return {
        "name": layout.SIDECAR,
        "image": choices.image,
        "restartPolicy": "Always",
        "args": ["serve", *words(plan.settings)],
        # Any of these sources may say where kube-apiserver is.
        **({"envFrom": server.container.env_from} if server.container.env_from else {}),
        "env": list({variable.name: variable for variable in plan.env}.values()),
        "ports": [{"name": layout.ADMIN_PORT_NAME, "containerPort": plan.admin_port}],
        **_probes(plan.admin_port),
        "lifecycle": {
            "preStop": {"exec": {"command": ["audit-sidecar", "drain", f"--pki-dir={layout.PKI_DIR}"]}}
        },
        "resources": plan.sizes[sizing.is_guaranteed(server.pod.all_containers)],
        "securityContext": {
            "runAsNonRoot": True,
            # OpenShift gives each namespace its own range of IDs, and refuses any other.
            **({} if choices.openshift else {"runAsUser": plan.user, "runAsGroup": layout.USER}),
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        # The end of a log that holds events must not be copied into the Pod's status.
        "terminationMessagePolicy": "File" if choices.destination == "stdout" else "FallbackToLogsOnError",
        "volumeMounts": [*(mount for mount, _ in plan.volumes), *shared],
    }


def _probes(admin_port: int) -> Json:
    def admin(path: str) -> Json:
        return {"httpGet": {"path": path, "port": layout.ADMIN_PORT_NAME}}

    ready = {"exec": {"command": ["audit-sidecar", "ready", f"--admin-port={admin_port}"]}}
    return {
        "startupProbe": ready | {"timeoutSeconds": 30, "periodSeconds": 1, "failureThreshold": 5},
        # The spool outlives a restart, so the API need not stay down while the sidecar tries to empty it.
        "livenessProbe": admin("/livez")
        | {"timeoutSeconds": layout.PROBE_SECONDS, "terminationGracePeriodSeconds": 5},
        # Often, because after a restart of the sidecar the API is down until the next probe.
        "readinessProbe": admin("/readyz/server")
        | {"timeoutSeconds": 10, "periodSeconds": 1, "failureThreshold": 3},
    }


def preconditions(server: AggregatedServer) -> list[Precondition]:
    limits = (*ALL_CONTAINERS, "resources", "limits", "ephemeral-storage")
    return [
        lacks("the pod has the sidecar already", (*ALL_CONTAINERS, "name"), layout.SIDECAR),
        lacks("the pod has the sidecar's volumes", ("spec", "volumes", EACH, "name"), f"{layout.SIDECAR}-.*"),
        Matches("its ephemeral-storage limits have changed", limits, expected=sizing.limits_disk(server.pod)),
    ]


def _prepare_pod(plan: Plan) -> None:
    server, choices, add = plan.server, plan.choices, plan.edits.append
    add(AtLeast(("spec", "terminationGracePeriodSeconds"), sizing.grace_seconds(server.pod)))
    # Containers share files through this group. OpenShift assigns one itself.
    if not choices.openshift:
        add(Default(("spec", "securityContext", "fsGroup"), layout.USER))
    # Keeps the server up until the sidecar's own hook has sent the aggregator to another pod. Otherwise the
    # aggregator stays connected to a sidecar that can only answer 503. Kubernetes 1.29 has no such action.
    if choices.kubernetes_version >= (1, 30) and not server.workload.waits_for_old_pod:
        add(Default((*server.path, "lifecycle", "preStop"), {"sleep": {"seconds": layout.PAUSE_SECONDS}}))
    # Lets the cluster autoscaler evict the pod in spite of our emptyDirs, but not of the server's own.
    own = server.pod_metadata.annotations.get(_SAFE_TO_EVICT, "").split(",")
    ours = [mount.name for mount, source in plan.volumes if "emptyDir" in source]
    names = dict.fromkeys([*own, *ours, "audit-sidecar-spool"])  # kustomize/webhook may add its spool later
    kind = Put if any(own) else Default
    add(kind(("metadata", "annotations", _SAFE_TO_EVICT), ",".join(filter(None, names))))
    if choices.escrow_key:
        add(Put(("metadata", "annotations", _ESCROW_KEY), choices.escrow_key))


def _settings(plan: Plan) -> dict[str, str]:
    return {
        "secure-port": str(plan.public_port),
        "admin-port": str(plan.admin_port),
        "backend-url": f"https://127.0.0.1:{plan.inner_port}",
        "pki-dir": layout.PKI_DIR,
        "backend-pki-dir": layout.BACKEND_DIR,
        **plan.settings,
        "memory-limit": "$(MEMORY_LIMIT)",
        **{f"audit-{c}-file": f"{layout.CONFIG_DIR}/{c}/{c}.yaml" for c in layout.CONFIGS},
        "tolerate-invalid-config": "true",
        "audit-key-file": _KEY_DIR,
        "audit-log-path": f"{layout.LOG_DIR}/audit.log",
        "audit-log-maxsize": str(layout.LOG_FILE_MIB),
        "audit-log-maxbackup": str(layout.LOG_BACKUPS),
        "shutdown-timeout": sizing.shutdown_timeout(plan.server.pod, plan.server.workload.waits_for_old_pod),
    }


def _add_volumes(plan: Plan) -> None:
    add = plan.add_volume
    add(layout.PKI_VOLUME, layout.PKI_DIR, emptyDir={"medium": "Memory", "sizeLimit": "16Mi"})
    add(layout.BACKEND_VOLUME, layout.BACKEND_DIR, emptyDir={"medium": "Memory", "sizeLimit": "1Mi"})
    add(layout.LOG_VOLUME, layout.LOG_DIR, emptyDir={"sizeLimit": f"{layout.LOG_VOLUME_MIB}Mi"})
    # Whole folders, because the kubelet never updates a subPath. Optional, because a deleted ConfigMap
    # must not keep the API from starting.
    for config in layout.CONFIGS:
        source = {"name": layout.config_map_name(plan.server.name, config), "optional": True}
        add(f"{layout.SIDECAR}-{config}", f"{layout.CONFIG_DIR}/{config}", configMap=source)
    key = {"secretName": layout.KEY_SECRET, "optional": True, "defaultMode": 0o440}
    add(layout.KEY_SECRET, _KEY_DIR, secret=key)
    if plan.choices.escrow_key:
        item = {"path": "key.pem", "fieldRef": {"fieldPath": f"metadata.annotations['{_ESCROW_KEY}']"}}
        add("audit-sidecar-escrow", f"{layout.CONFIG_DIR}/escrow", downwardAPI={"items": [item]})
        plan.settings["audit-escrow-key-file"] = f"{layout.CONFIG_DIR}/escrow/key.pem"
