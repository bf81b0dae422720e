"""docs/metrics.md, the alert rules and what a sidecar exports, held against each other."""

import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.rig.collector import Collector, ours
from tests.rig.programs import program
from tests.rig.server import FLUNDERS
from tests.rig.sinks import ROOT, create

PAGE = (ROOT / "docs" / "metrics.md").read_text()
ALERTS = ROOT / "manifests" / "alerts"
RULES = yaml.safe_load((ALERTS / "rules.yaml").read_text())["groups"][0]["rules"]

LISTED = {
    name: (kind, set(re.findall(r"\w+", labels)))
    for name, kind, labels in re.findall(r"(?m)^\| `(\w+)` \| (counter|gauge|histogram) \|(.*?)\|", PAGE)
}


def exported(process):
    families = text_string_to_metric_families(process.admin("/metrics").body.decode())
    return {
        family.name + "_total" * (family.type == "counter"): family
        for family in families
        if not family.name.startswith(("process_", "python_")) and not family.name.endswith("_created")
    }


def test_the_page_lists_every_metric_with_its_type_and_labels(start_pod, receiver, tmp_path):
    pod = start_pod(f"--audit-webhook-config-file={receiver.write_kubeconfig(tmp_path)}")
    create(pod, 1)
    pod.client(pod.front_proxy_ca.issue("not-allowed")).get(FLUNDERS, {"X-Remote-User": "ana"})
    collector = Collector(tmp_path / "collector").start()
    try:
        collector.post(ours())
        families = {
            name: each
            for name, each in exported(collector).items()
            if re.search("_collector_|_standby_", name)
        }
    finally:
        collector.kill()
    families |= exported(pod.sidecar)
    assert {name: family.type for name, family in families.items()} == {
        name: kind for name, (kind, _) in LISTED.items()
    }
    for name, family in families.items():
        for sample in family.samples:
            assert sample.labels.keys() - {"le"} == LISTED[name][1], name


def test_callers_cannot_add_series(pod):
    def series_after(word, method):
        for client in (pod.aggregator(word, [word]), pod.client(pod.front_proxy_ca.issue(word))):
            for target in (f"/{word}", f"/apis/{word}/v1/{word}", f"/apis/{word}/v1/{word}/{word}/{word}"):
                client.request(method, target, headers={"User-Agent": word, "Audit-ID": word})
        samples = (sample for family in exported(pod.sidecar).values() for sample in family.samples)
        return {(sample.name, *sample.labels.values()) for sample in samples}

    assert series_after("one", "PROPFIND") == series_after("two", "MKCOL")


def test_every_alert_is_explained_tested_and_about_metrics_that_exist():
    cases = yaml.safe_load((ALERTS / "rules.test.yaml").read_text())["tests"]
    seen_firing = {
        check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check
    }
    assert {rule["alert"] for rule in RULES} == seen_firing == set(re.findall(r"AuditSidecar\w+", PAGE))
    used = {name for rule in RULES for name in re.findall(r"\w*audit_\w+", rule["expr"])}
    assert {name.removesuffix("_count") for name in used} <= LISTED.keys()


@pytest.mark.cluster
def test_the_alerts_fire_when_they_should():
    subprocess.run([program("promtool"), "test", "rules", ALERTS / "rules.test.yaml"], check=True)
