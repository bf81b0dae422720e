"""Following docs/install.md: its own code blocks, pasted with our server's names in place of its examples."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.install.bases import ROOT, save
from tests.nodes.rig.images import SIDECAR
from tests.nodes.rig.servers import API, NAMESPACE, VERSION

_OUR_NAMES = {
    "YOUR-IMAGE": SIDECAR,
    "kustomize/metrics-server": "kustomize/wardle",
    "v1beta1.metrics.k8s.io": API,
    "v1beta1.external.metrics.k8s.io": API,
    "kubectl top nodes": "kubectl get flunders",
    "-n keda": f"-n {NAMESPACE}",
    "keda-operator-metrics-apiserver": "wardle-server",
    "RELEASE": "wardle",
    "CHART": "./chart",
}


@dataclass(frozen=True)
class Release:
    """`source` is a checkout. Its command is in `package/bin`, or else on PATH."""

    version: str
    source: Path
    package: Path | None = None

    def blocks(self, heading):
        """The code blocks under a heading of docs/install.md."""
        page = (self.source / "docs" / "install.md").read_text()
        section = re.search(rf"(?ms)^#+ {heading}$(.*?)^##", page)[1]
        for example, ours in _OUR_NAMES.items():
            section = section.replace(example, ours)
        return re.findall(r"(?ms)^```\w+\n(.*?)^```", section)


CURRENT = Release(VERSION, ROOT)


class Form:
    """One way to install. `deploy()` runs the server without the sidecar, which `install(release)` adds."""

    def __init__(self, site, server):
        self._cluster, self._server = site.cluster, server
        self._folder = site.directory / "work"
        self._folder.mkdir()

    def verify(self):
        return self._paste(CURRENT, CURRENT.blocks("Verify")[0])

    def _paste(self, release, block):
        """Runs a block with no pauses, and fails at the first command that does."""
        # The manual has the project's checkout beside the user's folder, or in it.
        for link in self._folder.with_name("audit-sidecar"), self._folder / "audit-sidecar":
            link.unlink(missing_ok=True)
            link.symlink_to(release.source)
        env = os.environ | {"HELM_DATA_HOME": str(self._folder.with_name(f"helm-{release.version}"))}
        if release.package:
            env |= {"PATH": f"{release.package}/bin:{env['PATH']}", "PYTHONPATH": str(release.package)}
        result = self._cluster.run("bash", "-euxo", "pipefail", "-c", block, cwd=self._folder, env=env)
        return result.stdout

    def _roll_back(self, command):
        [block] = [block for block in CURRENT.blocks("Roll back") if command in block]
        self._paste(CURRENT, block)


class Manifests(Form):
    def deploy(self):
        save(self._folder / "server.yaml", self._server)
        self._paste(CURRENT, "kubectl apply -f server.yaml")

    def install(self, release):
        steps = release.blocks("Install")[0]
        self._paste(release, steps[steps.index("audit-sidecar overlay") :])  # the command and the image exist

    def remove(self):
        self.deploy()


class Kustomize(Form):
    def deploy(self):
        (self._folder / "base").mkdir()
        save(self._folder / "base" / "server.yaml", self._server)
        save(self._folder / "base" / "kustomization.yaml", [{"resources": ["server.yaml"]}])
        self._paste(CURRENT, "kubectl apply -k base")

    def install(self, release):
        (self._folder / "kustomization.yaml").write_text(release.blocks("With kustomize")[0])
        self._paste(release, "kubectl apply -k .")

    def remove(self):
        path = self._folder / "kustomization.yaml"
        path.write_text(re.sub(r".*kustomize/wardle.*\n", "", path.read_text()))
        self._roll_back("kubectl apply")


class Helm(Form):
    def deploy(self):
        templates = self._folder / "chart" / "templates"
        templates.mkdir(parents=True)
        save(templates.with_name("Chart.yaml"), [{"apiVersion": "v2", "name": "wardle", "version": "1.0.0"}])
        namespaces = [each for each in self._server if each["kind"] == "Namespace"]
        others = [each for each in self._server if each not in namespaces]
        (templates / "server.yaml").write_text(yaml.safe_dump_all(others))
        self._cluster.apply(*namespaces)
        self._paste(CURRENT, "helm install wardle ./chart")

    def install(self, release):
        for_helm_4 = release.blocks("With Helm")[0].split("\n\n")[0]
        self._paste(release, for_helm_4)

    def remove(self):
        self._roll_back("helm rollback")


class AdmissionPolicy(Form):
    def deploy(self):
        self._cluster.apply(*self._server)

    def install(self, release):
        self._paste(release, release.blocks("With an admission policy")[0])

    def remove(self):
        self._roll_back("admission.yaml")
