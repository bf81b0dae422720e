"""Servers of many shapes that `overlay` accepts, for the tests of every form."""

import json
import re

from tests.install.bases import one, pod_of, resource, secret_at, server

CERTIFICATE = ["--tls-cert-file=/certs/tls.crt", "--tls-private-key-file=/certs/tls.key"]
POD_IP = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
TOKEN_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


def network_policy(name="closed", **spec):
    spec = {"podSelector": {}, **spec}
    return resource("networking.k8s.io/v1", "NetworkPolicy", name, "shop", spec=spec)


def with_pod_metadata(objects, **fields):
    metadata = one(objects, "Deployment")["spec"]["template"]["metadata"]
    metadata.update({name: metadata.get(name, {}) | value for name, value in fields.items()})
    return objects


def _among_others():
    objects = server(
        pod={"initContainers": [{"name": "first", "image": "a"}, {"name": "second", "image": "b"}]}
    )
    pod_of(objects)["containers"][:0] = [{"name": "etcd", "image": "etcd"}]
    return objects


def _hand_mounted_token():
    fields = secret_at(TOKEN_DIR, "token")
    fields["pod"]["automountServiceAccountToken"] = False
    return server(env=[{"name": "KUBERNETES_SERVICE_HOST", "value": "api.internal"}], **fields)


SHAPES = {
    "plain": server(),
    "flags in command": server(command=["/adapter", "--secure-port", "8443"]),
    "empty args": server(command=["/adapter", "--secure-port=8443"], args=[]),
    "among other containers": _among_others(),
    "only certificate flags": server(args=CERTIFICATE, **secret_at("/certs", defaultMode=0o400)),
    "a client CA": server(
        args=["--secure-port=8443", "--cert-dir=/certs", "--client-ca-file=/certs/ca.crt", *CERTIFICATE],
        ports=[{"containerPort": 8443}, {"containerPort": 8080}],
        **secret_at("/certs"),
    ),
    "a certificate in the default folder": server(**secret_at("/code/apiserver.local.config/certificates")),
    "punctuation in a flag": server(
        args=["--secure-port=8443", "--requestheader-allowed-names=a.b [c]: 'd' \"e\" \\ #é"]
    ),
    "other header names": server(
        args=[
            "--requestheader-group-headers",
            "X-Team",
            "--secure-port=8443",
            "--requestheader-username-headers=Who",
        ]
    ),
    "the pod's address": server(args=["--secure-port=8443", "--bind-address=$(POD_IP)"], env=[POD_IP]),
    "a low port": server(args=["--secure-port=443"], target=443),
    "the node's network": server(pod={"hostNetwork": True}),
    "a group and a long grace period": server(
        pod={"securityContext": {"fsGroup": 2000}, "terminationGracePeriodSeconds": 300}
    ),
    "a limit on disk": server(resources={"limits": {"cpu": "1", "ephemeral-storage": "50Mi"}}),
    "guaranteed": server(resources={"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1000m"}}),
    "tcp probes": server(
        ports=[{"name": "https", "containerPort": 8443}],
        livenessProbe={"tcpSocket": {"port": "https"}},
        readinessProbe={"tcpSocket": {"port": 8443}, "timeoutSeconds": 9},
    ),
    "envFrom": server(envFrom=[{"secretRef": {"name": "database"}}, {"configMapRef": {"name": "endpoint"}}]),
    "a TLS variable": server(env=[{"name": "TLS_MIN_VERSION", "value": "1.3"}]),
    "a hand-mounted token": _hand_mounted_token(),
    "no token": server(pod={"automountServiceAccountToken": False}),
    "a native Istio proxy": with_pod_metadata(
        server(),
        labels={"sidecar.istio.io/inject": "true"},
        annotations={"sidecar.istio.io/nativeSidecar": "true"},
    ),
    "a NetworkPolicy": [
        *server(),
        network_policy(ingress=[{"ports": [{"port": 8443}]}], egress=[{"ports": [{"port": 6443}]}]),
    ],
}


def comparable(template):
    """A pod without the orders that mean nothing, and without the name that kube-apiserver makes up."""
    text = re.sub(r"kube-api-access-\w+", "kube-api-access", json.dumps(template))
    pod = json.loads(text)
    spec = pod["spec"]
    pod["metadata"].get("annotations", {}).pop("audit-sidecar/admission-revision", None)
    spec.get("imagePullSecrets", []).sort(key=lambda secret: secret["name"])
    spec["volumes"].sort(key=lambda volume: volume["name"])
    for container in [*spec["initContainers"], *spec["containers"]]:
        container.get("volumeMounts", []).sort(key=lambda mount: mount["mountPath"])
    return {key: pod["metadata"].get(key) for key in ("labels", "annotations")}, spec


def change_server(**fields):
    return lambda objects: pod_of(objects)["containers"][0].update(fields)


def add_args(*words):
    return lambda objects: pod_of(objects)["containers"][0]["args"].extend(words)


def change_pod(**fields):
    return lambda objects: pod_of(objects).update(fields)


def mount_secret(path):
    def mount(objects):
        pod_of(objects)["volumes"] = [{"name": "new", "secret": {"secretName": "new"}}]
        pod_of(objects)["containers"][0]["volumeMounts"] = [{"name": "new", "mountPath": path}]

    return mount
