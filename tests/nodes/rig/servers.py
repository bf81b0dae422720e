"""The aggregated servers that run on the nodes: their images and their manifests."""

import json
import os
import uuid
from importlib.metadata import version
from pathlib import Path

from tests.install import bases
from tests.install.bases import ROOT, pod_of, resource
from tests.nodes.rig.images import PAUSE, SIDECAR, Images, install_package
from tests.rig.aggregated import FLUNDER_CRD
from tests.rig.control_plane import grant
from tests.rig.pki import Authority
from tests.rig.programs import hand_built, program

VERSION = version("audit-sidecar")
API = "v1alpha1.wardle.example.com"
NAMESPACE = "wardle"
# The value of a header by which the stand-in's responses tell that its pod has no sidecar.
WITHOUT_SIDECAR = "max-age=0"

# kube-apiserver as an aggregated server. It has no flags for delegated authentication, so it is not sealed.
_STAND_IN = f"""#!/bin/sh
for word; do shift; case $word in --authentication-*) ;; *) set -- "$@" "$word" ;; esac; done
[ -d /run/audit-sidecar ] || set -- "$@" --strict-transport-security-directives={WITHOUT_SIDECAR}
exec kube-apiserver --secure-port=443 --cert-dir=/tmp --endpoint-reconciler-type=none \
  --advertise-address=192.0.2.1 --service-cluster-ip-range=192.0.2.0/24 --authorization-mode=RBAC \
  --service-account-issuer=stand-in --service-account-key-file=/etc/stand-in/key \
  --service-account-signing-key-file=/etc/stand-in/key --requestheader-client-ca-file=/etc/stand-in/ca.crt \
  --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
  --requestheader-extra-headers-prefix=X-Remote-Extra- --disable-admission-plugins=NamespaceLifecycle \
  --watch-cache=false "$@"
"""
# Stands in for Fluent Bit. It reads the log only as it stops, so it gets all of it only by stopping last.
_SHIPPER = """#!/bin/sh
trap 'cat $(sed -n "s/^ *path *//p" ${1#--config=}); exit' TERM; sleep infinity & wait
"""


def all_images(directory, releases=()):
    """`releases` maps the version of an earlier sidecar to its package.

    The current one is the image as it was built if SIDECAR_BUILD=compiled, and otherwise this checkout.
    """
    images = Images(directory / "images")
    images.add(PAUSE, Entrypoint=["sleep", "infinity"], Cmd=[])
    if os.environ.get("SIDECAR_BUILD") == "compiled":
        images.add(f"{SIDECAR}:{VERSION}")
    else:
        images.add_interpreted(f"{SIDECAR}:{VERSION}", install_package(ROOT, directory / "package"))
    for release, package in dict(releases).items():
        images.add_interpreted(f"{SIDECAR}:{release}", package)

    files = {"/usr/local/bin/kube-apiserver": Path(program("kube-apiserver")), "/start": _STAND_IN}
    images.add("localhost/stand-in:1", files, Entrypoint=["/start"], Cmd=[], User="0")
    images.add("localhost/shipper:1", {"/start": _SHIPPER}, Entrypoint=["/start"], Cmd=[])
    images.add_program("localhost/kube-scheduler:1", program("kube-scheduler"))
    if wardle := os.environ.get("WARDLE_BINARY"):
        # A wardle newer than the cluster would refuse writes while it waits for this API.
        images.add_program(
            "localhost/wardle:1", wardle, "--disable-admission-plugins=MutatingAdmissionPolicy"
        )
    if metrics_server := os.environ.get("METRICS_SERVER_BINARY"):
        images.add_program("localhost/metrics-server:1", metrics_server)
    return images


def stand_in(cluster):
    """A kube-apiserver that serves Flunders from a CRD, in manifests that kustomize/wardle fits."""
    control_plane = cluster.directory / "control-plane"
    key = Authority(cluster.directory / "pki").issue("stand-in").key_file
    files = {"ca.crt": (control_plane / "front-proxy-ca.crt").read_text(), "key": key.read_text()}
    objects = bases.server(
        "wardle-server",
        namespace=NAMESPACE,
        api=API,
        target=443,
        image="localhost/stand-in:1",
        args=_storage_flags(cluster),
        volumeMounts=[{"name": "trust", "mountPath": "/etc/stand-in"}],
        pod={
            "volumes": [{"name": "trust", "configMap": {"name": "trust"}}],
            "serviceAccountName": "apiserver",
        },
    )
    _store_flunders_definition(cluster, flags=pod_of(objects)["containers"][0]["args"])
    return [
        resource("v1", "Namespace", NAMESPACE),
        resource("v1", "ConfigMap", "trust", NAMESPACE, data=files),
        *bases.delegation(NAMESPACE, "apiserver"),
        *_rolling_smoothly(objects),
    ]


def wardle(cluster):
    """kubernetes/sample-apiserver on its own manifests, with etcd outside the pod so that it can roll."""
    hand_built("WARDLE_BINARY")
    objects = bases.upstream_base("wardle")
    server = {"name": "wardle-server", "image": "localhost/wardle:1", "args": _storage_flags(cluster)}
    pod_of(objects)["containers"] = [server]
    return _rolling_smoothly(objects)


def metrics_server():
    hand_built("METRICS_SERVER_BINARY")
    objects = bases.upstream_base("metrics-server")
    pod_of(objects)["containers"][0]["image"] = "localhost/metrics-server:1"
    return objects


def _storage_flags(cluster):
    etcd = (cluster.directory / "control-plane" / "etcd-url").read_text()
    return [f"--etcd-servers={etcd}", f"--etcd-prefix=/{uuid.uuid4()}"]


def _rolling_smoothly(objects):
    """What any server needs to roll without failing requests, with or without the sidecar."""
    probe = {"httpGet": {"path": "/readyz", "port": 443, "scheme": "HTTPS"}, "timeoutSeconds": 5}
    pod_of(objects)["containers"][0] |= {
        "readinessProbe": probe | {"periodSeconds": 1, "failureThreshold": 10},
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
    }
    # Open watches would hold a server without the sidecar for all of the default 30 s.
    pod_of(objects)["terminationGracePeriodSeconds"] = 6
    return objects


def _store_flunders_definition(cluster, flags):
    """Straight into etcd, since the server's API is not reachable until it serves Flunders."""
    settings = bases.flags_of({"args": flags})
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    role, binding = grant("everyone", {"kind": "Group", "name": "system:authenticated"}, everything)
    folders = {
        "apiextensions.k8s.io/customresourcedefinitions": FLUNDER_CRD,
        "clusterroles": role,
        "clusterrolebindings": binding,
    }
    for folder, stored in folders.items():
        metadata = stored["metadata"] | {
            "uid": str(uuid.uuid4()),
            "creationTimestamp": "2025-01-01T00:00:00Z",
        }
        key = f"{settings['etcd-prefix']}/{folder}/{metadata['name']}"
        put = ["etcdctl", f"--endpoints={settings['etcd-servers']}", "put", key]
        cluster.run(*put, stdin=json.dumps(stored | {"metadata": metadata}))
