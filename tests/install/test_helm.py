"""`overlay --format=manifests` as the post-renderer of real Helm 3 and 4."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sidecar.install.plan.choices import Choices
from sidecar.install.plan.collector import collector_objects
from tests.install.applying import as_list, route
from tests.install.bases import ROOT, one, pod_of, resource, save, server, sidecar_of
from tests.rig.programs import hand_built, program
from tests.rig.waiting import free_port, wait_until

pytestmark = pytest.mark.cluster


def write_chart(folder):
    objects = server(namespace="charted", api="v1.charted.example", image="shop:{{ .Values.tag }}")
    deployment = one(objects, "Deployment")
    del deployment["metadata"]["namespace"]
    (folder / "templates").mkdir(parents=True)
    save(folder / "Chart.yaml", [{"apiVersion": "v2", "name": "shop", "version": "1.0.0"}])
    for each in [deployment, *route(objects, free_port())]:
        (folder / "templates" / f"{each['kind']}.yaml").write_text(yaml.safe_dump(each))
    return folder


@pytest.mark.parametrize("major", [3, 4])
def test_an_install_an_upgrade_and_a_rollback(front, tmp_path, major):
    binary = hand_built("HELM3_BINARY") if major == 3 else program("helm")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"HOME": str(tmp_path), "PATH": path, "KUBECONFIG": str(front.kubeconfig())}

    def helm(*words, check=True):
        result = subprocess.run(
            [binary, *words], env=environment, capture_output=True, text=True, timeout=120
        )
        assert (result.returncode == 0) == check, result.stderr
        return result

    def live():
        kinds = ["deployment/shop", "apiservice/v1.charted.example"]
        return json.loads(front.kubectl("get", "-ncharted", "-ojson", *kinds).stdout)["items"]

    def config_maps():
        return front.kubectl("get", "-ncharted", "configmaps", "-oname").stdout.split()

    if major == 4:
        helm("plugin", "install", ROOT / "helm")
    words = ["overlay", "--format=manifests"] if major == 3 else []
    collector = ["--with-collector", f"--collector=kept-{major}/audit-collector"]
    renderer = [
        "--post-renderer=audit-sidecar",
        *(f"--post-renderer-args={w}" for w in [*words, "--image=auditor:1", *collector]),
    ]
    release = ["-ncharted", "shop", write_chart(tmp_path / "chart")]
    front.apply(resource("v1", "Namespace", "charted"), resource("v1", "Namespace", f"kept-{major}"))
    try:
        helm("install", *release, "--set=tag=1", *renderer)
        installed = live()
        assert sidecar_of(installed)["image"] == "auditor:1"
        assert config_maps() == ["configmap/shop-audit-policy", "configmap/shop-audit-redaction"]

        helm("upgrade", *release, "--set=tag=2", *renderer)
        assert pod_of(live())["containers"][0]["image"] == "shop:2"
        assert sidecar_of(live()) == sidecar_of(installed)

        refused = helm("upgrade", *release, *renderer, "--post-renderer-args=--container=absent", check=False)
        assert ("no container named absent" if major == 3 else "exited with error") in refused.stderr

        helm("rollback", "-ncharted", "shop", "1")
        assert [each["spec"] for each in live()] == [each["spec"] for each in installed]

        helm("upgrade", *release, "--set=tag=2")
        assert "audit-sidecar" not in json.dumps([each["spec"] for each in live()])
        assert config_maps() == []
        front.kubectl("get", f"-nkept-{major}", "sts/audit-collector", "clusterrole/audit-collector-sender")

        if major == 4:
            helm("rollback", "-ncharted", "shop", "1")
        else:  # its rollback cannot take back objects that it has left in place
            helm("upgrade", *release, "--set=tag=1", *renderer)
        assert [each["spec"] for each in live()] == [each["spec"] for each in installed]
        assert len(config_maps()) == 2
    finally:
        helm("uninstall", "-ncharted", "shop", "--ignore-not-found")
        kept = as_list(collector_objects(Choices(collector=f"kept-{major}/audit-collector")))
        front.kubectl("delete", "--wait=false", "--ignore-not-found", "-f-", stdin=kept)
        wait_until(lambda: front.request("GET", "/apis/charted.example/v1").status == 404, "the route's end")
