"""Runs a workload's pod as the kubelet would, from what the cluster holds.

It honours volumes, fsGroup, sysctls, the service account, probes, hooks and the order of starting and
stopping. It has no cgroups and no seccomp, so limits are not enforced.
"""

import base64
import contextlib
import http.client
import json
import os
import shutil

import pytest

from tests.install.bases import variables_of
from tests.install.container import Container
from tests.install.network import Network
from tests.rig.audit_log import AuditLog
from tests.rig.client import Client
from tests.rig.programs import program
from tests.rig.waiting import wait_until

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


class RunningPod(AuditLog):
    """`images` maps each container's name to an Image. Call `start()`, and `close()` in any case."""

    def __init__(self, front, namespace, name, images, directory, kind="deployment"):
        program("bwrap")
        if os.geteuid():
            pytest.skip("only root can run containers as other users")
        self._front, self._namespace, self._directory = front, namespace, directory
        workload = self._get(kind, name)["spec"]
        self.template = workload["template"]
        self.spec = spec = self.template["spec"]
        self._group = spec["securityContext"]["fsGroup"]
        self.log_path = directory / "audit-sidecar-log" / "audit.log"

        self.network = Network()
        self.network.admit(front.port)
        for sysctl in spec["securityContext"].get("sysctls", []):
            self.network.set_sysctl(**sysctl)
        self.refresh_volumes()
        for claim in workload.get("volumeClaimTemplates", []):
            self._fill(claim["metadata"]["name"], {}, 0)
        files = {"token": self._token(), "ca.crt": front.serving_ca.pem, "namespace": namespace.encode()}
        self._fill("service-account", files, 0o644)
        self._fill("etc", {"hosts": b"127.0.0.1 localhost\n", "nsswitch.conf": b"hosts: files\n"}, 0o644)
        self.sidecars = [self._container(each, images) for each in spec.get("initContainers", [])]
        self.mains = [self._container(each, images) for each in spec["containers"]]
        self.containers = {each.spec["name"]: each for each in self.sidecars + self.mains}

    def start(self):
        for container in self.containers.values():
            container.start()
            self.wait_for_probe(container, "startupProbe")

    def wait_until_ready(self):
        for container in self.containers.values():
            self.wait_for_probe(container, "readinessProbe")
            self.wait_for_probe(container, "livenessProbe")

    def wait_for_probe(self, container, kind):
        def passes():
            for each in self.containers.values():
                assert each.running or not each.process, each.output.read_text()[-3000:]
            with contextlib.suppress(OSError, http.client.HTTPException):
                return self.probe(container, kind) == 200

        if kind in container.spec:
            wait_until(passes, f"the {kind} of {container.spec['name']}", timeout=120)

    def probe(self, container, kind):
        request = container.spec[kind]["httpGet"]
        port = self.port(container, request["port"])
        secure = request["scheme"] == "HTTPS"
        connection = http.client.HTTPConnection("pod", port)
        plain = self.network.connect(port)
        plain.settimeout(30)
        connection.sock = Client(port).context.wrap_socket(plain) if secure else plain
        with contextlib.closing(connection):
            connection.request("GET", request["path"], headers={"User-Agent": "kube-probe/1.34"})
            return connection.getresponse().status

    def port(self, container, name_or_number):
        named = {port.get("name"): port["containerPort"] for port in container.spec.get("ports", [])}
        return named.get(name_or_number, name_or_number)

    def stop(self, patience):
        """Hooks run as the main containers get SIGTERM. Once those are gone, sidecars follow in reverse."""
        for container in self.mains:
            container.terminate()
        for container in self.sidecars:
            if hook := container.spec.get("lifecycle", {}).get("preStop"):
                result = container.execute(*hook["exec"]["command"])
                assert result.returncode == 0, result.stderr
        for container in self.mains:
            container.process.wait(patience)
        for container in reversed(self.sidecars):
            container.terminate()
            container.process.wait(patience)

    def close(self):
        for name, container in self.containers.items():
            container.kill()
            if container.process:
                print(f"--- {name}\n{container.output.read_text()[-3000:]}")  # shown beside a failure
        self.network.close()

    def refresh_volumes(self):
        """Makes the volumes, and brings those of ConfigMaps and Secrets up to date."""
        for volume in self.spec.get("volumes", []):
            [kind] = volume.keys() - {"name"}
            if kind in ("emptyDir", "persistentVolumeClaim"):
                self._fill(volume["name"], {}, 0)
            else:
                sources = volume[kind]["sources"] if kind == "projected" else [{kind: volume[kind]}]
                files = {
                    k: v for source in sources for k, v in self._files(*next(iter(source.items()))).items()
                }
                self._fill(volume["name"], files, volume[kind]["defaultMode"])

    def _files(self, kind, source):
        if kind == "serviceAccountToken":
            audience = [f"--audience={source['audience']}"] if "audience" in source else []
            return {source["path"]: self._token(*audience)}
        if kind == "downwardAPI":
            fields = {"env": [{"name": each["path"], "valueFrom": each} for each in source["items"]]}
            return {k: v.encode() for k, v in variables_of(self.template, fields, self._namespace).items()}
        name = source.get("name") or source["secretName"]
        if name == "kube-root-ca.crt":  # no controller is here to publish it
            return {"ca.crt": self._front.serving_ca.pem}
        decode = base64.b64decode if kind == "secret" else str.encode
        data = self._get(kind.lower(), name, source.get("optional")).get("data", {})
        paths = {item["key"]: item["path"] for item in source.get("items", [])} or {key: key for key in data}
        return {path: decode(data[key]) for key, path in paths.items()}

    def _fill(self, name, files, mode):
        folder = self._directory / name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.chown(folder, group=self._group)
        folder.chmod(0o2777)
        for key, content in files.items():
            draft = folder / "..draft"
            draft.write_bytes(content)
            draft.chmod(mode | 0o440)
            draft.replace(folder / key)

    def _container(self, spec, images):
        mounts = {_SERVICE_ACCOUNT_DIR: (self._directory / "service-account", True)}
        mounts |= {f"/etc/{file.name}": (file, True) for file in (self._directory / "etc").iterdir()}
        for mount in spec.get("volumeMounts", []):
            source = self._directory / mount["name"] / mount.get("subPath", "")
            mounts[mount["mountPath"]] = source, mount.get("readOnly", False)
        env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self._front.port)}
        env |= variables_of(self.template, spec, self._namespace)
        output = self._directory / f"{spec['name']}.output"
        spec = spec | {"securityContext": self.spec["securityContext"] | spec.get("securityContext", {})}
        return Container(spec, images[spec["name"]], mounts, env, self._group, self.network, output)

    def _token(self, *flags):
        account = self.spec.get("serviceAccountName", "default")
        return self._front.kubectl("create", "token", account, f"-n{self._namespace}", *flags).stdout.encode()

    def _get(self, kind, name, optional=False):
        flags = [f"-n{self._namespace}", "-ojson", f"--ignore-not-found={bool(optional)}"]
        return json.loads(self._front.kubectl("get", kind, name, *flags).stdout or "{}")
