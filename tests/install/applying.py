"""Applying built manifests to the shared control plane, and asking `check` about them."""

import contextlib
import copy
import io
import json

from sidecar.cli import main as cli
from tests.install.bases import one, overlay, resource
from tests.rig.waiting import free_port, wait_until


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": objects}


def route(objects, port):
    """The Service and APIService, leading to a loopback port, as this cluster has no Service network."""
    service, api_service = copy.deepcopy(_routing(objects))
    service["spec"] |= {"type": "ExternalName", "externalName": "localhost"}
    service["spec"]["ports"][0]["port"] = api_service["spec"]["service"]["port"] = port
    return [service, api_service]


@contextlib.contextmanager
def applied(front, objects):
    """The API leads nowhere. Namespaces stay, since no controller would empty them."""
    spec = one(objects, "APIService")["spec"]
    others = [each for each in objects if each not in _routing(objects)]
    try:
        front.apply(*others, *route(objects, free_port()))
        yield
    finally:
        doomed = [each for each in objects if each["kind"] != "Namespace"]
        front.kubectl("delete", "--wait=false", "--ignore-not-found", "-f-", stdin=as_list(doomed))
        wait_until(lambda: front.request("GET", _path(spec)).status == 404, "the route's end")


def report_pod(front, namespace, template, name="pod", **sidecar_status):
    """Creates a Pod with the status that its kubelet would report. The caller deletes it."""
    path = f"/api/v1/namespaces/{namespace}/pods"
    reply = front.request("POST", path, template | {"metadata": template["metadata"] | {"name": name}})
    assert reply.status == 201, reply.body
    pod = reply.json()
    if pod["spec"].get("initContainers"):
        status = {"name": "audit-sidecar", "ready": True, "restartCount": 0} | sidecar_status
        pod["status"] |= {"phase": "Running", "initContainerStatuses": [status]}
        assert front.request("PUT", f"{path}/{name}/status", pod).status == 200
    return f"{path}/{name}"


def check(front, *args, user="admin"):
    """The exit status, and the lines as (verdict, topic, text)."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = cli.main(["check", f"--kubeconfig={front.kubeconfig(user)}", *args])
    return status, [tuple(line.split(maxsplit=2)) for line in output.getvalue().splitlines()]


def _routing(objects):
    api_service = one(objects, "APIService")
    name = api_service["spec"]["service"]["name"]
    return [one([each for each in objects if each["metadata"]["name"] == name], "Service"), api_service]


def _path(spec):
    return f"/apis/{spec['group']}/{spec['version']}"


FORM = ["--format=admission-policy", "--kubernetes-version=v1.34.3", "--image=auditor:1"]


def moved(objects, namespace):
    return json.loads(json.dumps(objects).replace('"namespace": "shop"', f'"namespace": "{namespace}"'))


def admitted(cluster, objects):
    """The pod that kube-apiserver makes of the Deployment's template."""
    deployment = one(objects, "Deployment")
    template = deployment["spec"]["template"]
    pod = template | {"metadata": template["metadata"] | {"name": "pod"}}
    reply = cluster.request(
        "POST", f"/api/v1/namespaces/{deployment['metadata']['namespace']}/pods?dryRun=All", pod
    )
    assert reply.status == 201, reply.body
    return reply.json()


def has_sidecar(pod):
    return "audit-sidecar" in [container["name"] for container in pod["spec"].get("initContainers", [])]


def prepare(cluster, *namespaces, account="default"):
    accounts = [resource("v1", "ServiceAccount", account, name) for name in namespaces]
    cluster.apply(*(resource("v1", "Namespace", name) for name in namespaces), *accounts)


@contextlib.contextmanager
def policy_for(cluster, directory, objects, pods_of=None):
    assert overlay(directory, objects, *FORM) == 0
    cluster.kubectl("apply", "-k", directory / "component")
    try:
        wait_until(lambda: has_sidecar(admitted(cluster, pods_of or objects)), "the policy to take effect")
        yield
    finally:
        cluster.kubectl("delete", "-k", directory / "component")
