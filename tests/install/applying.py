"""Applying built manifests to the shared control plane, and asking `check` about them."""

import contextlib
import copy
import io

from sidecar.cli import main as cli
from tests.install.bases import one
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
