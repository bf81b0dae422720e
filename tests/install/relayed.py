"""Servers without trust flags, cut down to what `overlay` reads, with the values that their projects ship."""

import json

from tests.install.bases import one, pod_of, resource, secret_at, server

ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


def ports(**numbers):
    return [{"name": name, "containerPort": number} for name, number in numbers.items()]


def readiness(path, port):
    return {"httpGet": {"path": path, "port": port, "scheme": "HTTPS"}}


def configured(objects, path, text):
    key, pod, metadata = path.rpartition("/")[2], pod_of(objects), one(objects, "Deployment")["metadata"]
    pod["volumes"].append({"name": "config", "configMap": {"name": "config"}})
    pod["containers"][0]["volumeMounts"].append({"name": "config", "mountPath": path, "subPath": key})
    return [resource("v1", "ConfigMap", "config", metadata["namespace"], data={key: text}), *objects]


def tap():
    objects = server(
        "tap",
        api="v1alpha1.tap.linkerd.io",
        image="tap:edge-25.4.1",
        target="apiserver",
        args=["api", "-log-level=info"],
        ports=ports(apiserver=8089, admin=9998),
        **secret_at("/var/run/linkerd/tls"),
    )
    pod = pod_of(objects)
    pod["automountServiceAccountToken"] = False
    token = {"serviceAccountToken": {"path": "token"}}
    pod["volumes"].append({"name": "account", "projected": {"sources": [token]}})
    pod["containers"][0]["volumeMounts"].append({"name": "account", "mountPath": ACCOUNT_DIR})
    return objects


def kubescape(folder="/etc/storage-ca-certificates"):
    objects = server(
        "storage",
        api="v1beta1.spdx.softwarecomposition.kubescape.io",
        image="storage:v0.0.290",
        **secret_at(folder),
    )
    del pod_of(objects)["containers"][0]["args"]
    config = {"serverBindPort": "8443", "tlsClientCaFile": f"{ACCOUNT_DIR}/ca.crt", "cleanupInterval": "6h"}
    return configured(objects, "/etc/config/config.json", json.dumps(config))


def kueue(config="kind: Configuration\nhealth: {healthProbeBindAddress: ':8081'}\n", release="v0.18.0"):
    objects = server(
        "kueue",
        api="v1beta2.visibility.kueue.x-k8s.io",
        image=f"kueue:{release}",
        target=8082,
        command=["/manager"],
        ports=ports(visibility=8082, webhook=9443),
        volumeMounts=[{"name": "visibility", "mountPath": "/visibility"}],
        pod={"volumes": [{"name": "visibility", "emptyDir": {}}], "securityContext": {"runAsNonRoot": True}},
    )
    return configured(objects, "/controller_manager_config.yaml", config)


def kubevirt():
    return server(
        "virt-api",
        api="v1.subresources.kubevirt.io",
        image="virt-api:v1.5.0",
        command=["virt-api"],
        args=["--port", "8443", "--console-server-port", "8186", "--subresources-only"],
        ports=ports(api=8443, metrics=8443),
        readinessProbe=readiness("/apis/subresources.kubevirt.io/v1/healthz", 8443),
        **secret_at("/etc/virt-api/certificates"),
    )


def cdi(target=8443):
    return server(
        "cdi-apiserver",
        api="v1beta1.upload.cdi.kubevirt.io",
        target=target,
        image="cdi-apiserver:v1.62.0",
        args=["-v=1"],
        ports=ports(cdi=8443),
        readinessProbe=readiness("/healthz", 8443),
        **secret_at("/var/run/certs/cdi-apiserver-server-cert"),
    )


def antrea(config='apiPort: 10349\nkubeAPIServerOverride: ""\n'):
    objects = server(
        "antrea-controller",
        api="v1beta2.controlplane.antrea.io",
        image="antrea-controller:v2.4.0",
        target="api",
        command=["antrea-controller"],
        ports=ports(api=10349),
        readinessProbe=readiness("/readyz", "api"),
        **secret_at("/var/run/antrea/antrea-controller-tls", optional=True),
    )
    pod_of(objects)["hostNetwork"] = True
    return configured(objects, "/etc/antrea/antrea-controller.conf", config)


def pinniped():
    objects = server(
        "pinniped-concierge",
        api="v1alpha1.login.concierge.pinniped.dev",
        target=10250,
        command=["pinniped-concierge", "--config=/etc/config/pinniped.yaml"],
        image="pinniped-server:v0.47.0@sha256:" + "0" * 64,
        readinessProbe=readiness("/healthz", 10250),
        volumeMounts=[],
        pod={"volumes": []},
    )
    return configured(objects, "/etc/config/pinniped.yaml", "apiGroupSuffix: pinniped.dev\n")


def unknown(**container):
    return server(**{"command": ["shop"], "ports": ports(https=8443), **secret_at("/tls")} | container)


SERVERS = {each.__name__: each for each in (tap, kubescape, kueue, kubevirt, cdi, antrea, pinniped, unknown)}
