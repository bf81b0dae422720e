"""The soak on real nodes: the default install under drains, rollouts, misbehaving callers and a reader.

It needs what the tests in tests/nodes need, and follows their variables NODES_CLUSTER and SIDECAR_BUILD.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

from sidecar.config.memory import DEFAULT_LIMIT, MIB
from tests.install.bases import pod_of
from tests.nodes.rig.cluster import DEADLINE, NODES, Cluster
from tests.nodes.rig.servers import NAMESPACE, all_images, stand_in
from tests.nodes.rig.setup import load, running_cluster
from tests.nodes.rig.site import site_on
from tests.recording.crowd import KINDS, Crowd
from tests.rig.client import Client, identity
from tests.rig.pki import Authority
from tests.tools.benchmark.objects import SECRET
from tests.tools.floods import FLOODS, flooding
from tests.tools.soak.load import Load, Unexpected
from tests.tools.soak.record import COLLECTOR_LOG, Outages

SHOWN = "output of show"
# The kinds that need no help from the server.
CROWDS = ["unfinished_uploads", "unread_lists", "failed_bombs", "anonymous_heads", "unfinished_heads"]
_PORT = 443  # of the server's Service, and of its pod
_FLOOD_SECONDS = 10
_OVER_ALLOWANCE = "callers without credentials are over their allowance"


def soak(directory, record, seconds, watches):
    record.sinks, record.limit_mib = {COLLECTOR_LOG: {}, SHOWN: {}}, DEFAULT_LIMIT / MIB * 4 / 5
    with ExitStack() as stack:
        images = all_images(directory)
        if kept := os.environ.get("NODES_CLUSTER"):
            load(cluster := Cluster(Path(kept)), images)
        else:
            cluster = stack.enter_context(running_cluster(directory / "cluster", images))
        stack.enter_context(redirect_stdout(stack.enter_context((directory / "site.txt").open("w"))))
        site = stack.enter_context(site_on(cluster, directory))
        server = stand_in(cluster)
        pod_of(server)["containers"][0]["args"].append("--watch-cache=true")  # or each watch goes to etcd
        site.install(server)
        cluster.enter_network()  # and with this thread, all that it starts
        [service] = cluster.items(f"/api/v1/namespaces/{NAMESPACE}/services")

        steps = Steps(site, record)
        callers = Load(cluster, record, watches, _PORT, service["spec"]["clusterIP"])
        with callers.running((steps.read, 5, steps.collector_down), (steps.watch_memory, 0.5, Outages())):
            try:
                disturb(steps, callers, seconds)
            except TimeoutError as error:  # the trail can still be judged
                record.faults.insert(0, f"the disturbances ended early: {error}")
        examine(site, record)


def disturb(steps, callers, seconds):
    """Each disturbance comes while a crowd holds on to the sidecar, and after a flood."""
    record, began = steps.record, time.monotonic()
    rounds = zip(*map(itertools.cycle, [CROWDS, FLOODS, steps.cycle]), strict=True)
    for kind, flood, step in rounds:
        callers.await_watches(DEADLINE)
        if time.monotonic() > began + seconds:
            return
        with Strangers(steps.site) as strangers:
            with suppress(OSError):  # the sidecar may drop such a caller
                getattr(strangers, kind)(KINDS[kind])
            with flooding(strangers, FLOODS[flood]):
                time.sleep(_FLOOD_SECONDS)
            steps.search_volumes()
            step()
        record.done.update([kind, flood, step.__name__])
        print(
            f"{time.monotonic() - began:5.0f} s: {kind}, {flood}, {step.__name__};"
            f" peak {record.peak_mib[0]:.0f} MiB, {len(record.acknowledged):,} writes,"
            f" {len(record.faults)} faults",
            file=sys.stderr,
        )


class Strangers(Crowd):
    """A Crowd's callers alone, around the server's present pod. It is also the Pod that they ask for."""

    def __init__(self, site):
        ExitStack.__init__(self)
        self.pod, self.callers, self.sidecar = self, self, SimpleNamespace(port=_PORT)
        self.host, self.front_proxy = site.server()["status"]["podIP"], site.cluster.front_proxy
        self.client_ca = Authority(site.directory / "pki")

    def client(self, credential=None, headers=()):
        return Client(_PORT, credential, headers, self.host)

    def aggregator(self, user):
        return self.client(self.front_proxy, identity(user))


class Steps:
    """What the cluster's operator and a reader do, and what the nodes show of it."""

    def __init__(self, site, record):
        self.site, self.record, self.collector_down = site, record, Outages()
        self.cycle = [self.roll_server, self.drain_collector, self.roll_collector, self.drain_server]

    def roll_server(self):
        with self._api_outage():
            self.site.restart_server()

    def roll_collector(self):
        """No caller may notice."""
        with self.collector_down.expected():
            self.site.cluster.kubectl("rollout", "restart", "-nkube-system", "statefulset/audit-collector")
            self.site.wait_for_collector()

    def drain_server(self):
        self._drain(self.site.server())

    def drain_collector(self):
        self._drain(self.site.wait_for_collector())

    def _drain(self, pod):
        with self.collector_down.expected():
            with self._api_outage():
                self.site.cluster.drain(pod["spec"]["nodeName"])
            self.site.wait_for_collector()

    @contextmanager
    def _api_outage(self):
        """The server has one replica, and a pod's watches end with it."""
        with self.record.api_down.expected(), self.record.server_down.expected():
            yield
            self.site.wait_for_api()

    def read(self):
        for command in "show", "state", "verify":
            result = self.site.read(command, "-ojson")
            if SECRET in result.stdout:
                self.record.fault(f"a secret is in the output of {command}")
            if command == "verify" and result.stdout:
                if json.loads(result.stdout)["verdict"] == "altered":
                    self.record.fault(f"verify saw an alteration where there is none: {result.stdout}")
            elif result.returncode:
                raise Unexpected(f"{command}: {result.stderr[-500:]}")
            self.record.done[f"runs of {command}"] += 1

    def watch_memory(self):
        """The kernel's own count of kills includes decoders, whose end restarts no container."""
        for pod in self.site.cluster.items("/api/v1/pods"):
            statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get(
                "containerStatuses", []
            )
            for status in (each for each in statuses if each["name"].startswith("audit-")):
                name = f"{status['name']} of {pod['metadata']['name']}"
                if status["restartCount"] or "OOMKilled" in str(status["state"]):
                    raise Unexpected(f"{name} was killed: {status['state']} {status['lastState']}")
                with suppress(OSError):  # the container has ended
                    for cgroup in self.site.cluster.cgroups("memory", status.get("containerID", "none")):
                        if "oom_kill 0" not in (cgroup / "memory.oom_control").read_text():
                            raise Unexpected(f"a process in {name} was killed for memory")
                        if status["name"] == "audit-sidecar":
                            self.record.note_memory((cgroup / "cgroup.procs").read_text().split())

    def search_volumes(self):
        """The pods' logs, spools and journals, before they go with their pods."""
        folders = [f"/proc/{self.site.cluster.pid(node)}/root/var/lib/kubelet/pods" for node in NODES]
        search = subprocess.run(["grep", "-rlsF", SECRET, *folders], capture_output=True, text=True)
        if search.stdout:
            self.record.fault(f"a secret is in {search.stdout}")


def examine(site, record):
    """The floods cost events of their own, which `verify` must admit. A pod that met none must be whole."""
    calm = site.restart_server()["metadata"]["name"]
    found = site.verified()
    gaps = {(gap["kind"], gap.get("detail")) for gap in found["gaps"]}
    if (found["verdict"], gaps) != ("incomplete", {("loss", _OVER_ALLOWANCE)}):
        record.fault(f"verify should find the floods' losses and nothing else: {found}")
    record.done["events of floods that verify reports as dropped"] = sum(
        gap.get("events", 0) for gap in found["gaps"]
    )
    result = site.read("verify", f"--pod={NAMESPACE}/{calm}")
    record.verified[COLLECTOR_LOG] = result.returncode, result.stdout + result.stderr

    collected, shown = site.collected(), site.read("show", "-ojson").stdout
    record.note_events(COLLECTOR_LOG, json.dumps(collected).encode(), collected)
    record.note_events(SHOWN, shown.encode(), map(json.loads, shown.splitlines()))
    for name, output in site.own_output().items():
        for sign in filter(output.__contains__, ["Traceback", "internal error while", SECRET]):
            record.fault(f"{sign!r} is in {name}: {output[output.index(sign) :][:2000]}")

    stored = max(site.log_folder().glob("*.zst"), key=lambda path: path.stat().st_size)
    content = bytearray(stored.read_bytes())
    content[len(content) // 2] ^= 1
    stored.write_bytes(content)
    if (verdict := site.verified()["verdict"]) != "altered":
        record.fault(f"verify calls the trail {verdict} after a bit of {stored.name} was changed")
