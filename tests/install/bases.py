"""Manifests of aggregated servers, and building them with kustomize."""

import base64
import contextlib
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from sidecar.cli import main as cli
from sidecar.gocompat import yamljson
from sidecar.gocompat.flags import quantity
from tests.rig.programs import program, upstream

ROOT = Path(__file__).resolve().parents[2]
COMPONENTS = ROOT / "kustomize"
EXAMPLES = ROOT / "manifests" / "examples"
POD_IP = "10.244.0.2"
BUILDERS = {"kustomize": ["kustomize", "build"], "kubectl": ["kubectl", "kustomize"]}


def server(name="shop", *, namespace="shop", api="v1.shop.example", target=8443, pod=(), **container):
    """A Deployment with its Service and APIService. Further keywords are fields of the container."""
    labels = {"app": name}
    version, _, group = api.partition(".")
    defaults = {"name": name, "image": name} | (
        {} if "command" in container else {"args": ["--secure-port=8443"]}
    )
    template = {"metadata": {"labels": labels}, "spec": {"containers": [defaults | container], **dict(pod)}}
    return [
        resource(
            "apps/v1",
            "Deployment",
            name,
            namespace,
            spec={"selector": {"matchLabels": labels}, "template": template},
        ),
        resource(
            "v1",
            "Service",
            name,
            namespace,
            spec={"selector": labels, "ports": [{"port": 443, "targetPort": target}]},
        ),
        resource(
            "apiregistration.k8s.io/v1",
            "APIService",
            api,
            spec={
                "group": group,
                "version": version,
                "groupPriorityMinimum": 1000,
                "versionPriority": 15,
                "insecureSkipTLSVerify": True,
                "service": {"name": name, "namespace": namespace},
            },
        ),
    ]


def resource(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def delegation(namespace, account="default"):
    """The two bindings that every aggregated server has."""
    rbac = "rbac.authorization.k8s.io"

    def binding(kind, role, where):
        subjects = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
        reference = {"apiGroup": rbac, "kind": kind, "name": role}
        return resource(
            f"{rbac}/v1",
            f"{kind}Binding",
            f"{namespace}-delegates",
            where,
            roleRef=reference,
            subjects=subjects,
        )

    return [
        resource("v1", "ServiceAccount", account, namespace),
        binding("Role", "extension-apiserver-authentication-reader", "kube-system"),
        binding("ClusterRole", "system:auth-delegator", None),
    ]


def secret_at(path, name="certs", **source):
    """Keywords for `server` that mount a Secret."""
    volume = {"name": name, "secret": {"secretName": name, **source}}
    return {"volumeMounts": [{"name": name, "mountPath": path}], "pod": {"volumes": [volume]}}


def metrics_server():
    probe = {"httpGet": {"scheme": "HTTPS", "port": "https", "path": "/readyz"}}
    return server(
        "metrics-server",
        namespace="kube-system",
        api="v1beta1.metrics.k8s.io",
        target="https",
        args=["--cert-dir=/tmp", "--kubelet-insecure-tls", "--secure-port=10250", "--v", "2"],
        ports=[{"name": "https", "containerPort": 10250}],
        readinessProbe=probe,
    )


def wardle():
    objects = server(
        "wardle-server",
        namespace="wardle",
        api="v1alpha1.wardle.example.com",
        target=443,
        args=["--etcd-servers=http://127.0.0.1:2379"],
    )
    pod_of(objects)["containers"].append({"name": "etcd", "image": "etcd"})
    return [resource("v1", "Namespace", "wardle"), *delegation("wardle"), *objects]


OWN = {"metrics-server": metrics_server, "wardle": wardle}


def upstream_base(name):
    if name == "metrics-server":
        return load(kustomize(upstream("metrics-server/base")).stdout)
    return [found for path in sorted(upstream(name).iterdir()) for found in load(path.read_text())]


def load(text):
    return [document for document in yamljson.load_all(text.encode()) if document]


def save(path, objects):
    path.write_text("\n---\n".join(json.dumps(each, ensure_ascii=False) for each in objects) + "\n")
    return path


def one(objects, kind):
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def pod_of(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]


def sidecar_of(objects):
    return named(pod_of(objects)["initContainers"], "audit-sidecar")


def named(items, name):
    [found] = [item for item in items if item["name"] == name]
    return found


def flags_of(container):
    """The last value of each flag written as --name=value."""
    return dict(word[2:].split("=", 1) for word in container["args"] if word[:2] == "--" and "=" in word)


def overlay(directory, objects, *flags):
    """Runs the command and returns its exit status. The component is `directory / "component"`."""
    return cli.main(
        ["overlay", *flags, str(save(directory / "input.yaml", objects)), f"-o{directory}/component"]
    )


def kustomize(directory, builder="kustomize"):
    name, verb = BUILDERS[builder]
    return subprocess.run([program(name), verb, directory], capture_output=True, text=True, timeout=120)


def try_build(directory, objects, *components, builder="kustomize", **fields):
    """Lays `components` over `objects`, as an operator's kustomization does, which also has `fields`."""
    directory = directory / "site"
    directory.mkdir(exist_ok=True)
    save(directory / "base.yaml", objects)
    relative = [os.path.relpath(component, directory) for component in components]
    save(directory / "kustomization.yaml", [{"resources": ["base.yaml"], "components": relative, **fields}])
    return kustomize(directory, builder)


def build(directory, objects, *components, **options):
    result = try_build(directory, objects, *components, **options)
    assert result.returncode == 0, result.stderr
    return load(result.stdout)


def cert_manager_example(directory, ca_pem):
    """Both components of the example, with the CA saved as its comment says."""
    copied = shutil.copytree(EXAMPLES / "cert-manager", directory / "cert-manager-example")
    (copied / "verify" / "ca-bundle").write_bytes(base64.b64encode(ca_pem))
    return [copied, copied / "verify"]


def variables_of(pod, container, namespace="default"):
    """The values that the kubelet would give a container's env. `pod` has metadata and a spec."""
    annotations = pod["metadata"].get("annotations", {})
    fields = {f"metadata.annotations['{name}']": value for name, value in annotations.items()}
    fields |= {"metadata.name": "pod", "metadata.namespace": namespace, "status.podIP": POD_IP}

    def value(source):
        if "fieldRef" in source:
            return fields[source["fieldRef"]["fieldPath"]]
        kind, name = source["resourceFieldRef"]["resource"].split(".")
        return str(quantity(container["resources"][kind][name]))

    return {
        v["name"]: value(v["valueFrom"]) if "valueFrom" in v else v["value"] for v in container.get("env", [])
    }


def expanded(words, variables):
    return [re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), word) for word in words]


def serve_args(objects):
    """The sidecar's flags, as `serve` reads them."""
    sidecar = sidecar_of(objects)
    variables = variables_of(one(objects, "Deployment")["spec"]["template"], sidecar)
    return cli.build_parser("serve").parse_args(expanded(sidecar["args"], variables))


def render(directory, objects, *flags):
    """What `overlay --format=manifests` makes of `objects`."""
    source = str(save(directory / "input.yaml", objects))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert cli.main(["overlay", "--format=manifests", *flags, source]) == 0
    return load(output.getvalue())


def install(directory, objects, *flags):
    """`objects` with the component that `overlay` writes for them."""
    assert overlay(directory, objects, *flags) == 0
    return build(directory, objects, directory / "component")
