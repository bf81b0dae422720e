"""The collector's component, as kustomize builds it. tests/nodes runs it."""

import copy
import json

import pytest
import yaml

from sidecar.cli.main import build_parser
from tests.install.bases import COMPONENTS, build, serve_args, wardle
from tests.rig.sinks import documented

pytestmark = pytest.mark.cluster


def stateful_sets(built):
    return {each["metadata"]["name"]: each for each in built if each["kind"] == "StatefulSet"}


def test_the_documented_patch_makes_the_collector_forward(tmp_path):
    patches = yaml.safe_load(documented("collector.md", "Forwarding"))
    built = build(tmp_path, wardle(), COMPONENTS / "wardle", COMPONENTS / "collector", **patches)
    pod = stateful_sets(built)["audit-collector"]["spec"]["template"]["spec"]
    words = [word for word in pod["containers"][0]["args"] if "$(" not in word]
    kubeconfig = build_parser("collect").parse_args(words).audit_webhook_config_file
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    assert mounts[str(kubeconfig.parent)] == pod["volumes"][0]["name"]


def test_a_stateful_set_of_release_0_2_0_is_updated_in_place(front, tmp_path):
    new = stateful_sets(build(tmp_path, wardle(), COMPONENTS / "collector"))["audit-collector"]
    old = copy.deepcopy(new)
    # Those of its fields that cannot be changed.
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    old["spec"] |= {
        "serviceName": "audit-collector",
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app.kubernetes.io/name": "audit-collector"}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }
    for flags in [], ["--server-side"]:
        for each in old, new:
            front.kubectl("apply", *flags, "-f-", stdin=json.dumps(each))
        stored = json.loads(front.kubectl("get", "-nkube-system", "sts/audit-collector", "-ojson").stdout)
        front.kubectl("delete", "-f-", stdin=json.dumps(new))
        [template], [wanted] = (each["spec"]["volumeClaimTemplates"] for each in (stored, new))
        assert (template["apiVersion"], template["kind"]) == (wanted["apiVersion"], wanted["kind"])


def test_senders_follow_a_collector_that_is_renamed_and_moved(tmp_path):
    components = COMPONENTS / "collector", COMPONENTS / "wardle"
    built = build(tmp_path, wardle(), *components, namespace="shop", namePrefix="eu-")
    assert stateful_sets(built).keys() == {"eu-audit-collector", "eu-audit-collector-standby"}
    assert serve_args(built).audit_collector == "shop/eu-audit-collector"
