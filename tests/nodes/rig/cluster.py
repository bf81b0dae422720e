"""A running cluster, as its administrator sees it. setup.py makes one."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from tests.rig.client import Client, bearer
from tests.rig.control_plane import token
from tests.rig.waiting import wait_until

NODES = ["node1", "node2"]
API_PORT = 6443
# For whatever should take a few seconds. The machine may be busy.
DEADLINE = int(os.environ.get("NODES_DEADLINE_SECONDS", "240"))
_CLONE_NEWNET = 0x40000000


class Cluster:
    """All that it knows is in `directory`, so a second process can use a cluster that another keeps up."""

    port = API_PORT

    def __init__(self, directory):
        self.directory = directory
        pem = directory / "control-plane" / "front-proxy.pem"
        self.front_proxy = SimpleNamespace(cert_file=pem, key_file=pem)  # the aggregator's credential
        self.network = f"/proc/{self.pid('control-plane')}/ns/net"

    def pid(self, host):
        """The first process of `control-plane` or a node."""
        return int((self.directory / host / "pid").read_text())

    def command(self, *words, user="admin"):
        """Makes `words` run in the control plane's network, which reaches pods and Services too."""
        variables = {"KUBECONFIG": f"{user}.kubeconfig", "KUBECACHEDIR": "cache", "HELM_CACHE_HOME": "cache"}
        settings = [f"{name}={self.directory / path}" for name, path in variables.items()]
        return ["nsenter", f"--net={self.network}", "env", *settings, *map(str, words)]

    def run(self, *words, stdin="", check=True, user="admin", **options):
        """Returns the CompletedProcess, with text output."""
        command = self.command(*words, user=user)
        result = subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=2 * DEADLINE, **options
        )
        assert result.returncode == 0 or not check, f"{words}:\n{result.stdout}{result.stderr}"
        return result

    def kubectl(self, *words, **options):
        return self.run("kubectl", *words, **options).stdout

    def apply(self, *objects):
        self.kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def enter_network(self):
        """Moves the calling thread, whose sockets are then the control plane's."""
        with open(self.network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0

    def in_network(self, function, *args):
        with ThreadPoolExecutor(1, initializer=self.enter_network) as thread:
            return thread.submit(function, *args).result()

    def client(self, user="admin"):
        """For a thread that has entered the network."""
        return Client(API_PORT, headers=bearer(token(user)))

    def request(self, method, target, body=None, headers=(), user="admin"):
        with self.client(user) as client:
            return self.in_network(client.request, method, target, body, headers)

    def items(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return reply.json()["items"]

    def availability(self, group_version):
        """The APIService's Available condition."""
        group, version = group_version.split("/")
        path = f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}"
        return self.request("GET", path).json()["status"]["conditions"][0]

    def drain(self, node):
        """Returns once its pods have gone. It may then get new ones."""
        self.kubectl("drain", node, "--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={DEADLINE}s")
        self.kubectl("uncordon", node)

    def pods(self, namespace, selector=""):
        return self.items(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")

    def wait_for_pods(self, namespace, selector="", count=1):
        """Returns them once there are exactly `count`, each ready and none ending."""

        def settled():
            pods = self.pods(namespace, selector)
            return len(pods) == count and all(map(is_ready, pods)) and [pods]

        return wait_until(settled, f"{count} ready pods {selector} in {namespace}", DEADLINE)[0]

    def volume(self, name):
        """The files of a PersistentVolume."""
        return Path(f"/proc/{self.pid('control-plane')}/root{self.directory}/control-plane/{name}")

    def kill(self, pod, container):
        """Sends SIGKILL to a container's processes, as the kernel does when it is out of memory."""
        assert self._kill(status_of(pod, container)["containerID"])

    def kill_all_containers(self):
        """Returns whether there were any."""
        return self._kill("*")

    def cgroups(self, controller, container_id):
        for node in NODES:
            pods = Path(f"/proc/{self.pid(node)}/root/sys/fs/cgroup/{controller}/pods")
            with contextlib.suppress(OSError):  # a pod has ended during the search
                yield from pods.glob(f"**/{container_id.removeprefix('containerd://')}/")

    def _kill(self, container_id):
        found = False
        for cgroup in self.cgroups("pids", container_id):
            with contextlib.suppress(OSError):  # a container has ended by itself
                for pid in (cgroup / "cgroup.procs").read_text().split():
                    found = True
                    os.kill(int(pid), signal.SIGKILL)
        return found


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def status_of(pod, container):
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    return next(each for each in statuses if each["name"] == container)
