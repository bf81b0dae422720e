"""Makes a cluster: a control plane, and two nodes with containerd, a kubelet and kube-proxy.

Each of the three has namespaces of its own. A bridge joins them, and nothing leads to the machine's network.
They end with this process, however that ends.
"""

import contextlib
import ipaddress
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.install.bases import resource
from tests.nodes.rig.cluster import API_PORT, DEADLINE, NODES, Cluster
from tests.nodes.rig.images import PAUSE
from tests.rig.control_plane import USERS, token
from tests.rig.pki import Authority
from tests.rig.programs import program
from tests.rig.waiting import wait_until

VOLUMES = 4
# Joins the node's cgroups, which entering its namespaces does not do.
_JOIN_CGROUPS = 'for procs in /sys/fs/cgroup/*/cgroup.procs; do echo 0 > "$procs"; done; exec "$@"'


@dataclass(frozen=True)
class Addresses:
    """Host 0 is the control plane, and the nodes follow."""

    hosts: ipaddress.IPv4Network | ipaddress.IPv6Network
    pods: ipaddress.IPv4Network | ipaddress.IPv6Network
    services: ipaddress.IPv4Network | ipaddress.IPv6Network

    def host(self, number):
        return str(self.hosts[1 + number])

    def pods_of(self, number):
        return str(list(self.pods.subnets(8))[number])

    def url(self, scheme, port):
        return f"{scheme}://{self.host(0) if self.hosts.version == 4 else f'[{self.host(0)}]'}:{port}"


FAMILIES = {
    "IPv4": Addresses(*map(ipaddress.ip_network, ["10.99.0.0/24", "10.244.0.0/16", "10.96.0.0/16"])),
    "IPv6": Addresses(*map(ipaddress.ip_network, ["fd00:99::/64", "fd00:244::/56", "fd00:96::/112"])),
}


class Host:
    """Namespaces that `holder` keeps. It prints their first process, which ends when its input does."""

    def __init__(self, directory, holder, prefix=()):
        directory.mkdir(parents=True)
        self.directory, self._daemons = directory, []
        self._holder = subprocess.Popen(
            holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self.pid = int(self._holder.stdout.readline())
        (directory / "pid").write_text(str(self.pid))
        self.enter = ["nsenter", f"--target={self.pid}", "--all", *prefix]
        self.shell("ip link set lo up; sysctl -qw net.ipv6.conf.default.accept_dad=0")

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", f"PATH=$PATH:/usr/sbin; {script}"], check=True)

    def start(self, name, *args):
        with (self.directory / f"{name}.log").open("wb") as log:
            command = [*self.enter, "sh", "-c", 'PATH=$PATH:/usr/sbin exec "$@"', "-", program(name), *args]
            self._daemons.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def save(self, name, document):
        """As YAML, which is what Kubernetes' programs read, unless `document` is text."""
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else yaml.safe_dump(document))
        return path

    def close(self):
        self._holder.communicate()
        for daemon in self._daemons:
            daemon.wait()


@contextlib.contextmanager
def running_cluster(directory, images, family="IPv4"):
    """Gives a Cluster that has only addresses of `family`, with `images` on both nodes."""
    with contextlib.ExitStack() as stack:
        setup = _Setup(directory, FAMILIES[family], stack)
        yield setup.start(images)


def load(cluster, images):
    """Imports `images` on each node."""
    script = 'tar -C "$0" -c . | ctr --namespace=k8s.io images import -'
    commands = [
        ["nsenter", f"--target={cluster.pid(node)}", "--all", "sh", "-c", script, images.directory]
        for node in NODES
    ]
    imports = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [each.wait() for each in imports] == [0] * len(NODES)


class _Setup:
    def __init__(self, directory, addresses, stack):
        self._directory, self._addresses, self._stack = directory, addresses, stack
        self._ca = Authority(directory / "pki", "cluster-ca")
        self._front_proxy_ca = Authority(directory / "pki", "front-proxy-ca")
        self._signing_key = self._ca.issue("service-accounts").key_file

    def start(self, images):
        holder = 'read -r pid _ < /proc/self/stat; echo "$pid"; read -r _'
        unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        control = self._host("control-plane", [*unshare, "bash", "-c", holder])
        # Nodes copy the control plane's mounts, so both reach each volume, as they would a network disk.
        volumes = [self._mount_volume(control, number) for number in range(VOLUMES)]
        script = ["nsenter", f"--target={control.pid}", "--mount", Path(__file__).with_name("node.sh")]
        nodes = [
            self._host(name, [*script, self._directory / name], ["sh", "-c", _JOIN_CGROUPS, "-"])
            for name in NODES
        ]
        self._connect(control, nodes)

        cluster = Cluster(self._directory)
        for user in USERS:
            self._kubeconfig(user, {"token": token(user)})
        self._start_apiserver(control)
        for number, node in enumerate(nodes, 1):
            self._start_containerd(node, number)
        load(cluster, images)
        wait_until(lambda: cluster.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API", DEADLINE)
        self._start_controllers(control)
        for number, node in enumerate(nodes, 1):
            self._start_kubelet(node, number)
        cluster.apply(_STORAGE_CLASS, *volumes)
        for wanted in [*(f"node/{name}" for name in NODES), "serviceaccount/default"]:
            cluster.kubectl("wait", "--for=create", f"--timeout={DEADLINE}s", wanted)
        cluster.kubectl("wait", "--for=condition=Ready", f"--timeout={DEADLINE}s", "nodes", "--all")
        return cluster

    def _host(self, name, holder, prefix=()):
        host = Host(self._directory / name, holder, prefix)
        self._stack.callback(host.close)
        return host

    def _mount_volume(self, control, number):
        path = control.directory / f"volume-{number}"
        control.shell(f"mkdir -p '{path}'; mount -t tmpfs -o size=10g,mode=755 volume '{path}'")
        every_node = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [every_node]}},
        }
        return resource("v1", "PersistentVolume", path.name, spec=spec)

    def _connect(self, control, nodes):
        addresses, length = self._addresses, self._addresses.hosts.prefixlen
        control.shell("ip link add lan up type bridge")
        control.shell(f"ip address add {addresses.host(0)}/{length} dev lan")
        for number, node in enumerate(nodes, 1):
            link = [program("ip"), "link", "add", f"node{number}", "up", "master", "lan", "type", "veth"]
            peer = ["peer", "name", "eth0", "netns", str(node.pid)]
            subprocess.run(["nsenter", f"--target={control.pid}", "--net", *link, *peer], check=True)
            node.shell(f"""
                ip link set eth0 up
                ip address add {addresses.host(number)}/{length} dev eth0
                ip route add default via {addresses.host(0)}
                sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
                sysctl -qw net.bridge.bridge-nf-call-iptables=1 net.bridge.bridge-nf-call-ip6tables=1
            """)
        for number, node in enumerate(nodes, 1):
            for other in {control, *nodes} - {node}:
                other.shell(f"ip route add {addresses.pods_of(number)} via {addresses.host(number)}")
        # As under kubeadm, kube-apiserver reaches an aggregated server by its Service's address.
        control.shell(f"ip route add {addresses.services} via {addresses.host(1)}")

    def _kubeconfig(self, name, user):
        cluster = {
            "server": self._addresses.url("https", API_PORT),
            "certificate-authority": str(self._ca.cert_file),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self._directory / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def _kubeconfig_with_certificate(self, name, *groups):
        issued = self._ca.issue(name, groups=groups)
        user = {"client-certificate": str(issued.cert_file), "client-key": str(issued.key_file)}
        return self._kubeconfig(name.replace(":", "-"), user)

    def _start_apiserver(self, control):
        addresses, etcd = self._addresses, self._addresses.url("http", 2379)
        control.start(
            "etcd",
            f"--data-dir={control.directory}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            "--unsafe-no-fsync",
        )
        tokens = "".join(f'{token(user)},{user},{user}-uid,"{groups}"\n' for user, groups in USERS.items())
        serving = self._ca.serving(addresses.host(0), str(addresses.services[1]))
        to_kubelets = self._ca.issue("kube-apiserver", groups=["system:masters"])
        to_servers = self._front_proxy_ca.issue("front-proxy-client")
        control.save("etcd-url", etcd)
        control.save("front-proxy.pem", to_servers.cert_file.read_text() + to_servers.key_file.read_text())
        control.save("front-proxy-ca.crt", self._front_proxy_ca.pem.decode())
        control.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--advertise-address={addresses.host(0)}",
            f"--secure-port={API_PORT}",
            f"--service-cluster-ip-range={addresses.services}",
            "--authorization-mode=Node,RBAC",
            f"--token-auth-file={control.save('tokens.csv', tokens)}",
            f"--client-ca-file={self._ca.cert_file}",
            f"--tls-cert-file={serving.cert_file}",
            f"--tls-private-key-file={serving.key_file}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={to_kubelets.cert_file}",
            f"--kubelet-client-key={to_kubelets.key_file}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            f"--proxy-client-cert-file={to_servers.cert_file}",
            f"--proxy-client-key-file={to_servers.key_file}",
            f"--requestheader-client-ca-file={self._front_proxy_ca.cert_file}",
            "--requestheader-allowed-names=front-proxy-client",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )

    def _start_controllers(self, control):
        def common(name):
            kubeconfig = self._kubeconfig_with_certificate(f"system:{name}")
            return name, f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"

        control.start(*common("kube-scheduler"))
        control.start(
            *common("kube-controller-manager"),
            "--use-service-account-credentials",
            f"--root-ca-file={self._ca.cert_file}",
            f"--flex-volume-plugin-dir={control.directory}/plugins",
        )

    def _start_containerd(self, node, number):
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
        bridge["ipam"] = {"type": "host-local", "subnet": self._addresses.pods_of(number)}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        cni = node.save("cni/pods.conflist", json.dumps(network)).parent
        config = f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would write to /opt
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            restrict_oom_score_adj = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{cni}"}}
        """
        node.start("containerd", f"--config={node.save('containerd.toml', config)}")
        socket = Path(f"/proc/{node.pid}/root/run/containerd/containerd.sock")
        wait_until(socket.exists, "containerd", DEADLINE)

    def _start_kubelet(self, node, number):
        address = self._addresses.host(number)
        serving = self._ca.serving(address)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(self._ca.cert_file)}},
            "tlsCertFile": str(serving.cert_file),
            "tlsPrivateKeyFile": str(serving.key_file),
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": "/pods",
            "resolvConf": "",
            "clusterDNS": [str(self._addresses.services[10])],  # nothing answers there
            "volumePluginDir": "/var/lib/plugins",
            # The machine's swap, memory and disk are not the node's to judge.
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
        identity = self._kubeconfig_with_certificate(f"system:node:{node.directory.name}", "system:nodes")
        config = node.save("kubelet.yaml", kubelet)
        node.start("kubelet", f"--config={config}", f"--kubeconfig={identity}", f"--node-ip={address}")
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(self._kubeconfig_with_certificate("system:kube-proxy"))},
            "bindAddress": address,
            "clusterCIDR": str(self._addresses.pods),
            "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0},  # the limit is the whole machine's
        }
        node.start("kube-proxy", f"--config={node.save('kube-proxy.yaml', proxy)}")


_STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}
