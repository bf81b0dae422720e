"""What a test installs on a cluster: looking at it, and removing all of it afterwards."""

import contextlib
import io
import json
import shutil
import threading
from collections import Counter

import zstandard

from tests.install.bases import COMPONENTS, build
from tests.nodes.rig.cluster import DEADLINE, NODES
from tests.nodes.rig.images import SIDECAR
from tests.nodes.rig.servers import API, NAMESPACE, VERSION
from tests.nodes.rig.writes import create
from tests.rig.control_plane import grant
from tests.rig.waiting import wait_until

COLLECTOR = "audit-collector-0"
READER = "eve"
IMAGES = [
    {"name": "audit-sidecar", "newName": SIDECAR, "newTag": VERSION},
    {"name": "fluent/fluent-bit", "newName": "localhost/shipper", "newTag": "1"},
]
_KINDS = [
    *("apiservices", "mutatingadmissionpolicies", "mutatingadmissionpolicybindings", "priorityclasses"),
    *("deployments", "statefulsets", "replicasets", "poddisruptionbudgets", "services", "networkpolicies"),
    *("mutatingwebhookconfigurations", "validatingwebhookconfigurations", "jobs"),
    *("configmaps", "secrets", "persistentvolumeclaims", "serviceaccounts"),
    *("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
]


class Site:
    """`directory` is the test's own. Every container's output is kept in its folder `logs`."""

    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        self._disowned_logs = set()

    def install(self, base, *components):
        """Applies a wardle server with its component and the collector's, and waits until all work."""
        components = [COMPONENTS / "wardle", COMPONENTS / "collector", *components]
        self.cluster.apply(*build(self.directory, base, *components, images=IMAGES))
        self.wait_for_api()
        self.wait_for_collector()

    def create(self):
        with self.cluster.client("ana") as client:
            return self.cluster.in_network(create, client)

    def wait_for_api(self):
        self.server()
        self.cluster.kubectl(
            "wait", "--for=condition=Available", f"--timeout={DEADLINE}s", f"apiservice/{API}"
        )
        wait_until(lambda: not self.create().failure, "a write that succeeds", DEADLINE)

    def server(self):
        """The server's pod, once it is ready and no other is left."""
        return self.cluster.wait_for_pods(NAMESPACE)[0]

    def wait_for_collector(self):
        """Returns its pod."""
        for kind in "statefulsets", "deployments":
            for name in self.cluster.kubectl("get", "-nkube-system", "-oname", kind).split():
                self.cluster.kubectl("rollout", "status", "-nkube-system", f"--timeout={DEADLINE}s", name)
        return self.cluster.wait_for_pods("kube-system", f"statefulset.kubernetes.io/pod-name={COLLECTOR}")[0]

    def restart_server(self):
        """Returns once the old pod has gone."""
        self.cluster.kubectl("rollout", "restart", f"-n{NAMESPACE}", "deployment/wardle-server")
        self.cluster.kubectl("rollout", "status", f"-n{NAMESPACE}", "deployment/wardle-server")
        return self.server()

    def log_folder(self):
        """The collector's, on its claim."""
        path = f"/api/v1/namespaces/kube-system/persistentvolumeclaims/data-{COLLECTOR}"
        return self.cluster.volume(self.cluster.request("GET", path).json()["spec"]["volumeName"]) / "log"

    def collected(self):
        """The events on the collector's claim. They are read raw, as `show` would hide a repeat."""
        folder = self.log_folder()

        def listing():
            return sorted([*folder.glob("audit.log*"), *folder.glob("*.zst")])

        while True:  # until no file was closed meanwhile
            with contextlib.suppress(FileNotFoundError):
                files = listing()
                lines = [line for file in files for line in _content(file).split(b"\n")[:-1]]
                if files == listing():
                    return [json.loads(line) for line in lines]

    def times_collected(self):
        """How often each Flunder's creation is in the collector."""
        return Counter(
            event["objectRef"].get("name")
            for event in self.collected()
            if event["verb"] == "create" and event.get("responseStatus", {}).get("code") == 201
        )

    def assert_collected_once(self, names):
        assert names
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self.times_collected().keys() >= set(names), timeout=90)
        times = self.times_collected()
        wrong = {f"{place} {name}": times[name] for place, name in enumerate(names) if times[name] != 1}
        assert not wrong, f"{len(wrong)} of {len(names)} writes are not in the collector once: {wrong}"

        shown = self.read("show", "-ojson")
        assert shown.returncode == 0, shown.stderr
        events = map(json.loads, shown.stdout.splitlines())
        assert set(names) <= {event.get("objectRef", {}).get("name") for event in events}

    def read(self, *words):
        """Runs a command with --cluster, as a user who has only the readers' Role."""
        return self.cluster.run("audit-sidecar", *words, "--cluster", user=READER, check=False)

    def verified(self):
        """What `verify` finds once the collector has signed for every event."""

        def report():
            result = self.read("verify", "-ojson")
            assert result.stdout, result.stderr
            found = json.loads(result.stdout)
            return not found["laterEvents"] and found

        return wait_until(report, "a signature over every event", DEADLINE)

    def assert_whole(self):
        found = self.verified()
        assert (found["verdict"], found["gaps"]) == ("whole", []), found
        return found

    def output_of(self, pod, container):
        """All that a container has printed, also after its pod has gone."""
        self.keep_logs()
        files = sorted(self.directory.glob(f"logs/*_{pod['metadata']['uid']}.{container}.*"))
        return "".join(map(_output, files))

    def own_output(self):
        """What each sidecar and collector has printed, by the name of its log."""
        logs = set(self.directory.glob("logs/*.audit-*.log")) - self._disowned_logs
        return {log.name: _output(log) for log in sorted(logs)}

    def disown_containers(self):
        """Leaves those that have run so far out of `own_output`, for they are of an earlier release."""
        self.keep_logs()
        self._disowned_logs = set(self.directory.glob("logs/*"))

    def keep_logs(self):
        """The kubelet removes a pod's logs with the pod."""
        for log in self.cluster.directory.glob("node*/log/pods/*/*/*.log"):
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                (self.directory / "logs" / ".".join(log.parts[-3:])).hardlink_to(log)


@contextlib.contextmanager
def site_on(cluster, directory):
    """Gives a Site, and then puts the cluster back as it was. No container may have printed a traceback."""
    site, before, done = Site(cluster, directory), _objects(cluster), threading.Event()
    (directory / "logs").mkdir()
    flunders = [{"apiGroups": ["wardle.example.com"], "resources": ["*"], "verbs": ["*"]}]
    cluster.apply(*grant("clerks", {"kind": "Group", "name": "clerks"}, flunders))
    binding = "rolebinding", "readers", "--role=audit-collector-reader", f"--user={READER}"
    cluster.kubectl("create", "-nkube-system", *binding)

    def keep_logs():
        while not done.wait(1):
            site.keep_logs()

    keeper = threading.Thread(target=keep_logs)
    keeper.start()
    try:
        yield site
    finally:
        done.set()
        keeper.join()
        ours = site.own_output()
        # pytest shows this beside a failure.
        print(cluster.kubectl("get", "pods,events", "--all-namespaces", "-owide"))
        print(*(f"--- {name}\n{output[-3000:]}" for name, output in ours.items()), sep="\n")
        _remove_all_but(cluster, before)
    assert [name for name, output in ours.items() if "Traceback" in output] == []


def _objects(cluster):
    listed = json.loads(cluster.kubectl("get", ",".join(_KINDS), "--all-namespaces", "-ojson"))["items"]
    return {each["metadata"]["uid"]: each for each in listed}


def _remove_all_but(cluster, kept):
    new = [each for uid, each in _objects(cluster).items() if uid not in kept]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": new})
    cluster.kubectl("delete", "--wait=false", "--ignore-not-found", "-f-", stdin=listed)

    def nothing_runs():
        cluster.kubectl("delete", "pods", "--all", "--all-namespaces", "--force")
        return not cluster.kill_all_containers() and not cluster.items("/api/v1/pods")

    wait_until(nothing_runs, "the end of every pod", DEADLINE)
    wait_until(lambda: not cluster.items("/api/v1/persistentvolumeclaims"), "the claims' end", DEADLINE)
    for volume in cluster.items("/api/v1/persistentvolumes"):
        name = volume["metadata"]["name"]
        for folder in cluster.volume(name).iterdir():
            shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
        if "claimRef" in volume["spec"]:
            cluster.kubectl("patch", "persistentvolume", name, '--patch={"spec": {"claimRef": null}}')
    for namespace in cluster.items("/api/v1/namespaces"):
        cluster.request("DELETE", f"/api/v1/namespaces/{namespace['metadata']['name']}/events")
    for log in cluster.directory.glob("node*/log/pods/*"):
        shutil.rmtree(log, ignore_errors=True)
    cluster.kubectl("uncordon", *NODES)


def _content(file):
    if file.suffix != ".zst":
        return file.read_bytes()
    compressed = io.BytesIO(file.read_bytes())
    return zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True).read()


def _output(log):
    """The runtime writes `TIME STREAM F|P TEXT`, where P marks part of a long line."""
    records = [line.split(" ", 3) for line in log.read_text(errors="replace").split("\n")[:-1]]
    return "".join(text + "\n" * (mark == "F") for _, _, mark, text in records)
